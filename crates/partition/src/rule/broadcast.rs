//! Events that go to every key, those that have yet to appear included.

use std::rc::Rc;

use garoa_epl::{Instance, Program};
use garoa_event::Row;
use garoa_proto::Tuple;

use super::{Cause, Keys, forward, is_empty, step};
use crate::Time;
use crate::output::Output;

impl Keys {
    pub(super) fn broadcast(
        &mut self,
        program: &Program,
        tuple: &Tuple,
        event: (usize, Row),
        cause: &Rc<Cause>,
        output: &mut Output,
    ) -> Result<(), String> {
        let mut outcome = Ok(());
        let mut keys = vec![None];
        if output.wiring.operator.rule().is_some_and(|rule| rule.key.is_some()) {
            let template = self.template.get_or_insert_with(|| Instance::new(program, tuple.time));
            outcome = step(template, program, tuple.time, event.clone(), &mut |_| {});
            self.template.take_if(|template| is_empty(template, program));
            keys = self.states.keys().cloned().collect();
            keys.sort_unstable();
        }
        for key in keys {
            let sent = self.update(program, key, tuple.time, |key, instance, trace| {
                // A key whose events come from elsewhere, or bring their own time, may be behind.
                let may_be_behind =
                    trace.lag.is_some() || trace.cause.as_ref().is_some_and(|own| !own.clock.is_empty());
                // Any key's own events may be held up, so only progress may fire its timers.
                let latest = instance.next_due().map_or(tuple.time, |due| tuple.time.min(due - 1));
                let time = if may_be_behind { instance.now() } else { latest };
                if trace.cause.is_none() && program.has_timers() {
                    trace.cause = Some(cause.clone());
                }
                step(instance, program, time, event.clone(), &mut forward(key, trace.lag, output))
            });
            outcome = outcome.and(sent);
        }
        outcome
    }
}

/// A new key's state. What the template would have put out before the key existed is not the key's.
pub(super) fn start(program: &Program, template: Option<&Instance>, time: Time) -> Instance {
    let copy = template.and_then(|template| {
        let mut bytes = Vec::new();
        template.save(program, &mut bytes);
        let mut copy = Instance::restore(program, &bytes).ok()?;
        copy.advance(program, time, &mut |_| {}).ok()?;
        Some(copy)
    });
    copy.unwrap_or_else(|| Instance::new(program, time))
}

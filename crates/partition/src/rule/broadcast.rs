//! Events that go to every key, those that have yet to appear included.

use std::rc::Rc;

use garoa_event::Value;

use super::keys::Slot;
use super::versions::Versions;
use super::{Cause, Event, Keys, forward, step};
use crate::Time;
use crate::output::Output;
use crate::wiring::Input;

impl Keys {
    pub(super) fn broadcast(
        &mut self,
        time: Time,
        came: (&Input, &[Value]),
        event: &Event,
        cause: &Rc<Cause>,
        output: &mut Output,
    ) -> Result<(), String> {
        let version = output.wiring.operator.version;
        let (mut outcome, mut keys) = (Ok(()), vec![None]);
        if output.wiring.operator.rule().is_some_and(|rule| rule.key.is_some()) {
            let Keys { template, versions, .. } = self;
            let slot = template.get_or_insert_with(|| Slot::new(versions, version, time));
            slot.convert(versions, &None, version)?;
            outcome = step(&mut slot.state, &versions[version], &None, time, event, &mut |_| {});
            template.take_if(|slot| slot.state.is_empty(&versions[version]));
            keys = self.slots.keys().cloned().collect();
        }
        for key in keys {
            self.witness.iter_mut().for_each(|witness| witness.begin(&key, time, Some(came), output.counts));
            let sent = self.update(&key, (version, time), |slot, versions| {
                slot.convert(versions, &key, version)?;
                // A key whose events come from elsewhere, or bring their own time, may be behind.
                let may_be_behind =
                    slot.trace.lag.is_some() || slot.cause.as_ref().is_some_and(|own| !own.clock.is_empty());
                // Any key's own events may be held up, so only progress may fire its timers.
                let latest = slot.state.next_due().map_or(time, |due| time.min(due - 1));
                let time = if may_be_behind { slot.state.now() } else { latest };
                if slot.cause.is_none() && versions[version].has_timers() {
                    slot.cause = Some(cause.clone());
                }
                let out = &mut forward(&key, slot.trace.lag, output);
                step(&mut slot.state, &versions[version], &key, time, event, out)
            });
            self.witness.iter_mut().for_each(|witness| witness.end(&sent, output.counts));
            outcome = outcome.and(sent);
        }
        outcome
    }
}

impl Slot {
    /// A new key's copy of the template. What that would have put out before the key existed is not the key's.
    pub(super) fn copy_at(&self, versions: &Versions, time: Time) -> Option<Slot> {
        let logic = &versions[self.trace.version];
        let mut state = self.state.duplicate();
        state.advance(logic, None, time, &mut |_| {}).ok()?;
        Some(Slot { state, cause: None, ..*self })
    }
}

//! The timers of quiet keys, which fire when their clock's progress passes them.

use std::collections::BTreeSet;
use std::rc::Rc;

use garoa_logic::Effect;

use super::{Cause, Keys, forward};
use crate::Time;
use crate::output::Output;

impl Keys {
    pub fn next_due(&self, clock: &str) -> Option<Time> {
        self.census.due.get(clock)?.first().map(|(time, _)| *time)
    }

    /// What lies behind a clock's first timer, if that is due by `progress`.
    pub fn first_due(&self, clock: &str, progress: Time) -> Option<Rc<Cause>> {
        let (_, key) = self.census.due.get(clock)?.first().filter(|(time, _)| *time <= progress)?;
        self.slots.get(key)?.cause.clone()
    }

    /// Fires a clock's first timer, moving its key's clock no further than that. One that another version set
    /// is only converted, since it may then be due at another time, or not at all.
    pub fn fire_first(&mut self, clock: &str, output: &mut Output) {
        let Some((due, key)) = self.census.due.get(clock).and_then(BTreeSet::first).cloned() else { return };
        let version = output.wiring.operator.version;
        self.witness.iter_mut().for_each(|witness| witness.begin(&key, due, None, output.counts));
        self.update(&key, (version, due), |slot, versions| {
            let out = &mut forward(&key, slot.trace.lag, output);
            let outcome = match slot.state.next_due() {
                Some(time) if slot.trace.version == version => {
                    let outcome = slot.state.advance(&versions[version], key.as_deref(), time, out);
                    slot.trace.fired = Some(time);
                    slot.trace.is_stuck = slot.state.next_due().is_some_and(|next| next <= time);
                    outcome
                }
                _ => slot.convert(versions, &key, version).inspect_err(|_| slot.trace.is_stuck = true),
            };
            outcome.unwrap_or_else(|cause| out(Effect::TimerFailed(cause)));
        });
        self.witness.iter_mut().for_each(|witness| witness.end(&Ok(()), output.counts));
    }
}

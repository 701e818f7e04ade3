//! What happens to quiet keys, when their clock's progress passes it.

use std::collections::BTreeSet;
use std::rc::Rc;

use garoa_plan::Timing;
use garoa_proto::{KeyClock, Progress};

use super::slot::Step;
use super::turn::Turn;
use super::{Cause, Keys};
use crate::Time;
use crate::output::{Output, Stamp};

impl Keys {
    /// The progress of a clock that is next waited for.
    pub fn next_due(&self, clock: &str) -> Option<Time> {
        let timer = self.census.due.get(clock).and_then(BTreeSet::first).map(|(time, _)| *time);
        timer.into_iter().chain(self.common.holds.first_due(clock).map(|(time, _)| time)).min()
    }

    /// What lies behind a clock's first timer, if that is due by `progress`.
    pub fn first_due(&self, clock: &str, progress: Time) -> Option<Rc<Cause>> {
        let (_, key) = self.census.due.get(clock)?.first().filter(|(time, _)| *time <= progress)?;
        self.slots.get(key)?.cause.clone()
    }

    /// The clocks of a device's keys that came by way of another fog than this `clock` does.
    pub fn by_other_fogs(&self, clock: &str) -> Vec<String> {
        let Some((fog, device)) = clock.split_once('/') else { return Vec::new() };
        self.census
            .fogs
            .iter()
            .filter(|other| *other != fog)
            .map(|other| format!("{other}/{device}"))
            .collect()
    }

    /// Takes the step of a clock's first key, and moves that key's clock no further. One that another version set
    /// is only converted, since it may then be due at another time, or not at all.
    pub fn fire_first(
        &mut self,
        clock: &str,
        Progress { time: progress, skew }: Progress,
        output: &mut Output,
    ) {
        let Some((due, key)) = self.census.due.get(clock).and_then(BTreeSet::first).cloned() else { return };
        let version = output.wiring.operator.version;
        let time = self.slots.get(&key).and_then(|slot| slot.state.next_due()).unwrap_or(due);
        self.witness.iter_mut().for_each(|witness| witness.begin(&key, time, None, output.counts));
        let is_forgotten = self.update(&key, (version, Stamp::default()), Some(output), |turn| {
            turn.follow_wall_clock(Stamp::at(progress, skew), clock);
            let step = turn.slot.next_step(turn.versions, turn.broadcasts);
            let outcome = match step.filter(|_| turn.slot.trace.version == version) {
                // The wall clock has been set back.
                Some((due, _)) if due > progress => Ok(()),
                Some((_, Step::Forget)) => return true,
                Some((due, step)) => turn.step(step, due, progress),
                None => turn.convert(version).inspect_err(|_| turn.slot.trace.is_stuck = true),
            };
            outcome.unwrap_or_else(|cause| turn.fail("a timer", &cause));
            false
        });
        self.witness.iter_mut().for_each(|witness| witness.end(&Ok(()), output.counts));
        if is_forgotten {
            self.erase(&key);
        }
    }

    /// Word of a key from its source, which has sent it all up to that time.
    pub fn hear_of(&mut self, news: &KeyClock, clock: &str, timing: &Timing) {
        let lag = Some(news.lag.saturating_add(timing.hold.unwrap_or(0)));
        let stamp = Stamp { time: news.time, lag, timeline: news.timeline, skew: 0 };
        self.note_heard(news, clock, timing, |turn| {
            if turn.hear(stamp, clock, timing).is_ok() {
                turn.slot.trace.reached = Some(news.time);
            }
        });
    }

    /// Takes from such word only that the key is not quiet.
    pub fn keep_waiting(&mut self, news: &KeyClock, clock: &str, timing: &Timing) {
        self.note_heard(news, clock, timing, |_| {});
    }

    fn note_heard(&mut self, news: &KeyClock, clock: &str, timing: &Timing, more: impl FnOnce(&mut Turn)) {
        let slot =
            self.slots.get(&news.key).filter(|it| it.cause.as_ref().is_some_and(|it| it.clock == clock));
        let Some(version) = slot.filter(|it| it.trace.lag.is_some()).map(|it| it.trace.version) else {
            return;
        };
        let quiet_at = news.heard.saturating_add(timing.hold.unwrap_or(0) + timing.idle);
        self.update(&news.key, (version, Stamp::default()), None, |turn| {
            more(turn);
            turn.slot.trace.quiet_at = turn.slot.trace.quiet_at.max(quiet_at);
        });
    }
}

impl Turn<'_, '_> {
    fn step(&mut self, step: Step, due: Time, progress: Time) -> Result<(), String> {
        let (is_guess, reached) =
            (due != Time::MIN && self.slot.trace.lag.is_some(), self.slot.trace.reached);
        let behind = self.slot.behind();
        let by = |progress: Time| {
            if due == Time::MIN { reached.unwrap_or(due) } else { progress.saturating_sub(behind) }
        };
        let outcome = match step {
            Step::Timer(time) => {
                is_guess.then(|| self.run_on());
                let outcome = self.fire(time, by(progress));
                self.slot.trace.is_stuck = self.slot.state.next_due().is_some_and(|next| next <= time);
                outcome
            }
            Step::Broadcast(input, moment) => {
                is_guess.then(|| self.run_on());
                self.take_broadcast(input, moment, by(due))
            }
            Step::Settle | Step::Forget => {
                self.slot.drop_savepoint();
                self.slot.trace.quiet_at = 0;
                return Ok(());
            }
        };
        if is_guess {
            self.slot.trace.ran_on = Some(self.slot.state.now());
        }
        outcome
    }
}

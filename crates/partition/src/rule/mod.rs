//! Runs an operator's logic, with one state and one clock for each key.

mod broadcast;
mod holds;
mod keys;
mod limits;
mod saving;
mod slot;
mod sweep;
mod tables;
mod timers;
mod turn;
mod versions;
mod witness;

use std::rc::Rc;

use garoa_event::Row;
use garoa_logic::{Effect, Logic, State};
use garoa_proto::Tuple;
pub(crate) use holds::Delayed;
pub(crate) use keys::Keys;
pub(crate) use slot::Cause;
pub(crate) use witness::Witness;

use crate::Time;
use crate::output::{Output, Stamp};
use crate::wiring::{Input, Key, check_length, key_at};

/// A row, and which of the logic's inputs it is for.
type Event = (usize, Row);

/// What the partition knows as tuples come in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Circumstances {
    /// That of the tuples' clock.
    pub progress: Time,
    /// The log has mentioned a release in which this version is gone.
    pub is_replaced: bool,
    /// Tuples of more than one version may come.
    pub is_upgrading: bool,
}

impl Keys {
    /// Says how many of the tuples it has taken: all, unless it [is spent](Self::is_spent) first.
    pub fn take(
        &mut self,
        logic: &Logic,
        (input, tuples): (usize, &[Tuple]),
        circumstances: Circumstances,
        output: &mut Output,
    ) -> usize {
        let from = &output.wiring.inputs[input];
        let cause = logic.is_stateful().then(|| {
            let (origin, path) = (output.origin.to_owned(), output.cause.to_vec());
            self.share(Cause { clock: origin.clock(), origin, path })
        });
        let mut stateless = None;
        for (taken, tuple) in tuples.iter().enumerate() {
            if taken > 0 && self.is_spent() {
                return taken;
            }
            if let Some(row) = read(from, tuple, output) {
                self.take_row(
                    logic,
                    (input, tuple, &row),
                    (cause.as_ref(), &mut stateless, circumstances),
                    output,
                );
            }
        }
        tuples.len()
    }

    /// A rule with state has a `cause`, and one without keeps its one instance in `stateless`.
    pub fn take_row(
        &mut self,
        logic: &Logic,
        (input, tuple, row): (usize, &Tuple, &Row),
        (cause, stateless, circumstances): (Option<&Rc<Cause>>, &mut Option<State>, Circumstances),
        output: &mut Output,
    ) {
        let from = &output.wiring.inputs[input];
        let (key, stamp, event) =
            (key_at(&from.key, row), Stamp::of(tuple), || (from.position, from.project(row)));
        let outcome = check_length("key", &key).map(|()| match cause {
            None => Some(self.witnessed(&key, (from, row), stamp, output, |_, output| {
                pass(stateless, logic, &key, (stamp, &event()), output)
            })),
            Some(cause) if from.is_broadcast => {
                let may_wait = !circumstances.is_upgrading && !output.wiring.is_as_logged;
                Some(self.broadcast((stamp, may_wait), (from, row), &event(), cause, output))
            }
            Some(cause) => match self.hold_until(&key, stamp, cause, circumstances, output) {
                Some(due) => {
                    let (release, cause, since) = (output.wiring.release, cause.clone(), self.logged_at);
                    let tuple = Tuple { row: output.encode(row), ..tuple.clone() };
                    self.common.holds.push(&key, Delayed { release, input, cause, tuple, due, since });
                    self.refile(&key);
                    None
                }
                None => Some(self.take_own(&key, (from, row), stamp, cause, circumstances, output)),
            },
        });
        if let Some(outcome) = outcome.unwrap_or_else(|reason| Some(Err(reason))) {
            output.account(outcome, from, row, tuple);
        }
    }

    /// The progress that an event must wait for, if an earlier one could still come by another route.
    fn hold_until(
        &self,
        key: &Key,
        stamp: Stamp,
        cause: &Cause,
        now: Circumstances,
        output: &Output,
    ) -> Option<Time> {
        let hold = output.wiring.timing.hold?;
        // By its arrival, an event need wait only if it would fire a timer.
        let next_timer = || {
            self.slots.get(key).and_then(|slot| Some(slot.state.next_due()?.saturating_sub(slot.trace.skew)))
        };
        let fires = || next_timer().is_some_and(|due| now.progress < due && due <= stamp.arrival());
        let waits = match self.common.holds.clock_of(key) {
            Some(clock) => clock == cause.clock,
            None => self.bytes() < self.room() && (stamp.lag.is_some() || fires()),
        };
        waits.then(|| stamp.arrival().saturating_add(stamp.lag.map_or(0, |_| hold + 1)))
    }

    /// Gives the first of a key's events that are held.
    pub fn unhold(&mut self, key: &Key) -> Option<Delayed> {
        self.common.holds.pop(key).inspect(|_| self.refile(key))
    }

    pub fn take_held(&mut self, held: &Delayed, circumstances: Circumstances, output: &mut Output) {
        let (from, tuple) = (&output.wiring.inputs[held.input], &held.tuple);
        let Some(row) = read(from, tuple, output) else { return };
        let key = key_at(&from.key, &row);
        let lag = tuple.lag.map(|_| held.due.saturating_sub(tuple.time));
        let stamp = Stamp { lag, ..Stamp::of(tuple) };
        let outcome = self.take_own(&key, (from, &row), stamp, &held.cause, circumstances, output);
        output.account(outcome, from, &row, tuple);
    }

    fn take_own(
        &mut self,
        key: &Key,
        (from, row): (&Input, &Row),
        stamp: Stamp,
        cause: &Rc<Cause>,
        circumstances: Circumstances,
        output: &mut Output,
    ) -> Result<(), String> {
        let (version, timing) = (output.wiring.operator.version, &output.wiring.timing);
        if let Some(lag) = stamp.lag.filter(|_| !output.wiring.is_as_logged) {
            output.departure = stamp.time.saturating_add(lag);
        }
        if self.versions.forget_after(version).is_some() {
            if self.slots.get(key).is_some() {
                self.update(key, (version, stamp), None, |turn| turn.follow_wall_clock(stamp, &cause.clock));
            }
            self.forget_before(key, stamp, output);
        }
        self.witnessed(key, (from, row), stamp, output, |keys, output| {
            keys.check_room(key)?;
            keys.update(key, (version, stamp), Some(output), |turn| {
                turn.convert(version)?;
                turn.follow_wall_clock(stamp, &cause.clock);
                turn.hear(stamp, &cause.clock, timing)?;
                turn.slot.check_debt(stamp.time, circumstances.is_replaced)?;
                (turn.slot.cause, turn.slot.trace.is_stuck) = (Some(cause.clone()), false);
                let before = turn.made();
                let outcome = turn.take(stamp, &(from.position, from.project(row)));
                turn.slot.charge(turn.made() - before);
                outcome
            })
        })
    }

    /// The event shows that its key's time was up, before progress could.
    fn forget_before(&mut self, key: &Key, stamp: Stamp, output: &mut Output) {
        let slot = self.slots.get(key).filter(|slot| slot.trace.timeline == stamp.timeline);
        let Some(end) = slot.and_then(|it| it.forget_at(&self.versions)).filter(|end| *end <= stamp.time)
        else {
            return;
        };
        let version = output.wiring.operator.version;
        self.update(key, (version, stamp), Some(output), |turn| {
            let outcome = turn.convert(version).and_then(|()| {
                turn.catch_up(end - 1);
                turn.advance(end)
            });
            outcome.unwrap_or_else(|cause| turn.fail("a timer", &cause));
        });
        self.erase(key);
    }

    fn witnessed(
        &mut self,
        key: &Key,
        came: (&Input, &[garoa_event::Value]),
        stamp: Stamp,
        output: &mut Output,
        work: impl FnOnce(&mut Keys, &mut Output) -> Result<(), String>,
    ) -> Result<(), String> {
        self.witness.iter_mut().for_each(|witness| witness.begin(key, stamp.time, Some(came), output.counts));
        let outcome = work(self, output);
        self.witness.iter_mut().for_each(|witness| witness.end(&outcome, output.counts));
        outcome
    }
}

/// A tuple's values, unless it has to be set aside.
fn read(from: &Input, tuple: &Tuple, output: &mut Output) -> Option<Row> {
    from.decode(&tuple.row).map_err(|reason| output.set_aside(reason, tuple.row.clone())).ok()
}

/// For logic with no state, whose one instance serves every key for as long as time goes forward.
fn pass(
    state: &mut Option<State>,
    logic: &Logic,
    key: &Key,
    (stamp, event): (Stamp, &Event),
    output: &mut Output,
) -> Result<(), String> {
    state.take_if(|state| state.now() > stamp.time);
    let state = state.get_or_insert_with(|| State::new(logic, stamp.time));
    let out = &mut |effect: Effect| {
        if let Effect::Row(time, values) = effect {
            output.emit(Stamp { time, ..stamp }, key, values);
        }
    };
    state.advance(logic, key.as_deref(), stamp.time, out)?;
    state.send(logic, key.as_deref(), event, out)
}

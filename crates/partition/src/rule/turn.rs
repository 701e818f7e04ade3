//! Moving one key's clock.
//!
//! Its events move it. While it is quiet it **runs on** at its node's pace, which is a guess: the sender may only be
//! held up. So the key is saved first, and for as long as the guess has given no result, an event from before takes it back.

use bytes::Bytes;
use garoa_logic::{Effect, State};
use garoa_plan::{Timing, VersionNo};

use super::Event;
use super::broadcast::{Broadcasts, Places};
use super::limits::STEP_BYTES;
use super::slot::{Savepoint, Slot, saved};
use super::versions::Versions;
use crate::output::{Output, Stamp, UNKNOWN_TIMELINE};
use crate::wiring::Key;
use crate::{Time, is_another_era};

/// A timer repeats if this many have fired with no event between them, and freed nothing.
const REPEATS: u32 = 16;
/// What repeats fires only once more for a gap that is longer than both of these.
const MANY_PERIODS: Time = 10_000;
const LONG_GAP: Time = 60 * 60 * 1000;
/// A larger state is not saved before its clock runs on.
const SAVEPOINT_BYTES: usize = 16 << 20;

/// One key at work.
pub(super) struct Turn<'a, 'b> {
    pub key: &'a Key,
    pub slot: &'a mut Slot,
    pub versions: &'a Versions,
    pub broadcasts: &'a Broadcasts,
    /// `None` while a new key catches up: what would have been put out before it existed is not its own.
    pub output: Option<&'a mut Output<'b>>,
}

impl Turn<'_, '_> {
    pub fn convert(&mut self, version: VersionNo) -> Result<(), String> {
        self.slot.convert(self.versions, self.key, version)
    }

    /// The bytes of output so far.
    pub fn made(&self) -> usize {
        self.output.as_ref().map_or(0, |output| output.made)
    }

    /// Delivers an event at the key's clock, or else moves that to `time`.
    fn work(&mut self, event: Option<&Event>, time: Time) -> Result<(), String> {
        let began = self.made();
        let Turn { key, slot: Slot { state, trace, .. }, versions, output, .. } = self;
        let (logic, key) = (&versions[trace.version], &**key);
        let (most, mut dropped) = (began + STEP_BYTES + 2 * state.size(), 0u64);
        let out = &mut |effect: Effect| match (output.as_mut(), effect) {
            (None, _) => {}
            (Some(output), Effect::Row(..)) if output.made > most => dropped += 1,
            (Some(output), Effect::Row(time, values)) => output.emit(
                Stamp { time, lag: trace.lag, timeline: trace.timeline, skew: trace.skew },
                key,
                values,
            ),
            (Some(output), Effect::TimerFailed(cause)) => fail(output, "a timer", key, &cause),
        };
        let outcome = match event {
            Some(event) => state.send(logic, key.as_deref(), event, out),
            None => state.advance(logic, key.as_deref(), time, out),
        };
        if self.made() > began {
            self.slot.drop_savepoint();
        }
        match dropped {
            0 => outcome,
            _ => Err(format!(
                "one event or timer gave over {STEP_BYTES} bytes of results, and {dropped} more are dropped"
            )),
        }
    }

    pub fn send(&mut self, event: &Event) -> Result<(), String> {
        self.work(Some(event), 0)
    }

    /// Moves the clock, and fires each timer on the way. An earlier time changes nothing.
    pub fn advance(&mut self, time: Time) -> Result<(), String> {
        while let Some(due) = self.slot.state.next_due().filter(|due| time.saturating_sub(*due) > LONG_GAP) {
            self.fire(due, time)?;
        }
        self.work(None, time)
    }

    /// Fires the timers that are `due`, on the way to `goal`.
    pub fn fire(&mut self, mut due: Time, goal: Time) -> Result<(), String> {
        let (size, (count, first)) = (self.slot.state.size(), self.slot.trace.repeats);
        let period = due.saturating_sub(first) / Time::from(count.max(1));
        if count >= REPEATS && goal.saturating_sub(due) > period.saturating_mul(MANY_PERIODS).max(LONG_GAP) {
            self.slot.state.leap(goal);
            due = goal;
        }
        self.work(None, due)?;
        if self.slot.state.size() >= size {
            self.slot.trace.repeats = (count.saturating_add(1), if count == 0 { due } else { first });
        }
        Ok(())
    }

    /// Something failed that no tuple at hand is to blame for.
    pub fn fail(&mut self, what: &str, cause: &str) {
        self.slot.drop_savepoint();
        self.output.iter_mut().for_each(|output| fail(output, what, self.key, cause));
    }

    /// An event is taken this many milliseconds out of its order.
    pub fn note_overtaken(&mut self, by: Time) {
        self.output.iter_mut().for_each(|output| output.note_overtaken(by));
    }

    /// Before a step that only the key's silence allows.
    pub fn run_on(&mut self) {
        let Slot { state, trace, .. } = &*self.slot;
        if trace.ran_on.is_none() && trace.quiet_at != 0 && state.size() <= SAVEPOINT_BYTES {
            self.save(self.broadcasts.places(self.slot));
        }
        self.slot.trace.ran_on = Some(self.slot.state.now());
    }

    pub fn save(&mut self, places: Places) {
        let state = saved(&self.slot.state, self.versions, self.slot.trace.version);
        self.slot.rare().savepoint = Some(Savepoint { state, places });
    }

    /// Undoes the running on, if nobody has seen it and it has gone past `time` or taken a broadcast early.
    pub fn take_back(&mut self, time: Time) {
        let Slot { state, trace, .. } = &mut *self.slot;
        let Some(rare) = trace.rare.as_mut().filter(|rare| trace.ran_on > Some(time) || rare.early.is_some())
        else {
            return;
        };
        let Some(savepoint) = rare.savepoint.take() else { return };
        if let Ok(saved) = State::restore(&self.versions[trace.version], &savepoint.state) {
            (*state, rare.places, rare.early) = (saved, Some(savepoint.places), None);
            (trace.ran_on, trace.repeats) = (None, (0, 0));
        }
    }

    /// The key's sender has been heard, with this time. An error if that is too late.
    pub fn hear(&mut self, stamp: Stamp, clock: &str, timing: &Timing) -> Result<(), String> {
        let Stamp { time, lag: Some(lag), timeline, .. } = stamp else {
            self.slot.trace.lag.take_if(|_| stamp.time >= self.slot.state.now());
            return Ok(());
        };
        let is_same_sender =
            timing.has_one_clock && self.slot.cause.as_ref().is_none_or(|it| it.clock == clock);
        let (now, was) = (self.slot.state.now(), self.slot.trace.timeline);
        let is_set = ![was, timeline].contains(&UNKNOWN_TIMELINE) && was != timeline;
        if timeline != UNKNOWN_TIMELINE {
            self.slot.trace.timeline = timeline;
        }
        match self.slot.trace.lag {
            Some(former) if (is_same_sender && is_set) || (time > now && is_another_era(now, time)) => {
                self.shift(former.saturating_sub(lag).min(time.saturating_sub(now)))
            }
            // Only broadcasts have moved its clock.
            None if timing.has_one_clock || self.slot.savepoint().is_some() => {
                self.take_back(time);
                let now = self.slot.state.now();
                if time < now || is_another_era(now, time) {
                    self.shift(time.saturating_sub(now));
                }
            }
            _ => self.take_back(time),
        }
        let trace = &mut self.slot.trace;
        if timing.idle > 0 {
            trace.quiet_at = trace.quiet_at.max(time.saturating_add(lag).saturating_add(timing.idle));
        }
        // Where clocks mix, one that is ahead must not make all the others late.
        if let Some(ran_on) = trace.ran_on.filter(|it| is_same_sender && time < *it) {
            let late = ran_on.abs_diff(time);
            return Err(format!("late by {late} ms: its key was quiet, and a timer has fired since"));
        }
        if time >= self.slot.state.now() {
            (trace.lag, trace.ran_on) = (Some(lag), None);
            self.slot.drop_savepoint();
        }
        Ok(())
    }

    /// A clock that it goes by has been set. What the key holds stays as old as it is.
    pub fn shift(&mut self, by: Time) {
        let Slot { state, trace, .. } = &mut *self.slot;
        state.shift(&self.versions[trace.version], by);
        trace.last = trace.last.map(|last| last.saturating_add(by));
        (trace.ran_on, trace.reached, trace.repeats) = (None, None, (0, 0));
        trace.rare.iter_mut().for_each(|rare| (rare.savepoint, rare.early, rare.debt) = (None, None, None));
    }

    /// Keeps a key that goes by arrival on its node's wall clock. A step of that moves the key's clock with it, so that
    /// no duration changes. `clock` is where the stamp is from.
    pub fn follow_wall_clock(&mut self, stamp: Stamp, clock: &str) {
        // A dead letter says nothing of its node's clock as it is now.
        if stamp.timeline == UNKNOWN_TIMELINE {
            return;
        }
        let step = stamp.skew.saturating_sub(std::mem::replace(&mut self.slot.trace.skew, stamp.skew));
        let now = self.slot.state.now();
        let is_elsewhere = || {
            self.slot.cause.as_ref().is_some_and(|it| it.clock.rsplit('/').next() != clock.rsplit('/').next())
        };
        if self.slot.trace.lag.is_some() {
            return;
        }
        if stamp.lag.is_none() && is_another_era(now, stamp.time) && is_elsewhere() {
            // One of the two nodes has yet to learn the time.
            self.shift(stamp.time.saturating_sub(now));
        } else if step != 0 && !is_elsewhere() {
            // Another node's events may have taken it part of the way.
            let ahead = stamp.arrival().saturating_add(stamp.skew).saturating_sub(now);
            let by = step.min(ahead.max(0));
            self.shift(by);
            self.slot.state.realign(&self.versions[self.slot.trace.version], by);
        }
    }

    /// Takes an event of the key's own, after all that comes before it. One from before the clock is taken at the clock.
    pub fn take(&mut self, stamp: Stamp, event: &Event) -> Result<(), String> {
        let early = self.slot.trace.rare.as_mut().and_then(|rare| rare.early.take());
        let ahead = early.unwrap_or(Time::MIN).max(self.slot.state.now());
        if stamp.lag.is_some() && stamp.time < ahead {
            self.note_overtaken(ahead.saturating_sub(stamp.time));
        }
        self.catch_up(stamp.time);
        self.advance(stamp.time)?;
        let Slot { state, trace, .. } = &mut *self.slot;
        trace.last = self.versions.forget_after(trace.version).map(|_| state.now());
        trace.repeats = (0, 0);
        self.send(event)
    }
}

fn fail(output: &mut Output, what: &str, key: &Key, cause: &str) {
    output.counts.received += 1;
    output.set_aside(format!("{what} of key {}: {cause}", key.as_deref().unwrap_or("null")), Bytes::new());
}

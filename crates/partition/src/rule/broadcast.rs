//! Events that go to every key, those that have yet to appear included.
//!
//! Each key has a clock of its own, so each takes a broadcast when that clock gets there. Until the last has, the
//! broadcast is kept here. A new key starts as a copy of the **template**, a key that has had nothing but broadcasts.
//! If it is older than those, it starts from the **earliest**: the template as it was before those that are kept.

use std::collections::VecDeque;
use std::rc::Rc;

use garoa_event::{Row, Value};
use garoa_plan::{GRACE, VersionNo};
use serde::{Deserialize, Serialize};

use super::slot::{Slot, Step};
use super::turn::Turn;
use super::{Cause, Event, Keys};
use crate::output::{Output, Stamp};
use crate::wiring::{Input, Key};
use crate::{ABSENCE, Time, is_another_era};

/// The most that is kept of each input. Tests reach a smaller limit.
const KEPT: usize = if cfg!(test) { 100 } else { 10_000 };
const KEPT_BYTES: usize = 16 << 20;

/// For each of the rule's inputs, the number of the next broadcast.
pub(super) type Places = Vec<u64>;

/// By the rule's input. All are for one version of it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Broadcasts(Vec<Kept>);

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    first: u64,
    events: VecDeque<Broadcast>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Broadcast {
    time: Time,
    lag: Option<Time>,
    /// By the elapsed time of its source's node.
    arrival: Time,
    /// A quiet key waits no longer than this for its clock to get there.
    until: Time,
    row: Row,
}

/// When a key takes a broadcast, by its own clock.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    /// Both bring their own time.
    Own { time: Time, until: Time },
    /// After the timers that were due when it arrived, and before the key's next event.
    Arrival(Time),
}

impl Moment {
    pub fn time(self) -> Time {
        let (Moment::Own { time, .. } | Moment::Arrival(time)) = self;
        time
    }
}

impl Broadcast {
    fn moment(&self, slot: &Slot) -> Moment {
        let (&Broadcast { time, until, .. }, now) = (self, slot.state.now());
        let arrival = match (self.lag, slot.trace.lag) {
            (Some(_), Some(_)) if !is_another_era(now, time) => return Moment::Own { time, until },
            (_, Some(lag)) => self.arrival.saturating_sub(lag),
            (_, None) => time,
        };
        Moment::Arrival(if is_another_era(now, arrival) { now } else { arrival })
    }
}

impl Kept {
    fn end(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    fn get(&self, number: u64) -> Option<&Broadcast> {
        self.events.get(number.checked_sub(self.first)? as usize)
    }

    /// The first that may stay.
    fn floor(&self) -> u64 {
        let newest = self.events.back().map_or(0, |it| it.until);
        let (mut count, mut bytes) = (self.events.len(), self.bytes);
        for event in &self.events {
            if count <= KEPT && bytes <= KEPT_BYTES && newest.saturating_sub(event.until) <= ABSENCE {
                break;
            }
            (count, bytes) = (count - 1, bytes - event.row.heap_size());
        }
        self.end() - count as u64
    }
}

impl Broadcasts {
    fn ends(&self) -> Places {
        self.0.iter().map(Kept::end).collect()
    }

    pub fn places(&self, slot: &Slot) -> Places {
        slot.trace.rare.as_ref().and_then(|rare| rare.places.clone()).unwrap_or_else(|| self.ends())
    }

    /// The input whose broadcast a key takes next, if the key's next event is at `next_event`.
    pub fn next_for(&self, slot: &Slot, next_event: Time) -> Option<(usize, Moment)> {
        let places = slot.trace.rare.as_ref()?.places.as_ref()?;
        let next = |(input, kept): (usize, &Kept)| match kept.get(place(places, input))?.moment(slot) {
            Moment::Arrival(time) => Some((input, Moment::Arrival(time.min(next_event)))),
            moment => Some((input, moment)).filter(|_| moment.time() <= next_event),
        };
        self.0.iter().enumerate().filter_map(next).min_by_key(|(_, moment)| moment.time())
    }

    fn drop_before(&mut self, places: &Places) {
        for (kept, &first) in self.0.iter_mut().zip(places) {
            let gone = kept.events.drain(..first.saturating_sub(kept.first) as usize);
            kept.bytes -= gone.map(|event| event.row.heap_size()).sum::<usize>();
            kept.first = kept.first.max(first);
        }
    }
}

/// An input's first broadcast may have come since the places were noted.
fn place(places: &Places, input: usize) -> u64 {
    places.get(input).copied().unwrap_or(0)
}

impl Turn<'_, '_> {
    /// Delivers an input's next broadcast at the key's clock.
    fn send_next(&mut self, input: usize) -> Result<(), String> {
        let Broadcasts(all) = self.broadcasts;
        let places = self.slot.rare().places.get_or_insert_default();
        places.resize(all.len(), 0);
        places[input] += 1;
        let event = all[input].get(places[input] - 1).map(|it| (input, it.row.clone()));
        self.slot.rare().places.take_if(|places| places.iter().copied().eq(all.iter().map(Kept::end)));
        event.map_or(Ok(()), |event| self.send(&event))
    }

    /// Takes the broadcasts that come before an event at `time`.
    pub fn catch_up(&mut self, time: Time) {
        while let Some((input, moment)) = self.broadcasts.next_for(self.slot, time) {
            let outcome = self.advance(moment.time()).and(self.send_next(input));
            outcome.unwrap_or_else(|cause| self.fail("a broadcast", &cause));
        }
    }

    /// Takes a broadcast that nothing of the key's own comes before. Its clock has got as far as `reached`.
    pub fn take_broadcast(&mut self, input: usize, moment: Moment, reached: Time) -> Result<(), String> {
        self.prepare(moment, reached).and(self.send_next(input))
    }

    fn prepare(&mut self, moment: Moment, reached: Time) -> Result<(), String> {
        let Slot { state, trace, cause, .. } = &*self.slot;
        let (now, is_here) = (state.now(), cause.as_ref().is_none_or(|own| own.clock.is_empty()));
        // Any key's own events may be held up, so only they and progress fire its timers.
        let before_timers = |time: Time| state.next_due().map_or(time, |due| time.min(due - 1));
        match moment {
            Moment::Arrival(time) if is_here && trace.lag.is_none() => self.advance(before_timers(time)),
            // The key's events come from elsewhere, or bring their own time, and may be behind.
            Moment::Arrival(_) => Ok(()),
            Moment::Own { time, .. } if time > reached.max(now) => {
                self.slot.rare().early = Some(time);
                Ok(())
            }
            Moment::Own { time, .. } if time < now => {
                self.note_overtaken(now - time);
                Ok(())
            }
            Moment::Own { time, .. } => self.advance(time),
        }
    }

    /// Takes the newest broadcast, of this input, if it is the key's turn. Otherwise notes where the key stands.
    fn offer(&mut self, input: usize, event: &Event, places: &Places) -> Result<(), String> {
        let kept = &self.broadcasts.0[input];
        let Some(moment) = kept.events.back().map(|it| it.moment(self.slot)) else { return Ok(()) };
        let is_next = self.slot.state.next_due().is_none_or(|due| due > moment.time());
        if is_next && matches!(moment, Moment::Arrival(_)) && self.slot.trace.rare.is_none() {
            return self.prepare(moment, Time::MIN).and_then(|()| self.send(event));
        }
        self.slot.rare().places.get_or_insert_with(|| places.clone());
        if let Moment::Own { time, .. } = moment {
            self.take_back(time);
        }
        let mut outcome = Ok(());
        while let Some((Time::MIN, Step::Broadcast(input, moment))) =
            self.slot.next_step(self.versions, self.broadcasts)
        {
            outcome = outcome.and(self.take_broadcast(input, moment, moment.time()));
        }
        outcome
    }

    /// Takes those that are not kept any longer, whether it is their time or not.
    fn hurry(&mut self, floor: &Places) -> Result<(), String> {
        let is_before = |places: &Places| (0..floor.len()).find(|&input| place(places, input) < floor[input]);
        let mut outcome = Ok(());
        while let Some(places) = self.slot.trace.rare.as_ref().and_then(|rare| rare.places.as_ref())
            && let Some(input) = is_before(places)
            && let Some(next) = self.broadcasts.0[input].get(place(places, input))
        {
            let moment = next.moment(self.slot);
            let reached = if self.output.is_some() { Time::MIN } else { Time::MAX };
            outcome = outcome.and(self.take_broadcast(input, moment, reached));
        }
        if self.slot.savepoint().is_some_and(|it| is_before(&it.places).is_some()) {
            self.slot.drop_savepoint();
        }
        outcome
    }
}

impl Keys {
    /// Unless it `may_wait`, every key takes it at once.
    pub(super) fn broadcast(
        &mut self,
        (stamp, may_wait): (Stamp, bool),
        came: (&Input, &[Value]),
        event: &Event,
        cause: &Rc<Cause>,
        output: &mut Output,
    ) -> Result<(), String> {
        let (version, timing, input) = (output.wiring.operator.version, output.wiring.timing, event.0);
        let is_keyed = output.wiring.operator.rule().is_some_and(|rule| rule.key.is_some());
        let all = &mut self.common.broadcasts.0;
        all.resize_with(all.len().max(input + 1), Kept::default);
        let places = self.common.broadcasts.ends();
        let mut outcome = Ok(());
        if is_keyed {
            outcome = self.tell_template(stamp, event, version, &places);
        }

        let until = stamp
            .arrival()
            .saturating_add(timing.lateness + timing.hold.map_or(0, |hold| hold + 1) + timing.idle + GRACE);
        let kept = &mut self.common.broadcasts.0[input];
        kept.bytes += event.1.heap_size();
        kept.events.push_back(Broadcast {
            time: stamp.time,
            lag: stamp.lag,
            arrival: stamp.arrival(),
            until,
            row: event.1.clone(),
        });
        let broadcasts = &self.common.broadcasts;
        let floor = if may_wait { broadcasts.0.iter().map(Kept::floor).collect() } else { broadcasts.ends() };

        let keys =
            if is_keyed { self.slots.iter().map(|(key, _)| key.clone()).collect() } else { vec![None] };
        let start = Stamp { lag: None, timeline: 0, ..stamp };
        // With no keys there is no template, and the first event may still be older than this.
        let is_first = !is_keyed && self.slots.len() == 0 && stamp.lag.is_some();
        let mut needed = broadcasts.ends();
        for key in keys {
            self.witness
                .iter_mut()
                .for_each(|witness| witness.begin(&key, stamp.time, Some(came), output.counts));
            let sent = self.update(&key, (version, start), Some(output), |turn| {
                let converted = turn.convert(version);
                if turn.slot.cause.as_ref().is_none_or(|own| own.clock == cause.clock) {
                    turn.follow_wall_clock(stamp, &cause.clock);
                }
                if is_first {
                    turn.save(places.clone());
                    turn.slot.rare().early = Some(stamp.time);
                }
                if converted.is_ok() && turn.slot.cause.is_none() && turn.versions[version].has_timers() {
                    turn.slot.cause = Some(cause.clone());
                }
                let sent = converted.and_then(|()| turn.offer(input, event, &places).and(turn.hurry(&floor)));
                lower(&mut needed, turn.slot);
                sent
            });
            self.witness.iter_mut().for_each(|witness| witness.end(&sent, output.counts));
            outcome = outcome.and(sent);
        }
        self.keep_from(&floor, needed);
        outcome
    }

    fn tell_template(
        &mut self,
        stamp: Stamp,
        event: &Event,
        version: VersionNo,
        places: &Places,
    ) -> Result<(), String> {
        let Keys { template, earliest, versions, common, .. } = self;
        let slot = template.get_or_insert_with(|| {
            let mut slot = Slot::new(versions, version, stamp.time);
            slot.trace.skew = stamp.skew;
            slot
        });
        slot.convert(versions, &None, version)?;
        if stamp.lag.is_some() && earliest.is_none() {
            let slot = earliest.insert(Slot::of(slot.state.duplicate(), version));
            (slot.trace.lag, slot.rare().places) = (stamp.lag, Some(places.clone()));
        }
        let mut turn = Turn { key: &None, slot, versions, broadcasts: &common.broadcasts, output: None };
        if stamp.lag.is_none() {
            turn.follow_wall_clock(stamp, "");
        }
        let outcome = turn.advance(stamp.time).and_then(|()| turn.send(event));
        template.take_if(|slot| slot.state.is_empty(&versions[version]));
        outcome
    }

    /// Drops what is before the `floor`, and what is neither `needed` by a key nor by one that may yet appear.
    fn keep_from(&mut self, floor: &Places, mut needed: Places) {
        let Keys { earliest, versions, common, .. } = self;
        if let Some(slot) = earliest {
            _ = Turn { key: &None, slot, versions, broadcasts: &common.broadcasts, output: None }
                .hurry(floor);
            lower(&mut needed, slot);
        }
        earliest.take_if(|slot| slot.rare().places.is_none());
        common.broadcasts.drop_before(&needed);
    }

    /// The rule's version is about to change, and the next cannot read what was kept for this one.
    pub fn flush_broadcasts(&mut self, output: &mut Output) {
        let (ends, version) = (self.common.broadcasts.ends(), output.wiring.operator.version);
        if self.common.broadcasts.0.iter().all(|kept| kept.events.is_empty()) {
            return;
        }
        let behind = self.slots.iter().filter(|(_, slot)| slot.trace.rare.is_some());
        for key in Vec::<Key>::from_iter(behind.map(|(key, _)| key.clone())) {
            self.update(&key, (version, Stamp::default()), Some(output), |turn| {
                let outcome = turn.convert(version).and_then(|()| turn.hurry(&ends));
                outcome.unwrap_or_else(|cause| turn.fail("a broadcast", &cause));
                turn.slot.rare().places = None;
            });
        }
        self.keep_from(&ends, ends.clone());
    }

    /// A key whose first event has this stamp, with what the broadcasts before that have left.
    pub(super) fn new_slot(&self, version: VersionNo, Stamp { time, lag, timeline, skew }: Stamp) -> Slot {
        let Keys { template, earliest, versions, common, .. } = self;
        let is_behind = lag.is_some() && template.as_ref().is_none_or(|it| time < it.state.now());
        let mut slot = match earliest.as_ref().filter(|_| is_behind).or(template.as_ref()) {
            None => Slot::new(versions, version, time),
            Some(original) => {
                let mut slot = Slot::of(original.state.duplicate(), original.trace.version);
                slot.rare().places = original.trace.rare.as_ref().and_then(|rare| rare.places.clone());
                slot
            }
        };
        (slot.trace.lag, slot.trace.timeline, slot.trace.skew) = (lag, timeline, skew);
        let may_be_set_back = template.as_ref().is_some_and(|it| it.trace.skew != skew);
        let now = slot.state.now();
        let mut turn =
            Turn { key: &None, slot: &mut slot, versions, broadcasts: &common.broadcasts, output: None };
        if ((lag.is_some() || may_be_set_back) && time < now) || is_another_era(now, time) {
            turn.shift(time.saturating_sub(now));
        }
        turn.catch_up(time);
        _ = turn.advance(time);
        slot
    }
}

/// Lowers `needed` to what this key has yet to take, or would have to take again.
fn lower(needed: &mut Places, slot: &Slot) {
    let Some(rare) = &slot.trace.rare else { return };
    for places in rare.places.iter().chain(rare.savepoint.iter().map(|it| &it.places)) {
        needed.iter_mut().enumerate().for_each(|(input, it)| *it = place(places, input).min(*it));
    }
}

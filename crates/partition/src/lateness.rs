//! Puts events that bring their own time in order, with a clock for each key.
//!
//! A clock stands `lateness` behind its newest event. An event waits until the clock reaches it,
//! and one that is already behind the clock is late. While a key is quiet, its waiting events leave
//! as if the clock ran on at the node's pace. No [outlier](crate::outliers) moves a clock.
//!
//! This happens at the source, before a tuple has a release, so an upgrade disturbs none of it.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::time::Duration;

use garoa_input::Recent;
use garoa_proto::KeyClock;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{NEXT_LAYER, put, take};
use crate::keyed::{Changes, Keyed};
use crate::outliers::{Dated, Pace, Verdict};
use crate::output::Stamp;
use crate::wiring::Key;
use crate::{ABSENCE, Sought, Time};

/// Past this, events leave early, which can only make others late.
const WAITING_BYTES: usize = 64 << 20;

/// Past this, the half that have been quiet for longest are forgotten. Tests reach a smaller limit.
const CLOCKS: usize = if cfg!(test) { 1000 } else { 2_000_000 };

/// A source's settings, in milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Waits {
    pub lateness: Time,
    pub idle: Time,
    /// Whether rules further down need to hear of the clocks.
    pub announces: bool,
    /// If so, no time in the past waits as a suspect. In a backlog, other keys' events would overtake it.
    pub is_merged_downstream: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Clocks {
    /// They are saved in layers.
    #[serde(default, skip_serializing)]
    clocks: Keyed<Clock>,
    /// When, by the node's clock, each key's wait is next over.
    due: BTreeSet<(Time, Key)>,
    /// Numbers the events, so that those with equal times keep their order.
    taken: u64,
    waiting_bytes: usize,
    swept_at: Time,
    /// The keys that have been heard since the last announcement, and when the next is due.
    #[serde(default)]
    unannounced: Option<(Time, BTreeSet<Key>)>,
    /// What [`Self::release`] gives first.
    #[serde(skip)]
    ready: VecDeque<(Result<Stamp, String>, Waiting)>,
}

/// Stored by position, so new fields go last.
#[derive(Serialize, Deserialize)]
struct Clock {
    /// Anything earlier is late.
    time: Time,
    /// How far it was behind the node's clock when an event last moved it.
    lag: Time,
    heard_at: Time,
    waiting: BTreeMap<(Time, u64), Waiting>,
    /// Rises each time that the sender's clock is set.
    #[serde(default)]
    timeline: u32,
    #[serde(default)]
    pace: Pace,
    #[serde(default)]
    doubt: Option<Box<Doubt>>,
}

/// A suspect, and the events that have followed it.
#[derive(Serialize, Deserialize)]
struct Doubt {
    events: Vec<(Dated, Waiting)>,
    until: Time,
}

/// An event as it was published, since the schema may change while it waits.
#[derive(Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub sender: Key,
    pub json: String,
    /// Its time and this make the end of its lateness.
    #[serde(default)]
    pub lag: Option<Time>,
}

impl Waiting {
    pub fn is_of(&self, sought: &Sought) -> bool {
        sought.is_in(self.sender.as_deref(), self.json.as_bytes())
    }
}

impl Clock {
    fn new(now: Time) -> Clock {
        let (waiting, pace) = Default::default();
        Clock { time: Time::MIN, lag: 0, heard_at: now, waiting, timeline: 0, pace, doubt: None }
    }

    fn first_due(&self) -> Option<Time> {
        self.waiting.first_key_value().map(|((time, _), _)| time.saturating_add(self.lag))
    }

    fn due(&self) -> Option<Time> {
        self.first_due().into_iter().chain(self.doubt.as_ref().map(|doubt| doubt.until)).min()
    }

    fn events(&self) -> impl Iterator<Item = &Waiting> {
        self.waiting.values().chain(self.doubt.iter().flat_map(|it| &it.events).map(|(_, event)| event))
    }

    fn pop(&mut self) -> Option<(Result<Stamp, String>, Waiting)> {
        let ((time, _), event) = self.waiting.pop_first()?;
        self.time = self.time.max(time);
        Some((
            Ok(Stamp { time, lag: event.lag.max(Some(self.lag)), timeline: self.timeline, skew: 0 }),
            event,
        ))
    }
}

fn write(bytes: &mut Vec<u8>, key: &Key, clock: Option<&Clock>) {
    put(&(key, clock), bytes);
}

/// One key's clock at work.
struct Turn<'a> {
    clock: &'a mut Clock,
    waits: Waits,
    taken: &'a mut u64,
    bytes: &'a mut usize,
    ready: &'a mut VecDeque<(Result<Stamp, String>, Waiting)>,
}

impl Turn<'_> {
    fn take(&mut self, dated: Dated, event: impl FnOnce() -> Waiting) -> Result<Option<Stamp>, String> {
        if self.clock.doubt.is_none() {
            let Clock { time, heard_at, pace, .. } = self.clock;
            if *time != Time::MIN {
                pace.or_from(Dated { time: *time, arrival: *heard_at, ..dated });
            }
            match pace.judge(dated, *time, self.waits.lateness) {
                Verdict::Suspect
                    if !self.waits.is_merged_downstream || dated.is_early() || dated.time < *time => {}
                verdict => return self.carry_out(verdict, dated, event),
            }
        }
        let until = dated.arrival + self.clock.pace.patience(self.waits.idle);
        let doubt = self.clock.doubt.get_or_insert_with(|| Box::new(Doubt { events: Vec::new(), until }));
        doubt.until = until;
        doubt.events.push((dated, event()));
        *self.bytes += doubt.events.last().map_or(0, |(_, event)| event.json.len());
        self.weigh(false);
        Ok(None)
    }

    /// Ends the doubt, if there is enough to go by.
    fn weigh(&mut self, is_overdue: bool) {
        let Clock { time, pace, doubt, .. } = self.clock;
        let times = Vec::from_iter(doubt.iter().flat_map(|it| &it.events).map(|(dated, _)| *dated));
        let Some((suspect, witnesses)) = times.split_first() else { return *doubt = None };
        let mut verdict = pace.weigh(*suspect, witnesses, (*time, self.waits.lateness), is_overdue);
        for (dated, event) in doubt.take_if(|_| verdict.is_some()).into_iter().flat_map(|it| it.events) {
            *self.bytes -= event.json.len();
            let copy = || Waiting { sender: event.sender.clone(), json: event.json.clone(), lag: None };
            let outcome = match verdict.take() {
                Some(verdict) => self.carry_out(verdict, dated, copy),
                None => self.take(dated, copy),
            };
            self.ready.extend(outcome.transpose().map(|outcome| (outcome, event)));
        }
    }

    fn carry_out(
        &mut self,
        verdict: Verdict,
        dated: Dated,
        event: impl FnOnce() -> Waiting,
    ) -> Result<Option<Stamp>, String> {
        let (Dated { time, arrival, .. }, lateness) = (dated, self.waits.lateness);
        match verdict {
            Verdict::Late => {
                let allowed = humantime::format_duration(Duration::from_millis(lateness as u64));
                return Err(format!(
                    "late by {} ms more than the lateness of {allowed}",
                    self.clock.time - time
                ));
            }
            Verdict::Outlier => return Err("its time does not fit its key's other events".into()),
            Verdict::FarAhead => {
                return Err(
                    "its time is in the far future: over an hour ahead of its arrival, by the source's `time_unit` and `time_zone`"
                        .into(),
                );
            }
            Verdict::Restarts => {
                while let Some(first) = self.clock.pop() {
                    *self.bytes -= first.1.json.len();
                    self.ready.push_back(first);
                }
                (self.clock.time, self.clock.timeline) = (Time::MIN, self.clock.timeline.wrapping_add(1));
            }
            Verdict::Fits | Verdict::Suspect => {}
        }
        let (clock, reached) = (&mut *self.clock, time - lateness);
        clock.pace.follow(dated, verdict);
        clock.heard_at = arrival;
        if reached >= clock.time {
            (clock.time, clock.lag) = (reached, arrival - reached);
        }
        if clock.waiting.is_empty() && time == clock.time && self.ready.is_empty() {
            return Ok(Some(Stamp {
                time,
                lag: Some(clock.lag.max(arrival - reached)),
                timeline: clock.timeline,
                skew: 0,
            }));
        }
        let event = Waiting { lag: Some(arrival - reached), ..event() };
        *self.bytes += event.json.len();
        *self.taken += 1;
        clock.waiting.insert((time, *self.taken), event);
        Ok(None)
    }
}

impl Clocks {
    fn turn<T>(&mut self, key: &Key, now: Time, waits: Waits, work: impl FnOnce(&mut Turn) -> T) -> T {
        let clock = match self.clocks.change(key, write) {
            Some(clock) => clock,
            None => self.clocks.insert(key, Clock::new(now), write),
        };
        clock.due().map(|due| self.due.remove(&(due, key.clone())));
        let (taken, bytes, ready) = (&mut self.taken, &mut self.waiting_bytes, &mut self.ready);
        let outcome = work(&mut Turn { clock, waits, taken, bytes, ready });
        self.due.extend(clock.due().map(|due| (due, key.clone())));
        if waits.announces {
            // Often enough that no key downstream is taken for quiet, and that its timers are not much delayed.
            let (_, keys) = self.unannounced.get_or_insert_with(|| (now + waits.idle / 6, BTreeSet::new()));
            (!keys.contains(key)).then(|| keys.insert(key.clone()));
        }
        outcome
    }

    /// Moves the key's clock for an event. Gives its stamp if it can go on at once, and otherwise keeps what `event`
    /// makes until [`Self::release`] has it. One that `is_alone` is judged by itself.
    pub fn take(
        &mut self,
        key: &Key,
        (dated, is_alone): (Dated, bool),
        waits: Waits,
        event: impl FnOnce() -> Waiting,
    ) -> Result<Option<Stamp>, String> {
        let count = self.clocks.len();
        if count >= CLOCKS && count.is_multiple_of(CLOCKS / 10) && self.clocks.get(key).is_none() {
            self.forget_half();
        }
        self.turn(key, dated.arrival, waits, |turn| match is_alone {
            true => turn.carry_out(turn.clock.pace.judge_alone(dated, turn.clock.time), dated, event),
            false => turn.take(dated, event),
        })
    }

    /// The last times of a key's events, believed or not.
    pub fn recent(&self, key: &Key) -> Option<Recent> {
        let Clock { pace, doubt, .. } = self.clocks.get(key)?;
        let doubted = doubt.as_ref().and_then(|doubt| Some(doubt.events.last()?.0.time));
        let (time, believed) = (doubted.or(pace.recent().map(|it| it.time))?, pace.recent());
        Some(Recent {
            time,
            step: believed.map_or(0, |it| if doubted.is_some() { time - it.time } else { it.step }).max(0),
        })
    }

    pub fn has_passed(&self, key: &Key, time: Time) -> bool {
        self.clocks.get(key).is_some_and(|clock| time < clock.time)
    }

    /// The next event whose wait is over at `now`, with its stamp or the reason to set it aside.
    pub fn release(&mut self, now: Time, waits: Waits) -> Option<(Result<Stamp, String>, Waiting)> {
        while self.ready.is_empty() {
            let (due, key) =
                self.due.first().filter(|it| it.0 <= now || self.waiting_bytes > WAITING_BYTES)?.clone();
            self.turn(&key, due, waits, |turn| match turn.clock.first_due() == Some(due) {
                true => {
                    turn.ready.extend(turn.clock.pop().inspect(|(_, event)| *turn.bytes -= event.json.len()))
                }
                false => turn.weigh(true),
            });
        }
        self.ready.pop_front()
    }

    /// Ends the wait of each suspect that is only a gap in the past, so that it keeps the release that it came under.
    pub fn believe_gaps(&mut self, now: Time, waits: Waits) {
        let is_gap = |clock: &Clock| {
            let suspect = clock.doubt.as_ref().and_then(|doubt| doubt.events.first());
            suspect.is_some_and(|(dated, _)| !dated.is_early() && dated.time >= clock.time)
        };
        let keys = self.due.iter().map(|(_, key)| key).filter(|key| self.clocks.get(key).is_some_and(is_gap));
        for key in Vec::from_iter(keys.cloned()) {
            self.turn(&key, now, waits, |turn| turn.weigh(true));
        }
    }

    /// The clocks that have been heard since the last call.
    pub fn announce(&mut self, lateness: Time) -> Vec<KeyClock> {
        let describe = |key: Key| {
            let &Clock { time, lag, heard_at, timeline, .. } = self.clocks.get(&key)?;
            (time != Time::MIN).then_some(KeyClock { key, time, lag, heard: heard_at + lateness, timeline })
        };
        self.unannounced.take().into_iter().flat_map(|(_, keys)| keys).filter_map(describe).collect()
    }

    pub fn events(&self) -> impl Iterator<Item = &Waiting> {
        self.due.iter().filter_map(|(_, key)| self.clocks.get(key)).flat_map(Clock::events)
    }

    /// Erases a key's waiting events, and its clock unless others wait on that. Says how many events that were.
    pub fn forget(&mut self, sought: &Sought) -> u64 {
        let mut erased = 0;
        for (_, key) in std::mem::take(&mut self.due) {
            let Some(clock) = self.clocks.change(&key, write) else { continue };
            let doubted =
                clock.doubt.iter_mut().flat_map(|it| it.events.extract_if(.., |it| it.1.is_of(sought)));
            let waiting = clock.waiting.extract_if(.., |_, event| event.is_of(sought));
            for event in waiting.map(|(_, event)| event).chain(doubted.map(|(_, event)| event)) {
                self.waiting_bytes -= event.json.len();
                erased += 1;
            }
            // What is left of a doubt may have lost its suspect, and is judged anew when its time is up.
            clock.doubt.take_if(|doubt| doubt.events.is_empty());
            self.due.extend(clock.due().map(|due| (due, key)));
        }
        let key = Some(sought.key.clone());
        if self.clocks.get(&key).is_some_and(|clock| clock.due().is_none()) {
            self.clocks.remove(&key, write);
            self.unannounced.iter_mut().for_each(|(_, keys)| _ = keys.remove(&key));
        }
        erased
    }

    /// A clock is forgotten after one to two days without an event.
    pub fn forget_absent(&mut self, now: Time) {
        if now - self.swept_at > ABSENCE {
            self.swept_at = now;
            self.forget_if(|clock| now - clock.heard_at >= ABSENCE && clock.due().is_none());
        }
    }

    fn forget_if(&mut self, is_over: impl Fn(&Clock) -> bool) {
        let over =
            Vec::from_iter(self.clocks.iter().filter(|(_, it)| is_over(it)).map(|(key, _)| key.clone()));
        over.iter().for_each(|key| _ = self.clocks.remove(key, write));
    }

    /// Begins anew, once no event waits. A layer that is under way is still of the clocks as they were.
    pub fn clear(&mut self) {
        self.forget_if(|_| true);
        *self = Clocks { clocks: std::mem::take(&mut self.clocks), ..Clocks::default() };
    }

    pub fn changes(&mut self) -> &mut Changes {
        &mut self.clocks.changes
    }

    pub fn begin_saving(&mut self, layer: Vec<u8>) {
        self.clocks.begin_layer(layer);
    }

    pub fn go_on_saving(&mut self) -> Option<Vec<u8>> {
        self.clocks.go_on(write)
    }

    /// From layers, the newest first.
    pub fn restore(&mut self, mut rest: &[u8]) -> anyhow::Result<()> {
        let mut gone = HashSet::new();
        while let Some((&first, after)) = rest.split_first() {
            if first == NEXT_LAYER {
                rest = after;
                continue;
            }
            match take::<(Key, Option<Clock>)>(&mut rest)? {
                (key, None) => _ = gone.insert(key),
                (key, _) if gone.contains(&key) || self.clocks.get(&key).is_some() => {}
                (key, Some(clock)) => _ = self.clocks.insert(&key, clock, write),
            }
        }
        Ok(())
    }

    /// Their next events are then not judged by those before, which is all that is lost.
    fn forget_half(&mut self) {
        let quiet = self.clocks.iter().filter(|(_, clock)| clock.due().is_none());
        let mut quiet = Vec::from_iter(quiet.map(|(key, clock)| (clock.heard_at, key.clone())));
        if quiet.len() > CLOCKS / 2 {
            quiet
                .select_nth_unstable(CLOCKS / 2)
                .0
                .iter()
                .for_each(|(_, key)| _ = self.clocks.remove(key, write));
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(self.unannounced.as_ref().map(|it| it.0))
            .min()
    }

    pub fn waiting(&self) -> u64 {
        self.events().count() as u64
    }
}

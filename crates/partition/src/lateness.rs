//! Puts events that bring their own time in order, with a clock for each key.
//!
//! A clock stands `lateness` behind its newest event. An event waits until the clock reaches it,
//! and one that is already behind the clock is late. While a key is quiet, its waiting events leave
//! as if the clock ran on at the broker's pace.
//!
//! This happens at the source, before a tuple has a release, so an upgrade disturbs none of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::output::Stamp;
use crate::wiring::Key;
use crate::{MAX_KEYS, Sought, Time};

/// Past this, events leave early, which can only make others late.
const WAITING_BYTES: usize = 64 << 20;

/// A clock is forgotten after one to two days without an event.
const IDLE: Time = 24 * 60 * 60 * 1000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Clocks {
    clocks: HashMap<Key, Clock>,
    /// When, by the broker's clock, each key's first waiting event leaves.
    due: BTreeSet<(Time, Key)>,
    /// Numbers the events, so that those with equal times keep their order.
    taken: u64,
    waiting_bytes: usize,
    swept_at: Time,
}

#[derive(Serialize, Deserialize)]
struct Clock {
    /// Anything earlier is late.
    time: Time,
    /// How far it was behind the broker's clock when an event last moved it.
    lag: Time,
    heard_at: Time,
    waiting: BTreeMap<(Time, u64), Waiting>,
}

/// An event as it was published, since the schema may change while it waits.
#[derive(Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub sender: Key,
    pub json: String,
}

impl Waiting {
    pub fn is_of(&self, sought: &Sought) -> bool {
        sought.is_in(self.sender.as_deref(), self.json.as_bytes())
    }
}

impl Clock {
    fn due(&self) -> Option<Time> {
        self.waiting.first_key_value().map(|((time, _), _)| time + self.lag)
    }
}

impl Clocks {
    /// Moves the key's clock for an event. Gives its stamp if it can go on at once, and otherwise
    /// keeps what `event` makes until [`Self::release`] has it.
    pub fn take(
        &mut self,
        key: Key,
        time: Time,
        now: Time,
        lateness: Duration,
        event: impl FnOnce() -> Waiting,
    ) -> Result<Option<Stamp>, String> {
        if self.clocks.len() >= MAX_KEYS && !self.clocks.contains_key(&key) {
            return Err(format!("the limit of {MAX_KEYS} clocks is reached"));
        }
        let reached = time - lateness.as_millis() as Time;
        let new = || Clock { time: reached, lag: now - reached, heard_at: now, waiting: BTreeMap::new() };
        let clock = self.clocks.entry(key.clone()).or_insert_with(new);
        if time < clock.time {
            let lateness = humantime::format_duration(lateness);
            return Err(format!("late by {} ms more than the lateness of {lateness}", clock.time - time));
        }

        let was_due = clock.due();
        clock.heard_at = now;
        if reached >= clock.time {
            (clock.time, clock.lag) = (reached, now - reached);
        }
        if was_due.is_none() && time == clock.time {
            return Ok(Some(Stamp { time, lag: Some(clock.lag) }));
        }
        let event = event();
        self.waiting_bytes += event.json.len();
        self.taken += 1;
        clock.waiting.insert((time, self.taken), event);
        was_due.map(|due| self.due.remove(&(due, key.clone())));
        self.due.extend(clock.due().map(|due| (due, key)));
        Ok(None)
    }

    pub fn has_passed(&self, key: &Key, time: Time) -> bool {
        self.clocks.get(key).is_some_and(|clock| time < clock.time)
    }

    /// The next event whose wait is over at `now`.
    pub fn release(&mut self, now: Time) -> Option<(Stamp, Waiting)> {
        if self.next_due()? > now && self.waiting_bytes <= WAITING_BYTES {
            return None;
        }
        let (_, key) = self.due.pop_first()?;
        let clock = self.clocks.get_mut(&key)?;
        let ((time, _), event) = clock.waiting.pop_first()?;
        self.waiting_bytes -= event.json.len();
        clock.time = clock.time.max(time);
        self.due.extend(clock.due().map(|due| (due, key)));
        Some((Stamp { time, lag: Some(clock.lag) }, event))
    }

    pub fn events(&self) -> impl Iterator<Item = &Waiting> {
        self.due.iter().filter_map(|(_, key)| self.clocks.get(key)).flat_map(|clock| clock.waiting.values())
    }

    /// Erases a key's waiting events, and its clock unless others wait on that. Says how many events that were.
    pub fn forget(&mut self, sought: &Sought) -> u64 {
        let mut erased = 0;
        for (_, key) in std::mem::take(&mut self.due) {
            let Some(clock) = self.clocks.get_mut(&key) else { continue };
            for (_, event) in clock.waiting.extract_if(.., |_, event| event.is_of(sought)) {
                self.waiting_bytes -= event.json.len();
                erased += 1;
            }
            self.due.extend(clock.due().map(|due| (due, key)));
        }
        let key = Some(sought.key.clone());
        if self.clocks.get(&key).is_some_and(|clock| clock.waiting.is_empty()) {
            self.clocks.remove(&key);
        }
        erased
    }

    pub fn forget_idle(&mut self, now: Time) {
        if now - self.swept_at > IDLE {
            self.swept_at = now;
            self.clocks.retain(|_, clock| now - clock.heard_at < IDLE || !clock.waiting.is_empty());
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due.first().map(|(due, _)| *due)
    }

    pub fn waiting(&self) -> u64 {
        self.due
            .iter()
            .filter_map(|(_, key)| self.clocks.get(key))
            .map(|clock| clock.waiting.len() as u64)
            .sum()
    }
}

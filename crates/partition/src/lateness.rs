//! Puts events that bring their own time in order, with a clock for each key.
//!
//! A clock stands `lateness` behind its newest event. An event waits until the clock reaches it,
//! and one that is already behind the clock is late. While a key is quiet, its waiting events leave
//! as if the clock ran on at the broker's pace.
//!
//! This happens at the source, before a tuple has a release, so an upgrade disturbs none of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use bytes::Bytes;
use garoa_event::{Value, decode_row, encode_row};
use serde::{Deserialize, Serialize};

use crate::output::{Output, Stamp};
use crate::wiring::Key;
use crate::{MAX_KEYS, Time};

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
    waiting: BTreeMap<(Time, u64), Bytes>,
}

impl Clock {
    fn due(&self) -> Option<Time> {
        self.waiting.first_key_value().map(|((time, _), _)| time + self.lag)
    }
}

impl Clocks {
    pub fn take(
        &mut self,
        key: Key,
        time: Time,
        values: &[Value],
        now: Time,
        lateness: Duration,
        output: &mut Output,
    ) -> Result<(), String> {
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

        if let Some(due) = clock.due() {
            self.due.remove(&(due, key.clone()));
        }
        clock.heard_at = now;
        if reached >= clock.time {
            (clock.time, clock.lag) = (reached, now - reached);
        }
        let mut row = Vec::new();
        encode_row(values, &mut row);
        self.waiting_bytes += row.len();
        self.taken += 1;
        clock.waiting.insert((time, self.taken), row.into());
        self.release(key, now, output);
        Ok(())
    }

    /// Lets go of everything whose wait is over at `now`.
    pub fn release_due(&mut self, now: Time, output: &mut Output) {
        while self.next_due().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.due.pop_first()
        {
            self.release(key, now, output);
        }
        if now.saturating_sub(self.swept_at) > IDLE {
            self.swept_at = now;
            self.clocks
                .retain(|_, clock| now.saturating_sub(clock.heard_at) < IDLE || !clock.waiting.is_empty());
        }
    }

    /// Lets go of everything and forgets every clock.
    pub fn flush(&mut self, output: &mut Output) {
        self.release_due(Time::MAX, output);
        *self = Clocks::default();
    }

    /// `key` must not be in `due`.
    fn release(&mut self, key: Key, now: Time, output: &mut Output) {
        let Some(clock) = self.clocks.get_mut(&key) else { return };
        while let Some(first) = clock.waiting.first_entry() {
            let (time, _) = *first.key();
            if time > clock.time && time + clock.lag > now && self.waiting_bytes <= WAITING_BYTES {
                self.due.insert((time + clock.lag, key));
                return;
            }
            let row = first.remove();
            self.waiting_bytes -= row.len();
            clock.time = clock.time.max(time);
            match decode_row(&row) {
                Ok(values) => {
                    output.counts.processed += 1;
                    output.emit(Stamp { time, lag: Some(clock.lag) }, &None, &values);
                }
                Err(error) => output.set_aside(error.to_string(), row),
            }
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

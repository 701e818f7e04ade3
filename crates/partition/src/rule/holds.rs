//! Events that wait because an earlier one for their key may still be on another route.
//!
//! Each waits until its clock's progress has passed it on every route. A key's events then go on in time order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use garoa_plan::ReleaseNo;
use garoa_proto::Tuple;
use serde::{Deserialize, Serialize};

use super::Cause;
use crate::Time;
use crate::wiring::Key;

/// The longest that an event waits for a route that is stuck, or a link that is down. It may be an alarm.
const PATIENCE: Time = 60_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Holds {
    queues: BTreeMap<Key, VecDeque<Delayed>>,
    /// The first of each queue: by the progress that it waits for, and by the end of its patience.
    due: BTreeSet<(String, Time, Key)>,
    patience: BTreeSet<(Time, Key)>,
    count: u64,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Delayed {
    pub release: ReleaseNo,
    pub input: usize,
    pub cause: Rc<Cause>,
    pub tuple: Tuple,
    /// The progress that it waits for.
    pub due: Time,
    /// When it came, by the partition's own log.
    pub since: Time,
}

impl Delayed {
    fn bytes(&self) -> usize {
        160 + self.tuple.row.len()
    }
}

impl Holds {
    /// The clock of the key's events that wait. Progress says nothing about those of another.
    pub fn clock_of(&self, key: &Key) -> Option<&str> {
        Some(&self.queues.get(key)?.front()?.cause.clock)
    }

    pub fn push(&mut self, key: &Key, held: Delayed) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + held.bytes());
        let order = |it: &Delayed| (it.tuple.time, it.input);
        self.edit(key, |queue| queue.insert(queue.partition_point(|it| order(it) <= order(&held)), held));
    }

    pub fn pop(&mut self, key: &Key) -> Option<Delayed> {
        let held = self.edit(key, VecDeque::pop_front)?;
        (self.count, self.bytes) = (self.count - 1, self.bytes - held.bytes());
        Some(held)
    }

    fn edit<T>(&mut self, key: &Key, edit: impl FnOnce(&mut VecDeque<Delayed>) -> T) -> T {
        let entries = |first: &Delayed| {
            (
                (first.cause.clock.clone(), first.due, key.clone()),
                (first.since.saturating_add(PATIENCE), key.clone()),
            )
        };
        let queue = self.queues.entry(key.clone()).or_default();
        if let Some((due, patience)) = queue.front().map(entries) {
            self.due.remove(&due);
            self.patience.remove(&patience);
        }
        let outcome = edit(queue);
        match queue.front().map(entries) {
            Some((due, patience)) => _ = (self.due.insert(due), self.patience.insert(patience)),
            None => _ = self.queues.remove(key),
        }
        outcome
    }

    /// The progress of a clock that is waited for first, and by which key.
    pub fn first_due(&self, clock: &str) -> Option<(Time, &Key)> {
        let (own, time, key) = self.due.range((clock.to_owned(), Time::MIN, None)..).next()?;
        (own == clock).then_some((*time, key))
    }

    /// A key whose first event has waited long enough by `now`.
    pub fn impatient(&self, now: Time) -> Option<&Key> {
        // The log goes by the wall clock, and after a step back there is no telling.
        let before_step = self
            .patience
            .last()
            .filter(|(time, _)| now > Time::MIN && time.saturating_sub(now) > 2 * PATIENCE);
        self.patience.first().filter(|(time, _)| *time <= now).or(before_step).map(|(_, key)| key)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

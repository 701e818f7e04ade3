//! Measures a partition's work, for the policies. Nothing here affects what it produces.

use std::collections::BTreeMap;
use std::time::Duration;

use garoa_nats::thread_cpu_time;
use garoa_partition::{Content, Entry, Time};
use garoa_plan::{Kind, Operator};
use garoa_proto::{item, record};

#[derive(Default)]
pub struct Meter {
    /// Only what can move is asked for its inputs and responses.
    can_move: bool,
    /// By input, without a source's own, which its counts have.
    pub events: BTreeMap<String, u64>,
    pub busy: Duration,
    pub read_bytes: u64,
    /// CPU time, less that of talking to the broker.
    pub computing: Duration,
    /// Since they were last taken.
    pub responses: Responses,
}

#[derive(Clone, Copy, Default)]
pub struct Responses {
    pub count: u64,
    pub total: Time,
    pub longest: Option<Time>,
}

impl Responses {
    pub fn join(self, other: Responses) -> Responses {
        Responses {
            count: self.count + other.count,
            total: self.total.saturating_add(other.total),
            longest: self.longest.max(other.longest),
        }
    }
}

impl Meter {
    pub fn new(operator: &Operator) -> Meter {
        Meter { can_move: operator.kind() == Kind::Rule, ..Meter::default() }
    }

    /// Counts the CPU time from an earlier call of [`begin`](Self::begin).
    pub fn end(&mut self, began: Option<Duration>) {
        self.computing += began.map_or(Duration::ZERO, |began| thread_cpu_time().saturating_sub(began));
    }

    pub fn begin(&self) -> Option<Duration> {
        self.can_move.then(thread_cpu_time)
    }

    /// Notes an entry that was dealt with at `now`. What an event spent on another node or, while `is_throttled`,
    /// held up at its source, is not this operator's doing, and counting it would only bring more throttling.
    pub fn note(&mut self, entry: &Entry, now: Time, is_throttled: bool) {
        let Content::Record(record::Body::Batch(batch)) = &entry.content else { return };
        if !self.can_move {
            return;
        }
        self.read_bytes += entry.size;
        let mut events = 0;
        for item in &batch.items {
            let Some(item::Body::Tuples(run)) = &item.body else { continue };
            let counts_from_source = item.origin().is_local() && !is_throttled;
            for tuple in &run.tuples {
                let published = tuple.time.saturating_add(tuple.lag.unwrap_or(0)).saturating_add(tuple.skew);
                let response = now.saturating_sub(if counts_from_source { published } else { entry.time });
                self.responses =
                    self.responses.join(Responses { count: 1, total: response, longest: Some(response) });
            }
            events += run.tuples.len() as u64;
        }
        match self.events.get_mut(&batch.operator) {
            Some(total) => *total += events,
            None => drop(self.events.insert(batch.operator.clone(), events)),
        }
    }
}

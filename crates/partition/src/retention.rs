//! How much room a log has, when a checkpoint is due, and how much of the log may then go.

use std::collections::VecDeque;
use std::time::Duration;

use garoa_plan::{Operator, Retain};
use garoa_proto::Cursor;
use serde::{Deserialize, Serialize};

use crate::{Entry, Time};

/// Bounds the rereading after a crash. A large state adds a second for each megabyte.
const CHECKPOINT_EVERY: Time = 5000;

/// Retained input expires in about this many steps.
const SEGMENTS: u64 = 64;

/// The bytes at which a log refuses more: what it retains, and room for what is not yet behind a checkpoint.
pub fn log_capacity(operator: &Operator) -> u64 {
    operator.source().map_or(0, |source| source.retain.bytes) + operator.room
}

/// How long an entry can be retained: it expires with the newest of its segment, at the checkpoint after that.
pub fn longest_stay(retain: &Retain) -> Duration {
    let slack = retain.age / SEGMENTS as u32 + Duration::from_millis(CHECKPOINT_EVERY as u64);
    retain.age.saturating_add(slack)
}

/// The part of a log that has been read. Nothing here affects what an operator produces.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Trail {
    /// The last entry read.
    pub position: u64,
    /// The one that it was stored in.
    #[serde(default)]
    pub epoch: u64,
    /// What a source retains. Other logs keep nothing behind a checkpoint.
    pub retain: Option<Retain>,
    segments: VecDeque<Segment>,
    expired_up_to: u64,
    #[serde(skip)]
    unsaved_bytes: u64,
    /// The size of the last checkpoint.
    #[serde(skip)]
    saved_bytes: u64,
    #[serde(skip)]
    is_hurried: bool,
    #[serde(skip)]
    next_checkpoint: Option<Time>,
    /// From the next look on.
    #[serde(skip)]
    pause: Time,
}

#[derive(Serialize, Deserialize)]
struct Segment {
    last: u64,
    times: (Time, Time),
    bytes: u64,
}

impl Trail {
    /// `time` is its arrival, by the node's elapsed time.
    pub fn read(&mut self, entry: &Entry, time: Time) {
        self.position = entry.sequence;
        self.unsaved_bytes += entry.size;
        let Some(retain) = self.retain else { return };
        let span = retain.age.as_millis() as Time / SEGMENTS as Time;
        match self.segments.back_mut() {
            Some(open) if open.bytes < retain.bytes / SEGMENTS && time - open.times.0 < span => {
                *open = Segment {
                    last: entry.sequence,
                    times: (open.times.0, time),
                    bytes: open.bytes + entry.size,
                };
            }
            _ => self.segments.push_back(Segment {
                last: entry.sequence,
                times: (time, time),
                bytes: entry.size,
            }),
        }
    }

    pub fn checkpoint_due(&mut self, now: Time, room: u64) -> bool {
        let next = self.next_checkpoint.get_or_insert(now + CHECKPOINT_EVERY);
        *next = (*next).max(now + std::mem::take(&mut self.pause));
        let is_time = now >= *next;
        // Writing a large state costs more than the log that it frees, so that log may be longer.
        self.is_hurried
            || self.unsaved_bytes >= self.saved_bytes.clamp(room / 4, room / 2)
            || (is_time && (self.unsaved_bytes > 0 || self.first_is_too_old(now)))
    }

    /// The last entry that may be deleted once the state as it is now has been stored.
    pub fn expire(&mut self, now: Time) -> u64 {
        let Some(retain) = self.retain else { return self.position };
        let mut bytes: u64 = self.segments.iter().map(|segment| segment.bytes).sum();
        while (bytes > retain.bytes || self.first_is_too_old(now))
            && let Some(segment) = self.segments.pop_front()
        {
            bytes -= segment.bytes;
            self.expired_up_to = segment.last;
        }
        self.expired_up_to
    }

    /// For so long, a checkpoint is due only if it is hurried or the log is filling.
    pub fn put_off(&mut self, pause: Time) {
        self.pause = self.pause.max(pause);
    }

    /// Makes a checkpoint due at once.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// Makes one due in the usual time, even if nothing is read. The stored one may be damaged or lack its spare.
    pub fn renew(&mut self) {
        self.unsaved_bytes = 1;
    }

    pub fn begin_saving(&mut self) {
        (self.unsaved_bytes, self.is_hurried) = (0, false);
    }

    pub fn saved(&mut self, now: Time, state_bytes: usize) {
        self.saved_bytes = state_bytes as u64;
        self.next_checkpoint = Some(now + CHECKPOINT_EVERY + (state_bytes / 1000) as Time);
    }

    /// Starts over in a log that is not the one that was read.
    pub fn restart_at(&mut self, cursor: Cursor) {
        *self = Trail {
            position: cursor.sequence,
            epoch: cursor.epoch(),
            retain: self.retain,
            unsaved_bytes: 1,
            next_checkpoint: Some(0),
            ..Trail::default()
        };
    }

    fn first_is_too_old(&self, now: Time) -> bool {
        let first = self.segments.front().zip(self.retain);
        first.is_some_and(|(segment, retain)| now - segment.times.1 > retain.age.as_millis() as Time)
    }
}

//! How much room a log has, when a checkpoint is due, and how much of the log may then go.

use std::collections::VecDeque;
use std::time::Duration;

use garoa_plan::{Operator, Retain};
use garoa_proto::Cursor;
use serde::{Deserialize, Serialize};

use crate::{Entry, Time};

/// Bounds the rereading after a crash.
const CHECKPOINT_EVERY: Time = 5000;
/// A larger checkpoint waits until it saves rereading as much as it writes, or until the log is quiet.
const CHEAP_BYTES: u64 = 1 << 20;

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
    /// Those as they were last seen to grow, and when.
    #[serde(skip)]
    grown: (u64, Time),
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

    /// It would take these `bytes`.
    pub fn checkpoint_due(&mut self, now: Time, bytes: u64, room: u64) -> bool {
        let next =
            self.next_checkpoint.unwrap_or(now + CHECKPOINT_EVERY).max(now + std::mem::take(&mut self.pause));
        self.next_checkpoint = Some(next);
        if self.grown.0 != self.unsaved_bytes {
            self.grown = (self.unsaved_bytes, now);
        }
        let is_quiet = now - self.grown.1 >= CHECKPOINT_EVERY + (bytes / 1000) as Time;
        let is_worth_it = bytes <= CHEAP_BYTES.max(self.unsaved_bytes) || is_quiet;
        // Writing a large state costs more than the log that it frees, so that log may be longer.
        self.is_hurried
            || self.unsaved_bytes >= bytes.clamp(room / 4, room / 2)
            || (now >= next && ((self.unsaved_bytes > 0 && is_worth_it) || self.first_is_too_old(now)))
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
        self.unsaved_bytes = self.unsaved_bytes.max(1);
    }

    pub fn begin_saving(&mut self) {
        (self.unsaved_bytes, self.is_hurried) = (0, false);
    }

    pub fn is_hurried(&self) -> bool {
        self.is_hurried
    }

    pub fn saved(&mut self, now: Time) {
        self.next_checkpoint = Some(now + CHECKPOINT_EVERY);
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

    pub fn is_saved(&self) -> bool {
        self.unsaved_bytes == 0 && !self.is_hurried
    }

    pub fn next_expiry(&self) -> Option<Time> {
        let (first, retain) = self.segments.front().zip(self.retain)?;
        Some(first.times.1.saturating_add(retain.age.as_millis() as Time).saturating_add(1))
    }

    fn first_is_too_old(&self, now: Time) -> bool {
        self.next_expiry().is_some_and(|due| due <= now)
    }
}

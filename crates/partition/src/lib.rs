//! An operator's partition, as a deterministic function of its log. There is no I/O here.
//!
//! A host feeds a [`Partition`] the entries of its log and carries away what it has to transmit.
//! Two hosts with the same log produce the same tuples under the same numbers, so their copies
//! cancel. That is why a take-over needs only a checkpoint and the log that follows it.

mod absences;
mod checkpoint;
mod early;
mod held;
mod history;
mod inbox;
mod inlet;
mod inquiry;
mod keeper;
mod keyed;
mod lateness;
mod local;
mod losses;
mod numbering;
mod outbox;
mod outliers;
mod output;
mod partition;
mod parts;
mod replay;
mod retention;
mod rule;
mod runner;
mod sought;
mod source;
mod stalls;
mod table;
mod wiring;
mod writer;

use bytes::Bytes;
use garoa_plan::VersionNo;
use garoa_proto::record;

pub use checkpoint::{Checkpoint, Saved};
pub use garoa_proto::{Message, Written};
pub use held::{Held, needs_behind};
pub use history::{Epoch, History};
pub use inquiry::{Cause, Inquiry, Seen, Stage, Stop};
pub use local::{Local, Sent};
pub use outbox::{Channel, Transmit};
pub use outliers::FAR_AHEAD;
pub use partition::{
    Forgetting, KeyView, Lost, Partition, SourceAt, Storage, TakenOver, UnknownRelease, partition_for,
};
pub use parts::Label;
pub use replay::Replay;
pub use retention::{log_capacity, longest_stay};
pub use runner::{Effect, Goal, Input, Runner};
pub use sought::{Near, Sought};
pub use wiring::partition_of;
pub use writer::End;

/// In milliseconds: since 1970, or a node's elapsed time.
pub type Time = i64;

/// One entry of a log.
#[derive(Clone, Debug)]
pub struct Entry {
    /// From 1, without gaps.
    pub sequence: u64,
    /// The one that it was stored in.
    pub epoch: Epoch,
    /// Its node's elapsed time if it was stamped with that, and else the broker's timestamp.
    pub time: Time,
    /// If it was stamped: how far the node's wall clock was ahead of that.
    pub skew: Option<Time>,
    /// The room that it takes in the log.
    pub size: u64,
    pub content: Content,
}

impl Entry {
    /// When it was stored, by the wall clock.
    pub fn date(&self) -> Time {
        self.time.saturating_add(self.skew.unwrap_or(0))
    }
}

#[derive(Clone, Debug)]
pub enum Content {
    /// What users published to a source.
    Messages(Vec<Message>),
    Record(record::Body),
    /// Something that nothing of Garoa's would have put here.
    Foreign {
        payload: Bytes,
        reason: String,
    },
}

impl Content {
    fn foreign(record: &record::Body, reason: String) -> Content {
        Content::Foreign { payload: record.clone().to_bytes(), reason }
    }
}

/// Why a partition cannot run at all.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{operator}@{version} cannot start: {message}")]
    Code { operator: String, version: VersionNo, message: String },
    #[error("cannot read the checkpoint: {0}")]
    Checkpoint(String),
}

impl Fault {
    fn of(operator: &garoa_plan::Operator, message: impl ToString) -> Fault {
        Fault::Code {
            operator: operator.name.clone(),
            version: operator.version,
            message: message.to_string(),
        }
    }
}

/// For how long a quiet key is expected back with events from before.
const ABSENCE: Time = 24 * 60 * 60 * 1000;

/// Times this far apart are not by one clock. One of them was never set, as on a device that boots in 1970.
fn is_another_era(one: Time, other: Time) -> bool {
    one.abs_diff(other) > 3650 * 24 * 60 * 60 * 1000
}

/// The simulation takes each of these out in turn, to show that it would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Safeguard {
    DroppingCopies,
    WaitingForMarkers,
    HoldingBack,
}

impl Safeguard {
    fn is_on(self) -> bool {
        #[cfg(test)]
        if tests::simulation::REMOVED.get() == Some(self) {
            return false;
        }
        true
    }
}

#[cfg(test)]
mod tests;

//! Everything that Garoa keeps in NATS or asks of it.

mod backup;
mod bridges;
mod bus;
mod checkpoints;
mod clock;
mod control;
mod deliveries;
mod epochs;
mod erasure;
mod expiry;
mod far;
mod held;
mod late_backlog;
mod letters;
mod load;
mod log;
mod members;
mod modules;
mod ping;
mod preview;
mod progress;
mod publisher;
mod reader;
mod records;
mod replays;
mod results;
mod sealed;
mod source_log;
mod storage;
mod store;
mod stream;
pub mod streams;
mod together;
mod views;

pub use backup::{Backup, Changing, Copied, Manifest, Restorer};
pub use bridges::{BridgeState, answer_for_bridges};
pub use bus::{Bus, Rejected, retry};
pub use checkpoints::Checkpoints;
pub use clock::{Clock, NodeTime, uptime};
pub use control::{Control, Pace, Reply, Request, Requests, Tally};
pub use deliveries::{Courier, Deliveries, Delivery};
pub use epochs::{Extent, begin_epoch, resume_origins};
pub use erasure::expired;
pub use expiry::{Expiry, give_up_results};
pub use held::HeldStream;
pub use late_backlog::LateBacklog;
pub use letters::{DeadLetter, dead_letters};
pub use load::{Load, News, process_cpu_time, thread_cpu_time};
pub use log::{Discontinuity, Log, Traced, point_outlet};
pub use members::Members;
pub use preview::{Notice, Preview};
pub use progress::{LEVEL_WITHIN, Progress};
pub use publisher::{Publication, Publisher};
pub use reader::{Reader, Stored};
pub use records::Records;
pub use replays::{Destination, Fate, Replays, Round};
pub use results::Results;
pub use sealed::Sealed;
pub use source_log::{Appended, SourceLog, intake_subject, open_sources, refresh_intake};
pub use storage::PartitionStorage;
pub use store::{Store, decode, encode};
pub use stream::Stream;
pub use streams::{Catalog, Streams};

/// The wall clock, which is also that of this node's broker. It may step, so durations go by a [`Clock`].
pub fn now() -> garoa_partition::Time {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as garoa_partition::Time)
}

fn millis(nanos: i128) -> garoa_partition::Time {
    (nanos / 1_000_000) as garoa_partition::Time
}

/// When a message was first stored, given its [`header::STORED`] and the broker's timestamp.
fn first_stored(header: Option<&str>, time: garoa_partition::Time) -> garoa_partition::Time {
    header.and_then(|it| it.trim().parse().ok()).filter(|first| (0..time).contains(first)).unwrap_or(time)
}

/// The headers of Garoa's own.
pub mod header {
    pub const ID: &str = "Garoa-Id";
    pub const NODE: &str = "Garoa-Node";
    pub const PATH: &str = "Garoa-Path";
    pub const REASON: &str = "Garoa-Reason";
    pub const SENDER: &str = "Garoa-Sender";
    pub const SEQ: &str = "Garoa-Seq";
    pub(crate) const HOME: &str = "Garoa-Home";
    pub(crate) const INPUT: &str = "Garoa-Input";
    pub(crate) const TIME: &str = "Garoa-Time";
    /// On a message that was restored from a backup.
    pub(crate) const STORED: &str = "Garoa-Stored";
    /// On a record that a node writes to its own log: its elapsed time, and its wall clock's.
    pub(crate) const STAMP: &str = "Garoa-Stamp";
    pub(crate) const FROM: &str = "Garoa-From";
    pub(crate) const RELEASE: &str = "Garoa-Release";
    pub(crate) const SEAL: &str = "Garoa-Seal";
}

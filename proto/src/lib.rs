//! The log records and, with the `grpc` feature, the gRPC interfaces.

include!(concat!(env!("OUT_DIR"), "/garoa.v1.rs"));

mod counts;
mod delivered;
mod frontier;
mod log;
mod problem;
mod span;
mod typed;

pub use frontier::{Frontier, MOST_HELD};
pub use garoa_names::{Action, Mode, Origin, OriginRef, WHOLE_NODE};
pub use log::{RecordError, first_epoch, path_text};
pub use problem::{Asides, Onsets, ProblemId, ProblemKind};

/// For clients of the admin API. The status of a large fleet is more than gRPC takes by default.
pub const MAX_ANSWER_BYTES: usize = 32 << 20;

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

//! The log records and, with the `grpc` feature, the gRPC interfaces.

include!(concat!(env!("OUT_DIR"), "/garoa.v1.rs"));

mod counts;
mod delivered;
mod log;
mod span;

pub use log::{RecordError, path_text};

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

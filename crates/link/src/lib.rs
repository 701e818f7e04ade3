//! What makes a slow link work. There is no I/O here.
//!
//! Two brokers that talk directly send one message after another, and hang up when a ping is stuck behind a large one.
//! So each talks to its own end of a [`Tunnel`], which compresses, lets small messages overtake large ones, keeps the
//! network's queues short, and takes any byte that arrives for a sign of life.

mod batch_size;
mod interest;
mod lanes;
mod message;
pub mod notice;
mod round_trip;
mod tunnel;
mod window;
mod wire;

pub use batch_size::BatchSize;
pub use interest::DEVICES;
pub use message::EVENTS_HEADER;
pub use round_trip::RoundTrip;
pub use tunnel::{TICK, Tunnel, Usage};
pub use wire::pack_sample;

/// Why a tunnel has to close.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("the other node has gone silent")]
    Silent,
    #[error("this node's broker has gone silent")]
    BrokerSilent,
    #[error("what was sent is not the protocol")]
    Malformed,
}

#[cfg(test)]
mod tests;

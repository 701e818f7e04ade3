//! The way into a source. There is no I/O here.
//!
//! A broker that syncs does so once for each message that it stores. So senders' messages are not stored one by one:
//! they wait in a [`Queue`], all that are ready go into the log as one [`Group`], and each sender is then given the
//! [`Answer`] that JetStream would have given it.

mod answer;
mod ids;
mod pace;
mod queue;
mod request;
mod sequences;
mod wire;

pub use answer::{Answer, Answers, Refusal};
pub use ids::{RETRY_WINDOW, ids_of};
pub use pace::Pace;
pub use queue::{Group, Queue};
pub use request::{BUNDLE, Request, header};
pub use sequences::Sequences;
pub use wire::{Delivery, Frame, Malformed};

#[cfg(test)]
mod tests;

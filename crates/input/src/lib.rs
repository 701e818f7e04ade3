//! Finds the events in a published message or a data file. It opens nothing itself.

mod file;
mod message;
mod table;

pub use file::{Event, FileError, read_file};
pub use message::{Piece, split};

/// The most that one published message may hold, and so one event.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[cfg(test)]
mod tests;

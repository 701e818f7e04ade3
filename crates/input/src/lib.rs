//! Finds the events in a published message or a data file, and the text in any file. It opens nothing itself.

mod convert;
mod file;
mod head;
mod json;
mod layout;
mod message;
mod number;
mod sort;
mod table;
mod text;
mod time;

pub use file::{Event, FileError, read_file};
pub use layout::{Layout, Spelling};
pub use message::{Piece, lines, split};
pub use number::Decimal;
pub use sort::Sorter;
pub use text::{NOT_TEXT, read_text, text, toml_hint};
pub use time::{DateOrder, TimeUnit, Zone, parse_time};

/// The most that one published message may hold, and so one event.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[cfg(test)]
mod tests;

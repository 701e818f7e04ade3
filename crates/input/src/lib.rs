//! Reads the events in a published message or a data file, and the text in any file. It opens nothing itself.
//!
//! A source's [`Decoder`] reads whatever comes to it, by whichever way in. A file's rows go through the same one, with
//! what its user and its other rows have settled.

mod convert;
mod decoder;
mod events;
mod file;
mod fill;
mod head;
mod json;
mod layout;
mod message;
mod number;
mod senml;
mod sort;
mod spelling;
mod table;
mod text;
mod time;
mod value;

pub use decoder::{Decoder, Reading};
pub use events::{Event, Form};
pub use file::{FileError, read_file};
pub use fill::Fill;
pub use layout::Layout;
pub use message::{Piece, Uninflated, inflate, is_gzip, lines, split, tidy};
pub use number::Decimal;
pub use sort::Sorter;
pub use spelling::{Format, Spelling};
pub use text::{NOT_TEXT, read_text, text, toml_hint};
pub use time::{DateOrder, Recent, TimeUnit, When, Zone, check_format, parse_time};
pub use value::are_alike;

/// The field that deletes a table's row. No file is expected to have it.
pub const DELETED: &str = "_deleted";

/// The most that one published message may hold, and so one event.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[cfg(test)]
mod tests;

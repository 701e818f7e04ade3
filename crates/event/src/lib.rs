//! Typed events and their encodings.
//!
//! An event is a [`Row`] of [`Value`]s, and the names and types live once, in its [`Schema`]. JSON is for
//! the outside world and needs the schema; the binary encoding is for Garoa's own logs and does not.

mod binary;
mod place;
mod read_json;
mod schema;
mod text;
mod value;
mod write_json;

pub use binary::{DecodeError, decode_row, encode_row};
pub use place::Place;
pub use read_json::{ReadError, Reading, check_nesting, each_member, shortened};
pub use schema::{Field, Schema, Type};
pub use text::Text;
pub use value::{Nested, Row, Value};

/// How deeply arrays and records may nest, in a type or in a value.
pub const MAX_NESTING: usize = 32;

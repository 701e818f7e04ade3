//! The names and numbers that every part of the runtime shares. Each is stored and sent as a plain number or string.

mod kinds;
mod numbers;

pub use kinds::{Action, Kind, Layer, Mode, Phase};
pub use numbers::{Numbers, ReleaseNo, VersionNo};

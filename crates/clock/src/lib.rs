//! A node's **elapsed time**, and what goes by it. There is no I/O here.
//!
//! It begins at the wall clock's time when the node first starts, and from then on only runs: no step of the wall clock
//! moves it. Arrivals, timers and retention are in this time. Each node has its own, and members share one.

mod ages;
mod backoff;
mod elapsed;
mod spacing;
mod ticks;

pub use ages::Ages;
pub use backoff::Backoff;
pub use elapsed::{Machine, SAVE_EVERY, Saved, Setting, Stamp};
pub use spacing::Spacing;
pub use ticks::{Alarms, Asked};

/// In milliseconds.
pub type Time = i64;

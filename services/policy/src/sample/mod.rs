//! Measures the machine. A sample is a few small reads, and what cannot be read is absent.
//!
//! Paths under `/proc` and `/sys` are taken from a `root`, so that tests can lay out their own.

mod battery;
mod cgroup;
mod machine;
mod position;
mod sensor;
#[cfg(test)]
mod tests;

pub use battery::Battery;
pub use machine::Machine;
pub use position::{Position, location, parse_location};

//! What the dashboard, `garoa top` and the metrics make of a manager's reports.
//!
//! A [`Sample`] has running totals, for each version on each node. A [`Meter`] compares it with the one before, and
//! gives an [`Overview`], which has rates for each operator. A [`Feed`] turns its problems into events. There is no I/O
//! and no clock.

mod feed;
mod health;
mod meter;
mod overview;
mod sample;

pub use feed::{Change, Feed, Notice};
pub use health::stuck;
pub use meter::Meter;
pub use overview::{Operator, Overview, Pipeline, Rates};
pub use sample::{Sample, lineages};

#[cfg(test)]
mod tests;

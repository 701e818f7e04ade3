//! From a pipeline file to a running release, with no I/O.
//!
//! [`plan`] checks a file, compares it with the running release and numbers the versions. A
//! [`Release`] then says which routes the broker needs, and a [`Rollout`] which step comes next.

mod check;
mod clocks;
mod file;
mod graph;
mod layers;
mod overlap;
mod planner;
mod poll;
mod release;
mod report;
mod rollout;
mod settings;
pub mod subject;

pub use file::{MAX_TEXT_BYTES, PipelineText};
pub use layers::Layer;
pub use overlap::Overlap;
pub use planner::{Change, Plan, plan, plan_in_one_process, plan_rollback};
pub use poll::{Poll, Sensor};
pub use release::{
    CLOUD, DEAD_LETTERS, Link, MIN_BUFFER, Operator, Paths, Release, Retain, Route, Rule, Source, Work,
};
pub use report::Refusal;
pub use rollout::{Phase, Rollout, Step};
pub use settings::is_name;

#[cfg(test)]
mod tests;

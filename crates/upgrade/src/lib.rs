//! The manager's decisions, with no I/O. The service and the simulator both perform what they come to.
//!
//! A [`Controller`] looks after one pipeline on one node. It is level-triggered: after any input it works out afresh,
//! from what it knows, every [`Task`] that should have been done by now, and starts those that have not. Each task is
//! safe to repeat, so a manager that restarts, or finds an older store, needs no logic of its own.
//!
//! | Module | Decides |
//! |---|---|
//! | `course` | The steps of each phase, and which phase follows |
//! | `drain` | When a release is over, and who has to be told so again |
//! | `succession` | Where the next release comes from |
//! | `fleet` | In the cloud: how far all nodes have delivered, and who stays behind |
//! | `rejoining` | When a device that has forked starts afresh |
//! | `calls` | When a caller gets its answer |
//! | `upkeep` | Which releases and broadcasts can be deleted |

mod agenda;
mod calls;
mod controller;
mod course;
mod drain;
mod fleet;
mod rejoining;
mod releases;
mod succession;
mod task;
mod upkeep;

pub use agenda::Trouble;
pub use calls::{CallId, Report};
pub use controller::{Controller, Effect, Input, Intent, Stored};
pub use fleet::{Fleet, Hold, Reason};
pub use releases::{Lineage, Releases, Version, assigned};
pub use task::{Outcome, Task};

/// Since the manager started.
pub type Time = std::time::Duration;

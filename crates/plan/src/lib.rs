//! From a pipeline file to a running release, with no I/O.
//!
//! [`plan`] checks a file, compares it with the running release and numbers the versions. A
//! [`Release`] then says which routes the broker needs, and a [`Rollout`] how far a node has got.

mod bridge;
mod changes;
mod check;
mod clocks;
mod code;
mod file;
mod graph;
mod inheritance;
mod layers;
mod lineages;
mod overlap;
mod planner;
mod poll;
mod pruning;
mod release;
mod report;
mod rollout;
mod routes;
mod running;
mod settings;
mod spelling;
pub mod subject;
mod succession;
mod switching;
mod table;
mod timing;
pub mod topic;
mod variables;
mod watch;
mod ways;

pub use bridge::{Address, Bridge, FOR_EVER, Mqtt, MqttVersion, Sql, Subject, Template, Tls, Webhook};
pub use changes::Change;
pub use file::{MAX_MODULES_BYTES, MAX_TEXT_BYTES, PipelineText};
pub use garoa_names::{CLOUD, Kind, Layer, NodeId, NodeIdRef, Numbers, Phase, ReleaseNo, VersionNo};
pub use lineages::lineages;
pub use overlap::{MAX_LIVE, MAX_LIVE_WITH_ROLLBACK, Overlap};
pub use planner::{Plan, plan, plan_in_one_process, plan_rollback};
pub use poll::{Poll, Sensor};
pub use pruning::{HISTORY, Pruning, needed};
pub use release::{
    Assignments, DEAD_LETTERS, Link, MIN_BUFFER, Operator, Paths, Release, Retain, Rule, Source, Spec, Terms,
    are_forked,
};
pub use report::Refusal;
pub use rollout::Rollout;
pub use routes::{Route, Routes};
pub use running::{processes, versions};
pub use settings::{is_name, parse_duration};
pub use switching::SwitchPoint;
pub use table::{MAX_TABLE_BYTES, Table, without_deleted};
pub use timing::{GRACE, Timing};
pub use variables::{SECRET_PREFIX, Secrets, fill_secrets, secret};
pub use watch::Watch;

#[cfg(test)]
mod tests;

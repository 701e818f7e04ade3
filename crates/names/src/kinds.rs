use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", parse_err_ty = Cause, parse_err_fn = is_no_layer)]
pub enum Layer {
    Device,
    Fog,
    #[default]
    Cloud,
}

type Cause = &'static str;

fn is_no_layer(_: &str) -> Cause {
    "a layer is `device`, `fog` or `cloud`"
}

/// Of an operator. Only a rule can move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Source,
    #[strum(serialize = "operator")]
    Rule,
    Sink,
    #[strum(serialize = "dead letters")]
    DeadLetters,
    Outlet,
    Inlet,
}

/// Of a deployment, an upgrade or a removal, on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    /// The new versions are being made ready. No tuple can reach them yet.
    Starting,
    /// They could not be, and every trace of the release is being removed.
    Abandoning,
    /// The upgrade is committed, and the origins switch.
    Switching,
    /// Old releases drain, for as long as that takes. Another upgrade may start meanwhile.
    Draining,
    /// One has drained, and what only it used is being removed.
    Retiring,
    Running,
    Removing,
}

/// What a policy asks for. Where priorities do not decide, the one that gives up least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Offloading,
    Throttle,
    Stop,
    Alert,
}

/// Of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    Normal,
    Throttled,
    Stopped,
    Drained,
}

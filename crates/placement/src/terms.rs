//! The names and settings that everything else uses.

use std::fmt;
use std::time::Duration;

use garoa_plan::Layer;
use garoa_proto::Version;

/// Since the orchestrator started.
pub type Time = Duration;

/// The highest layer that may host these versions. They move together, so the strictest counts.
pub fn highest(versions: &[Version]) -> Layer {
    versions.iter().filter_map(|version| version.highest.parse().ok()).min().unwrap_or(Layer::Cloud)
}

/// All live versions of one operator or source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    pub pipeline: String,
    pub operator: String,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.pipeline, self.operator)
    }
}

/// Another node, which could be asked to run something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub layer: Layer,
    pub url: String,
}

/// A session as its home knows it. Each offer has a new one, so a late answer cannot be mistaken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub u64);

/// A session as its host knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GuestId(pub u64);

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub layer: Layer,
    /// The engine's version, or `None` if it is switched off.
    pub engine: Option<String>,
    pub is_hosting: bool,
    /// The share of its CPU above which it takes no guests. At 1, the CPU is not weighed at all.
    pub hosting_cpu: f64,
    /// Stands in for the policy service's figure while there is none.
    pub cores: f64,
    /// The URLs of the fogs that it may link to, in order of preference, and then the cloud's.
    pub upstreams: Vec<String>,
    pub times: Times,
}

/// What keeps work from going back and forth. All but `settle` double when they prove too short.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    /// After a move or a throttle, before the next.
    pub settle: Duration,
    /// With no rule violated, before a throttle is eased or work comes home.
    pub calm: Duration,
    /// The least that work stays away.
    pub stay: Duration,
    /// How long a host that was slow, or handed work back, is left out.
    pub avoid: Duration,
    /// Between searches that find nobody.
    pub retry: Duration,
}

impl Default for Times {
    fn default() -> Times {
        let [settle, calm, stay, avoid, retry] = [5, 15, 60, 60, 2].map(Duration::from_secs);
        Times { settle, calm, stay, avoid, retry }
    }
}

//! The course of a deployment, an upgrade or a removal, on one node.
//!
//! The manager stores a [`Rollout`] before it takes that phase's steps, and every step is safe to
//! repeat. So a restarted manager just takes them again.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Layer;

/// Where a pipeline stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    /// Tells this pipeline from an earlier one of the same name, which an absent node may still have.
    pub deployment: u64,
    /// The release that this node began with. One that joins late begins with the newest.
    pub first: u32,
    /// The oldest release that has not drained.
    pub oldest: u32,
    /// The newest.
    pub release: u32,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Create the streams that the newest release adds. Its new sources take no events yet.
    CreateStreams,
    /// Have the node run the versions and routes of the live releases, and no others.
    Assign,
    /// Open the new sources and close the removed ones, then append a marker to each old origin's log.
    Switch,
    /// Stop each version whose logs a new one carries on, once that has caught up.
    TakeOver,
    /// Delete the logs and checkpoints of one release that its live neighbour does not carry on.
    Sweep { old: u32, kept: u32 },
    /// Delete the stored newest release.
    Forget,
    /// Delete everything that the pipeline has stored.
    Erase,
}

impl Rollout {
    pub fn deploy(deployment: u64, release: u32) -> Rollout {
        Rollout { deployment, first: release, oldest: release, release, phase: Phase::Starting }
    }

    /// An upgrade to the next release.
    pub fn upgrade(self) -> Rollout {
        Rollout { release: self.release + 1, phase: Phase::Starting, ..self }
    }

    /// Markers have gone through every version of the oldest release.
    pub fn drained(self) -> Rollout {
        Rollout { oldest: self.oldest + 1, phase: Phase::Retiring, ..self }
    }

    pub fn is_first(self) -> bool {
        self.release == self.first
    }

    /// The releases whose versions and routes exist. All earlier ones have drained.
    pub fn live(self) -> Range<u32> {
        match self.phase {
            Phase::Abandoning => self.oldest..self.release,
            Phase::Removing => self.release..self.release,
            _ => self.oldest..self.release + 1,
        }
    }

    /// The newest release that tuples may travel under.
    pub fn committed(self) -> Option<u32> {
        match self.phase {
            Phase::Starting => (self.oldest..self.release).last(),
            _ => self.live().last(),
        }
    }

    /// The newest release whose versions run alone on the logs that they have inherited.
    pub fn taken_over(self) -> u32 {
        match self.phase {
            Phase::Starting | Phase::Abandoning | Phase::Switching => self.release - 1,
            _ => self.release,
        }
    }

    /// None, once there is only waiting left.
    pub fn steps(self) -> Vec<Step> {
        let Rollout { oldest, release, .. } = self;
        match self.phase {
            Phase::Starting => vec![Step::CreateStreams, Step::Assign],
            Phase::Abandoning if !self.is_first() => {
                vec![Step::Assign, Step::Sweep { old: release, kept: release - 1 }, Step::Forget]
            }
            Phase::Abandoning | Phase::Removing => vec![Step::Assign, Step::Erase],
            Phase::Switching => vec![Step::Switch, Step::TakeOver],
            Phase::Retiring => vec![Step::Assign, Step::Sweep { old: oldest - 1, kept: oldest }],
            Phase::Draining | Phase::Running => vec![],
        }
    }

    /// Below the cloud, a release is in force elsewhere before it starts, so other nodes may have delivered to its
    /// logs. It is tried again with all that it has stored.
    pub fn steps_on(self, layer: Layer) -> Vec<Step> {
        match self.phase {
            Phase::Abandoning if layer != Layer::Cloud && !self.is_first() => vec![Step::Assign],
            _ => self.steps(),
        }
    }

    /// For the same reason, a fog does not give its first release up.
    pub fn failed_on(self, layer: Layer) -> Rollout {
        if layer == Layer::Fog && self.is_first() { self } else { self.failed() }
    }

    /// What follows once the steps are taken: `None` if the pipeline is no more.
    pub fn succeeded(self) -> Option<Rollout> {
        let release = match self.phase {
            Phase::Starting => return Some(Rollout { phase: Phase::Switching, ..self }),
            _ => self.live().last()?,
        };
        let phase = if self.oldest < release { Phase::Draining } else { Phase::Running };
        Some(Rollout { release, phase, ..self })
    }

    /// What follows a failed step. Past the commit there is no way back, so it is tried again.
    pub fn failed(self) -> Rollout {
        match self.phase {
            Phase::Starting => Rollout { phase: Phase::Abandoning, ..self },
            _ => self,
        }
    }
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Phase::Starting => "starting",
            Phase::Abandoning => "abandoning",
            Phase::Switching => "switching",
            Phase::Draining => "draining",
            Phase::Retiring => "retiring",
            Phase::Running => "running",
            Phase::Removing => "removing",
        }
    }
}

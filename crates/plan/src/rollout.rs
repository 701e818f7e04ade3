//! The course of a deployment, an upgrade or a removal.
//!
//! The manager stores a [`Rollout`] before it takes that phase's steps, and every step is safe to
//! repeat. So a restarted manager just takes them again.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Where a pipeline stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    /// The newest release.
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
    /// The upgrade is committed: sources switch, and the old release drains.
    Switching,
    /// It has drained, and what only it used is being removed.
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
    /// Open the new sources and close the removed ones, then append a marker to each old source's log.
    Switch,
    /// Wait until markers have gone through every version of the release before.
    Drain,
    /// Delete the logs and checkpoints of this release that the live one does not carry on.
    Sweep(u32),
    /// Delete the stored newest release.
    Forget,
    /// Delete everything that the pipeline has stored.
    Erase,
}

impl Rollout {
    pub fn start(release: u32) -> Rollout {
        Rollout { release, phase: Phase::Starting }
    }

    /// The releases whose versions and routes exist. All earlier ones have drained.
    pub fn live(self) -> Range<u32> {
        let previous = (self.release - 1).max(1);
        match self.phase {
            Phase::Starting | Phase::Switching => previous..self.release + 1,
            Phase::Abandoning => previous..self.release,
            Phase::Retiring | Phase::Running => self.release..self.release + 1,
            Phase::Removing => self.release..self.release,
        }
    }

    pub fn steps(self) -> Vec<Step> {
        match self.phase {
            Phase::Starting => vec![Step::CreateStreams, Step::Assign],
            Phase::Abandoning if self.release > 1 => {
                vec![Step::Assign, Step::Sweep(self.release), Step::Forget]
            }
            Phase::Abandoning | Phase::Removing => vec![Step::Assign, Step::Erase],
            Phase::Switching => vec![Step::Switch, Step::Drain],
            Phase::Retiring => vec![Step::Assign, Step::Sweep(self.release - 1)],
            Phase::Running => vec![],
        }
    }

    /// What follows once the steps are taken: `None` if the pipeline is no more.
    pub fn succeeded(self) -> Option<Rollout> {
        let (release, phase) = match self.phase {
            Phase::Starting => (self.release, Phase::Switching),
            Phase::Switching if self.release > 1 => (self.release, Phase::Retiring),
            Phase::Switching | Phase::Retiring | Phase::Running => (self.release, Phase::Running),
            Phase::Abandoning if self.release > 1 => (self.release - 1, Phase::Running),
            Phase::Abandoning | Phase::Removing => return None,
        };
        Some(Rollout { release, phase })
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
            Phase::Retiring => "retiring",
            Phase::Running => "running",
            Phase::Removing => "removing",
        }
    }
}

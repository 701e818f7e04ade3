//! How far a deployment, an upgrade or a removal has got on one node. The manager stores it before each phase.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Numbers, Operator, Phase, Release, ReleaseNo};

/// Where a pipeline stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rollout {
    /// Tells this pipeline from an earlier one of the same name, which an absent node may still have.
    pub deployment: u64,
    /// The release that this node began with. One that joins late begins with the newest.
    pub first: ReleaseNo,
    /// The oldest release that has not drained.
    pub oldest: ReleaseNo,
    /// The newest.
    pub release: ReleaseNo,
    pub phase: Phase,
}

impl Rollout {
    pub fn deploy(deployment: u64, release: ReleaseNo) -> Rollout {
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
    pub fn live(self) -> Range<ReleaseNo> {
        match self.phase {
            Phase::Abandoning => self.oldest..self.release,
            Phase::Removing => self.release..self.release,
            _ => self.oldest..self.release + 1,
        }
    }

    /// The newest release that tuples may travel under.
    pub fn committed(self) -> Option<ReleaseNo> {
        match self.phase {
            Phase::Starting => (self.oldest..self.release).each().next_back(),
            _ => self.live().each().next_back(),
        }
    }

    /// The newest release whose versions run alone on the logs that they have inherited.
    pub fn taken_over(self) -> ReleaseNo {
        match self.phase {
            Phase::Starting | Phase::Abandoning | Phase::Switching => self.release - 1,
            _ => self.release,
        }
    }

    /// The release that a node which starts puts an origin in, unless it is there from its beginning. A source that the
    /// newest removes may still be taking events.
    pub fn resumes_in(self, origin: &Operator, live: &[Release]) -> Option<ReleaseNo> {
        let is_kept =
            |number: &ReleaseNo| live.iter().any(|it| it.number == *number && it.heir(origin).is_some());
        let release = self.committed().filter(is_kept).unwrap_or(self.taken_over());
        (origin.is_origin() && origin.lineage_since < release).then_some(release)
    }

    pub fn to(self, phase: Phase) -> Rollout {
        Rollout { phase, ..self }
    }

    /// What follows a phase whose steps are taken, when there is only waiting left.
    pub fn at_rest(self) -> Rollout {
        let release = self.committed().unwrap_or(self.release);
        Rollout {
            release,
            phase: if self.oldest < release { Phase::Draining } else { Phase::Running },
            ..self
        }
    }

    pub fn is_at_rest(self) -> bool {
        matches!(self.phase, Phase::Draining | Phase::Running)
    }
}

//! What others wait for a partition to reach. Its process answers them as soon as it has.

use std::collections::BTreeMap;

use garoa_plan::{NodeId, ReleaseNo};
use serde::{Deserialize, Serialize};

use super::Runner;
use crate::Time;

/// A partition that may not read for this long is held up, and not merely between two batches.
const HELD_UP: Time = 500;

/// Positions are by partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Goal {
    /// Nothing is left of this release.
    Drained(ReleaseNo),
    Read(BTreeMap<u32, u64>),
    /// It has read that far, and all that this gave has left.
    Flushed(BTreeMap<u32, u64>),
    /// Another copy that is there could stop with no pause to speak of. That is also so if this one is held up, by a
    /// reader or a policy, since the other is then held up too.
    CaughtUp(BTreeMap<u32, u64>),
    /// For the inlet of a broadcast: its readers have all that this node sent, up to this sequence.
    PassedOn(NodeId, u64),
}

impl Runner {
    pub fn has_reached(&self, goal: &Goal, now: Time) -> bool {
        let partition = &self.partition;
        let has_read = |positions: &BTreeMap<u32, u64>| {
            positions.get(&partition.index()).is_none_or(|wanted| partition.position() >= *wanted)
        };
        match goal {
            Goal::Drained(release) => partition.has_drained(*release),
            Goal::Read(positions) => has_read(positions),
            Goal::Flushed(positions) => has_read(positions) && partition.is_flushed(),
            Goal::CaughtUp(positions) => {
                has_read(positions) || (!self.may_read(now) && now - self.read_at >= HELD_UP)
            }
            Goal::PassedOn(node, sequence) => partition.passed_on(node) >= *sequence,
        }
    }
}

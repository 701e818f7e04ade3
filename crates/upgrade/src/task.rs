//! What a controller asks of its node. Each task is safe to repeat, and one that fails is tried again after a pause.

use std::collections::BTreeSet;

use garoa_plan::{NodeId, Pruning, Release, ReleaseNo, Rollout};
use garoa_proto::{Frontier, Origin};

use crate::{CallId, Lineage, Version};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Store where the pipeline stands, or that it is no more.
    Store(Option<Rollout>),
    /// Store the cloud's record of a node. The number tells one change of it from the next.
    StoreHolder(NodeId, u64),

    /// Read a stored release.
    Load(ReleaseNo),
    /// Plan a caller's change and store the release, unless it is refused or changes nothing. With no caller, make
    /// the newest release again under the next number.
    Plan(Option<CallId>),
    /// Get a release and its modules from the cloud, and store them. If it takes the place of another, which the node has
    /// abandoned and the cloud has lost, first [delete](Task::Delete) what was made for that.
    Fetch { deployment: u64, release: ReleaseNo, is_joining: bool },
    /// Get a release that the cloud has lost back from a node, if that has all of it, and store it.
    Recover { node: NodeId, release: ReleaseNo },
    /// Copy those of a node's releases, up to this one, that the cloud has lost for good.
    Salvage { node: NodeId, release: ReleaseNo },
    /// Delete a release that has been abandoned.
    Discard(ReleaseNo),
    /// Find out which releases the checkpoints need. It fails while a late backlog may need any.
    Survey,
    /// Delete the releases that are not [needed](garoa_plan::needed), and store when that was.
    Prune { floor: ReleaseNo, named: BTreeSet<ReleaseNo>, now: Pruning },

    /// Make the streams what the live releases need, whatever they are now.
    Mend(Rollout),
    /// Create the logs and routes of the release that is starting, and let the running versions learn it.
    Prepare(Rollout),
    /// Open the newest release's sources, and close those that it removes.
    Open(Rollout),
    /// Have an inlet's log take nothing more, and wait until the inlet has passed on all that it has.
    CloseInlet(Version),
    /// Have the late backlog take what still comes for the inlets that have gone before this release.
    Divert(ReleaseNo),
    /// Delete what `old` has and `kept` does not carry on.
    Delete { old: ReleaseNo, kept: ReleaseNo },
    /// Delete the broadcasts of no live release.
    DeleteBroadcasts(Rollout),
    /// Close the sources.
    Close(Rollout),
    /// Delete all logs and checkpoints. Results stay.
    Clear,
    /// Delete everything that the pipeline has stored.
    Erase,

    /// Have the node run these versions and no others. They are sinks first.
    Assign(Vec<Version>),
    /// Wait until a node's first rules have the broadcasts. They would find no limits, and raise no alarm.
    HearBroadcasts(ReleaseNo),
    /// Wait until a version has read as far as the one whose logs it inherits.
    CatchUp { old: Version, new: Version },
    /// Wait until all that the node has taken so far has been stored or delivered. The flag tells two such waits apart.
    Flush { is_closed: bool },
    /// Ask a version for its frontier, which it gives as soon as the release has drained, or after a while.
    Watch(Version, ReleaseNo),

    /// Append the marker that takes an origin into a release.
    Switch(Lineage, ReleaseNo),
    /// Append a [`Floor`](garoa_proto::Floor) to each partition's log. Another `generation` is told again.
    Floor { log: Lineage, origins: Vec<Origin>, release: ReleaseNo, generation: u32 },
    /// Tell an outlet which node to send to.
    Point(Lineage, NodeId),
}

/// What a task has found.
#[derive(Debug, Default)]
pub enum Outcome {
    #[default]
    Nothing,
    Release(Box<Release>),
    Frontier(Frontier),
    /// The oldest release that a partition would reread after a crash, and the releases that keys are in.
    Needs(ReleaseNo, BTreeSet<ReleaseNo>),
}

/// Tasks that write to the same one take turns, so that the later one has the last word.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Rollout,
    Holder(NodeId),
    Releases,
    Streams,
    Processes,
    Log(Lineage),
}

impl Task {
    pub(crate) fn resource(&self) -> Option<Resource> {
        use Task::*;
        Some(match self {
            Store(_) => Resource::Rollout,
            StoreHolder(node, _) => Resource::Holder(node.clone()),
            Plan(_) | Fetch { .. } | Recover { .. } | Discard(_) | Prune { .. } => Resource::Releases,
            Mend(_)
            | Prepare(_)
            | Open(_)
            | CloseInlet(_)
            | Divert(_)
            | Delete { .. }
            | DeleteBroadcasts(_)
            | Close(_)
            | Clear
            | Erase => Resource::Streams,
            Assign(_) => Resource::Processes,
            Switch(log, _) | Floor { log, .. } | Point(log, _) => Resource::Log(log.clone()),
            Load(_)
            | Salvage { .. }
            | Survey
            | HearBroadcasts(_)
            | CatchUp { .. }
            | Flush { .. }
            | Watch(..) => {
                return None;
            }
        })
    }

    /// A write that was broken off might yet land, behind a later one. Downloads are too slow to wait for.
    pub(crate) fn can_be_cancelled(&self) -> bool {
        self.resource().is_none() || matches!(self, Task::Fetch { .. } | Task::Recover { .. })
    }

    /// Whether its failure is a problem in itself.
    pub fn must_succeed(&self) -> bool {
        !matches!(self, Task::Watch(..) | Task::CatchUp { .. } | Task::Flush { .. } | Task::Survey)
    }
}

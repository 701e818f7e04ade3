//! Notices what a partition holds and cannot pass on, or sets aside. Nothing here affects what an operator produces.

use std::collections::BTreeMap;

use garoa_plan::{NodeId, ReleaseNo};
use garoa_proto::{Counts, Problem, ProblemKind};

use crate::{Partition, Time};

const LOOK_EVERY: Time = 250;
const PATIENCE: Time = 5000;
const LINK_PATIENCE: Time = 10_000;
/// As long as events that were set aside stay a problem.
const OVERTAKEN_FOR: Time = 5 * 60 * 1000;

/// Something that a partition waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// The log of this reader on its own node, to take a batch.
    Log(String),
    /// This node to take a batch, or there to be a node.
    Link(Option<NodeId>),
    /// The stream of results or dead letters, to take those.
    Stream,
    /// The marker of this release, behind which newer tuples are held.
    Marker(ReleaseNo),
    /// This table to come, without which a rule takes no event.
    Table(String),
    /// Its own node, to have the release that this one has sent under.
    Release(NodeId, ReleaseNo),
}

/// Each wait, with a number that changes whenever it gets on.
pub(crate) type Waits = Vec<(Wait, u64)>;

#[derive(Default)]
pub(crate) struct Stalls {
    /// Since when each has stood at its number.
    since: BTreeMap<(Wait, u64), Time>,
    looked_at: Time,
    /// How many events the partition had set aside at the last look, and when that was last seen to rise.
    set_aside: Option<u64>,
    set_aside_at: Option<Time>,
    /// The same for events that were far overtaken, with the problem that they make.
    overtaken: Option<u64>,
    overtaken_lately: Option<(Time, Problem)>,
}

impl Stalls {
    /// Cheap enough to call at every turn of the loop.
    pub fn watch(&mut self, partition: &Partition, now: Time) {
        if now.abs_diff(self.looked_at) >= LOOK_EVERY as u64 {
            let since = |wait| {
                let since = self.since.get(&wait).map_or(now, |since| now.min(*since));
                (wait, since)
            };
            (self.since, self.looked_at) = (partition.waits().into_iter().map(since).collect(), now);
            let Counts { set_aside, far_overtaken, .. } = partition.counts();
            self.note_overtaken(far_overtaken, now);
            if self.set_aside.replace(set_aside).is_some_and(|before| before < set_aside) {
                self.set_aside_at = Some(now);
            }
        }
    }

    fn note_overtaken(&mut self, total: u64, now: Time) {
        self.overtaken_lately.take_if(|(latest, _)| now - *latest >= OVERTAKEN_FOR);
        if let new @ 1.. = self.overtaken.replace(total).map_or(0, |before| total.saturating_sub(before)) {
            let cause = "it takes events after others that are over a second later, at their key's clock";
            let problem = Problem::new(ProblemKind::Overtaken, cause).since(now).counting(new);
            self.overtaken_lately =
                Some((now, problem.after(self.overtaken_lately.as_ref().map(|it| &it.1))));
        }
    }

    /// A batch is on its way over a slow link, which is no stall.
    pub fn excuse_links(&mut self) {
        self.since.retain(|(wait, _), _| !matches!(wait, Wait::Link(_)));
    }

    /// All of the partition's, with its losses. The wall clock, by which they are dated, is `skew` ahead of the one that it watches by.
    pub fn problems(&self, partition: &Partition, skew: Time) -> Vec<Problem> {
        let stalls = self.since.iter().filter_map(|((wait, _), since)| wait.problem(*since, self.looked_at));
        stalls
            .chain(self.overtaken_lately.iter().map(|(_, problem)| problem.clone()))
            .map(|problem| Problem { since: problem.since + skew, ..problem })
            .chain(partition.asides().problem(self.set_aside_at.map(|it| it + skew), self.looked_at + skew))
            .chain(partition.losses())
            .chain(partition.missing_fields())
            .collect()
    }
}

impl Wait {
    /// `None` while it is too short to be one.
    fn problem(&self, since: Time, now: Time) -> Option<Problem> {
        use ProblemKind::{LinkDown, LinkStalled, MarkerOverdue, NotStoring, OutputRefused};
        let (kind, part, what) = match self {
            Wait::Log(reader) => {
                (OutputRefused, reader.clone(), format!("the log of {reader} has taken none of its output"))
            }
            Wait::Link(Some(node)) => {
                (LinkStalled, node.to_string(), format!("{node} has taken none of its output"))
            }
            Wait::Link(None) => {
                (LinkDown, "output".into(), "it has had output, and no node to send it to,".into())
            }
            Wait::Stream => {
                (NotStoring, String::new(), "its stream has taken nothing that it has to store".into())
            }
            Wait::Release(node, release) => (
                ProblemKind::Behind,
                node.to_string(),
                format!("what {node} sent has waited for this node to have release {release}"),
            ),
            Wait::Table(name) => {
                (ProblemKind::TableOverdue, name.clone(), format!("events have waited for the table {name}"))
            }
            Wait::Marker(release) => (
                MarkerOverdue,
                release.to_string(),
                format!("events have waited for the marker of release {release}"),
            ),
        };
        let (waited, patience) = (now - since, if kind == LinkStalled { LINK_PATIENCE } else { PATIENCE });
        (waited >= patience)
            .then(|| Problem::new(kind, format!("{what} for {} s", waited / 1000)).about(part).since(since))
    }
}

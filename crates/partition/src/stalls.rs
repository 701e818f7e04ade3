//! Notices what a partition holds and cannot pass on. Nothing here affects what an operator produces.

use std::collections::BTreeMap;

use crate::{Partition, Time};

const LOOK_EVERY: Time = 250;
const PATIENCE: Time = 5000;
/// One batch can take eight seconds over the slowest link.
const LINK_PATIENCE: Time = 10_000;

/// Something that a partition waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// The log of this reader on its own node, to take a batch.
    Log(String),
    /// This node to take a batch, or there to be a node.
    Link(Option<String>),
    /// The stream of results or dead letters, to take those.
    Stream,
    /// The marker of this release, behind which newer tuples are held.
    Marker(u32),
}

/// Each wait, with a number that changes whenever it gets on.
pub(crate) type Waits = Vec<(Wait, u64)>;

#[derive(Default)]
pub struct Stalls {
    /// Since when each has stood at its number.
    since: BTreeMap<(Wait, u64), Time>,
    looked_at: Time,
}

impl Stalls {
    /// Cheap enough to call at every turn of a host's loop.
    pub fn watch(&mut self, partition: &Partition, now: Time) {
        if now.abs_diff(self.looked_at) >= LOOK_EVERY as u64 {
            let since = |wait| {
                let since = self.since.get(&wait).map_or(now, |since| now.min(*since));
                (wait, since)
            };
            (self.since, self.looked_at) = (partition.waits().into_iter().map(since).collect(), now);
        }
    }

    pub fn problems(&self) -> Vec<String> {
        let describe = |((wait, _), since): (&(Wait, u64), &Time)| {
            let (patience, what) = match wait {
                Wait::Log(reader) => (PATIENCE, format!("the log of {reader} has taken none of its output")),
                Wait::Link(Some(node)) => (LINK_PATIENCE, format!("{node} has taken none of its output")),
                Wait::Link(None) => (PATIENCE, "it has had output, and no node to send it to,".into()),
                Wait::Stream => (PATIENCE, "its stream has taken nothing that it has to store".into()),
                Wait::Marker(release) => {
                    (PATIENCE, format!("events have waited for the marker of release {release}"))
                }
            };
            let waited = self.looked_at - since;
            (waited >= patience).then(|| format!("{what} for {} s", waited / 1000))
        };
        self.since.iter().filter_map(describe).collect()
    }
}

//! Which of its stored releases a node still needs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Layer, Release, ReleaseNo, Spec};

/// How many of its newest releases the cloud keeps in any case, for people to look up and compare.
pub const HISTORY: u32 = 50;

const BATCH: u32 = 10;

/// How things stood when old releases were last deleted.
///
/// The next time, only what was already unused then may go, and only once a batch of later releases has drained
/// everywhere. Their markers have pushed what a late node sent into a late backlog, where it is seen, and no power cut
/// brings back a checkpoint that old.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pruning {
    /// The oldest release that was live on the node, or on one that reads releases from it.
    pub in_use: ReleaseNo,
    pub newest: ReleaseNo,
}

impl Pruning {
    /// If it is time again, the oldest release to keep in any case.
    pub fn floor_since(self, last: Pruning, layer: Layer) -> Option<ReleaseNo> {
        let history = if layer == Layer::Cloud { self.newest + 1 - HISTORY } else { self.newest };
        (self.in_use >= last.newest + BATCH).then_some(last.in_use.min(history))
    }
}

/// Those from `floor` on, those that checkpoints have `named`, and the earlier ones that the rest cannot do without.
/// `stored` is in order.
pub fn needed(
    stored: &[Release],
    layer: Layer,
    floor: ReleaseNo,
    named: &BTreeSet<ReleaseNo>,
) -> BTreeSet<ReleaseNo> {
    let (mut needed, mut last_with_sink) = (named.clone(), BTreeMap::new());
    for release in stored {
        if release.number >= floor {
            // A process starts from the release that introduced its version, and a rollback goes to the stable one.
            needed.extend(release.on(layer).map(|it| it.since).chain(release.stable).chain([release.number]));
        }
        let sinks = release.on(layer).filter(|it| matches!(it.spec, Spec::Sink(_)));
        last_with_sink.extend(sinks.map(|sink| (&sink.name, release.number)));
    }
    // A sink's results outlast it, and its last release says where its bridges deliver them.
    needed.extend(last_with_sink.into_values());
    needed
}

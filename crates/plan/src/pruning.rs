//! Which of its stored releases a node still needs.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Layer, Release, Work};

/// How many of its newest releases the cloud keeps in any case, for people to look up and compare.
pub const HISTORY: u32 = 50;

/// Those from `floor` on, those that checkpoints have `named`, and the earlier ones that the rest cannot do without.
/// `stored` is in order.
pub fn needed(stored: &[Release], layer: Layer, floor: u32, named: &BTreeSet<u32>) -> BTreeSet<u32> {
    let (mut needed, mut last_with_sink) = (named.clone(), BTreeMap::new());
    for release in stored {
        if release.number >= floor {
            // A process starts from the release that introduced its version, and a rollback goes to the stable one.
            needed.extend(release.on(layer).map(|it| it.since).chain(release.stable).chain([release.number]));
        }
        let sinks = release.on(layer).filter(|it| matches!(it.work, Work::Sink(_)));
        last_with_sink.extend(sinks.map(|sink| (&sink.name, release.number)));
    }
    // A sink's results outlast it, and its last release says where its bridges deliver them.
    needed.extend(last_with_sink.into_values());
    needed
}

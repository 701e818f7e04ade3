//! Which versions a node runs while several releases are live.

use crate::{Layer, Operator, Release, ReleaseNo};

/// Each version that these releases have on a layer, once, sinks first. They are oldest first.
pub fn versions<'a>(
    live: impl IntoIterator<Item = &'a Release, IntoIter: DoubleEndedIterator>,
    layer: Layer,
) -> Vec<&'a Operator> {
    let mut versions: Vec<&Operator> = Vec::new();
    for operator in live.into_iter().rev().flat_map(|release| release.on(layer).rev()) {
        if !versions.iter().any(|seen| seen.name == operator.name && seen.version == operator.version) {
            versions.push(operator);
        }
    }
    versions
}

/// Those that have a process: all but the ones whose logs a release up to `taken_over` has inherited.
pub fn processes(versions: Vec<&Operator>, taken_over: ReleaseNo) -> Vec<&Operator> {
    let is_superseded = |old: &Operator| {
        let is_heir = |new: &&&Operator| new.name == old.name && new.lineage == old.lineage;
        versions.iter().filter(is_heir).any(|new| new.version > old.version && new.since <= taken_over)
    };
    versions.iter().copied().filter(|it| !is_superseded(it)).collect()
}

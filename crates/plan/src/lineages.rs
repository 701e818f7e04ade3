//! The logs of several live releases, as one graph.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Operator, Release, VersionNo, graph};

/// The newest version of each lineage, after all that it reads from in any of the releases. `live` is oldest first.
pub fn lineages(live: &[Release]) -> Vec<&Operator> {
    let newest = BTreeMap::from_iter(live.iter().flat_map(|it| &it.operators).map(|it| (id(it), it)));
    // A release that would make a cycle is refused.
    let order = graph::order(&reads(live)).unwrap_or_else(|_| newest.keys().copied().collect());
    order.iter().map(|id| newest[id]).collect()
}

/// An operator's name and lineage.
type Id<'a> = (&'a str, VersionNo);

fn id(operator: &Operator) -> Id<'_> {
    (&operator.name, operator.lineage)
}

pub(crate) fn reads<'a>(live: impl IntoIterator<Item = &'a Release>) -> BTreeMap<Id<'a>, BTreeSet<Id<'a>>> {
    let mut reads = BTreeMap::<Id, BTreeSet<Id>>::new();
    for release in live {
        for operator in &release.operators {
            let inputs = operator.from.iter().filter_map(|name| release.operator(name));
            reads.entry(id(operator)).or_default().extend(inputs.map(id));
        }
    }
    reads
}

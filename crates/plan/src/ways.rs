//! The ways by which a source's tuples come up to an operator. Those that take a new way could overtake the others.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{MAX_LIVE_WITH_ROLLBACK, Operator, Release, ReleaseNo};

/// The inlets that tuples pass, last first, and then their source.
type Way = Vec<String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FormerWay {
    to: String,
    way: Way,
    /// The last release to have it.
    until: ReleaseNo,
}

impl Release {
    /// By operator.
    pub fn ways_up(&self) -> BTreeMap<&str, BTreeSet<Way>> {
        let mut ways: BTreeMap<&str, BTreeSet<Way>> = BTreeMap::new();
        for operator in &self.operators {
            let inputs = operator.from.iter().filter_map(|name| ways.get(name.as_str())).flatten().cloned();
            let own = match operator.inlet() {
                _ if operator.source().is_some() => BTreeSet::from([vec![operator.name.clone()]]),
                _ if operator.takes_letters() => BTreeSet::new(),
                Some(link) if link.is_broadcast() => BTreeSet::new(),
                Some(_) => inputs.map(|way| [vec![operator.name.clone()], way].concat()).collect(),
                None => inputs.collect(),
            };
            ways.insert(&operator.name, own);
        }
        ways
    }
}

/// Works out which ways `next` has lost, and which of its sources are rerouted.
pub(crate) fn compare(running: Option<&Release>, next: &mut Release) {
    let Some(running) = running else { return };
    let (before, after) = (running.ways_up(), next.ways_up());
    let until = running.number;
    let used = before.iter().flat_map(|(to, ways)| {
        ways.iter().map(move |way| FormerWay { to: to.to_string(), way: way.clone(), until })
    });
    let earlier = running.former_ways.iter().filter(|it| next.number < it.until + MAX_LIVE_WITH_ROLLBACK);
    let is_lost = |it: &FormerWay| after.get(it.to.as_str()).is_some_and(|ways| !ways.contains(&it.way));
    let former = Vec::from_iter(earlier.clone().cloned().chain(used).filter(is_lost));

    let is_rerouted = |source: &&Operator| {
        let is_own = |way: &&Way| way.last() == Some(&source.name);
        next.operators.iter().any(|operator| {
            let Some(old) = running.operator(&operator.name) else { return false };
            let [was, is] =
                [&before, &after].map(|ways| Vec::from_iter(ways[old.name.as_str()].iter().filter(is_own)));
            match (&was[..], &is[..]) {
                (_, []) => false,
                ([], _) => earlier.clone().any(|it| it.to == old.name && is_own(&&it.way) && is != [&it.way]),
                _ => was != is || old.layer != operator.layer,
            }
        })
    };
    next.rerouted = next.sources().filter(is_rerouted).map(|source| source.name.clone()).collect();
    next.former_ways = former;
}

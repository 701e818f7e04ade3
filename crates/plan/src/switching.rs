//! Which tuples may change release on crossing a link.
//!
//! The nodes at the two ends of a link need not be in the same release. An inlet moves a tuple into its own if
//! nothing that has changed downstream of it depends on something that has changed upstream. That keeps absent devices out of
//! a change that is all in the cloud, and lets a fix there reach one that is stuck on old code.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Operator, Paths, Release, ReleaseNo, VersionNo, graph};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SwitchPoint {
    /// Tuples can cross between this release and that one, or any in between. 0 for all that have the inlet.
    pub since: ReleaseNo,
    /// No later release's `since` will be before this.
    barrier: ReleaseNo,
    /// The last release to rewire something that the same tuples reach without passing the inlet.
    #[serde(default)]
    rewired_around: ReleaseNo,
    /// With dynamic paths: the entries that tuples have not always carried, and since when they have.
    carried_since: BTreeMap<String, ReleaseNo>,
}

/// Works out the switch points of `next`.
pub(crate) fn connect(running: Option<&Release>, next: &mut Release) {
    let point = |inlet: &Operator| {
        let before = running.and_then(|running| running.switch_points.get(&running.heir(inlet)?.name));
        let both = running.zip(before).filter(|_| !inlet.takes_letters());
        let point = both.map(|(running, before)| switch_point(running, next, inlet, before));
        (inlet.name.clone(), point.unwrap_or_default())
    };
    next.switch_points = next.operators.iter().filter(|it| it.inlet().is_some()).map(point).collect();
}

fn switch_point(running: &Release, next: &Release, inlet: &Operator, before: &SwitchPoint) -> SwitchPoint {
    let mut barrier = before.barrier;
    let (upstream, mut around, mut downstream) = (next.upstream(inlet), BTreeSet::new(), BTreeSet::new());
    for release in [running, next] {
        around.extend(reached_without(release, inlet));
        let readers = release.downstream(&inlet.name).into_iter().filter(|it| !it.takes_letters());
        downstream.extend(readers.map(|it| it.name.clone()));
    }
    let differs = |name: &String, what: fn(&Operator) -> (VersionNo, &BTreeSet<String>)| {
        running.operator(name).map(what) != next.operator(name).map(what)
    };
    let is_changed = |name: &String| differs(name, |it| (it.version, &it.from));
    let is_rewired = |name: &String| differs(name, |it| (VersionNo::NONE, &it.from));
    let is_transformed = |name: &String| {
        let rule = next.operator(name).and_then(Operator::rule);
        is_changed(name) && rule.is_some_and(|rule| rule.assignments.transform.is_some())
    };

    let rewired_around = if around.iter().any(is_rewired) { next.number } else { before.rewired_around };
    let fits = running.heir(inlet).is_some_and(|old| old.output == inlet.output)
        && upstream.is_disjoint(&next.rerouted)
        // What the same tuples also reach by another way would meet them in two releases.
        && !downstream.intersection(&around).any(is_changed);
    if !fits {
        barrier = next.number;
    } else if downstream.iter().any(|name| is_rewired(name) || is_transformed(name)) {
        // Such a change may rest on any that came before it.
        let latest = upstream.iter().filter_map(|name| next.operator(name)).map(|it| it.since).max();
        barrier = barrier.max(latest.unwrap_or(ReleaseNo::NONE)).max(before.rewired_around);
    }

    let rules = downstream.iter().filter_map(|name| next.operator(name)).filter(|it| it.rule().is_some());
    let pairs = rules.flat_map(|rule| {
        let dependencies = rule.depends_on.intersection(&upstream).filter_map(|name| next.operator(name));
        dependencies.map(|dependency| dependency.since.min(rule.since))
    });
    // One upgrade takes a tuple whole or not at all.
    let is_both = around.iter().any(is_changed) && downstream.iter().any(is_changed);
    let carried = needed(running, inlet, &upstream);
    let since_when = |name: &String| match running.paths == Paths::Static || carried.contains(name) {
        true => Some((name.clone(), *before.carried_since.get(name)?)),
        false => Some((name.clone(), next.number)),
    };
    let carried_since =
        BTreeMap::from_iter(needed(next, inlet, &upstream).into_iter().filter_map(since_when));
    let since = if is_both {
        next.number
    } else {
        pairs.chain(carried_since.values().copied()).fold(barrier, ReleaseNo::max)
    };
    let since = if since > inlet.lineage_since { since } else { ReleaseNo::NONE };
    SwitchPoint { since, barrier, rewired_around, carried_since }
}

/// What is upstream of an inlet, and all that those tuples reach without passing it.
fn reached_without(release: &Release, inlet: &Operator) -> BTreeSet<String> {
    let mut reached = graph::upstream(&release.operators, &inlet.from);
    for operator in release.operators.iter().filter(|it| it.name != inlet.name && !it.takes_letters()) {
        if !operator.from.is_disjoint(&reached) {
            reached.insert(operator.name.clone());
        }
    }
    reached
}

/// The entries of a path that a rule downstream of the inlet looks at.
fn needed<'a>(release: &'a Release, inlet: &Operator, upstream: &BTreeSet<String>) -> BTreeSet<&'a String> {
    let rules = release.downstream(&inlet.name).into_iter().filter(|it| it.rule().is_some());
    rules.flat_map(|rule| &rule.depends_on).filter(|name| upstream.contains(*name)).collect()
}

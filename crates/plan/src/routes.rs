//! Which subjects a log listens on, so that each tuple reaches the version of its release.
//!
//! A producer publishes to an edge, which names the release and the reader but not the reader's version. The log of
//! the version that is to receive lists that edge among its subjects, and stores what comes under its own name.
//!
//! While an operator has one lineage, its log takes its producers' edges in any release, so an upgrade that keeps it
//! leaves the log alone. While it has several, each log lists its own releases:
//!
//! ```text
//! fever@1 alone:   op.vitals.*.*.fever.0.*
//! fever@1 and @2:  op.vitals.v1.r1.fever.0.*   and   op.vitals.v1.r2.fever.0.*
//! ```
//!
//! A release that has retired needs no removing. Only a process that rereads its log still sends under it, and every reader drops that.

use std::collections::BTreeSet;

use crate::{Layer, NodeIdRef, Operator, Release, subject};

/// Where what is published to one edge is stored, as `garoa routes` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub from: String,
    pub to: String,
}

impl Release {
    /// One for each edge that leads to a reader on its own node.
    pub fn routes_into(&self, reader: &Operator) -> Vec<Route> {
        let rest = if reader.takes_letters() { "$3.$4" } else { "$1.$2" };
        let to = format!("{}.{rest}", subject::logs(&self.pipeline, reader));
        let route = |edge| Route { from: format!("{edge}.*.*"), to: to.clone() };
        self.edges_into(reader).into_iter().map(route).collect()
    }

    /// The logs of the inlets that a layer had before this release, as far as the `stored` releases show.
    pub fn former_logs<'a>(
        &self,
        layer: Layer,
        stored: impl IntoIterator<Item = &'a Release>,
    ) -> BTreeSet<String> {
        let earlier = stored.into_iter().filter(|it| it.number < self.number).flat_map(|it| it.on(layer));
        let ended = earlier.filter(|it| it.is_way_up() && self.heir(it).is_none());
        let listed = self.former_fog_logs.iter().filter(|_| layer == Layer::Fog).cloned();
        ended.map(|it| subject::logs(&self.pipeline, it)).chain(listed).collect()
    }

    /// The dead letters of all producers have one.
    fn edges_into(&self, reader: &Operator) -> Vec<String> {
        let producers = reader.from.iter().filter_map(|name| self.operator(name));
        match reader.takes_letters() {
            _ if reader.is_origin() => Vec::new(),
            true => vec![subject::edges_to(self, &reader.name)],
            false => producers.map(|producer| subject::edge(self, producer, &reader.name)).collect(),
        }
    }
}

/// One subject, and the same for any release and any version of its producer.
#[derive(Clone, Debug, PartialEq)]
struct Edge {
    exact: String,
    wide: String,
}

impl Edge {
    fn is_in(&self, subjects: &[String]) -> bool {
        subjects.contains(&self.exact) || subjects.contains(&self.wide)
    }
}

/// The edges that lead to one partition of an operator, in the live releases.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    own: Vec<Edge>,
    /// Those of the operator's other lineages.
    rivals: Vec<Edge>,
}

impl Routes {
    pub fn new(node: &NodeIdRef, live: &[Release], reader: &Operator, partition: u32) -> Routes {
        let whole = |edge: String| subject::on_node(node, &format!("{edge}.{partition}.*"));
        let mut routes = Routes::default();
        for release in live {
            let Some(version) = release.operator(&reader.name).filter(|it| it.layer == reader.layer) else {
                continue;
            };
            let edges = release.edges_into(version).into_iter();
            let side = if version.lineage == reader.lineage { &mut routes.own } else { &mut routes.rivals };
            side.extend(
                edges.map(|edge| Edge { wide: whole(subject::in_any_release(&edge)), exact: whole(edge) }),
            );
        }
        routes
    }

    /// The log then lists each release, even while its lineage is the only one.
    pub fn without_wildcards(mut self) -> Routes {
        self.own.iter_mut().for_each(|edge| edge.wide = edge.exact.clone());
        self
    }

    /// Whether a log with these subjects takes all that it should, and nothing of another's.
    pub fn are_met_by(&self, subjects: &[String]) -> bool {
        self.own.iter().all(|it| it.is_in(subjects)) && !self.rivals.iter().any(|it| it.is_in(subjects))
    }

    pub fn subjects(&self) -> Vec<String> {
        let subject =
            |edge: &Edge| if self.rivals.is_empty() { edge.wide.clone() } else { edge.exact.clone() };
        let mut subjects = Vec::from_iter(self.own.iter().map(subject));
        subjects.sort();
        subjects.dedup();
        subjects
    }
}

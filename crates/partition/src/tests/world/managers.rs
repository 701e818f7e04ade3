//! What each node's manager does.

use garoa_plan::{CLOUD, Layer, Operator, Release, subject};
use garoa_proto::{Switch, Target, record};

use super::hosts::{Host, broadcast_of};
use super::{Log, Node, World, log_of};
use crate::Content;

impl World {
    /// It does not wait for earlier releases to drain. The other nodes follow in their own time.
    pub fn upgrade(&mut self, text: &str) {
        self.switch(CLOUD, crate::tests::release(text, Some(self.nodes[CLOUD].release())));
    }

    /// A node joins at the newest release. One that was there before has been wiped.
    pub fn join(&mut self, name: &str, layer: Layer, fog: Option<&str>) {
        self.hosts.retain(|host| host.node != name);
        self.logs.retain(|subject, _| !subject.starts_with(&subject::on_node(name, "")));
        let release = self.nodes[CLOUD].release();
        self.deploy(name, layer, fog, release.clone().for_node(release.number, 0));
    }

    pub fn hand_over(&mut self, name: &str, fog: &str) {
        let node = self.nodes.get_mut(name).unwrap();
        node.fog = Some(fog.to_owned());
        let live = Vec::from_iter(node.releases.range(node.oldest_live..).map(|(_, release)| release.clone()));
        live.iter().for_each(|release| self.point_outlets(name, release));
    }

    pub(super) fn deploy(&mut self, name: &str, layer: Layer, fog: Option<&str>, release: Release) {
        let (fog, releases, oldest_live) = (fog.map(str::to_owned), Default::default(), release.number);
        self.nodes.insert(name.to_owned(), Node { layer, is_online: true, fog, releases, oldest_live });
        self.start_release(name, release);
    }

    pub(super) fn follow(&mut self, name: &str) {
        let node = &self.nodes[name];
        if let Some(next) = self.nodes[CLOUD].releases.get(&(node.release().number + 1)).filter(|_| node.is_online) {
            let first = *node.releases.keys().next().unwrap();
            self.switch(name, next.clone().for_node(first, 0));
        }
    }

    fn switch(&mut self, name: &str, release: Release) {
        let switch = record::Body::Switch(Switch { release: release.number });
        self.tell(name, |operator| operator.is_origin().then(|| switch.clone()));
        self.start_release(name, release);
    }

    fn start_release(&mut self, name: &str, release: Release) {
        let layer = self.nodes[name].layer;
        for operator in release.on(layer).filter(|operator| operator.since == release.number) {
            for index in 0..operator.partitions {
                let id = self.rng.i64(..);
                self.logs.entry(log_of(name, operator, index)).or_insert(Log { id, ..Log::default() });
                self.start(name, operator, index);
            }
            if operator.outlet().is_some_and(|link| link.is_broadcast()) {
                self.logs.entry(broadcast_of(name, operator)).or_default();
            }
        }
        let own = |subject: String| subject::on_node(name, &subject);
        self.mappings.extend(release.routes(layer).into_iter().map(|route| (own(route.from), own(route.to))));
        self.point_outlets(name, &release);
        self.nodes.get_mut(name).unwrap().releases.insert(release.number, release);
    }

    fn point_outlets(&mut self, name: &str, release: &Release) {
        for outlet in release.on(self.nodes[name].layer) {
            let node = match outlet.outlet() {
                None => continue,
                Some(link) if link.is_broadcast() => name.to_owned(),
                Some(link) if link.to == Layer::Fog => self.nodes[name].fog.clone().unwrap(),
                Some(_) => CLOUD.to_owned(),
            };
            self.append(&log_of(name, outlet, 0), Content::Record(record::Body::Target(Target { node })));
        }
    }

    /// Believes any one host of a version's partition.
    pub(super) fn retire(&mut self, name: &str) {
        let node = &self.nodes[name];
        let live = Vec::from_iter(node.releases.range(node.oldest_live..).map(|(_, release)| release));
        let [old, later @ ..] = &live[..] else { return };
        let own = || self.hosts.iter().filter(|host| host.node == name);
        let has_drained = |host: &Host| {
            let mut twins = own().filter(|twin| {
                (&twin.operator.name, twin.operator.version, twin.index)
                    == (&host.operator.name, host.operator.version, host.index)
            });
            old.heir(&host.operator).is_none() || twins.any(|twin| twin.partition.has_drained(old.number))
        };
        if later.is_empty() || !own().all(has_drained) {
            return;
        }
        let is_live = |it: &Operator| {
            later.iter().any(|release| release.operator(&it.name).is_some_and(|own| own.version == it.version))
        };
        self.hosts.retain(|host| host.node != name || is_live(&host.operator));
        for route in old.routes(node.layer) {
            self.mappings.remove(&subject::on_node(name, &route.from));
        }
        for operator in old.on(node.layer).filter(|it| later[0].heir(it).is_none()) {
            (0..operator.partitions).for_each(|index| drop(self.logs.remove(&log_of(name, operator, index))));
            self.logs.remove(&broadcast_of(name, operator));
        }
        self.nodes.get_mut(name).unwrap().oldest_live += 1;
    }
}

//! What each node's manager does: it takes the steps of a real [`Rollout`], one at a time.

use std::collections::{BTreeMap, BTreeSet};

use garoa_plan::{
    CLOUD, Layer, Operator, Phase, PipelineText, Release, Rollout, Step, processes, subject, versions,
};
use garoa_proto::{Delivered, Floor, Switch, Target, record};

use super::hosts::broadcast_of;
use super::orchestrators::Orchestrator;
use super::{Log, Node, World, log_of};
use crate::Content;

/// All that a crash takes from it.
#[derive(Default)]
pub struct Manager {
    /// How many of the phase's steps it has taken.
    taken: usize,
    is_passing: bool,
    /// The partitions that have said that the oldest release has drained.
    drained: BTreeSet<(String, u32, u32)>,
}

enum Taken {
    Done,
    NotYet,
    Failed,
}

impl World {
    /// Returns once it is committed. The other nodes follow in their own time.
    pub fn upgrade(&mut self, text: &str) {
        self.run_until(|world| world.nodes[CLOUD].rollout.steps().is_empty());
        self.begin_upgrade(text).unwrap_or_else(|| panic!("it is refused: {text}"));
        self.take_all_steps(CLOUD);
    }

    /// Gives the release's number, unless the manager is busy or the planner refuses. It may yet be abandoned.
    pub fn begin_upgrade(&mut self, text: &str) -> Option<u32> {
        let cloud = Some(&self.nodes[CLOUD]).filter(|it| it.rollout.steps().is_empty())?;
        let text = PipelineText { text: text.into(), ..PipelineText::default() };
        let newest = cloud.release().number;
        let fogs = self
            .nodes
            .values()
            .filter(|it| it.layer == Layer::Fog && it.is_online && it.release().number == newest);
        let oldest = fogs.map(|it| it.reported.oldest).fold(cloud.rollout.oldest, u32::min);
        let live = cloud.releases.range(oldest..=newest).map(|(_, it)| it);
        let plan = garoa_plan::plan(&text, live, Default::default()).ok().filter(|it| !it.unchanged)?;
        let number = plan.release.number;
        self.begin(CLOUD, plan.release);
        Some(number)
    }

    /// A node joins at the newest release. One that was there before has been wiped.
    pub fn join(&mut self, name: &str, layer: Layer, fog: Option<&str>) {
        self.end_sessions(name);
        self.hosts.retain(|host| host.node != name);
        self.logs.retain(|subject, _| !subject.starts_with(&subject::on_node(name, "")));
        let release = self.nodes[CLOUD].release();
        self.deploy(name, layer, fog, release.clone().for_node(release.number, 0));
    }

    pub fn hand_over(&mut self, name: &str, fog: &str) {
        self.node(name).fog = Some(fog.to_owned());
        self.node(name).is_pointed = false;
    }

    pub(super) fn deploy(&mut self, name: &str, layer: Layer, fog: Option<&str>, release: Release) {
        let node = Node {
            layer,
            is_online: true,
            is_pinned: false,
            is_written_off: false,
            fog: fog.map(str::to_owned),
            is_pointed: true,
            rollout: Rollout::deploy(0, release.number),
            reported: Delivered { oldest: release.number, ..Delivered::default() },
            releases: [(release.number, release)].into(),
            manager: Manager::default(),
            orchestrator: Orchestrator::new(name, layer, fog),
        };
        self.nodes.insert(name.to_owned(), node);
        self.take_all_steps(name);
    }

    fn take_all_steps(&mut self, name: &str) {
        let odds = std::mem::take(&mut self.fault_odds);
        while !self.nodes[name].rollout.steps().is_empty() {
            self.manage(name);
            self.step_any_host();
        }
        self.fault_odds = odds;
    }

    fn begin(&mut self, name: &str, release: Release) {
        let node = self.node(name);
        node.releases.insert(release.number, release);
        node.store(node.rollout.upgrade());
    }

    pub(super) fn manage(&mut self, name: &str) {
        let rollout = self.nodes[name].rollout;
        if self.is_unlucky() && self.rng.u8(..4) == 0 {
            // As it resumes, it leaves a release that is starting to that one's own steps.
            self.node(name).manager = Manager::default();
            return self.assign(name, rollout.failed());
        }
        let steps = rollout.steps_on(self.nodes[name].layer);
        match steps.get(self.nodes[name].manager.taken).map(|step| self.take(name, *step)) {
            Some(Taken::Done) => self.node(name).manager.taken += 1,
            Some(Taken::NotYet) => {}
            Some(Taken::Failed) => {
                let node = self.node(name);
                node.store(rollout.failed_on(node.layer))
            }
            None if !steps.is_empty() => self.node(name).store(rollout.succeeded().unwrap()),
            None if rollout.phase == Phase::Draining && self.has_drained(name) => {
                self.node(name).store(rollout.drained())
            }
            None => self.follow(name),
        }
        self.report(name);
    }

    fn take(&mut self, name: &str, step: Step) -> Taken {
        let Node { rollout, layer, .. } = self.nodes[name];
        let is_done = match step {
            Step::CreateStreams => self.create_logs(name) && self.point_outlets(name),
            Step::Assign => {
                self.assign(name, rollout);
                if rollout.phase == Phase::Starting && self.is_unlucky() {
                    return Taken::Failed;
                }
                true
            }
            Step::Switch => {
                let is_passing = self.nodes[name].manager.is_passing;
                self.switch(name, |it| it.inlet().is_some() || (it.is_origin() && !is_passing))
            }
            // It is safe whether or not the heirs have caught up, so this does not wait for them.
            Step::TakeOver => {
                self.assign(name, Rollout { phase: Phase::Draining, ..rollout });
                true
            }
            Step::Sweep { old, kept } => {
                let releases = &self.nodes[name].releases;
                let own = releases.get(&old).into_iter().flat_map(|old| old.on(layer));
                for operator in own.filter(|it| releases[&kept].heir(it).is_none()) {
                    (0..operator.partitions)
                        .for_each(|index| drop(self.logs.remove(&log_of(name, operator, index))));
                    self.logs.remove(&broadcast_of(name, operator));
                }
                true
            }
            Step::Forget => {
                self.node(name).releases.remove(&rollout.release);
                true
            }
            Step::Erase => unreachable!("no first release fails"),
        };
        if is_done { Taken::Done } else { Taken::NotYet }
    }

    fn create_logs(&mut self, name: &str) -> bool {
        let node = &self.nodes[name];
        let release = &node.releases[&node.rollout.release];
        for operator in release.on(node.layer).filter(|it| it.lineage_since == release.number) {
            for index in 0..operator.partitions {
                let log = Log {
                    history: crate::History { stream: self.rng.i64(..), epochs: Vec::new() },
                    room: self.room,
                    release: release.number,
                    ..Log::default()
                };
                self.logs.entry(log_of(name, operator, index)).or_insert(log);
            }
            if operator.outlet().is_some_and(|link| link.is_broadcast()) {
                self.logs.entry(broadcast_of(name, operator)).or_default();
            }
        }
        self.logs.entry(subject::on_node(name, "garoa.p.backlog")).or_default();
        true
    }

    fn assign(&mut self, name: &str, rollout: Rollout) {
        let node = &self.nodes[name];
        let live = Vec::from_iter(node.releases.range(rollout.live()).map(|(_, it)| it));
        let (releases, mut routes) = (Vec::from_iter(live.iter().copied().cloned()), BTreeMap::new());
        for reader in garoa_plan::lineages(&releases).into_iter().filter(|it| it.layer == node.layer) {
            for index in 0..reader.partitions {
                let subjects = garoa_plan::Routes::new(name, &releases, reader, index).subjects();
                routes.extend(subjects.into_iter().map(|it| (it, log_of(name, reader, index))));
            }
        }
        self.mappings.insert(name.to_owned(), routes);
        let running = processes(versions(live, node.layer), rollout.taken_over());
        let running = Vec::from_iter(running.into_iter().cloned());
        self.apply(name, &running);
    }

    /// False while a log is too full for its marker.
    fn switch(&mut self, name: &str, which: impl Fn(&Operator) -> bool) -> bool {
        let node = &self.nodes[name];
        let release = node.rollout.release;
        let origins = node.live().filter(|it| it.number < release).flat_map(|it| it.on(node.layer));
        let logs = BTreeSet::from_iter(
            origins.filter(|it| which(it)).map(|it| (log_of(name, it, 0), it.inlet().is_some())),
        );
        logs.iter().all(|(subject, is_inlet)| {
            let (log, marker) =
                (self.logs.get_mut(subject).unwrap(), record::Body::Switch(Switch { release }));
            let room = log.room;
            log.room = room.filter(|_| !is_inlet || log.release == release);
            let is_switched = (log.release == release && self.rng.u8(..8) > 0)
                || self.append(subject, Content::Record(marker));
            self.logs.get_mut(subject).unwrap().room = room;
            is_switched
        })
    }

    fn point_outlets(&mut self, name: &str) -> bool {
        let node = &self.nodes[name];
        let mut targets = BTreeMap::new();
        for outlet in node.live().flat_map(|it| it.on(node.layer)) {
            let node = match outlet.outlet() {
                None => continue,
                Some(link) if link.is_broadcast() => name.to_owned(),
                Some(link) if link.to == Layer::Fog => node.fog.clone().unwrap(),
                Some(_) => CLOUD.to_owned(),
            };
            targets.insert(log_of(name, outlet, 0), node);
        }
        targets.into_iter().all(|(log, node)| {
            self.logs[&log].target == node
                || self.append(&log, Content::Record(record::Body::Target(Target { node })))
        })
    }

    fn follow(&mut self, name: &str) {
        if !self.nodes[name].is_pointed {
            self.node(name).is_pointed = self.point_outlets(name);
        }
        let (node, cloud) = (&self.nodes[name], &self.nodes[CLOUD]);
        let goal = if node.is_online && !node.is_pinned { cloud.release().number } else { 0 };
        let next = cloud.releases.get(&(node.rollout.release + 1)).filter(|it| it.number <= goal);
        let next = next.map(|it| it.clone().for_node(node.rollout.first, 0));
        match next.filter(|it| it.overlap(&Vec::from_iter(node.live())).is_none()) {
            Some(next) => {
                self.node(name).manager.is_passing = next.number < goal;
                self.begin(name, next);
            }
            // It goes no further for now, so sources that were to pass this release by must enter it.
            None => drop(self.switch(name, Operator::is_origin)),
        }
    }

    /// Believes any one copy of a partition, and does not ask again.
    fn has_drained(&mut self, name: &str) -> bool {
        let node = &self.nodes[name];
        let old = &node.releases[&node.rollout.oldest];
        let own = self.hosts.iter().filter(|it| it.node == name && self.are_linked(name, &it.runs_on));
        let drained = own.filter(|it| it.partition.has_drained(old.number));
        let drained =
            Vec::from_iter(drained.map(|it| (it.operator.name.clone(), it.operator.version, it.index)));
        self.node(name).manager.drained.extend(drained);

        let node = &self.nodes[name];
        let old = &node.releases[&node.rollout.oldest];
        let is_known_delivered = |it: &Operator| {
            let mut layer = self.nodes.values().filter(|other| other.layer == node.layer);
            it.outlet().is_some()
                && node.is_online
                && layer.all(|other| other.reported.floor(&it.id()) > old.number)
        };
        let has_said = |it: &Operator| {
            (0..it.partitions)
                .all(|index| node.manager.drained.contains(&(it.name.clone(), it.version, index)))
        };
        let asked = processes(versions(node.live(), node.layer), u32::MAX);
        asked.into_iter().all(|it| old.heir(it).is_none() || has_said(it) || is_known_delivered(it))
    }

    /// Tells the cloud what this node has delivered.
    fn report(&mut self, name: &str) {
        let oldest = self.nodes[name].rollout.oldest;
        let outlets = self.hosts.iter().filter(|it| it.node == name && it.operator.outlet().is_some());
        let outlets =
            outlets.filter(|it| it.partition.has_drained(oldest)).map(|it| (it.operator.id(), oldest + 1));
        let delivered = Delivered { oldest, outlets: outlets.collect() };
        if let Some(node) = self.nodes.get_mut(name).filter(|node| node.is_online) {
            node.reported = node.reported.join(&delivered);
        }
    }

    /// Tells a node's inlets what the nodes below have delivered, as far as the cloud has heard.
    pub(super) fn raise_floors(&mut self, name: &str) {
        let node = Some(&self.nodes[name]).filter(|it| it.is_online);
        let mut floors = Vec::new();
        for release in
            node.into_iter().flat_map(|it| it.live().filter(|own| own.number <= it.release().number))
        {
            for inlet in release.on(self.nodes[name].layer) {
                let Some(link) = inlet.inlet().filter(|link| !link.is_broadcast()) else { continue };
                let below =
                    self.nodes.values().filter(|node| node.layer == link.from && !node.is_written_off);
                let outlet = release.outlet_of(inlet).unwrap().id();
                let floor = below
                    .map(|node| node.reported.floor(&outlet))
                    .fold(self.nodes[CLOUD].release().number, u32::min);
                floors.push((log_of(name, inlet, 0), floor));
            }
        }
        for (log, release) in floors {
            if self.logs.get(&log).is_some_and(|log| log.floor != release) {
                self.append(
                    &log,
                    Content::Record(record::Body::Floor(Floor { release, origins: Vec::new() })),
                );
            }
        }
    }
}

impl Node {
    fn store(&mut self, rollout: Rollout) {
        if rollout.oldest != self.rollout.oldest {
            self.manager.drained.clear();
        }
        (self.rollout, self.manager.taken) = (rollout, 0);
    }
}

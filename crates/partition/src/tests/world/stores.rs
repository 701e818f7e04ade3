//! What a node has on its disk, and what a power cut or an older store makes of it.

use std::collections::BTreeMap;

use garoa_plan::{CLOUD, Release, ReleaseNo, lineages, subject};
use garoa_proto::{Floor, Switch, WHOLE_NODE, record};

use super::orchestrators::Orchestrator;
use super::{Log, World, log_of};
use crate::Epoch;

/// The manager's.
#[derive(Clone, Default)]
pub struct Store {
    pub records: garoa_upgrade::Stored,
    /// By number.
    pub releases: BTreeMap<ReleaseNo, Release>,
    pub forked: Vec<Release>,
    /// Whether its sources refuse events.
    pub is_closed: bool,
}

pub struct Snapshot {
    node: String,
    store: Store,
    routes: BTreeMap<String, String>,
    logs: BTreeMap<String, Log>,
}

/// What comes back older.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// As from a backup or a disk's snapshot.
    Everything,
    /// What the streams hold. Those that were made or deleted since stay so.
    Messages,
    /// Some of the logs, each with its checkpoint.
    SomeLogs,
    /// The manager's store alone.
    Records,
}

impl World {
    pub fn snapshot(&self, name: &str) -> Snapshot {
        let (node, own) = (&self.nodes[name], subject::on_node(name.into(), "garoa."));
        let logs = self.logs.iter().filter(|(log, _)| log.starts_with(&own));
        let logs = logs.map(|(subject, log)| (subject.clone(), log.clone())).collect();
        Snapshot { node: name.into(), store: node.store.clone(), routes: node.routes.clone(), logs }
    }

    pub fn go_back(&mut self, Snapshot { node: name, store, routes, mut logs }: Snapshot, part: Part) {
        let own = subject::on_node(name.as_str().into(), "garoa.");
        match part {
            Part::Everything => {
                self.logs.retain(|log, _| !log.starts_with(&own));
                self.logs.append(&mut logs);
                self.node(&name).routes = routes;
            }
            Part::Records => {}
            Part::Messages | Part::SomeLogs => {
                for (subject, log) in self.logs.iter_mut().filter(|(log, _)| log.starts_with(&own)) {
                    let older = logs.remove(subject).filter(|it| it.history.stream == log.history.stream);
                    if part == Part::Messages || self.rng.bool() {
                        let empty = Log { room: log.room, ..Log::default() };
                        *log = Log { history: log.history.clone(), ..older.unwrap_or(empty) };
                    }
                }
            }
        }
        if part != Part::SomeLogs {
            self.node(&name).store = store;
        }
        // A marker of a release that is lost leads nowhere.
        let newest = self.nodes[&name].rollout().committed().unwrap_or_default();
        let logs = self.logs.iter_mut().filter(|(log, _)| log.starts_with(&own));
        logs.for_each(|(_, log)| log.release = log.release.min(newest));
        narrate!("{name}: {part:?} goes back, to {:?}", self.nodes[&name].rollout());
        self.has_gone_back = true;
        self.cut_power(&name);
    }

    pub fn lose_checkpoint(&mut self, name: &str, operator: &str) {
        let log = log_of(name, self.nodes[name].release().operator(operator).unwrap(), 0);
        self.logs.get_mut(&log).unwrap().checkpoint = None;
        self.has_gone_back = true;
        self.cut_power(name);
    }

    /// It starts again at once, in a new epoch.
    pub fn cut_power(&mut self, name: &str) {
        narrate!("{name}: its power is cut");
        self.end_sessions(name);
        self.processes.retain(|host| host.node != name && host.runs_on != name);
        let node = self.node(name);
        node.orchestrator = Orchestrator::new(name, node.layer, node.fog.as_deref());

        let (layer, rollout) = (node.layer, node.rollout());
        let live = Vec::from_iter(node.store.releases.range(rollout.live()).map(|it| it.1.clone()));
        let operators = Vec::from_iter(lineages(&live).into_iter().filter(|it| it.layer == layer));
        let (own, now) = (subject::on_node(name.into(), "garoa."), self.wall_time());
        for (subject, log) in self.logs.iter_mut().filter(|(log, _)| log.starts_with(&own)) {
            let writer = operators.iter().find(|it| log_of(name, it, 0) == *subject).map(|it| match name {
                CLOUD => it.name.clone(),
                _ => format!("{}@{name}", it.name),
            });
            let stored = writer.and_then(|it| self.stored.get(&it)).map_or(0, Vec::len);
            let first = log.entries.keys().next().map_or(log.last + 1, |first| *first);
            log.history.begin(
                first..=log.last,
                Epoch { stored: stored as u64, newest: rollout.committed(), ..Epoch::default() },
                now,
                self.rng.u32(..),
            );
        }
        for (origin, release) in
            operators.into_iter().filter_map(|it| Some((it, rollout.resumes_in(it, &live)?)))
        {
            let floor = Floor { release: rollout.oldest.0, origins: vec![WHOLE_NODE.to_string()] };
            let switch = Switch { release: release.0 };
            for record in [record::Body::Floor(floor), record::Body::Switch(switch)] {
                self.append_even_if_full(&log_of(name, origin, 0), record);
            }
        }
        self.restart_manager(name);
    }
}

//! Brokers, hosts, managers and orchestrators in memory, which take one small step at a time in a seeded order.

mod hosts;
mod managers;
mod orchestrators;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use garoa_placement::GuestId;
use garoa_plan::{CLOUD, Layer, Operator, Phase, Release, Rollout, subject};
use garoa_proto::{Batch, Counts, Delivered, Tick, record};

use self::hosts::Host;
use self::managers::Manager;
use self::orchestrators::{Orchestrator, Session};
use crate::{Checkpoint, Content, Entry, History, Message, Time, Written};

pub struct World {
    pub rng: Rng,
    /// One step in this many goes wrong. 0 for none.
    pub fault_odds: u32,
    pub now: Time,
    /// By the writer's name, and below the cloud `NAME@NODE`.
    pub stored: BTreeMap<String, Vec<Written>>,
    pub nodes: BTreeMap<String, Node>,
    /// How often work has moved, and how often a full log has refused.
    pub moves: u32,
    pub refusals: u32,
    /// That of each log.
    room: Option<u64>,
    /// By node and subject: the log that takes an edge.
    mappings: BTreeMap<String, BTreeMap<String, String>>,
    sessions: BTreeMap<GuestId, Session>,
    /// By subject, less the kind of record.
    logs: BTreeMap<String, Log>,
    hosts: Vec<Host>,
}

pub struct Node {
    pub layer: Layer,
    pub is_online: bool,
    pub is_pinned: bool,
    pub is_written_off: bool,
    fog: Option<String>,
    /// Whether its outlets have been told of that fog.
    is_pointed: bool,
    /// By number.
    releases: BTreeMap<u32, Release>,
    rollout: Rollout,
    manager: Manager,
    orchestrator: Orchestrator,
    /// What the cloud last heard from it.
    reported: Delivered,
}

impl Node {
    /// The newest that is committed, or else its first.
    pub fn release(&self) -> &Release {
        &self.releases[&self.rollout.committed().unwrap_or(self.rollout.first)]
    }

    fn live(&self) -> impl DoubleEndedIterator<Item = &Release> {
        self.releases.range(self.rollout.live()).map(|(_, release)| release)
    }
}

#[derive(Default)]
struct Log {
    history: History,
    entries: BTreeMap<u64, Entry>,
    last: u64,
    /// How many entries it takes beyond its checkpoint.
    room: Option<u64>,
    /// What its latest markers have said.
    release: u32,
    floor: u32,
    target: String,
    checkpoint: Option<Checkpoint>,
}

fn log_of(node: &str, operator: &Operator, index: u32) -> String {
    subject::on_node(node, &format!("{}.{index}", subject::logs("p", operator)))
}

impl World {
    pub fn new(seed: u64, text: &str) -> World {
        World::with_room(seed, text, None)
    }

    pub fn with_room(seed: u64, text: &str, room: Option<u64>) -> World {
        let (stored, nodes, mappings, sessions, logs, hosts) = Default::default();
        let (rng, (fault_odds, now, moves, refusals)) = (Rng::with_seed(seed), Default::default());
        let mut world = World {
            rng,
            fault_odds,
            now,
            stored,
            nodes,
            moves,
            refusals,
            room,
            mappings,
            sessions,
            logs,
            hosts,
        };
        world.deploy(CLOUD, Layer::Cloud, None, super::release(text));
        world
    }

    fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(name).expect("it has joined")
    }

    pub fn publish(&mut self, source: &str, json: String) {
        self.publish_at(CLOUD, source, json);
    }

    pub fn publish_at(&mut self, node: &str, source: &str, json: String) {
        self.try_publish(node, source, json).expect("the source has room");
    }

    /// Gives the release that it enters under, unless the source is full.
    pub fn try_publish(&mut self, node: &str, source: &str, json: String) -> Option<u32> {
        let log = log_of(node, self.nodes[node].release().operator(source).unwrap(), 0);
        let message = Message { payload: json.into(), ..Message::default() };
        self.append(&log, Content::Messages(vec![message])).then(|| self.logs[&log].release)
    }

    /// At every source of every node.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        for node in Vec::from_iter(self.nodes.keys().cloned()) {
            self.tell(&node, |it| it.source().map(|_| record::Body::Tick(Tick {})));
        }
    }

    /// Appends a record to the logs of a node's newest release.
    fn tell(&mut self, name: &str, record: impl Fn(&Operator) -> Option<record::Body>) {
        let node = &self.nodes[name];
        let told = node.release().on(node.layer).filter_map(|it| Some((log_of(name, it, 0), record(it)?)));
        Vec::from_iter(told)
            .into_iter()
            .for_each(|(log, record)| assert!(self.append(&log, Content::Record(record))));
    }

    /// False if it is full.
    pub fn append(&mut self, log: &str, content: Content) -> bool {
        let log = self.logs.get_mut(log).expect("it is a log");
        let saved = log.checkpoint.as_ref().map_or(0, |it| it.rank.1);
        if log.room.is_some_and(|room| log.last - saved >= room) {
            self.refusals += 1;
            return false;
        }
        match &content {
            Content::Record(record::Body::Switch(it)) => log.release = log.release.max(it.release),
            Content::Record(record::Body::Floor(it)) => log.floor = it.release,
            Content::Record(record::Body::Target(it)) => log.target.clone_from(&it.node),
            _ => {}
        }
        log.last += 1;
        let (sequence, epoch) = (log.last, log.history.epoch_of(log.last));
        log.entries
            .insert(sequence, Entry { sequence, epoch, time: self.now, skew: Some(0), size: 1, content });
        true
    }

    pub fn settle(&mut self) {
        self.try_to_settle().unwrap_or_else(|why| panic!("{why}"));
    }

    /// Steps without faults until everything has arrived and every old release has retired.
    pub fn try_to_settle(&mut self) -> Result<(), String> {
        self.try_until(|world| {
            let newest = world.nodes[CLOUD].rollout.release;
            let is_running = |it: &Node| (it.rollout.release, it.rollout.phase) == (newest, Phase::Running);
            world.nodes.values().all(is_running) && world.is_quiet()
        })
    }

    /// A log or a copy that no node's newest release has.
    pub fn leftovers(&self) -> Option<String> {
        let mut kept = BTreeSet::new();
        for (name, node) in &self.nodes {
            kept.insert(subject::on_node(name, "garoa.p.backlog"));
            kept.extend(
                node.release()
                    .on(node.layer)
                    .flat_map(|it| (0..it.partitions).map(|index| log_of(name, it, index))),
            );
        }
        let is_old = |it: &&Host| {
            it.runs_on == it.node
                && self.nodes[&it.node]
                    .release()
                    .operator(&it.operator.name)
                    .is_none_or(|own| own.version != it.operator.version)
        };
        let copy = self.hosts.iter().find(is_old).map(|it| it.operator.id());
        self.logs.keys().find(|log| !kept.contains(*log)).cloned().or(copy)
    }

    /// Steps, at first with faults, until all has happened that can while some nodes are offline.
    pub fn rest(&mut self) {
        self.run_until(World::is_quiet);
        (0..40 * self.hosts.len()).for_each(|_| self.step());
        // A manager takes one step in many, and nothing shows that it has none left.
        let odds = std::mem::take(&mut self.fault_odds);
        (0..5000).for_each(|_| self.step());
        self.fault_odds = odds;
        self.run_until(World::is_quiet);
    }

    pub fn run_until(&mut self, is_done: impl Fn(&World) -> bool) {
        self.try_until(is_done).unwrap_or_else(|why| panic!("{why}"));
    }

    fn try_until(&mut self, is_done: impl Fn(&World) -> bool) -> Result<(), String> {
        let (odds, mut rounds) = (std::mem::take(&mut self.fault_odds), 0..20_000);
        while !is_done(self) {
            rounds.next().ok_or_else(|| format!("it does not settle:\n{}", self.stragglers()))?;
            (0..50).for_each(|_| self.step());
        }
        self.fault_odds = odds;
        Ok(())
    }

    pub fn step(&mut self) {
        self.step_any_host();
        if self.rng.u8(..8) == 0 {
            let node = self.rng.choice(self.nodes.keys()).unwrap().clone();
            match self.rng.u8(..6) {
                0..3 => self.manage(&node),
                3 => self.raise_floors(&node),
                _ => self.orchestrate(&node),
            }
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = Counts> {
        self.hosts.iter().map(|host| host.partition.counts())
    }

    pub fn state_bytes(&self) -> usize {
        self.hosts.iter().map(|host| host.partition.state_bytes()).sum()
    }

    pub fn backlog(&self, node: &str) -> impl Iterator<Item = &Batch> {
        let entries = self.logs[&subject::on_node(node, "garoa.p.backlog")].entries.values();
        entries.filter_map(|entry| match &entry.content {
            Content::Record(record::Body::Batch(batch)) => Some(batch),
            _ => None,
        })
    }

    pub fn oldest_live(&self, node: &str) -> u32 {
        self.nodes[node].rollout.oldest
    }

    fn is_unlucky(&mut self) -> bool {
        self.fault_odds > 0 && self.rng.u32(..self.fault_odds) == 0
    }

    fn are_linked(&self, one: &str, other: &str) -> bool {
        one == other || (self.nodes[one].is_online && self.nodes[other].is_online)
    }
}

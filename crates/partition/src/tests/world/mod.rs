//! Brokers, processes, managers and orchestrators in memory, which take one small step at a time in a seeded order.

mod managers;
mod orchestrators;
mod processes;
mod stores;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use garoa_placement::GuestId;
use garoa_plan::{CLOUD, Layer, Operator, Phase, Release, ReleaseNo, Rollout, subject};
use garoa_proto::{Batch, Counts, Tick, record};
use garoa_upgrade::CallId;

pub use self::managers::Change;
use self::managers::Manager;
use self::orchestrators::{Orchestrator, Session};
use self::processes::Process;
use self::stores::Store;
pub use self::stores::{Part, Snapshot};
use crate::{Checkpoint, Content, Entry, History, Message, Time, Written};

#[derive(Default)]
pub struct World {
    pub rng: Rng,
    /// One step in this many goes wrong. 0 for none.
    pub fault_odds: u32,
    pub fault: Option<Fault>,
    pub now: Time,
    /// By the writer's name, and below the cloud `NAME@NODE`.
    pub stored: BTreeMap<String, Vec<Written>>,
    pub nodes: BTreeMap<String, Node>,
    /// The calls that the cloud has yet to answer, and why it refused the last that it planned.
    pub changes: BTreeMap<CallId, Change>,
    pub refusal: Option<String>,
    /// Whether it has refused a rollback for the number of live releases that upgrades may bring about.
    pub has_had_no_way_back: bool,
    /// Every release that was ever made.
    pub planned: Vec<Release>,
    pub written_off: BTreeSet<String>,
    pub has_gone_back: bool,
    /// Whether the cloud has found a fork since anyone last looked.
    pub has_salvaged: bool,
    /// How often work has moved, a full log has refused, and a release has been pruned or asked back.
    pub moves: u32,
    pub refusals: u32,
    pub pruned: u32,
    pub recoveries: u32,
    /// The managers' clock.
    uptime: Duration,
    /// The nodes' requests to begin with a release, and the answers.
    joins: BTreeMap<CallId, Option<Result<(), String>>>,
    /// That of each log.
    room: Option<u64>,
    sessions: BTreeMap<GuestId, Session>,
    /// By subject, less the kind of record.
    logs: BTreeMap<String, Log>,
    processes: Vec<Process>,
}

/// What the managers would do without one of their remedies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    LostReleasesGoUnnoticed,
    StreamsAreNotMended,
    LostMarkersStayLost,
    FogsJoinAtTheNewest,
    RollbacksHaveNoRoom,
}

pub struct Node {
    pub layer: Layer,
    pub is_online: bool,
    /// If not, its manager alone is cut off.
    pub can_follow: bool,
    fog: Option<String>,
    pub store: Store,
    /// By subject: the log that takes it.
    routes: BTreeMap<String, String>,
    manager: Manager,
    orchestrator: Orchestrator,
}

impl Node {
    /// Its manager may be slow to hear that the pipeline has been cleared away.
    fn is_running(&self) -> bool {
        self.manager.told.is_some() && self.store.records.rollout.is_some()
    }

    /// Of no release, if it has no pipeline.
    pub fn rollout(&self) -> Rollout {
        self.store.records.rollout.unwrap_or(Rollout::deploy(0, ReleaseNo::NONE))
    }
}

#[derive(Clone, Default)]
struct Log {
    history: History,
    entries: BTreeMap<u64, Entry>,
    last: u64,
    /// How many entries it takes beyond its checkpoint.
    room: Option<u64>,
    /// The one that its latest marker has led to.
    release: ReleaseNo,
    checkpoint: Option<Checkpoint>,
}

fn log_of(node: &str, operator: &Operator, index: u32) -> String {
    subject::on_node(node.into(), &format!("{}.{index}", subject::logs("p", operator)))
}

fn backlog_of(node: &str) -> String {
    subject::on_node(node.into(), "garoa.p.backlog")
}

impl World {
    pub fn new(seed: u64, text: &str) -> World {
        World::with_room(seed, text, None)
    }

    pub fn with_room(seed: u64, text: &str, room: Option<u64>) -> World {
        let mut world = World { rng: Rng::with_seed(seed), room, ..World::default() };
        world.add_node(CLOUD, Layer::Cloud, None);
        world.upgrade(text);
        world
    }

    pub fn cloud(&self) -> &Node {
        &self.nodes[CLOUD]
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
    pub fn try_publish(&mut self, node: &str, source: &str, json: String) -> Option<ReleaseNo> {
        let own = Some(&self.nodes[node]).filter(|it| it.is_running() && !it.store.is_closed)?;
        let log = log_of(node, own.release().operator(source).unwrap(), 0);
        let message = Message { payload: json.into(), ..Message::default() };
        self.append(&log, Content::Messages(vec![message])).then(|| self.logs[&log].release)
    }

    pub fn tick(&mut self, now: Time) {
        assert!(self.try_tick(now), "a source is full");
    }

    /// At every source of every node. False if one is full.
    pub fn try_tick(&mut self, now: Time) -> bool {
        self.now = now;
        let nodes = self.nodes.iter().filter(|(_, it)| it.is_running());
        let logs = nodes.flat_map(|(name, node)| {
            node.release().sources().filter(|it| it.layer == node.layer).map(|it| log_of(name, it, 0))
        });
        let logs = Vec::from_iter(logs);
        logs.iter().filter(|log| !self.append(log, Content::Record(record::Body::Tick(Tick {})))).count() == 0
    }

    /// False if it is full, or gone.
    pub fn append(&mut self, log: &str, content: Content) -> bool {
        let Some(log) = self.logs.get_mut(log) else { return false };
        let saved = log.checkpoint.as_ref().map_or(0, |it| it.rank.1);
        if log.room.is_some_and(|room| log.last - saved >= room) {
            self.refusals += 1;
            return false;
        }
        match &content {
            Content::Record(record::Body::Switch(it)) => log.release = log.release.max(ReleaseNo(it.release)),
            Content::Record(record::Body::Floor(it)) => log.release = log.release.max(ReleaseNo(it.release)),
            _ => {}
        }
        log.last += 1;
        let (sequence, epoch) = (log.last, log.history.epoch_of(log.last));
        log.entries
            .insert(sequence, Entry { sequence, epoch, time: self.now, skew: Some(0), size: 1, content });
        true
    }

    fn append_even_if_full(&mut self, log: &str, record: record::Body) -> bool {
        let Some(room) = self.logs.get_mut(log).map(|it| it.room.take()) else { return false };
        self.append(log, Content::Record(record));
        self.logs.get_mut(log).unwrap().room = room;
        true
    }

    pub fn settle(&mut self) {
        self.try_to_settle().unwrap_or_else(|why| panic!("{why}"));
    }

    /// Steps without faults until everything has arrived and every old release has retired.
    pub fn try_to_settle(&mut self) -> Result<(), String> {
        self.try_until(|world| {
            let newest = world.cloud().release();
            let is_running = |it: &Node| {
                let is_over = it.rollout().phase == Phase::Running && it.manager.is_at_rest();
                is_over && it.release().digest == newest.digest
            };
            world.changes.is_empty() && world.nodes.values().all(is_running) && world.is_quiet()
        })
    }

    /// Whether the cloud knows of a node.
    pub fn is_on_record(&self, node: &str) -> bool {
        self.cloud().manager.controller.fleet().holder(node.into()).is_some()
    }

    /// The releases that the cloud's newest has followed, oldest first.
    pub fn history(&self) -> impl Iterator<Item = &Release> {
        let parent = |own: &&Release| self.planned.iter().find(|it| it.digest == own.parent);
        Vec::from_iter(std::iter::successors(Some(self.cloud().release()), parent)).into_iter().rev()
    }

    /// Whether the cloud has heard from every node, and has recovered all that it can.
    pub fn has_heard_all(&self) -> bool {
        let newest = self.cloud().release().number;
        let is_heard = |(name, it): (&String, &Node)| {
            name == CLOUD || (it.manager.has_session() && it.rollout().release <= newest)
        };
        self.nodes.iter().all(is_heard) && self.nodes.values().all(|it| it.manager.is_at_rest())
    }

    /// Those that run a release which the cloud's newest has not followed, each with its layer and its fog.
    pub fn forked_nodes(&self) -> Vec<(String, Layer, Option<String>)> {
        let is_forked = |node: &Node| self.history().all(|it| it.digest != node.release().digest);
        let forked = self.nodes.iter().filter(|(_, it)| it.is_running() && is_forked(it));
        forked.map(|(name, it)| (name.clone(), it.layer, it.fog.clone())).collect()
    }

    /// A log or a copy that no node's newest release has.
    pub fn leftovers(&self) -> Option<String> {
        let mut kept = BTreeSet::new();
        for (name, node) in &self.nodes {
            kept.insert(backlog_of(name));
            kept.extend(
                node.release()
                    .on(node.layer)
                    .flat_map(|it| (0..it.partitions).map(|index| log_of(name, it, index))),
            );
        }
        let is_old = |it: &&Process| {
            it.runs_on == it.node
                && self.nodes[&it.node]
                    .release()
                    .operator(&it.operator.name)
                    .is_none_or(|own| own.version != it.operator.version)
        };
        let copy = self.processes.iter().find(is_old).map(|it| it.operator.id());
        self.logs.keys().find(|log| !kept.contains(*log)).cloned().or(copy)
    }

    /// Steps, at first with faults, until all has happened that can while some nodes are offline.
    pub fn rest(&mut self) {
        self.run_until(World::is_quiet);
        (0..40 * self.processes.len()).for_each(|_| self.step());
        // A manager takes one step in many, and nothing shows that it has none left.
        let odds = std::mem::take(&mut self.fault_odds);
        (0..5000).for_each(|_| self.step());
        self.fault_odds = odds;
        self.run_until(World::is_quiet);
    }

    pub fn run_until(&mut self, is_done: impl Fn(&World) -> bool) {
        self.try_until(is_done).unwrap_or_else(|why| panic!("{why}"));
    }

    pub fn try_until(&mut self, is_done: impl Fn(&World) -> bool) -> Result<(), String> {
        let (odds, mut rounds) = (std::mem::take(&mut self.fault_odds), 0..20_000);
        while !is_done(self) {
            rounds.next().ok_or_else(|| format!("it does not settle:\n{}", self.stragglers()))?;
            (0..50).for_each(|_| self.step());
        }
        self.fault_odds = odds;
        Ok(())
    }

    pub fn step(&mut self) {
        self.step_any_process();
        if self.rng.u8(..3) == 0 {
            let node = self.rng.choice(self.nodes.keys()).unwrap().clone();
            match self.rng.u8(..6) {
                0..5 => self.manage(&node),
                _ => self.orchestrate(&node),
            }
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = Counts> {
        self.processes.iter().map(|process| process.partition.counts())
    }

    pub fn losses(&self) -> Vec<String> {
        let losses = |process: &Process| {
            Vec::from_iter(
                process
                    .partition
                    .losses()
                    .into_iter()
                    .map(|it| format!("{}: {}", process.operator.id(), it.cause)),
            )
        };
        self.processes.iter().flat_map(losses).collect()
    }

    pub fn state_bytes(&self) -> usize {
        self.processes.iter().map(|process| process.partition.state_bytes()).sum()
    }

    pub fn late_backlog(&self, node: &str) -> impl Iterator<Item = &Batch> {
        let entries = self.logs.get(&backlog_of(node)).into_iter().flat_map(|it| it.entries.values());
        entries.filter_map(|entry| match &entry.content {
            Content::Record(record::Body::Batch(batch)) => Some(batch),
            _ => None,
        })
    }

    pub fn oldest_live(&self, node: &str) -> u32 {
        self.nodes[node].rollout().oldest.0
    }

    /// By a clock that goes on, unlike the pipeline's own.
    fn wall_time(&self) -> Time {
        self.uptime.as_millis() as Time * 1024
    }

    fn is_unlucky(&mut self) -> bool {
        self.fault_odds > 0 && self.rng.u32(..self.fault_odds) == 0
    }

    fn are_linked(&self, one: &str, other: &str) -> bool {
        one == other || (self.nodes[one].is_online && self.nodes[other].is_online)
    }
}

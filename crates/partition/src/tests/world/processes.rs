//! What the process of each partition does.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use futures_util::FutureExt;
use garoa_placement::GuestId;
use garoa_plan::{CLOUD, Layer, NodeId, Operator, Release, ReleaseNo, Rollout, Spec, subject};
use garoa_proto::{Batch, Cursor, Switch, Target, Tick, record};

use super::{Log, Node, World, log_of};
use crate::{Content, End, History, Lost, Partition, Storage, Transmit};

pub struct Process {
    /// The home of its log.
    pub node: String,
    pub runs_on: String,
    pub slot: Slot,
    pub operator: Operator,
    pub index: u32,
    pub partition: Partition,
    log: String,
    in_flight: Vec<Transmit>,
    cursors: BTreeMap<NodeId, Cursor>,
}

/// Who started it.
#[derive(Clone, PartialEq)]
pub enum Slot {
    Fixed,
    Own(String),
    Guest(GuestId),
    /// Nobody knows of it.
    Stray,
}

pub fn broadcast_of(node: &str, outlet: &Operator) -> String {
    subject::on_node(node.into(), &format!("{}.0", subject::broadcast("p", outlet)))
}

fn writer_name(node: &str, writer: &Operator) -> String {
    if node == CLOUD { writer.name.clone() } else { format!("{}@{node}", writer.name) }
}

fn end_after(results: u64) -> End {
    End { sequence: results, number: results }
}

struct Stored<'a> {
    node: &'a Node,
    log: &'a Log,
    /// For a writer: how many its stream has.
    results: Option<u64>,
}

impl Storage for Stored<'_> {
    async fn log(&self) -> Result<(History, RangeInclusive<u64>)> {
        let Log { history, entries, last, .. } = self.log;
        Ok((history.clone(), entries.keys().next().map_or(last + 1, |first| *first)..=*last))
    }

    async fn next_switch(&self, after: u64) -> Result<Option<(u64, ReleaseNo)>> {
        Ok(self.log.entries.range(after + 1..).find_map(|(sequence, entry)| match &entry.content {
            Content::Record(record::Body::Switch(switch)) => Some((*sequence, switch.release())),
            _ => None,
        }))
    }

    async fn checkpoint(&self, ahead_of: (u32, u64)) -> Result<Option<Vec<u8>>> {
        Ok(self.log.checkpoint.as_ref().filter(|it| it.rank > ahead_of).map(crate::Checkpoint::joined))
    }

    async fn end_of_results(&self, _: End) -> Result<Option<End>> {
        Ok(self.results.map(end_after))
    }

    async fn rollout(&self) -> Result<Option<Rollout>> {
        Ok(self.node.store.records.rollout)
    }

    async fn release(&self, number: ReleaseNo) -> Result<Option<Release>> {
        Ok(self.node.store.releases.get(&number).cloned())
    }

    async fn has_release(&self, number: ReleaseNo) -> Result<bool> {
        Ok(self.node.store.releases.contains_key(&number))
    }
}

impl World {
    pub(super) fn step_any_process(&mut self) {
        let Some(at) = self.rng.choice(0..self.processes.len()) else { return };
        let process = &self.processes[at];
        if !self.logs.contains_key(&process.log) {
            // Its version has retired, and its node is slow to hear of that.
            return drop(self.processes.remove(at));
        }
        if !self.are_linked(&process.node, &process.runs_on) {
            return;
        }
        match self.rng.u8(..19) {
            0..8 => self.read(at),
            8..14 => self.deliver(at),
            14 | 15 => self.write(at),
            16 | 17 => self.checkpoint(at),
            _ if self.is_unlucky() => self.crash(at),
            _ => {}
        }
    }

    pub(super) fn start(&mut self, node: &str, on: &str, slot: Slot, operator: &Operator, index: u32) {
        let Some(log) = self.logs.get(&log_of(node, operator, index)) else { return };
        let mut partition = Partition::new("p", operator, index);
        let results = self.stored.get(&writer_name(node, operator)).map_or(0, Vec::len) as u64;
        let storage = Stored {
            node: &self.nodes[node],
            log,
            results: matches!(operator.spec, Spec::Sink(_) | Spec::DeadLetters(_)).then_some(results),
        };
        let Ok(taken) = partition.take_over(&storage, 0, self.wall_time()).now_or_never().unwrap() else {
            return assert!(self.has_gone_back || on != node, "{} does not start", operator.id());
        };
        narrate!("{on}: starts {}.{index} at {:?}, lost: {:?}", operator.id(), partition.rank(), taken.lost);
        if let Some(Lost::Checkpoint { switched_to, .. }) = taken.lost {
            self.repeat_orders(node, operator, switched_to);
            let log = self.logs.get_mut(&log_of(node, operator, index)).unwrap();
            log.checkpoint = Some(partition.whole_checkpoint(0));
        }
        if let Some(release) = self.nodes[node].store.releases.get(&operator.since) {
            partition.prepare(release).unwrap();
        }
        let (in_flight, cursors) =
            (std::iter::from_fn(|| partition.transmit()).collect(), partition.cursors());
        self.processes.push(Process {
            node: node.into(),
            runs_on: on.into(),
            slot,
            log: log_of(node, operator, index),
            operator: operator.clone(),
            index,
            partition,
            in_flight,
            cursors,
        });
    }

    /// For a partition that has lost its checkpoint. A full log takes these all the same.
    fn repeat_orders(&mut self, node: &str, operator: &Operator, release: ReleaseNo) {
        let fog = self.nodes[node].fog.as_deref().map(Into::into);
        let target =
            operator.outlet().and_then(|link| link.target(node.into(), fog)).map(ToString::to_string);
        let switch = operator.is_origin().then_some(record::Body::Switch(Switch { release: release.0 }));
        let log = log_of(node, operator, 0);
        for record in switch.into_iter().chain(target.map(|node| record::Body::Target(Target { node }))) {
            self.append_even_if_full(&log, record);
        }
    }

    /// Now and then, the copy was only thought dead, and runs on beside the new one.
    fn crash(&mut self, at: usize) {
        let mut old = self.restart(at);
        if self.rng.u8(..8) == 0 && old.runs_on == old.node {
            old.slot = Slot::Stray;
            self.processes.push(old);
        }
    }

    fn restart(&mut self, at: usize) -> Process {
        let old = self.processes.remove(at);
        self.start(&old.node, &old.runs_on, old.slot.clone(), &old.operator, old.index);
        old
    }

    /// The processes from which their node's oldest release has not drained, where that is not the newest.
    pub(super) fn stragglers(&self) -> String {
        let describe = |process: &Process| {
            let Process { node, operator, partition, in_flight, .. } = process;
            let (own, id) = (&self.nodes[node], operator.id());
            let is_held = Some(own.rollout().oldest) < own.rollout().committed()
                && !partition.has_drained(own.rollout().oldest);
            let (open, unsent) =
                (partition.oldest_release(), in_flight.first().map(|it| (&it.node, it.batch.release())));
            (is_held || !self.has_done_all(process)).then(|| {
                format!(
                    "{node} drains {}: {id} is in {open} at {}, sending {unsent:?}\n",
                    own.rollout().oldest,
                    partition.position()
                )
            })
        };
        let rollouts = self.nodes.iter().map(|(name, node)| {
            format!("{name}: {:?} {}\n", node.rollout(), node.manager.describe(self.uptime))
        });
        rollouts.chain(self.processes.iter().filter_map(describe)).collect()
    }

    pub(super) fn is_quiet(&self) -> bool {
        let is_run = |(name, node): (&String, &Node)| {
            let controller = &node.manager.controller;
            let operators = controller.live().into_iter().flat_map(|it| it.on(node.layer));
            let mut logs = operators.filter(|it| !controller.is_spent(it)).map(|it| log_of(name, it, 0));
            logs.all(|log| self.processes.iter().any(|it| it.log == log))
        };
        let is_placed =
            || self.nodes.values().all(|it| it.manager.fog == it.fog && it.orchestrator.is_at_rest());
        self.processes.iter().all(|it| self.has_done_all(it)) && is_placed() && self.nodes.iter().all(is_run)
    }

    fn has_done_all(&self, process: &Process) -> bool {
        self.logs.get(&process.log).is_some_and(|log| process.partition.position() == log.last)
            && process.partition.unstored().next().is_none()
            && !process.partition.needs_tick(self.now)
            && process.in_flight.iter().all(|it| !self.can_take(&process.node, it.node.as_ref(), &it.batch))
            && self.next_broadcast(process).is_none()
    }

    fn read(&mut self, at: usize) {
        if let Some((sender, batch)) = self.next_broadcast(&self.processes[at]) {
            let (cursor, log) = (batch.cursor.unwrap(), self.processes[at].log.clone());
            if self.append(&log, Content::Record(record::Body::Batch(batch))) {
                self.processes[at].cursors.insert(sender.into(), cursor);
            }
        }
        let Process { partition, log, in_flight, .. } = &self.processes[at];
        if partition.needs_tick(self.now)
            && partition.position() == self.logs[log].last
            && in_flight.is_empty()
        {
            self.append(&log.clone(), Content::Record(record::Body::Tick(Tick {})));
        }
        let process = &mut self.processes[at];
        let log = &self.logs[&process.log];
        let storage = Stored { node: &self.nodes[&process.node], log, results: None };
        for sequence in (process.partition.position() + 1..=log.last).take(self.rng.usize(1..6)) {
            let Some(entry) = log.entries.get(&sequence) else {
                return drop(self.restart(at));
            };
            if process.partition.apply(entry).is_err()
                && process.partition.read(&mut entry.clone(), &storage).now_or_never().unwrap().is_err()
            {
                return drop(self.restart(at));
            }
        }
        // Or a manager that starts would take it for a loss.
        let (open, oldest) = (process.partition.oldest_release(), self.nodes[&process.node].rollout().oldest);
        assert!(
            self.has_gone_back || process.partition.position() < log.last || open >= oldest,
            "{open} has retired"
        );
        process.in_flight.extend(std::iter::from_fn(|| process.partition.transmit()));
    }

    /// For the inlet of a broadcast: who has the next batch to fetch, and that batch.
    fn next_broadcast(&self, process: &Process) -> Option<(String, Batch)> {
        let (link, node) =
            (process.operator.inlet().filter(|link| link.is_broadcast())?, &self.nodes[&process.node]);
        let sender = if link.from == Layer::Cloud { CLOUD } else { node.fog.as_ref()? };
        let outlet = node.store.releases[&process.operator.since].outlet_of(&process.operator)?;
        let log = self
            .logs
            .get(&broadcast_of(sender, outlet))
            .filter(|_| self.are_linked(&process.node, sender))?;
        let (&sequence, entry) =
            log.entries.range(process.cursors.get(sender).map_or(0, |last| last.sequence + 1)..).next()?;
        let Content::Record(record::Body::Batch(batch)) = &entry.content else { return None };
        let (release, own) =
            (&self.nodes[sender].store.releases.get(&batch.release()), process.partition.switched_to());
        let is_pinned =
            self.cloud().store.records.holders.get(process.node.as_str()).is_some_and(|it| it.is_pinned);
        let fits = batch.release() <= own
            || release.is_some_and(|it| is_pinned && it.reaches_back(&process.operator, own));
        let cursor = Some(log.history.cursor(sequence));
        fits.then(|| (sender.to_owned(), Batch { cursor, ..batch.clone() }))
    }

    /// Every broadcast forgets all that it has.
    pub fn expire_broadcasts(&mut self) {
        let broadcasts = self.logs.iter_mut().filter(|(subject, _)| subject.contains(".broadcast."));
        broadcasts.for_each(|(_, log)| log.entries.clear());
    }

    /// A node is sent only what it has the release for.
    fn can_take(&self, from: &str, to: Option<&NodeId>, batch: &Batch) -> bool {
        to.map(|it| it.as_str()).filter(|to| *to != from).is_none_or(|to| {
            self.are_linked(from, to) && self.nodes[to].rollout().committed() >= Some(batch.newest_release())
        })
    }

    fn deliver(&mut self, at: usize) {
        let Some(which) = self.rng.choice(0..self.processes[at].in_flight.len()) else { return };
        let Transmit { channel, node, subject, batch, .. } = self.processes[at].in_flight.remove(which);
        let from = self.processes[at].node.clone();
        let to = node.clone().map_or(from.clone(), NodeId::take);
        // It may not have noticed that the other node has gone back.
        let is_rash = self.has_gone_back && self.are_linked(&from, &to) && self.rng.u8(..20) == 0;
        let can_take = is_rash || self.can_take(&from, node.as_ref(), &batch);
        let log = self.map(&to, &subject).filter(|_| can_take && !self.is_unlucky());
        let batch = Batch { node: node.map_or(batch.node, |_| from), ..batch };
        let is_stored = log.is_some_and(|log| self.append(&log, Content::Record(record::Body::Batch(batch))));
        let is_acknowledged = is_stored && !self.is_unlucky();
        let process = &mut self.processes[at];
        if is_acknowledged {
            process.partition.acknowledged(channel);
        } else {
            process.partition.give_back(channel);
            process.partition.drained_before(self.nodes[&process.node].rollout().oldest);
        }
        process.in_flight.extend(std::iter::from_fn(|| process.partition.transmit()));
    }

    /// The log that listens on a subject.
    fn map(&self, node: &str, subject: &str) -> Option<String> {
        let subject = subject::on_node(node.into(), subject);
        let log = subject.rsplit_once('.')?.0;
        let takes =
            |own: &str| own.split('.').zip(subject.split('.')).all(|(own, it)| own == "*" || own == it);
        let mapped = self.nodes[node].routes.iter().find(|(own, _)| takes(own)).map(|(_, log)| log.clone());
        mapped.or(Some(log.to_owned())).filter(|log| self.logs.contains_key(log))
    }

    fn write(&mut self, at: usize) {
        let is_acknowledged = !self.is_unlucky();
        let Process { node, operator, partition, .. } = &mut self.processes[at];
        let stored = self.stored.entry(writer_name(node, operator)).or_default();
        for (number, written) in partition.unstored().take(self.rng.usize(1..20)) {
            if number == stored.len() as u64 + 1 {
                stored.push(written.clone());
            }
        }
        if is_acknowledged {
            partition.stored_up_to(end_after(stored.len() as u64));
        }
    }

    fn checkpoint(&mut self, at: usize) {
        let process = &mut self.processes[at];
        let log = self.logs.get_mut(&process.log).unwrap();
        let checkpoint = (self.rng.u8(..3) == 0).then(|| process.partition.checkpoint(self.now)).flatten();
        let old = log.checkpoint.as_ref();
        let Some(mut new) = checkpoint.filter(|new| old.is_none_or(|old| old.rank <= new.rank)) else {
            return;
        };
        if !new.fits_over(old.map(|old| (old.rank, old.layer.is_some()))) {
            return process.partition.checkpoint_failed();
        }
        // The stored one has all its layers in one.
        if let Some((layer, below)) =
            new.layer.as_mut().zip(new.since.take().and(old.and_then(|old| old.layer.as_ref())))
        {
            *layer = [&layer[..], below].concat().into();
        }
        log.entries.retain(|sequence, _| *sequence > new.trim);
        log.checkpoint = Some(new);
    }
}

//! A broker, hosts and a manager in memory, which take one small step at a time in a seeded order.

use std::collections::BTreeMap;

use fastrand::Rng;
use garoa_plan::{Operator, Release, subject};
use garoa_proto::{Counts, Switch, Tick, record};

use crate::{Checkpoint, Content, End, Entry, Message, Partition, Time, Transmit, UnknownRelease, Written};

pub struct World {
    pub rng: Rng,
    /// One step in this many goes wrong. 0 for none.
    pub fault_odds: u32,
    pub now: Time,
    pub releases: Vec<Release>,
    /// By the writer's name.
    pub stored: BTreeMap<String, Vec<Written>>,
    oldest_live: u32,
    mappings: BTreeMap<String, String>,
    /// By subject, less the kind of record.
    logs: BTreeMap<String, Log>,
    hosts: Vec<Host>,
}

#[derive(Default)]
struct Log {
    entries: BTreeMap<u64, Entry>,
    last: u64,
    checkpoint: Option<Checkpoint>,
}

struct Host {
    operator: Operator,
    index: u32,
    partition: Partition,
    in_flight: Vec<Transmit>,
}

fn log_of(operator: &Operator, index: u32) -> String {
    format!("{}.{index}", subject::logs("p", operator))
}

impl World {
    pub fn new(seed: u64, text: &str) -> World {
        let (releases, stored, mappings, logs, hosts) = Default::default();
        let mut world = World {
            rng: Rng::with_seed(seed),
            fault_odds: 0,
            now: 0,
            releases,
            stored,
            oldest_live: 1,
            mappings,
            logs,
            hosts,
        };
        world.upgrade(text);
        world
    }

    /// It does not wait for earlier releases to drain.
    pub fn upgrade(&mut self, text: &str) {
        let release = super::release(text, self.releases.last());
        for operator in release.operators.iter().filter(|operator| operator.since == release.number) {
            (0..operator.partitions).for_each(|index| self.start(operator, index));
        }
        self.mappings.extend(release.routes().into_iter().map(|route| (route.from, route.to)));
        self.tell_sources(record::Body::Switch(Switch { release: release.number }));
        self.releases.push(release);
    }

    pub fn publish(&mut self, source: &str, json: String) {
        let log = log_of(self.releases.last().unwrap().operator(source).unwrap(), 0);
        self.append(
            &log,
            Content::Message(Message { sender: None, sender_sequence: None, payload: json.into() }),
        );
    }

    pub fn tick(&mut self, now: Time) {
        self.now = now;
        self.tell_sources(record::Body::Tick(Tick {}));
    }

    fn tell_sources(&mut self, record: record::Body) {
        let logs: Vec<_> =
            self.releases.last().into_iter().flat_map(Release::sources).map(|it| log_of(it, 0)).collect();
        logs.iter().for_each(|log| self.append(log, Content::Record(record.clone())));
    }

    pub fn append(&mut self, log: &str, content: Content) {
        let log = self.logs.get_mut(log).expect("a route leads to a log");
        log.last += 1;
        log.entries.insert(log.last, Entry { sequence: log.last, time: self.now, size: 1, content });
    }

    /// Steps without faults until everything has arrived and every old release has drained.
    pub fn settle(&mut self) {
        let odds = std::mem::take(&mut self.fault_odds);
        for steps in 0.. {
            let is_idle = |host: &Host| {
                host.partition.position() == self.logs[&log_of(&host.operator, host.index)].last
                    && host.partition.unstored().next().is_none()
                    && host.in_flight.is_empty()
            };
            if self.oldest_live as usize == self.releases.len() && self.hosts.iter().all(is_idle) {
                break;
            }
            assert!(steps < 10_000, "it does not settle");
            (0..50).for_each(|_| self.step());
        }
        self.fault_odds = odds;
    }

    pub fn step(&mut self) {
        let host = self.rng.usize(..self.hosts.len());
        match self.rng.u8(..10) {
            0..4 => self.read(host),
            4..7 => self.deliver(host),
            7 => self.write(host),
            8 => self.checkpoint(host),
            _ if self.is_unlucky() => {
                let (operator, index) = (self.hosts[host].operator.clone(), self.hosts[host].index);
                // A crash or, now and then, a second host beside the first.
                if self.rng.u8(..8) > 0 {
                    self.hosts.remove(host);
                }
                self.start(&operator, index);
            }
            _ => self.retire(),
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = Counts> {
        self.hosts.iter().map(|host| host.partition.counts())
    }

    fn is_unlucky(&mut self) -> bool {
        self.fault_odds > 0 && self.rng.u32(..self.fault_odds) == 0
    }

    fn start(&mut self, operator: &Operator, index: u32) {
        let checkpoint = &self.logs.entry(log_of(operator, index)).or_default().checkpoint;
        let mut partition =
            Partition::new(operator, index, checkpoint.as_ref().map(|it| &it.bytes[..])).unwrap();
        let in_flight = std::iter::from_fn(|| partition.transmit()).collect();
        self.hosts.push(Host { operator: operator.clone(), index, partition, in_flight });
    }

    fn read(&mut self, at: usize) {
        let host = &mut self.hosts[at];
        let log = &self.logs[&log_of(&host.operator, host.index)];
        for sequence in (host.partition.position() + 1..=log.last).take(self.rng.usize(1..6)) {
            let Some(entry) = log.entries.get(&sequence) else {
                let Host { operator, index, .. } = self.hosts.remove(at);
                return self.start(&operator, index);
            };
            while let Err(UnknownRelease(number)) = host.partition.apply(entry) {
                host.partition.learn(&self.releases[number as usize - 1]).unwrap();
            }
        }
        host.in_flight.extend(std::iter::from_fn(|| host.partition.transmit()));
    }

    fn deliver(&mut self, at: usize) {
        let Some(which) = self.rng.choice(0..self.hosts[at].in_flight.len()) else { return };
        let Transmit { channel, subject, batch, .. } = self.hosts[at].in_flight.remove(which);
        let log = self.map(&subject).filter(|_| !self.is_unlucky());
        if let Some(log) = &log {
            self.append(log, Content::Record(record::Body::Batch(batch)));
        }
        let is_acknowledged = log.is_some() && !self.is_unlucky();
        let host = &mut self.hosts[at];
        if is_acknowledged {
            host.partition.acknowledged(channel);
        } else {
            host.partition.give_back(channel);
            host.partition.drained_below(self.oldest_live);
        }
        host.in_flight.extend(std::iter::from_fn(|| host.partition.transmit()));
    }

    /// The log that the mappings send a subject to.
    fn map(&self, subject: &str) -> Option<String> {
        let (edge, partition) = subject.rsplit_once('.')?.0.rsplit_once('.')?;
        Some(self.mappings.get(&format!("{edge}.*.*"))?.replace("$1.$2", partition))
    }

    fn write(&mut self, at: usize) {
        let is_acknowledged = !self.is_unlucky();
        let host = &mut self.hosts[at];
        let stored = self.stored.entry(host.operator.name.clone()).or_default();
        for (number, written) in host.partition.unstored().take(self.rng.usize(1..20)) {
            if number == stored.len() as u64 + 1 {
                stored.push(written.clone());
            }
        }
        if is_acknowledged {
            host.partition.stored_up_to(End { sequence: 0, number: stored.len() as u64 });
        }
    }

    fn checkpoint(&mut self, at: usize) {
        let host = &mut self.hosts[at];
        let log = self.logs.get_mut(&log_of(&host.operator, host.index)).unwrap();
        if self.rng.u8(..6) == 0
            && log.checkpoint.as_ref().is_none_or(|stored| stored.rank <= host.partition.rank())
        {
            let checkpoint = log.checkpoint.insert(host.partition.checkpoint(self.now).unwrap());
            log.entries.retain(|sequence, _| *sequence > checkpoint.trim);
        }
    }

    /// Believes any one host of a version's partition, as the manager does.
    fn retire(&mut self) {
        let [old, later @ ..] = &self.releases[self.oldest_live as usize - 1..] else { return };
        let has_drained = |host: &Host| {
            let mut twins = self.hosts.iter().filter(|twin| {
                twin.operator.name == host.operator.name
                    && twin.operator.version == host.operator.version
                    && twin.index == host.index
            });
            old.heir(&host.operator).is_none() || twins.any(|twin| twin.partition.has_drained(old.number))
        };
        if !later.is_empty() && self.hosts.iter().all(has_drained) {
            let is_live = |it: &Operator| {
                later
                    .iter()
                    .any(|release| release.operator(&it.name).is_some_and(|own| own.version == it.version))
            };
            self.hosts.retain(|host| is_live(&host.operator));
            old.routes().iter().for_each(|route| drop(self.mappings.remove(&route.from)));
            self.oldest_live += 1;
        }
    }
}

//! A release's partitions on one node, with a clock: they ask for ticks, are held up and are restarted.

use garoa_plan::Release;
use garoa_proto::{Counts, Tick, record};

use crate::{Checkpoint, Content, End, Entry, Epoch, Message, Partition, Time, Transmit, Written};

/// The least time between ticks, as for a real host.
const TICK: Time = 10;

pub struct Live {
    release: Release,
    hosts: Vec<Host>,
    pub now: Time,
    /// Results and dead letters, each once.
    pub stored: Vec<Written>,
    /// The most items that one entry has given on a channel.
    pub largest_batch: u64,
}

struct Host {
    operator: usize,
    index: u32,
    partition: Partition,
    log: Vec<Entry>,
    checkpoint: Option<Checkpoint>,
    held_up_until: Time,
    stored: u64,
}

impl Live {
    pub fn new(text: &str, now: Time) -> Live {
        let release = super::release(text);
        let partitions =
            release.operators.iter().enumerate().flat_map(|(position, operator)| {
                (0..operator.partitions).map(move |index| (position, index))
            });
        let hosts = partitions.map(|(operator, index)| {
            let partition = start(&release, operator, index, None);
            Host {
                operator,
                index,
                partition,
                log: Vec::new(),
                checkpoint: None,
                held_up_until: 0,
                stored: 0,
            }
        });
        Live { hosts: hosts.collect(), release, now, stored: Vec::new(), largest_batch: 0 }
    }

    pub fn release(&self) -> &Release {
        &self.release
    }

    pub fn hosts(&self) -> usize {
        self.hosts.len()
    }

    /// An operator's first partition.
    pub fn host_of(&self, name: &str) -> usize {
        self.hosts.iter().position(|host| self.release.operators[host.operator].name == name).unwrap()
    }

    pub fn partition(&self, name: &str) -> &Partition {
        &self.hosts[self.host_of(name)].partition
    }

    pub fn counts(&self) -> Counts {
        self.hosts.iter().map(|host| host.partition.counts()).sum()
    }

    pub fn publish(&mut self, source: &str, json: &str) {
        let message = Message { payload: json.to_owned().into(), ..Message::default() };
        self.append(self.host_of(source), Content::Messages(vec![message]));
        self.work();
    }

    pub fn append(&mut self, host: usize, content: Content) {
        let log = &mut self.hosts[host].log;
        log.push(Entry {
            sequence: log.len() as u64 + 1,
            epoch: Epoch::default(),
            time: self.now,
            skew: Some(0),
            size: 1,
            content,
        });
    }

    pub fn hold_up(&mut self, host: usize, time: Time) {
        self.hosts[host].held_up_until = self.now + time;
    }

    pub fn save(&mut self, host: usize) {
        let Host { partition, checkpoint, .. } = &mut self.hosts[host];
        *checkpoint = Some(partition.whole_checkpoint(self.now));
    }

    pub fn restart(&mut self, host: usize) {
        let Host { operator, index, partition, checkpoint, .. } = &mut self.hosts[host];
        *partition = start(&self.release, *operator, *index, checkpoint.as_ref());
        self.work();
    }

    pub fn run_until(&mut self, time: Time) {
        loop {
            let resumes = self.hosts.iter().map(|host| host.held_up_until).filter(|it| *it > self.now).min();
            let due = self.hosts.iter().filter_map(|host| host.partition.next_due()).min();
            // Nothing comes of ticks that a route cannot pass on.
            let due = due.map(|due| due.max(self.now + if resumes.is_some() { 50 * TICK } else { TICK }));
            let Some(next) = due.into_iter().chain(resumes).min().filter(|next| *next <= time) else { break };
            self.now = next;
            for host in 0..self.hosts.len() {
                if self.release.operators[self.hosts[host].operator].source().is_some() {
                    self.append(host, Content::Record(record::Body::Tick(Tick {})));
                }
            }
            self.work();
        }
        self.now = self.now.max(time);
    }

    fn work(&mut self) {
        for at in 0..self.hosts.len() {
            while self.hosts[at].held_up_until <= self.now && self.read(at) {}
        }
    }

    /// False if there was nothing to do.
    fn read(&mut self, at: usize) -> bool {
        let Host { partition, log, stored, .. } = &mut self.hosts[at];
        let entry =
            log.get(partition.position() as usize).inspect(|entry| partition.apply(entry).unwrap()).is_some();
        for (number, written) in partition.unstored() {
            if number > *stored {
                *stored = number;
                self.stored.push(written.clone());
            }
        }
        partition.stored_up_to(End { sequence: *stored, number: *stored });
        while let Some(Transmit { channel, reader, partition, batch, .. }) =
            self.hosts[at].partition.transmit()
        {
            self.largest_batch = self.largest_batch.max(batch.end() - batch.first);
            self.append(
                self.host_of(&reader) + partition as usize,
                Content::Record(record::Body::Batch(batch)),
            );
            self.hosts[at].partition.acknowledged(channel);
        }
        let ticks = !entry && self.hosts[at].partition.needs_tick(self.now);
        if ticks {
            self.append(at, Content::Record(record::Body::Tick(Tick {})));
        }
        entry || ticks
    }

    /// The payloads of the results.
    pub fn results(&self) -> Vec<String> {
        let results = self.stored.iter().filter(|written| written.reason.is_none());
        results.map(|written| String::from_utf8_lossy(&written.payload).into_owned()).collect()
    }

    pub fn reasons(&self) -> Vec<&str> {
        self.stored.iter().filter_map(|written| written.reason.as_deref()).collect()
    }
}

fn start(release: &Release, operator: usize, index: u32, checkpoint: Option<&Checkpoint>) -> Partition {
    let mut partition = Partition::new(&release.pipeline, &release.operators[operator], index);
    partition.learn(release).unwrap();
    checkpoint
        .iter()
        .for_each(|checkpoint| partition.restore(crate::Saved::read(&checkpoint.bytes).unwrap()).unwrap());
    partition
}

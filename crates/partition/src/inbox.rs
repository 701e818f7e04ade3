//! The receiving end of channels: drops copies, counts markers and holds new tuples back.
//!
//! Each origin has a gate for each release in which it reaches this operator. Only its oldest gate
//! is open. That one closes when the origin's marker has come by every channel, and then whatever
//! waited at the next goes through. So an origin's new tuples never overtake its old ones.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use garoa_proto::{Batch, Counts, Item, item};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::wiring::Wiring;

/// Past this, origins are asked to slow down.
const HELD_BYTES: usize = 32 << 20;

/// A producing operator and its partition.
pub(crate) type Producer = (String, u32);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Inbox {
    channels: BTreeMap<(u32, Producer), Expected>,
    /// By origin, oldest first. An origin without gates has no entry.
    gates: BTreeMap<String, VecDeque<Gate>>,
    held_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Expected {
    generation: u32,
    number: u64,
}

#[derive(Serialize, Deserialize)]
struct Gate {
    release: u32,
    channels: usize,
    markers: BTreeSet<Producer>,
    progress: BTreeMap<Producer, Time>,
    held: VecDeque<(Producer, Item)>,
}

impl Inbox {
    pub fn add_gates(&mut self, wiring: &Wiring) {
        for (origin, &channels) in &wiring.channels {
            self.gates.entry(origin.clone()).or_default().push_back(Gate {
                release: wiring.release,
                channels,
                markers: BTreeSet::new(),
                progress: BTreeMap::new(),
                held: VecDeque::new(),
            });
        }
    }

    /// Leaves in the batch only what has not come before.
    pub fn drop_copies(&mut self, batch: &mut Batch, counts: &mut Counts) {
        let mut copies = u64::MAX;
        if self.oldest_release().is_some_and(|oldest| oldest <= batch.release) {
            let channel = (batch.release, (batch.operator.clone(), batch.partition));
            let new = Expected { generation: batch.generation, number: 0 };
            let expected = self.channels.entry(channel).or_insert(new);
            if batch.generation >= expected.generation {
                if batch.generation > expected.generation || batch.first > expected.number {
                    counts.storage_losses += 1;
                    *expected = Expected { generation: batch.generation, number: batch.first };
                }
                copies = expected.number - batch.first;
                let end = batch.first.saturating_add(batch.items.iter().map(Item::numbers).sum());
                expected.number = expected.number.max(end);
            }
        }
        batch.items.retain_mut(|item| {
            let dropped = copies.min(item.numbers());
            copies -= dropped;
            counts.repeated += dropped.min(tuples_in(item));
            if let Some(item::Body::Tuples(run)) = &mut item.body {
                run.tuples.drain(..dropped as usize);
                return !run.tuples.is_empty();
            }
            dropped == 0
        });
    }

    /// Queues an item at its gate. False if that has closed.
    pub fn queue(&mut self, release: u32, producer: &Producer, item: Item) -> bool {
        let gates = self.gates.get_mut(&item.origin);
        let Some(gate) = gates.and_then(|gates| gates.iter_mut().find(|gate| gate.release == release)) else {
            return false;
        };
        self.held_bytes += item.encoded_len();
        gate.held.push_back((producer.clone(), item));
        true
    }

    /// The next item at the origin's open gate, with its release.
    pub fn admit(&mut self, origin: &str) -> Option<(u32, Producer, Item)> {
        let gate = self.gates.get_mut(origin)?.front_mut()?;
        let (producer, item) = gate.held.pop_front()?;
        self.held_bytes -= item.encoded_len();
        Some((gate.release, producer, item))
    }

    /// Notes a marker at the origin's open gate. True if that closes it.
    pub fn mark(&mut self, origin: &str, producer: Producer) -> bool {
        let Some(gates) = self.gates.get_mut(origin) else { return false };
        gates[0].markers.insert(producer);
        // A marker is the last thing on its channel, so nothing waits behind the last marker.
        let closes = gates[0].markers.len() >= gates[0].channels && gates[0].held.is_empty();
        if closes && gates.pop_front().is_some() && gates.is_empty() {
            self.gates.remove(origin);
        }
        let oldest = self.oldest_release();
        self.channels.retain(|(release, _), _| oldest.is_some_and(|oldest| oldest <= *release));
        closes
    }

    /// Notes progress at the origin's open gate, and gives the time that every open channel has reached.
    pub fn progress(&mut self, origin: &str, producer: Producer, time: Time) -> Option<Time> {
        self.gates.get_mut(origin)?[0].progress.insert(producer, time);
        let reached = |gate: &Gate| {
            gate.progress.values().min().copied().filter(|_| gate.progress.len() >= gate.channels)
        };
        // `None` is the least, so one silent channel holds the rest.
        self.gates.values().map(|gates| reached(&gates[0])).min()?
    }

    /// Each origin with the release of its open gate.
    pub fn open(&self) -> impl Iterator<Item = (&str, u32)> {
        self.gates.iter().map(|(origin, gates)| (origin.as_str(), gates[0].release))
    }

    pub fn oldest_release(&self) -> Option<u32> {
        self.open().map(|(_, release)| release).min()
    }

    /// If too much is held back: each origin with the first release that has to wait.
    pub fn crowding(&self) -> impl Iterator<Item = (&str, u32)> {
        let waiting = self.gates.iter().filter(|_| self.held_bytes > HELD_BYTES);
        waiting.filter_map(|(origin, gates)| Some((origin.as_str(), gates.get(1)?.release)))
    }

    pub fn waiting(&self) -> u64 {
        self.gates.values().flatten().flat_map(|gate| &gate.held).map(|(_, item)| tuples_in(item)).sum()
    }
}

/// What an item adds to the counts. Markers and progress add nothing.
pub(crate) fn tuples_in(item: &Item) -> u64 {
    match item.body {
        Some(item::Body::Tuples(_) | item::Body::Letter(_)) => item.numbers(),
        _ => 0,
    }
}

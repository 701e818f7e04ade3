//! The sending end of channels: numbers what goes out, and keeps it until it is acknowledged.

use std::collections::{BTreeMap, VecDeque};

use garoa_plan::{NodeId, NodeIdRef, ReleaseNo, subject};
use garoa_proto::{Batch, Hop, Item, OriginRef, Tuple, Tuples, item};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::numbering::tuples_in;
use crate::output::Rows;
use crate::stalls::Wait;
use crate::wiring::Wiring;

/// A batch is cut at the first item boundary past this, and a run of tuples at a quarter of it.
const BATCH_BYTES: usize = 256 << 10;
/// One batch at a time, each with its sync, bounds what a source takes in bulk. It never moves, so its batches cross no link.
const SOURCE_BATCH_BYTES: usize = 4 * BATCH_BYTES;

/// From this partition to one partition of a reader on its node, within one release. Or from an outlet to one
/// of its targets, through all releases, since the inlet there may move tuples from one to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Channel {
    Edge {
        release: ReleaseNo,
        reader: usize,
        partition: u32,
    },
    Link {
        target: usize,
    },
    /// From an inlet to its node's late backlog, with the numbers that the batches came with.
    LateBacklog,
}

impl Channel {
    /// Whether it belongs to a release before this one.
    pub fn is_before(self, oldest: ReleaseNo) -> bool {
        matches!(self, Channel::Edge { release, .. } if release < oldest)
    }
}

/// A batch to publish. Its channel sends nothing more until it is acknowledged or given back.
#[derive(Debug)]
pub struct Transmit {
    pub channel: Channel,
    pub reader: String,
    pub partition: u32,
    /// The node that has the subject, if it is not this partition's own.
    pub node: Option<NodeId>,
    pub subject: String,
    pub batch: Batch,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outbox {
    /// What the partition makes now is numbered in this one.
    #[serde(default)]
    pub epoch: u64,
    queues: BTreeMap<Channel, Queue>,
    bytes: usize,
    /// Everything of an earlier release is known to have arrived.
    #[serde(rename = "drained_below")]
    drained_before: ReleaseNo,
    /// The nodes that an outlet has sent to, and which it sends to now. Until it has one, its output waits.
    targets: Vec<NodeId>,
    target: usize,
    #[serde(rename = "backlog")]
    late_backlog: VecDeque<Batch>,
    #[serde(skip)]
    is_late_in_flight: bool,
    /// Where a batch for a link is cut, if the host has said.
    #[serde(skip)]
    pub link_batch_bytes: Option<usize>,
    /// An outlet that has given output up holds less than this until some is acknowledged. Its checkpoints would
    /// otherwise fill the room that it has made.
    #[serde(skip)]
    pub lower_limit: Option<usize>,
    #[serde(skip)]
    pub rows: Rows,
    /// The partition's own dead letters, of late.
    #[serde(default)]
    pub asides: garoa_proto::Asides,
}

#[derive(Serialize, Deserialize)]
struct Queue {
    reader: String,
    partition: u32,
    /// Less the kind of record.
    subject: String,
    /// The number of the first item.
    first: u64,
    items: VecDeque<Queued>,
    /// How many of the items are in flight. After a take-over, none are.
    #[serde(skip)]
    in_flight: usize,
    /// How many of them were queued before a key was last forgotten.
    #[serde(default)]
    owed: usize,
}

#[derive(Serialize, Deserialize)]
struct Queued {
    release: ReleaseNo,
    /// That release's, on a link.
    #[serde(default)]
    digest: u64,
    #[serde(default)]
    epoch: u64,
    item: Item,
    size: usize,
    /// How many numbers just before it have been given up.
    #[serde(default)]
    gap: u64,
}

impl Outbox {
    /// For one that has had no epoch: what it holds is of this one too.
    pub fn begin_in(&mut self, epoch: u64) {
        self.epoch = epoch;
        self.queues.values_mut().flat_map(|queue| &mut queue.items).for_each(|queued| queued.epoch = epoch);
    }

    fn queue(&mut self, wiring: &Wiring, reader: usize, partition: u32) -> Option<&mut Queue> {
        let to = &wiring.readers[reader];
        let channel = match to.is_inlet {
            true => Channel::Link { target: self.target },
            false => Channel::Edge { release: wiring.release, reader, partition },
        };
        // A restart passes through releases whose routes are gone.
        if channel.is_before(self.drained_before) {
            return None;
        }
        Some(self.queues.entry(channel).or_insert_with(|| Queue {
            reader: to.name.clone(),
            partition,
            subject: format!("{}.{partition}", to.subject),
            first: 0,
            items: VecDeque::new(),
            in_flight: 0,
            owed: 0,
        }))
    }

    pub fn push(
        &mut self,
        wiring: &Wiring,
        reader: usize,
        partition: u32,
        origin: &OriginRef,
        body: item::Body,
    ) {
        self.push_under(wiring.release, wiring, reader, partition, origin, body);
    }

    /// Only a link takes a release other than the wiring's.
    pub fn push_under(
        &mut self,
        release: ReleaseNo,
        wiring: &Wiring,
        reader: usize,
        partition: u32,
        origin: &OriginRef,
        body: item::Body,
    ) {
        let epoch = self.epoch;
        let Some(queue) = self.queue(wiring, reader, partition) else { return };
        let item = Item { origin: origin.to_string(), body: Some(body) };
        let size = item.encoded_len();
        let is_known = release == wiring.release && wiring.readers[reader].is_inlet;
        let digest = if is_known { wiring.digest } else { 0 };
        queue.items.push_back(Queued { release, digest, epoch, item, size, gap: 0 });
        self.bytes += size;
    }

    /// Adds a tuple, to the run at the end of the queue if it belongs there.
    pub fn push_tuple(
        &mut self,
        wiring: &Wiring,
        reader: usize,
        partition: u32,
        origin: &OriginRef,
        path: &[Hop],
        tuple: Tuple,
    ) {
        let now = (wiring.release, self.epoch);
        let Some(queue) = self.queue(wiring, reader, partition) else { return };
        let unsent = queue.items.len() > queue.in_flight;
        match queue.items.back_mut().filter(|last| unsent && (last.release, last.epoch) == now) {
            Some(Queued {
                item: Item { origin: last, body: Some(item::Body::Tuples(run)) }, size, ..
            }) if *size < BATCH_BYTES / 4 && last == origin.as_str() && run.path == path => {
                let added = tuple.encoded_len();
                run.tuples.push(tuple);
                *size += added;
                self.bytes += added;
            }
            _ => {
                let run = Tuples { path: path.to_vec(), tuples: vec![tuple] };
                self.push(wiring, reader, partition, origin, item::Body::Tuples(run));
            }
        }
    }

    pub fn push_late_backlog(&mut self, batch: Batch) {
        self.bytes += batch.encoded_len();
        self.late_backlog.push_back(batch);
    }

    pub fn transmit_late_backlog(&mut self, pipeline: &str) -> Option<Transmit> {
        let batch = self.late_backlog.front().filter(|_| !self.is_late_in_flight)?.clone();
        self.is_late_in_flight = true;
        let subject =
            subject::late_backlog(pipeline, if batch.items.is_empty() { "bookmark" } else { "data" });
        Some(Transmit {
            channel: Channel::LateBacklog,
            reader: String::new(),
            partition: 0,
            node: None,
            subject,
            batch,
        })
    }

    pub fn target(&self) -> Option<&NodeIdRef> {
        self.targets.get(self.target).map(AsRef::as_ref)
    }

    /// What is already queued stays with its target, which may have stored it.
    pub fn set_target(&mut self, node: &NodeIdRef) {
        self.target = self.targets.iter().position(|known| known == node).unwrap_or_else(|| {
            self.targets.push(node.to_owned());
            self.targets.len() - 1
        });
    }

    /// Whatever is ready on some idle channel, under the header of `batch`. Markers travel apart from data.
    pub fn transmit(&mut self, is_source: bool, batch: impl FnOnce() -> Batch) -> Option<Transmit> {
        let (channel, queue, node) = self.queues.iter_mut().find_map(|(&channel, queue)| {
            let node = match channel {
                _ if queue.in_flight > 0 || queue.items.is_empty() => return None,
                Channel::Link { target } => Some(self.targets.get(target)?.clone()),
                _ => None,
            };
            Some((channel, queue, node))
        })?;
        let kind = |queued: &Queued| (queued.release, queued.epoch, queued.item.is_marker());
        let (release, epoch, is_marker) = kind(&queue.items[0]);
        let mut items = Vec::new();
        let usual = if is_source { SOURCE_BATCH_BYTES } else { BATCH_BYTES };
        let (mut bytes, most) = (0, node.as_ref().and(self.link_batch_bytes).unwrap_or(usual));
        for queued in &queue.items {
            if bytes >= most
                || kind(queued) != (release, epoch, is_marker)
                || (queued.gap > 0 && !items.is_empty())
            {
                break;
            }
            bytes += queued.size;
            items.push(queued.item.clone());
        }
        queue.in_flight = items.len();
        let Queued { gap: given_up, digest, .. } = queue.items[0];
        Some(Transmit {
            channel,
            reader: queue.reader.clone(),
            partition: queue.partition,
            node,
            subject: format!("{}.{}", queue.subject, if is_marker { "marker" } else { "data" }),
            batch: Batch {
                release: release.0,
                digest,
                epoch: Some(epoch),
                first: queue.first + given_up,
                given_up,
                items,
                ..batch()
            },
        })
    }

    pub fn acknowledged(&mut self, channel: Channel) {
        self.lower_limit = None;
        if channel == Channel::LateBacklog && std::mem::take(&mut self.is_late_in_flight) {
            self.bytes -= self.late_backlog.pop_front().map_or(0, |batch| batch.encoded_len());
        }
        let Some(queue) = self.queues.get_mut(&channel) else { return };
        queue.owed = queue.owed.saturating_sub(queue.in_flight);
        for Queued { item, size, gap, .. } in queue.items.drain(..std::mem::take(&mut queue.in_flight)) {
            queue.first += gap + item.numbers();
            self.bytes -= size;
        }
    }

    pub fn give_back(&mut self, channel: Channel) {
        self.is_late_in_flight &= channel != Channel::LateBacklog;
        if let Some(queue) = self.queues.get_mut(&channel) {
            queue.in_flight = 0;
        }
    }

    /// Drops an outlet's output that is not in flight, and says how many tuples that was. Their numbers are skipped,
    /// so that a restart gives the rest the same ones. What an upgrade needs stays.
    pub fn give_up_oldest(&mut self) -> u64 {
        let mut tuples = 0;
        for Queue { items, in_flight, owed, .. } in self.queues.values_mut() {
            let mut at = *in_flight;
            // The last stays, to carry the gap.
            while at + 1 < items.len() {
                if matches!(items[at].item.body, Some(item::Body::Marker(_) | item::Body::Follows(_))) {
                    at += 1;
                } else if let Some(Queued { item, size, gap, .. }) = items.remove(at) {
                    items[at].gap += gap + item.numbers();
                    *owed -= usize::from(at < *owed);
                    (self.bytes, tuples) = (self.bytes - size, tuples + tuples_in(&item));
                }
            }
        }
        self.lower_limit = Some(self.bytes + BATCH_BYTES);
        tuples
    }

    pub fn give_back_all(&mut self) {
        self.is_late_in_flight = false;
        self.queues.values_mut().for_each(|queue| queue.in_flight = 0);
    }

    pub fn drained_before(&mut self, release: ReleaseNo) {
        self.drained_before = self.drained_before.max(release);
        for (_, queue) in self.queues.extract_if(.., |channel, _| channel.is_before(release)) {
            self.bytes -= queue.items.iter().map(|queued| queued.size).sum::<usize>();
        }
    }

    /// Frees the channels of releases under which nothing more will be sent.
    pub fn close_before(&mut self, release: ReleaseNo) {
        self.queues.retain(|channel, queue| !channel.is_before(release) || !queue.items.is_empty());
    }

    /// The oldest release of which it has something to send for the origins that `matter`, or for the late backlog.
    pub fn oldest(&self, matters: impl Fn(&OriginRef) -> bool) -> Option<ReleaseNo> {
        let queued =
            self.queues.values().flat_map(|queue| &queue.items).filter(|it| matters(it.item.origin()));
        queued.map(|it| it.release).chain(self.late_backlog.iter().map(|batch| batch.release())).min()
    }

    /// It [`owes`](Self::owes) until all that is queued now has been acknowledged.
    pub fn owe_all(&mut self) {
        self.queues.values_mut().for_each(|queue| queue.owed = queue.items.len());
    }

    pub fn owes(&self) -> bool {
        self.queues.values().any(|queue| queue.owed > 0)
    }

    pub fn waits(&self) -> impl Iterator<Item = (Wait, u64)> {
        let busy = self.queues.iter().filter(|(_, queue)| !queue.items.is_empty());
        let wait = |(channel, queue): (&Channel, &Queue)| match channel {
            Channel::Link { target } => (Wait::Link(self.targets.get(*target).cloned()), queue.first),
            _ => (Wait::Log(queue.reader.clone()), queue.first),
        };
        busy.map(wait)
            .chain(self.late_backlog.front().map(|batch| (Wait::Log("the backlog".into()), batch.first)))
    }

    /// The tuples that an outlet has yet to deliver.
    pub fn waiting_on_links(&self) -> u64 {
        let links = self.queues.range(Channel::Link { target: 0 }..);
        links.flat_map(|(_, queue)| &queue.items).map(|queued| tuples_in(&queued.item)).sum()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

//! The sending end of channels: numbers what goes out, and keeps it until it is acknowledged.

use std::collections::{BTreeMap, VecDeque};

use garoa_proto::{Batch, Hop, Item, Tuple, Tuples, item};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::wiring::Wiring;

/// A batch is cut at the first item boundary past this, and a run of tuples at a quarter of it.
const BATCH_BYTES: usize = 256 << 10;

/// From this partition to one partition of one reader, within one release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Channel {
    pub release: u32,
    pub(crate) reader: usize,
    pub partition: u32,
}

/// A batch to publish. Its channel sends nothing more until it is acknowledged or given back.
#[derive(Debug)]
pub struct Transmit {
    pub channel: Channel,
    pub reader: String,
    pub subject: String,
    pub batch: Batch,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outbox {
    queues: BTreeMap<Channel, Queue>,
    bytes: usize,
    /// Everything of an earlier release is known to have arrived.
    drained_below: u32,
}

#[derive(Serialize, Deserialize)]
struct Queue {
    reader: String,
    /// Less the kind of record.
    subject: String,
    /// The number of the first item.
    first: u64,
    /// With their sizes.
    items: VecDeque<(Item, usize)>,
    /// How many of the items are in flight. After a take-over, none are.
    #[serde(skip)]
    in_flight: usize,
}

impl Outbox {
    fn queue(&mut self, wiring: &Wiring, reader: usize, partition: u32) -> Option<&mut Queue> {
        // A replay passes through releases whose routes are gone.
        if wiring.release < self.drained_below {
            return None;
        }
        Some(self.queues.entry(Channel { release: wiring.release, reader, partition }).or_insert_with(|| {
            Queue {
                reader: wiring.readers[reader].name.clone(),
                subject: format!("{}.{partition}", wiring.readers[reader].subject),
                first: 0,
                items: VecDeque::new(),
                in_flight: 0,
            }
        }))
    }

    pub fn push(&mut self, wiring: &Wiring, reader: usize, partition: u32, origin: &str, body: item::Body) {
        let Some(queue) = self.queue(wiring, reader, partition) else { return };
        let item = Item { origin: origin.to_owned(), body: Some(body) };
        let size = item.encoded_len();
        queue.items.push_back((item, size));
        self.bytes += size;
    }

    /// Adds a tuple, to the run at the end of the queue if it belongs there.
    pub fn push_tuple(
        &mut self,
        wiring: &Wiring,
        reader: usize,
        partition: u32,
        origin: &str,
        path: &[Hop],
        tuple: Tuple,
    ) {
        let Some(queue) = self.queue(wiring, reader, partition) else { return };
        let unsent = queue.items.len() > queue.in_flight;
        match queue.items.back_mut() {
            Some((Item { origin: last, body: Some(item::Body::Tuples(run)) }, size))
                if unsent && *size < BATCH_BYTES / 4 && last == origin && run.path == path =>
            {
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

    /// Whatever is ready on some idle channel, under the header of `batch`. A marker travels alone.
    pub fn transmit(&mut self, batch: impl FnOnce() -> Batch) -> Option<Transmit> {
        let ready = |queue: &Queue| queue.in_flight == 0 && !queue.items.is_empty();
        let (&channel, queue) = self.queues.iter_mut().find(|(_, queue)| ready(queue))?;
        let is_marker = queue.items[0].0.is_marker();
        let mut items = Vec::new();
        let mut bytes = 0;
        for (item, size) in &queue.items {
            if bytes >= BATCH_BYTES || item.is_marker() != is_marker {
                break;
            }
            bytes += size;
            items.push(item.clone());
        }
        queue.in_flight = items.len();
        Some(Transmit {
            channel,
            reader: queue.reader.clone(),
            subject: format!("{}.{}", queue.subject, if is_marker { "marker" } else { "data" }),
            batch: Batch { release: channel.release, first: queue.first, items, ..batch() },
        })
    }

    pub fn acknowledged(&mut self, channel: Channel) {
        let Some(queue) = self.queues.get_mut(&channel) else { return };
        for (item, size) in queue.items.drain(..std::mem::take(&mut queue.in_flight)) {
            queue.first += item.numbers();
            self.bytes -= size;
        }
    }

    pub fn give_back(&mut self, channel: Channel) {
        if let Some(queue) = self.queues.get_mut(&channel) {
            queue.in_flight = 0;
        }
    }

    pub fn give_back_all(&mut self) {
        self.queues.values_mut().for_each(|queue| queue.in_flight = 0);
    }

    pub fn drained_below(&mut self, release: u32) {
        self.drained_below = self.drained_below.max(release);
        self.queues.retain(|channel, _| channel.release >= release);
        self.bytes = self.queues.values().flat_map(|queue| &queue.items).map(|(_, size)| size).sum();
    }

    /// Frees the channels of releases under which nothing more will be sent.
    pub fn close_below(&mut self, release: u32) {
        self.queues.retain(|channel, queue| channel.release >= release || !queue.items.is_empty());
    }

    pub fn holds_any_up_to(&self, release: u32) -> bool {
        self.queues.iter().any(|(channel, queue)| channel.release <= release && !queue.items.is_empty())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

//! The state machine as its host sees it.

mod apply;
mod by_hand;
mod forget;
mod frontier;
mod inspect;
mod link;
mod loss;
mod problems;
mod releases;
mod resent;
mod saving;
mod tables;
mod take_over;
mod time;

use std::collections::BTreeMap;
use std::time::Duration;

use garoa_plan::{NodeId, NodeIdRef, Operator, ReleaseNo};
use garoa_proto::{Batch, Counts, Cursor};

pub(crate) use by_hand::{Handed, Route};
pub use forget::Forgetting;
pub use inspect::KeyView;
pub use resent::partition_for;
pub use take_over::{Lost, Storage, TakenOver};
pub use time::SourceAt;

use crate::checkpoint::State;
use crate::rule::Keys;
use crate::stalls::{Wait, Waits};
use crate::wiring::{Wiring, Wirings};
use crate::{Channel, End, Fault, History, Time, Transmit, Written};

/// With this much output unacknowledged, a partition stops reading, and its own log fills in turn.
const OUTPUT_BYTES: usize = 4 << 20;

pub struct Partition {
    /// The version that the host runs. Other versions of its lineage are run as their releases say.
    operator: Operator,
    index: u32,
    history: History,
    pipeline: String,
    wirings: Wirings,
    draft: Option<releases::Draft>,
    state: State,
    keys: Keys,
    saves: saving::Saves,
}

/// The entry was not applied: [`Partition::learn`] this release, and apply it again.
#[derive(Debug, PartialEq, Eq)]
pub struct UnknownRelease(pub ReleaseNo);

impl Partition {
    /// A partition at the start of its log.
    pub fn new(pipeline: &str, operator: &Operator, index: u32) -> Partition {
        Partition {
            operator: operator.clone(),
            index,
            pipeline: pipeline.to_owned(),
            wirings: BTreeMap::new(),
            draft: None,
            history: History::default(),
            state: State { horizon: operator.lineage_since - 1, ..State::default() },
            keys: Keys::default(),
            saves: Default::default(),
        }
    }

    pub fn operator(&self) -> &Operator {
        &self.operator
    }

    pub fn index(&self) -> u32 {
        self.index
    }

    pub(crate) fn batch_gap(&self) -> Option<Duration> {
        wiring(&self.wirings, Some(self.state.horizon))?.batch_gap
    }

    /// Tries the host's own version on copies of some of the state that it is to inherit.
    pub fn rehearse(&self) -> Result<(), Fault> {
        self.keys.rehearse(self.operator.version).map_err(|cause| Fault::of(&self.operator, cause))
    }

    /// The last entry applied.
    pub fn position(&self) -> u64 {
        self.state.trail.position
    }

    /// Orders this partition among checkpoints: its generation, then its position.
    pub fn rank(&self) -> (u32, u64) {
        (self.state.generation, self.position())
    }

    /// Back-pressure: while this holds, apply nothing.
    pub fn is_backed_up(&self) -> bool {
        let State { outbox, writer, .. } = &self.state;
        outbox.bytes() + writer.bytes() >= outbox.lower_limit.unwrap_or(OUTPUT_BYTES)
    }

    /// The next batch to publish, which needs the name of this node if it goes to an inlet. Answer it with [`Self::acknowledged`] or [`Self::give_back`].
    pub fn transmit(&mut self) -> Option<Transmit> {
        let (operator, partition, generation) = (&self.operator.name, self.index, self.state.generation);
        let log_id = self.operator.outlet().and(self.state.log_id).unwrap_or(0);
        let header =
            || Batch { operator: operator.clone(), partition, generation, log_id, ..Batch::default() };
        let outbox = &mut self.state.outbox;
        outbox
            .transmit(self.operator.source().is_some(), header)
            .or_else(|| outbox.transmit_late_backlog(&self.pipeline))
    }

    /// For an outlet: about how large its next batches are to be.
    pub fn cut_link_batches_at(&mut self, bytes: usize) {
        self.state.outbox.link_batch_bytes = Some(bytes);
    }

    pub fn acknowledged(&mut self, channel: Channel) {
        self.state.outbox.acknowledged(channel);
        self.state.outbox.close_before(self.oldest_release());
    }

    /// The batch may or may not have been stored, and will be sent again.
    pub fn give_back(&mut self, channel: Channel) {
        self.state.outbox.give_back(channel);
    }

    /// The manager has seen all releases before this one drain, so their routes may be gone.
    pub fn drained_before(&mut self, release: ReleaseNo) {
        self.state.outbox.drained_before(release);
    }

    /// The results or dead letters to store next, with their numbers.
    pub fn unstored(&self) -> impl Iterator<Item = (u64, &Written)> {
        self.state.writer.unstored()
    }

    pub fn stored(&self) -> End {
        self.state.writer.stored
    }

    pub fn stored_up_to(&mut self, end: End) {
        self.state.writer.stored_up_to(end);
    }

    /// The oldest release under which something may still come.
    pub fn oldest_release(&self) -> ReleaseNo {
        self.state.oldest_release()
    }

    /// For the inlet of a broadcast: how far each node's has been fetched.
    pub fn cursors(&self) -> BTreeMap<NodeId, Cursor> {
        self.state.senders.cursors()
    }

    /// The sequence of one node's, once all that came from there has gone on.
    pub(crate) fn passed_on(&self, node: &NodeIdRef) -> u64 {
        let is_through = self.is_broadcast_inlet() && self.state.outbox.bytes() == 0;
        self.cursors().get(node).filter(|_| is_through).map_or(0, |cursor| cursor.sequence)
    }

    pub fn state_bytes(&self) -> usize {
        self.keys.bytes()
    }

    pub fn counts(&self) -> Counts {
        let State { counts, inbox, arrivals, outbox, writer, senders, .. } = &self.state;
        let undelivered = outbox.waiting_on_links().min(counts.processed);
        Counts {
            received: counts.received + senders.early.tuples,
            processed: counts.processed + writer.processed() - undelivered,
            emitted: counts.emitted + writer.processed() - undelivered,
            waiting: inbox.waiting()
                + self.keys.holds().count()
                + arrivals.clocks.waiting()
                + writer.waiting()
                + senders.early.tuples
                + undelivered,
            ..*counts
        }
    }

    pub(crate) fn waits(&self) -> Waits {
        let State { inbox, outbox, writer, .. } = &self.state;
        let stream = (writer.waiting() > 0).then_some((Wait::Stream, writer.stored.number));
        let live = self.wirings.range(..=self.state.horizon).filter_map(|(_, it)| it.as_ref());
        let table = live
            .filter_map(|it| tables::awaited(it, &self.keys, inbox))
            .next()
            .filter(|_| inbox.waiting() > 0);
        // Tuples that were put off, or that wait for a table, wait for no marker.
        let markers = inbox.waits().filter(|_| self.state.put_off.is_empty() && table.is_none());
        let table = table.map(|input| (Wait::Table(input.stream.clone()), 0));
        outbox
            .waits()
            .chain(stream)
            .chain(table)
            .chain(markers)
            .chain(self.state.senders.early.wait())
            .collect()
    }

    /// Whether all is sent and saved, and no timer is set.
    pub(crate) fn is_settled(&self) -> bool {
        let has_timers = || [""].into_iter().chain(self.remote_clocks()).any(|it| self.due_by(it).is_some());
        self.state.trail.is_saved() && !self.needs_tick(Time::MAX) && self.waits().is_empty() && !has_timers()
    }

    /// When a source's oldest input is too old, by its node's elapsed time.
    pub(crate) fn next_expiry(&self) -> Option<Time> {
        self.state.trail.next_expiry()
    }
}

fn wiring(wirings: &Wirings, release: Option<ReleaseNo>) -> Option<&Wiring> {
    wirings.get(&release?)?.as_ref()
}

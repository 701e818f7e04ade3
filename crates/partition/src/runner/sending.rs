//! When a partition's batches leave, and how large they are.
//!
//! A node may have a release before the node above does: a fog can be behind, and a cloud can go back to an older store.
//! What it has for that node then waits in its own buffer, since an inlet has little room for what comes early.

use std::collections::BTreeMap;
use std::time::Duration;

use garoa_clock::{Backoff, Spacing};
use garoa_link::BatchSize;
use garoa_plan::{Layer, NodeId, NodeIdRef, Operator, Release, ReleaseNo, subject};
use garoa_proto::{Batch, item};

use super::Effect;
use crate::{Channel, Partition, Time};

/// A batch costs every partition that it passes about as much with one event as with a hundred. Sent as fast as
/// they can go, the batches of a long pipeline take all the CPU, and then queue for it at every hop.
const GAP_FOR_EACH_PARTITION: Duration = Duration::from_micros(500);
const LONGEST_GAP: Duration = Duration::from_millis(50);
/// One with this many events is worth its cost, and a backlog must not be held up.
const FULL_BATCH: usize = 256;
/// Of a device's batches while a rule is away. Each then also crosses the link, which costs more than a light rule does.
const AWAY_INTERVAL: Duration = Duration::from_millis(25);
const AWAY_FOR: Time = 3000;
const ASK_ABOVE_AGAIN: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(200));

pub(super) struct Sending {
    home: NodeId,
    /// For an outlet that sends up.
    size: BatchSize,
    /// The newest release that each node above is known to have.
    above: BTreeMap<NodeId, ReleaseNo>,
    /// How often each channel has asked that since it last sent.
    asked: BTreeMap<Channel, u32>,
    /// For a source on a device, whose senders may each wait for their answers and so get no pause from the intake.
    spacings: BTreeMap<(String, u32), Spacing>,
    away_until: Time,
}

impl Sending {
    pub fn new(home: &NodeIdRef) -> Sending {
        let (size, above, asked, spacings) = Default::default();
        Sending { home: home.to_owned(), size, above, asked, spacings, away_until: Time::MIN }
    }

    pub fn note_away(&mut self, now: Time) {
        self.away_until = now + AWAY_FOR;
    }

    pub fn poll(&mut self, partition: &mut Partition, now: Time, effects: &mut Vec<Effect>) {
        if partition.operator().is_offline_buffer() {
            partition.cut_link_batches_at(self.size.bytes());
        }
        while let Some(mut transmit) = partition.transmit() {
            let (channel, batch) = (transmit.channel, &mut transmit.batch);
            if transmit.node.is_some() {
                batch.node = self.home.to_string();
            }
            if let Some(node) = transmit.node.as_ref().filter(|node| **node != self.home) {
                if self.above.get(node).is_none_or(|known| *known < batch.newest_release()) {
                    let asked = self.asked.entry(channel).or_default();
                    let pause = asked.checked_sub(1).map_or(Duration::ZERO, |it| ASK_ABOVE_AGAIN.pause(it));
                    *asked = asked.saturating_add(1);
                    effects.push(Effect::AskAbove { channel, node: node.clone(), pause });
                    continue;
                }
                self.asked.remove(&channel);
                transmit.subject = subject::sent_by(&self.home, &transmit.subject);
            }
            let (operator, mut gap) = (partition.operator(), partition.batch_gap());
            if operator.source().is_some() && operator.layer == Layer::Device {
                let reader = (transmit.reader.clone(), transmit.partition);
                let spacing = self.spacings.entry(reader).or_insert(Spacing::ON_A_DEVICE);
                spacing.interval =
                    if now < self.away_until { AWAY_INTERVAL } else { Spacing::ON_A_DEVICE.interval };
                gap = gap.max(Some(spacing.after(Duration::from_millis(now.unsigned_abs()))));
            }
            // Timers are no finer than that.
            let gap = gap.filter(|gap| *gap > Duration::from_millis(1) && is_light(&transmit.batch));
            effects.push(Effect::Send(transmit, gap));
        }
    }

    pub fn sent(&mut self, partition: &mut Partition, channel: Channel, crossed: Option<(usize, Duration)>) {
        partition.acknowledged(channel);
        self.size = crossed.map_or(self.size, |(bytes, took)| self.size.after(bytes, took));
    }

    pub fn not_sent(&mut self, partition: &mut Partition, channel: Channel, oldest_live: ReleaseNo) {
        partition.give_back(channel);
        partition.drained_before(oldest_live);
        if matches!(channel, Channel::Link { .. }) {
            self.size = self.size.after_failure();
            // It may come back with an older store.
            self.above.clear();
        }
    }

    pub fn above_has(
        &mut self,
        partition: &mut Partition,
        channel: Channel,
        node: NodeId,
        has: Option<ReleaseNo>,
    ) {
        partition.give_back(channel);
        self.above.insert(node, has.unwrap_or(ReleaseNo::NONE));
    }
}

/// The least time between an operator's batches. An event that follows a pause leaves at once.
pub(crate) fn batch_gap(release: &Release, operator: &Operator) -> Option<Duration> {
    operator.source()?;
    let downstream = release.downstream(&operator.name).into_iter().filter(|it| !it.takes_letters());
    let partitions: u32 = downstream.filter(|it| it.layer == operator.layer).map(|it| it.partitions).sum();
    Some(LONGEST_GAP.min(GAP_FOR_EACH_PARTITION * partitions))
}

/// Whether the next batch can wait.
fn is_light(batch: &Batch) -> bool {
    let events = batch.items.iter().map(|item| match &item.body {
        Some(item::Body::Tuples(run)) => run.tuples.len(),
        // Something waits for a marker or for progress.
        _ => FULL_BATCH,
    });
    events.sum::<usize>() < FULL_BATCH
}

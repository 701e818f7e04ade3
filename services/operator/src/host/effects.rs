//! What a partition has to send, write and save. It all runs beside the loop.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use garoa_nats::Rejected;
use garoa_partition::{Channel, End, Time, Transmit};
use garoa_proto::record;
use prost::Message;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{BURST, Host, RETRY};
use crate::throttle::is_light;

/// A link that is down may stay so for days.
pub(super) const RETRY_LINK: Duration = Duration::from_millis(200);

/// A guest spends at most one part in this many of its time on sending checkpoints home.
const LINK_SHARE: u32 = 10;

/// The end of something that ran beside the loop.
pub(super) enum Done {
    Sent(Channel),
    NotSent {
        channel: Channel,
        oldest_live: u32,
    },
    Written {
        end: End,
        has_failed: bool,
    },
    Saved {
        took: Duration,
    },
    Ticked {
        is_logged: bool,
    },
    /// With the node's elapsed time, if it has told that.
    Synced(Option<Time>),
    ToldRoom {
        is_logged: bool,
    },
    Failed(anyhow::Error),
}

impl Host {
    pub(super) fn send(&mut self) {
        if self.operator.is_offline_buffer() {
            self.partition.cut_link_batches_at(self.batch_size.get().bytes());
        }
        while let Some(Transmit { channel, node, mut subject, mut batch, .. }) = self.partition.transmit() {
            let pipeline = self.pipeline.clone();
            let bus = node.as_ref().map_or_else(|| self.bus.clone(), |node| self.bus.at(node));
            if node.is_some() {
                batch.node = self.bus.node().to_owned();
            }
            if bus.node() != self.bus.node() {
                subject = garoa_plan::subject::sent_by(self.bus.node(), &subject);
            }
            let pause = OptionFuture::from(self.batch_gap.filter(|_| is_light(&batch)).map(sleep));
            let span = self.tracer.sending(channel, &subject, &batch);
            let above = (bus.node() != self.bus.node()).then(|| (self.above.clone(), self.bus.clone()));
            let batch_size = node.as_ref().map(|_| self.batch_size.clone());
            self.spawn(async move {
                if let Some((above, own)) = &above {
                    above.until_it_has(own, bus.node(), &pipeline, batch.newest_release()).await;
                }
                let (bytes, began) = (batch_size.as_ref().map_or(0, |_| batch.encoded_len()), Instant::now());
                let sent = bus.append(subject, record::Body::Batch(batch)).instrument(span).await;
                if let Some(size) = batch_size {
                    size.update(|size| {
                        if sent.is_ok() { size.after(bytes, began.elapsed()) } else { size.after_failure() }
                    });
                }
                let rollout = match sent {
                    Ok(()) => return pause.map(|_| Ok(Done::Sent(channel))).await,
                    Err(Rejected::Full) => None,
                    // A replay may be sending under a release whose routes have since been removed.
                    Err(error) => {
                        tracing::debug!("sending again: {error}");
                        above.inspect(|(above, _)| above.forget(bus.node()));
                        if node.is_none() { bus.rollout(&pipeline).await? } else { None }
                    }
                };
                let oldest_live = rollout.map_or(0, |rollout| rollout.live().start);
                if !channel.is_below(oldest_live) {
                    sleep(if node.is_some() { RETRY_LINK } else { RETRY }).await;
                }
                Ok(Done::NotSent { channel, oldest_live })
            });
        }
    }

    pub(super) fn write(&mut self) {
        let Some(end) = self.end.take_if(|_| self.partition.unstored().next().is_some()) else { return };
        let Some(results) = self.results.clone() else { return };
        let chain = self
            .partition
            .unstored()
            .take(BURST)
            .map(|(number, written)| (number, written.clone()))
            .collect();
        let is_retry = self.has_write_failed;
        self.spawn(async move {
            match results.append(end, chain, is_retry).await {
                Ok(end) => Ok(Done::Written { end, has_failed: false }),
                Err(error) => {
                    tracing::debug!("finding the end of the results again: {error:#}");
                    sleep(RETRY).await;
                    Ok(Done::Written { end: results.find_end(None).await?, has_failed: true })
                }
            }
        });
    }

    pub(super) fn save(&mut self, time: Time) {
        self.is_encoding = !self.is_saving && self.partition.checkpoint_due(time);
        let Some(checkpoint) = self.is_encoding.then(|| self.partition.checkpoint(time)).flatten() else {
            return;
        };
        (self.is_encoding, self.is_saving) = (false, true);
        let (checkpoints, log) = (self.checkpoints.clone(), self.log.clone());
        let began = Instant::now();
        self.spawn(async move {
            if garoa_nats::retry(|| checkpoints.save(&checkpoint))
                .await
                .context("cannot store a checkpoint")?
            {
                log.trim(checkpoint.trim).await?;
            }
            Ok(Done::Saved { took: began.elapsed() })
        });
    }

    pub(super) fn spawn(&mut self, work: impl Future<Output = Result<Done>> + 'static) {
        self.pending.push(work.map(|done| done.unwrap_or_else(Done::Failed)).boxed_local());
    }

    pub(super) fn finish(&mut self, done: Done) -> Result<()> {
        match done {
            Done::Sent(channel) => self.partition.acknowledged(channel),
            Done::NotSent { channel, oldest_live } => {
                self.partition.give_back(channel);
                self.partition.drained_below(oldest_live);
            }
            Done::Written { end, has_failed } => {
                self.partition.stored_up_to(end);
                (self.end, self.has_write_failed) = (Some(end), has_failed);
            }
            Done::Saved { took } => {
                self.is_saving = false;
                if self.bus.is_far() {
                    self.partition.put_checkpoint_off((took * LINK_SHARE).as_millis() as Time);
                }
            }
            Done::Synced(time) => time.into_iter().for_each(|time| self.ticks.sync(time)),
            Done::Ticked { is_logged } => self.is_ticking &= is_logged,
            Done::ToldRoom { is_logged } => self.has_told_room = is_logged,
            Done::Failed(error) => return Err(error),
        }
        Ok(())
    }
}

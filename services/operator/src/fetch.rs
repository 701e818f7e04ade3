//! Copies a broadcast from the node above into an inlet's log, which drops whatever comes twice.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use garoa_nats::{Bus, Log};
use garoa_partition::Content;
use garoa_plan::{CLOUD, Layer, Operator};
use garoa_proto::{Batch, Item, record};
use tokio::time::sleep;

const TRY_AGAIN: Duration = Duration::from_millis(250);
const WATCH_FOG: Duration = Duration::from_secs(1);

pub struct Fetcher<'a> {
    pub bus: &'a Bus,
    pub pipeline: &'a str,
    pub outlet: &'a Operator,
    pub log: Log,
    /// By node.
    pub cursors: BTreeMap<String, u64>,
    /// The newest release that this node is known to have switched to.
    pub committed: u32,
}

impl Fetcher<'_> {
    pub async fn run(mut self) {
        let (bus, layer) = (self.bus, self.outlet.layer);
        loop {
            let fetched = async {
                let node = sender(bus, layer).await?;
                let handed_over = async {
                    while layer == Layer::Cloud || sender(bus, layer).await? == node {
                        sleep(WATCH_FOG).await;
                    }
                    anyhow::Ok(())
                };
                tokio::select! {
                    failed = self.fetch(&node) => failed,
                    done = handed_over => done,
                }
            };
            if let Err(error) = fetched.await {
                tracing::debug!("fetching again: {error:#}");
                sleep(TRY_AGAIN).await;
            }
        }
    }

    async fn fetch(&mut self, node: &str) -> Result<()> {
        let broadcast = Log::broadcast(&self.bus.at(node), self.pipeline, self.outlet);
        let (id, kept) = broadcast.extent().await?;
        let cursor = self.cursors.get(node).copied().filter(|cursor| cursor <= kept.end()).unwrap_or(0);
        let mut entries = broadcast.read(id, cursor.max(kept.start().saturating_sub(1))).await?;
        while let Some(entry) = entries.next().await {
            let entry = entry.map_err(|_| anyhow!("the broadcast does not go on where it left off"))?;
            if let Content::Record(record::Body::Batch(batch)) = entry.content {
                self.catch_up_with(&batch).await?;
                self.log.copy(Batch { cursor: entry.sequence, ..batch }).await?;
            }
            self.cursors.insert(node.to_owned(), entry.sequence);
        }
        Ok(())
    }

    /// Tuples of a release that this node has yet to reach would fill the log ahead of the marker that it needs.
    async fn catch_up_with(&mut self, batch: &Batch) -> Result<()> {
        while self.committed < batch.release + u32::from(batch.items.iter().any(Item::is_marker)) {
            let committed = self.bus.rollout(self.pipeline).await?.and_then(|rollout| rollout.committed());
            if std::mem::replace(&mut self.committed, committed.unwrap_or(0)) == self.committed {
                sleep(TRY_AGAIN / 10).await;
            }
        }
        Ok(())
    }
}

async fn sender(bus: &Bus, layer: Layer) -> Result<String> {
    match layer {
        Layer::Cloud => Ok(CLOUD.to_owned()),
        _ => bus.above(layer).await?.context("this node has no fog"),
    }
}

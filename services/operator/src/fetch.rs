//! Copies a broadcast from the node above into an inlet's log, which drops whatever comes twice.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use garoa_nats::{Bus, Log};
use garoa_partition::Content;
use garoa_plan::{CLOUD, Layer, Operator};
use garoa_proto::{Batch, Cursor, record};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const TRY_AGAIN: Duration = Duration::from_millis(250);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct Fetcher<'a> {
    pub bus: &'a Bus,
    pub pipeline: &'a str,
    pub inlet: &'a Operator,
    pub outlet: &'a Operator,
    pub log: Log,
    /// By node.
    pub cursors: BTreeMap<String, Cursor>,
    /// The release that the inlet is in.
    pub switched_to: watch::Receiver<u32>,
}

impl Fetcher<'_> {
    pub async fn run(mut self) {
        let (bus, layer) = (self.bus, self.outlet.layer);
        loop {
            let fetched = async {
                let node = sender(bus, layer).await?;
                let handed_over = async {
                    while layer == Layer::Cloud || sender(bus, layer).await? == node {
                        sleep(LOOK_AGAIN).await;
                    }
                    anyhow::Ok(())
                };
                let above = bus.at(&node);
                let Err(error) = (tokio::select! {
                    failed = self.fetch(&above) => failed,
                    done = handed_over => done,
                }) else {
                    return Ok(());
                };
                self.give_up_if_gone(&above).await.and(Err(error))
            };
            if let Err(error) = fetched.await {
                tracing::debug!("fetching again: {error:#}");
                sleep(TRY_AGAIN).await;
            }
        }
    }

    async fn fetch(&mut self, above: &Bus) -> Result<()> {
        let broadcast = Log::broadcast(above, self.pipeline, self.outlet);
        let extent = broadcast.extent().await?;
        let after = self.cursors.get(above.node()).and_then(|cursor| extent.resume(*cursor));
        let after = after.unwrap_or(0).max(extent.expired);
        let (mut entries, mut fits) = (broadcast.read(extent.history.clone(), after).await?, 0);
        while let Some(entry) = entries.next().await {
            let entry = entry.map_err(|_| anyhow!("the broadcast does not go on where it left off"))?;
            let cursor = extent.history.cursor(entry.sequence);
            if let Content::Record(record::Body::Batch(batch)) = entry.content {
                if std::mem::replace(&mut fits, batch.release) != batch.release {
                    self.until_it_fits(above, batch.release).await?;
                }
                self.log.copy(Batch { cursor: Some(cursor), ..batch }).await?;
            }
            self.cursors.insert(above.node().to_owned(), cursor);
        }
        Ok(())
    }

    /// The tuples of a later release wait where they are, unless this node stays behind and can take them.
    async fn until_it_fits(&mut self, above: &Bus, number: u32) -> Result<()> {
        let (node, cloud) = (self.bus.node(), self.bus.at(CLOUD));
        loop {
            let own = *self.switched_to.borrow_and_update();
            if own >= number {
                return Ok(());
            }
            let release = match above.release(self.pipeline, number).await? {
                Some(release) => release,
                // A fog keeps none for a node that is written off.
                None => cloud.release(self.pipeline, number).await?.context("the release is not stored")?,
            };
            if release.reaches_back(self.inlet, own)
                && (release.leaves_out(node, self.inlet.layer)
                    || cloud.holder(self.pipeline, node).await?.is_some_and(|it| it.is_pinned))
            {
                return Ok(());
            }
            timeout(LOOK_AGAIN, self.switched_to.changed()).await.ok();
        }
    }

    /// A broadcast that was removed while this node was written off has no marker left to fetch.
    async fn give_up_if_gone(&self, above: &Bus) -> Result<()> {
        let Some(rollout) = above.rollout(self.pipeline).await? else { return Ok(()) };
        let oldest = above.release(self.pipeline, rollout.oldest).await?;
        let is_retired =
            oldest.is_some_and(|it| it.number > self.inlet.since && it.heir(self.outlet).is_none());
        if is_retired && !Log::broadcast(above, self.pipeline, self.outlet).exists().await? {
            self.log.floor(rollout.oldest).await?;
            std::future::pending().await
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

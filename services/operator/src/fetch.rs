//! Copies a broadcast from the node above into an inlet's log, which drops whatever comes twice.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use garoa_nats::{Bus, HeldStream, Log};
use garoa_partition::Content;
use garoa_plan::{CLOUD, Layer, NodeId, Operator, ReleaseNo};
use garoa_proto::{Batch, Cursor, Expired, Problem, ProblemKind, record};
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
    pub cursors: BTreeMap<NodeId, Cursor>,
    /// How far it has copied what is held, so that it goes on from there if the link breaks.
    pub held: Cursor,
    /// Whether any reader can hold something of it.
    pub is_remembered: bool,
    pub problem: &'a RefCell<Option<Problem>>,
    /// The release that the inlet is in.
    pub switched_to: watch::Receiver<ReleaseNo>,
}

impl Fetcher<'_> {
    pub async fn run(mut self) {
        let (bus, layer) = (self.bus, self.outlet.layer);
        loop {
            let fetched = async {
                let node = bus.store().above(layer).await?.context("this node has no fog")?;
                let handed_over = async {
                    while layer == Layer::Cloud || bus.store().above(layer).await?.as_ref() == Some(&node) {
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
        if after.unwrap_or(0) < extent.expired {
            self.pass_expired(above, after.unwrap_or(0), extent.history.cursor(extent.expired)).await?;
        }
        let after = after.unwrap_or(0).max(extent.expired);
        let (entries, mut fits) = (broadcast.read(extent.history.clone(), after).await, ReleaseNo::NONE);
        self.problem.replace_with(|earlier| {
            let cause =
                format!("it cannot read the broadcast of {}: {:#}", above.node(), entries.as_ref().err()?);
            let problem = Problem::new(ProblemKind::LinkStalled, cause).about(above.node());
            Some(problem.since(garoa_nats::now()).after(earlier.as_ref()))
        });
        let mut entries = entries?;
        while let Some(entry) = entries.next().await {
            let entry = entry.map_err(|_| anyhow!("the broadcast does not go on where it left off"))?;
            let cursor = extent.history.cursor(entry.sequence);
            if let Content::Record(record::Body::Batch(batch)) = entry.content {
                self.copy(above, Batch { cursor: Some(cursor), ..batch }, &mut fits).await?;
            }
            self.cursors.insert(above.node().to_owned(), cursor);
        }
        Ok(())
    }

    /// The entries from `after` to `expired` are gone, so it copies what the rules of other nodes still hold of them.
    async fn pass_expired(&mut self, above: &Bus, after: u64, expired: Cursor) -> Result<()> {
        let stream = HeldStream::new(above, self.pipeline, self.outlet);
        let sequence =
            |batch: &Batch| batch.cursor.filter(|it| it.log_id == expired.log_id).map_or(0, |it| it.sequence);
        let end = stream.end().await?.filter(|end| sequence(end) > 0);
        if end.is_some() {
            let (extent, mut fits) = (stream.log.extent().await?, ReleaseNo::NONE);
            let mut position = extent.resume(self.held).unwrap_or(0).max(extent.expired);
            let mut entries = stream.log.read(extent.history.clone(), position).await?;
            while position < extent.last {
                let entry =
                    entries.next().await.and_then(Result::ok).context("what is held has been rewritten")?;
                position = entry.sequence;
                let Content::Record(record::Body::Batch(batch)) = entry.content else { continue };
                if batch.is_held && (after + 1..=expired.sequence).contains(&sequence(&batch)) {
                    self.copy(above, batch, &mut fits).await?;
                    self.held = extent.history.cursor(position);
                }
            }
        }
        let is_whole = end.is_some_and(|end| {
            sequence(&end) >= expired.sequence && !end.expired.is_some_and(|it| it.is_lacking)
        });
        let (node, is_lacking) = (above.node().to_owned(), self.is_remembered && !is_whole);
        let (cursor, passed) = (Some(expired), Some(Expired { is_lacking }));
        self.log.copy(Batch { node: node.to_string(), cursor, expired: passed, ..Batch::default() }).await?;
        self.cursors.insert(node, expired);
        Ok(())
    }

    /// `fits` is the release of the batch before, which need not be checked again.
    async fn copy(&mut self, above: &Bus, batch: Batch, fits: &mut ReleaseNo) -> Result<()> {
        if std::mem::replace(fits, batch.release()) != batch.release() {
            self.until_it_fits(above, batch.release()).await?;
        }
        Ok(self.log.copy(batch).await?)
    }

    /// The tuples of a later release wait where they are, unless this node stays behind and can take them.
    async fn until_it_fits(&mut self, above: &Bus, number: ReleaseNo) -> Result<()> {
        let (node, cloud) = (self.bus.node(), self.bus.at(CLOUD.into()));
        loop {
            let own = *self.switched_to.borrow_and_update();
            if own >= number {
                return Ok(());
            }
            let release = match above.records(self.pipeline).release(number).await? {
                Some(release) => release,
                // A fog keeps none for a node that is written off.
                None => cloud
                    .records(self.pipeline)
                    .release(number)
                    .await?
                    .context("the release is not stored")?,
            };
            if release.reaches_back(self.inlet, own)
                && (release.leaves_out(node, self.inlet.layer)
                    || cloud.records(self.pipeline).holder(node).await?.is_some_and(|it| it.is_pinned))
            {
                return Ok(());
            }
            timeout(LOOK_AGAIN, self.switched_to.changed()).await.ok();
        }
    }

    /// A broadcast that was removed while this node was written off has no marker left to fetch.
    async fn give_up_if_gone(&self, above: &Bus) -> Result<()> {
        let Some(rollout) = above.records(self.pipeline).rollout().await? else { return Ok(()) };
        let oldest = above.records(self.pipeline).release(rollout.oldest).await?;
        let is_retired =
            oldest.is_some_and(|it| it.number > self.inlet.since && it.heir(self.outlet).is_none());
        if is_retired && !Log::broadcast(above, self.pipeline, self.outlet).exists().await? {
            self.log.floor(rollout.oldest, &[]).await?;
            std::future::pending().await
        }
        Ok(())
    }
}

//! Deletes the releases and modules that nothing needs any more.
//!
//! It deletes only what was already unneeded the time before, which is at least [`BATCH`] releases ago. By then, what a late
//! node sent under those has reached a backlog, where it is seen, and no power cut brings back a checkpoint that names them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use garoa_nats::Checkpoints;
use garoa_plan::{HISTORY, Layer, Release, Rollout};

use crate::Manager;

const LOOK_EVERY: Duration = Duration::from_secs(5);
const BATCH: u32 = 10;

impl Manager {
    pub async fn prune_releases(self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let pipelines = Vec::from_iter(self.committed.borrow().by_name.keys().cloned());
            for pipeline in pipelines {
                if let Err(error) = self.prune(&pipeline).await {
                    tracing::warn!("cannot delete old releases of {pipeline}: {error:#}");
                }
            }
        }
    }

    async fn prune(&self, pipeline: &str) -> Result<()> {
        let Some(rollout) = self.bus.rollout(pipeline).await? else { return Ok(()) };
        let Some(in_use) = self.oldest_in_use(pipeline, rollout) else { return Ok(()) };
        let before = self.bus.pruned_at(pipeline).await?.unwrap_or(rollout.first);
        if in_use < before + BATCH || (self.layer == Layer::Cloud && self.may_have_backlog(pipeline).await?) {
            return Ok(());
        }
        let live = self.bus.releases(pipeline, rollout.live()).await?;
        let (replayed_from, named) = self.needs_of_checkpoints(&live).await?;
        let history = (rollout.release + 1).saturating_sub(HISTORY);
        let floor = before.min(replayed_from).min(if self.layer == Layer::Cloud { history } else { before });

        // Or an upgrade could store a module, and lose it before its release names it.
        let turn = self.turns.take(pipeline).await;
        if self.bus.rollout(pipeline).await?.is_none_or(|now| now.deployment != rollout.deployment) {
            return Ok(());
        }
        let mut stored = self.bus.all_releases(pipeline).await?;
        let needed = garoa_plan::needed(&stored, self.layer, floor, &named);
        for old in Vec::from_iter(stored.extract_if(.., |it| !needed.contains(&it.number))) {
            self.bus.forget_releases(pipeline, Some(old.number)).await?;
        }
        self.bus.forget_modules(pipeline, &stored).await?;
        self.bus.put_pruned_at(pipeline, Some(in_use)).await?;
        drop(turn);
        // That is passed over while another has the turn.
        self.tidy(pipeline).await
    }

    /// The oldest release that is live here, or on a node that reads releases from here. A node that was written off
    /// may still return, and then takes every release from its own on.
    fn oldest_in_use(&self, pipeline: &str, rollout: Rollout) -> Option<u32> {
        let below = match self.layer {
            Layer::Device => None,
            Layer::Fog => Some(self.word_of_cloud(pipeline)?.delivered.get(Layer::Device.name())?.oldest),
            Layer::Cloud => self.holders.with(pipeline, |all| all.values().map(|it| it.oldest()).min()),
        };
        Some(below.map_or(rollout.oldest, |below| below.min(rollout.oldest)))
    }

    /// A backlog is replayed with the cloud's releases, however old.
    async fn may_have_backlog(&self, pipeline: &str) -> Result<bool> {
        let mut fogs = self.holders.with(pipeline, |all| all.clone());
        fogs.retain(|_, holder| holder.layer == Layer::Fog.name());
        let answers = join_all(fogs.keys().map(|fog| self.ask_status(fog, pipeline))).await;
        let has_none = answers.iter().all(|it| matches!(it, Some(Ok(own)) if own.backlogs.is_empty()));
        Ok(!has_none || self.bus.backlog_batches(pipeline).await? > 0)
    }

    /// The oldest release that a partition would replay after a crash, and the releases that its keys are in.
    async fn needs_of_checkpoints(&self, live: &[Release]) -> Result<(u32, BTreeSet<u32>)> {
        let (mut oldest, mut named) = (u32::MAX, BTreeSet::new());
        for operator in garoa_plan::lineages(live).into_iter().filter(|it| it.layer == self.layer) {
            for partition in 0..operator.partitions {
                let stored =
                    Checkpoints::new(&self.bus, &live[0].pipeline, operator, partition).needs().await?;
                let (own, releases) = stored.unwrap_or((operator.lineage_since, Vec::new()));
                oldest = oldest.min(own);
                named.extend(releases);
            }
        }
        Ok((oldest, named))
    }
}

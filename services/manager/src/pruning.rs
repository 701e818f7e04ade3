//! Deletes the releases and modules that nothing needs any more.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use garoa_nats::Checkpoints;
use garoa_plan::{Layer, Pruning, Release, Rollout};
use tokio::time::{sleep, timeout};

use crate::Manager;
use crate::status::Detail;

const LOOK_EVERY: Duration = Duration::from_secs(5);

impl Manager {
    pub async fn prune_releases(self) {
        loop {
            sleep(LOOK_EVERY).await;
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
        let (now, first) = (Pruning { in_use, newest: rollout.release }, rollout.first);
        let last = self.bus.last_pruning(pipeline).await?.unwrap_or(Pruning { in_use: first, newest: first });
        let Some(floor) = now.floor_since(last, self.layer) else { return Ok(()) };
        if self.layer == Layer::Cloud && self.may_have_backlog(pipeline).await? {
            return Ok(());
        }
        let live = self.bus.releases(pipeline, rollout.live()).await?;
        let (replayed_from, named) = self.needs_of_checkpoints(&live).await?;

        // Or an upgrade could store a module, and lose it before its release names it.
        let Ok(turn) = timeout(LOOK_EVERY, self.turns.take(pipeline)).await else { return Ok(()) };
        if self.bus.rollout(pipeline).await?.is_none_or(|now| now.deployment != rollout.deployment) {
            return Ok(());
        }
        let mut stored = self.bus.all_releases(pipeline).await?;
        let needed = garoa_plan::needed(&stored, self.layer, floor.min(replayed_from), &named);
        for old in Vec::from_iter(stored.extract_if(.., |it| !needed.contains(&it.number))) {
            self.bus.forget_releases(pipeline, Some(old.number)).await?;
        }
        self.bus.forget_modules(pipeline, &stored).await?;
        self.bus.put_pruning(pipeline, Some(now)).await?;
        drop(turn);
        // That is passed over while another has the turn.
        self.tidy(pipeline).await
    }

    /// The cloud counts even a node that was written off, which may return and take every release from its own on.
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
        let answers = join_all(fogs.keys().map(|fog| self.ask_status(fog, pipeline, Detail::All))).await;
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

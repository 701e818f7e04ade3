//! Where a partition starts that has no checkpoint. Most are just new, but one may have lost it.

use anyhow::{Context, Result};
use garoa_nats::{now, retry};
use garoa_partition::History;
use garoa_plan::Rollout;

use super::Host;

impl Host {
    /// `first` is the first entry that its log has.
    pub(super) async fn begin_anew(&mut self, first: u64, history: &History) -> Result<()> {
        let Some(rollout) = self.bus.rollout(&self.pipeline).await? else { return Ok(()) };
        if first <= 1 && self.has_releases_before(rollout.oldest).await? {
            return Ok(());
        }
        self.checkpoints.prove_disk().await?;
        let number = rollout.oldest.max(self.operator.lineage_since);
        tracing::error!(partition = self.index, "the checkpoint is lost; going on in release {number}");
        let release = self.release(number).await?.with_context(|| format!("release {number} is gone"))?;
        let position = self.end_of_retired(first, number).await?.unwrap_or(first.saturating_sub(1));
        self.partition.begin_in(
            &release,
            rollout.committed().unwrap_or(number),
            history.cursor(position),
            now(),
        )?;
        self.repeat_orders(rollout).await
    }

    async fn has_releases_before(&self, oldest: u32) -> Result<bool> {
        for number in self.operator.lineage_since..oldest {
            if self.bus.sealed(&self.pipeline, number).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The last entry that a source is known to have sent under a release before `oldest`, and so need not send again.
    /// Markers are repeated, so it takes the start of the log, or an earlier marker, to tell which was the first.
    async fn end_of_retired(&self, first: u64, oldest: u32) -> Result<Option<u64>> {
        let (mut after, mut is_retired) = (0, first <= 1);
        while self.operator.source().is_some()
            && let Some((sequence, release)) = self.log.next_switch(after).await?
        {
            if release >= oldest {
                return Ok(is_retired.then_some(sequence - 1));
            }
            (after, is_retired) = (sequence, true);
        }
        Ok(None)
    }

    /// What the manager once wrote to the log may have been trimmed.
    async fn repeat_orders(&self, rollout: Rollout) -> Result<()> {
        if self.operator.is_origin() {
            retry(|| self.log.switch_even_if_full(rollout.taken_over())).await?;
        }
        self.bus.point_outlet(&self.pipeline, &self.operator).await
    }
}

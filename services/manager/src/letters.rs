//! Takes dead letters again. Each node's manager does so for its own logs, which no other node may write to.

use anyhow::{Context, Result, ensure};
use garoa_nats::{Log, retry};
use garoa_plan::{Phase, Release, Rollout};
use garoa_proto::{CommittedRelease, ResendOutcome, ResendRequest};

use crate::Manager;

impl Manager {
    async fn committed_here(&self, pipeline: &str) -> Result<(Rollout, Release)> {
        ensure!(garoa_plan::is_name(pipeline), "that is not a pipeline's name");
        self.bus.records(pipeline).committed().await?.context("it does not have the pipeline")
    }

    pub async fn describe_committed(&self, pipeline: &str) -> Result<CommittedRelease> {
        let (rollout, release) = self.committed_here(pipeline).await?;
        let is_upgrading = matches!(rollout.phase, Phase::Starting | Phase::Switching);
        Ok(CommittedRelease { json: garoa_nats::encode(&release)?, is_upgrading })
    }

    pub async fn resend_here(&self, request: ResendRequest) -> Result<ResendOutcome> {
        let pipeline = request.at.as_ref().map_or("", |at| &at.pipeline);
        let current = async || {
            let operator = self.committed_here(pipeline).await?.1.operator(&request.operator).cloned();
            anyhow::Ok(
                operator.filter(|it| it.lineage.0 == request.lineage && request.partition < it.partitions),
            )
        };
        let Some(operator) = current().await? else { return Ok(ResendOutcome::default()) };
        if request.bridge.is_some() {
            return self.bus.control(pipeline).resend_to_bridge(&request).await;
        }
        let log = Log::new(&self.bus, pipeline, &operator, request.partition);
        let is_here = log.exists().await?;
        if let Some(resent) = request.resent.as_ref().filter(|_| is_here) {
            retry(|| log.resend(resent.clone())).await?;
        }
        Ok(ResendOutcome { is_current: current().await?.is_some(), is_here, is_busy: false })
    }
}

//! Whether this node itself works, for `/healthz`. No other node is asked.

use futures_util::future::try_join_all;
use garoa_monitor::Sample;
use garoa_proto::{ProblemList, StatusReport};
use tonic::Status;

use crate::Manager;
use crate::admin::unavailable;

impl Manager {
    pub async fn own_health(&self) -> Result<ProblemList, Status> {
        let rollouts = self.rollouts().await?.into_iter();
        let describing = rollouts.map(async |(name, rollout)| Ok(self.describe_here(name, rollout).await?.0));
        let pipelines = try_join_all(describing).await.map_err(unavailable)?;
        let status = StatusReport { pipelines, node: self.bus.node().to_string(), ..StatusReport::default() };
        let sample = Sample { time: garoa_nats::now(), status, nodes: vec![self.own_status("").await?] };
        Ok(ProblemList { problems: garoa_monitor::stuck(&sample) })
    }
}

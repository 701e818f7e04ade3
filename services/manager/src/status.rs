//! Puts a pipeline's status together from its processes, its streams and its node.

use anyhow::Result;
use futures_util::future::try_join_all;
use garoa_nats::streams;
use garoa_plan::{Operator, Rollout};
use garoa_proto::{OperatorStatus, PipelineName, PipelineStatus, Process};

use crate::Manager;
use crate::driver::versions;

impl Manager {
    pub async fn describe(&self, name: String, rollout: Rollout) -> Result<PipelineStatus> {
        let releases = self.releases(&name, rollout.live()).await?;
        let processes =
            self.node.clone().inspect(PipelineName { name: name.clone() }).await?.into_inner().processes;
        let mut describing = Vec::new();
        for operator in versions(releases.iter()).into_iter().rev() {
            describing.push(self.describe_version(&name, operator, &processes));
        }
        let operators = try_join_all(describing).await?;

        let mut problems = Vec::from_iter(self.turns.trouble(&name));
        for OperatorStatus { name, version, counts, .. } in &operators {
            let found = counts.map_or(vec!["it does not answer".to_owned()], |counts| counts.warnings());
            problems.extend(found.iter().map(|problem| format!("{name}@{version}: {problem}")));
        }
        Ok(PipelineStatus {
            name,
            release: rollout.release,
            phase: rollout.phase.name().into(),
            operators,
            problems,
        })
    }

    async fn describe_version(
        &self,
        pipeline: &str,
        operator: &Operator,
        processes: &[Process],
    ) -> Result<OperatorStatus> {
        let is_it = |process: &&Process| {
            process
                .version
                .as_ref()
                .is_some_and(|it| it.operator == operator.name && it.version == operator.version)
        };
        let process = processes.iter().find(is_it).cloned().unwrap_or_default();
        let (counts, positions) = self.bus.counts(pipeline, operator).await.unzip();

        let (mut backlog, mut expired) = (0, 0);
        for partition in 0..operator.partitions {
            let Some(log) = self.bus.stream_info(&streams::log(pipeline, operator, partition)).await? else {
                continue;
            };
            let trimmed = log.state.last_sequence - log.state.messages;
            // Without an answer, all that has not been trimmed may still have to be read.
            let position = positions
                .as_ref()
                .and_then(|positions| positions.get(partition as usize))
                .unwrap_or(&trimmed);
            backlog += log.state.last_sequence.saturating_sub(*position);
            expired += if operator.source().is_some() { trimmed } else { 0 };
        }
        if let Some(stream) = streams::results(pipeline, operator)
            && let Some(results) = self.bus.stream_info(&stream).await?
        {
            expired = results.state.last_sequence - results.state.messages;
        }

        Ok(OperatorStatus {
            name: operator.name.clone(),
            kind: operator.kind().into(),
            version: operator.version,
            partitions: operator.partitions,
            schema: operator.output.to_string(),
            sender: operator.source().and_then(|source| source.sender.clone()).unwrap_or_default(),
            counts,
            backlog,
            expired,
            pid: process.pid,
            restarts: process.restarts,
            memory_bytes: process.memory_bytes,
        })
    }
}

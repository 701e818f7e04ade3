//! Acknowledges a pipeline's losses, and the events that it has set aside. That is an entry of each log, so no restart or move brings a report back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use garoa_nats::{Log, Progress};
use garoa_partition::Goal;
use garoa_plan::Operator;
use garoa_proto::{Acknowledged, PipelineName, Problem, call};
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::Manager;
use crate::admin::unavailable;

const READ_WITHIN: Duration = Duration::from_secs(5);

impl Manager {
    pub async fn acknowledge_losses(&self, request: PipelineName) -> Result<Acknowledged, Status> {
        let (pipeline, mut report) = (&request.name, Acknowledged::default());
        let rollout = self.rollout(pipeline).await?;
        let live = self.bus.records(pipeline).releases(rollout.live()).await.map_err(unavailable)?;
        for operator in garoa_plan::processes(self.versions(&live), rollout.taken_over()).into_iter().rev() {
            let at = |what| format!("{}: {}@{}: {what}", self.bus.node(), operator.name, operator.version);
            match self.acknowledge_at(pipeline, operator).await {
                Ok(losses) => report.losses.extend(losses.into_iter().map(at)),
                Err(error) => report.unreached.push(at(format!("{error:#}"))),
            }
        }
        let of_bridges = self.bus.control(pipeline).acknowledge_bridges().await.into_iter().flatten();
        report.losses.extend(
            of_bridges
                .filter(Problem::can_be_acknowledged)
                .map(|it| it.at(self.bus.node().as_str()).text("")),
        );

        let (followers, mut calls) = (self.followers.present(), Vec::new());
        for follower in followers.values() {
            calls.push(follower.call::<Acknowledged>(call::Body::Acknowledge(request.clone())));
        }
        for (node, answer) in followers.keys().zip(join_all(calls).await) {
            match answer {
                Ok(Acknowledged { losses, unreached }) => {
                    report.losses.extend(losses);
                    report.unreached.extend(unreached);
                }
                Err(status) if status.code() == Code::NotFound => {}
                Err(status) => report.unreached.push(format!("{node}: {}", status.message())),
            }
        }
        Ok(report)
    }

    /// Gives what it reported.
    async fn acknowledge_at(&self, pipeline: &str, operator: &Operator) -> Result<Vec<String>> {
        let problems = self
            .bus
            .control(pipeline)
            .tally(operator)
            .await
            .context("it does not answer")?
            .problems
            .into_iter();
        let reported = Vec::from_iter(problems.filter(Problem::can_be_acknowledged).map(|it| it.cause));
        if !reported.is_empty() {
            // More may be set aside at once, so it is the positions that tell.
            let mut ends = BTreeMap::new();
            for partition in 0..operator.partitions {
                let log = Log::new(&self.bus, pipeline, operator, partition);
                log.acknowledge().await?;
                ends.insert(partition, log.extent().await?.last);
            }
            let progress = Progress { bus: &self.bus, pipeline, operator };
            let has_read = timeout(READ_WITHIN, progress.until(&Goal::Read(ends), READ_WITHIN)).await;
            ensure!(has_read == Ok(true), "it has yet to read that far in its log");
        }
        Ok(reported)
    }
}

//! Puts a pipeline's status together from its processes, its streams and its nodes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use garoa_nats::{Tally, streams};
use garoa_plan::{Layer, Operator, Release, Rollout};
use garoa_proto::{OperatorStatus, PipelineName, PipelineStatus, Process, StatusReport, call};
use tokio::time::timeout;
use tonic::Status;

use crate::Manager;
use crate::nodes::ANSWER_WITHIN;
use crate::stuck::{self, Unread};

impl Manager {
    pub async fn describe(&self, name: String, rollout: Rollout) -> Result<PipelineStatus> {
        let releases = self.bus.releases(&name, rollout.live()).await?;
        let processes =
            self.node.clone().inspect(PipelineName { name: name.clone() }).await?.into_inner().processes;
        let mut describing = Vec::new();
        let running = self.processes(releases.iter(), rollout.taken_over());
        for operator in self.versions(releases.iter()).into_iter().rev() {
            let heirs =
                running.iter().filter(|it| it.id() == operator.id() && it.version >= operator.version);
            let runner = heirs.min_by_key(|it| it.version).unwrap_or(&operator);
            describing.push(self.describe_version(&name, operator, runner, &processes));
        }
        let (operators, problems): (Vec<_>, Vec<_>) = try_join_all(describing).await?.into_iter().unzip();
        let problems = self
            .turns
            .trouble(&name)
            .or(self.setbacks.with(&name, |it| it.clone()))
            .into_iter()
            .chain(problems.into_iter().flatten())
            .chain(self.bridge_problems(&name, &releases).await)
            .chain(self.missing_link(&releases).await?)
            .collect();

        let holders = match releases.iter().find(|it| Some(it.number) == rollout.committed()) {
            Some(newest) => self.holds(newest).await?,
            None => BTreeMap::new(),
        };
        let backlog = Some(self.bus.backlog_batches(&name).await?).filter(|batches| *batches > 0);
        let backlogs = backlog.map(|batches| (self.bus.node().to_owned(), batches)).into_iter().collect();
        let phase = rollout.phase.name().into();
        let mut status =
            PipelineStatus { name, release: rollout.release, phase, operators, problems, holders, backlogs };
        if self.layer == Layer::Cloud {
            status.problems.extend(self.member_problems().await?);
            self.add_followers(&mut status, &releases).await?;
            status.problems.extend(status.backlogs.iter().map(|(node, batches)| {
                format!("{node} keeps a backlog that came too late, in {batches} batch(es); `garoa replay` processes it")
            }));
        }
        Ok(status)
    }

    async fn bridge_problems(&self, pipeline: &str, releases: &[Release]) -> Vec<String> {
        let has_bridges = releases.iter().flat_map(|it| it.on(self.layer)).any(|it| !it.bridges.is_empty());
        let silence = has_bridges.then(|| "the gateway, which runs its bridges, does not answer".to_owned());
        self.bus.bridge_problems(pipeline).await.unwrap_or(silence.into_iter().collect())
    }

    /// `None` if the node is absent.
    pub async fn ask_status(&self, node: &str, pipeline: &str) -> Option<Result<PipelineStatus, Status>> {
        let call = call::Body::Status(PipelineName { name: pipeline.to_owned() });
        let answer =
            timeout(ANSWER_WITHIN, self.followers.get(node)?.call::<StatusReport>(call)).await.ok()?;
        Some(answer.map(|mut report| report.pipelines.pop().unwrap_or_default()))
    }

    async fn add_followers(&self, status: &mut PipelineStatus, releases: &[Release]) -> Result<()> {
        let is_used = |layer: Layer| releases.iter().any(|release| release.uses(layer));
        let is_asked = |layer: Layer| releases.iter().any(|release| release.may_have_tuples_on(layer));
        if !is_asked(Layer::Device) && !is_asked(Layer::Fog) {
            return Ok(());
        }
        let mut nodes = self.bus.node_statuses().await?;
        nodes.retain(|node| node.layer.parse().is_ok_and(is_asked));
        nodes.sort_by_key(|node| node.layer.parse::<Layer>().ok());
        let answers = join_all(nodes.iter().map(|node| self.ask_status(&node.name, &status.name))).await;

        let mut operators = Vec::new();
        for (node, answer) in nodes.iter().zip(answers) {
            let mut problems = match answer {
                None => vec!["it is absent".to_owned()],
                Some(Err(refusal)) => vec![refusal.message().to_owned()],
                Some(Ok(mut own)) => {
                    let is_expected = status.holders.get(&node.name).is_some_and(|it| !it.reason.is_empty());
                    if own.release < status.release && !is_expected {
                        own.problems.push(format!("it is still at release {}", own.release));
                    }
                    operators.extend(own.operators);
                    status.backlogs.extend(own.backlogs);
                    own.problems
                }
            };
            problems.extend(self.followers.get(&node.name).and_then(|it| it.twin_problem()));
            if node.layer.parse().is_ok_and(is_used) {
                status.problems.extend(problems.iter().map(|problem| format!("{}: {problem}", node.name)));
            }
        }
        status.operators.splice(..0, operators);
        Ok(())
    }

    /// `runner` is the version whose process runs it, and whose counts it shares.
    async fn describe_version(
        &self,
        pipeline: &str,
        operator: &Operator,
        runner: &Operator,
        processes: &[Process],
    ) -> Result<(OperatorStatus, Vec<String>)> {
        let Operator { name, version, .. } = operator;
        let is_it = |process: &&Process| {
            process.version.as_ref().is_some_and(|it| (&it.operator, &it.version) == (name, &runner.version))
        };
        let mut process = processes.iter().find(is_it).cloned().unwrap_or_default();
        let tally = self.bus.tally(pipeline, runner).await;
        // It is spread over members, and this one's process may not be the silent one.
        if tally.is_none() && process.host.contains(',') {
            process.pid = 0;
        }
        let counts = tally.as_ref().map(|tally| tally.counts);
        let Tally { positions, mut problems, losses, .. } = tally.unwrap_or_default();
        problems.extend(losses);
        problems.extend(counts.map_or(vec!["it does not answer".to_owned()], |counts| counts.warnings()));
        if operator.outlet().is_some_and(|link| link.to == Layer::Fog && !link.is_broadcast())
            && self.bus.above(Layer::Fog).await?.is_none()
        {
            problems.push("this node has never had a fog to send to".to_owned());
        }

        let (mut backlog, mut expired, mut unread) = (0, 0, Vec::new());
        for partition in 0..operator.partitions {
            let Some(log) = self.bus.stream_info(&streams::log(pipeline, operator, partition)).await? else {
                continue;
            };
            let trimmed = log.state.last_sequence - log.state.messages;
            // Without an answer, all that has not been trimmed may still have to be read.
            let position = positions.get(partition as usize).unwrap_or(&trimmed);
            backlog += log.state.last_sequence.saturating_sub(*position);
            expired += if operator.source().is_some() { trimmed } else { 0 };
            problems.extend(stuck::fullness(log.state.bytes, log.config.max_bytes));
            if counts.is_some() && log.state.last_sequence > *position {
                unread.push(Unread { log: log.config.name, partition, position: *position });
            }
        }
        problems.extend(self.standstill(pipeline, runner, &unread, process.restarts).await?);
        // Several partitions may say the same.
        let problems = BTreeSet::from_iter(problems);
        if let Some(stream) = streams::results(pipeline, operator)
            && let Some(results) = self.bus.stream_info(&stream).await?
        {
            expired = garoa_nats::expired(&results);
        }

        let status = OperatorStatus {
            name: name.clone(),
            kind: operator.kind().into(),
            version: *version,
            lineage: operator.lineage,
            partitions: operator.partitions,
            schema: operator.output.to_string(),
            sender: operator.source().and_then(|source| source.sender.clone()).unwrap_or_default(),
            time: operator.source().and_then(|source| source.time.clone()).unwrap_or_default(),
            counts,
            backlog,
            expired,
            pid: process.pid,
            restarts: process.restarts,
            memory_bytes: process.memory_bytes,
            node: self.bus.node().to_owned(),
            host: process.host,
        };
        Ok((status, problems.iter().map(|problem| format!("{name}@{version}: {problem}")).collect()))
    }
}

//! Puts a pipeline's status together from its processes, its streams and its nodes.

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use garoa_nats::{Tally, streams};
use garoa_plan::{Layer, Operator, Release, Rollout};
use garoa_proto::{
    OperatorStatus, PipelineName, PipelineStatus, Problem, ProblemKind, Process, StatusReport, call,
};
use garoa_upgrade::Controller;
use tonic::Status;

use crate::Manager;
use crate::admin::unavailable;
use crate::onsets::Scope;
use crate::stuck::{self, Unread};

/// How much a caller wants to know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    All,
    /// The records of problems, for which little has to cross a link.
    Problems,
}

impl Detail {
    pub fn asked(only_problems: bool) -> Detail {
        if only_problems { Detail::Problems } else { Detail::All }
    }
}

impl Manager {
    /// Of one pipeline, or of all if the name is empty.
    pub async fn report(&self, name: &str, detail: Detail) -> Result<StatusReport, Status> {
        let rollouts = match name {
            "" => self.rollouts().await?,
            name => vec![(name.to_owned(), self.rollout(name).await?)],
        };
        let mut pipelines = Vec::new();
        for (name, rollout) in rollouts {
            let (mut status, releases) = self.describe_here(name, rollout).await.map_err(unavailable)?;
            if self.layer == Layer::Cloud {
                status.add_problems(self.bus.node().as_str(), self.member_problems().await?);
                self.add_followers(&mut status, &releases, detail).await.map_err(unavailable)?;
            }
            if detail == Detail::Problems {
                (status.operators, status.problems) = Default::default();
            }
            pipelines.push(status);
        }
        Ok(StatusReport { pipelines, nats: self.nats.clone(), node: self.bus.node().to_string() })
    }

    /// On this node alone. Gives its live releases too.
    pub async fn describe_here(
        &self,
        name: String,
        rollout: Rollout,
    ) -> Result<(PipelineStatus, Vec<Release>)> {
        let (here, releases) = (self.bus.node(), self.bus.records(&name).releases(rollout.live()).await?);
        let processes =
            self.node.clone().inspect(PipelineName { name: name.clone() }).await?.into_inner().processes;
        let mut describing = Vec::new();
        let running = garoa_plan::processes(self.versions(&releases), rollout.taken_over());
        for operator in self.versions(&releases).into_iter().rev() {
            let heirs =
                running.iter().filter(|it| it.id() == operator.id() && it.version >= operator.version);
            let runner = heirs.min_by_key(|it| it.version).unwrap_or(&operator);
            describing.push(self.describe_version(&name, operator, runner, &processes));
        }
        let (operators, problems): (Vec<_>, Vec<_>) = try_join_all(describing).await?.into_iter().unzip();
        let problems = (self.pipelines.get(&name).and_then(|it| it.problem()).into_iter())
            .chain(problems.into_iter().flatten())
            .chain(self.bridge_problems(&name, &releases).await)
            .map(|problem| problem.of(&name))
            .chain(self.link_problems(&name, &releases).await?)
            .map(|problem| problem.at(here.as_str()))
            .collect();
        let problems = self.onsets.date(Scope::Pipeline(name.clone()), problems);

        let newest = releases.iter().find(|it| Some(it.number) == rollout.committed());
        let holders = newest
            .into_iter()
            .flat_map(|it| self.holds(it))
            .map(|(node, it)| (node.take(), it.into()))
            .collect();
        let backlog = Some(self.bus.late_backlog(&name).batches().await?).filter(|batches| *batches > 0);
        let backlogs = backlog.map(|batches| (here.to_string(), batches)).into_iter().collect();
        let (release, phase) = (rollout.release.0, rollout.phase.to_string());
        let mut status =
            PipelineStatus { name, release, phase, operators, holders, backlogs, ..Default::default() };
        status.add_problems(here.as_str(), problems);
        Ok((status, releases))
    }

    /// Each version of these releases that this node is home to and that is not spent, once, sinks first.
    pub fn versions<'a>(&self, live: &'a [Release]) -> Vec<&'a Operator> {
        let mut versions = garoa_plan::versions(live, self.layer);
        let pipeline = live.first().and_then(|it| self.pipelines.get(&it.pipeline));
        versions.retain(|operator| pipeline.as_ref().is_none_or(|it| !it.look(|it| it.is_spent(operator))));
        versions
    }

    async fn bridge_problems(&self, pipeline: &str, releases: &[Release]) -> Vec<Problem> {
        let has_bridges = releases.iter().flat_map(|it| it.on(self.layer)).any(|it| !it.bridges.is_empty());
        let silence =
            Problem::new(ProblemKind::Silent, "the gateway, which runs its bridges, does not answer");
        let silence = has_bridges.then(|| silence.about("gateway"));
        self.bus.control(pipeline).bridge_problems().await.unwrap_or(silence.into_iter().collect())
    }

    /// `None` if the node is absent.
    pub async fn ask_status(
        &self,
        node: &str,
        pipeline: &str,
        detail: Detail,
    ) -> Option<Result<PipelineStatus, Status>> {
        let call = call::Body::Status(PipelineName { name: pipeline.to_owned() });
        let follower = self.followers.get(node)?;
        let answer = follower.in_time(follower.call_for::<StatusReport>(detail, call)).await?;
        Some(answer.map(|mut report| report.pipelines.pop().unwrap_or_default()))
    }

    async fn add_followers(
        &self,
        status: &mut PipelineStatus,
        releases: &[Release],
        detail: Detail,
    ) -> Result<()> {
        let is_used = |layer: Layer| releases.iter().any(|release| release.uses(layer));
        let is_asked = |layer: Layer| releases.iter().any(|release| release.may_have_tuples_on(layer));
        let is_layered = is_asked(Layer::Device) || is_asked(Layer::Fog);
        let mut nodes = if is_layered { self.bus.store().node_statuses().await? } else { Vec::new() };
        nodes.retain(|node| node.layer().is_some_and(is_asked));
        nodes.sort_by_key(|node| node.layer());
        let answers =
            join_all(nodes.iter().map(|node| self.ask_status(&node.name, &status.name, detail))).await;

        let (mut operators, mut all) = (Vec::new(), Vec::new());
        let holds = releases.last().map(|it| self.holds(it)).unwrap_or_default();
        let forks = self.pipelines.get(&status.name).map(|it| it.look(Controller::forks)).unwrap_or_default();
        let behind = |cause: &str| Problem::new(ProblemKind::Behind, cause).of(&status.name);
        for (node, answer) in nodes.iter().zip(answers) {
            let mut problems = match answer {
                None => vec![self.followers.absence(&node.name)],
                Some(Err(refusal)) => vec![behind(refusal.message())],
                Some(Ok(mut own)) => {
                    let is_expected = holds.get(node.name.as_str()).is_some_and(|it| it.reason.is_some());
                    let is_behind = own.release < status.release && !is_expected;
                    let behind =
                        is_behind.then(|| behind(&format!("it is still at release {}", own.release)));
                    operators.append(&mut own.operators);
                    status.backlogs.append(&mut own.backlogs);
                    own.take_problems().into_iter().chain(behind).collect()
                }
            };
            problems.extend(forks.get(node.name.as_str()).map(|(release, _)| {
                let cause = format!(
                    "it runs a release {release} that the cloud has lost, so what it sends goes to a backlog"
                );
                Problem::new(ProblemKind::Forked, cause).of(&status.name)
            }));
            problems.extend(self.followers.get(&node.name).and_then(|it| it.twin_problem()));
            if node.layer().is_some_and(is_used) {
                all.extend(problems.into_iter().map(|problem| problem.at(&node.name)));
            }
        }
        status.operators.splice(..0, operators);
        all.extend(status.backlogs.iter().map(|(node, batches)| {
            let cause = format!("{node} keeps a backlog that came too late, in {batches} batch(es)");
            Problem::new(ProblemKind::LateBacklog, cause).counting(*batches).of(&status.name).at(node)
        }));
        let all = self.onsets.date(Scope::Fleet(status.name.clone()), all);
        status.add_problems(self.bus.node().as_str(), all);
        Ok(())
    }

    /// `runner` is the version whose process runs it, and whose counts it shares.
    async fn describe_version(
        &self,
        pipeline: &str,
        operator: &Operator,
        runner: &Operator,
        processes: &[Process],
    ) -> Result<(OperatorStatus, Vec<Problem>)> {
        let Operator { name, version, .. } = operator;
        let is_it = |process: &&Process| {
            process.version.as_ref().is_some_and(|it| (&it.operator, it.version()) == (name, runner.version))
        };
        let mut process = processes.iter().find(is_it).cloned().unwrap_or_default();
        let tally = self.bus.control(pipeline).tally(runner).await;
        // It is spread over members, and this one's process may not be the silent one.
        if tally.is_none() && process.host.contains(',') {
            process.pid = 0;
        }
        let counts = tally.as_ref().map(|tally| tally.counts);
        let Tally { positions, mut problems, .. } = tally.unwrap_or_default();
        problems.extend(match counts {
            Some(counts) => counts.warnings(),
            None => vec![Problem::new(ProblemKind::Silent, "it does not answer").since(process.silent_since)],
        });
        if operator.outlet().is_some_and(|link| link.to == Layer::Fog && !link.is_broadcast())
            && self.bus.store().above(Layer::Fog).await?.is_none()
        {
            problems.push(Problem::new(ProblemKind::LinkDown, "this node has never had a fog to send to"));
        }

        let (mut backlog, mut expired, mut unread) = (0, 0, Vec::new());
        for partition in 0..operator.partitions {
            let Some(log) = self.bus.stream(&streams::log(pipeline, operator, partition)).info().await?
            else {
                continue;
            };
            let trimmed = log.state.last_sequence - log.state.messages;
            // Without an answer, all that has not been trimmed may still have to be read.
            let position = positions.get(partition as usize).unwrap_or(&trimmed);
            backlog += log.state.last_sequence.saturating_sub(*position);
            expired += if operator.source().is_some() { trimmed } else { 0 };
            problems.extend(stuck::fullness(
                log.state.bytes,
                log.config.max_bytes,
                log.state.last_timestamp.unix_timestamp() * 1000,
            ));
            if counts.is_some() && log.state.last_sequence > *position {
                unread.push(Unread { log: log.config.name, partition, position: *position });
            }
        }
        problems.extend(self.standstill(pipeline, runner, &unread, process.restarts).await?);
        if let Some(stream) = streams::results(pipeline, operator)
            && let Some(results) = self.bus.stream(&stream).info().await?
        {
            expired = garoa_nats::expired(&results);
        }

        let status = OperatorStatus {
            name: name.clone(),
            kind: operator.kind().to_string(),
            version: version.0,
            lineage: operator.lineage.0,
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
            node: self.bus.node().to_string(),
            host: process.host,
        };
        Ok((status, Problem::merge(problems).into_iter().map(|problem| problem.by(name, *version)).collect()))
    }
}

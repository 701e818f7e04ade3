//! The gRPC service for the node's own manager and policy service.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{self, BoxStream, StreamExt};
use garoa_placement::{Input, Placer, Work};
use garoa_plan::Kind;
use garoa_proto::{
    Advice, Applied, Assignment, DrainRequest, MoveRequest, Moves, NodeName, NodeReport, NodeStatus,
    Observation, PipelineName, PolicyFile, PolicyOutcome, Problem, ProblemKind, Process, node_server,
};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status, Streaming};

use crate::child::Child;
use crate::config::Switch;
use crate::copies::{Launch, Slot};
use crate::orchestrator::{AppliedPolicies, Orchestrator};
use crate::{members, policies};

const MOVE_WITHIN: Duration = Duration::from_secs(120);

pub struct NodeService(pub Arc<Orchestrator>);

pub type Answer<T> = Result<Response<T>, Status>;

fn aborted(error: anyhow::Error) -> Status {
    Status::aborted(format!("{error:#}"))
}

impl NodeService {
    async fn wait_for<T>(&self, look: impl Fn(&Placer) -> Option<T>) -> Result<T, Status> {
        let looking = async {
            loop {
                if let Some(found) = look(&self.0.state().placer) {
                    return found;
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        let late = |_| Status::deadline_exceeded("the work is still moving; `garoa nodes` shows how it ends");
        timeout(MOVE_WITHIN, looking).await.map_err(late)
    }
}

#[tonic::async_trait]
impl node_server::Node for NodeService {
    async fn apply(&self, request: Request<Assignment>) -> Answer<Applied> {
        let Assignment { pipeline, versions } = request.into_inner();
        self.0.stage_in_memory();
        let Orchestrator { config, broker, .. } = &*self.0;
        let launch = Launch::own(config, &broker.url, &pipeline);
        let fixed: Vec<_> =
            versions.iter().filter(|version| version.kind() != Some(Kind::Rule)).cloned().collect();
        let mut retired = self.0.state().copies.run(Slot::Fixed(pipeline.clone()), &fixed, &launch);
        retired.extend(self.0.tell(Input::Assigned { pipeline: pipeline.clone(), versions }));

        // A version that has been ready once is no reason to hold an upgrade up: it will be back.
        let starting =
            try_join_all(self.0.state().copies.own(&pipeline).map(|(_, child)| child.health().ready()));
        let stopping = join_all(retired.iter().map(Child::stop));
        let (started, _) = tokio::join!(starting, stopping);
        started.map_err(aborted)?;
        Ok(Response::new(Applied {}))
    }

    async fn inspect(&self, request: Request<PipelineName>) -> Answer<NodeReport> {
        let name = request.into_inner().name;
        let state = self.0.state();
        let elsewhere = state.placer.elsewhere(&name);
        let mut system = System::new();
        let mut processes = Vec::new();
        // A copy that is only catching up here does not run the operator yet.
        for (version, child) in
            state.copies.own(&name).filter(|(it, _)| !elsewhere.iter().any(|(away, _)| away == it))
        {
            let health = child.health().now();
            let pid = Pid::from_u32(health.pid);
            let memory = ProcessRefreshKind::nothing().with_memory();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
            processes.push(Process {
                version: Some(version.clone()),
                pid: health.pid,
                restarts: health.restarts,
                memory_bytes: system.process(pid).map_or(0, sysinfo::Process::memory),
                host: String::new(),
                silent_since: child.health().silent_since().unwrap_or(0),
            });
        }
        processes.extend(elsewhere.into_iter().map(|(version, host)| Process {
            version: Some(version),
            host: host.unwrap_or_default(),
            ..Process::default()
        }));
        Ok(Response::new(NodeReport { processes }))
    }

    async fn next_fog(&self, request: Request<NodeName>) -> Answer<NodeName> {
        let mut fog = self.0.fog.subscribe();
        let next = fog.wait_for(|it| *it != request.get_ref().name).await.map_err(|it| aborted(it.into()))?;
        Ok(Response::new(NodeName { name: next.clone() }))
    }

    /// The journal and the policies are given only when the node is asked for by name.
    async fn describe(&self, request: Request<NodeName>) -> Answer<NodeStatus> {
        let (mut status, mut problems) = {
            let mut state = self.0.state();
            let mut status = NodeStatus {
                fog: state.memory.fog.clone(),
                link: state.uplink.describe(),
                ..state.placer.status()
            };
            if !request.into_inner().name.is_empty() {
                (status.journal, status.policies) = (state.journal.all(), state.adviser.text().to_owned());
            }
            (status, state.list_problems())
        };
        if let Some(member) = &self.0.member {
            member.borrow().describe(&mut status);
            let error = self.0.broker.health_error().await;
            let cause = error.map(|error| format!("its broker is not up to date: {error}"));
            problems.extend(cause.map(|cause| Problem::new(ProblemKind::Degraded, cause)));
        }
        status.add_problems(problems);
        Ok(Response::new(status))
    }

    async fn r#move(&self, request: Request<MoveRequest>) -> Answer<Moves> {
        let MoveRequest { pipeline, operator, to, .. } = request.into_inner();
        let work = Work { pipeline, operator };
        let before = {
            let mut state = self.0.state();
            let before = state.journal.count();
            let effects =
                state.placer.move_by_hand(self.0.now(), &work, &to).map_err(Status::failed_precondition)?;
            self.0.carry_out(&mut state, effects);
            before
        };
        let outcome = self.wait_for(|placer| placer.outcome(&work)).await?;
        outcome.map_err(|why| Status::failed_precondition(format!("{work} has not moved: {why}")))?;
        let state = self.0.state();
        let entries = state
            .journal
            .since(before)
            .filter(|it| it.pipeline == work.pipeline && it.operator == work.operator);
        Ok(Response::new(Moves { entries: entries.cloned().collect() }))
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<Moves> {
        let is_drained = !request.into_inner().undo;
        self.0.remember(&mut self.0.state(), |memory| memory.is_drained = is_drained).map_err(aborted)?;
        let before = self.0.state().journal.count();
        if let Some(member) = &self.0.member {
            members::drain(member, is_drained, MOVE_WITHIN).await;
        }
        self.0.tell(Input::Drain(is_drained));
        self.wait_for(|placer| (!is_drained || placer.has_emptied()).then_some(())).await?;
        Ok(Response::new(Moves { entries: self.0.state().journal.since(before).cloned().collect() }))
    }

    async fn apply_policies(&self, request: Request<PolicyFile>) -> Answer<PolicyOutcome> {
        let (PolicyFile { text, file_name, .. }, config) = (request.into_inner(), &self.0.config);
        if config.switches.policies == Switch::Off {
            return Err(Status::failed_precondition(format!("policies are switched off on {}", config.name)));
        }
        let warnings = policies::check(&file_name, &text)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let applied = AppliedPolicies { text: text.clone(), instead_of: config.policies.clone() };
        let mut state = self.0.state();
        self.0.remember(&mut state, |memory| memory.applied = Some(applied)).map_err(aborted)?;
        state.adviser.replace(text);
        Ok(Response::new(PolicyOutcome { warnings }))
    }

    type AdviseStream = BoxStream<'static, Result<Observation, Status>>;

    async fn advise(&self, request: Request<Streaming<Advice>>) -> Answer<Self::AdviseStream> {
        let (orchestrator, mut answers) = (self.0.clone(), request.into_inner());
        let mut observations = orchestrator.state().adviser.connect();
        tokio::spawn(async move {
            while let Ok(Some(advice)) = answers.message().await {
                orchestrator.tell(Input::Advice(Box::new(advice)));
            }
        });
        Ok(Response::new(stream::poll_fn(move |context| observations.poll_recv(context)).map(Ok).boxed()))
    }
}

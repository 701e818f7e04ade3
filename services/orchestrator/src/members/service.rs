//! The `Node` service as a member's manager sees it: for the whole cloud.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use garoa_credentials::Expected;
use garoa_plan::CLOUD;
use garoa_proto::ProblemKind::{Absent, Degraded};
use garoa_proto::members_server::Members;
use garoa_proto::node_client::NodeClient;
use garoa_proto::node_server::Node;
use garoa_proto::{
    Advice, Applied, Assignment, DrainRequest, MoveRequest, Moves, NodeList, NodeName, NodeReport,
    NodeStatus, PipelineName, PolicyFile, PolicyOutcome, Problem, Process,
};
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};

use super::{Shared, until};
use crate::node::{Answer, NodeService};

const ANSWER_WITHIN: Duration = Duration::from_secs(3);
/// Longer than a process may take to start.
const APPLY_WITHIN: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub struct MembersService {
    pub own: Arc<NodeService>,
    pub member: Shared,
}

impl MembersService {
    /// This member too is asked by way of its `node` port.
    async fn dial(&self, name: &str) -> Result<NodeClient<Channel>, Status> {
        let orchestrator = &self.own.0;
        let address = {
            let member = self.member.borrow();
            if !member.names().contains(name) {
                let names = Vec::from_iter(member.names().iter().cloned()).join(", ");
                return Err(Status::failed_precondition(format!("name one of the cloud's members: {names}")));
            }
            match member.others().find(|it| it.name == name).and_then(|it| it.address.as_ref()) {
                Some(address) => Some(format!("{}:{}", address.host, address.node_port)),
                None => (name == member.name())
                    .then(|| orchestrator.config.local(orchestrator.ports.node).to_string()),
            }
        };
        let dial = async {
            let endpoint = Endpoint::from_shared(format!("http://{}", address?)).ok()?;
            let dialling = orchestrator.config.guard.dial(&endpoint, Expected::Node(CLOUD.into()));
            timeout(ANSWER_WITHIN, dialling).await.ok()?.ok()
        };
        dial.await
            .map(NodeClient::new)
            .ok_or_else(|| Status::failed_precondition(format!("`{name}` is absent")))
    }

    /// Each member's name, with its answer if it gives one.
    async fn ask_all<T, F>(&self, ask: impl Fn(NodeClient<Channel>) -> F) -> Vec<(String, Option<T>)>
    where
        F: Future<Output = Answer<T>>,
    {
        let (names, ask) = (self.member.borrow().names().clone(), &ask);
        join_all(names.into_iter().map(|name| async move {
            let asking = async { ask(self.dial(&name).await?).await };
            let answer = timeout(ANSWER_WITHIN, asking).await.ok().and_then(Result::ok);
            (name, answer.map(Response::into_inner))
        }))
        .await
    }
}

#[tonic::async_trait]
impl Node for MembersService {
    async fn apply(&self, request: Request<Assignment>) -> Answer<Applied> {
        let assignment = request.into_inner();
        let term = self.member.borrow().term().ok_or_else(|| Status::unavailable("its term is over"))?;
        let stored = self.own.0.bus.in_term(Some(term)).members().put_assignment(&assignment).await;
        let revision = stored.map_err(|error| Status::unavailable(format!("{error:#}")))?;
        self.member.send_modify(|member| member.announce(revision));
        let outcome = until(&self.member, |member| member.outcome(&assignment.pipeline, revision));
        let outcome =
            timeout(APPLY_WITHIN, outcome).await.unwrap_or(Err("a member has not taken it up".into()));
        outcome.map(|()| Response::new(Applied {})).map_err(Status::aborted)
    }

    /// A version's processes count as one, with the first one's id.
    async fn inspect(&self, request: Request<PipelineName>) -> Answer<NodeReport> {
        let pipeline = request.get_ref();
        let mut report = NodeReport::default();
        for (host, own) in self.ask_all(|mut it| async move { it.inspect(pipeline.clone()).await }).await {
            for process in own.unwrap_or_default().processes {
                let Some(all) = report.processes.iter_mut().find(|it| it.version == process.version) else {
                    report.processes.push(Process { host: host.clone(), ..process });
                    continue;
                };
                all.silent_since = all.silent_since.max(process.silent_since);
                all.restarts += process.restarts;
                all.memory_bytes += process.memory_bytes;
                if all.host.rsplit(',').next() != Some(&host) {
                    all.host += &format!(",{host}");
                }
            }
        }
        Ok(Response::new(report))
    }

    async fn next_fog(&self, request: Request<NodeName>) -> Answer<NodeName> {
        self.own.next_fog(request).await
    }

    async fn describe(&self, request: Request<NodeName>) -> Answer<NodeStatus> {
        self.own.describe(request).await
    }

    async fn r#move(&self, _: Request<MoveRequest>) -> Answer<Moves> {
        Err(Status::failed_precondition(
            "the members spread the cloud's work by themselves; `garoa drain` takes it off one",
        ))
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<Moves> {
        self.dial(&request.get_ref().node).await?.drain(request.into_inner()).await
    }

    async fn apply_policies(&self, request: Request<PolicyFile>) -> Answer<PolicyOutcome> {
        self.dial(&request.get_ref().node).await?.apply_policies(request.into_inner()).await
    }

    type AdviseStream = <NodeService as Node>::AdviseStream;

    async fn advise(&self, request: Request<Streaming<Advice>>) -> Answer<Self::AdviseStream> {
        self.own.advise(request).await
    }
}

#[tonic::async_trait]
impl Members for MembersService {
    async fn list(&self, request: Request<NodeName>) -> Answer<NodeList> {
        let NodeName { name: wanted } = request.get_ref();
        let is_wanted = |name: &str| ["", CLOUD, name].contains(&wanted.as_str());
        if !self.member.borrow().names().iter().any(|name| is_wanted(name)) {
            return Ok(Response::new(NodeList::default()));
        }
        let all =
            self.ask_all(|mut it| async move { it.describe(NodeName { name: wanted.clone() }).await }).await;
        let describe = |(name, status): (String, Option<NodeStatus>)| {
            let member = self.member.borrow();
            let is_present = name == member.name() || member.others().any(|it| it.name == name);
            let (kind, cause) = match (member.strangers().any(|it| it.name == name), is_present) {
                (true, _) => (Degraded, "it runs another version of Garoa, and only keeps its replicas"),
                (false, true) => (Degraded, "its `node` port is slow to answer, or closed"),
                (false, false) => (Absent, "it is absent, so the cloud has a replica less"),
            };
            status.unwrap_or_else(|| {
                let mut status =
                    NodeStatus { name, layer: CLOUD.into(), is_present, ..NodeStatus::default() };
                status.add_problems([Problem::new(kind, cause)]);
                status
            })
        };
        Ok(Response::new(NodeList {
            nodes: all.into_iter().filter(|(it, _)| is_wanted(it)).map(describe).collect(),
        }))
    }
}

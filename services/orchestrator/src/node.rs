//! The gRPC service through which the manager says what this node runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use garoa_proto::{Applied, Assignment, NodeReport, PipelineName, Process, Version, node_server};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::sync::Mutex;
use tonic::{Request, Response, Status};

use crate::broker::{Broker, is_plain_subject};
use crate::child::Child;

#[derive(Clone)]
pub struct Node {
    broker: Arc<Broker>,
    nats: String,
    /// By pipeline.
    running: Arc<Mutex<BTreeMap<String, Versions>>>,
}

type Versions = Vec<(Version, Child)>;

impl Node {
    pub fn new(broker: Arc<Broker>, nats: String) -> Node {
        Node { broker, nats, running: Arc::default() }
    }

    pub async fn stop(&self) {
        join_all(self.running.lock().await.values().flatten().map(|(_, child)| child.stop())).await;
    }

    async fn assign(&self, Assignment { pipeline, versions, routes }: Assignment) -> Result<()> {
        let mut running = self.running.lock().await;
        let own = running.entry(pipeline.clone()).or_default();
        let retired: Vec<_> = own.extract_if(.., |(version, _)| !versions.contains(version)).collect();
        for version in versions {
            if !own.iter().any(|(known, _)| *known == version) {
                own.push((version.clone(), self.start(&pipeline, &version)?));
            }
        }
        // A version that has been ready once is no reason to hold an upgrade up: it will be back.
        let starting: Vec<_> = own
            .iter()
            .map(|(_, child)| child.health())
            .filter(|health| !health.now().has_been_ready)
            .collect();
        running.retain(|_, own| !own.is_empty());
        drop(running);

        let stopping = join_all(retired.iter().map(|(_, child)| child.stop()));
        let starting = try_join_all(starting.into_iter().map(|health| health.ready()));
        let (mapped, started, _) = tokio::join!(self.broker.map(&pipeline, routes), starting, stopping);
        mapped.and(started).map(drop)
    }

    fn start(&self, pipeline: &str, Version { operator, version, release }: &Version) -> Result<Child> {
        let args = [
            "operator",
            pipeline,
            operator,
            &format!("v{version}"),
            "--release",
            &release.to_string(),
            "--nats",
            &self.nats,
        ];
        Child::service(&format!("{pipeline}/{operator}@{version}"), args)
    }
}

#[tonic::async_trait]
impl node_server::Node for Node {
    async fn apply(&self, request: Request<Assignment>) -> Result<Response<Applied>, Status> {
        let assignment = request.into_inner();
        if !assignment.routes.iter().all(|route| is_plain_subject(&route.from) && is_plain_subject(&route.to))
        {
            return Err(Status::invalid_argument("a route is not a pair of Garoa's subjects"));
        }
        self.assign(assignment).await.map_err(|error| Status::aborted(format!("{error:#}")))?;
        Ok(Response::new(Applied {}))
    }

    async fn inspect(&self, request: Request<PipelineName>) -> Result<Response<NodeReport>, Status> {
        let name = request.into_inner().name;
        let mut system = System::new();
        let mut describe = |(version, child): &(Version, Child)| {
            let state = child.health().now();
            let pid = Pid::from_u32(state.pid);
            system.refresh_processes_specifics(
                ProcessesToUpdate::Some(&[pid]),
                false,
                ProcessRefreshKind::nothing().with_memory(),
            );
            let memory_bytes = system.process(pid).map_or(0, sysinfo::Process::memory);
            Process { version: Some(version.clone()), pid: state.pid, restarts: state.restarts, memory_bytes }
        };
        let processes =
            self.running.lock().await.get(&name).into_iter().flatten().map(&mut describe).collect();
        Ok(Response::new(NodeReport { processes, routes: self.broker.routes(&name).await }))
    }
}

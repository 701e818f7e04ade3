//! The cloud's side of its followers' sessions: it tells them what to run, and passes admin calls on.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, StreamExt};
use garoa_credentials::{Caller, HANDSHAKE_WITHIN};
use garoa_link::RoundTrip;
use garoa_plan::{CLOUD, Layer, ReleaseNo, Rollout, is_name};
use garoa_proto::{
    Answer, Call, FromFollower, Hello, ModuleName, NodeList, NodeName, NodeStatus, Pipelines, Problem,
    ProblemKind, ReleaseName, StoredModule, StoredRelease, ToFollower, call, fleet_server, from_follower,
    to_follower,
};
use garoa_upgrade::{Controller, Input};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{timeout, timeout_at};
use tonic::{Request, Response, Status, Streaming};

use crate::Manager;
use crate::admin::unavailable;
use crate::nodes::ANSWER_WITHIN;
use crate::status::Detail;

pub const FORMAT: u32 = 1;
/// How long a second copy of a node waits before it asks again.
pub const TWIN_PAUSE: Duration = Duration::from_secs(2);
const QUEUE: usize = 16;
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// The gateway waits nine seconds for a status.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

/// The nodes that are present, by name.
#[derive(Clone)]
pub struct Followers {
    present: Arc<Mutex<BTreeMap<String, Follower>>>,
    /// When each one's last session ended. Those that have had none have been absent since this manager started.
    left_at: watch::Sender<BTreeMap<String, i64>>,
    started_at: i64,
}

impl Default for Followers {
    fn default() -> Followers {
        Followers {
            present: Arc::default(),
            left_at: watch::Sender::default(),
            started_at: garoa_nats::now(),
        }
    }
}

#[derive(Clone)]
pub struct Follower {
    pub layer: Layer,
    /// When a second copy of it was last refused.
    twin: Option<(Instant, Problem)>,
    calls: mpsc::Sender<(Call, oneshot::Sender<Answer>)>,
    pub running: watch::Receiver<Pipelines>,
    /// How much longer than on a quick link it may take.
    slack: watch::Receiver<Duration>,
}

impl Followers {
    pub fn present(&self) -> BTreeMap<String, Follower> {
        self.with(|followers| followers.clone())
    }

    pub fn get(&self, name: &str) -> Option<Follower> {
        self.with(|followers| followers.get(name).cloned())
    }

    /// For a node that has not answered. One that still has its session has only just gone quiet.
    pub fn absence(&self, name: &str) -> Problem {
        let left_at = || self.left_at.borrow().get(name).copied().unwrap_or(self.started_at);
        let since = if self.get(name).is_some() { garoa_nats::now() } else { left_at() };
        Problem::new(ProblemKind::Absent, "it is absent").at(name).since(since)
    }

    fn with<T>(&self, work: impl FnOnce(&mut BTreeMap<String, Follower>) -> T) -> T {
        work(&mut self.present.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Follower {
    /// A node whose link has just died is still taken for present, so a question must not wait for ever.
    pub async fn in_time<T>(&self, answer: impl Future<Output = T>) -> Option<T> {
        let patience = LONGEST_WAIT.min(ANSWER_WITHIN + *self.slack.borrow());
        timeout(patience, answer).await.ok()
    }

    pub fn twin_problem(&self) -> Option<Problem> {
        self.twin.clone().filter(|(seen, _)| seen.elapsed() < 3 * TWIN_PAUSE).map(|(_, problem)| problem)
    }

    fn note_twin(&mut self) {
        let cause = "a second node has its name, and is refused; what that one takes waits there";
        let problem = Problem::new(ProblemKind::Twin, cause).since(garoa_nats::now());
        self.twin = Some((Instant::now(), problem.after(self.twin_problem().as_ref())));
    }

    pub async fn call<T: prost::Message + Default>(&self, body: call::Body) -> Result<T, Status> {
        self.call_for(Detail::All, body).await
    }

    pub async fn call_for<T: prost::Message + Default>(
        &self,
        detail: Detail,
        body: call::Body,
    ) -> Result<T, Status> {
        let gone = || Status::unavailable("the node went away before it answered");
        let (sender, answer) = oneshot::channel();
        let call = Call { id: 0, body: Some(body), only_problems: detail == Detail::Problems };
        self.calls.send((call, sender)).await.map_err(|_| gone())?;
        match answer.await.map_err(|_| gone())? {
            Answer { code: 0, result, .. } => {
                T::decode(result).map_err(|error| Status::internal(error.to_string()))
            }
            Answer { code, message, .. } => Err(Status::new(code.into(), message)),
        }
    }
}

#[tonic::async_trait]
impl fleet_server::Fleet for Manager {
    type FollowStream = BoxStream<'static, Result<ToFollower, Status>>;

    async fn follow(
        &self,
        request: Request<Streaming<FromFollower>>,
    ) -> Result<Response<Self::FollowStream>, Status> {
        let caller = request.extensions().get::<Caller>().cloned();
        let mut incoming = request.into_inner();
        let first = timeout(HANDSHAKE_WITHIN, incoming.message()).await.ok().transpose()?.flatten();
        let Some(from_follower::Body::Hello(hello)) = first.and_then(|first| first.body) else {
            return Err(Status::invalid_argument("a session starts with a hello"));
        };
        if let Some(caller) =
            caller.as_ref().filter(|it| (&it.name, &it.role.to_string()) != (&hello.name, &hello.layer))
        {
            return Err(Status::permission_denied(format!("its credentials are those of {caller}")));
        }
        let node = self.admit(hello).await?;

        let (outgoing, mut sent) = mpsc::channel(QUEUE);
        let manager = self.clone();
        tokio::spawn(async move {
            manager.attend(node, caller.unwrap_or_else(Caller::local), incoming, outgoing).await
        });
        let bodies = stream::poll_fn(move |context| sent.poll_recv(context));
        Ok(Response::new(bodies.map(|body| Ok(ToFollower { body: Some(body) })).boxed()))
    }

    async fn fetch(&self, request: Request<ReleaseName>) -> Result<Response<StoredRelease>, Status> {
        let caller = request.extensions().get::<Caller>().map(|caller| caller.name.clone());
        let ReleaseName { pipeline, release, joining_node } = request.into_inner();
        let release = ReleaseNo(release);
        // One that is starting may yet be abandoned, and its number used again.
        if self.pipeline(&pipeline)?.look(Controller::rollout).and_then(Rollout::committed) < Some(release) {
            return Err(Status::not_found("there is no such release"));
        }
        if !joining_node.is_empty() {
            let joining_node = caller.unwrap_or(joining_node);
            self.ask(&pipeline, |call| Input::Join(call, joining_node.into(), release)).await?;
        }
        let release = self.bus.records(&pipeline).sealed(release).await.map_err(unavailable)?;
        let release = release.ok_or_else(|| Status::not_found("there is no such release"))?;
        Ok(Response::new(StoredRelease { json: garoa_nats::encode(&release).map_err(unavailable)? }))
    }

    async fn fetch_module(&self, request: Request<ModuleName>) -> Result<Response<StoredModule>, Status> {
        let ModuleName { pipeline, hash } = request.into_inner();
        self.pipeline(&pipeline)?;
        if hash.len() != 64 || !hash.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Err(Status::invalid_argument("that is not a module's hash"));
        }
        Ok(Response::new(StoredModule {
            wasm: self.bus.records(&pipeline).module(&hash).await.map_err(unavailable)?,
        }))
    }
}

impl Manager {
    /// Puts a node on record.
    async fn admit(&self, Hello { format, name, layer, id, cloud }: Hello) -> Result<NodeStatus, Status> {
        let node = NodeStatus { name, layer, id, ..NodeStatus::default() };
        let NodeStatus { name, id, .. } = &node;
        let refusal = if format != FORMAT {
            format!("the node speaks format {format}, and the cloud format {FORMAT}")
        } else if !is_name(name) || name == CLOUD {
            "that is not a node's name".to_owned()
        } else if !self.members(name).await?.is_empty() {
            format!("a member of the cloud is called `{name}`")
        } else if !cloud.is_empty() && cloud != self.committed.borrow().cloud {
            "the node has the pipelines of another cloud, and following this one would delete them; \
             to start afresh, empty its directory"
                .to_owned()
        } else if self.is_present(name).await {
            self.followers.with(|all| all.get_mut(name).map(Follower::note_twin));
            return Err(Status::already_exists(format!("another node called `{name}` is present")));
        } else {
            let known = self.bus.store().node_status(name).await.map_err(unavailable)?;
            let wiped_at = match known {
                Some(known) if known.id != *id => {
                    tracing::warn!("{name} has been wiped or replaced; what it had not delivered is lost");
                    garoa_nats::now()
                }
                known => known.map_or(0, |known| known.wiped_at),
            };
            let node = NodeStatus { wiped_at, ..node };
            self.bus.store().put_node_status(&node).await.map_err(unavailable)?;
            return Ok(node);
        };
        Err(Status::failed_precondition(refusal))
    }

    /// A copy of a node's directory has its id too. But a node that asks again has given its old session up, and so
    /// does not answer there.
    async fn is_present(&self, name: &str) -> bool {
        let Some(follower) = self.followers.get(name) else { return false };
        let answer = follower.call::<NodeList>(call::Body::Nodes(NodeName::default()));
        matches!(follower.in_time(answer).await, Some(Ok(_)))
    }

    /// Returns once what the cloud tells its followers allows for it.
    async fn hear(&self, node: &str, running: &Pipelines) -> Result<(), Status> {
        self.pipelines.tell_all(|name| Input::Heard(node.into(), running.by_name.get(name).cloned())).await;
        try_join_all(self.pipelines.all().iter().map(|it| self.ask(&it.name, Input::Ping))).await.map(drop)
    }

    async fn attend(
        &self,
        node: NodeStatus,
        enrolled: Caller,
        mut incoming: Streaming<FromFollower>,
        outgoing: mpsc::Sender<to_follower::Body>,
    ) {
        let ((caller, mut calls), running) = (mpsc::channel(QUEUE), watch::Sender::<Pipelines>::default());
        let (slack, mut silent_at) = (watch::Sender::default(), None);
        let layer = node.layer().unwrap_or(Layer::Device);
        let follower = Follower {
            layer,
            twin: None,
            calls: caller.clone(),
            running: running.subscribe(),
            slack: slack.subscribe(),
        };
        self.followers.with(|followers| followers.insert(node.name.clone(), follower));
        self.pipelines.tell_all(|_| Input::Present(node.name.as_str().into(), layer)).await;
        tracing::info!("{} is present", node.name);

        let (mut wanted, mut is_heard) = (self.committed.subscribe(), false);
        wanted.mark_changed();
        let mut waiting: HashMap<u64, oneshot::Sender<Answer>> = HashMap::new();
        for id in 0.. {
            let next = async {
                match silent_at {
                    Some(deadline) => timeout_at(deadline, incoming.message()).await.unwrap_or(Ok(None)),
                    None => incoming.message().await,
                }
            };
            let body = tokio::select! {
                () = self.guard.until_revoked(&enrolled) => break,
                _ = wanted.changed(), if is_heard => to_follower::Body::Wanted(wanted.borrow_and_update().clone()),
                Some((call, answer)) = calls.recv() => {
                    waiting.retain(|_, answer| !answer.is_closed());
                    waiting.insert(id, answer);
                    to_follower::Body::Call(Call { id, ..call })
                }
                message = next => {
                    let mut echo = None;
                    match message.ok().flatten().and_then(|message| message.body) {
                        Some(from_follower::Body::Heartbeat(heartbeat)) => {
                            slack.send_replace(RoundTrip::told(heartbeat.slack_ms));
                            echo = Some(to_follower::Body::Heartbeat(heartbeat));
                        }
                        Some(from_follower::Body::Running(pipelines)) => {
                            running.send_replace(pipelines.clone());
                            let Ok(()) = self.hear(&node.name, &pipelines).await else { break };
                            is_heard = true;
                        }
                        Some(from_follower::Body::Answer(answer)) => {
                            waiting.remove(&answer.id).map(|caller| caller.send(answer));
                        }
                        Some(from_follower::Body::Hello(_)) | None => break,
                    }
                    if echo.is_some() || silent_at.is_some() {
                        silent_at = Some(tokio::time::Instant::now() + HEARTBEAT + ANSWER_WITHIN + *slack.borrow());
                    }
                    let Some(echo) = echo else { continue };
                    echo
                }
            };
            if outgoing.send(body).await.is_err() {
                break;
            }
        }
        // It may have come back already, in a new session.
        let is_this_session = |present: &Follower| present.calls.same_channel(&caller);
        if self.followers.get(&node.name).is_some_and(|present| is_this_session(&present)) {
            self.followers.with(|followers| followers.remove(&node.name));
            self.followers.left_at.send_modify(|all| all.extend([(node.name.clone(), garoa_nats::now())]));
            self.pipelines.tell_all(|_| Input::Absent(node.name.as_str().into())).await;
            tracing::info!("{} is absent", node.name);
        }
    }
}

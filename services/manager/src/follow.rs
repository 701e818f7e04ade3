//! A device's or a fog's session with the cloud. Without one, the node goes on running what it has.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use garoa_clock::Backoff;
use garoa_credentials::{Expected, HANDSHAKE_WITHIN};
use garoa_link::RoundTrip;
use garoa_plan::{Layer, NodeId, is_name};
use garoa_proto::admin_server::Admin;
use garoa_proto::fleet_client::FleetClient;
use garoa_proto::host_client::HostClient;
use garoa_proto::{
    Answer, Call, FromFollower, Heartbeat, Hello, NodeName, Pipelines, Problem, ProblemKind, ToFollower, Who,
    call, from_follower, to_follower,
};
use garoa_upgrade::{Input, Intent};
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::Manager;
use crate::fleet::{FORMAT, HEARTBEAT, TWIN_PAUSE};
use crate::nodes::ANSWER_WITHIN;
use crate::status::Detail;

const RECONNECT: Backoff = Backoff::new(Duration::from_millis(750), Duration::from_millis(750));
const CATCH_UP_WITHIN: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 16;
/// A release holds its rules twice, and schemas besides.
const MAX_RELEASE_BYTES: usize = 16 << 20;
const CONNECT_WITHIN: Duration = Duration::from_secs(8);
/// All else waits behind this much of a module, which is two seconds of the slowest link.
const WINDOW_BYTES: u32 = 16 << 10;

impl Manager {
    /// By way of each of these orchestrators in turn, if there are any.
    pub async fn follow_cloud(self, members: Vec<Uri>) {
        for cloud in members.iter().cycle() {
            let Err(error) = self.session(cloud).await;
            self.cloud.send_replace(None);
            let cause = error
                .downcast_ref::<Status>()
                .map_or(error.root_cause().to_string(), |it| it.message().into());
            let problem = format!("it is not following the cloud at {cloud}: {cause}");
            let earlier = self.link_problem.borrow().clone();
            if earlier.is_none() {
                tracing::warn!("{problem}");
            }
            let problem =
                Problem::new(ProblemKind::LinkDown, problem).about("session").since(garoa_nats::now());
            self.link_problem.send_replace(Some(problem.after(earlier.as_ref())));
            // Spread out, so that a fleet does not come back all at once.
            let is_twin = error.downcast_ref::<Status>().is_some_and(|it| it.code() == Code::AlreadyExists);
            sleep(if is_twin { TWIN_PAUSE } else { RECONNECT.with_jitter(fastrand::u64(..)).pause(0) }).await;
        }
    }

    /// A node that has gone back to an older store should take no events under a release that has retired elsewhere.
    /// So before it says that it is ready, it gives the cloud a moment to bring it up to date.
    pub async fn catch_up(&self) {
        let pipelines = self.pipelines.all();
        let caught_up = join_all(pipelines.iter().map(|it| it.until(|it| !it.is_catching_up())));
        let mut link_problem = self.link_problem.subscribe();
        tokio::select! {
            _ = timeout(CATCH_UP_WITHIN, caught_up) => {}
            _ = link_problem.wait_for(Option::is_some) => {}
        }
    }

    /// After a handover, a device's outlets follow its link to the next fog.
    pub async fn follow_fog(self) {
        loop {
            let known = NodeName { name: self.fog.borrow().clone().map(NodeId::take).unwrap_or_default() };
            let followed = async {
                let fog = NodeId::new(self.node.clone().next_fog(known).await?.into_inner().name);
                anyhow::ensure!(is_name(fog.as_str()), "it has no fog");
                self.bus.store().put_fog(&fog).await?;
                self.fog.send_replace(Some(fog.clone()));
                self.pipelines.tell_all(|_| Input::Fog(fog.clone())).await;
                Ok(())
            };
            if let Err(error) = followed.await {
                tracing::debug!("cannot send to a new fog yet: {error:#}");
                sleep(RECONNECT.pause(0)).await;
            }
        }
    }

    pub fn intent(&self, pipeline: &str) -> Intent {
        let wanted = self.wanted.borrow();
        match wanted.by_name.get(pipeline) {
            Some(deployed) => Intent::Deployed(deployed.clone().into()),
            None if wanted.cloud.is_empty() || self.is_orphan(pipeline) => Intent::Unknown,
            None => Intent::Removed,
        }
    }

    async fn want(&self, pipelines: Pipelines) -> Result<()> {
        if self.wanted.borrow().cloud != pipelines.cloud {
            self.bus.store().put_cloud_id(&pipelines.cloud).await?;
        }
        self.note_revoked(&pipelines.revoked).await?;
        self.wanted.send_replace(pipelines.clone());
        self.pipelines.tell_all(|name| Input::Intent(self.intent(name))).await;
        for name in pipelines.by_name.keys().filter(|name| is_name(name)) {
            self.open(name).await?;
        }
        Ok(())
    }

    async fn session(&self, cloud: &Uri) -> Result<Infallible> {
        let mut host = HostClient::new(self.dial(cloud.clone(), HANDSHAKE_WITHIN).await?);
        let began = Instant::now();
        let identity = host.identify(Who {}).await?.into_inner();
        let round_trip = watch::Sender::new(RoundTrip::of(began.elapsed()));
        drop(host);
        anyhow::ensure!(
            identity.layer() == Some(Layer::Cloud),
            "that is the {} {}",
            identity.layer,
            identity.name
        );
        let admin = format!("http://{}:{}", cloud.host().context("its URL has no host")?, identity.grpc_port);
        let patience = ANSWER_WITHIN + round_trip.borrow().slack();
        let fleet = FleetClient::new(self.dial(admin.parse()?, patience).await?);
        let fleet = fleet.max_decoding_message_size(MAX_RELEASE_BYTES).accept_compressed(Gzip);
        let mut follower =
            if identity.takes_heartbeats { fleet.clone().send_compressed(Gzip) } else { fleet.clone() };

        let has_pipelines = !self.bus.store().pipelines().await?.is_empty();
        let cloud = self.bus.store().cloud_id().await?.filter(|_| has_pipelines).unwrap_or_default();
        let (outgoing, mut sent) = mpsc::channel(AT_ONCE);
        let (name, layer, id) = (self.bus.node().to_string(), self.layer.to_string(), self.id.clone());
        let hello = Hello { format: FORMAT, name, layer, id, cloud };
        outgoing.send(from_follower::Body::Hello(hello)).await?;
        let bodies = stream::poll_fn(move |context| sent.poll_recv(context));
        let incoming =
            follower.follow(bodies.map(|body| FromFollower { body: Some(body) })).await?.into_inner();
        self.link_problem.send_replace(None);
        self.cloud.send_replace(Some(fleet));
        tracing::info!("following the cloud");

        let heartbeats = async {
            loop {
                let slack_ms = round_trip.borrow().slack().as_millis() as u32;
                let heartbeat = Heartbeat { sent_us: began.elapsed().as_micros() as u64, slack_ms };
                outgoing.send(from_follower::Body::Heartbeat(heartbeat)).await?;
                sleep(HEARTBEAT).await;
            }
        };
        let echoed = |sent| round_trip.send_modify(|it| it.note(began.elapsed().saturating_sub(sent)));
        tokio::select! {
            ended = self.obey(incoming, &outgoing, echoed) => ended,
            ended = heartbeats, if identity.takes_heartbeats => ended,
        }
    }

    async fn obey(
        &self,
        mut incoming: Streaming<ToFollower>,
        outgoing: &mpsc::Sender<from_follower::Body>,
        echoed: impl Fn(Duration),
    ) -> Result<Infallible> {
        let mut running = self.committed.subscribe();
        running.mark_changed();
        let mut answers = FuturesUnordered::new();
        loop {
            let body = tokio::select! {
                _ = running.changed() => from_follower::Body::Running(running.borrow_and_update().clone()),
                Some(answer) = answers.next() => from_follower::Body::Answer(answer),
                message = incoming.message(), if answers.len() < AT_ONCE => {
                    match message?.and_then(|message| message.body).ok_or_else(|| anyhow!("it hung up"))? {
                        to_follower::Body::Wanted(pipelines) => self.want(pipelines).await?,
                        to_follower::Body::Call(call) => answers.push(self.answer(call)),
                        to_follower::Body::Heartbeat(own) => echoed(Duration::from_micros(own.sent_us)),
                    }
                    continue;
                }
            };
            outgoing.send(body).await?;
        }
    }

    async fn answer(&self, Call { id, body, only_problems }: Call) -> Answer {
        fn encode(response: Response<impl Message>) -> Vec<u8> {
            response.into_inner().encode_to_vec()
        }
        let result = match body {
            Some(call::Body::Status(request)) => {
                self.report(&request.name, Detail::asked(only_problems)).await.map(|it| it.encode_to_vec())
            }
            Some(call::Body::Nodes(request)) => self
                .list_nodes(&request.name, Detail::asked(only_problems))
                .await
                .map(|it| it.encode_to_vec()),
            Some(call::Body::Move(request)) => self.r#move(Request::new(request)).await.map(encode),
            Some(call::Body::Drain(request)) => self.drain(Request::new(request)).await.map(encode),
            Some(call::Body::ApplyPolicies(request)) => {
                self.apply_policies(Request::new(request)).await.map(encode)
            }
            Some(call::Body::Forget(request)) => self.forget(Request::new(request)).await.map(encode),
            Some(call::Body::Acknowledge(request)) => {
                self.acknowledge(Request::new(request)).await.map(encode)
            }
            Some(call::Body::Committed(request)) => self.committed(Request::new(request)).await.map(encode),
            Some(call::Body::Resend(request)) => self.resend(Request::new(request)).await.map(encode),
            None => Err(Status::unimplemented("the node does not know this call")),
        };
        match result {
            Ok(result) => Answer { id, result: result.into(), ..Answer::default() },
            Err(status) => Answer {
                id,
                code: status.code().into(),
                message: status.message().into(),
                ..Answer::default()
            },
        }
    }

    /// It pings once nothing at all has come for a while, and then waits for that long.
    async fn dial(&self, uri: Uri, patience: Duration) -> Result<Channel> {
        let endpoint = Endpoint::from(uri).connect_timeout(CONNECT_WITHIN).keep_alive_while_idle(true);
        let endpoint = endpoint.http2_keep_alive_interval(ANSWER_WITHIN).keep_alive_timeout(patience);
        let endpoint = endpoint.initial_stream_window_size(WINDOW_BYTES);
        self.guard.dial(&endpoint, Expected::AtLeast(Layer::Cloud)).await
    }
}

//! The gRPC service for other nodes, and the host's side of an offload session.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::{self, BoxStream, StreamExt};
use garoa_credentials::Caller;
use garoa_link::RoundTrip;
use garoa_placement::{GuestId, Input, Layer};
use garoa_plan::{Kind, is_name};
use garoa_proto::{
    Admitted, FromHome, FromHost, Identity, Joiner, Offer, Who, Workload, from_home, from_host, host_server,
};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};
use tracing::Span;

use crate::orchestrator::Orchestrator;
use crate::session;

/// More than an upgrade can have live, and few enough that one session cannot fill the process table.
const MOST_VERSIONS: usize = 16;

pub struct HostService {
    orchestrator: Arc<Orchestrator>,
    sessions: AtomicU64,
}

/// Dropping it ends the session.
pub struct Guest {
    pub home: String,
    pub pipeline: String,
    /// The broker through which its copy reaches the log.
    pub nats: String,
    answers: mpsc::Sender<FromHost>,
}

impl Guest {
    /// A home that reads nothing will find the session silent, and end it.
    pub fn answer(&self, body: from_host::Body) {
        self.answers.try_send(FromHost { body: Some(body) }).ok();
    }
}

impl HostService {
    pub fn new(orchestrator: Arc<Orchestrator>) -> HostService {
        HostService { orchestrator, sessions: AtomicU64::new(0) }
    }
}

#[tonic::async_trait]
impl host_server::Host for HostService {
    async fn identify(&self, _: Request<Who>) -> Result<Response<Identity>, Status> {
        match &self.orchestrator.member {
            Some(member) if !member.borrow().takes_work() => Err(Status::unavailable("ask another member")),
            _ => Ok(Response::new(self.orchestrator.identity.clone())),
        }
    }

    /// The broker would drop the first link for the second, and the two nodes would take turns for ever.
    async fn admit(&self, request: Request<Joiner>) -> Result<Response<Admitted>, Status> {
        let enrolled = request.extensions().get::<Caller>().filter(|_| self.orchestrator.config.is_guarded());
        let name = enrolled.map_or(&request.get_ref().name, |caller| &caller.name);
        if !is_name(name) {
            return Err(Status::invalid_argument("that is not a node's name"));
        }
        match self.orchestrator.bus.reaches(name).await {
            true => Err(Status::already_exists(format!("another node called `{name}` is linked"))),
            false => Ok(Response::new(Admitted {})),
        }
    }

    type OffloadStream = BoxStream<'static, Result<FromHost, Status>>;

    async fn offload(
        &self,
        request: Request<Streaming<FromHome>>,
    ) -> Result<Response<Self::OffloadStream>, Status> {
        let id = GuestId(self.sessions.fetch_add(1, Ordering::Relaxed));
        let (orchestrator, from) = (self.orchestrator.clone(), request.remote_addr());
        let caller = request.extensions().get::<Caller>().cloned();
        let (answers, mut outgoing) = mpsc::channel(32);
        let call = Span::current();
        tokio::spawn(async move {
            let enrolled = caller.clone().unwrap_or_else(Caller::local);
            let served = tokio::select! {
                served = serve(&orchestrator, id, (from, caller), request.into_inner(), answers, call) => served,
                () = orchestrator.config.guard.until_revoked(&enrolled) => Ok(()),
            };
            if let Err(error) = served {
                tracing::debug!("a guest's session is over: {error}");
            }
            orchestrator.tell(Input::Left(id));
            orchestrator.state().guests.remove(&id);
        });
        Ok(Response::new(stream::poll_fn(move |context| outgoing.poll_recv(context)).map(Ok).boxed()))
    }
}

async fn serve(
    orchestrator: &Arc<Orchestrator>,
    id: GuestId,
    (from, caller): (Option<SocketAddr>, Option<Caller>),
    mut messages: Streaming<FromHome>,
    answers: mpsc::Sender<FromHost>,
    call: Span,
) -> Result<()> {
    let first = session::next(&mut messages, RoundTrip::default().slack(), || {}).await?;
    let Some(from_home::Body::Offer(offer)) = first.body else { bail!("it did not begin with an offer") };
    let (mut slack, mut versions) = (RoundTrip::told(first.slack_ms), Vec::new());
    let nats = match check(&offer, caller).and_then(|()| broker_for(orchestrator, &offer, from)) {
        Ok(nats) => nats,
        Err(why) => {
            return Ok(answers.try_send(FromHost { body: Some(from_host::Body::Refused(why.to_string())) })?);
        }
    };
    let (home, pipeline, operator) = (offer.home.clone(), offer.pipeline.clone(), offer.operator.clone());
    orchestrator.state().guests.insert(id, Guest { home, pipeline, nats, answers });
    call.in_scope(|| orchestrator.tell(Input::Offered(id, Box::new(offer))));
    drop(call);

    while orchestrator.state().guests.contains_key(&id) {
        let FromHome { body, slack_ms } = session::next(&mut messages, slack, || {}).await?;
        slack = RoundTrip::told(slack_ms);
        match body {
            Some(from_home::Body::Ping(sent)) => orchestrator.state().answer(id, from_host::Body::Pong(sent)),
            Some(from_home::Body::Workload(mut workload)) => {
                match workload.versions.is_empty() {
                    true => workload.versions.clone_from(&versions),
                    false => versions.clone_from(&workload.versions),
                }
                check_versions(&operator, &workload)?;
                orchestrator.tell(Input::Reported(id, workload));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Its names become a process's arguments.
fn check(offer: &Offer, caller: Option<Caller>) -> Result<()> {
    let is_home = |it: Caller| it.name == offer.home && it.role.to_string() == offer.home_layer;
    ensure!(caller.is_none_or(is_home), "a node can offer only its own work");
    ensure!(
        [&offer.home, &offer.pipeline, &offer.operator].iter().all(|name| is_name(name)),
        "the offer has a bad name"
    );
    check_versions(&offer.operator, offer.workload.as_ref().context("the offer has no workload")?)
}

fn check_versions(operator: &str, Workload { versions, .. }: &Workload) -> Result<()> {
    ensure!((1..=MOST_VERSIONS).contains(&versions.len()), "an offer has from 1 to {MOST_VERSIONS} versions");
    ensure!(
        versions.iter().all(|it| it.operator == operator && it.kind() == Some(Kind::Rule)),
        "only one operator can be offered"
    );
    Ok(())
}

/// A host above the home reaches it across the brokers' link. A peer has to dial the home's broker.
fn broker_for(orchestrator: &Orchestrator, offer: &Offer, from: Option<SocketAddr>) -> Result<String> {
    let Orchestrator { config, broker, .. } = orchestrator;
    let layer = offer.home_layer.parse::<Layer>().ok().filter(|layer| *layer <= config.layer);
    if layer.context("work does not move to a lower layer")? < config.layer {
        return Ok(broker.url.clone());
    }
    let address = offer.nats_address.parse::<IpAddr>().ok().or(from.map(|from| from.ip()));
    let (address, port) =
        address.zip(u16::try_from(offer.nats_port).ok()).context("the offer names no broker")?;
    ensure!(
        address.is_loopback() || config.is_guarded(),
        "with no credentials, it trusts only nodes on loopback"
    );
    Ok(format!("{}://{}", if config.is_guarded() { "tls" } else { "nats" }, SocketAddr::new(address, port)))
}

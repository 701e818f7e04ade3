//! The home's side of an offload session.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::stream::{self, Stream, StreamExt};
use garoa_credentials::{Expected, HANDSHAKE_WITHIN};
use garoa_link::RoundTrip;
use garoa_placement::{Host, Input, Layer, SessionId, Work};
use garoa_proto::host_client::HostClient;
use garoa_proto::{FromHome, Offer, Workload, from_home, from_host};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tonic::Streaming;
use tracing::field::Empty;
use tracing::{Instrument, Span, debug_span};

use crate::config::ENGINE;
use crate::orchestrator::Orchestrator;
use crate::survey;

const PING_EVERY: Duration = Duration::from_millis(250);
const IN_TIME: Duration = Duration::from_millis(500);
/// On a quick link. It is counted in waits rather than by the clock, so that a node which has itself been held
/// up does not blame the other.
const SILENCE: Duration = Duration::from_secs(2);

/// Dropping it ends the session.
pub struct Session {
    pub work: Work,
    /// The host, unless that is above this node.
    pub peer: Option<String>,
    workload: watch::Sender<Workload>,
    task: JoinHandle<()>,
}

impl Session {
    pub fn open(orchestrator: &Arc<Orchestrator>, id: SessionId, host: Host, offer: Offer) -> Session {
        let listen = orchestrator.config.listen;
        let offer = Offer {
            engine: ENGINE.into(),
            nats_address: if listen.is_unspecified() { String::new() } else { listen.to_string() },
            nats_port: orchestrator.ports.nats.into(),
            ..offer
        };
        let work = Work { pipeline: offer.pipeline.clone(), operator: offer.operator.clone() };
        let peer = (host.layer == orchestrator.config.layer).then(|| host.name.clone());
        let (workload, workloads) = watch::channel(Workload::default());
        let Offer { home, pipeline, operator, .. } = &offer;
        let handshake = debug_span!(parent: None, "handshake", pipeline, operator, home, host = host.name, refused = Empty);
        let orchestrator = orchestrator.clone();
        let task = tokio::spawn(async move {
            let round_trip = watch::Sender::default();
            let outgoing = outgoing(orchestrator.clone(), offer, workloads, round_trip.subscribe());
            let why = follow(&orchestrator, id, host, outgoing, round_trip, handshake)
                .await
                .unwrap_or_else(|error| error.to_string());
            orchestrator.tell(Input::Ended(id, why));
        });
        Session { work, peer, workload, task }
    }

    pub fn report(&self, workload: Workload) {
        self.workload.send_replace(workload);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The offer, then pings and the latest workload, until the [`Session`] is dropped.
fn outgoing(
    orchestrator: Arc<Orchestrator>,
    offer: Offer,
    workloads: watch::Receiver<Workload>,
    round_trip: watch::Receiver<RoundTrip>,
) -> impl Stream<Item = FromHome> {
    let rest = stream::unfold(
        (orchestrator, workloads, round_trip.clone(), Duration::ZERO),
        async |(orchestrator, mut workloads, round_trip, pinged)| {
            let due = pinged + PING_EVERY.max(round_trip.borrow().get() / 2);
            let (body, pinged) = tokio::select! {
                changed = workloads.changed() => {
                    changed.ok()?;
                    (from_home::Body::Workload(workloads.borrow_and_update().clone()), pinged)
                }
                () = sleep(due.saturating_sub(orchestrator.now())) => {
                    let now = orchestrator.now();
                    (from_home::Body::Ping(now.as_micros() as u64), now)
                }
            };
            Some((body, (orchestrator, workloads, round_trip, pinged)))
        },
    );
    let mut known = Vec::new();
    stream::iter([from_home::Body::Offer(offer)]).chain(rest).map(move |mut body| {
        if let from_home::Body::Workload(Workload { versions, .. }) = &mut body
            && std::mem::replace(&mut known, versions.clone()) == *versions
        {
            versions.clear();
        }
        FromHome { body: Some(body), slack_ms: round_trip.borrow().slack().as_millis() as u32 }
    })
}

/// Gives the reason for a refusal, and fails for any other ending.
async fn follow(
    orchestrator: &Arc<Orchestrator>,
    id: SessionId,
    Host { name, mut url, layer }: Host,
    outgoing: impl Stream<Item = FromHome> + Send + 'static,
    round_trip: watch::Sender<RoundTrip>,
    mut handshake: Span,
) -> Result<String> {
    if layer == Layer::Cloud && orchestrator.config.cloud.len() > 1 {
        (url, _) = survey::find_cloud(orchestrator).await.context("none of its members answers")?;
    }
    let dial = async {
        let channel = orchestrator.config.guard.dial(&url.parse()?, Expected::Node(name)).await;
        let mut client = HostClient::new(channel.with_context(|| format!("it cannot be reached at {url}"))?);
        let asked = Instant::now();
        let session = client.offload(garoa_trace::request(outgoing)).await;
        round_trip.send_replace(RoundTrip::of(asked.elapsed()));
        session.map_err(|status| anyhow!("it takes no session: {}", status.message()))
    };
    let dial = dial.instrument(handshake.clone());
    // The link to a host above is up, and may be slow. A peer is near, and may be gone.
    let patience = if layer > orchestrator.config.layer { HANDSHAKE_WITHIN } else { SILENCE };
    let mut answers =
        timeout(patience, dial).await.with_context(|| format!("it does not answer at {url}"))??.into_inner();
    loop {
        let slack = round_trip.borrow().slack();
        orchestrator.tell(Input::Slack(id, slack));
        let answer = next(&mut answers, slack, || drop(orchestrator.tell(Input::Pinged(id, None)))).await?;
        orchestrator.tell(match answer.body {
            Some(from_host::Body::Refused(why)) => {
                handshake.record("refused", &why);
                return Ok(why);
            }
            Some(from_host::Body::Accepted(_)) => {
                drop(std::mem::replace(&mut handshake, Span::none()));
                Input::Accepted(id)
            }
            Some(from_host::Body::HandBack(why)) => Input::HandedBack(id, why),
            Some(from_host::Body::Pong(sent)) => {
                let took = orchestrator.now().saturating_sub(Duration::from_micros(sent));
                round_trip.send_modify(|round_trip| round_trip.note(took));
                Input::Pinged(id, Some(took).filter(|time| *time <= IN_TIME))
            }
            None => continue,
        });
    }
}

/// The other side's next message, for which a slow link has some `slack`. Calls `missed` for each wait in vain.
pub async fn next<T>(messages: &mut Streaming<T>, slack: Duration, missed: impl Fn()) -> Result<T> {
    for _ in 0..(SILENCE + slack).as_millis() / IN_TIME.as_millis() {
        match timeout(IN_TIME, messages.message()).await {
            Ok(Ok(Some(message))) => return Ok(message),
            Ok(Ok(None)) => bail!("it ended the session"),
            Ok(Err(_)) => bail!("the connection to it broke"),
            Err(_) => missed(),
        }
    }
    bail!("it has been silent for {} s", (SILENCE + slack).as_secs())
}

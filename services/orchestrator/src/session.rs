//! The home's side of an offload session.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::stream::{self, Stream, StreamExt};
use garoa_credentials::Expected;
use garoa_placement::{Host, Input, Layer, SessionId, Work};
use garoa_proto::host_client::HostClient;
use garoa_proto::{FromHome, Offer, Workload, from_home, from_host};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tonic::Streaming;
use tracing::field::Empty;
use tracing::{Instrument, Span, debug_span};

use crate::config::ENGINE;
use crate::orchestrator::Orchestrator;
use crate::relay;

const PING_EVERY: Duration = Duration::from_millis(250);
const IN_TIME: Duration = Duration::from_millis(500);
/// Silence is counted in waits rather than by the clock, so that a node which has itself been held
/// up does not blame the other.
const SILENT_WAITS: u32 = 4;
const SILENCE: Duration = IN_TIME.saturating_mul(SILENT_WAITS);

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
            let outgoing = outgoing(orchestrator.clone(), offer, workloads);
            let why = follow(&orchestrator, id, host, outgoing, handshake)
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
) -> impl Stream<Item = FromHome> {
    let rest = stream::unfold(
        (orchestrator, workloads, Duration::ZERO),
        async |(orchestrator, mut workloads, pinged)| {
            let (body, pinged) = tokio::select! {
                changed = workloads.changed() => {
                    changed.ok()?;
                    (from_home::Body::Workload(workloads.borrow_and_update().clone()), pinged)
                }
                () = sleep((pinged + PING_EVERY).saturating_sub(orchestrator.now())) => {
                    let now = orchestrator.now();
                    (from_home::Body::Ping(now.as_micros() as u64), now)
                }
            };
            Some((body, (orchestrator, workloads, pinged)))
        },
    );
    stream::iter([from_home::Body::Offer(offer)]).chain(rest).map(|body| FromHome { body: Some(body) })
}

/// Gives the reason for a refusal, and fails for any other ending.
async fn follow(
    orchestrator: &Arc<Orchestrator>,
    id: SessionId,
    Host { name, mut url, layer }: Host,
    outgoing: impl Stream<Item = FromHome> + Send + 'static,
    mut handshake: Span,
) -> Result<String> {
    if layer == Layer::Cloud && orchestrator.config.cloud.len() > 1 {
        (url, _) = relay::find_cloud(orchestrator).await.context("none of its members answers")?;
    }
    let dial = async {
        let channel = orchestrator.config.guard.dial(&url.parse()?, Expected::Node(name)).await;
        let mut client = HostClient::new(channel.with_context(|| format!("it cannot be reached at {url}"))?);
        client
            .offload(garoa_trace::request(outgoing))
            .await
            .map_err(|status| anyhow!("it takes no session: {}", status.message()))
    };
    let dial = dial.instrument(handshake.clone());
    let mut answers =
        timeout(SILENCE, dial).await.with_context(|| format!("it does not answer at {url}"))??.into_inner();
    loop {
        let answer = next(&mut answers, || drop(orchestrator.tell(Input::Pinged(id, None)))).await?;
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
                let round_trip = orchestrator.now().saturating_sub(Duration::from_micros(sent));
                Input::Pinged(id, Some(round_trip).filter(|time| *time <= IN_TIME))
            }
            None => continue,
        });
    }
}

/// The other side's next message. Calls `missed` for each wait in vain.
pub async fn next<T>(messages: &mut Streaming<T>, missed: impl Fn()) -> Result<T> {
    for _ in 0..SILENT_WAITS {
        match timeout(IN_TIME, messages.message()).await {
            Ok(Ok(Some(message))) => return Ok(message),
            Ok(Ok(None)) => bail!("it ended the session"),
            Ok(Err(_)) => bail!("the connection to it broke"),
            Err(_) => missed(),
        }
    }
    bail!("it has been silent for {} s", SILENCE.as_secs())
}

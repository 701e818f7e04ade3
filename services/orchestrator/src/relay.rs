//! Carries the broker's leaf link to the current upstream, so that a handover needs no restart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use garoa_access::{Caller, Greeting, Side};
use garoa_credentials::{Expected, Guard, HANDSHAKE_WITHIN};
use garoa_link::{RoundTrip, TICK, Tunnel, Usage};
use garoa_placement::{Input, Layer};
use garoa_proto::host_client::HostClient;
use garoa_proto::{Joiner, LinkUse};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tonic::Code;
use tonic::transport::Uri;

use crate::config::Config;
use crate::orchestrator::Orchestrator;
use crate::tunnel::{self, Wire};
use crate::{gate, survey};

/// If the node above has a dead link of this name, it answers once it has noticed.
const ADMIT_WITHIN: Duration = Duration::from_secs(8);
/// How long the broker is kept waiting when there is nowhere to go, so that it does not spin.
const PAUSE: Duration = Duration::from_secs(1);
const GOODBYE_WITHIN: Duration = Duration::from_millis(500);
/// By then an upstream has noticed that a quick link died in silence. A broker that reaches another one
/// sooner is taken for a loop, and waits 30 seconds.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(5);
/// Most batches then cross in one read and one write.
const BUFFER: usize = 128 << 10;

/// What has been measured of the way up, since the node started.
#[derive(Default)]
pub struct Uplink {
    /// By URL: how long each upstream last took to say who it is.
    pub answer_times: BTreeMap<String, Duration>,
    /// Of the present link, or the last.
    round_trip: RoundTrip,
    usage: Usage,
}

impl Uplink {
    /// `None` until something has gone through a tunnel.
    pub fn describe(&self) -> Option<LinkUse> {
        let Usage { sent_bytes, received_bytes, events } = self.usage;
        let bytes_per_event = (events > 0).then(|| (sent_bytes + received_bytes) as f64 / events as f64);
        let round_trip_ms = self.round_trip.get().as_secs_f64() * 1e3;
        (sent_bytes > 0).then_some(LinkUse {
            sent_bytes,
            received_bytes,
            events,
            bytes_per_event,
            round_trip_ms,
        })
    }
}

#[derive(Clone, PartialEq)]
pub struct Target {
    upstream: usize,
    /// Its orchestrator's.
    url: String,
    address: String,
}

impl Target {
    /// All of a node's ports are at the address in its URL. The last upstream is the cloud.
    pub fn new(config: &Config, upstream: usize, leaf_port: u32, cloud: Option<&str>) -> Option<Target> {
        let url = config.fogs.get(upstream).map(String::as_str).or(cloud)?.to_owned();
        Some(Target { upstream, address: format!("{}:{leaf_port}", url.parse::<Uri>().ok()?.host()?), url })
    }
}

pub async fn run(orchestrator: &Arc<Orchestrator>, listener: TcpListener) {
    let mut targets = orchestrator.target.subscribe();
    // The upstream that may still believe in the last link, and until when.
    let mut haunted: Option<(Target, Instant)> = None;
    loop {
        let Ok((broker, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        timeout(PAUSE, targets.wait_for(Option::is_some)).await.ok();
        let Some(target) = targets.borrow_and_update().clone() else { continue };
        if let Some((_, until)) =
            haunted.clone().filter(|(old, until)| *old != target && Instant::now() < *until)
        {
            timeout_at(until.min(Instant::now() + PAUSE), targets.changed()).await.ok();
            continue;
        }
        let patience = survey::patience(orchestrator, &target.url);
        let link = async {
            timeout(ADMIT_WITHIN + patience, ask_to_link(orchestrator, &target)).await??;
            timeout(patience, dial(&target, &orchestrator.config.guard)).await?
        };
        let link = tokio::select! {
            link = link => link,
            _ = targets.changed() => continue,
        };
        let Ok(upstream) = link else {
            orchestrator.tell(Input::Unreachable(target.upstream));
            timeout(PAUSE, targets.changed()).await.ok();
            continue;
        };
        orchestrator.tell(Input::Linked(target.upstream));
        remember_fog(orchestrator);
        haunted = forward(orchestrator, broker, upstream, &mut targets).await.map(|until| (target, until));
    }
}

/// A second copy of a node is refused for as long as the first is linked, and keeps what it has to send.
async fn ask_to_link(orchestrator: &Orchestrator, target: &Target) -> Result<()> {
    let Config { name, guard, .. } = &orchestrator.config;
    let mut above = HostClient::new(guard.dial(&target.url.parse()?, Expected::AtLeast(Layer::Fog)).await?);
    let mut ask = async || match above.admit(Joiner { name: name.clone() }).await {
        Err(refusal) if refusal.code() == Code::AlreadyExists => {
            let why = format!("it may not link to the node above: {}", refusal.message());
            let problem = garoa_proto::Problem::new(garoa_proto::ProblemKind::Twin, &why).about("link");
            if orchestrator.state().problems.link_refusal.replace(problem).is_none() {
                tracing::warn!("{why}");
            }
            bail!(why)
        }
        Err(failure) if failure.code() != Code::Unimplemented => Err(failure.into()),
        _ => Ok(()),
    };
    // The first may only be reconnecting.
    if orchestrator.state().problems.link_refusal.is_some() {
        ask().await?;
        sleep(2 * PAUSE).await;
    }
    ask().await.map(|()| orchestrator.state().problems.link_refusal = None)
}

/// A connection to the broker above, and who answers there if that is known.
struct Upstream {
    stream: BufReader<Either<TcpStream, TlsStream<TcpStream>>>,
    peer: Option<Caller>,
    greeting: Vec<u8>,
    is_tunnel: bool,
}

/// A broker speaks first, so one that has not is not there.
async fn dial(target: &Target, guard: &Guard) -> Result<Upstream> {
    let tcp = TcpStream::connect(&target.address).await?;
    tcp.set_nodelay(true)?;
    let (stream, peer) = match guard.client_config(Expected::AtLeast(Layer::Fog))? {
        None => (Either::Left(tcp), None),
        Some(config) => {
            let tls = TlsConnector::from(Arc::new(config)).connect(tcp.peer_addr()?.ip().into(), tcp).await?;
            let peer = guard.admit(tls.get_ref().1.peer_certificates().and_then(<[_]>::first), None)?;
            (Either::Right(tls), Some(peer))
        }
    };
    let mut stream = BufReader::new(stream);
    let greeting = gate::line(&mut stream).await?;
    let is_tunnel = Greeting::info(&greeting)?.has(tunnel::OFFER, tunnel::FORMAT);
    if is_tunnel {
        gate::send(&mut stream, tunnel::ACCEPTANCE).await?;
    }
    Ok(Upstream { stream, peer, greeting, is_tunnel })
}

fn remember_fog(orchestrator: &Orchestrator) {
    let mut state = orchestrator.state();
    if let Some(fog) = state.placer.upstream().filter(|host| host.layer == Layer::Fog)
        && let Err(error) = orchestrator.remember(&mut state, |memory| memory.fog = fog.name)
    {
        tracing::warn!("{error:#}");
    }
}

/// Until either end closes or the target changes. If the upstream does not confirm the end, this
/// gives the time by which it will have noticed.
async fn forward(
    orchestrator: &Arc<Orchestrator>,
    broker: TcpStream,
    Upstream { mut stream, peer, greeting, is_tunnel }: Upstream,
    targets: &mut watch::Receiver<Option<Target>>,
) -> Option<Instant> {
    let (mut heard, mut round_trip) = (Instant::now(), RoundTrip::of(Duration::ZERO));
    let ended = if is_tunnel {
        let look = |tunnel: &mut Tunnel| {
            let usage = tunnel.take_usage();
            if usage.received_bytes > 0 {
                (heard, round_trip) = (Instant::now(), tunnel.round_trip());
            }
            note(orchestrator, tunnel, usage);
        };
        let near = |near| join(orchestrator, broker, near, peer.as_ref(), &greeting, || {});
        tunnel::carry(Tunnel::default(), &mut stream, near, targets.changed(), look).await
    } else {
        tokio::select! {
            ended = join(orchestrator, broker, &mut stream, peer.as_ref(), &greeting, || heard = Instant::now()) => ended,
            _ = targets.changed() => Ok(()),
        }
    };
    if let Err(error) = ended {
        tracing::info!("the link is lost: {error:#}");
    }
    orchestrator.tell(Input::Unlinked);
    let goodbye = async { stream.shutdown().await.and(io::copy(&mut stream, &mut io::sink()).await) };
    let is_confirmed = timeout(GOODBYE_WITHIN + 2 * round_trip.get(), goodbye).await.is_ok();
    // The upstream has measured the round trip for itself, and may wait a little longer.
    (!is_confirmed).then(|| heard + FORGOTTEN_AFTER + round_trip.slack().mul_f64(1.5))
}

fn note(orchestrator: &Arc<Orchestrator>, tunnel: &Tunnel, usage: Usage) {
    if tunnel.is_congested() {
        orchestrator.tell(Input::Congested(TICK));
    }
    let uplink = &mut orchestrator.state().uplink;
    uplink.usage += usage;
    uplink.round_trip = tunnel.round_trip();
}

/// Joins the two brokers. The one above has sent its `greeting`, and is screened if its `peer` is known.
async fn join(
    orchestrator: &Orchestrator,
    mut broker: TcpStream,
    upstream: impl Wire,
    peer: Option<&Caller>,
    greeting: &[u8],
    mut heard: impl FnMut(),
) -> Result<()> {
    broker.set_nodelay(true)?;
    let ((from_broker, mut to_broker), (from_upstream, mut to_upstream)) =
        (broker.split(), io::split(upstream));
    let (mut from_broker, mut from_upstream) =
        (BufReader::with_capacity(BUFFER, from_broker), greeting.chain(from_upstream));
    let down = async {
        if let Some(peer) = peer {
            return gate::screen(orchestrator, peer, Side::Above, from_upstream, to_broker, heard).await;
        }
        let mut buffer = vec![0; BUFFER];
        while let length @ 1.. = from_upstream.read(&mut buffer).await? {
            to_broker.write_all(&buffer[..length]).await?;
            heard();
        }
        Ok(())
    };
    let up = async {
        // Any process on this machine can reach the relay, and the secret is for this node alone.
        if let Some(secret) = orchestrator.config.guard.secret() {
            let connect =
                Greeting::connect(&timeout(HANDSHAKE_WITHIN, gate::line(&mut from_broker)).await??)?;
            ensure!(connect.secret() == Some(secret), "it is not this node's broker");
            gate::send(&mut to_upstream, connect.without_login().line().as_bytes()).await?;
        }
        Ok(io::copy(&mut from_broker, &mut to_upstream).await.map(drop)?)
    };
    tokio::select! {
        ended = down => ended,
        ended = up => ended,
    }
}

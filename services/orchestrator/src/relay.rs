//! Carries the broker's leaf link to the current upstream, so that a handover needs no restart.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use garoa_access::{Caller, Greeting, Side};
use garoa_credentials::{Distrusted, Expected, Guard, HANDSHAKE_WITHIN};
use garoa_placement::{Input, Layer};
use garoa_proto::host_client::HostClient;
use garoa_proto::{Identity, Joiner, Who};
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tonic::transport::Uri;
use tonic::{Code, Response};

use crate::config::Config;
use crate::gate;
use crate::orchestrator::Orchestrator;

const ANSWER_WITHIN: Duration = Duration::from_millis(1500);
/// The node above waits for two seconds if it has a dead link of this name.
const ADMIT_WITHIN: Duration = Duration::from_secs(8);
/// How long the broker is kept waiting when there is nowhere to go, so that it does not spin.
const PAUSE: Duration = Duration::from_secs(1);
const GOODBYE_WITHIN: Duration = Duration::from_millis(500);
/// By then an upstream has noticed a link that died in silence. A broker that reaches another one
/// sooner is taken for a loop, and waits 30 seconds.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(5);
/// Most batches then cross in one read and one write.
const BUFFER: usize = 128 << 10;

#[derive(Clone, PartialEq)]
pub struct Target {
    upstream: usize,
    /// Its orchestrator's.
    uri: Uri,
    address: String,
}

impl Target {
    /// All of a node's ports are at the address in its URL. The last upstream is the cloud.
    pub fn new(config: &Config, upstream: usize, leaf_port: u32, cloud: Option<&str>) -> Option<Target> {
        let uri: Uri = config.fogs.get(upstream).map(String::as_str).or(cloud)?.parse().ok()?;
        Some(Target { upstream, address: format!("{}:{leaf_port}", uri.host()?), uri })
    }
}

pub async fn survey(orchestrator: Arc<Orchestrator>) {
    let Config { fogs, cloud, .. } = &orchestrator.config;
    let (mut answers, found) =
        join(join_all(fogs.iter().map(|url| ask(&orchestrator, url))), find_cloud(&orchestrator)).await;
    if let Some((url, _)) = &found {
        orchestrator.state().cloud_url = Some(url.clone());
    }
    answers.extend(cloud.first().map(|_| found.map(|(_, identity)| identity)));
    orchestrator.tell(Input::Surveyed(answers));
}

/// The first of its members to answer.
pub async fn find_cloud(orchestrator: &Orchestrator) -> Option<(String, Identity)> {
    let mut asking = FuturesUnordered::new();
    let mut urls = Vec::from_iter(&orchestrator.config.cloud);
    fastrand::shuffle(&mut urls);
    for url in urls {
        asking.push(async move { Some((url.clone(), ask(orchestrator, url).await?)) });
    }
    loop {
        if let Some(found) = asking.next().await? {
            return Some(found);
        }
    }
}

async fn ask(orchestrator: &Orchestrator, url: &str) -> Option<Identity> {
    let answer = timeout(ANSWER_WITHIN, identify(url, &orchestrator.config)).await.ok()?;
    // Being offline is usual, but a wrong URL stays wrong until somebody hears of it.
    let warn = |why: &anyhow::Error| {
        if orchestrator.state().wrong_upstreams.insert(url.to_owned()) {
            tracing::warn!("cannot link to {}: {why}", url.trim_start_matches("http://"));
        }
    };
    answer.inspect_err(warn).ok()?
}

/// `None` if nothing listens there.
async fn identify(url: &str, Config { layer: own, guard, .. }: &Config) -> Result<Option<Identity>> {
    let channel = match guard.dial(&url.parse()?, Expected::AtLeast(Layer::Fog)).await {
        Err(error) if error.is::<Distrusted>() => return Err(error),
        Err(_) => return Ok(None),
        Ok(channel) => channel,
    };
    let identity = match HostClient::new(channel).identify(Who {}).await {
        Err(refusal) if refusal.code() == Code::Unauthenticated => bail!("{}", refusal.message()),
        Err(refusal) if refusal.code() == Code::Unavailable => return Ok(None),
        answer => answer.ok().map(Response::into_inner),
    };
    let identity = identity
        .filter(|identity| garoa_plan::is_name(&identity.name))
        .context("it does not answer as a node; the URL must be `node` in its endpoints.json, and both nodes or neither need valid credentials")?;
    let is_above = identity.layer.parse::<Layer>().is_ok_and(|layer| layer > *own);
    ensure!(is_above, "{} is not in a layer above this one", identity.name);
    Ok(Some(identity))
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
        let link = async {
            timeout(ADMIT_WITHIN, ask_to_link(orchestrator, &target)).await??;
            timeout(ANSWER_WITHIN, dial(&target, &orchestrator.config.guard)).await?
        };
        let Ok(upstream) = link.await else {
            orchestrator.tell(Input::Unreachable(target.upstream));
            timeout(PAUSE, targets.changed()).await.ok();
            continue;
        };
        orchestrator.tell(Input::Linked(target.upstream));
        remember_fog(orchestrator);
        let heard = forward(orchestrator, broker, upstream, &mut targets).await;
        haunted = heard.map(|heard| (target, heard + FORGOTTEN_AFTER));
    }
}

/// A second copy of a node is refused for as long as the first is linked, and keeps what it has to send.
async fn ask_to_link(orchestrator: &Orchestrator, target: &Target) -> Result<()> {
    let Config { name, guard, .. } = &orchestrator.config;
    let mut above =
        HostClient::new(guard.dial(&target.uri.clone().into(), Expected::AtLeast(Layer::Fog)).await?);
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
    ensure!(!stream.fill_buf().await?.is_empty(), "closed");
    Ok(Upstream { stream, peer })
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
/// gives the time when it was last heard.
async fn forward(
    orchestrator: &Arc<Orchestrator>,
    mut broker: TcpStream,
    Upstream { stream, peer }: Upstream,
    targets: &mut watch::Receiver<Option<Target>>,
) -> Option<Instant> {
    broker.set_nodelay(true).ok();
    let ((from_broker, mut to_broker), (mut from_upstream, mut to_upstream)) =
        (broker.split(), io::split(stream));
    let (mut from_broker, mut heard) = (BufReader::with_capacity(BUFFER, from_broker), Instant::now());
    let down = async {
        if let Some(peer) = &peer {
            let note = || heard = Instant::now();
            return gate::screen(orchestrator, peer, Side::Above, &mut from_upstream, to_broker, note).await;
        }
        let mut buffer = vec![0; BUFFER];
        while let length @ 1.. = from_upstream.read(&mut buffer).await? {
            to_broker.write_all(&buffer[..length]).await?;
            heard = Instant::now();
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
        Ok(io::copy(&mut from_broker, &mut to_upstream).await?)
    };
    tokio::select! {
        _ = down => {}
        _ = up => {}
        _ = targets.changed() => {}
    }
    orchestrator.tell(Input::Unlinked);
    let mut nowhere = io::sink();
    let goodbye =
        async { to_upstream.shutdown().await.and(io::copy(&mut from_upstream, &mut nowhere).await) };
    timeout(GOODBYE_WITHIN, goodbye).await.err().map(|_| heard)
}

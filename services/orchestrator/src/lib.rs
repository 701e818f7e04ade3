//! The orchestrator service: runs one node's broker and services, restarts any that die, and moves
//! work between this node and others. The decisions are `garoa-placement`'s.

mod alone;
mod broker;
mod buffers;
mod builtins;
mod child;
mod clock;
mod config;
mod copies;
mod directory;
mod discovery;
mod gate;
mod host;
mod journal;
mod life;
mod measure;
mod members;
mod node;
mod orchestrator;
mod policies;
mod ports;
mod problems;
mod pulse;
mod relay;
mod room;
mod services;
mod session;
mod spares;
mod store;
mod survey;
mod tunnel;
mod voice;
mod watchdog;

use std::future::pending;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{FutureExt, OptionFuture};
use garoa_access::{Role, Side};
use garoa_intake_service::Intake;
use garoa_nats::Bus;
use garoa_placement::Layer;
use garoa_proto::host_server::HostServer;
use garoa_proto::members_server::MembersServer;
use garoa_proto::node_server::NodeServer;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

pub use alone::{ServiceArgs, run_service};
pub use builtins::{Order, Report};
pub use pulse::BEAT_EVERY;
pub use spares::Orders;
pub use store::prepare_store;
pub use voice::{announce, announce_failure, beat, end_with_parent, one_line, say};

use crate::broker::{Broker, Sync};
use crate::child::Child;
use crate::config::{Config, Switch};
use crate::directory::Directory;
use crate::host::HostService;
use crate::members::MembersService;
use crate::node::NodeService;
use crate::orchestrator::Orchestrator;
use crate::services::Service;

/// Frees the connections of nodes that have vanished. Their sessions end much sooner.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Where the node keeps everything. It resumes from what is there
    #[arg(long)]
    dir: PathBuf,
    /// Use any free ports, rather than 4222 (NATS), 7400 (gRPC), 7480 (HTTP), and 7401 and 7422 (other nodes)
    #[arg(long)]
    free_ports: bool,
    /// When the broker syncs its files to disk
    #[arg(long, value_enum, default_value = "always")]
    sync: Sync,
    /// The cloud's folder from `garoa keys create`. With it, everyone needs credentials
    #[arg(long, value_name = "FOLDER")]
    credentials: Option<PathBuf>,
    /// An address other than loopback, which needs --credentials
    #[arg(long, value_name = "ADDRESS", requires = "credentials")]
    listen: Option<IpAddr>,
    /// Let web pages from this origin, such as http://localhost:3000, use the gateway. May be repeated
    #[arg(long = "origin", value_name = "ORIGIN")]
    origins: Vec<String>,
}

/// Runs a cloud node until it is interrupted or terminated.
pub async fn run(Args { dir, free_ports, sync, credentials, listen, origins }: Args) -> Result<()> {
    run_node(|| {
        let usual = Config::new(dir.clone());
        let (ports, listen) = (usual.ports.filter(|_| !free_ports), listen.unwrap_or(usual.listen));
        let mut config = Config { ports, sync, listen, origins: origins.clone(), ..usual };
        credentials.as_ref().map(|folder| config.guard_with(folder)).transpose()?;
        Ok(config)
    })
    .await
}

/// The same, for the node that a node file describes.
pub async fn run_file(file: &Path) -> Result<()> {
    run_node(|| Config::read(file)).await
}

/// Starts again for as long as it fails on a full disk.
async fn run_node(configure: impl Fn() -> Result<Config>) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut told_to_stop = pin!(
        async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        }
        .fuse()
    );
    loop {
        let config = configure()?;
        let dir = config.dir.clone();
        let failure = match Directory::lock(&dir).await {
            Err(error) if room::was_refused(&error) => error,
            directory => match run_once(config, directory?, told_to_stop.as_mut()).await {
                Err(error) if room::was_refused(&error) || room::free(&dir) < room::AMPLE => error,
                outcome => return outcome,
            },
        };
        tokio::select! {
            () = room::wait_after(&failure, &dir) => {}
            () = &mut told_to_stop => return Ok(()),
        }
    }
}

async fn run_once(config: Config, directory: Directory, mut told_to_stop: impl Future + Unpin) -> Result<()> {
    tokio::select! {
        () = room::wait_for(room::LEAST, directory.path()) => {}
        _ = &mut told_to_stop => return Ok(()),
    }
    let (id, ports, _reserved) = directory.identify(&config).await?;
    let relay = match config.upstreams().is_empty() {
        true => None,
        false => Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?),
    };
    let relay_port = relay.as_ref().map(TcpListener::local_addr).transpose()?.map(|address| address.port());
    let broker = Broker::start(&config, directory.path(), ports, relay_port).await?;
    let bus = Bus::connect_as(&broker.url, "orchestrator", config.guard.clone(), None).await?;
    // A member's store may be long in coming.
    let clock = clock::resume(directory.path(), config.members.is_none().then_some(&bus)).await?;
    let mut intake = None;
    if config.members.is_none() {
        bus.store().brief(&config.guard).await?;
        garoa_nats::begin_epoch(&bus).await?;
        broker.open().await?;
        garoa_nats::resume_origins(&bus, config.layer, clock.stamp()).await?;
        intake = Some(Intake::start(&broker.url, &config.guard, &clock, config.layer).await?);
    }
    let orchestrator = Orchestrator::new(config, directory.path(), id, ports, broker, bus, clock)?;

    let stop = async {
        told_to_stop.await;
        OptionFuture::from(orchestrator.member.as_ref().map(members::leave)).await;
    };
    let outcome = tokio::select! {
        failed = serve(&directory, &orchestrator) => failed,
        () = clock::keep(&orchestrator.dir, &orchestrator.clock) => Ok(()),
        () = measure::run(&orchestrator) => Ok(()),
        () = link(&orchestrator, relay) => Ok(()),
        () = watchdog::disk(&orchestrator) => Ok(()),
        () = watchdog::silence(&orchestrator) => Ok(()),
        () = alone::watch(&orchestrator) => Ok(()),
        () = keep_buffers(&orchestrator, intake.as_ref()) => Ok(()),
        () = spares::keep(&orchestrator) => Ok(()),
        () = discover(&orchestrator) => Ok(()),
        () = stop => Ok(()),
    };
    directory.withdraw_endpoints();
    orchestrator.stop().await;
    store::clear_staging(directory.path());
    outcome
}

async fn link(orchestrator: &Arc<Orchestrator>, relay: Option<TcpListener>) {
    match relay {
        Some(listener) => relay::run(orchestrator, listener).await,
        None => pending().await,
    }
}

async fn keep_buffers(orchestrator: &Orchestrator, intake: Option<&Intake>) {
    let below = intake.filter(|_| orchestrator.config.layer != Layer::Cloud);
    let keeping =
        futures_util::future::OptionFuture::from(below.map(|intake| buffers::keep(orchestrator, intake)));
    tokio::join!(keeping, buffers::bound_results(orchestrator));
}

/// The node goes on without peers if multicast fails.
async fn discover(orchestrator: &Arc<Orchestrator>) {
    let config = &orchestrator.config;
    if config.switches.discovery
        && config.layer != Layer::Cloud
        && let Err(error) = discovery::run(orchestrator).await
    {
        tracing::warn!("cannot look for peers: {error:#}");
    }
    pending().await
}

fn listen(address: SocketAddr) -> Result<TcpIncoming> {
    TcpIncoming::bind(address).with_context(|| format!("cannot listen on {address}"))
}

async fn serve(directory: &Directory, orchestrator: &Arc<Orchestrator>) -> Result<()> {
    let Orchestrator { config, ports, bus, .. } = &**orchestrator;
    let _service = bus.announce("garoa-orchestrator", "runs this node's broker and services").await?;

    let incoming = listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let node_url = format!("http://{}", incoming.local_addr()?);
    let (guard, own) = (&config.guard, config.guard.credentials().map(|it| it.caller.clone()));
    let is_itself = guard.only(move |caller| Some(caller) == own.as_ref());
    let server = || Server::builder().trace_fn(garoa_trace::serve);
    let own = Arc::new(NodeService(orchestrator.clone()));
    let node = InterceptedService::new(NodeServer::from_arc(own.clone()), is_itself.clone());
    let (private, for_members) = match orchestrator.member.clone() {
        Some(member) => {
            let all = MembersService { own, member };
            let members = MembersServer::with_interceptor(all.clone(), is_itself.clone());
            let all = NodeServer::with_interceptor(all, is_itself);
            (server().add_service(all).add_service(members), Some(node))
        }
        None => (server().add_service(node), None),
    };
    let is_node = guard.only(|caller| matches!(caller.role, Role::Node(_)));
    let host = HostServer::with_interceptor(HostService::new(orchestrator.clone()), is_node);
    let mut servers = JoinSet::new();
    for (router, incoming) in [
        (private, incoming),
        (
            server()
                .http2_keepalive_interval(Some(KEEP_ALIVE))
                .add_service(host)
                .add_optional_service(for_members),
            listen(config.bound(ports.node))?,
        ),
    ] {
        let guard = guard.clone();
        servers.spawn(async move { guard.serve(router, incoming).await });
    }
    if let Some(member) = orchestrator.member.clone() {
        let (own, node_url) = (orchestrator.clone(), node_url.clone());
        let joined = members::until_managed(orchestrator, &member);
        servers.spawn(async move { members::run(&own, &node_url).await });
        tokio::select! {
            () = joined => bus.store().brief(guard).await?,
            Some(failed) = servers.join_next() => return failed?,
        }
    }
    let gates = [(Side::Client, ports.nats), (Side::Below, ports.leaf)]
        .into_iter()
        .zip(orchestrator.broker.addresses);
    for ((side, port), broker) in gates {
        if (side == Side::Client && config.is_guarded())
            || (side == Side::Below && config.layer != Layer::Device)
        {
            let listener = TcpListener::bind(config.bound(port)).await.context("cannot listen for NATS")?;
            servers.spawn(gate::run(orchestrator.clone(), listener, side, broker));
        }
    }

    let start = |service: Service| service.start(orchestrator, &node_url);
    let manager = if orchestrator.member.is_none() { start(Service::Manager)? } else { None };
    let _policy = start(Service::Policy)?;
    if let Some(manager) = &manager {
        manager.health().ready().await?;
    }
    let gateway = start(Service::Gateway)?;
    if let Some(gateway) = &gateway {
        gateway.health().ready().await?;
    }

    directory.publish_endpoints(orchestrator, &node_url)?;
    let (nats, grpc, url) =
        (config.url("nats", ports.nats), config.url("http", ports.grpc), config.url("http", ports.node));
    tracing::info!("ready: NATS at {nats}, gRPC at {grpc}, other nodes at {url}");
    // One that has waited for most members to be replaced. Its gateway has yet to hear of the epoch.
    if let Some(member) = orchestrator.member.as_ref().filter(|it| !it.borrow().has_epoch) {
        tokio::select! {
            () = members::until_epoch(member) => gateway.iter().for_each(Child::restart),
            Some(failed) = servers.join_next() => return failed?,
        }
        if config.switches.gateway == Switch::Alone {
            directory.publish_endpoints(orchestrator, &node_url)?;
        }
    }
    servers.join_next().await.context("there is no server")??
}

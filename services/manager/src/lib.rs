//! The manager service: plans releases, stores them and drives upgrades. Data flows while it is down.
//!
//! Every node has one. Releases are made in the cloud's, and the others follow it.

mod admin;
mod door;
mod expiry;
mod fleet;
mod follow;
mod forget;
mod health;
mod joining;
mod letters;
mod losses;
mod nodes;
mod onsets;
mod orphans;
mod pipelines;
mod planning;
mod restored;
mod status;
mod stuck;
mod tasks;
mod transfer;
mod watching;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use garoa_credentials::{Caller, Expected, Guard, Revoked, Role};
use garoa_nats::Bus;
use garoa_plan::{Layer, NodeId};
use garoa_proto::admin_server::AdminServer;
use garoa_proto::fleet_client::FleetClient;
use garoa_proto::fleet_server::FleetServer;
use garoa_proto::members_client::MembersClient;
use garoa_proto::node_client::NodeClient;
use garoa_proto::{NodeName, Problem};
use garoa_upgrade::Controller;
use tokio::sync::watch;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server, Uri};

use crate::fleet::Followers;
use crate::onsets::Onsets;
use crate::pipelines::Pipelines;

/// Frees the connections of those who have vanished, with patience enough for the slowest link. A follower's
/// heartbeats end its session sooner.
const PING_EVERY: Duration = Duration::from_secs(10);
const PING_WITHIN: Duration = Duration::from_secs(30);

/// A pipeline with all of its modules, and enough to spare for the planner to say what is too large.
const MAX_REQUEST_BYTES: usize = 2 * garoa_plan::MAX_MODULES_BYTES;

#[derive(clap::Args)]
pub struct Args {
    /// The address of the gRPC admin API
    #[arg(long)]
    listen: SocketAddr,
    /// The broker's URL
    #[arg(long)]
    nats: String,
    /// The orchestrator's gRPC URL
    #[arg(long)]
    node: String,
    /// On a device or a fog: the URL of the cloud's orchestrator. May be repeated, for each of its members
    #[arg(long)]
    cloud: Vec<Uri>,
    /// In a replicated cloud: the term that its member has begun
    #[arg(long)]
    term: Option<u64>,
    /// On a device or a fog: the bytes that each log may hold
    #[arg(long, default_value_t = 64_000_000)]
    buffer: u64,
    /// Where clients reach the broker, if not at --nats
    #[arg(long, value_name = "URL")]
    clients_at: Option<String>,
}

#[derive(Clone)]
struct Manager {
    bus: Bus,
    guard: Guard,
    /// The broker's URL, for this node's own processes and for clients.
    broker: String,
    nats: String,
    node: NodeClient<Channel>,
    /// In a replicated cloud.
    members: Option<MembersClient<Channel>>,
    layer: Layer,
    /// Made with the node's store, and lost with it.
    id: String,
    buffer: u64,
    pipelines: Pipelines,
    /// The release that each pipeline has switched to.
    committed: watch::Sender<garoa_proto::Pipelines>,
    /// What the cloud last said.
    wanted: watch::Sender<garoa_proto::Pipelines>,
    followers: Followers,
    /// Below the cloud: its session with that, and the fog that it sends to.
    cloud: watch::Sender<Option<FleetClient<Channel>>>,
    fog: watch::Sender<Option<NodeId>>,
    /// Why it has no session with the cloud.
    link_problem: watch::Sender<Option<Problem>>,
    onsets: Onsets,
}

impl Manager {
    /// Returns once they run, or have failed to.
    async fn resume(&self, names: &[String]) -> Result<()> {
        for pipeline in try_join_all(names.iter().map(|name| self.open(name))).await? {
            pipeline.until(Controller::has_resumed).await;
        }
        Ok(())
    }

    /// Here at once and, in the cloud, at the nodes that follow it.
    async fn note_revoked(&self, more: &Revoked) -> Result<()> {
        let before = self.guard.revoked();
        self.guard.revoke(more);
        let revoked = self.guard.revoked();
        if self.layer == Layer::Cloud {
            self.bus.store().put_revoked(&revoked).await?;
            self.committed.send_modify(|all| all.revoked = self.guard.revoked());
        } else if revoked != before {
            self.bus.store().put_revoked(&revoked).await?;
        }
        Ok(())
    }
}

pub async fn run(args: Args, ready: impl FnOnce()) -> Result<()> {
    let guard = Guard::from_env()?;
    let name = guard.credentials().map(|own| own.caller.name.clone());
    anyhow::ensure!(
        args.listen.ip().is_loopback() || name.is_some(),
        "an address other than loopback needs credentials"
    );
    let bus = Bus::connect(&args.nats, "manager").await?.in_term(args.term);
    bus.store().create().await?;
    bus.store().brief(&guard).await?;
    let _service = bus.announce("garoa-manager", "plans releases and drives upgrades").await?;
    let orchestrator = guard.dial(&args.node.parse()?, Expected::Node(name.unwrap_or_default())).await?;
    let node = NodeClient::new(orchestrator.clone());
    let members = bus.member().map(|_| MembersClient::new(orchestrator));
    let layer = node.clone().describe(NodeName::default()).await?.into_inner().layer;
    let id = bus.store().id().await?;
    let manager = Manager {
        layer: layer.parse().map_err(anyhow::Error::msg)?,
        committed: watch::Sender::new(garoa_proto::Pipelines {
            cloud: id.clone(),
            revoked: guard.revoked(),
            restored: bus.store().restored().await?,
            ..Default::default()
        }),
        fog: watch::Sender::new(bus.store().above(Layer::Fog).await?),
        bus,
        guard: guard.clone(),
        broker: args.nats.clone(),
        nats: args.clients_at.unwrap_or(args.nats),
        node,
        members,
        id,
        buffer: args.buffer,
        pipelines: Pipelines::default(),
        wanted: watch::Sender::default(),
        followers: Followers::default(),
        cloud: watch::Sender::default(),
        link_problem: watch::Sender::default(),
        onsets: Onsets::default(),
    };

    let incoming =
        TcpIncoming::bind(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    manager.resume(&manager.bus.store().pipelines().await?).await?;
    tokio::spawn(manager.clone().feed_watching_sources());
    tokio::spawn(expiry::run(manager.bus.clone(), manager.committed.subscribe()));
    if manager.layer == Layer::Device {
        tokio::spawn(manager.clone().follow_fog());
    }
    if !args.cloud.is_empty() {
        tokio::spawn(manager.clone().follow_cloud(args.cloud));
        manager.catch_up().await;
    }

    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<AdminServer<Manager>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(garoa_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name("garoa.v1.Admin")
            .with_service_name("grpc.health.v1.Health")
    };
    let is_follower = |caller: &Caller| matches!(caller.role, Role::Node(layer) if layer != Layer::Cloud);
    let fleet = FleetServer::new(manager.clone()).accept_compressed(Gzip).send_compressed(Gzip);
    let fleet =
        (manager.layer == Layer::Cloud).then(|| InterceptedService::new(fleet, guard.only(is_follower)));
    let admin = AdminServer::new(manager).max_decoding_message_size(MAX_REQUEST_BYTES);
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_EVERY))
        .http2_keepalive_timeout(Some(PING_WITHIN))
        .add_optional_service(fleet)
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(door::around(admin, &guard));
    ready();
    guard.serve(server, incoming).await
}

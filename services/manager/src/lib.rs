//! The manager service: plans releases, stores them and drives upgrades. Data flows while it is down.
//!
//! Every node has one. Releases are made in the cloud's, and the others follow it.

mod admin;
mod by_pipeline;
mod change;
mod converge;
mod door;
mod driver;
mod expiry;
mod fleet;
mod floors;
mod follow;
mod forget;
mod health;
mod holders;
mod joining;
mod losses;
mod nodes;
mod onsets;
mod orphans;
mod planning;
mod pruning;
mod restored;
mod spent;
mod status;
mod stuck;
mod turns;
mod watching;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use garoa_credentials::{Caller, Expected, Guard, Revoked, Role};
use garoa_nats::Bus;
use garoa_plan::{Layer, Release, Rollout};
use garoa_proto::admin_server::AdminServer;
use garoa_proto::fleet_server::FleetServer;
use garoa_proto::members_client::MembersClient;
use garoa_proto::node_client::NodeClient;
use garoa_proto::{Canary, Deployed, NodeName, Pipelines, Problem};
use tokio::sync::watch;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server, Uri};

use crate::by_pipeline::ByPipeline;
use crate::fleet::Followers;
use crate::holders::Holders;
use crate::onsets::Onsets;
use crate::turns::Turns;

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
    nats: String,
    node: NodeClient<Channel>,
    /// In a replicated cloud.
    members: Option<MembersClient<Channel>>,
    layer: Layer,
    /// Made with the node's store, and lost with it.
    id: String,
    buffer: u64,
    turns: Turns,
    /// The release that each pipeline has switched to.
    committed: watch::Sender<Pipelines>,
    /// What the cloud last said.
    wanted: watch::Sender<Pipelines>,
    followers: Followers,
    holders: Holders,
    /// The ids of the lineages that are [spent](spent).
    spent: ByPipeline<BTreeSet<String>>,
    /// Why this node has not got to what the cloud wants.
    setbacks: ByPipeline<Option<Problem>>,
    /// Why it has no session with the cloud.
    link_problem: watch::Sender<Option<Problem>>,
    onsets: Onsets,
}

impl Manager {
    fn deployed(&self, pipeline: &str) -> Option<Deployed> {
        self.committed.borrow().by_name.get(pipeline).cloned()
    }

    /// Notes where a pipeline stands, given its newest committed release.
    fn note(&self, pipeline: &str, state: Option<(Rollout, &Release)>) {
        let Some((Rollout { deployment, oldest, .. }, release)) = state else {
            self.committed.send_if_modified(|all| all.by_name.remove(pipeline).is_some());
            return;
        };
        // Nobody is told until it is filled in.
        self.committed.send_if_modified(|all| {
            all.by_name.entry(pipeline.to_owned()).or_default();
            false
        });
        self.update(pipeline, |own| {
            (own.deployment, own.release) = (deployment, release.number);
            own.timeout_ms = release.terms.timeout.map(|timeout| timeout.as_millis() as u64);
            own.canary = release.stable.map(|stable| Canary {
                layer: release.lowest_layer().to_string(),
                nodes: release.terms.canary.iter().cloned().collect(),
                stable,
            });
            let delivered = own.delivered.entry(self.layer.to_string()).or_default();
            delivered.oldest = oldest;
            delivered.outlets.retain(|_, floor| *floor > oldest);
        });
    }

    /// Changes what this node says of a pipeline, to the cloud or, being the cloud, to its followers.
    fn update(&self, pipeline: &str, change: impl FnOnce(&mut Deployed)) {
        self.committed.send_if_modified(|all| {
            let Some(deployed) = all.by_name.get_mut(pipeline) else { return false };
            let was = deployed.clone();
            change(deployed);
            if self.layer == Layer::Cloud {
                self.holders.sum_up(pipeline, deployed);
            }
            *deployed != was
        });
    }

    /// What the cloud says of the deployment that this node has.
    fn word_of_cloud(&self, pipeline: &str) -> Option<Deployed> {
        let own = self.deployed(pipeline)?;
        match self.layer {
            Layer::Cloud => Some(own),
            _ => self
                .wanted
                .borrow()
                .by_name
                .get(pipeline)
                .filter(|it| it.deployment == own.deployment)
                .cloned(),
        }
    }

    async fn recall(&self, pipeline: &str) -> Result<()> {
        let Some(rollout) = self.bus.rollout(pipeline).await? else { return Ok(()) };
        let mut holders = self.bus.holders(pipeline).await?;
        holders.retain(|_, holder| holder.deployment == rollout.deployment);
        self.holders.with(pipeline, |all| *all = holders);
        match self.bus.releases(pipeline, rollout.committed().into_iter()).await {
            Ok(releases) => self.note(pipeline, Some(rollout).zip(releases.last())),
            // It does not run here, and the other nodes keep theirs.
            Err(error) => {
                tracing::error!("{error:#}");
                let (deployment, release) = (rollout.deployment, rollout.committed().unwrap_or_default());
                let unread = Deployed { deployment, release, ..Deployed::default() };
                self.committed.send_modify(|all| drop(all.by_name.insert(pipeline.to_owned(), unread)));
                self.update(pipeline, |_| {});
            }
        }
        Ok(())
    }

    /// Here at once and, in the cloud, at the nodes that follow it.
    async fn note_revoked(&self, more: &Revoked) -> Result<()> {
        let before = self.guard.revoked();
        self.guard.revoke(more);
        let revoked = self.guard.revoked();
        if self.layer == Layer::Cloud {
            self.bus.put_revoked(&revoked).await?;
            self.committed.send_modify(|all| all.revoked = self.guard.revoked());
        } else if revoked != before {
            self.bus.put_revoked(&revoked).await?;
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
    bus.create_store().await?;
    bus.brief(&guard).await?;
    let _service = bus.announce("garoa-manager", "plans releases and drives upgrades").await?;
    let orchestrator = guard.dial(&args.node.parse()?, Expected::Node(name.unwrap_or_default())).await?;
    let node = NodeClient::new(orchestrator.clone());
    let members = bus.member().map(|_| MembersClient::new(orchestrator));
    let layer = node.clone().describe(NodeName::default()).await?.into_inner().layer;
    let id = bus.store_id().await?;
    let manager = Manager {
        layer: layer.parse().map_err(anyhow::Error::msg)?,
        committed: watch::Sender::new(Pipelines {
            cloud: id.clone(),
            revoked: guard.revoked(),
            restored: bus.restored().await?,
            ..Pipelines::default()
        }),
        bus,
        guard: guard.clone(),
        nats: args.clients_at.unwrap_or(args.nats),
        node,
        members,
        id,
        buffer: args.buffer,
        turns: Turns::default(),
        wanted: watch::Sender::default(),
        followers: Followers::default(),
        holders: Holders::default(),
        spent: ByPipeline::default(),
        setbacks: ByPipeline::default(),
        link_problem: watch::Sender::default(),
        onsets: Onsets::default(),
    };

    let incoming =
        TcpIncoming::bind(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let pipelines = manager.bus.pipelines().await?;
    // A pipeline that could not be read must not be taken for one that was removed.
    for pipeline in &pipelines {
        manager.recall(pipeline).await?;
    }
    join_all(pipelines.into_iter().map(|pipeline| manager.resume(pipeline))).await;
    tokio::spawn(manager.clone().follow_cloud(args.cloud));
    tokio::spawn(manager.clone().prune_releases());
    tokio::spawn(manager.clone().feed_watching_sources());
    tokio::spawn(expiry::run(manager.bus.clone()));
    if manager.layer == Layer::Device {
        tokio::spawn(manager.clone().follow_fog());
    } else {
        tokio::spawn(manager.clone().raise_floors());
    }
    if manager.layer == Layer::Cloud {
        tokio::spawn(manager.clone().enforce_timeouts());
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

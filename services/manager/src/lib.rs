//! The manager service: plans releases, stores them and drives upgrades. Data flows while it is down.

mod admin;
mod driver;
mod status;
mod turns;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use garoa_nats::Bus;
use garoa_proto::admin_server::AdminServer;
use garoa_proto::node_client::NodeClient;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};

use crate::turns::Turns;

#[derive(clap::Args)]
pub struct Args {
    /// The address of the gRPC admin API, on loopback
    #[arg(long)]
    listen: SocketAddr,
    /// The broker's URL
    #[arg(long)]
    nats: String,
    /// The orchestrator's gRPC URL
    #[arg(long)]
    node: String,
}

#[derive(Clone)]
struct Manager {
    bus: Bus,
    nats: String,
    node: NodeClient<Channel>,
    turns: Turns,
}

pub async fn run(args: Args, ready: impl FnOnce()) -> Result<()> {
    anyhow::ensure!(
        args.listen.ip().is_loopback(),
        "the admin API has no authentication, so it listens only on loopback"
    );
    let bus = Bus::connect(&args.nats, "manager").await?;
    bus.create_store().await?;
    let _service = bus.announce("garoa-manager", "plans releases and drives upgrades").await?;
    let node = NodeClient::new(Endpoint::from_shared(args.node)?.connect_lazy());
    let manager = Manager { bus, nats: args.nats, node, turns: Turns::default() };

    let incoming =
        TcpIncoming::bind(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    join_all(manager.bus.pipelines().await?.into_iter().map(|pipeline| manager.resume(pipeline))).await;

    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<AdminServer<Manager>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(garoa_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name("garoa.v1.Admin")
            .with_service_name("grpc.health.v1.Health")
    };
    let server = Server::builder()
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(AdminServer::new(manager));
    ready();
    Ok(server.serve_with_incoming(incoming.with_nodelay(Some(true))).await?)
}

//! The orchestrator service: runs one node's broker and services, and restarts any that die.

mod broker;
mod child;
mod directory;
mod node;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use garoa_nats::Bus;
use garoa_proto::node_server::NodeServer;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

pub use child::{announce_ready, end_with_parent};

use crate::broker::{Broker, Sync};
use crate::child::Child;
use crate::directory::{Directory, Ports};
use crate::node::Node;

#[derive(clap::Args)]
pub struct Args {
    /// Where the node keeps everything. It resumes from what is there
    #[arg(long)]
    dir: PathBuf,
    /// Use any free ports, rather than 4222 (NATS), 7400 (gRPC) and 7480 (HTTP)
    #[arg(long)]
    free_ports: bool,
    /// When the broker syncs its files to disk
    #[arg(long, value_enum, default_value = "periodic")]
    sync: Sync,
}

/// Runs a cloud node until it is interrupted or terminated.
pub async fn run(args: Args) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let directory = Directory::lock(&args.dir).await?;
    let ports = directory.choose_ports(args.free_ports).await?;
    let broker = Arc::new(Broker::start(directory.path(), ports.nats, args.sync).await?);
    let node = Node::new(broker.clone(), ports.nats_url());

    let outcome = tokio::select! {
        failed = serve(&directory, ports, &broker, &node) => failed,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    directory.withdraw_endpoints();
    node.stop().await;
    broker.stop().await;
    outcome
}

async fn serve(directory: &Directory, ports: Ports, broker: &Arc<Broker>, node: &Node) -> Result<()> {
    let bus = Bus::connect(&ports.nats_url(), "orchestrator").await?;
    let _service = bus.announce("garoa-orchestrator", "runs this node's broker and services").await?;

    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    let node_url = format!("http://{}", incoming.local_addr()?);
    let grpc = tokio::spawn(Server::builder().serve_with_incoming(NodeServer::new(node.clone()), incoming));

    let listen = format!("127.0.0.1:{}", ports.grpc);
    let manager = Child::service(
        "manager",
        ["manager", "--listen", &listen, "--nats", &ports.nats_url(), "--node", &node_url],
    )?;
    manager.health().ready().await?;

    let (manager_health, broker) = (manager.health(), broker.clone());
    let health = move || async move {
        match manager_health.now().is_ready && broker.is_connected() {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "the broker or the manager is restarting\n"),
        }
    };
    let listener = TcpListener::bind(("127.0.0.1", ports.http)).await.context("cannot listen for HTTP")?;
    let http = axum::serve(listener, axum::Router::new().route("/healthz", axum::routing::get(health)));

    directory.publish_endpoints(ports)?;
    tracing::info!("ready: NATS at {}, gRPC at http://{listen}", ports.nats_url());
    tokio::select! {
        stopped = grpc => Ok(stopped??),
        stopped = http => Ok(stopped?),
    }
}

//! The gateway service: events in and results out, over HTTP, WebSocket and server-sent events. It also runs the
//! bridges to MQTT and webhooks, and serves the dashboard and the metrics.
//!
//! It keeps nothing. An acknowledgement is the broker's, and a subscriber holds its own position.

mod catalog;
mod dashboard;
mod describe;
mod door;
mod events;
mod failure;
mod monitor;
mod origin;
mod publish;
mod query;
mod results;
mod routes;
mod server;
mod socket;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use garoa_credentials::{FOLDER_VARIABLE, Guard};
use garoa_nats::Bus;
use garoa_plan::Layer;

use crate::catalog::Catalog;
use crate::monitor::Monitor;
use crate::origin::Origin;
use crate::publish::Publisher;
use crate::results::Sinks;

#[derive(clap::Args)]
pub struct Args {
    /// The address of the HTTP API. Any but loopback needs GAROA_CREDENTIALS
    #[arg(long)]
    listen: SocketAddr,
    /// The broker's URL
    #[arg(long)]
    nats: String,
    /// The address of this node's manager, without which there is no dashboard and there are no metrics
    #[arg(long, value_name = "ADDRESS")]
    manager: Option<SocketAddr>,
    /// Let web pages from this origin, such as http://localhost:3000, use it. May be repeated
    #[arg(long = "origin", value_name = "ORIGIN")]
    origins: Vec<String>,
    /// The layer of the broker's node
    #[arg(long, default_value = "cloud")]
    layer: Layer,
    /// The most connections at a time [default: 4096, or 512 on a device]
    #[arg(long, value_parser = clap::value_parser!(u32).range(8..))]
    connections: Option<u32>,
}

struct Gateway {
    bus: Bus,
    guard: Guard,
    origins: Vec<Origin>,
    catalog: Catalog,
    publisher: Publisher,
    sinks: Sinks,
    monitor: Monitor,
}

impl Gateway {
    fn has_credentials(&self) -> bool {
        self.guard.credentials().is_some()
    }
}

pub async fn run(args: Args, ready: impl FnOnce()) -> Result<()> {
    let guard = Guard::from_env()?;
    ensure!(
        args.listen.ip().is_loopback() || guard.credentials().is_some(),
        "with no credentials in {FOLDER_VARIABLE}, the gateway listens only on loopback, and not on {}",
        args.listen.ip()
    );
    let origins = args.origins.iter().map(|origin| Origin::parse(origin)).collect::<Result<_>>()?;
    let bus = Bus::connect(&args.nats, "gateway").await?;
    bus.store().brief(&guard).await?;
    let (listener, tls) = (server::listen(args.listen)?, guard.acceptor(false, &["http/1.1"])?);
    let _service = bus.announce("garoa-gateway", "lets devices and applications in").await?;
    let bridges = tokio::spawn(garoa_bridges::run(bus.clone()));
    let gateway = Gateway {
        catalog: Catalog::new(bus.clone(), args.layer),
        publisher: Publisher::default(),
        sinks: Sinks::new(bus.clone()),
        monitor: Monitor::new(bus.clone(), guard.clone(), args.layer, args.manager),
        bus,
        guard,
        origins,
    };
    let connections = args.connections.unwrap_or(if args.layer == Layer::Device { 512 } else { 4096 });
    ready();
    tokio::select! {
        stopped = server::serve(listener, tls, connections as usize, routes::router(Arc::new(gateway))) => stopped,
        stopped = bridges => Ok(stopped?),
    }
}

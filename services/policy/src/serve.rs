//! The service's loop: one advice for each of the orchestrator's observations.

use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Context as _, Result, bail};
use garoa_credentials::{Expected, Guard};
use garoa_nats::Bus;
use garoa_policy::{Evaluator, Policies};
use garoa_proto::node_client::NodeClient;
use garoa_proto::{Context, Location};
use tokio::sync::mpsc;

use crate::CONTEXT_FORMAT;
use crate::sample::{Battery, Machine, Position, parse_location};

#[derive(clap::Args)]
pub struct Args {
    /// The orchestrator's gRPC URL
    #[arg(long, value_name = "URL")]
    node: String,
    /// The broker's URL, to answer `nats micro`
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<String>,
    /// The node's layer
    #[arg(long, default_value = "device", value_parser = ["device", "fog", "cloud"])]
    layer: String,
    /// A file that holds the battery's charge as a percentage [default: the machine's battery]
    #[arg(long, value_name = "PATH")]
    battery: Option<PathBuf>,
    /// Where the node stands, in degrees
    #[arg(long, value_name = "LAT,LON", allow_hyphen_values = true, value_parser = parse_location)]
    location: Option<Location>,
    /// A file that holds LAT,LON and is rewritten as the node moves
    #[arg(long, value_name = "PATH", conflicts_with = "location")]
    location_file: Option<PathBuf>,
}

/// Advises until the stream ends, which is an error: the orchestrator then starts the service again.
pub async fn run(args: Args, ready: impl FnOnce()) -> Result<()> {
    let _service = match &args.nats {
        Some(url) => {
            let bus = Bus::connect(url, "policy").await?;
            Some((bus.announce("garoa-policy", "checks the node's context against its policies").await?, bus))
        }
        None => None,
    };
    let name = args.name.or_else(sysinfo::System::host_name).unwrap_or_default();
    let mut machine = Machine::new(Path::new("/"), Instant::now());
    let mut battery = Battery::new(Path::new("/"), args.battery);
    let mut position = Position::new(args.location, args.location_file);
    let mut evaluator = Evaluator::default();

    let connection = Guard::from_env()?.dial(&args.node.parse()?, Expected::Node(name.clone())).await;
    let mut node = NodeClient::new(
        connection.with_context(|| format!("cannot reach the orchestrator at {}", args.node))?,
    );
    let (advice, mut outgoing) = mpsc::channel(1);
    let outgoing = futures_util::stream::poll_fn(move |waker| outgoing.poll_recv(waker));
    let mut observations =
        node.advise(outgoing).await.context("the orchestrator takes no advice")?.into_inner();
    ready();

    while let Some(observation) = observations.message().await.context("lost the orchestrator")? {
        if let Some(policies) = observation.policies.as_deref().and_then(replacement) {
            evaluator = Evaluator::new(policies);
        }
        if observation.restart {
            evaluator.restart();
        }
        let (location, speed) = position.sample(SystemTime::now());
        let context = Context {
            format: CONTEXT_FORMAT,
            time: garoa_nats::now(),
            node: name.clone(),
            layer: args.layer.clone(),
            battery: battery.sample(),
            location,
            speed,
            measures: observation.measures,
            ..machine.sample(Instant::now())
        };
        let mut answer = evaluator.advise(context);
        answer.blind_spots.extend(battery.failures().chain(position.failure()));
        if advice.send(answer).await.is_err() {
            break;
        }
    }
    bail!("the orchestrator ended the stream")
}

fn replacement(text: &str) -> Option<Policies> {
    if text.is_empty() {
        return Some(Policies::default());
    }
    Policies::parse("policies", text)
        .inspect_err(|refusal| tracing::warn!("the old policies stay:\n{refusal}"))
        .ok()
}

//! Benchmarks that belong to no example. Each runs a node of its own in a temporary folder.
//!
//! A wrong result fails the run. A missed target is only printed, since it depends on the machine.

mod chain;
mod failover;
mod keys;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use garoa_harness::Node;
use garoa_harness::timing::{Timed, bare_stream};
use serde::Deserialize;

const WARM_UP: Duration = Duration::from_secs(2);
const TARGET_MS: f64 = 50.0;

#[derive(Parser)]
enum Command {
    /// Upgrade an operator that holds a million keys, under load
    Keys(keys::Args),
    /// Measure latency through a chain of operators, with static and with dynamic paths
    Chain(chain::Args),
    /// Kill and restart the members of a replicated cloud, under load
    Failover(failover::Args),
}

/// A timed event or its result.
#[derive(Deserialize)]
struct Numbered {
    n: u32,
}

fn main() -> Result<()> {
    let program = std::env::current_exe()?.with_file_name("garoa");
    match Command::parse() {
        Command::Keys(args) => keys::run(&Node::start(program)?, &args),
        Command::Chain(args) => chain::run(&Node::start(program)?, &args),
        Command::Failover(args) => failover::run(&program, &args),
    }
}

fn with_file(node: &Node, verb: &str, text: &str) -> Result<String> {
    std::fs::write(node.folder().join("pipeline.toml"), text)?;
    node.garoa(&[verb, "pipeline.toml"])
}

/// The latencies of the same events through one bare JetStream stream.
fn bare_hop(node: &Node, rate: u32, event: impl Fn(u32) -> String) -> Result<Vec<Duration>> {
    const LENGTH: Duration = Duration::from_secs(3);
    bare_stream(node)?;
    let messages = (0..count(WARM_UP + LENGTH, rate)).map(|n| ("bare.load".into(), event(n)));
    let which = |result: &async_nats::Message| Ok(serde_json::from_slice::<Numbered>(&result.payload)?.n);
    Ok(Timed::start(node, messages, rate, "bare", which)?.finish(node)?.during(WARM_UP, LENGTH))
}

fn count(time: Duration, rate: u32) -> u32 {
    (time.as_secs() as u32).saturating_mul(rate)
}

fn machine() -> Result<String> {
    Ok(format!("{} cores, periodic sync, one replica", std::thread::available_parallelism()?))
}

fn target(what: &str, millis: f64) {
    let verdict = if millis < TARGET_MS { "met" } else { "MISSED" };
    println!("target, {what} under {TARGET_MS} ms: {verdict} ({millis:.1} ms)");
}

//! The operator service: one process for one version, hosting each of its partitions.

mod host;
mod requests;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use garoa_nats::{Bus, Requests};

use crate::host::Host;

#[derive(clap::Args)]
pub struct Args {
    pipeline: String,
    operator: String,
    /// The version to run
    #[arg(value_name = "vN", value_parser = version)]
    version: u32,
    /// A release that has this version
    #[arg(long)]
    release: u32,
    /// The broker's URL
    #[arg(long)]
    nats: String,
}

fn version(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.trim_start_matches('v').parse()
}

impl Args {
    pub fn service_name(&self) -> String {
        format!("{}/{}@{}", self.pipeline, self.operator, self.version)
    }
}

/// Runs until it is killed. It keeps nothing that is not in its logs, so no orderly stop is needed.
pub async fn run(args: Args, ready: impl FnOnce()) -> Result<()> {
    let bus = Bus::connect(&args.nats, &args.service_name()).await?;
    let release = bus.release(&args.pipeline, args.release).await?;
    let missing = || format!("release {} has no {}", args.release, args.service_name());
    let release = release.with_context(missing)?;
    let operator = release
        .operator(&args.operator)
        .filter(|found| found.version == args.version)
        .with_context(missing)?;

    let requests = Requests::listen(&bus, &args.pipeline, operator).await?;
    let opened =
        try_join_all((0..operator.partitions).map(|index| Host::open(&bus, &release, operator, index)))
            .await?;
    let (hosts, handles): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
    ready();

    tokio::select! {
        stopped = try_join_all(hosts.into_iter().map(Host::run)) => stopped.map(drop),
        () = requests::serve(requests, &handles) => Ok(()),
    }
}

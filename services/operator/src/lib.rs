//! The operator service: one version, with a driver for each of its partitions.

mod crew;
mod driver;
mod fetch;
mod meter;
mod poll;
mod requests;
mod throttle;
mod worker;

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::{OptionFuture, join, join_all, join5};
use garoa_nats::{Bus, Log, News, Requests};
use garoa_plan::{CLOUD, NodeId, Operator, ReleaseNo, VersionNo};
use tokio::sync::watch;

use crate::crew::Crew;
use crate::fetch::Fetcher;
use crate::poll::Poller;
use crate::requests::Process;
use crate::throttle::Throttle;
pub use crate::worker::Worker;

#[derive(clap::Parser)]
pub struct Args {
    pipeline: String,
    operator: String,
    /// The version to run
    #[arg(value_name = "vN", value_parser = version)]
    version: VersionNo,
    /// A release that has this version
    #[arg(long)]
    release: ReleaseNo,
    /// The broker's URL
    #[arg(long)]
    nats: String,
    /// The node that has its logs
    #[arg(long, default_value = CLOUD)]
    home: NodeId,
    /// The node that runs this copy
    #[arg(long, default_value = CLOUD)]
    host: NodeId,
    /// Let a source poll commands
    #[arg(long)]
    allow_commands: bool,
    /// In a replicated cloud: run only these, and print `caught up` once they have read what their logs hold
    #[arg(long, value_delimiter = ',')]
    partitions: Option<Vec<u32>>,
}

fn version(text: &str) -> Result<VersionNo, std::num::ParseIntError> {
    text.trim_start_matches('v').parse()
}

impl Args {
    pub fn service_name(&self) -> String {
        format!("{}/{}@{}", self.pipeline, self.operator, self.version)
    }
}

/// Runs until it is killed. It keeps nothing that is not in its logs, so no orderly stop is needed.
///
/// A process that was a spare has its `connection` already.
pub async fn run(args: Args, connection: Option<Bus>, tell: impl Fn(News)) -> Result<()> {
    let (name, is_guest) = (args.service_name(), args.home != args.host);
    let bus = match connection {
        Some(bus) => bus.at(&args.home),
        None if is_guest => Bus::visit(&args.nats, &name, &args.home).await?,
        None => Bus::connect(&args.nats, &name).await?.at(&args.home),
    };
    let release =
        bus.records(&args.pipeline).release_with_modules(args.release, Some(&args.operator)).await?;
    let missing = || format!("release {} has no {}", args.release, args.service_name());
    let release = release.with_context(missing)?;
    let operator = release
        .operator(&args.operator)
        .filter(|found| found.version == args.version)
        .with_context(missing)?;
    anyhow::ensure!(!is_guest || operator.rule().is_some(), "only a rule can be hosted");

    let partitions = args.partitions.clone().unwrap_or_else(|| (0..operator.partitions).collect());
    let count = operator.partitions;
    anyhow::ensure!(partitions.iter().all(|index| *index < count), "it has only {count} partition(s)");

    let crew = Arc::new(Crew {
        bus: bus.clone(),
        release: release.clone(),
        operator: operator.clone(),
        is_guest,
        throttle: Throttle::default(),
        awake: watch::Sender::new(partitions.len()),
    });
    let (handles, running) = crew.start(&partitions).await?;
    let (throttle, rollout) =
        (&crew.throttle, handles[0].rollout.filter(|_| operator.version != operator.lineage));

    // Only now, or a request that another copy could answer would wait for this one's checkpoint.
    let requests = Requests::listen(&bus, &args.pipeline, operator, args.host.as_str(), &partitions).await?;
    // Whoever hears that it is ready may write to it at once.
    bus.client().flush().await?;
    tell(News::Ready);

    let log = Log::new(&bus, &args.pipeline, operator, 0);
    let pollers = pollers(&args, operator);
    let outlet = operator.inlet().filter(|link| link.is_broadcast()).and(release.outlet_of(operator));
    let fetch_problem = Default::default();
    let fetcher = outlet.map(|outlet| Fetcher {
        bus: &bus,
        pipeline: &args.pipeline,
        inlet: operator,
        outlet,
        log: log.clone(),
        cursors: handles[0].cursors.clone(),
        held: Default::default(),
        is_remembered: !garoa_partition::needs_behind(&release, operator).is_empty(),
        problem: &fetch_problem,
        switched_to: handles[0].switched_to.clone(),
    });
    let collecting = join(
        join_all(pollers.iter().map(|poller| poller.run(&log, throttle))),
        OptionFuture::from(fetcher.map(Fetcher::run)),
    );
    let process = Process {
        partitions: &handles,
        notices: Default::default(),
        pollers: &pollers,
        fetch_problem: &fetch_problem,
        throttle,
    };
    let earlier = rollout.map(|rollout| rollout.oldest..operator.since).unwrap_or_default();
    let standing_in = process.stand_in(&bus, &args.pipeline, operator, earlier);
    let catching_up = args.partitions.is_some().then_some(async {
        process.catch_up().await;
        tell(News::CaughtUp);
    });
    let resting = async {
        let mut awake = crew.awake.subscribe();
        for news in [News::Rests, News::Stirs].into_iter().cycle() {
            awake.wait_for(|count| (*count == 0) == (news == News::Rests)).await.ok();
            tell(news);
        }
    };
    // A release that is confirmed just before its marker must reach the drivers first.
    tokio::select! {
        biased;
        _ = join5(process.serve(requests), collecting, standing_in, OptionFuture::from(catching_up), resting) => Ok(()),
        failed = running => failed,
    }
}

fn pollers<'a>(args: &'a Args, operator: &'a Operator) -> Vec<Poller<'a>> {
    let Some(decoder) = operator.decoder() else { return Vec::new() };
    let polls = operator.source().into_iter().flat_map(|source| &source.polls);
    polls
        .map(|poll| Poller {
            poll,
            sender: poll.sender.as_deref().unwrap_or(args.home.as_str()),
            decoder: decoder.clone(),
            allows_commands: args.allow_commands,
            problem: Default::default(),
        })
        .collect()
}

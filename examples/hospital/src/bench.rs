//! Update time and latency under a steady load, beside a bare JetStream hop and a restart.
//!
//! Each reading is one acknowledged message from its own bed. Latency runs from when it was meant to
//! be sent, so a stall cannot hide, until its result has been stored and delivered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::{self, consumer::push, stream};
use futures_util::StreamExt;
use garoa_harness::Node;
use hospital::criteria::Criteria;
use hospital::patients::{Reading, generate};
use serde::Deserialize;
use tokio::task::JoinHandle;

const BEDS: u32 = 3000;
const WARM_UP: Duration = Duration::from_secs(2);
/// With no upgrade. After that there is one each second.
const QUIET: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Readings a second
    #[arg(long, default_value_t = 15_000)]
    rate: u32,
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    upgrades: u32,
}

/// Enough of a reading or a verdict to tell which it is.
#[derive(Deserialize)]
struct Which<'a> {
    patient: &'a str,
    #[serde(alias = "hour_of_stay")]
    iculos: u32,
}

/// When each reading was due, from the start, and how much later its result came.
type Latencies = Vec<(Duration, Duration)>;

pub fn run(node: &Node, args: &Args) -> Result<()> {
    let upgrading = Duration::from_secs(args.upgrades.into());
    let readings = |time: Duration| generate(BEDS, (time.as_secs() as u32 * args.rate).div_ceil(BEDS));

    let bare = stream::Config { name: "bare".into(), subjects: vec!["bare.*".into()], ..Default::default() };
    node.block_on(node.jetstream().create_stream(bare))?;
    let bare = node.block_on(load(node, "bare", "bare", &readings(WARM_UP + QUIET), args.rate)?.1)??;

    node.garoa(&["deploy", &Criteria::Of1992.file()])?;
    let all = readings(WARM_UP + QUIET + upgrading);
    let (start, latencies) =
        load(node, "garoa.hospital.in.readings", "hospital:out:verdicts", &all, args.rate)?;
    let (mut updates, mut commands) = (Vec::new(), Vec::new());
    for (second, criteria) in (0..args.upgrades).zip(Criteria::BOTH.into_iter().cycle().skip(1)) {
        std::thread::sleep(
            (start + WARM_UP + QUIET + Duration::from_secs(second.into()))
                .saturating_duration_since(Instant::now()),
        );
        let called = Instant::now();
        let said = node.garoa(&["upgrade", &criteria.file()])?;
        commands.push(called.elapsed());
        let millis = said.split_whitespace().nth_back(1).and_then(|word| word.parse().ok());
        updates.push(Duration::from_millis(millis.context("upgrade did not say how long it took")?));
    }
    let latencies = node.block_on(latencies)??;

    let restart = |_| {
        let called = Instant::now();
        node.garoa(&["remove", "hospital"])?;
        node.garoa(&["deploy", &Criteria::Of1992.file()]).map(|_| called.elapsed())
    };
    let restarts = (0..5).map(restart).collect::<Result<_>>()?;

    let cores = std::thread::available_parallelism()?;
    println!(
        "{} readings/s from {BEDS} beds, {} in all, none lost; {cores} cores, periodic sync, one replica\n",
        args.rate,
        all.len()
    );
    println!("{:<58}{:>8}{:>8}{:>8}", "milliseconds", "median", "p99", "worst");
    let during = |latencies: &Latencies, from: Duration, length: Duration| {
        latencies
            .iter()
            .filter(|(due, _)| (from..from + length).contains(due))
            .map(|(_, latency)| *latency)
            .collect()
    };
    let hop = row("latency of one bare JetStream hop", during(&bare, WARM_UP, QUIET));
    let quiet = row("latency through the pipeline's eight streams", during(&latencies, WARM_UP, QUIET));
    row("the same, with an upgrade every second", during(&latencies, WARM_UP + QUIET, upgrading));
    row("update time, from the call to the last retirement", updates);
    let command = row("`garoa upgrade`, from start to exit, with the clean-up", commands);
    let restart = row("`garoa remove` and `garoa deploy`, with no load", restarts);
    println!(
        "\nlatency is {:.1} bare hops; an upgrade takes {:.2} of a restart",
        quiet / hop,
        command / restart
    );
    Ok(())
}

/// Prints a row, and gives its median.
fn row(what: &str, mut times: Vec<Duration>) -> f64 {
    times.sort();
    let at = |share: f64| times[((times.len() - 1) as f64 * share).round() as usize].as_secs_f64() * 1000.0;
    println!("{what:<58}{:>8.1}{:>8.1}{:>8.1}", at(0.5), at(0.99), at(1.0));
    at(0.5)
}

/// Starts publishing under `prefix`, and timing what arrives in `stream`.
fn load(
    node: &Node,
    prefix: &str,
    stream: &str,
    readings: &[Reading],
    rate: u32,
) -> Result<(Instant, JoinHandle<Result<Latencies>>)> {
    let messages: Arc<[_]> = readings
        .iter()
        .map(|it| (async_nats::Subject::from(format!("{prefix}.{}", it.patient)), it.to_json()))
        .collect();
    let (client, count) = (node.client().clone(), messages.len());
    let config = push::OrderedConfig { deliver_subject: client.new_inbox(), ..Default::default() };
    let mut results = node.block_on(async {
        anyhow::Ok(node.jetstream().create_consumer_on_stream(config, stream).await?.messages().await?)
    })?;
    let inbox = async_nats::Subject::from(client.new_inbox());
    let mut acks = node.block_on(client.subscribe(inbox.clone()))?.take(count);

    let start = Instant::now();
    let due = move |index: u32| Duration::from_secs(index.into()) / rate;
    let publish = async move {
        for (index, (subject, json)) in (0..).zip(messages.iter()) {
            if start.elapsed() < due(index) {
                tokio::time::sleep_until((start + due(index)).into()).await;
            }
            client.publish_with_reply(subject.clone(), inbox.clone(), json.clone().into()).await?;
        }
        Ok(())
    };
    let acknowledge = async move {
        while let Some(ack) = acks.next().await {
            ensure!(
                ack.payload.starts_with(br#"{"stream""#),
                "a reading was refused: {:?} {:?}",
                ack.status,
                ack.payload
            );
        }
        Ok(())
    };
    let measure = async move {
        let mut latencies = Vec::with_capacity(count);
        while latencies.len() < count {
            let next = tokio::time::timeout(Duration::from_secs(30), results.next()).await;
            let result: jetstream::Message = next.ok().flatten().context("results are missing")??;
            let Which { patient, iculos } = serde_json::from_slice(&result.payload)?;
            let due = due((iculos - 1) * BEDS + patient.trim_start_matches("bed").parse::<u32>()? - 1);
            latencies.push((due, start.elapsed().saturating_sub(due)));
        }
        Ok(latencies)
    };
    Ok((start, node.spawn(async { Ok(tokio::try_join!(publish, acknowledge, measure)?.2) })))
}

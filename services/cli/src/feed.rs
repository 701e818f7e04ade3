//! `garoa feed`: publishes files' events, each exactly once and all in order.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use garoa_nats::{Bus, Publisher};
use garoa_plan::{Kind, Release, subject};
use garoa_proto::StatusReport;

use crate::data::{self, Data, Input};
use crate::pace::Pace;
use crate::round::Round;
use crate::{admin, inputs, progress};

/// How often progress is reported where there is no terminal for a bar.
const REPORT_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    pipeline: String,
    #[arg(required_unless_present = "input", requires = "data")]
    source: Option<String>,
    /// JSON lines, JSON arrays or separated values: files, folders, or - for standard input
    data: Vec<PathBuf>,
    /// Data for another source. Inputs are merged by time, where they have one
    #[arg(long, value_name = "SOURCE=DATA")]
    input: Vec<inputs::Input>,
    /// Who all the events are from [default: the source's `sender` field, or else the file's name]
    #[arg(long)]
    sender: Option<String>,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    options: data::Options,
}

pub async fn run(args: Args, server: &str) -> Result<()> {
    let first = args.source.iter().map(|source| Ok((source, data::list(&args.data)?)));
    let others =
        args.input.iter().map(|input| Ok((&input.source, data::list(std::slice::from_ref(&input.path))?)));
    let inputs = first.chain(others).collect::<Result<Vec<_>>>()?;
    let report = admin::status(server, args.pipeline.clone()).await?;
    let bus = Bus::connect(&report.nats, "feed").await?;
    let (_, release) =
        bus.records(&args.pipeline).committed().await?.context("the pipeline is still starting")?;
    let sources =
        inputs.iter().map(|(name, _)| source(&report, &release, name)).collect::<Result<Vec<_>>>()?;
    let layouts = args.options.layouts(&sources)?;
    ensure!(
        layouts.iter().any(|layout| layout.time().is_some()) || !args.pace.is_recorded(),
        "`{}` has no `time`, so its events have no recorded pace; --time names a field that has",
        inputs[0].0
    );
    let files =
        layouts.into_iter().zip(&inputs).map(|(layout, (_, files))| Input { layout, files: files.clone() });
    let data = Data::open(files.collect(), &args.options, true)?;
    let total = data.count();

    // Reading and pacing block, and may do so for hours.
    let subjects = Vec::from_iter(inputs.iter().map(|(source, _)| subject::input(&args.pipeline, source)));
    let (round, mut wait) = (Arc::new(Round::new(subjects, args.sender)), args.pace.start());
    let filled = round.clone();
    let reader = std::thread::spawn(move || {
        let outcome = data.drain(|event| {
            wait(event.time);
            filled.add(&event);
            Ok(())
        });
        filled.close();
        outcome
    });

    let (progress, mut reported) = (progress::events(total), Instant::now());
    while let Some((messages, count)) = round.take().await {
        let sent = tokio::select! {
            sent = Publisher(&bus).publish(&messages) => sent,
            revoked = bus.until_revoked() => Err(revoked),
        };
        sent.with_context(|| format!("stopped after the first {} events", progress.position()))?;
        progress.inc(count);
        if let Some(total) = total.filter(|_| progress.is_hidden() && reported.elapsed() > REPORT_EVERY) {
            eprintln!("{}% of {total} events", progress.position() * 100 / total);
            reported = Instant::now();
        }
    }
    let stored = progress.position();
    progress.finish_and_clear();
    eprintln!("{stored} events stored");
    reader.join().map_err(|_| anyhow!("the reader failed"))?
}

/// It must be on the node that made the report.
fn source<'a>(report: &StatusReport, release: &'a Release, name: &str) -> Result<data::Source<'a>> {
    let operators = report.pipelines.iter().flat_map(|pipeline| &pipeline.operators);
    let nodes = Vec::from_iter(
        operators.filter(|it| it.kind() == Some(Kind::Source) && it.name == name).map(|it| &it.node),
    );
    let missing = || format!("`{}` has no source `{name}` on {}", release.pipeline, report.node);
    let (operator, node) =
        release.sources().find(|it| it.name == name).zip(nodes.first()).with_context(missing)?;
    ensure!(
        nodes.contains(&&report.node),
        "{}; give --server the node that has it, such as {node}",
        missing()
    );
    Ok(data::Source { operator, schema: operator.output.clone() })
}

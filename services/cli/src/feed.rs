//! `garoa feed`: publishes files' events, each exactly once and all in order.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use garoa_input::{MAX_MESSAGE_BYTES, Piece, split};
use garoa_nats::{Bus, Publisher};
use garoa_plan::{Kind, subject};
use garoa_proto::{OperatorStatus, StatusReport};
use tokio::sync::mpsc;

use crate::data::{self, Data, Event, Input};
use crate::pace::Pace;
use crate::{admin, progress};

/// The most events sent before their acknowledgements are awaited.
const ROUND: usize = 1000;

/// How often progress is reported where there is no terminal for a bar.
const REPORT_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    pipeline: String,
    source: String,
    /// JSON lines, JSON arrays or separated values: files, folders, or - for standard input
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Who all the events are from [default: the source's `sender` field, or else the file's name]
    #[arg(long)]
    sender: Option<String>,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    options: data::Options,
}

pub async fn run(args: Args, server: &str) -> Result<()> {
    let files = data::list(&args.data)?;
    let report = admin::status(server, args.pipeline.clone()).await?;
    let OperatorStatus { name, schema, sender, time, .. } = source(&report, &args)?;
    let schema = garoa_epl::parse_schema(schema).map_err(|error| anyhow!(error.message))?;
    let [sender, time] = [sender, time].map(|field| Some(field.as_str()).filter(|it| !it.is_empty()));
    let layout = args.options.layouts(&[data::Source { name, schema, sender, time }])?.remove(0);
    ensure!(
        layout.time.is_some() || !args.pace.is_recorded(),
        "`{name}` has no `time`, so its events have no recorded pace; --time names a field that has"
    );
    let data = Data::open(vec![Input { layout, files }], &args.options, true)?;
    let bus = Bus::connect(&report.nats, "feed").await?;
    let (total, mut publisher) = (data.count(), Publisher::new(bus.clone()));

    // Reading and pacing block, and may do so for hours.
    let ((queue, mut events), mut wait) = (mpsc::channel(ROUND), args.pace.start());
    let reader = std::thread::spawn(move || {
        data.drain(|event| {
            wait(event.time);
            queue.blocking_send(event).map_err(|_| anyhow!("the publisher has stopped"))
        })
    });

    let input = subject::input(&args.pipeline, &args.source);
    let (progress, mut reported, mut round) = (progress::events(total), Instant::now(), Vec::new());
    while events.recv_many(&mut round, ROUND).await > 0 {
        let count = round.len() as u64;
        let sent = tokio::select! {
            sent = publisher.publish(messages(&input, args.sender.as_deref(), round.drain(..))) => sent,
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

/// Its newest version, which must be on the node that made the report.
fn source<'a>(report: &'a StatusReport, args: &Args) -> Result<&'a OperatorStatus> {
    let operators = report.pipelines.iter().flat_map(|pipeline| &pipeline.operators);
    let source = operators
        .filter(|it| it.kind() == Some(Kind::Source) && it.name == args.source)
        .max_by_key(|it| it.version);
    let missing = || format!("`{}` has no source `{}` on {}", args.pipeline, args.source, report.node);
    let source = source.with_context(missing)?;
    ensure!(
        source.node == report.node,
        "{}; give --server the node that has it, such as {}",
        missing(),
        source.node
    );
    Ok(source)
}

/// Subjects and payloads. A sender's consecutive events share a message, as JSON lines.
fn messages(
    input: &str,
    only_sender: Option<&str>,
    events: impl Iterator<Item = Event>,
) -> Vec<(String, Vec<u8>)> {
    let mut messages: Vec<(String, Vec<u8>)> = Vec::new();
    let mut last_joins = false;
    for Event { sender, payload: json, .. } in events {
        // Still too long for the source, which sets it aside, but short enough for a subject.
        let sender = only_sender
            .or(sender.as_deref())
            .map(|it| &it[..it.ceil_char_boundary(subject::MAX_KEY_BYTES + 1)]);
        let subject = format!("{input}.{}", subject::token(sender));
        // Anything but an object goes alone, so that it cannot run into its neighbours.
        let joins = json.starts_with(b"{") && matches!(split(&json)[..], [Piece::Json(_)]);
        match messages.last_mut() {
            Some((last, lines))
                if joins
                    && last_joins
                    && *last == subject
                    && lines.len() + json.len() < MAX_MESSAGE_BYTES / 4 =>
            {
                lines.push(b'\n');
                lines.extend_from_slice(&json);
            }
            _ => messages.push((subject, json.into())),
        }
        last_joins = joins;
    }
    messages
}

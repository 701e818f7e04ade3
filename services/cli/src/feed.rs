//! `garoa feed`: publishes files' events, each exactly once and all in order.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use garoa_event::Schema;
use garoa_input::{Event, MAX_MESSAGE_BYTES, Piece, split};
use garoa_nats::{Bus, Publisher};
use garoa_plan::subject;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;

use crate::{admin, data};

/// The most events sent before their acknowledgements are awaited.
const ROUND: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    pipeline: String,
    source: String,
    /// JSON lines, JSON arrays or separated values with a header: files, folders, or - for standard input
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Who all the events are from [default: the source's `sender` field, or else the file's name]
    #[arg(long)]
    sender: Option<String>,
    /// Events a second [default: as fast as the pipeline takes them]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

type Sent = (Option<String>, Event);

pub async fn run(args: Args, server: &str) -> Result<()> {
    let files = data::files(&args.data)?;
    let report = admin::status(server, args.pipeline.clone()).await?;
    let operators = report.pipelines.iter().flat_map(|pipeline| &pipeline.operators);
    let source =
        operators.filter(|it| it.kind == "source" && it.name == args.source).max_by_key(|it| it.version);
    let missing = || format!("`{}` has no source `{}` on {}", args.pipeline, args.source, report.node);
    let source = source.with_context(missing)?;
    ensure!(
        source.node == report.node,
        "{}; give --server the node that has it, such as {}",
        missing(),
        source.node
    );
    let schema = garoa_epl::parse_schema(&source.schema).map_err(|error| anyhow!(error.message))?;

    // Reading blocks, and on standard input it may do so for hours.
    let (queue, mut events) = mpsc::channel(ROUND);
    let sender_field = Some(source.sender.clone()).filter(|field| !field.is_empty());
    let reader =
        std::thread::spawn(move || read(&files, &schema, sender_field.as_deref(), args.rate, &queue));

    let mut publisher = Publisher::new(Bus::connect(&report.nats, "feed").await?);
    let input = subject::input(&args.pipeline, &args.source);
    let progress = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{spinner} {human_pos} events, {per_sec}")?);
    progress.enable_steady_tick(Duration::from_millis(200));
    let mut round = Vec::new();
    while events.recv_many(&mut round, ROUND).await > 0 {
        let count = round.len() as u64;
        let sent = publisher.publish(messages(&input, args.sender.as_deref(), round.drain(..))).await;
        sent.with_context(|| format!("stopped after the first {} events", progress.position()))?;
        progress.inc(count);
    }
    progress.finish_and_clear();
    eprintln!("{} events stored", progress.position());
    reader.join().map_err(|_| anyhow!("the reader failed"))?
}

fn read(
    files: &[PathBuf],
    schema: &Schema,
    sender_field: Option<&str>,
    rate: Option<u32>,
    queue: &mpsc::Sender<Sent>,
) -> Result<()> {
    let (start, mut count) = (Instant::now(), 0u64);
    data::read(files, schema, sender_field, |sender, event| {
        if let Some(rate) = rate {
            std::thread::sleep((Duration::from_secs(count) / rate).saturating_sub(start.elapsed()));
            count += 1;
        }
        queue.blocking_send((sender, event)).map_err(|_| anyhow!("the publisher has stopped"))
    })
}

/// Subjects and payloads. A sender's consecutive events share a message, as JSON lines.
fn messages(
    input: &str,
    only_sender: Option<&str>,
    events: impl Iterator<Item = Sent>,
) -> Vec<(String, Vec<u8>)> {
    let mut messages: Vec<(String, Vec<u8>)> = Vec::new();
    let mut last_joins = false;
    for (sender, Event(json)) in events {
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
                lines.extend(json);
            }
            _ => messages.push((subject, json)),
        }
        last_joins = joins;
    }
    messages
}

//! `garoa feed`: publishes files' events, each exactly once and each sender's in order.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use futures_util::future::try_join_all;
use garoa_event::Schema;
use garoa_input::{Event, MAX_MESSAGE_BYTES, Piece, split};
use garoa_nats::{Bus, Rejected};
use garoa_plan::subject;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;

use crate::{admin, data};

/// The most events sent before their acknowledgements are awaited.
const ROUND: usize = 1000;
/// Well within the two minutes for which a message id makes a retry safe.
const PATIENCE: Duration = Duration::from_secs(60);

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
    let source = source.with_context(|| format!("`{}` has no source `{}`", args.pipeline, args.source))?;
    let schema = garoa_epl::parse_schema(&source.schema).map_err(|error| anyhow!(error.message))?;

    // Reading blocks, and on standard input it may do so for hours.
    let (queue, mut events) = mpsc::channel(ROUND);
    let sender_field = Some(source.sender.clone()).filter(|field| !field.is_empty());
    let reader =
        std::thread::spawn(move || read(&files, &schema, sender_field.as_deref(), args.rate, &queue));

    let publisher = Publisher {
        bus: Bus::connect(&report.nats, "feed").await?,
        input: subject::input(&args.pipeline, &args.source),
        progress: ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{spinner} {human_pos} events, {per_sec} {msg}")?),
    };
    let mut round = Vec::new();
    while events.recv_many(&mut round, ROUND).await > 0 {
        let mut by_sender: BTreeMap<Option<String>, Vec<Event>> = BTreeMap::new();
        for (sender, event) in round.drain(..) {
            by_sender.entry(args.sender.clone().or(sender)).or_default().push(event);
        }
        let sent =
            try_join_all(by_sender.into_iter().map(|(sender, events)| publisher.send(sender, events))).await;
        sent.with_context(|| format!("stopped after {} events", publisher.progress.position()))?;
    }
    publisher.progress.finish_and_clear();
    eprintln!("{} events stored", publisher.progress.position());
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

struct Publisher {
    bus: Bus,
    input: String,
    progress: ProgressBar,
}

impl Publisher {
    /// One message at a time, or a refused one could be overtaken by the next.
    async fn send(&self, sender: Option<String>, events: Vec<Event>) -> Result<()> {
        let limit = subject::MAX_KEY_BYTES;
        ensure!(
            sender.as_ref().is_none_or(|sender| sender.len() <= limit),
            "a sender is over the limit of {limit} bytes"
        );
        let subject = format!("{}.{}", self.input, subject::token(sender.as_deref()));
        // Anything but an object goes alone, so that it cannot run into its neighbours.
        let is_object =
            |event: &Event| event.0.starts_with(b"{") && matches!(split(&event.0)[..], [Piece::Json(_)]);
        let mut events = events.into_iter().map(|event| (is_object(&event), event.0)).peekable();
        while let Some((joins, mut lines)) = events.next() {
            let mut count = 1;
            while let Some((_, line)) = events
                .next_if(|(too, line)| joins && *too && lines.len() + line.len() < MAX_MESSAGE_BYTES / 4)
            {
                lines.push(b'\n');
                lines.extend(line);
                count += 1;
            }
            self.publish(&subject, lines.into()).await?;
            self.progress.inc(count);
        }
        Ok(())
    }

    async fn publish(&self, subject: &str, payload: bytes::Bytes) -> Result<()> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, format!("{:032x}", fastrand::u128(..)));
        let mut heard = Instant::now();
        loop {
            match self.bus.publish(subject.to_owned(), headers.clone(), payload.clone()).await {
                Ok(_) => break,
                Err(Rejected::Full) => {
                    heard = Instant::now();
                    self.progress.set_message("(waiting for the pipeline to catch up)");
                }
                Err(error) if heard.elapsed() > PATIENCE => bail!("cannot publish to {subject}: {error}"),
                Err(_) => self.progress.set_message("(retrying)"),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if !self.progress.message().is_empty() {
            self.progress.set_message("");
        }
        Ok(())
    }
}

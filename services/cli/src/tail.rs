//! `garoa tail`: prints what a sink or the dead letters hold, and then what comes.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, StreamExt};
use garoa_nats::{Bus, Reader, Stored, header, streams};
use garoa_plan::{CLOUD, Kind, subject};
use serde_json::{Value, json};

use crate::admin;

const TRY_AGAIN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    pipeline: String,
    /// May be left out if the pipeline has only one
    sink: Option<String>,
    /// Print the dead letters instead
    #[arg(long, conflicts_with = "sink")]
    dead: bool,
    /// Skip what is already stored
    #[arg(long)]
    new: bool,
    /// Stop at the end of what is already stored
    #[arg(long, conflicts_with = "new")]
    stored: bool,
    /// Stop after this many
    #[arg(long)]
    count: Option<usize>,
}

pub async fn run(args: Args, server: &str) -> Result<()> {
    let pipeline = &args.pipeline;
    let report = admin::status(server, pipeline.clone()).await?;
    let operators = report.pipelines.iter().flat_map(|pipeline| &pipeline.operators);
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        operators.filter(|it| it.kind() == Some(Kind::Sink)).partition(|it| it.node == report.node);
    // During an upgrade, a sink is listed once for each of its versions.
    let mut seen = BTreeSet::new();
    let sinks = Vec::from_iter(here.iter().map(|it| it.name.as_str()).filter(|name| seen.insert(*name)));
    let sink = match (&args.sink, sinks.as_slice()) {
        _ if args.dead => None,
        (Some(sink), _) if garoa_plan::is_name(sink) => Some(sink.as_str()),
        (None, [only]) => Some(*only),
        _ => bail!("name one of the sinks that `{pipeline}` has on {}: {}", report.node, sinks.join(", ")),
    };

    ensure!(!args.dead || report.node == CLOUD, "dead letters are kept in the cloud; give --server that");
    let bus = Bus::connect(&report.nats, "tail").await?;
    let stream = sink.map_or(streams::dead_letters(pipeline), |sink| streams::sink(pipeline, sink));
    let no_such = || {
        let (sink, node) = (sink.unwrap_or_default(), &report.node);
        let hint = match elsewhere.iter().find(|it| it.name == sink) {
            Some(other) => format!("give --server the node that has it, such as {}", other.node),
            None => format!("it has {}", sinks.join(", ")),
        };
        format!("`{pipeline}` has no sink `{sink}` on {node}; {hint}")
    };
    let info = bus.stream(&stream).info().await?.with_context(no_such)?;
    let state = &info.state;
    let last = bus.stream(&stream).last_stored().await?;
    if last == 0 {
        if args.stored {
            return Ok(());
        }
        eprintln!("nothing is stored yet; waiting");
    }

    let reader = Reader::new(&bus, &stream, if args.new { state.last_sequence } else { 0 });
    let messages = match args.stored {
        true => reader.until(last),
        false => reader.follow().filter_map(or_wait).boxed(),
    };
    let mut messages = messages.take(args.count.unwrap_or(usize::MAX));
    let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    loop {
        let next = match messages.next().now_or_never() {
            Some(ready) => ready,
            None => {
                stdout.flush()?;
                tokio::select! {
                    next = messages.next() => next,
                    () = bus.catalog().deleted(&info) => bail!("`{pipeline}` has been removed"),
                    revoked = bus.until_revoked() => return Err(revoked),
                }
            }
        };
        let Some(message) = next.transpose()? else { break };
        writeln!(stdout, "{}", line(sink, &message))?;
    }
    Ok(stdout.flush()?)
}

/// It outlasts a node that is down, however long.
async fn or_wait(next: Result<Stored>) -> Option<Result<Stored>> {
    let Err(error) = next else { return Some(next) };
    tokio::time::sleep(TRY_AGAIN).await;
    eprintln!("{error:#}; waiting");
    None
}

fn line(sink: Option<&str>, message: &Stored) -> String {
    let header = |name| message.header(name);
    let (id, path) = (json!(header(header::ID)), json!(header(header::PATH).unwrap_or_default()));
    let (token, payload) = (message.subject.rsplit('.').next().unwrap_or_default(), message.text());
    let node = header(header::NODE).map(|node| format!(r#""node":{},"#, json!(node))).unwrap_or_default();
    match sink {
        // The event goes out as it is stored, with every digit of its numbers.
        Some(sink) => format!(
            r#"{{"sink":"{sink}","key":{},{node}"id":{id},"path":{path},"event":{payload}}}"#,
            json!(subject::text(token))
        ),
        None => {
            let (reason, sender) =
                (json!(header(header::REASON)), json!(header(header::SENDER).and_then(subject::text)));
            let (operator, payload) = (Value::from(token), Value::from(payload));
            format!(
                r#"{{"operator":{operator},"reason":{reason},"sender":{sender},{node}"id":{id},"path":{path},"payload":{payload}}}"#
            )
        }
    }
}

//! `garoa diff`: two releases on the same data, and the results that only one of them gives.

mod columns;
mod comparison;
mod releases;
mod report;
mod retained;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use garoa_partition::{Content, Local, Sent, Time, Written};
use garoa_plan::{Operator, Release};

use self::columns::Columns;
use self::comparison::{Comparison, Side};
use self::releases::Which;
use self::report::Report;
pub use self::retained::Retained;
use crate::inputs::{Input, Messages};
use crate::{data, run};

#[derive(clap::Args)]
pub struct Args {
    /// A pipeline file, PIPELINE@N for a stored release, or PIPELINE for the current one
    old: Which,
    /// The same, for the other side
    new: Which,
    /// A file or folder for a source, or - for standard input [default: the pipeline's retained input]
    #[arg(long, value_name = "SOURCE=DATA")]
    input: Vec<Input>,
    /// How long the clock runs on at the end, closing windows and firing timers
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = garoa_plan::parse_duration)]
    linger: Duration,
    /// Fields of results to leave out of the comparison
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<String>,
    /// The room for results that wait for their match. Past it, the oldest count as differences
    #[arg(long, value_name = "SIZE", default_value = "256MB")]
    memory: ByteSize,
    /// Print JSON lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: data::Options,
}

/// The exit codes of diff(1).
const DIFFERENT: u8 = 1;
pub const TROUBLE: u8 = 2;

pub async fn run(args: Args, server: &str) -> Result<ExitCode> {
    let ((old_name, old), (new_name, new)) = (args.old.load(server).await?, args.new.load(server).await?);
    let columns = Columns::of_sinks([&old, &new], &args.ignore)?;
    let side = |release: Release| {
        Local::new(if args.input.is_empty() { release } else { release.without_idle() }, 0)
    };
    let mut pair = Pair {
        sides: [side(old.clone())?, side(new.clone())?],
        comparison: Comparison::new(columns, args.memory.as_u64()),
        report: Report::new(BufWriter::new(io::stdout().lock()), [old_name, new_name], args.json),
    };
    match pair.compare(&args, [&old, &new], server).await {
        // A reader such as `head` has seen enough, and the exit code is still wanted.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe) => {}
        outcome => outcome?,
    }
    Ok(if pair.comparison.differs() { DIFFERENT.into() } else { ExitCode::SUCCESS })
}

/// The two releases go in step, so that equal results cancel as they come.
struct Pair<W> {
    sides: [Local; 2],
    comparison: Comparison,
    report: Report<W>,
}

impl<W: Write> Pair<W> {
    async fn compare(&mut self, args: &Args, releases: [&Release; 2], server: &str) -> Result<()> {
        let now = garoa_nats::now();
        let mut count = 0u64;
        if args.input.is_empty() {
            let named = args.old.pipeline().or(args.new.pipeline());
            let mut retained =
                Retained::open(server, named.unwrap_or(&releases[0].pipeline), releases).await?;
            while let Some((source, time, content)) = retained.next().await? {
                if let Content::Messages(messages) = content {
                    count += messages.len() as u64;
                    messages.into_iter().try_for_each(|message| self.send(source, time, message.into()))?;
                }
            }
            // The running pipeline's timers have gone on firing since its last event.
            self.advance(now)?;
        } else {
            Messages::open(&args.input, &args.options, &releases)?.drain(|source, time, message| {
                count += 1;
                self.send(source, time, message)
            })?;
        }
        if count == 0 {
            eprintln!("warning: there is no input to compare them on");
        }

        self.step(|local, out| local.finish(0, out))?;
        let last = self.sides.iter().map(Local::now).fold(0, Time::max);
        self.advance(last.saturating_add(run::millis(args.linger)))?;
        if !args.input.is_empty() {
            run::remarks(&self.sides, args.linger);
        }

        if self.comparison.has_overflowed() {
            eprintln!(
                "warning: --memory ran out, so a result that one side gave much later may be shown under both"
            );
        }
        self.comparison.end();
        self.print()?;
        Ok(self.report.summary(self.comparison.tallies())?)
    }

    fn send(&mut self, source: &str, time: Time, message: Sent) -> Result<()> {
        self.advance(time)?;
        self.step(|local, out| local.send(source, message.clone(), out))
    }

    /// One timer at a time, or a long silence would pile up all of one side's results.
    fn advance(&mut self, time: Time) -> Result<()> {
        while let Some(due) = self.sides.iter().filter_map(|side| side.next_tick(time)).min() {
            self.step(|local, out| local.advance(due, out))?;
        }
        self.step(|local, out| local.advance(time, out))
    }

    fn step(&mut self, step: impl Fn(&mut Local, &mut &mut dyn FnMut(&Operator, &Written))) -> Result<()> {
        for (side, local) in Side::BOTH.into_iter().zip(&mut self.sides) {
            let mut add = |writer: &Operator, written: &Written| self.comparison.add(side, writer, written);
            step(local, &mut (&mut add as _));
        }
        self.print()
    }

    fn print(&mut self) -> Result<()> {
        Ok(self.report.differences(self.comparison.take_differences())?)
    }
}

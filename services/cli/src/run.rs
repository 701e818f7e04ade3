//! `garoa run`: the services' partitions, in one process.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use garoa_partition::{Local, Time, Written};
use garoa_plan::{Operator, plan_in_one_process};
use indicatif::ProgressBar;

use crate::inputs::{Input, Messages};
use crate::{data, pipeline_file, print, progress};

/// In events. The bar would read the clock for each.
const PROGRESS_EVERY: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline file
    file: PathBuf,
    /// A file or folder for a source, or - for standard input. Inputs are merged by time, where they have one
    #[arg(long, required = true, value_name = "SOURCE=DATA")]
    input: Vec<Input>,
    /// How long the clock runs on after the last event, closing windows and firing timers
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = garoa_plan::parse_duration)]
    linger: Duration,
    /// Exit with a failure if any event is set aside
    #[arg(long, visible_alias = "strict")]
    fail_on_dead: bool,
    #[command(flatten)]
    options: data::Options,
}

pub fn run(args: Args) -> Result<()> {
    let plan = plan_in_one_process(&pipeline_file::read(&args.file)?)?;
    print::warnings(&plan.warnings);

    let mut local = Local::new(plan.release.clone().without_idle(), 0)?;
    let messages = Messages::open(&args.input, &args.options, &[&plan.release])?;
    let mut printer = Printer::new(BufWriter::with_capacity(1 << 16, io::stdout().lock()));
    // On a terminal, the results show the progress.
    let is_terminal = io::stdout().is_terminal();
    if !is_terminal {
        printer.progress = progress::events(messages.count());
    }
    let (mut count, is_live) = (0, messages.count().is_none());
    messages.drain(|source, arrival, message| {
        let out = &mut |writer: &Operator, written: &Written| printer.print(writer, written);
        local.advance(arrival, out);
        local.send(source, message, out);
        count += 1;
        if count % PROGRESS_EVERY == 0 {
            printer.progress.set_position(count);
        }
        // The next event of a pipe may be hours in coming.
        if is_live && is_terminal {
            printer.stdout.flush()?;
        }
        Ok(printer.failure.take().map_or(Ok(()), Err)?)
    })?;
    local.finish(millis(args.linger), &mut |writer, written| printer.print(writer, written));
    let letters = printer.letters;
    printer.finish()?;
    remarks(&[local], args.linger);
    ensure!(letters == 0 || !args.fail_on_dead, "{letters} event(s) were set aside");
    Ok(())
}

pub fn millis(duration: Duration) -> Time {
    duration.as_millis().try_into().unwrap_or(Time::MAX)
}

/// What the user should know once these have run on data files.
pub fn remarks(locals: &[Local], linger: Duration) {
    let mut warnings = BTreeSet::new();
    for (operator, warning) in locals.iter().flat_map(Local::warnings) {
        warnings.insert(format!("{}: {}", operator.name, warning.cause));
    }
    for (operator, counts) in locals.iter().flat_map(Local::counts) {
        if let count @ 1.. = counts.overtaken {
            warnings
                .insert(format!("{}: {count} events were taken after one with a later time", operator.name));
        }
    }
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if linger.is_zero() && locals.iter().any(|local| local.next_due().is_some()) {
        eprintln!(
            "note: the clock stopped at the last event, with windows or timers still open; --linger lets it run on"
        );
    }
}

/// The operator that a dead letter comes from.
pub fn set_aside_by(letter: &Written) -> &str {
    letter.subject.rsplit('.').next().unwrap_or_default()
}

pub struct Printer<W> {
    stdout: W,
    failure: Option<io::Error>,
    progress: ProgressBar,
    letters: u64,
}

impl<W: Write> Printer<W> {
    pub fn new(stdout: W) -> Self {
        Printer { stdout, failure: None, progress: ProgressBar::hidden(), letters: 0 }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.failure.map_or(self.stdout.flush(), Err)
    }

    /// Results go to standard output, and dead letters to standard error.
    pub fn print(&mut self, writer: &Operator, written: &Written) {
        self.letters += u64::from(written.reason.is_some());
        let printed = match &written.reason {
            None => {
                let parts =
                    [br#"{"sink":""#, writer.name.as_bytes(), br#"","event":"#, &written.payload, b"}\n"];
                parts.into_iter().try_for_each(|part| self.stdout.write_all(part))
            }
            Some(reason) => self.progress.suspend(|| {
                let payload = String::from_utf8_lossy(&written.payload);
                writeln!(io::stderr(), "set aside by {}: {reason}: {payload:.200}", set_aside_by(written))
            }),
        };
        self.failure = self.failure.take().or(printed.err());
    }
}

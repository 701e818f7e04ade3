//! Takes patients through the pipeline, and changes the criteria half-way.

use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use garoa_harness::{Node, rises_to, until};
use indicatif::{ProgressBar, ProgressStyle};

use crate::criteria::Criteria;
use crate::ledger::Ledger;
use crate::patients::Reading;

/// The stream takes at least this long, so that there is a middle to upgrade in.
const LEAST_SECONDS: usize = 4;
const MOST_PER_SECOND: usize = 15_000;

pub fn run(node: &Node, readings: &[Reading]) -> Result<Ledger> {
    println!("$ garoa deploy sepsis-1992.toml\n{}", node.garoa(&["deploy", &Criteria::Of1992.file()])?);

    let rate = (readings.len() / LEAST_SECONDS).clamp(1, MOST_PER_SECOND).to_string();
    println!("$ garoa feed hospital readings - --rate {rate}");
    let mut command = node.command(&["feed", "hospital", "readings", "-", "--rate", &rate]);
    let mut feed = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut stdin = BufWriter::new(feed.stdin.take().context("feed has no input")?);

    let style = ProgressStyle::with_template("  {bar:40} {human_pos} of {human_len} readings judged")?;
    let progress = ProgressBar::new(readings.len() as u64).with_style(style);
    let wait_for = |count: usize| {
        let judged =
            || node.stored_count("hospital", "verdicts").inspect(|judged| progress.set_position(*judged));
        let reached = rises_to("verdicts", count as u64, judged);
        let judged = progress.position();
        progress.suspend(|| println!("  {judged} of {} readings judged", readings.len()));
        reached
    };
    thread::scope(|scope| {
        // However slow the machine, the last tenth is sent after the upgrade.
        let (upgrading, upgraded) = std::sync::mpsc::channel::<()>();
        let writer = scope.spawn(move || {
            for (index, reading) in readings.iter().enumerate() {
                if index == readings.len() * 9 / 10 {
                    stdin.flush()?;
                    upgraded.recv().ok();
                }
                writeln!(stdin, "{}", reading.to_json())?;
            }
            stdin.flush()
        });
        let watched = (|| {
            wait_for(readings.len() / 4)?;
            wait_for(readings.len() / 2)?;
            let upgrade = node.garoa(&["upgrade", &Criteria::Sepsis3.file()])?;
            drop(upgrading);
            progress.suspend(|| println!("\n$ garoa upgrade sepsis-3.toml\n{upgrade}"));
            wait_for(readings.len() * 3 / 4)?;
            // Falling short is for the ledger to report.
            wait_for(readings.len()).ok();
            anyhow::Ok(())
        })();
        if watched.is_err() {
            feed.kill()?;
        }
        watched.and(
            writer.join().map_err(|_| anyhow!("the writer panicked"))?.context("cannot feed the readings"),
        )
    })?;
    progress.finish_and_clear();
    let fed = feed.wait_with_output()?;
    ensure!(fed.status.success(), "feed failed: {}", String::from_utf8_lossy(&fed.stderr));

    until("the pipeline to be idle", || node.is_idle("hospital"))?;
    println!("\n$ garoa status\n{}", node.garoa(&["status"])?);
    Ok(Ledger::new(readings, &node.results("hospital", "verdicts")?))
}

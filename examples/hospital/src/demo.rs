//! Takes patients through the pipeline on one node, and upgrades it half-way.

use anyhow::Result;
use garoa_stage::{Node, rises_to, until};
use indicatif::{ProgressBar, ProgressStyle};

use crate::criteria::Upgrade;
use crate::feed::Feed;
use crate::ledger::Ledger;
use crate::patients::Reading;

/// The stream takes at least this long, so that there is a middle to upgrade in.
const LEAST_SECONDS: usize = 4;

pub fn run(node: &Node, upgrade: Upgrade, readings: &[Reading]) -> Result<Ledger> {
    let [old, new] = upgrade.releases();
    crate::files::write(node)?;
    println!("$ garoa deploy {}.toml\n{}", old.name(), node.garoa(&["deploy", &old.file_name()])?);
    let feed = Feed::start(node, readings.iter(), LEAST_SECONDS)?;
    println!("$ garoa feed hospital readings - --rate {}", feed.rate);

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
    // However slow the machine, the last tenth is sent after the upgrade.
    feed.allow(90);
    wait_for(readings.len() / 4)?;
    wait_for(readings.len() / 2)?;
    let upgraded = node.garoa(&["upgrade", &new.file_name()])?;
    feed.allow(100);
    progress.suspend(|| println!("\n$ garoa upgrade {}.toml\n{upgraded}", new.name()));
    if upgrade != Upgrade::Filtered {
        wait_for(readings.len() * 3 / 4)?;
        // Falling short is for the ledger to report.
        wait_for(readings.len()).ok();
    }
    progress.finish_and_clear();
    feed.finish()?;

    until("the pipeline to be idle", || node.is_idle("hospital"))?;
    println!("\n$ garoa status\n{}", node.garoa(&["status"])?);
    Ok(Ledger::new(upgrade, readings, &node.results("hospital", "verdicts")?))
}

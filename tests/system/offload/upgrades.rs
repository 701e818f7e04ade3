//! A stateful operator that is upgraded and moved at once.

use std::process::Stdio;

use anyhow::Result;
use garoa_harness::{Signal, until};

use super::traffic::{Traffic, flows};
use super::{cloud, deploy, fog, pipeline, taxi};
use crate::ledger::check_counts;
use crate::upgrades::start_upgrade;

/// An edit that changes no result.
fn revision(number: u32) -> String {
    pipeline("").replace("from events\"", &format!("from events where n > -{number}\""))
}

#[test]
fn an_upgrade_during_a_move_and_a_move_during_an_upgrade_keep_every_promise() -> Result<()> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    taxi.links_to("east")?;
    deploy(&cloud, &taxi, "")?;
    let traffic = Traffic::start(&taxi);
    flows(&taxi)?;

    // With the fog's broker held up, the new copy starts and cannot catch up.
    let broker = east.process("--config")?;
    broker.signal(Signal::STOP);
    let mut moving =
        taxi.command(&["move", "taxi", "p", "tally", "--to", "east"]).stdout(Stdio::null()).spawn()?;
    until("the new copy", || Ok(east.runs("tally") || moving.try_wait()?.is_some()))?;
    let mut upgrade = start_upgrade(&cloud, &revision(2))?;
    until("the upgrade to reach the taxi", || Ok(taxi.status("p")?["release"] == 2))?;
    broker.signal(Signal::CONT);
    assert!(upgrade.wait()?.success());
    // A move that has taken too long is given up, and may be asked for again.
    if !moving.wait()?.success() {
        until("the move", || taxi.move_to("east").map(|_| true))?;
    }
    taxi.sends("tally", "east")?;
    east.runs_only("tally", 2)?;
    flows(&taxi)?;

    // With its sink held up, the old release cannot drain.
    let sink = taxi.process("operator p out ")?;
    sink.signal(Signal::STOP);
    let mut upgrade = start_upgrade(&cloud, &revision(3))?;
    until("the upgrade to commit", || Ok(taxi.status("p")?["phase"] == "draining"))?;
    taxi.move_to("cloud")?;
    assert!(upgrade.try_wait()?.is_none());
    sink.signal(Signal::CONT);
    assert!(upgrade.wait()?.success());
    taxi.sends("tally", "cloud")?;
    cloud.runs_only("tally", 3)?;
    until("the fog to stop its copies", || Ok(!east.runs("tally")))?;

    traffic.settle(&taxi, &cloud)?;
    let mut paths = Vec::from_iter(cloud.results("p", "far")?.into_iter().map(|it| it.path));
    paths.dedup();
    assert_eq!(paths, [1, 2, 3].map(|version| format!("events@1,tally@{version}")));
    until("the taxi to be idle", || taxi.is_idle("p"))?;
    assert!(cloud.dead_letters("p")?.is_empty());
    check_counts(&taxi.status("p")?)
}

//! What it costs to sync before each acknowledgement.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use garoa_harness::{Disk, Node, until};

use crate::admin::Admin;
use crate::hospital::latency::five_stages;
use crate::report::{Figures, Report};
use crate::saturation::{event, filter, messages, through_filter};
use crate::timing::{Load, SECOND, WARM_UP, count, number};

const ROUNDS: usize = 5;

/// The latency of events that are sent to one node, and whose results another may have.
fn send(to: &Node, results: &Node, rate: u32, time: Duration) -> Result<Figures> {
    let messages = (0..count(WARM_UP + time, rate)).map(|n| ("garoa.p.in.events".into(), event(n as usize)));
    let load =
        Load { messages: messages.collect(), rate, clients: &[to.client().clone()], stream: "p:out:out" };
    Ok(load.start(results, number)?.finish(results)?.after_warm_up())
}

fn one_rule(node: &Node, rate: u32) -> Result<Figures> {
    Admin::deploy(node, &filter(1))?;
    send(node, node, rate, 5 * SECOND)
}

pub fn syncing(garoa: &Path, report: &mut Report) -> Result<()> {
    let released = PathBuf::from(std::env::var_os("GAROA_RELEASED").context("set GAROA_RELEASED")?);
    let measure = |program: &Path| {
        let five = five_stages(&Node::start(program)?, 15_000)?;
        let one = |rate| anyhow::Ok(one_rule(&Node::start(program)?, rate)?.median);
        let saturated = |count, one_in| through_filter(program, &messages(count, 1), count, one_in);
        anyhow::Ok([
            five.median,
            five.p99,
            one(1000)?,
            one(15_000)?,
            saturated(200_000, 100)?,
            saturated(100_000, 1)?,
        ])
    };
    let rounds =
        (0..ROUNDS).map(|_| Ok([measure(garoa)?, measure(&released)?])).collect::<Result<Vec<_>>>()?;

    report.say(
        "Each has its default settings. Medians of five rounds, which take turns. Each event is a message.",
    );
    report.table("| Synced | Its range | The first release, unsynced | Its range | Ratio");
    let names = [
        "Five stages at 15,000/s: median, ms",
        "p99",
        "One rule at 1,000/s: median, ms",
        "at 15,000/s",
        "Saturated, events a second: 1 in 100 passes",
        "all pass",
    ];
    let mut outcomes = Vec::new();
    for (index, name) in names.into_iter().enumerate() {
        let [own, old] = [0, 1].map(|which| Figures::of(rounds.iter().map(|it| it[which][index])));
        row!(report, name, own.median, own.range(), old.median, old.range(), own.median / old.median);
        outcomes.push((own.median, own.median / old.median));
    }
    report.at_most("the ratio of the five stages' medians", 1.25, outcomes[0].1);
    report.at_most("that of their p99", 1.25, outcomes[1].1);
    report.at_most("one rule's median in ms, at either rate,", 5.0, outcomes[2].0.max(outcomes[3].0));
    report.at_least("the lower ratio of throughput", 0.8, outcomes[4].1.min(outcomes[5].1));
    Ok(())
}

/// Needs root and `strace`.
pub fn disks(garoa: &Path, report: &mut Report) -> Result<()> {
    report.say(
        "A device filters events of 150 bytes for the cloud. All that reaches its ext4 disk in 30 s counts.",
    );
    report.table("Events a second | kB written for each | GB a day");
    for rate in [1, 100] {
        let cloud = Node::start(garoa)?;
        let text = format!(
            "name = 'bed'\nlayer = 'device'\ncloud = {:?}\nswitches.discovery = false",
            cloud.endpoint("node")
        );
        let mut device = Node::from_file(garoa, &text, &[])?;
        let disk = Disk::under(&mut device, "", 1000)?;
        Admin::deploy(&cloud, &filter(1).replace("epl =", "on = 'device', epl ="))?;
        until("the pipeline", || device.takes_events("p", "events"))?;
        let before = disk.bytes_written()?;
        send(&device, &cloud, rate, 30 * SECOND - WARM_UP)?;
        let each = (disk.bytes_written()? - before) as f64 / f64::from(30 * rate);
        row!(report, rate, each / 1e3, each * f64::from(rate) * 86_400.0 / 1e9);
    }

    let folder = tempfile::tempdir()?;
    let (slow, broker) = (folder.path().join("nats-server"), garoa.with_file_name("nats-server"));
    let delay =
        "-f -D -o /dev/null --seccomp-bpf -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=5000";
    fs::write(&slow, format!("#!/bin/sh\nexec strace {delay} {broker:?} \"$@\"\n"))?;
    fs::set_permissions(&slow, fs::Permissions::from_mode(0o700))?;
    let environment = format!("NATS_SERVER={}", slow.display());
    let start = || Node::from_file(garoa, "layer = 'cloud'", &[("environment", &environment)]);

    report.say("Each of the broker's syncs is held up for 5 ms.");
    report.table("Pipeline | Events a second | Median, ms | p99");
    for rate in [10, 1000] {
        let one = one_rule(&start()?, rate)?;
        row!(report, "One rule", rate, one.median, one.p99);
    }
    let five = five_stages(&start()?, 3000)?;
    row!(report, "Five stages", 3000u32, five.median, five.p99);
    Ok(())
}

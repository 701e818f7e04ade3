//! Peers that find each other by multicast.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use garoa_harness::{Link, Signal};

use super::traffic::{Traffic, flows};
use super::{WHEN_BUSY, cloud, deploy, start, taxi};

const IS_INSIDE: &str = "GAROA_TEST_NAMESPACE";

/// Runs the calling test again in a network of its own, where multicast can reach nothing else.
fn again_in_a_namespace() -> Result<()> {
    let test = std::thread::current().name().context("the test has no name")?.to_owned();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$0" "$@""#]);
    let output = command.arg(std::env::current_exe()?).args(["--exact", &test]).env(IS_INSIDE, "1").output();
    let output = output.context("this test needs `unshare` and `ip`")?;
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && said.contains("1 passed"), "{said}");
    Ok(())
}

#[test]
fn with_no_upstream_work_goes_to_a_peer_that_has_never_seen_the_pipeline() -> Result<()> {
    if std::env::var_os(IS_INSIDE).is_none() {
        return again_in_a_namespace();
    }
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let in_group = |group| format!("switches.discovery = true\ngroup = {group:?}");
    // It would be asked first, by its name.
    let stranger = start("alien", "device", &in_group("others"), "")?;
    let mut bus = start("bus", "device", &in_group("ours"), "")?;
    let taxi = taxi(link.url(), &[], &in_group("ours"), WHEN_BUSY)?;
    deploy(&cloud, &taxi, "")?;
    link.close();
    taxi.links_to("")?;

    let traffic = Traffic::start(&taxi);
    traffic.surge();
    taxi.sends("tally", "bus")?;
    flows(&taxi)?;
    assert!(bus.runs("tally") && stranger.journal("hosting")?.is_empty());

    traffic.ebb();
    bus.stop(Signal::KILL)?;
    taxi.sends("tally", "taxi")?;
    link.open();
    traffic.settle(&taxi, &cloud).map(drop)
}

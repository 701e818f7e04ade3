//! Draining, upgrading what is away, and a device that can run nothing itself.

use anyhow::Result;
use garoa_harness::{Link, Signal, until};

use super::traffic::{Traffic, flows};
use super::{cloud, deploy, fog, pipeline, taxi};
use crate::with_file;

#[test]
fn a_device_with_no_engine_offloads_from_boot_and_waits_for_a_host() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let mut taxi = taxi(link.url(), &[], "switches.engine = false", "")?;
    deploy(&cloud, &taxi, "")?;
    let traffic = Traffic::start(&taxi);
    taxi.sends("tally", "cloud")?;
    flows(&taxi)?;

    link.close();
    taxi.restart(Signal::KILL)?;
    taxi.sends("tally", "")?;
    link.open();
    taxi.sends("tally", "cloud")?;
    taxi.assert_recorded("moved", "cloud", "its home has no engine");
    traffic.settle(&taxi, &cloud).map(drop)
}

#[test]
fn a_drained_fog_gives_up_its_guest_and_takes_none_even_after_a_restart() -> Result<()> {
    let cloud = cloud()?;
    let mut east = fog("east", &cloud, "", "")?;
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    taxi.links_to("east")?;
    deploy(&cloud, &taxi, "")?;
    let traffic = Traffic::start(&taxi);
    cloud.garoa(&["move", "taxi", "p", "tally", "--to", "east"])?;
    flows(&taxi)?;

    cloud.garoa(&["drain", "east"])?;
    assert_ne!(taxi.host("tally")?, "east");
    east.restart(Signal::TERM)?;
    east.assert_recorded("handed back", "taxi", "it is drained");
    until("a refusal", || {
        Ok(taxi.move_to("east").is_err_and(|error| error.to_string().contains("east: it is drained")))
    })?;
    east.garoa(&["drain", "east", "--undo"])?;
    taxi.move_to("east")?;
    traffic.settle(&taxi, &cloud).map(drop)
}

#[test]
fn a_host_runs_on_through_an_upgrade_of_its_guests_pipeline() -> Result<()> {
    let cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    let echo = |n: u32| {
        let rule = format!("select * from tally where n + {n} > 0");
        format!(
            "[operator.echo]\nfrom = [\"tally\"]\non = \"device\"\nepl = {rule:?}\n[sink.other]\nfrom = [\"echo\"]"
        )
    };
    taxi.links_to("cloud")?;
    deploy(&cloud, &taxi, &echo(1))?;
    let traffic = Traffic::start(&taxi);
    taxi.garoa(&["drain", "taxi"])?;
    flows(&taxi)?;

    with_file(&cloud, "upgrade", &pipeline(&echo(2)))?;
    cloud.runs_only("echo", 2)?;
    assert_eq!((taxi.host("echo")?, taxi.runs("echo")), ("cloud".into(), false));
    traffic.settle(&taxi, &cloud)?.check(&cloud, "other")
}

#[test]
fn removing_a_pipeline_stops_its_guest_and_the_next_one_starts_at_home() -> Result<()> {
    let cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    taxi.links_to("cloud")?;
    deploy(&cloud, &taxi, "")?;
    taxi.move_to("cloud")?;
    assert!(cloud.runs("tally"));

    cloud.garoa(&["remove", "p"])?;
    until("the guest to stop", || Ok(!cloud.runs("tally") && taxi.host("tally").is_err()))?;
    deploy(&cloud, &taxi, "")?;
    taxi.sends("tally", "taxi")?;
    Traffic::start(&taxi).settle(&taxi, &cloud).map(drop)
}

//! The host dies, or the link to it does, before, during and after a move.

use std::process::Stdio;

use anyhow::Result;
use garoa_harness::{Link, Signal, until};

use super::traffic::{Traffic, flows};
use super::{Named, cloud, deploy, fog, taxi};

type Change = fn(&mut Named, &Link) -> Result<()>;

fn survives(strike: Change, mend: Change) -> Result<()> {
    let cloud = cloud()?;
    let mut east = fog("east", &cloud, "", "")?;
    let link = Link::to(&east)?;
    let taxi = taxi(cloud.url(), &[link.url()], "", "")?;
    taxi.links_to("east")?;
    deploy(&cloud, &taxi, r#"highest = "fog""#)?;
    let traffic = Traffic::start(&taxi);
    let goes_on_at_home = |east: &mut Named| {
        taxi.sends("tally", "taxi")?;
        flows(&taxi)?;
        until("the fog to stop its copy", || Ok(!east.runs("tally")))?;
        taxi.links_to("cloud")?;
        mend(east, &link)?;
        taxi.links_to("east")
    };

    strike(&mut east, &link)?;
    assert!(taxi.move_to("east").is_err(), "before");
    goes_on_at_home(&mut east)?;

    // With the fog's broker held up, the new copy starts and cannot catch up.
    let broker = east.process("--config")?;
    broker.signal(Signal::STOP);
    let mut moving =
        taxi.command(&["move", "taxi", "p", "tally", "--to", "east"]).stderr(Stdio::null()).spawn()?;
    until("the new copy", || Ok(east.runs("tally") || moving.try_wait()?.is_some()))?;
    strike(&mut east, &link)?;
    broker.signal(Signal::CONT);
    assert!(!moving.wait()?.success(), "during");
    goes_on_at_home(&mut east)?;

    until("the move", || taxi.move_to("east").map(|_| true))?;
    flows(&taxi)?;
    strike(&mut east, &link)?;
    goes_on_at_home(&mut east)?;
    taxi.assert_recorded("moved", "taxi", "left east");
    traffic.settle(&taxi, &cloud).map(drop)
}

fn open(_: &mut Named, link: &Link) -> Result<()> {
    link.open();
    Ok(())
}

#[test]
fn the_host_is_killed() -> Result<()> {
    survives(|host, _| host.stop(Signal::KILL), |host, _| host.start_again())
}

#[test]
fn the_link_is_closed() -> Result<()> {
    let close: Change = |_, link| {
        link.close();
        Ok(())
    };
    survives(close, open)
}

#[test]
fn the_link_is_black_holed() -> Result<()> {
    let black_hole: Change = |_, link| {
        link.black_hole();
        Ok(())
    };
    survives(black_hole, open)
}

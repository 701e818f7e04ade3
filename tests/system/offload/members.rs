//! A device below a replicated cloud.

use anyhow::Result;
use garoa_harness::{Node, Signal, until};

use super::traffic::{Traffic, flows};
use super::{GAROA, KEYS, Named, QUICK, deploy, pipeline, start, with_file};

#[test]
fn a_device_goes_on_with_another_member() -> Result<()> {
    let members = KEYS.with(|keys| Node::members(GAROA, Some(keys), QUICK))?;
    let mut members = Vec::from_iter(members.into_iter().map(|it| Named(it, "cloud")));
    let urls = Vec::from_iter(members.iter().map(Named::url));
    let taxi = start("taxi", "device", &format!("cloud = {urls:?}\nswitches.engine = false"), "")?;
    deploy(&members[0], &taxi, "")?;
    let traffic = Traffic::start(&taxi);

    // Between them, these have its link, its guest and the manager that it follows.
    for victim in 0..members.len() {
        taxi.sends("tally", "cloud")?;
        members[victim].stop(Signal::KILL)?;
        flows(&taxi)?;
        let more = format!("[sink.more{victim}]\nfrom = [\"tally\"]");
        until("the upgrade", || with_file(&members[0], "upgrade", &pipeline(&more)).map(|_| true))?;
        until("the taxi to follow", || Ok(taxi.status("p")?["release"] == victim + 2))?;
        members[victim].start_again()?;
    }
    traffic.settle(&taxi, &members[0]).map(drop)
}

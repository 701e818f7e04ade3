//! Devices that stay on an old release: absent, pinned, left out of a canary or written off.

use anyhow::Result;
use garoa_harness::{Link, Signal, rises_to, until};
use serde_json::{Value, json};

use super::traffic::{Traffic, flows};
use super::{Named, cloud, start, taxi};
use crate::{send, with_file};

/// Each stage signs its revision. The cloud's depends on the device's only if it says so.
fn signed(near: u32, far: u32, depends_on: &str) -> String {
    format!(
        "name = 'p'
        source.events = {{ schema = 'id string, n long', sender = 'id' }}
        operator.near = {{ from = ['events'], on = 'device', epl = 'select id, n, {near} as near from events' }}
        operator.far = {{ from = ['near'], {depends_on} epl = 'select *, {far} as far from near' }}
        sink.out.from = ['far']"
    )
}

pub fn upgrade(cloud: &Named, text: &str, flags: &[&str]) -> Result<String> {
    std::fs::write(cloud.folder().join("next.toml"), text)?;
    cloud.garoa(&[&["upgrade", "next.toml"], flags].concat())
}

/// The revisions that one more event from the device meets.
fn revisions(cloud: &Named, device: &Named) -> Result<[u64; 2]> {
    let before = cloud.stored_count("p", "out")?;
    send(device, device.1, "{}")?;
    rises_to("its result", before + 1, || cloud.stored_count("p", "out"))?;
    Ok(signatures(&cloud.results("p", "out")?[before as usize].event))
}

fn signatures(event: &Value) -> [u64; 2] {
    ["near", "far"].map(|stage| event[stage].as_u64().unwrap_or(0))
}

/// Stops the traffic. Each event must have come once and in order. Gives the revisions met, in that order.
pub fn settle(traffic: Traffic, device: &Named, cloud: &Named) -> Result<Vec<[u64; 2]>> {
    let sent = traffic.stop(device)?.total();
    rises_to("every event", sent, || cloud.stored_count("p", "out"))?;
    let events = Vec::from_iter(cloud.results("p", "out")?.into_iter().map(|it| it.event));
    for id in ["a", "b"] {
        assert!(events.iter().filter(|it| it["id"] == id).zip(1..).all(|(it, n)| it["n"] == n), "{id}");
    }
    assert_eq!((events.len() as u64, cloud.dead_letters("p")?.len()), (sent, 0));
    let mut met = Vec::from_iter(events.iter().map(signatures));
    met.dedup();
    Ok(met)
}

#[test]
fn a_change_in_the_cloud_completes_while_a_device_is_offline_and_reaches_one_that_is_pinned() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let taxi = taxi(link.url(), &[], "", "")?;
    cloud.sees("taxi", true)?;
    let signed = |near, far| signed(near, far, "depends_on = [],");
    with_file(&cloud, "deploy", &signed(1, 1))?;
    let traffic = Traffic::start(&taxi);
    flows(&cloud)?;

    link.black_hole();
    assert!(upgrade(&cloud, &signed(1, 2), &[])?.contains("Nodes: cloud\n"));
    assert!(
        cloud.status("p")?["phase"] == "running"
            && cloud.process("operator p far v")?.command.contains(" v2 ")
    );
    link.open();
    flows(&cloud)?;

    let is_in_step = || Ok(cloud.status("p")?["holders"]["taxi"].is_null());
    until("the cloud to hear that the taxi has caught up", is_in_step)?;
    assert_eq!(taxi.status("p")?["release"], 2);
    assert!(cloud.garoa(&["pin", "p", "cloud"]).is_err() && cloud.garoa(&["pin", "p", "bus"]).is_err());
    assert!(cloud.garoa(&["pin", "p", "taxi"])?.contains("stays on release 2"));
    assert!(upgrade(&cloud, &signed(2, 2), &[])?.contains("taxi (pinned)"));
    upgrade(&cloud, &signed(2, 3), &[])?;
    flows(&cloud)?;
    let status = cloud.garoa(&["status"])?;
    assert!(status.contains("pinned") && status.contains("near@1"), "{status}");
    assert_eq!(cloud.status("p")?["phase"], "running");

    cloud.garoa(&["pin", "p", "taxi", "--undo"])?;
    until("the taxi to catch up", is_in_step)?;
    flows(&cloud)?;
    assert_eq!(settle(traffic, &taxi, &cloud)?, [[1, 1], [1, 2], [1, 3], [2, 3]]);
    Ok(())
}

#[test]
fn a_canary_takes_only_its_nodes_tuples_until_it_is_rolled_back_or_taken_to_the_rest() -> Result<()> {
    let cloud = cloud()?;
    let keys = format!("cloud = {:?}", cloud.url());
    let devices = [start("canary", "device", &keys, "")?, start("other", "device", &keys, "")?];
    devices.iter().try_for_each(|device| cloud.sees(device.1, true))?;
    with_file(&cloud, "deploy", &signed(1, 1, ""))?;
    let both = || anyhow::Ok([revisions(&cloud, &devices[0])?, revisions(&cloud, &devices[1])?]);

    assert!(
        upgrade(&cloud, &signed(2, 2, ""), &["--canary", "bus"]).unwrap_err().to_string().contains("bus")
    );
    assert!(
        upgrade(&cloud, &signed(2, 2, ""), &["--canary", "canary"])?.contains("other (not in the canary)")
    );
    assert_eq!(both()?, [[2, 2], [1, 1]]);
    cloud.garoa(&["rollback", "p"])?;
    assert_eq!(both()?, [[1, 1], [1, 1]]);
    upgrade(&cloud, &signed(3, 3, ""), &["--canary", "canary"])?;
    assert_eq!(both()?, [[3, 3], [1, 1]]);
    upgrade(&cloud, &signed(3, 3, ""), &[])?;
    assert_eq!(both()?, [[3, 3], [3, 3]]);
    assert!(
        cloud.status("p")?["phase"] == "running"
            && cloud.garoa(&["history", "p"])?.contains("tried on canary")
    );
    Ok(())
}

#[test]
fn an_absent_device_is_written_off_after_the_timeout_and_its_backlog_is_replayed_once() -> Result<()> {
    let mut cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let taxi = taxi(link.url(), &[], "", "")?;
    cloud.sees("taxi", true)?;
    with_file(&cloud, "deploy", &signed(1, 1, ""))?;
    assert_eq!(revisions(&cloud, &taxi)?, [1, 1]);

    link.close();
    cloud.sees("taxi", false)?;
    (1..=5).try_for_each(|n| send(&taxi, "a", format!(r#"{{"n":{n}}}"#)))?;
    upgrade(&cloud, &signed(2, 2, ""), &["--timeout", "1s"])?;
    until("the old release to retire", || Ok(cloud.status("p")?["phase"] == "running"))?;
    assert_eq!(cloud.status("p")?["holders"]["taxi"]["reason"], "written off");
    cloud.restart(Signal::KILL)?;

    link.open();
    until("the taxi to catch up", || Ok(cloud.status("p")?["holders"]["taxi"].is_null()))?;
    assert_eq!((revisions(&cloud, &taxi)?, cloud.stored_count("p", "out")?), ([2, 2], 2));
    assert!(cloud.garoa(&["status"])?.contains("garoa replay"));
    assert_eq!([(); 2].map(|()| cloud.garoa(&["replay", "p"]).unwrap().lines().count()), [5, 0]);
    let replayed = crate::results(&cloud, 7)?.split_off(2);
    let expected = (1..=5).map(|n| json!({ "id": "a", "n": n, "near": 1, "far": 1 }));
    assert_eq!(replayed, Vec::from_iter(expected));
    assert_eq!(cloud.status("p")?["problems"], json!([]));
    Ok(())
}

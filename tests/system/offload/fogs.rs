//! Fogs that are behind their devices, absent or replaced.

use anyhow::Result;
use garoa_harness::{Link, rises_to, until};
use garoa_plan::MAX_LIVE;

use super::behind::{settle, upgrade};
use super::traffic::{Traffic, flows};
use super::{Named, cloud, fog, start, taxi};
use crate::{send, with_file};

/// `near` is a revision of the device's stage and the fog's together. The cloud's depends on neither.
pub fn signed(near: u32, far: u32) -> String {
    format!(
        "name = 'p'
        source.events = {{ schema = 'id string, n long', sender = 'id' }}
        operator.near = {{ from = ['events'], on = 'device', epl = 'select * from events where n > -{near}' }}
        operator.mid = {{ from = ['near'], on = 'fog', epl = 'select *, {near} as near from near' }}
        operator.far = {{ from = ['mid'], depends_on = [], epl = 'select *, {far} as far from mid' }}
        sink.out.from = ['far']"
    )
}

/// A change of the way around the fog keeps the cloud's old versions until the device has delivered.
fn with_shortcut(near: u32, revision: u32) -> String {
    format!(
        "{}
        operator.low = {{ from = ['events'], on = 'device', epl = 'select n + {revision} as n from events' }}
        operator.top = {{ from = ['low'], epl = 'select n from low where n < -{revision}' }}
        sink.rare.from = ['top']",
        signed(near, 1)
    )
}

/// The upgrade must name the absent fog, and wait for no node that this holds up.
fn upgrade_without_east(cloud: &Named, text: &str) -> Result<()> {
    std::fs::write(cloud.folder().join("next.toml"), text)?;
    let output = cloud.command(&["upgrade", "next.toml"]).output()?;
    let warnings = String::from_utf8(output.stderr)?;
    assert!(output.status.success() && !warnings.contains("still at it"), "{warnings}");
    assert!(warnings.contains("for east (absent) waits"), "{warnings}");
    Ok(())
}

#[test]
fn a_fog_catches_up_though_its_device_has_gone_far_ahead() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let east = start("east", "fog", &format!("cloud = {:?}", link.url()), "")?;
    east.links_to("cloud")?;
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    taxi.links_to("east")?;
    with_file(&cloud, "deploy", &with_shortcut(1, 1))?;
    let traffic = Traffic::start(&taxi);
    flows(&cloud)?;

    link.close();
    cloud.sees("east", false)?;
    let last = MAX_LIVE + 2;
    for near in 2..=last {
        upgrade_without_east(&cloud, &with_shortcut(near, if near > 4 { 2 } else { 1 }))?;
    }
    link.open();
    until("the last release's results", || {
        Ok(cloud.results("p", "out")?.last().is_some_and(|it| it.event["near"] == last))
    })?;
    until("the old releases to retire", || {
        Ok(east.status("p")?["phase"] == "running" && taxi.status("p")?["phase"] == "running")
    })?;
    let met = settle(traffic, &taxi, &cloud)?;
    assert!(met.is_sorted(), "{met:?}");
    Ok(())
}

#[test]
fn a_release_that_no_fog_could_take_is_refused_until_the_absent_device_is_written_off() -> Result<()> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    let bus = start("bus", "device", &format!("cloud = {:?}\nfogs = [{:?}]", cloud.url(), east.url()), "")?;
    [&taxi, &bus].iter().try_for_each(|device| device.links_to("east"))?;
    with_file(&cloud, "deploy", &signed(1, 1))?;
    bus.gets_pipeline()?;
    drop(bus);
    cloud.sees("bus", false)?;
    let traffic = Traffic::start(&taxi);

    (2..=MAX_LIVE).try_for_each(|far| upgrade(&cloud, &signed(2, far), &[]).map(drop))?;
    let one_more = signed(2, MAX_LIVE + 1);
    let refusal = upgrade(&cloud, &one_more, &[]).unwrap_err().to_string();
    assert!(refusal.contains("10 releases are live"), "{refusal}");
    flows(&cloud)?;
    cloud.garoa(&["rollback", "p"])?;
    flows(&cloud)?;

    cloud.garoa(&["write-off", "p", "bus"])?;
    until("the upgrade", || upgrade(&cloud, &one_more, &[]).map(|_| true))?;
    flows(&cloud)?;
    assert_eq!(settle(traffic, &taxi, &cloud)?.last(), Some(&[2, u64::from(MAX_LIVE) + 1]));
    Ok(())
}

#[test]
fn an_empty_fog_takes_what_waited_for_a_lost_one_though_the_link_to_it_has_been_removed() -> Result<()> {
    let cloud = cloud()?;
    let (east, west) = (fog("east", &cloud, "", "")?, fog("west", &cloud, "", "")?);
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    taxi.links_to("east")?;
    with_file(&cloud, "deploy", &signed(1, 1))?;
    let send = |n: u32| send(&taxi, "a", format!(r#"{{"n":{n}}}"#));
    let has_results = |count| rises_to("the results", count, || cloud.stored_count("p", "out"));
    send(1)?;
    has_results(1)?;

    drop(east);
    cloud.sees("east", false)?;
    (2..=4).try_for_each(send)?;
    upgrade_without_east(&cloud, &signed(2, 1))?;
    upgrade_without_east(&cloud, &signed(2, 1).replace("on = 'fog', ", ""))?;
    send(5)?;

    let east = fog("east", &cloud, "", "")?;
    for node in [&taxi, &west, &east, &cloud] {
        until(&format!("the old releases to retire on {}", node.1), || {
            Ok(node.status("p")?["phase"] == "running")
        })?;
    }
    has_results(5)?;
    let met = cloud.results("p", "out")?.into_iter().map(|it| ["n", "near"].map(|key| it.event[key].clone()));
    assert_eq!(Vec::from_iter(met), [[1, 1], [2, 1], [3, 1], [4, 1], [5, 2]]);
    Ok(())
}

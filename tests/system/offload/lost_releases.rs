//! Nodes whose stores go back to before an upgrade, or into the middle of one.

use anyhow::Result;
use garoa_harness::{Link, Signal, until};
use serde_json::json;

use super::behind::upgrade;
use super::{Named, cloud, fog, start, taxi};
use crate::backups::back_up;
use crate::forks::send_all;
use crate::with_file;

/// Each stage signs its revision, and the second depends on the first.
fn signed(revision: u32, far_on: &str) -> String {
    format!(
        "name = 'p'
        source.events = {{ schema = 'n long', on = 'device' }}
        operator.near = {{ from = ['events'], on = 'device', epl = 'select n, {revision} as near from events' }}
        operator.far = {{ from = ['near'], on = '{far_on}', epl = 'select *, {revision} as far from near' }}
        sink.out.from = ['far']"
    )
}

/// Waits for one result of an event, and gives the revision that both stages had.
fn revision(cloud: &Named, n: u64) -> Result<u64> {
    let results =
        || anyhow::Ok(Vec::from_iter(cloud.results("p", "out")?.into_iter().filter(|it| it.event["n"] == n)));
    until(&format!("the result of {n}"), || Ok(!results()?.is_empty()))?;
    let results = results()?;
    assert!(results.len() == 1 && results[0].event["near"] == results[0].event["far"], "{results:?}");
    Ok(results[0].event["near"].as_u64().unwrap_or(0))
}

/// The taxi has taken release 2 and event 2, and is cut off from a cloud that has been restored to release 1.
fn restored_behind_its_device() -> Result<(Named, Link, Named)> {
    let mut cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let taxi = taxi(link.url(), &[], "", "")?;
    cloud.sees("taxi", true)?;
    with_file(&cloud, "deploy", &signed(1, "cloud"))?;
    let file = back_up(&cloud, "backup")?;
    with_file(&cloud, "upgrade", &signed(2, "cloud"))?;
    send_all(&taxi, [1])?;
    assert_eq!(revision(&cloud, 1)?, 2);

    restore(&mut cloud, &file, &link, &taxi)?;
    Ok((cloud, link, taxi))
}

/// The taxi is cut off, and takes event 2 meanwhile.
fn restore(cloud: &mut Named, file: &str, link: &Link, taxi: &Named) -> Result<()> {
    link.close();
    cloud.stop(Signal::KILL)?;
    send_all(taxi, [2])?;
    std::fs::remove_dir_all(cloud.folder().join("node/store"))?;
    cloud.start_again()?;
    cloud.garoa(&["restore", file]).map(drop)
}

#[test]
fn a_device_that_the_backup_lacks_delivers_by_a_link_that_has_been_removed_since() -> Result<()> {
    let mut cloud = cloud()?;
    with_file(&cloud, "deploy", &signed(1, "cloud"))?;
    let (file, link) = (back_up(&cloud, "backup")?, Link::to(&cloud)?);
    let taxi = taxi(link.url(), &[], "", "")?;
    until("the taxi to join", || Ok(taxi.status("p")?["phase"] == "running"))?;
    restore(&mut cloud, &file, &link, &taxi)?;
    // The link then starts at another rule.
    with_file(&cloud, "upgrade", &signed(2, "device"))?;

    link.open();
    until("a backlog", || Ok(cloud.garoa(&["status"])?.contains("keeps a backlog")))?;
    cloud.garoa(&["replay", "p"])?;
    assert_eq!(revision(&cloud, 2)?, 1);
    until("the taxi to catch up", || Ok(cloud.status("p")?["holders"]["taxi"].is_null()))?;
    send_all(&taxi, [3])?;
    assert_eq!(revision(&cloud, 3)?, 2);
    Ok(())
}

#[test]
fn a_restored_cloud_gets_a_later_release_back_from_a_device() -> Result<()> {
    let (cloud, link, taxi) = restored_behind_its_device()?;
    link.open();
    send_all(&taxi, [3])?;
    assert_eq!([revision(&cloud, 2)?, revision(&cloud, 3)?], [2, 2]);
    with_file(&cloud, "upgrade", &signed(3, "cloud"))?;
    send_all(&taxi, [4])?;
    assert_eq!((revision(&cloud, 4)?, &cloud.status("p")?["release"]), (3, &json!(3)));
    assert!(cloud.dead_letters("p")?.is_empty());
    Ok(())
}

#[test]
fn an_upgrade_that_is_repeated_meanwhile_is_the_same_release() -> Result<()> {
    let (cloud, link, _taxi) = restored_behind_its_device()?;
    with_file(&cloud, "upgrade", &signed(2, "cloud"))?;
    link.open();
    assert_eq!(revision(&cloud, 2)?, 2);
    Ok(())
}

#[test]
fn a_device_whose_release_has_been_replaced_delivers_to_the_backlog_and_starts_afresh() -> Result<()> {
    let (cloud, link, taxi) = restored_behind_its_device()?;
    with_file(&cloud, "upgrade", &signed(3, "cloud"))?;
    link.open();
    until("the device to run the cloud's release", || {
        let status = taxi.status("p")?;
        Ok(status["phase"] == "running" && taxi.garoa(&["history", "p"])?.contains("3 as near"))
    })?;
    send_all(&taxi, [3])?;
    assert_eq!(revision(&cloud, 3)?, 3);
    assert!(cloud.garoa(&["status"])?.contains("keeps a backlog"));
    cloud.garoa(&["replay", "p"])?;
    assert_eq!(revision(&cloud, 2)?, 2);
    Ok(())
}

/// Streams that were made or deleted since stay so, and those that `pick` wants are as before the upgrade.
fn loses_an_upgrade(is_cloud: bool, pick: fn(&str) -> bool) -> Result<()> {
    let cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    cloud.sees("taxi", true)?;
    with_file(&cloud, "deploy", &signed(1, "cloud"))?;
    let mut nodes = [cloud, taxi];
    let which = usize::from(!is_cloud);
    nodes[which].stop(Signal::TERM)?;
    let older = nodes[which]
        .copy_streams_if(|name| pick(name) && !name.contains(":near:") && !name.contains(":far:"))?;
    nodes[which].start_again()?;
    nodes[0].sees("taxi", true)?;
    with_file(&nodes[0], "upgrade", &signed(2, "cloud"))?;
    crate::forks::until_checkpointed(&nodes[which])?;
    nodes[which].stop(Signal::KILL)?;
    nodes[which].put_back(&older)?;
    nodes[which].start_again()?;

    let [cloud, taxi] = &nodes;
    until("the device to take events", || taxi.takes_events("p", "events"))?;
    send_all(taxi, [1])?;
    assert_eq!(revision(cloud, 1)?, 2);
    cloud.sees("taxi", true)?;
    with_file(cloud, "upgrade", &signed(3, "cloud"))?;
    send_all(taxi, [2])?;
    assert_eq!(revision(cloud, 2)?, 3);
    Ok(())
}

#[test]
fn a_cloud_mends_itself_when_it_loses_an_upgrade() -> Result<()> {
    loses_an_upgrade(true, |_| true)?;
    loses_an_upgrade(true, |name| name == "KV_garoa")
}

#[test]
fn so_does_a_device() -> Result<()> {
    loses_an_upgrade(false, |_| true)?;
    loses_an_upgrade(false, |name| name == "KV_garoa")
}

#[test]
fn a_marker_that_is_lost_during_a_drain_holds_nothing_back() -> Result<()> {
    let mut cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    let mut bus = start("bus", "device", &format!("cloud = {:?}", cloud.url()), "")?;
    ["taxi", "bus"].iter().try_for_each(|device| cloud.sees(device, true))?;
    with_file(&cloud, "deploy", &signed(1, "cloud"))?;
    bus.stop(Signal::TERM)?;
    cloud.stop(Signal::TERM)?;
    let older = cloud.copy_streams(&["p:log:out:v1:0", "p:checkpoints"])?;
    cloud.start_again()?;
    cloud.sees("taxi", true)?;
    with_file(&cloud, "upgrade", &signed(2, "cloud"))?;
    send_all(&taxi, [1])?;
    assert_eq!(revision(&cloud, 1)?, 2);
    cloud.stop(Signal::TERM)?;
    cloud.put_back(&older)?;
    cloud.start_again()?;

    send_all(&taxi, [2])?;
    assert_eq!((revision(&cloud, 2)?, &cloud.status("p")?["phase"]), (2, &json!("draining")));
    bus.start_again()?;
    until("the drain to end", || Ok(cloud.status("p")?["phase"] == "running"))
}

#[test]
fn a_fog_that_joins_during_a_canary_takes_the_other_devices_tuples() -> Result<()> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let [_canary, taxi] = [
        start("bus", "device", &format!("cloud = {:?}\nfogs = [{:?}]", cloud.url(), east.url()), "")?,
        taxi(cloud.url(), &[east.url()], "", "")?,
    ];
    taxi.links_to("east")?;
    cloud.sees("bus", true)?;
    with_file(&cloud, "deploy", &signed(1, "fog"))?;
    upgrade(&cloud, &signed(2, "fog"), &["--canary", "bus"])?;

    drop(east);
    cloud.sees("east", false)?;
    let east = fog("east", &cloud, "", "")?;
    send_all(&taxi, [1])?;
    until("the new fog to have the canary", || Ok(east.status("p")?["release"] == 2))?;
    assert_eq!((revision(&cloud, 1)?, &cloud.status("p")?["backlogs"]), (1, &json!({})));
    Ok(())
}

//! Old releases are deleted, but none that anything needs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use garoa_harness::{Link, Node, Signal, rises_to, until};
use garoa_plan::HISTORY;

use super::fogs::signed;
use super::{cloud, fog, start, taxi};
use crate::modules::module;
use crate::{ask, results, send, with_file};

/// `near` stays as release 1 has it, and `mid` as release 3 has.
fn pipeline(release: u32) -> String {
    format!(
        "name = 'p'
        source.events = {{ schema = 'id string, n long', sender = 'id' }}
        operator.near = {{ from = ['events'], on = 'device', key = 'id', epl = 'select *, count(*) as seen from events' }}
        operator.mid = {{ from = ['near'], on = 'fog', epl = 'select * from near where n > -{}' }}
        operator.far = {{ from = ['mid'], depends_on = [], epl = 'select *, {release} as far from mid' }}
        sink.out.from = ['far']",
        release.min(3)
    )
}

/// The third words of a node's keys of one kind: the numbers of its releases, or the hashes of its modules.
fn stored(node: &Node, kind: &str) -> Result<BTreeSet<String>> {
    let jetstream = node.jetstream();
    node.block_on(async {
        let stream = jetstream.get_stream("KV_garoa").await?;
        let keys: Vec<_> =
            stream.info_with_subjects(format!("$KV.garoa.{kind}.p.>")).await?.try_collect().await?;
        Ok(keys.iter().filter_map(|(key, _)| key.split('.').nth(4)).map(str::to_owned).collect())
    })
}

/// Gives the last release.
pub fn upgrade_until(
    cloud: &Node,
    text: impl Fn(u32) -> String,
    is_so: impl Fn(u32) -> Result<bool>,
) -> Result<u32> {
    let next = cloud.status("p")?["release"].as_u64().context("it has no release")? as u32 + 1;
    for release in next..1000 {
        with_file(cloud, "upgrade", &text(release))?;
        if is_so(release)? {
            return Ok(release);
        }
    }
    bail!("a thousand releases have not brought it about")
}

pub fn has(node: &Node, release: u32) -> Result<bool> {
    Ok(stored(node, "release")?.contains(&release.to_string()))
}

#[test]
fn nodes_keep_what_their_versions_and_an_absent_device_need() -> Result<()> {
    let mut cloud = cloud()?;
    let mut east = fog("east", &cloud, "", "")?;
    let mut taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    let mut bus =
        start("bus", "device", &format!("cloud = {:?}\nfogs = [{:?}]", cloud.url(), east.url()), "")?;
    [&taxi, &bus].iter().try_for_each(|device| device.links_to("east"))?;
    with_file(&cloud, "deploy", &pipeline(1))?;
    bus.gets_pipeline()?;
    [(&taxi, "a"), (&bus, "b")].iter().try_for_each(|(device, id)| send(device, id, r#"{"n":1}"#))?;
    rises_to("the results", 2, || cloud.stored_count("p", "out"))?;
    bus.stop(Signal::TERM)?;
    cloud.sees("bus", false)?;
    cloud.garoa(&["write-off", "p", "bus"])?;

    upgrade_until(&cloud, pipeline, |release| {
        Ok(release > HISTORY + 20 && !has(&taxi, 5)? && !has(&east, 5)?)
    })?;
    assert!(has(&taxi, 1)? && has(&east, 3)? && !has(&taxi, 3)? && has(&cloud, 2)?);

    bus.start_again()?;
    let release_of = |node: &Node| node.status("p")?["release"].as_u64().context("it has no release");
    rises_to("the bus to catch up", release_of(&cloud)?, || release_of(&bus))?;
    until("the bus to settle", || bus.is_idle("p"))?;
    let release = upgrade_until(&cloud, pipeline, |_| Ok(!has(&cloud, 5)?))?;
    assert_eq!(ask(&cloud, &["history", "p"])?["releases"].as_array().map(Vec::len), Some(HISTORY as usize));

    [&mut cloud, &mut east, &mut taxi].into_iter().try_for_each(|node| node.restart(Signal::KILL))?;
    cloud.garoa(&["rollback", "p"])?;
    for (device, id) in [(&taxi, "a"), (&bus, "b")] {
        until("the rollback", || Ok(device.is_idle("p")? && device.status("p")?["release"] == release + 1))?;
        send(device, id, r#"{"n":2}"#)?;
    }
    rises_to("the results", 4, || cloud.stored_count("p", "out"))?;
    for result in &cloud.results("p", "out")?[2..] {
        assert!(result.event["seen"] == 2 && result.event["far"] == release - 1, "{result:?}");
    }
    assert_eq!(taxi.status("p")?["problems"], serde_json::json!([]));
    Ok(())
}

#[test]
fn the_cloud_keeps_the_releases_of_a_fogs_backlog_until_that_is_replayed() -> Result<()> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let links = [Link::to(&cloud)?, Link::to(&east)?];
    let taxi = taxi(links[0].url(), &[links[1].url()], "", "")?;
    taxi.links_to("east")?;
    let text = |release: u32| signed(release.min(3), release);
    with_file(&cloud, "deploy", &text(1))?;
    with_file(&cloud, "upgrade", &text(2))?;
    links.iter().for_each(Link::close);
    cloud.sees("taxi", false)?;
    send(&taxi, "a", r#"{"n":1}"#)?;
    cloud.garoa(&["write-off", "p", "taxi"])?;
    let returned = upgrade_until(&cloud, text, |release| Ok(release > HISTORY))?;

    links.iter().for_each(Link::open);
    until("the backlog", || Ok(cloud.status("p")?["backlogs"]["east"].is_number()))?;
    until("the taxi to catch up", || Ok(taxi.is_idle("p")? && taxi.status("p")?["release"] == returned))?;
    upgrade_until(&cloud, text, |release| Ok(release > returned + 25 && !has(&east, returned + 25)?))?;
    let forgotten = cloud.command(&["forget", "p", "nobody", "--json"]).output()?.stdout;
    assert!(String::from_utf8(forgotten)?.contains("east: its backlog waits"));
    cloud.garoa(&["replay", "p"])?;
    assert_eq!(results(&cloud, 1)?[0]["near"], 2);
    upgrade_until(&cloud, text, |_| Ok(!has(&cloud, 2)?)).map(drop)
}

#[test]
fn a_module_goes_with_the_last_release_that_has_it() -> Result<()> {
    let cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    taxi.links_to("cloud")?;
    // The source needs release 1 for good, and nothing needs the second.
    let text = |release: u32| {
        let wasm = module(if release == 2 { "burst-1" } else { "burst-2" });
        format!(
            "name = 'p'
            source.events = {{ schema = 'id string, n long, temp double', sender = 'id' }}
            operator.near = {{ from = ['events'], on = 'device', epl = 'select * from events where n > -{release}' }}
            operator.burst = {{ from = ['near'], on = 'device', key = 'id', wasm = '{wasm}'{} }}
            sink.out.from = ['burst']",
            if release == 2 { ", state = 'reset'" } else { "" }
        )
    };
    with_file(&cloud, "deploy", &text(1))?;
    with_file(&cloud, "upgrade", &text(2))?;
    assert_eq!(stored(&taxi, "module")?.len(), 2);
    upgrade_until(&cloud, text, |_| Ok(stored(&taxi, "module")?.len() == 1))?;
    taxi.process("operator p burst")?.signal(Signal::KILL);
    (1..=5).try_for_each(|n| send(&taxi, "a", format!(r#"{{"n":{n},"temp":212.0}}"#)))?;
    until("a result", || Ok(cloud.stored_count("p", "out")? > 0))
}

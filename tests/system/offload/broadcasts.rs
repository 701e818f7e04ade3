//! Nodes that come late to a broadcast, or are many.

use anyhow::Result;
use garoa_harness::{Link, Node, Signal, rises_to, until};
use serde_json::{Value, json};

use super::{Named, cloud, start};
use crate::stuck::is_well;
use crate::{publish, with_file};

/// Each rule looks the limits up in its own way, and a sink hears them too.
const WARD: &str = "name = 'p'
source.events = { schema = 'bed int, v int', on = 'device' }
source.limits = { schema = 'bed int, most int', on = 'cloud', retain.age = '1s' }
sink.heard = { from = ['limits'], on = 'device' }
sink.out = { from = ['table', 'keyed'], on = 'device' }

[operator.table]
from = ['events']
broadcast = ['limits']
key = 'bed'
on = 'device'
epl = 'select e.bed as bed, l.most as most from events e unidirectional, limits#unique(bed) l where e.bed = l.bed and v > most'

[operator.keyed]
from = ['events', 'limits']
key = 'bed'
on = 'device'
epl = 'select e.bed as bed, -l.most as most from events e unidirectional, limits#lastevent l where v > most'
";

fn device(name: &'static str, cloud: &str) -> Result<Named> {
    start(name, "device", &format!("cloud = {cloud:?}"), "")
}

/// Waits until what a step sends has left the broadcast.
fn expires(cloud: &mut Named, step: impl FnOnce(&mut Named) -> Result<()>) -> Result<()> {
    let state = |cloud: &Named| {
        anyhow::Ok(cloud.stream("garoa.p.broadcast._limits-to-device.v1.0.data")?.cached_info().state.clone())
    };
    let before = state(cloud)?.last_sequence;
    step(cloud)?;
    until("it to expire", || state(cloud).map(|it| it.last_sequence > before && it.messages == 0))
}

fn set_and_expire(cloud: &mut Named, limits: &[(u32, u32)]) -> Result<()> {
    let limits = Value::from_iter(limits.iter().map(|(bed, most)| json!({ "bed": bed, "most": most })));
    expires(cloud, |cloud| publish(cloud, "garoa.p.in.limits.admin", &[], limits.to_string()).map(drop))
}

/// Sends a high reading for each of three beds as soon as it is taken, and gives the limits that these break.
fn broken_limits(device: &Node) -> Result<Vec<i64>> {
    let readings = Value::from_iter((1..=3).map(|bed| json!({ "bed": bed, "v": 1000 }))).to_string();
    until("the readings to be taken", || {
        Ok(publish(device, "garoa.p.in.events.a", &[], readings.as_str())?["error"].is_null())
    })?;
    let mut limits = Vec::from_iter(crate::results(device, 6)?.iter().filter_map(|it| it["most"].as_i64()));
    limits.sort();
    Ok(limits)
}

#[test]
fn a_node_that_is_new_or_was_absent_has_the_limits_that_the_others_hold() -> Result<()> {
    let mut cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let (present, absent) = (device("present", cloud.url())?, device("absent", link.url())?);
    with_file(&cloud, "deploy", WARD)?;
    [&present, &absent].into_iter().try_for_each(Named::gets_pipeline)?;
    set_and_expire(&mut cloud, &[(1, 10), (2, 20), (1, 11)])?;
    rises_to("the first limits", 3, || absent.stored_count("p", "heard"))?;
    link.close();
    set_and_expire(&mut cloud, &[(3, 30), (2, 21)])?;
    set_and_expire(&mut cloud, &[(2, 22)])?;
    rises_to("all limits", 6, || present.stored_count("p", "heard"))?;
    // The outlet announces its new epoch, and that too could expire while the new node is fetching.
    expires(&mut cloud, |cloud| cloud.restart(Signal::KILL))?;

    let limits = [-30, -22, -11, 11, 22, 30];
    let new = device("new", cloud.url())?;
    assert_eq!(broken_limits(&new)?, limits);
    // What has expired is no news, and so is not for a sink.
    assert_eq!(new.stored_count("p", "heard")?, 0);
    is_well(&new)?;

    link.open();
    until("the loss to be listed", || {
        Ok(absent.garoa(&["status"])?.contains("part of a broadcast expired"))
    })?;
    crate::until_idle(&absent)?;
    assert_eq!(broken_limits(&absent)?, limits);
    assert_eq!(broken_limits(&present)?, limits);

    publish(&cloud, "garoa.p.in.limits.admin", &[], r#"{"bed":4,"most":40}"#)?;
    rises_to("the next limit", 1, || new.stored_count("p", "heard"))?;
    is_well(&new)
}

#[test]
fn the_node_after_a_thousand_others_gets_broadcasts() -> Result<()> {
    let cloud = cloud()?;
    with_file(&cloud, "deploy", &WARD.replace(", retain.age = '1s'", ""))?;
    let broadcast = cloud.stream("garoa.p.broadcast._limits-to-device.v1.0.data")?;
    // Each stands for a node's.
    for node in 0..1000 {
        let config = async_nats::jetstream::consumer::pull::Config {
            name: Some(format!("node-{node}")),
            memory_storage: true,
            inactive_threshold: std::time::Duration::from_secs(600),
            ..Default::default()
        };
        cloud.block_on(broadcast.create_consumer(config))?;
    }
    publish(&cloud, "garoa.p.in.limits.admin", &[], r#"{"bed":1,"most":10}"#)?;
    let last = device("last", cloud.url())?;
    rises_to("the broadcast", 1, || last.stored_count("p", "heard"))
}

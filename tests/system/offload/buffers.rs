//! An offline device's own alarms, while its buffers fill.

use anyhow::{Context, Result};
use garoa_harness::{Disk, Link, Node, rises_to, until};
use serde_json::{Value, json};

use super::{Named, cloud, taxi};
use crate::{operator_status, publish, with_file};

const PAD_BYTES: u64 = 500_000;

/// A siren on the device, and an archive in the cloud.
fn deploy(cloud: &Node, device: &Node, name: &str) -> Result<()> {
    let pipeline = format!(
        "name = '{name}'
        source.events = {{ schema = 'n long, pad string', on = 'device' }}
        operator.hot = {{ from = ['events'], on = 'device', epl = 'select n from events' }}
        sink.siren = {{ from = ['hot'], on = 'device' }}
        sink.out.from = ['events']"
    );
    with_file(cloud, "deploy", &pipeline)?;
    until("the pipeline to reach the device", || device.takes_events(name, "events"))
}

fn offline(keys: &str) -> Result<(Named, Link, Named)> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let taxi = taxi(link.url(), &[], keys, "")?;
    ["p", "q"].into_iter().try_for_each(|name| deploy(&cloud, &taxi, name))?;
    link.close();
    Ok((cloud, link, taxi))
}

/// Whether a large event is acknowledged.
fn offer(device: &Node, pipeline: &str, n: impl Into<Value>) -> Result<bool> {
    let event = json!({ "n": n.into(), "pad": "x".repeat(PAD_BYTES as usize) }).to_string();
    Ok(publish(device, &format!("garoa.{pipeline}.in.events.a"), &[], event)?["error"].is_null())
}

/// Sends these, and sees each sound the siren.
fn sounds(device: &Node, pipeline: &str, numbers: std::ops::Range<u64>) -> Result<()> {
    for n in numbers {
        // A small log is also full for a moment, until its next checkpoint.
        until("an event to be taken", || offer(device, pipeline, n))?;
        rises_to("the siren", n + 1, || device.stored_count(pipeline, "siren"))?;
    }
    Ok(())
}

fn has_problem(node: &Node, kind: &str) -> Result<bool> {
    let status = node.status("p")?;
    Ok(status["problem_records"].as_array().context("no problems")?.iter().any(|it| it["kind"] == kind))
}

/// Sends until it is refused for lack of room, and gives how many were taken. Each of those has sounded the siren.
fn fill(device: &Node, most: u64) -> Result<u64> {
    let mut taken = 0;
    loop {
        if offer(device, "p", taken)? {
            taken += 1;
            assert!(taken < most, "it has taken {taken} events");
            rises_to("the siren", taken, || device.stored_count("p", "siren"))?;
        } else if has_problem(device, "buffer_full")? {
            return Ok(taken);
        }
    }
}

fn given_up(device: &Node, outlet: &str) -> Result<u64> {
    operator_status(device, outlet)?["counts"]["given_up"].as_u64().context("no count")
}

#[test]
fn by_default_the_buffers_use_the_disk_and_the_siren_goes_on() -> Result<()> {
    let (_cloud, _link, taxi) = offline("")?;
    for _ in 0..150 {
        until("a bad event to be taken", || offer(&taxi, "p", "no number"))?;
    }
    sounds(&taxi, "p", 0..150)?;
    assert_eq!(given_up(&taxi, "__dead-device-to-cloud")?, 0);
    Ok(())
}

#[test]
fn a_full_buffer_refuses_only_its_own_senders_and_loses_nothing() -> Result<()> {
    let (cloud, link, taxi) = offline("buffer = '4MB'")?;
    let taken = fill(&taxi, 60)?;
    sounds(&taxi, "q", 0..2)?;
    link.open();
    assert_eq!(crate::numbers(&cloud, taken)?, Vec::from_iter(0..taken));
    until("senders to be taken again", || offer(&taxi, "p", taken))
}

#[test]
fn dead_letters_make_way_and_are_counted() -> Result<()> {
    let (cloud, link, taxi) = offline("buffer = '4MB'")?;
    for _ in 0..40 {
        until("a bad event to be taken", || offer(&taxi, "p", "no number"))?;
    }
    sounds(&taxi, "p", 0..2)?;
    until("the problem", || has_problem(&taxi, "lost"))?;
    link.open();
    let accounted = || Ok(cloud.dead_letters("p")?.len() as u64 + given_up(&taxi, "__dead-device-to-cloud")?);
    until("each letter to be kept or counted", || accounted().map(|count: u64| count == 40))
}

#[test]
fn the_node_file_can_give_up_the_oldest_unsent_events_instead() -> Result<()> {
    let (cloud, link, taxi) = offline("buffer = '4MB'\nwhen_full = 'drop_oldest'")?;
    sounds(&taxi, "p", 0..60)?;
    rises_to("events to be given up", 20, || given_up(&taxi, "_events-to-cloud"))?;
    assert!(has_problem(&taxi, "lost")?);

    link.open();
    until("each event to be delivered or counted", || {
        Ok(cloud.stored_count("p", "out")? + given_up(&taxi, "_events-to-cloud")? == 60)
    })?;
    let numbers = crate::numbers(&cloud, 1)?;
    assert!(numbers.is_sorted_by(|a, b| a < b) && numbers.ends_with(&[56, 57, 58, 59]), "{numbers:?}");
    cloud.garoa(&["acknowledge", "p"])?;
    crate::stuck::is_well(&cloud)
}

#[test]
fn a_fog_whose_buffer_is_full_leaves_the_rest_with_its_devices() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let east = super::start("east", "fog", &format!("cloud = {:?}\nbuffer = '4MB'", link.url()), "")?;
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    taxi.links_to("east")?;
    cloud.sees("east", true)?;
    let pipeline = "name = 'p'
        source.events = { schema = 'n long, pad string', on = 'device' }
        operator.relay = { from = ['events'], on = 'fog', epl = 'select * from events' }
        sink.siren = { from = ['events'], on = 'device' }
        sink.out.from = ['relay']";
    with_file(&cloud, "deploy", pipeline)?;
    taxi.gets_pipeline()?;
    until("the pipeline to reach the fog", || Ok(east.status("p")?["phase"] == "running"))?;
    link.close();
    sounds(&taxi, "p", 0..20)?;
    until("the problem", || has_problem(&east, "buffer_full"))?;
    sounds(&taxi, "p", 20..24)?;
    until("the taxi to wait", || has_problem(&taxi, "link_stalled"))?;
    link.open();
    assert_eq!(crate::numbers(&cloud, 24)?, Vec::from_iter(0..24));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn on_a_small_disk_dead_letters_go_first_and_another_pipeline_goes_on() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let mut taxi = taxi(link.url(), &[], "", "")?;
    // The reserve, the other logs and the checkpoints take about half of it.
    let _disk = Disk::under(&mut taxi, "store", 260)?;
    ["p", "q"].into_iter().try_for_each(|name| deploy(&cloud, &taxi, name))?;
    link.close();
    for _ in 0..400 {
        until("a bad event to be taken", || offer(&taxi, "q", "no number"))?;
    }
    let taken = fill(&taxi, 400)?;
    assert!(taken * PAD_BYTES > 64_000_000, "it has taken only {taken}");
    sounds(&taxi, "q", 0..2)?;
    link.open();
    assert_eq!(crate::numbers(&cloud, taken)?, Vec::from_iter(0..taken));
    Ok(())
}

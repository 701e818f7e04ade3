//! Links of 8 kB/s, with a round trip of a second.

use std::time::Instant;

use anyhow::{Context, Result};
use garoa_harness::{Link, rises_to, until};
use serde_json::json;

use super::traffic::{Traffic, flows};
use super::{IS_UNGUARDED, cloud, taxi};
use crate::modules::module;
use crate::{operator_status, send, with_file};

const BYTES_A_SECOND: f64 = 8000.0;

fn trips(release: u32) -> String {
    format!(
        "name = 'p'
        source.events = {{ schema = 'id string, n long, lat double, lon double, speed int', sender = 'id' }}
        operator.moving = {{ from = ['events'], on = 'device', epl = 'select *, {release} as mark from events' }}
        sink.out.from = ['moving']"
    )
}

/// Gives the share of the link's speed at which it came, from the moment that the link was there.
fn deliver_backlog(count: u64) -> Result<f64> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let taxi = taxi(link.url(), &[], "", "")?;
    with_file(&cloud, "deploy", &trips(1))?;
    taxi.gets_pipeline()?;
    link.close();
    let mut rng = fastrand::Rng::with_seed(count);
    for first in (0..count).step_by(1000) {
        let event =
            |n| json!({ "n": n, "lat": 39.0 + rng.f64(), "lon": 116.0 + rng.f64(), "speed": rng.u8(..120) });
        send(&taxi, "a", serde_json::to_vec(&Vec::from_iter((first..first + 1000).map(event)))?)?;
    }
    until("the backlog", || Ok(operator_status(&taxi, "moving")?["counts"]["emitted"] == count))?;
    cloud.sees("taxi", false)?;

    let (began, [before, _]) = (Instant::now(), link.carried());
    link.narrow(0.0);
    rises_to("the first results", 1, || cloud.stored_count("p", "out"))?;
    std::fs::write(cloud.folder().join("next.toml"), trips(2))?;
    let _upgrade =
        crate::Running(cloud.command(&["upgrade", "next.toml"]).stdout(std::process::Stdio::null()).spawn()?);
    until("the upgrade", || Ok(taxi.status("p")?["release"] == 2 && taxi.takes_events("p", "events")?))?;
    assert!(cloud.stored_count("p", "out")? < count, "the upgrade has waited for the backlog");
    rises_to("the backlog", count, || cloud.stored_count("p", "out"))?;
    let (took, bytes) = (began.elapsed().as_secs_f64(), (link.carried()[0] - before) as f64);

    send(&taxi, "a", json!({ "n": count }).to_string())?;
    rises_to("an event of the new release", count + 1, || cloud.stored_count("p", "out"))?;
    let results = cloud.results("p", "out")?;
    assert!(
        results.iter().map(|it| it.event["n"].as_u64()).eq((0..=count).map(Some)),
        "lost or out of order"
    );
    assert_eq!(results[count as usize].event["mark"], 2);
    assert_eq!(operator_status(&cloud, "_moving-in-cloud")?["counts"]["repeated"], 0, "some were sent twice");

    // Two random doubles take 12 bytes at the least, and a tuple in a log takes about 45.
    let each = taxi.own()?["link"]["bytes_per_event"].as_f64().context("no bytes for each event")?;
    assert!((12.0..30.0).contains(&each), "{each} bytes for each event");
    assert!(taxi.garoa(&["nodes", "taxi"])?.contains("BYTES FOR EACH"));
    let share = bytes / took / BYTES_A_SECOND;
    println!("{count} events in {took:.0} s: {bytes} bytes, {share:.3} of the link, {each:.1} for each");
    Ok(share)
}

/// In a small backlog, the time to connect counts for too much. `GAROA_BACKLOG=100000` takes five minutes.
#[test]
fn a_device_delivers_a_backlog_and_takes_an_upgrade_meanwhile() -> Result<()> {
    let count = std::env::var("GAROA_BACKLOG").map_or(Ok(10_000), |count| count.parse())?;
    // The next test has credentials, and their gates take another way.
    IS_UNGUARDED.set(count < 100_000);
    deliver_backlog(count).map(|share| assert!(count < 100_000 || share >= 0.8, "{share}"))
}

#[test]
#[ignore = "takes a minute or two"]
fn a_module_is_deployed_and_moved_through_loss_and_comes_home_when_the_link_dies() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    link.narrow(0.05);
    let taxi = taxi(link.url(), &[], "", "")?;
    let pipeline = format!(
        "name = 'p'
        source.events = {{ schema = 'id string, n long', sender = 'id', on = 'device' }}
        operator.tally = {{ from = ['events'], key = 'id', on = 'device', wasm = '{}' }}
        sink.out = {{ from = ['tally'], on = 'device' }}",
        module("unruly")
    );
    with_file(&cloud, "deploy", &pipeline)?;
    taxi.gets_pipeline()?;
    taxi.links_to("cloud")?;
    let traffic = Traffic::start(&taxi);
    flows(&taxi)?;
    taxi.move_to("cloud")?;
    let moved = taxi.stored_count("p", "out")?;
    rises_to("results from the cloud", moved + 600, || taxi.stored_count("p", "out"))?;
    assert_eq!(taxi.journal("moved")?.len(), 1, "{:?}", taxi.journal("moved")?);

    link.black_hole();
    taxi.sends("tally", "taxi")?;
    taxi.links_to("")?;
    let sent = traffic.stop(&taxi)?.total();
    let results = crate::results(&taxi, sent)?;
    assert_eq!((results.len() as u64, results.iter().find(|it| it["seen"] != it["n"])), (sent, None));
    Ok(())
}

//! Devices with no network, and devices that lose their storage.

use anyhow::Result;
use garoa_harness::{Link, Signal, rises_to, until};
use serde_json::json;

use super::traffic::{Traffic, flows};
use super::{cloud, deploy, pipeline, taxi};
use crate::forks::{go_back, send_all};
use crate::{operator_status, send, with_file};

const SILENCE: &str = r#"
[operator.silence]
from = ["tally"]
key = "id"
epl = "select t.id as id from pattern [every t=tally -> (timer:interval(20 sec) and not tally)]"
[sink.alarms]
from = ["silence"]
"#;

#[test]
fn a_device_alerts_with_no_network_and_later_delivers_its_backlog_with_no_false_alarm() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let mut taxi = taxi(link.url(), &[], "", "")?;
    deploy(&cloud, &taxi, SILENCE)?;
    let traffic = Traffic::start(&taxi);
    rises_to("results in the cloud", 10, || cloud.stored_count("p", "far"))?;

    link.black_hole();
    for signal in [Signal::TERM, Signal::KILL] {
        taxi.restart(signal)?;
        flows(&taxi)?;
    }
    // Longer than the rule's silence: at most 40 events come a second.
    let at_the_cut = cloud.stored_count("p", "far")?;
    rises_to("a long time offline", at_the_cut + 25 * 40, || taxi.stored_count("p", "out"))?;
    assert!(cloud.garoa(&["status"])?.contains("taxi: it is absent"));
    assert_eq!(cloud.stored_count("p", "far")?, at_the_cut);

    link.open();
    let delivered = taxi.stored_count("p", "out")?;
    rises_to("the backlog", delivered, || cloud.stored_count("p", "far"))?;
    traffic.settle(&taxi, &cloud)?;
    assert_eq!(cloud.stored_count("p", "alarms")?, 0);
    // A sensor that does go silent is still noticed.
    rises_to("alarms", 2, || cloud.stored_count("p", "alarms"))
}

#[test]
fn a_wiped_device_is_reported_and_its_new_events_count() -> Result<()> {
    let cloud = cloud()?;
    let mut results = Vec::new();
    for life in 1..=2 {
        let taxi = taxi(cloud.url(), &[], "", "")?;
        if life == 1 {
            deploy(&cloud, &taxi, "")?;
        }
        taxi.gets_pipeline()?;
        assert_eq!(cloud.garoa(&["nodes"])?.contains("wiped"), life == 2);
        send(&taxi, "a", format!(r#"{{"n":{life}}}"#))?;
        send(&taxi, "a", "not JSON")?;
        rises_to("its result", life, || cloud.stored_count("p", "far"))?;
        until("its dead letter", || Ok(cloud.dead_letters("p")?.len() as u64 == life))?;
        results.push(json!({ "id": "a", "n": life, "seen": 1, "total": life }));
    }
    assert_eq!(Vec::from_iter(cloud.results("p", "far")?.into_iter().map(|it| it.event)), results);
    assert!(cloud.garoa(&["status"])?.contains("storage was lost"));
    assert!(cloud.garoa(&["tail", "p", "--dead", "--stored"])?.contains(r#""node":"taxi""#));
    Ok(())
}

#[test]
fn an_offline_buffer_outlasts_the_stores_memory_of_its_release() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let mut taxi = taxi(link.url(), &[], "", "")?;
    deploy(&cloud, &taxi, "")?;
    let is_store = |name: &str| name == "KV_garoa";
    go_back(&mut taxi, is_store, |taxi| {
        with_file(&cloud, "upgrade", &pipeline("[sink.raw]\nfrom = ['events']"))?;
        until("the upgrade to reach the taxi", || {
            taxi.status("p").map(|it| it["release"] == 2 && it["phase"] == "running")
        })?;
        link.close();
        send_all(taxi, 1..=3)?;
        rises_to("events in the buffer", 3, || {
            Ok(operator_status(taxi, "_events-to-cloud")?["counts"]["received"].as_u64().unwrap_or(0))
        })
    })?;
    // Its operators start once its streams have been mended.
    until("the taxi's operators", || Ok(taxi.runs("tally")))?;
    assert_eq!(taxi.status("p")?["release"], 1);
    assert!(
        taxi.stream("node.taxi.garoa.p.op._events-to-cloud.v1.0.data")?.cached_info().state.last_sequence > 0
    );
    link.open();
    rises_to("the buffered events", 3, || cloud.stored_count("p", "raw"))
}

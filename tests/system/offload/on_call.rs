//! What an operator on call does, where there are devices.

use anyhow::Result;
use garoa_harness::{Keys, Link, Node, Signal, rises_to, until};
use serde_json::json;

use super::{cloud, deploy, taxi};
use crate::backups::back_up;
use crate::inspect::held;
use crate::stuck::{is_well, reports};
use crate::{GAROA, ask, publish, refuses, results, send, with_file};

#[test]
fn a_devices_rule_is_inspected_and_forgets_wherever_it_runs() -> Result<()> {
    let cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let taxi = taxi(link.url(), &[], "", "")?;
    deploy(&cloud, &taxi, "")?;
    taxi.links_to("cloud")?;
    taxi.move_to("cloud")?;
    ["a", "a", "b"].into_iter().try_for_each(|id| send(&taxi, id, r#"{"n":2}"#))?;
    rises_to("results", 3, || cloud.stored_count("p", "far"))?;
    assert_eq!(
        held(&ask(&taxi, &["state", "tally", "a"])?, "aggregates"),
        [json!({ "count(*)": 2, "sum(n)": 4 })]
    );
    assert_eq!(ask(&taxi, &["why", "tally", "a"])?["stages"][1]["results"], 2);
    refuses(&cloud, &["state", "tally", "a"], "give --server that of one, such as taxi");
    assert_eq!(ask(&cloud, &["why", "far", "c"])?["verdict"], "unknown");

    cloud.garoa(&["forget", "p", "a"])?;
    assert!(ask(&taxi, &["state", "tally", "a"])?["state"].is_null());
    assert_eq!((taxi.results("p", "out")?.len(), cloud.results("p", "far")?.len()), (1, 1));

    link.close();
    reports(&cloud, "taxi: it is absent")?;
    let refused = cloud.command(&["forget", "p", "b"]).output()?;
    assert!(!refused.status.success() && String::from_utf8(refused.stdout)?.contains("taxi: it is absent"));
    assert_eq!((taxi.results("p", "out")?.len(), cloud.results("p", "far")?.len()), (1, 0));

    send(&taxi, "a", r#"{"n":1}"#)?;
    reports(&taxi, "no link to the one above")?;
    reports(&taxi, "cloud has taken none of its output")?;
    link.open();
    is_well(&cloud)?;
    assert_eq!(results(&taxi, 4)?.pop(), Some(json!({ "id": "a", "n": 1, "seen": 1, "total": 1 })));

    taxi.obeys(r#"<policy type="simple" name="max_event_rate" value="1" action="stop" repetitions="1"/>"#)?;
    taxi.move_to("taxi").ok();
    until("the rule to be stopped", || {
        send(&taxi, "a", r#"{"n":1}"#).and_then(|()| Ok(taxi.host("tally")?.is_empty()))
    })?;
    reports(&cloud, "taxi: tally@1: it does not answer")
}

#[test]
fn a_device_goes_on_with_the_restored_cloud_and_the_gap_is_reported() -> Result<()> {
    let mut cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    let pipeline = "name = 'p'
        source.events = { schema = 'n long', on = 'device' }
        source.notices = { schema = 'n long', on = 'cloud' }
        sink.far = { from = ['events'] }
        sink.out = { from = ['notices'], on = 'device' }";
    with_file(&cloud, "deploy", pipeline)?;
    taxi.gets_pipeline()?;
    let exchange = |cloud: &Node, n: u64| {
        let (event, numbers) =
            (json!({ "n": n }), |all: Vec<garoa_harness::Stored>| all.last().map(|it| it.event.clone()));
        send(&taxi, "a", event.to_string())?;
        publish(cloud, "garoa.p.in.notices.a", &[], event.to_string())?;
        until("both to arrive", || {
            Ok([cloud.results("p", "far")?, taxi.results("p", "out")?].map(numbers)
                == [0; 2].map(|_| Some(event.clone())))
        })
    };
    exchange(&cloud, 1)?;
    let file = back_up(&cloud, "backup")?;
    refuses(&taxi, &["backup", "backup"], "only the cloud");
    (2..=4).try_for_each(|n| exchange(&cloud, n))?;
    with_file(&cloud, "deploy", &pipeline.replace("name = 'p'", "name = 'later'"))?;
    until("the later pipeline", || taxi.takes_events("later", "events"))?;

    let keys = Keys::create(GAROA)?;
    let stranger =
        Node::guarded(GAROA, &keys, &format!("layer = 'cloud'\ncredentials = {:?}", keys.of("cloud")), &[])?;
    refuses(&stranger, &["restore", &file], "another deployment's");

    // All is lost but its ports, by which the device knows it.
    cloud.stop(Signal::KILL)?;
    std::fs::remove_dir_all(cloud.folder().join("node/store"))?;
    cloud.start_again()?;
    until("the device to be turned away", || {
        Ok(taxi.own()?["problems"].to_string().contains("another cloud"))
    })?;
    cloud.garoa(&["restore", &file])?;
    exchange(&cloud, 5)?;
    assert_eq!(
        Vec::from_iter(cloud.results("p", "far")?.into_iter().map(|it| it.event["n"].clone())),
        [1, 5]
    );
    reports(&cloud, "storage was lost")?;

    // Nobody has removed the pipeline that the backup lacks.
    cloud.restart(Signal::KILL)?;
    until("its problem", || {
        Ok(cloud.describe("taxi")?["problems"].to_string().contains("still runs later"))
    })?;
    assert!(taxi.takes_events("later", "events")?);
    cloud.garoa(&["remove", "later"])?;
    until("it to go", || Ok(!taxi.stream_names()?.iter().any(|it| it.starts_with("later:"))))
}

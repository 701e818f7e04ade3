//! Tables, on every layer and through upgrades.

use std::fs;

use anyhow::Result;
use garoa_harness::{Link, Node, Signal, rises_to, until};
use serde_json::{Value, json};

use super::{Named, cloud, start};
use crate::stuck::{is_well, reports};
use crate::{publish, until_idle, with_file};

/// The sink `NAME-out` has each event's bed, with what the rule `NAME` has found for it.
fn rule(name: &str, on: &str, column: &str) -> String {
    let partitions = if on == "cloud" { 2 } else { 1 };
    format!(
        "sink.{name}-out = {{ from = ['{name}'], on = '{on}' }}\n\
         operator.{name} = {{ from = ['events'], key = 'bed', on = '{on}', partitions = {partitions}, epl = \
         'select e.bed as bed, {column} as found from events e left outer join limits l on l.bed = e.bed' }}\n"
    )
}

fn pipeline(fields: &str, rules: &[String]) -> String {
    format!(
        "name = 'p'\nsource.events = {{ schema = 'bed int', on = 'device' }}\n\
         table.limits = {{ schema = 'bed int, {fields}', key = 'bed', file = 'limits.csv', retain.age = '1s' }}\n{}",
        rules.concat()
    )
}

fn device(name: &'static str, cloud: &str) -> Result<Named> {
    start(name, "device", &format!("cloud = {cloud:?}"), "")
}

fn release(cloud: &Node, verb: &str, file: &str, text: &str) -> Result<String> {
    fs::write(cloud.folder().join("limits.csv"), file)?;
    with_file(cloud, verb, text)
}

fn change(cloud: &Node, rows: Value) -> Result<()> {
    publish(cloud, "garoa.p.in.limits", &[], rows.to_string()).map(drop)
}

/// Sends an event for each of the beds 1 to 4 as soon as it is taken, and gives what a rule on `node` finds for them.
fn found(device: &Node, node: &Node, rule: &str) -> Result<Value> {
    let (sink, events) =
        (format!("{rule}-out"), json!([{ "bed": 1 }, { "bed": 2 }, { "bed": 3 }, { "bed": 4 }]));
    until("the source", || device.takes_events("p", "events"))?;
    let before = node.stored_count("p", &sink)?;
    until("the events", || {
        Ok(publish(device, "garoa.p.in.events", &[], events.to_string())?["error"].is_null())
    })?;
    rises_to("results", before + 4, || node.stored_count("p", &sink))?;
    let mut results = node.results("p", &sink)?.split_off(before as usize);
    results.sort_by_key(|it| it.event["bed"].as_u64());
    Ok(results.into_iter().map(|mut it| it.event["found"].take()).collect())
}

fn comes_to_find(device: &Node, rule: &str, expected: Value) -> Result<()> {
    until("the change", || Ok(found(device, device, rule)? == expected))
}

#[test]
fn every_node_has_the_rows_whenever_it_comes() -> Result<()> {
    let mut cloud = cloud()?;
    let link = Link::to(&cloud)?;
    let mut absent = device("absent", link.url())?;
    let text = pipeline("most int", &[rule("near", "device", "most")]);
    release(&cloud, "deploy", "Bed;Most\n1;10\n2;20\n3;30", &text)?;
    assert_eq!(found(&absent, &absent, "near")?, json!([10, 20, 30, null]));

    link.close();
    let broadcast = |cloud: &Node| {
        anyhow::Ok(cloud.stream("garoa.p.broadcast._limits-to-device.v1.0.data")?.cached_info().state.clone())
    };
    let before = broadcast(&cloud)?.last_sequence;
    change(
        &cloud,
        json!([{ "bed": 4, "most": 40 }, { "bed": 2, "_deleted": true }, { "bed": 1, "most": "11" }]),
    )?;
    until("it to expire", || broadcast(&cloud).map(|it| it.last_sequence > before && it.messages == 0))?;
    absent.restart(Signal::KILL)?;
    assert_eq!(found(&absent, &absent, "near")?, json!([10, 20, 30, null]));

    cloud.restart(Signal::KILL)?;
    let new = device("new", cloud.url())?;
    assert_eq!(found(&new, &new, "near")?, json!([11, null, 30, 40]));
    link.open();
    comes_to_find(&absent, "near", json!([11, null, 30, 40]))?;
    change(&cloud, json!([{ "most": 1 }, { "bed": 3, "_deleted": true }]))?;
    for device in [&new, &absent] {
        comes_to_find(device, "near", json!([11, null, null, 40])).and(is_well(device))?;
    }
    until("the row with no key", || {
        Ok(cloud.dead_letters("p")?.iter().any(|it| it.reason.contains("`bed`, is missing")))
    })
}

#[test]
fn upgrades_keep_the_rows_and_give_them_to_new_rules() -> Result<()> {
    let cloud = cloud()?;
    let (bed, file) = (device("bed", cloud.url())?, "bed,most\n1,10\n2,20\n3,30");
    let (far, near) = (rule("far", "cloud", "most"), rule("near", "device", "most"));
    release(&cloud, "deploy", file, &pipeline("most int", std::slice::from_ref(&far)))?;
    assert_eq!(found(&bed, &cloud, "far")?, json!([10, 20, 30, null]));
    change(&cloud, json!([{ "bed": 1, "most": 11 }, { "bed": 4, "most": 40 }])).and(until_idle(&cloud))?;

    let row = crate::ask(&cloud, &["state", "limits", "4"])?;
    assert_eq!((&row["count"], &row["rows"]), (&json!(1), &json!([{ "bed": 4, "most": 40 }])));
    fs::write(cloud.folder().join("beds.csv"), "bed\n2\n4")?;
    fs::write(cloud.folder().join("more.csv"), "4,44")?;
    let ran =
        cloud.garoa(&["run", "pipeline.toml", "--input", "events=beds.csv", "--input", "limits=more.csv"])?;
    assert!(ran.contains(r#""found":20"#) && ran.contains(r#""found":44"#), "{ran}");
    assert!(cloud.garoa(&["diff", "p", "p", "--input", "events=beds.csv"])?.contains("2 in both"));

    // A new layer, and then new rules where the table already is.
    let mut rules = vec![far, near];
    release(&cloud, "upgrade", file, &pipeline("most int", &rules))?;
    assert_eq!(found(&bed, &bed, "near")?, json!([11, 20, 30, 40]));
    rules.extend([rule("added", "device", "-most"), rule("above", "cloud", "-most")]);
    release(&cloud, "upgrade", file, &pipeline("most int", &rules))?;
    assert_eq!(found(&bed, &cloud, "above")?, json!([-11, -20, -30, -40]));
    assert_eq!(found(&bed, &bed, "added")?, json!([-11, -20, -30, -40]));

    // The file loses a row and changes one, and then gains a column. What was published stays.
    let said = release(&cloud, "upgrade", "bed,most\n1,10\n3,33", &pipeline("most int", &rules))?;
    assert!(said.contains("its file changed"), "{said}");
    comes_to_find(&bed, "near", json!([11, null, 33, 40]))?;
    rules[1] = rule("near", "device", "most + coalesce(more, 0)");
    release(&cloud, "upgrade", "bed,most,more\n1,10,100\n3,33,", &pipeline("more int, most int", &rules))?;
    assert_eq!(found(&bed, &bed, "near")?, json!([111, null, 33, 40]));
    until_idle(&cloud)?;
    assert_eq!(found(&bed, &cloud, "far")?, json!([11, null, 33, 40]));

    cloud.garoa(&["rollback", "p"])?;
    assert_eq!(found(&bed, &bed, "near")?, json!([11, null, 33, 40]));
    assert!(cloud.dead_letters("p")?.is_empty());
    is_well(&cloud)
}

#[test]
fn events_wait_for_a_table_and_that_is_a_problem() -> Result<()> {
    let cloud = cloud()?;
    let (bed, file) = (device("bed", cloud.url())?, "bed,most\n1,10");
    release(&cloud, "deploy", file, &pipeline("most int", &[rule("far", "cloud", "most")]))?;
    assert_eq!(found(&bed, &cloud, "far")?, json!([10, null, null, null]));
    let table = cloud.process("operator p limits ")?;
    table.signal(Signal::STOP);
    let rules = [rule("far", "cloud", "most"), rule("late", "cloud", "most")];
    fs::write(cloud.folder().join("next.toml"), pipeline("most int", &rules))?;
    let _upgrade = garoa_harness::Running(
        cloud.command(&["upgrade", "next.toml"]).stdout(std::process::Stdio::null()).spawn()?,
    );
    until("an event to reach the new rule", || {
        publish(&bed, "garoa.p.in.events", &[], r#"{"bed":1}"#)?;
        Ok(crate::operator_status(&cloud, "late")?["counts"]["waiting"].as_u64() > Some(0))
    })?;
    reports(&cloud, "events have waited for the table limits")?;
    table.signal(Signal::CONT);
    rises_to("results", 1, || cloud.stored_count("p", "late-out")).and(until_idle(&cloud))?;
    assert!(cloud.results("p", "late-out")?.iter().all(|it| it.event["found"] == 10));
    Ok(())
}

//! Upgrades under load.

pub mod routes;

use std::process::{Child, Stdio};

use anyhow::Result;
use garoa_harness::{Node, Process, Signal, until};
use serde_json::json;

use crate::ledger::{check_nothing_is_left, settle};
use crate::load::{Load, flows};
use crate::pipelines::*;
use crate::{deployed, operator_status, publish, refuses, results, send, with_file};

pub fn start_upgrade(node: &Node, text: &str) -> Result<Child> {
    std::fs::write(node.folder().join("next.toml"), text)?;
    Ok(node.command(&["upgrade", "next.toml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}

/// Starts an upgrade that cannot finish, because `old` is stopped with tuples in its log, and waits
/// until new tuples are being held back at `merge`.
pub fn stall_upgrade(node: &Node, text: &str, old: &str, merge: &str) -> Result<(Process, Child)> {
    let old = node.process(&format!("operator p {old} "))?;
    old.signal(Signal::STOP);
    let upgrade = start_upgrade(node, text)?;
    until("tuples to be held back", || {
        Ok(node.status("p")?["phase"] == "draining"
            && operator_status(node, merge)?["counts"]["waiting"].as_u64() > Some(50))
    })?;
    Ok((old, upgrade))
}

#[test]
fn parallel_branches_change_together_though_one_lags() -> Result<()> {
    let node = deployed(&branches(1))?;
    let load = Load::start(&node)?;
    let (old, mut upgrade) = stall_upgrade(&node, &branches(2), "west v1", "merge")?;
    assert!(check_nothing_is_left(&node, &node.status("p")?).is_err(), "both releases are live");
    old.signal(Signal::CONT);
    assert!(upgrade.wait()?.success());
    with_file(&node, "upgrade", &branches(3))?;
    settle(&node, load, branches_trails, 3)
}

#[test]
fn an_indirect_dependency_holds_across_an_unchanged_operator() -> Result<()> {
    let node = deployed(&indirect(1))?;
    let load = Load::start(&node)?;
    // Old and new tuples pile up together in the relay's log.
    let relay = node.process("operator p relay v1")?;
    relay.signal(Signal::STOP);
    let mut upgrade = start_upgrade(&node, &indirect(2))?;
    until("the new version to send", || {
        let status = node.status("p")?;
        let is_sending = |it: &serde_json::Value| {
            it["name"] == "pack" && it["version"] == 2 && it["counts"]["emitted"].as_u64() > Some(50)
        };
        Ok(status["operators"].as_array().is_some_and(|all| all.iter().any(is_sending)))
    })?;
    relay.signal(Signal::CONT);
    assert!(upgrade.wait()?.success());
    settle(&node, load, indirect_trails, 2)?;

    assert!(relay.is_alive());
    let results = node.results("p", "out")?;
    assert_eq!(results[0].path, "events@1,tally@1,pack@1,relay@1,unpack@1");
    assert_eq!(results[results.len() - 1].path, "events@1,tally@1,pack@2,relay@1,unpack@2");
    Ok(())
}

#[test]
fn with_dynamic_paths_tuples_that_lack_a_new_dependency_reach_the_old_version() -> Result<()> {
    let dynamic = |revision| indirect(revision).replace(r#"name = "p""#, "name = 'p'\npaths = 'dynamic'");
    let node = deployed(&dynamic(1).replace(r#"depends_on = ["pack"]"#, "depends_on = []"))?;
    let load = Load::start(&node)?;
    let relay = node.process("operator p relay v1")?;
    relay.signal(Signal::STOP);
    let before = node.stored_count("p", "out")?;
    until("old tuples to pile up", || Ok(operator_status(&node, "relay")?["backlog"].as_u64() > Some(20)))?;
    let mut upgrade = start_upgrade(&node, &dynamic(2))?;
    until("the upgrade to commit", || Ok(node.status("p")?["phase"] == "draining"))?;
    relay.signal(Signal::CONT);
    assert!(upgrade.wait()?.success());
    settle(&node, load, indirect_trails, 2)?;

    let results = node.results("p", "out")?;
    let old = results.iter().filter(|it| it.event["trail"] == indirect_trails(1)[0]);
    assert!(old.count() as u64 > before + 20, "none was in flight");
    assert_eq!((&*results[0].path, &*results[results.len() - 1].path), ("unpack@1", "unpack@2"));
    Ok(())
}

#[test]
fn twenty_upgrades_in_a_row() -> Result<()> {
    let node = deployed(&chain(1))?;
    let load = Load::start(&node)?;
    for revision in 2..=21 {
        with_file(&node, "upgrade", &chain(revision))?;
        // Its checkpoint is from some releases ago, and their routes are gone.
        if revision % 7 == 0 {
            node.process("operator p tally")?.signal(Signal::KILL);
        }
    }
    assert_eq!(operator_status(&node, "first")?["version"], 21);
    settle(&node, load, chain_trails, 21)
}

#[test]
fn a_new_schema_keeps_the_input_and_the_state_below_it() -> Result<()> {
    let node = deployed(&chain(1))?;
    let load = Load::start(&node)?;
    let said = with_file(
        &node,
        "upgrade",
        &chain(2).replace("id string, n long", "note string, n long, id string"),
    )?;
    assert!(said.contains("state is kept, and now fed by a new events"), "{said}");
    node.process("operator p events v2")?.signal(Signal::KILL);
    crate::stuck::reports(&node, "a value for `note`").and_then(|()| node.garoa(&["acknowledge", "p"]))?;
    settle(&node, load, chain_trails, 2)
}

#[test]
fn a_release_that_cannot_start_leaves_no_trace() -> Result<()> {
    let node = deployed(&chain(1))?;
    let load = Load::start(&node)?;
    let squatter = async_nats::jetstream::stream::Config {
        name: "squatter".into(),
        subjects: vec!["garoa.p.op.second.v1.0.*".into()],
        ..Default::default()
    };
    node.block_on(node.jetstream().create_stream(squatter))?;
    let refusal = with_file(&node, "upgrade", &chain(2)).unwrap_err().to_string();
    assert!(refusal.contains("nothing has changed") && refusal.contains("overlap"), "{refusal}");
    assert_eq!(node.status("p")?["release"], 1);
    let archive = async_nats::jetstream::stream::Config {
        name: "archive".into(),
        subjects: vec!["garoa.q.in.>".into()],
        ..Default::default()
    };
    node.block_on(node.jetstream().create_stream(archive))?;
    let refusal = with_file(&node, "deploy", &SUM.replace(r#""p""#, r#""q""#)).unwrap_err().to_string();
    assert!(refusal.contains("archive already stores") && node.status("q").is_err(), "{refusal}");
    check_nothing_is_left(&node, &node.status("p")?)?;
    flows(&node)?;

    node.block_on(node.jetstream().delete_stream("squatter"))?;
    with_file(&node, "upgrade", &chain(2))?;
    settle(&node, load, chain_trails, 2)
}

const SUM: &str = r#"name = "p"
[source.events]
schema = "id string, v int"
[operator.total]
from = ["events"]
epl = "select sum(v) as s from events#length(3)"
[sink.out]
from = ["total"]
"#;

#[test]
fn state_is_reset_only_on_request_and_a_rollback_is_a_new_release() -> Result<()> {
    let node = deployed(SUM)?;
    send(&node, "a", r#"[{"v":1},{"v":2}]"#)?;
    let shorter = SUM.replace("length(3)", "length(2)").replace("epl =", "key = 'id'\nepl =");
    for verb in ["plan", "upgrade"] {
        let refusal = with_file(&node, verb, &shorter).unwrap_err().to_string();
        assert!(refusal.contains("pipeline.toml:4") && refusal.contains(r#"state = "reset""#), "{refusal}");
    }
    assert!(
        with_file(&node, "upgrade", &SUM.replace("select sum", "SELECT  sum"))?.contains("Nothing to change")
    );
    assert!(with_file(&node, "deploy", SUM).unwrap_err().to_string().contains("already deployed"));
    refuses(&node, &["rollback", "p"], "no earlier release");
    send(&node, "a", r#"{"v":3}"#)?;

    let reset = shorter.replace("[sink", "state = \"reset\"\n[sink");
    assert!(with_file(&node, "plan", &reset)?.contains("state is reset"));
    with_file(&node, "upgrade", &reset)?;
    send(&node, "a", r#"[{"v":10},{"v":20},{"v":30}]"#)?;
    assert!(node.garoa(&["rollback", "p"])?.contains("release 3"));
    send(&node, "a", r#"[{"v":1},{"v":1},{"v":1}]"#)?;
    assert_eq!(results(&node, 9)?, [1, 3, 6, 10, 30, 50, 1, 2, 3].map(|s| json!({ "s": s })));
    assert_eq!(node.results("p", "out")?[8].path, "events@1,total@3");

    std::fs::write(node.folder().join("pipeline.toml"), SUM.replace("length(3)", "length(4)"))?;
    assert!(
        node.command(&["upgrade", "pipeline.toml"])
            .env("GAROA_AUTHOR", "night shift")
            .output()?
            .status
            .success()
    );
    let history = node.garoa(&["history", "p"])?;
    let said = [
        "upgraded by night shift",
        "+ select sum(v) as s from events#length(4)",
        "rolled back to the file of release 1",
        "state is reset",
        "deployed by",
    ];
    assert!(said.map(|words| history.find(words).expect(words)).is_sorted_by(|a, b| a < b), "{history}");
    Ok(())
}

#[test]
fn sources_and_sinks_come_and_go() -> Result<()> {
    let wire = |source: &str, sink: &str| {
        format!("name = 'p'\n[source.{source}]\nschema = 'v int'\n[sink.{sink}]\nfrom = ['{source}']")
    };
    let node = deployed(&wire("events", "out"))?;
    send(&node, "a", r#"{"v":1}"#)?;
    with_file(&node, "upgrade", &wire("other", "elsewhere"))?;
    assert!(send(&node, "a", r#"{"v":2}"#).is_err(), "a removed source takes nothing");
    publish(&node, "garoa.p.in.other.a", &[], r#"{"v":3}"#)?;
    node.garoa(&["rollback", "p"])?;
    send(&node, "a", r#"{"v":4}"#)?;

    assert_eq!(results(&node, 2)?, [json!({ "v": 1 }), json!({ "v": 4 })]);
    assert_eq!(node.results("p", "elsewhere")?[0].event, json!({ "v": 3 }));
    check_nothing_is_left(&node, &node.status("p")?)
}

#[test]
fn removing_a_pipeline_overrides_a_stalled_upgrade_and_leaves_nothing() -> Result<()> {
    let mut node = deployed(&chain(1))?;
    with_file(&node, "deploy", &SUM.replace(r#""p""#, r#""p2""#))?;
    let _load = Load::start(&node)?;
    let (_, mut upgrade) = stall_upgrade(&node, &chain(2), "first v1", "out")?;
    node.garoa(&["remove", "p"])?;
    assert!(!upgrade.wait()?.success());

    refuses(&node, &["status", "p"], "no pipeline `p`");
    assert!(!node.processes().iter().any(|process| process.command.starts_with("operator p ")));
    assert!(!node.stream_names()?.iter().any(|name| name.starts_with("p:")));
    node.restart(Signal::KILL)?;
    assert!(node.status("p").is_err(), "it has come back");
    assert_eq!(node.status("p2")?["problems"], json!([]));
    assert!(with_file(&node, "deploy", SUM)?.contains("v1"));
    Ok(())
}

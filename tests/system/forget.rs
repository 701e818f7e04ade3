//! `garoa forget`.

use anyhow::Result;
use garoa_harness::{Node, Signal, until};
use serde_json::{Value, json};

use crate::ledger::check_counts;
use crate::load::{Load, flows};
use crate::pipelines::{branches, branches_trails};
use crate::{ask, deployed, operator_status, refuses, results, send, until_idle, with_file};

const WARD: &str = r#"name = "p"
source.events = { schema = "bed string, n long, note string", sender = "bed" }
sink.out.from = ["tally"]
sink.raw.from = ["events"]
sink.alarms.from = ["silence"]

[operator.tally]
from = ["events"]
key = "bed"
partitions = 2
epl = "select bed, count(*) as seen from events#length(9)"

[operator.silence]
from = ["events"]
key = "bed"
epl = "select e.bed as bed from pattern [every e=events(n = 0) -> (timer:interval(8 sec) and not events)]"
"#;

fn seen(bed: &str, seen: u64) -> Value {
    json!({ "bed": bed, "seen": seen })
}

/// The streams in which some message has this text.
fn traces(node: &Node, text: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for name in node.stream_names()? {
        let stream = node.block_on(node.jetstream().get_stream(&name))?;
        let state = &stream.cached_info().state;
        let mut messages = (state.first_sequence..=state.last_sequence)
            .flat_map(|it| node.block_on(stream.get_raw_message(it)));
        if messages.any(|message| message.payload.windows(text.len()).any(|it| it == text.as_bytes())) {
            found.push(name);
        }
    }
    Ok(found)
}

#[test]
fn a_key_leaves_no_state_timer_result_or_dead_letter_and_stays_gone_through_crashes() -> Result<()> {
    let mut node = deployed(WARD)?;
    send(&node, "bed12", r#"{"n": 0, "note": "private"}"#)?;
    send(&node, "bed7", r#"{"n": 0}"#)?;
    send(&node, "bed7", "oops")?;
    until("a checkpoint", || Ok(traces(&node, "private")?.contains(&"p:checkpoints".into())))?;
    // The last result and the last letter are the key's, so their writers cannot find their place by those.
    send(&node, "bed12", r#"{"n": 0, "note": "private"}"#)?;
    send(&node, "bed12", r#"{"n": "private"}"#)?;

    let report = ask(&node, &["forget", "p", "bed12"])?;
    let erased = report["erased"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| format!("{} {} {}", it["operator"], it["what"], it["count"]));
    let mut erased = Vec::from_iter(erased.map(|it| it.replace('"', "")));
    erased.sort();
    assert_eq!(
        erased,
        ["_dead dead letters 1", "out results 2", "raw results 2", "silence state 1", "tally state 1"]
    );
    let days = (report["remnants"][0]["until"].as_f64().unwrap() / 1e3
        - std::time::UNIX_EPOCH.elapsed()?.as_secs_f64())
        / 86_400.0;
    assert!((6.9..7.2).contains(&days), "{report}");
    until("only the input to have it", || Ok(traces(&node, "private")? == ["p:in:events"]))?;
    assert_eq!(node.garoa(&["tail", "p", "out", "--stored"])?.lines().count(), 1);
    assert_eq!(node.garoa(&["dead", "p", "--json"])?.lines().count(), 1);
    assert!(
        ask(&node, &["why", "tally", "bed12"])?["summary"]
            .as_str()
            .is_some_and(|it| it.contains("since it was forgotten"))
    );

    node.restart(Signal::KILL)?;
    with_file(&node, "upgrade", &WARD.replace("length(9)", "length(8)"))?;
    assert!(ask(&node, &["state", "tally", "bed12"])?["state"].is_null());
    for bed in ["bed12", "bed7"] {
        send(&node, bed, r#"{"n": 1}"#)?;
        until_idle(&node)?;
    }
    assert_eq!(results(&node, 5)?, [seen("bed7", 1), seen("bed12", 1), seen("bed7", 2)]);
    assert_eq!(traces(&node, "private")?, ["p:in:events"]);
    assert_eq!(operator_status(&node, "out")?["expired"], 0);
    // With no reason, which might quote the key's event.
    assert_eq!(node.status("p")?["problems"], json!(["events@1: 2 events were set aside"]));
    check_counts(&node.status("p")?)
}

#[test]
fn a_forgotten_keys_timer_does_not_fire_and_its_waiting_events_are_erased() -> Result<()> {
    let late = "source.late = { schema = 'bed string, t long', time = 't', lateness = '1h' }\nsink.lately.from = ['late']\nsink.out";
    let node = deployed(&WARD.replace("sink.out", late))?;
    ["bed12", "bed7"].into_iter().try_for_each(|bed| send(&node, bed, r#"{"n": 0}"#))?;
    crate::publish(
        &node,
        "garoa.p.in.late.a",
        &[],
        r#"[{"bed": "bed12", "t": 1}, {"bed": "bed7", "t": 2}]"#,
    )?;
    node.garoa(&["forget", "p", "bed12"])?;
    until("an alarm", || Ok(node.stored_count("p", "alarms")? > 0))?;
    assert_eq!(node.results("p", "alarms")?[0].event, json!({ "bed": "bed7" }));
    assert_eq!(operator_status(&node, "late")?["counts"]["waiting"], 1);
    check_counts(&node.status("p")?)
}

#[test]
fn a_sender_is_found_under_another_key_and_no_other_field_is_taken_for_it() -> Result<()> {
    let text = "name = 'p'
        source.events = { schema = 'bed string, room string, hr int', sender = 'bed' }
        operator.busy = { from = ['events'], key = 'room', epl = 'select bed, hr, count(*) as n from events' }
        operator.rates = { from = ['events'], epl = 'select hr from events' }
        sink.out.from = ['busy']
        sink.bare.from = ['rates']";
    let node = deployed(text)?;
    ["120", "7"].into_iter().try_for_each(|bed| send(&node, bed, r#"{"room": "r1", "hr": 120}"#))?;
    let said = node.garoa(&["forget", "p", "120"])?;
    assert!(said.contains("under another room") && said.contains("bare: those of its results"), "{said}");
    assert_eq!(results(&node, 2)?, [json!({ "bed": "7", "hr": 120, "n": 2 })]);

    let unkeyed = "name = 'q'\nsource.events.schema = 'hr int'\nsink.out.from = ['events']";
    with_file(&node, "deploy", unkeyed)?;
    refuses(&node, &["forget", "q", "120"], "which field holds the key");
    Ok(())
}

#[test]
fn a_stopped_operator_is_reported_and_the_other_keys_are_undisturbed_under_load() -> Result<()> {
    let node = deployed(&branches(1))?;
    let load = Load::start(&node)?;
    let west = node.process("p west")?;
    west.signal(Signal::STOP);
    send(&node, "gone", r#"[{"n": 1}, {"n": 2}]"#)?;
    let refused = node.command(&["forget", "p", "gone", "--wait", "2s"]).output()?;
    assert!(
        !refused.status.success() && String::from_utf8(refused.stdout)?.contains("west: it has yet to read")
    );
    west.signal(Signal::KILL);
    node.garoa(&["forget", "p", "gone"])?;
    node.process("p out")?.signal(Signal::KILL);
    flows(&node)?;

    let sent = load.stop(&node)?;
    let events = results(&node, 2 * (sent.values().sum::<u64>() + 2))?;
    crate::ledger::check(&sent, &events, branches_trails, 1)?;
    refuses(&node, &["forget", "q", "gone"], "no pipeline `q`");
    refuses(&node, &["forget", "p", &"x".repeat(300)], "at most 256 bytes");
    check_counts(&node.status("p")?)
}

//! `garoa dead`: the list, and replays.

use std::process::Stdio;

use anyhow::Result;
use garoa_harness::{Node, Signal, until};
use serde_json::{Value, json};

use crate::ledger::check_counts;
use crate::{deployed, results, send, with_file};

/// `keyed` refuses a long `note`, which is its key. `all` is another branch.
const BEFORE: &str = r#"name = "p"
source.events = { schema = "id string, note string, v int", sender = "id" }
sink.out.from = ["keyed"]
sink.all.from = ["events"]
[operator.keyed]
from = ["events"]
key = "note"
partitions = 3
epl = "select id, v, count(*) as seen from events"
"#;

pub fn listed(node: &Node, filters: &[&str]) -> Result<Vec<Value>> {
    let lines = node.garoa(&[&["dead", "p", "--json"], filters].concat())?;
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

pub fn has_letters(node: &Node, count: usize) -> Result<()> {
    until("dead letters", || Ok(listed(node, &[])?.len() >= count))
}

/// What it says.
pub fn replay(node: &Node, filters: &[&str]) -> Result<String> {
    let output = node.command(&[&["dead", "p", "--replay"], filters].concat()).output()?;
    let said = String::from_utf8(output.stderr)?;
    anyhow::ensure!(said.contains(" replayed, "), "{said}");
    assert_eq!(output.status.success(), said.ends_with(" 0 skipped\n"), "{said}");
    Ok(said)
}

#[test]
fn a_sources_letters_go_back_once_under_their_senders() -> Result<()> {
    let node = deployed(BEFORE)?;
    send(&node, "a%2Eb", r#"{"v":1.5}"#)?;
    send(&node, "c", "not\tJSON\x1b")?;
    has_letters(&node, 2)?;
    let table = node.garoa(&["dead", "p", "--reason", "json"])?;
    assert!(table.lines().count() == 2 && table.ends_with("not JSON\n"), "{table}");
    assert_eq!(listed(&node, &["--sender", "a.b"])?[0]["payload"], r#"{"v":1.5}"#);

    with_file(
        &node,
        "upgrade",
        &BEFORE.replace("v int", "v double").replace("key =", "state = 'reset'\nkey ="),
    )?;
    assert_eq!(replay(&node, &[])?, "2 replayed, 0 skipped\n");
    has_letters(&node, 3)?;
    assert_eq!(replay(&node, &["--sender", "a.b"])?, "0 replayed, 0 skipped\n");
    assert_eq!(results(&node, 1)?, [json!({ "id": "a.b", "v": 1.5, "seen": 1 })]);
    let letters = listed(&node, &[])?;
    assert_eq!(Vec::from_iter(letters.iter().map(|it| &it["replayed"])), [true, true, false]);
    assert_eq!(listed(&node, &["--pending"])?[0]["sender"], "c");
    check_counts(&node.status("p")?)
}

#[test]
fn an_operators_letters_reach_it_alone_and_once_however_replays_are_broken_off() -> Result<()> {
    let node = deployed(BEFORE)?;
    let (count, note) = (3000, "n".repeat(300));
    for id in ["a", "b", "c", "d", "e"] {
        send(
            &node,
            id,
            Value::from_iter((0..count / 5).map(|v| json!({ "note": note, "v": v }))).to_string(),
        )?;
    }
    has_letters(&node, count)?;
    with_file(&node, "upgrade", &BEFORE.replace(r#"key = "note""#, "state = 'reset'\nkey = 'id'"))?;

    // Two at once, which are killed as soon as they have got somewhere.
    for _ in 0..3 {
        let before = node.stored_count("p", "out")?;
        let start = || node.command(&["dead", "p", "--replay"]).stderr(Stdio::null()).spawn();
        let mut both = [start()?, start()?];
        until("some letters", || {
            Ok(node.stored_count("p", "out")? > before
                || both.iter_mut().all(|it| !matches!(it.try_wait(), Ok(None))))
        })?;
        both.iter_mut().try_for_each(|child| child.kill().and_then(|()| child.wait().map(drop)))?;
    }
    node.process("p keyed")?.signal(Signal::KILL);
    replay(&node, &[])?;
    send(&node, "a", json!({ "v": count / 5 }).to_string())?;

    let events = results(&node, count as u64 + 1)?;
    assert_eq!((events.len(), node.stored_count("p", "all")?), (count + 1, count as u64 + 1));
    assert!(events.iter().all(|it| it["seen"].as_u64() == it["v"].as_u64().map(|v| v + 1)));
    assert!(node.results("p", "out")?.iter().all(|it| it.path == "events@1,keyed@2"));
    assert!(listed(&node, &["--pending"])?.is_empty());
    check_counts(&node.status("p")?)
}

#[test]
fn a_round_that_was_sent_but_not_recorded_is_not_taken_twice() -> Result<()> {
    let node = deployed(BEFORE)?;
    send(&node, "a", "oops")?;
    has_letters(&node, 1)?;
    replay(&node, &[])?;
    has_letters(&node, 2)?;
    node.block_on(node.stream("garoa.p.replays")?.delete_message(2))?;
    crate::publish(
        &node,
        "garoa.p.replays",
        &[],
        r#"{"format":1,"value":{"ended":{"round":0,"fate":"replayed"}}}"#,
    )?;
    assert_eq!(listed(&node, &[])?[0]["replayed"], Value::Null);

    replay(&node, &["--number", "1"])?;
    until("the copy", || Ok(crate::operator_status(&node, "events")?["counts"]["repeated"] == 1))?;
    assert_eq!(Vec::from_iter(listed(&node, &[])?.iter().map(|it| &it["replayed"])), [true, false]);
    Ok(())
}

#[test]
fn a_late_letter_is_late_again_unless_it_is_let_through() -> Result<()> {
    let node = deployed(
        "name = 'p'\nsource.events = { schema = 'at long', time = 'at' }\nsink.out.from = ['events']",
    )?;
    send(&node, "a", r#"[{"at":2000},{"at":1000}]"#)?;
    has_letters(&node, 1)?;
    replay(&node, &[])?;
    has_letters(&node, 2)?;
    replay(&node, &["--late"])?;
    assert_eq!(results(&node, 2)?, [json!({ "at": 2000 }), json!({ "at": 1000 })]);
    Ok(())
}

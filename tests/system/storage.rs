//! Back-pressure, retention, large checkpoints and lost storage.

use std::ops::Range;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt};
use garoa_harness::{Disk, Node, Signal, until};
use serde_json::json;

use crate::backups::{back_up, restored};
use crate::upgrades::start_upgrade;
use crate::{deployed, operator_status, publish, results, send};

const PIPELINE: &str = r#"name = "p"
[source.events]
schema = "n long, pad string"
retain = { size = "1MB" }
[operator.slim]
from = ["events"]
epl = "select n from events"
[sink.out]
from = ["slim"]
"#;

fn padded(n: u64) -> String {
    format!(r#"{{"n":{n},"pad":"{}"}}"#, "x".repeat(500_000))
}

/// Sends until the source's log has refused for so long that it cannot be merely slow.
fn fill(node: &Node) -> Result<u64> {
    let (mut stored, mut refusals) = (0, 0);
    until("the source to refuse", || {
        match publish(node, "garoa.p.in.events.a", &[], padded(stored + 1))?["error"].is_null() {
            true => (stored, refusals) = (stored + 1, 0),
            false => refusals += 1,
        }
        Ok(refusals > 50)
    })?;
    Ok(stored)
}

fn numbered(count: u64) -> Vec<serde_json::Value> {
    (1..=count).map(|n| json!({ "n": n })).collect()
}

#[test]
fn full_logs_push_back_to_the_sender_and_lose_nothing() -> Result<()> {
    let node = deployed(PIPELINE)?;
    let slim = node.process("p slim")?;
    slim.signal(Signal::STOP);
    let stored = fill(&node)?;
    assert!(stored < 170, "{stored} events of half a megabyte fit");
    slim.signal(Signal::CONT);
    assert_eq!(results(&node, stored)?, numbered(stored));

    until("the input to be trimmed", || {
        Ok(node.source_log("p", "events")?.cached_info().state.bytes <= 1_000_000)
    })?;
    assert!(operator_status(&node, "events")?["expired"].as_u64() >= Some(stored - 2));
    Ok(())
}

#[test]
fn an_origin_is_slowed_when_too_much_waits_for_its_marker() -> Result<()> {
    let through = |revision| {
        let stage = format!(
            "[operator.stage]\nfrom = ['events']\nepl = 'select n, pad from events where {revision} > 0'\n[operator.slim]"
        );
        PIPELINE
            .replace(r#"["events"]"#, r#"["stage"]"#)
            .replace("from events", "from stage")
            .replace("[operator.slim]", &stage)
    };
    let node = deployed(&through(1))?;
    let old = node.process("p stage v1")?;
    old.signal(Signal::STOP);
    let mut upgrade = start_upgrade(&node, &through(2))?;
    node.process("p stage v2")?;
    let stored = fill(&node)?;
    old.signal(Signal::CONT);
    assert!(upgrade.wait()?.success());
    assert_eq!(results(&node, stored)?, numbered(stored));
    Ok(())
}

#[test]
fn old_input_and_results_expire_and_are_counted() -> Result<()> {
    let retain = r#"retain = { age = "1s" }"#;
    let node = deployed(&(PIPELINE.replace(r#"retain = { size = "1MB" }"#, retain) + retain))?;
    let source = node.process("p events")?;
    send(&node, "a", r#"{"n":1}"#)?;
    until("a result", || Ok(node.stored_count("p", "out")? == 1))?;
    source.signal(Signal::STOP);
    send(&node, "a", r#"{"n":2}"#)?;
    until("the result to expire", || Ok(operator_status(&node, "out")?["expired"] == 1))?;

    // The sink replays a result that the stream no longer shows. The second event is past its age
    // too, but has not been processed.
    node.process("p out")?.signal(Signal::KILL);
    source.signal(Signal::KILL);
    until("the input to expire", || Ok(operator_status(&node, "events")?["expired"] == 2))?;
    assert_eq!(node.stored_count("p", "out")?, 2);
    Ok(())
}

#[test]
fn an_upgrade_may_retain_less_than_the_source_holds() -> Result<()> {
    let node = deployed(&PIPELINE.replace("1MB", "1GB"))?;
    (1..=12).try_for_each(|n| send(&node, "a", padded(n)))?;
    crate::with_file(&node, "upgrade", PIPELINE)?;
    send(&node, "a", padded(13))?;
    assert_eq!(results(&node, 13)?, numbered(13));
    until("the input to be trimmed", || {
        Ok(node.source_log("p", "events")?.cached_info().state.bytes <= 1_000_000)
    })
}

#[test]
fn a_state_larger_than_a_message_survives_the_damage_of_any_one_part() -> Result<()> {
    let node = deployed(&PIPELINE.replace(
        "select n from events",
        "select count(*) as n, max(pad) is null as empty from events#length(100)",
    ))?;
    for n in 1..=8 {
        until("room", || send(&node, "a", padded(n)).map(|()| true))?;
    }
    for (n, part) in (9..).zip([".head", ".2", ".spare"]) {
        until_checkpointed(&node)?;
        assert!(node.corrupt("p:checkpoints", part)? > 0);
        node.process("p slim")?.signal(Signal::KILL);
        send(&node, "a", "{}")?;
        assert_eq!(results(&node, n)?[n as usize - 1]["n"], n);
    }
    assert_eq!(node.status("p")?["problems"], json!([]));

    // With no event to cause it, a mended checkpoint is stored afresh.
    until_checkpointed(&node)?;
    node.corrupt("p:checkpoints", ".slim.v1.0.head")?;
    let checkpoints = node.stream("garoa.p.checkpoint.>")?;
    let spare =
        || node.block_on(checkpoints.get_last_raw_message_by_subject("garoa.p.checkpoint.slim.v1.0.spare"));
    let before = spare()?.sequence;
    node.process("p slim")?.signal(Signal::KILL);
    until("a new checkpoint", || Ok(spare()?.sequence > before))
}

#[test]
fn a_checkpoint_has_only_the_keys_that_changed_and_all_survive_damage_and_a_backup() -> Result<()> {
    const KEYS: u64 = 4000;
    let rule = "key = 'n'\nepl = 'select n, count(*) as seen from events#length(9) having max(pad) = \"z\"'";
    let node = deployed(&PIPELINE.replace(r#"epl = "select n from events""#, rule))?;
    let send_keys = |node: &Node, keys: Range<u64>, pad: &str| {
        let events = String::from_iter(keys.map(|n| json!({ "n": n, "pad": pad }).to_string() + "\n"));
        until("room", || send(node, "a", events.clone()).map(|()| true))
    };
    let stored = || {
        until_checkpointed(&node)?;
        let state = node.stream("garoa.p.checkpoint.>")?.cached_info().state.clone();
        anyhow::Ok(state.bytes)
    };
    send_keys(&node, 0..KEYS, &"a".repeat(100))?;
    let mut sizes = vec![stored()?];
    let mut written = node.block_on(node.client().subscribe("garoa.p.checkpoint.slim.>"))?;
    for round in 0..2 {
        send_keys(&node, round..10, "b")?;
        sizes.push(stored()?);
    }
    let bytes: usize = std::iter::from_fn(|| written.next().now_or_never()?).map(|it| it.payload.len()).sum();
    assert!(bytes > 0 && (bytes as u64) < sizes[0] / 50, "{bytes} bytes were written over {sizes:?}");

    let copy = restored(&back_up(&node, "backup")?)?;
    // The first part of every layer.
    assert!(node.corrupt("p:checkpoints", ".0")? >= 3);
    node.process("p slim")?.signal(Signal::KILL);
    for node in [&node, &copy] {
        send_keys(node, 0..KEYS, "z")?;
        let seen = |n| json!({ "n": n, "seen": 2 + u64::from(n < 10) + u64::from((1..10).contains(&n)) });
        assert_eq!(results(node, KEYS)?, Vec::from_iter((0..KEYS).map(seen)));
    }
    Ok(())
}

fn until_checkpointed(node: &Node) -> Result<()> {
    until("a checkpoint", || {
        Ok(node.is_idle("p")? && node.stream("garoa.p.op.slim.v1.0.*")?.cached_info().state.messages == 0)
    })
}

#[test]
fn a_checkpoint_that_is_beyond_repair_is_reported_each_time_and_new_events_still_count() -> Result<()> {
    let node = deployed(PIPELINE)?;
    send(&node, "a", r#"{"n":1}"#)?;
    for n in 2..=3 {
        results(&node, n - 1)?;
        until_checkpointed(&node)?;
        [".slim.v1.0.head", ".slim.v1.0.spare"]
            .iter()
            .try_for_each(|it| node.corrupt("p:checkpoints", it).map(drop))?;
        node.process("p slim")?.signal(Signal::KILL);
        send(&node, "a", format!(r#"{{"n":{n}}}"#))?;
        assert_eq!(results(&node, n)?, numbered(n as _));
        assert!(node.garoa(&["status"])?.contains("slim@1: storage was lost"));
    }
    Ok(())
}

#[test]
fn a_log_that_is_cut_short_is_reported_and_new_events_still_count() -> Result<()> {
    let mut node = deployed(PIPELINE)?;
    let checkpoints = node.stream("garoa.p.checkpoint.>")?;
    let spare = "garoa.p.checkpoint.events.v1.0.spare";
    let latest =
        || node.block_on(checkpoints.get_last_raw_message_by_subject(spare)).map_or(0, |it| it.sequence);
    // Only a checkpoint that has read the second event can know that it is gone.
    for n in 1..=2 {
        let before = latest();
        send(&node, "a", format!(r#"{{"n":{n}}}"#))?;
        results(&node, n)?;
        until("a checkpoint", || Ok(latest() > before))?;
    }
    until("its spare", || Ok(node.corrupt("p:checkpoints", ".events.v1.0.spare")? > 0))?;
    node.stop(Signal::KILL)?;
    node.cut_short("p:in:events", 5)?;
    node.start_again()?;

    until("the loss to show", || Ok(node.garoa(&["status"])?.contains("events@1: storage was lost")))?;
    send(&node, "a", r#"{"n":3}"#)?;
    assert_eq!(results(&node, 3)?, numbered(3));
    Ok(())
}

/// A broker says that it has no such message when it cannot read it.
#[test]
#[ignore = "needs root, for a disk that fails"]
fn a_checkpoint_that_is_not_found_on_a_failing_disk_is_not_taken_for_lost() -> Result<()> {
    let mut node = deployed(PIPELINE)?;
    let disk = Disk::under(&mut node, "store", 100)?;
    send(&node, "a", r#"{"n":1}"#)?;
    let log = || node.stream("garoa.p.op.out.v1.0.*");
    until("a trim", || Ok(log()?.cached_info().state.first_sequence > 1))?;
    let sink = node.process("p out")?;
    sink.signal(Signal::STOP);
    node.block_on(node.stream("garoa.p.checkpoint.>")?.purge().filter("garoa.p.checkpoint.out.>"))?;
    Disk::fail(&[(&mut node, &disk)])?;
    sink.signal(Signal::KILL);

    let said = || std::fs::read_to_string(node.folder().join("node.log"));
    until("its verdict", || {
        Ok(["is lost", "may only be failing"].iter().any(|it| said().is_ok_and(|all| all.contains(it))))
    })?;
    assert!(!said()?.contains("is lost"));
    Ok(())
}

#[test]
fn lost_storage_is_reported_and_new_events_still_count() -> Result<()> {
    let node = deployed(PIPELINE)?;
    send(&node, "a", r#"{"n":1}"#)?;
    results(&node, 1)?;
    // With no checkpoint either, the source would number its tuples from the start again.
    let source = node.process("p events")?;
    source.signal(Signal::STOP);
    node.block_on(node.source_log("p", "events")?.purge())?;
    node.block_on(node.stream("garoa.p.checkpoint.>")?.purge().filter("garoa.p.checkpoint.events.>"))?;
    source.signal(Signal::KILL);

    send(&node, "a", r#"{"n":2}"#)?;
    assert_eq!(results(&node, 2)?, numbered(2));
    assert!(node.garoa(&["status"])?.contains("events@1: storage was lost"));
    Ok(())
}

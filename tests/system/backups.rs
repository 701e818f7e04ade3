//! `garoa backup` and `garoa restore`.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use garoa_harness::{Node, Signal, until};
use serde_json::json;

use crate::ledger::{check, check_counts};
use crate::load::{Load, flows};
use crate::modules::module;
use crate::pipelines::{branches, branches_trails};
use crate::upgrades::stall_upgrade;
use crate::{GAROA, ask, decoded, deployed, publish, refuses, results, send, with_file};

pub fn back_up(node: &Node, name: &str) -> Result<String> {
    let file = node.folder().join(name).display().to_string();
    node.garoa(&["backup", &file]).map(|_| file)
}

pub fn restored(file: &str) -> Result<Node> {
    let node = Node::start(GAROA)?;
    node.garoa(&["restore", file]).map(|_| node)
}

/// How many events of each of the load's senders the source's log has acknowledged.
fn acknowledged(node: &Node) -> Result<BTreeMap<String, u64>> {
    let (log, mut counts) = (node.source_log("p", "events")?, BTreeMap::new());
    let state = &log.cached_info().state;
    for sequence in (state.first_sequence..=state.last_sequence).rev() {
        for line in decoded(&node.block_on(log.get_raw_message(sequence))?.payload)?.iter().rev() {
            let sender = line["sender"].as_str().filter(|it| it.starts_with('s'));
            if let Some((sender, n)) = sender.zip(line["event"]["n"].as_u64()) {
                counts.entry(sender.to_owned()).or_insert(n);
            }
        }
        if counts.len() == 6 {
            return Ok(counts);
        }
    }
    anyhow::bail!("only {counts:?} have sent")
}

/// It must have all from `before`, and each sender must be able to go on from where the backup left it.
fn goes_on(node: &Node, before: &BTreeMap<String, u64>, revision: usize) -> Result<()> {
    let mut sent = acknowledged(node)?;
    for (sender, count) in &mut sent {
        assert!(*count >= before[sender], "{sender} had {} acknowledged, and has {count}", before[sender]);
        *count += 1;
        send(node, sender, json!({ "n": count }).to_string())?;
    }
    let events = results(node, 2 * sent.values().sum::<u64>())
        .with_context(|| node.garoa(&["status"]).unwrap_or_default())?;
    check(&sent, &events, branches_trails, revision)?;
    assert_eq!(node.status("p")?["problems"], json!([]));
    check_counts(&node.status("p")?)
}

#[test]
fn backups_under_load_lose_and_repeat_nothing_even_in_mid_upgrade() -> Result<()> {
    let node = deployed(&branches(1))?;
    let load = Load::start(&node)?;
    let take = |name: &str| anyhow::Ok((acknowledged(&node)?, back_up(&node, name)?));
    let trimmed = || anyhow::Ok(node.stream("garoa.p.op.merge.v1.0.*")?.cached_info().state.first_sequence);
    let mut backups = vec![take("first")?];
    // One after another, until one has had a log trimmed under it.
    until("a trim during a backup", || {
        let (before, backup) = (trimmed()?, take("trimmed").unwrap());
        let was_trimmed = trimmed()? > before;
        backups.extend(was_trimmed.then_some(backup));
        Ok(was_trimmed)
    })?;
    let (old, mut upgrade) = stall_upgrade(&node, &branches(2), "west v1", "merge")?;
    backups.push(take("draining")?);
    old.signal(Signal::CONT);
    assert!(upgrade.wait()?.success());
    crate::ledger::settle(&node, load, branches_trails, 2)?;

    backups.iter().try_for_each(|(before, file)| goes_on(&restored(file)?, before, 2).context(file.clone()))
}

#[test]
fn a_backup_of_one_node_restores_into_three_members_and_back() -> Result<()> {
    let node = deployed(&branches(1))?;
    let load = Load::start(&node)?;
    let (before, file) = (acknowledged(&node)?, back_up(&node, "one")?);
    load.stop(&node)?;
    let mut members = Node::members(GAROA, None, "")?;
    members[0].garoa(&["restore", &file])?;
    goes_on(&members[1], &before, 1)?;
    assert_eq!(members[0].stream("garoa.p.out.out.*")?.cached_info().config.num_replicas, 3);

    send(&members[0], "gone", r#"{"n": 1}"#)?;
    until("its state", || Ok(ask(&members[2], &["state", "tally", "gone"])?["state"].is_object()))?;
    members[0].garoa(&["forget", "p", "gone"])?;
    let (before, file) = (acknowledged(&members[0])?, back_up(&members[2], "three")?);
    members.iter_mut().try_for_each(|member| member.stop(Signal::TERM))?;
    goes_on(&restored(&file)?, &before, 1)
}

#[test]
fn windows_times_results_letters_history_and_modules_come_back() -> Result<()> {
    let pipeline = |hours| {
        format!(
            "name = 'p'
            source.events = {{ schema = 'id string, n long', sender = 'id' }}
            operator.tally = {{ from = ['events'], key = 'id', wasm = '{}' }}
            operator.recent = {{ from = ['events'], key = 'id', epl = 'select sum(n) as n from events#time({hours} hours)' }}
            sink.out.from = ['tally']
            sink.sums.from = ['recent']",
            module("unruly")
        )
    };
    let node = deployed(&pipeline(1))?;
    with_file(&node, "upgrade", &pipeline(2))?;
    for (id, event) in [("gone", r#"{"n":1}"#), ("a", r#"{"n":1}"#), ("gone", r#"{"n":2}"#), ("a", "oops")] {
        send(&node, id, event)?;
    }
    // The client library hangs up on this subject.
    let mut socket = std::net::TcpStream::connect(node.endpoint("nats").trim_start_matches("nats://"))?;
    socket.write_all(b"CONNECT {\"verbose\":false}\r\nPUB garoa.p.in.events.jos\xe9 7\r\n{\"n\":1}\r\n")?;
    results(&node, 4)?;
    send(&node, "gone", r#"{"n":3}"#)?;
    node.garoa(&["forget", "p", "gone"])?;
    // The source has yet to read this one, so the restored one must stamp it with the time of its first arrival.
    let source = node.process("p events")?;
    source.signal(Signal::STOP);
    send(&node, "a", r#"{"n":2}"#)?;
    let file = back_up(&node, "backup")?;
    source.signal(Signal::CONT);

    let mut copy = restored(&file)?;
    copy.restart(Signal::KILL)?;
    assert_eq!(results(&copy, 6)?, results(&node, 6)?);
    for args in [&["history", "p"][..], &["dead", "p"], &["state", "recent", "a"], &["why", "recent", "gone"]]
    {
        assert_eq!(copy.garoa(args)?, node.garoa(args)?, "{args:?}");
    }
    let tail = |node: &Node| -> Result<Vec<serde_json::Value>> {
        let lines = node.garoa(&["tail", "p", "sums", "--stored"])?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    };
    let (mut copied, mut own) = (tail(&copy)?, tail(&node)?);
    // Each made the last one after the backup, and neither can know that the other made the same.
    assert_ne!(copied[2]["id"].take(), own[2]["id"].take());
    assert_eq!(copied, own);
    copy.garoa(&["rollback", "p"])?;
    send(&copy, "a", r#"{"n":3}"#)?;
    assert_eq!(results(&copy, 7)?.pop().map(|it| it["seen"].clone()), Some(json!(3)));
    assert_eq!(copy.results("p", "sums")?.pop().map(|it| it.event), Some(json!({ "n": 6 })));
    assert_eq!(crate::operator_status(&copy, "out")?["expired"], 0);
    Ok(())
}

#[test]
fn a_source_that_was_full_of_small_events_has_room_again() -> Result<()> {
    let node = deployed(
        "name = 'p'\nsource.events = { schema = 'n long', retain = { size = '1MB' } }\nsink.out.from = ['events']",
    )?;
    node.process("p events")?.signal(Signal::STOP);
    let (pad, mut stored) = (" ".repeat(2000), 0);
    while publish(&node, "garoa.p.in.events.a", &[], format!(r#"{{"n":{stored}{pad}}}"#))?["error"].is_null()
    {
        stored += 1;
        // On a slow machine, it is taken for hung and replaced before its log is full.
        if stored % 1000 == 0 {
            node.process("p events")?.signal(Signal::STOP);
        }
    }
    let copy = restored(&back_up(&node, "backup")?)?;
    until("room", || send(&copy, "a", format!(r#"{{"n":{stored}}}"#)).map(|()| true))?;
    assert_eq!(results(&copy, stored + 1)?, Vec::from_iter((0..=stored).map(|n| json!({ "n": n }))));
    Ok(())
}

#[test]
fn a_bad_file_or_a_node_that_is_not_empty_is_refused_and_nothing_is_written() -> Result<()> {
    let node = deployed(&branches(1))?;
    let _load = Load::start(&node)?;
    let file = back_up(&node, "backup")?;
    refuses(&node, &["restore", &file], "not empty: it has p");
    refuses(&node, &["backup", "no/such/folder"], "cannot write no/such/folder");
    refuses(&node, &["backup", "pipeline.toml"], "is not a backup");
    flows(&node)?;

    let (whole, empty) = (std::fs::read(&file)?, Node::start(GAROA)?);
    refuses(&empty, &["backup", &file], "is left as it is");
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    for (bytes, words) in [
        (&whole[..whole.len() / 2], "is cut short"),
        (&whole[..whole.len() - 1], "is cut short"),
        (&flipped, "is damaged"),
        (b"name = 'p'\n", "is not a Garoa backup"),
        (b"", "is not a Garoa backup"),
        (b"garoa backup 2\n", "is in format 2"),
    ] {
        std::fs::write(empty.folder().join("bad"), bytes)?;
        refuses(&empty, &["restore", "bad"], words);
        refuses(&empty, &["restore", "bad", "--check"], words);
    }
    empty.garoa(&["restore", &file, "--check"])?;
    assert_eq!(empty.stream_names()?, ["KV_garoa"]);
    Ok(())
}

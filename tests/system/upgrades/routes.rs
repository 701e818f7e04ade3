//! The streams that route tuples: what an upgrade does to them, and how they are mended.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::SystemTime;

use anyhow::Result;
use async_nats::jetstream::stream::Config;
use futures_util::{FutureExt, StreamExt};
use garoa_harness::{Node, Signal, until};

use crate::forks::{send_all, until_checkpointed};
use crate::ledger::check_nothing_is_left;
use crate::pipelines::chain;
use crate::{deployed, numbers, results, with_file};

/// By stream: when its settings were last written.
fn written(node: &Node) -> Result<BTreeMap<String, SystemTime>> {
    let time = |name: String| {
        let time = fs::metadata(node.streams_folder().join(&name).join("meta.inf"))?.modified()?;
        Ok((name, time))
    };
    node.stream_names()?.into_iter().filter(|name| name.starts_with("p:")).map(time).collect()
}

fn restart_manager(node: &Node) -> Result<()> {
    let old = node.process("manager --")?;
    old.signal(Signal::KILL);
    until("another manager", || Ok(!old.is_alive() && node.status("p")?["phase"] == "running"))
}

/// A power cut that keeps the folders as they are now, and the messages as they were before `meanwhile`.
pub fn lose_messages(node: &mut Node, meanwhile: impl FnOnce(&Node) -> Result<()>) -> Result<()> {
    node.stop(Signal::KILL)?;
    let older = node.copy_streams_if(|_| true)?;
    node.start_again()?;
    until("the client to be back", || node.stream_names().map(|_| true))?;
    meanwhile(node)?;
    node.stop(Signal::KILL)?;
    for stream in fs::read_dir(node.streams_folder())?.flatten() {
        let (own, old) = (stream.path().join("msgs"), older.path().join(stream.file_name()).join("msgs"));
        fs::remove_dir_all(&own).ok();
        if old.exists() { fs::rename(old, own)? } else { fs::create_dir(own)? }
    }
    node.start_again()?;
    until("the client to be back", || node.stream_names().map(|_| true))
}

#[test]
fn an_upgrade_reloads_no_broker_and_leaves_alone_the_logs_whose_producers_stay() -> Result<()> {
    let node = deployed(&chain(1))?;
    let reloads =
        || anyhow::Ok(fs::read_to_string(node.folder().join("node/broker.log"))?.matches("Reloaded").count());
    let (reloaded, before) = (reloads()?, written(&node)?);
    for revision in [3, 5] {
        with_file(&node, "upgrade", &chain(revision))?;
    }
    let after = written(&node)?;
    assert_eq!(
        Vec::from_iter(after.keys().filter(|it| before.get(*it) != after.get(*it))),
        ["p:log:first:v3:0"]
    );
    assert_eq!(reloads()?, reloaded);
    let routes = node.garoa(&["routes", "p"])?;
    let route = "garoa.p.op.tally.v1.r3.first.*.* → garoa.p.op.first.v3.$1.$2";
    assert!(routes.lines().any(|it| it.split_whitespace().eq(route.split(' '))), "{routes}");

    restart_manager(&node)?;
    send_all(&node, [1])?;
    assert_eq!(results(&node, 1)?[0]["trail"], "a5 ");
    assert_eq!(written(&node)?, after, "nothing needed mending");
    Ok(())
}

#[test]
fn a_plain_subscriber_sees_markers_under_the_names_of_the_logs_that_take_them() -> Result<()> {
    let node = deployed(&chain(1))?;
    let mut markers = node.block_on(node.client().subscribe("garoa.p.op.*.*.*.marker"))?;
    node.block_on(node.client().flush())?;
    with_file(&node, "upgrade", &chain(3))?;
    let mut seen = BTreeSet::new();
    let logs = ["events.v1.0", "tally.v1.0", "tally.v1.1", "first.v1.0", "out.v1.0", "_dead.v1.0"];
    until("a marker for each log", || {
        seen.extend(std::iter::from_fn(|| Some(markers.next().now_or_never()??.subject.to_string())));
        Ok(seen == logs.map(|log| format!("garoa.p.op.{log}.marker")).into())
    })
}

#[test]
fn a_manager_that_starts_puts_routes_and_sources_right() -> Result<()> {
    let node = deployed(&chain(1))?;
    let all = node.garoa(&["routes", "p"])?;
    for subject in ["garoa.p.op.first.v1.0.data", "garoa.p.op.events.v1.0.data"] {
        let config = node.stream(subject)?.cached_info().config.clone();
        node.block_on(node.jetstream().update_stream(Config { subjects: vec![subject.into()], ..config }))?;
    }
    assert_eq!(node.garoa(&["routes", "p"])?.lines().count(), all.lines().count() - 1);
    restart_manager(&node)?;
    until("the source to open", || Ok(send_all(&node, [1]).is_ok()))?;
    assert_eq!((numbers(&node, 1)?, node.garoa(&["routes", "p"])?), (vec![1], all));
    Ok(())
}

#[test]
fn an_upgrade_that_the_store_has_forgotten_leaves_nothing_to_the_next_of_its_number() -> Result<()> {
    let mut node = deployed(&chain(1))?;
    send_all(&node, [1])?;
    until_checkpointed(&node)?;
    lose_messages(&mut node, |node| with_file(node, "upgrade", &chain(2)).map(drop))?;
    until("the source to open", || Ok(send_all(&node, [2]).is_ok()))?;
    assert_eq!(numbers(&node, 2)?, [1, 2]);
    check_nothing_is_left(&node, &node.status("p")?)?;

    with_file(&node, "upgrade", &chain(3))?;
    send_all(&node, [3])?;
    assert_eq!(Vec::from_iter(results(&node, 3)?.iter().map(|it| &it["trail"])), ["a1 ", "a1 ", "a3 "]);
    check_nothing_is_left(&node, &node.status("p")?)
}

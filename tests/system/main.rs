//! Real processes on a real broker. Tests that need more than those are ignored by default.

mod alone;
mod backups;
mod bridges;
mod checking;
mod clock;
mod dead;
mod diff;
mod event_time;
mod faults;
mod files;
mod forget;
mod forks;
mod gateway;
mod input;
mod inspect;
mod intake;
mod ledger;
mod limits;
mod load;
mod members;
mod modules;
mod neighbours;
mod offload;
mod pipelines;
mod problems;
mod readers;
mod reading;
mod sequences;
mod setup;
mod starting;
mod state;
mod storage;
mod stuck;
mod taxis;
mod time;
mod tools;
mod upgrades;
mod ward;

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use garoa_harness::{Node, Running, output, until};
use serde_json::Value;

const GAROA: &str = env!("CARGO_BIN_EXE_garoa");

/// A folder of the public data sets.
fn real_data(name: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(
        std::env::var_os("GAROA_DATA").context("set GAROA_DATA to the data sets' folder")?,
    )?
    .join(name))
}

/// A file of the repository.
fn own_file(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Starts a node and deploys a pipeline on it.
fn deployed(text: &str) -> Result<Node> {
    let node = Node::start(GAROA)?;
    with_file(&node, "deploy", text)?;
    Ok(node)
}

fn with_file(node: &Node, verb: &str, text: &str) -> Result<String> {
    std::fs::write(node.folder().join("pipeline.toml"), text)?;
    node.garoa(&[verb, "pipeline.toml"])
}

/// The lines that `garoa decode` makes of a record.
fn decoded(record: &[u8]) -> Result<Vec<Value>> {
    let mut file = tempfile::tempfile()?;
    file.write_all(record).and_then(|()| file.rewind())?;
    let lines = output(Command::new(GAROA).arg("decode").stdin(file))?;
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// What a command prints with `--json`.
fn ask(node: &Node, args: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&node.garoa(&[args, &["--json"]].concat())?)?)
}

#[track_caller]
fn refuses(node: &Node, args: &[&str], words: &str) {
    let refusal = node.garoa(args).unwrap_err().to_string();
    assert!(refusal.contains(words), "{refusal}");
}

/// Publishes once, and gives the broker's answer.
fn publish(
    node: &Node,
    subject: &str,
    headers: &[(&'static str, &str)],
    payload: impl Into<Vec<u8>>,
) -> Result<Value> {
    let mut map = HeaderMap::new();
    headers.iter().for_each(|(name, value)| map.insert(*name, *value));
    let reply =
        node.block_on(node.client().request_with_headers(subject.to_owned(), map, payload.into().into()))?;
    Ok(serde_json::from_slice(&reply.payload)?)
}

/// Publishes to the source `events` of the pipeline `p`.
fn send(node: &Node, sender: &str, payload: impl Into<Vec<u8>>) -> Result<()> {
    let ack = publish(node, &format!("garoa.p.in.events.{sender}"), &[], payload)?;
    anyhow::ensure!(ack["error"].is_null(), "not stored: {ack}");
    Ok(())
}

fn until_idle(node: &Node) -> Result<()> {
    until("the pipeline to be idle", || node.is_idle("p"))
}

/// The events in the sink `out` of the pipeline `p`, once it has `count` and nothing is on its way.
fn results(node: &Node, count: u64) -> Result<Vec<Value>> {
    garoa_harness::rises_to("results", count, || node.stored_count("p", "out"))?;
    until_idle(node)?;
    Ok(node.results("p", "out")?.into_iter().map(|stored| stored.event).collect())
}

/// The field `n` of those.
fn numbers(node: &Node, count: u64) -> Result<Vec<u64>> {
    Ok(results(node, count)?.iter().filter_map(|event| event["n"].as_u64()).collect())
}

/// One operator's part of the status of the pipeline `p`.
fn operator_status(node: &Node, name: &str) -> Result<Value> {
    let status = node.status("p")?;
    status["operators"]
        .as_array()
        .and_then(|all| all.iter().find(|it| it["name"] == name))
        .cloned()
        .context("no such operator")
}

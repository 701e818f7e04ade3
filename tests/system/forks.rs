//! A cloud that goes back to an older store, as its webhooks, its readers and its dead letters see it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use garoa_harness::{Node, Signal, until};
use serde_json::{Value, json};

use crate::backups::{back_up, restored};
use crate::bridges::server::Server;
use crate::dead::{has_letters, replay};
use crate::gateway::client::Client;
use crate::intake::PLAIN;
use crate::{deployed, numbers, send, until_idle, with_file};

pub type Pick = fn(&str) -> bool;

/// Every log of the node has been trimmed behind a checkpoint.
pub fn until_checkpointed(node: &Node) -> Result<()> {
    until("checkpoints", || {
        let (names, jetstream) = (node.stream_names()?, node.jetstream());
        let is_empty = |name| {
            node.block_on(jetstream.get_stream(name)).is_ok_and(|it| it.cached_info().state.messages == 0)
        };
        Ok(node.is_idle("p")? && names.iter().filter(|name| name.contains(":log:")).all(is_empty))
    })
}

/// Does something, and then puts back the streams that `pick` wants as they were before.
pub fn go_back(node: &mut Node, pick: Pick, meanwhile: impl FnOnce(&Node) -> Result<()>) -> Result<()> {
    node.stop(Signal::KILL)?;
    let older = node.copy_streams_if(pick)?;
    node.start_again()?;
    until("the client to be back", || node.stream_names().map(|_| true))?;
    meanwhile(node)?;
    node.stop(Signal::KILL)?;
    node.put_back(&older)?;
    node.start_again()?;
    until("the client to be back", || node.stream_names().map(|_| true))
}

pub fn send_all(node: &Node, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
    numbers.into_iter().try_for_each(|n| send(node, "a", json!({ "n": n }).to_string()))
}

fn page(node: &Node, after: &Value) -> Result<Value> {
    Ok(Client::of(node)
        .get(&format!("/v1/pipelines/p/out/out?after={}", after.as_str().context("no id")?))?
        .ok())
}

/// Each result's id and its number.
fn results_of(page: &Value) -> impl Iterator<Item = (String, u64)> {
    let results = page["results"].as_array().into_iter().flatten();
    results.filter_map(|it| Some((it["id"].to_string(), it["event"]["n"].as_u64()?)))
}

/// Sends 1 and 2, has `fork` lose 3 to 5, and sends more than were lost. Gives the node.
fn readers_go_on(
    fork: impl FnOnce(Node, &mut dyn FnMut(&Node) -> Result<()>) -> Result<Node>,
) -> Result<Node> {
    let server = Server::start(|_| Some("200 OK"))?;
    let node = deployed(&format!("{PLAIN}sink.out.webhook.url = '{}/out'", server.url))?;
    let is_posted = |n| until("the webhook", || Ok(server.got("/out").iter().any(|it| it.n == n)));
    send_all(&node, 1..=2)?;
    is_posted(2)?;
    let mut before = Value::Null;
    let node = fork(node, &mut |node| {
        send_all(node, 3..=5)?;
        is_posted(5)?;
        until_checkpointed(node)?;
        page(node, &"oldest".into()).map(|page| before = page)
    })?;
    send_all(&node, 11..=16)?;
    is_posted(16)?;
    until_idle(&node)?;

    let (posts, after) = (server.got("/out"), page(&node, &before["next"])?);
    assert_eq!(Vec::from_iter(posts.iter().map(|it| it.n).filter(|n| *n > 10)), Vec::from_iter(11..=16));
    assert_eq!(Vec::from_iter(results_of(&after).map(|(_, n)| n)), Vec::from_iter(11..=16));
    let stored = numbers(&node, 1)?;
    assert_eq!(after["gap"]["reason"] == "lost", !stored.contains(&5), "{after} with {stored:?}");
    assert_eq!(page(&node, &before["results"][0]["id"])?["gap"], Value::Null);

    let webhooks = posts.into_iter().map(|it| (it.headers["webhook-id"].clone(), it.n));
    let mut meanings = BTreeMap::new();
    for (id, n) in webhooks.chain(results_of(&before)).chain(results_of(&after)) {
        assert_eq!(*meanings.entry(id.clone()).or_insert(n), n, "{id} is used twice");
    }
    Ok(node)
}

#[test]
fn after_a_restore_no_id_is_used_again_and_readers_get_a_gap() -> Result<()> {
    let restore = |node: Node, lose: &mut dyn FnMut(&Node) -> Result<()>| {
        let file = back_up(&node, "backup")?;
        lose(&node)?;
        restored(&file)
    };
    readers_go_on(restore).map(drop)
}

#[test]
fn nor_when_any_of_the_files_go_back_and_the_report_can_be_acknowledged() -> Result<()> {
    let picks: [(Pick, &str); 3] = [
        (|_| true, ""),
        (
            |name| name == "p:out:out",
            "out@1: storage was lost: the last 3 messages that it had stored are gone",
        ),
        (
            |name| name != "p:out:out",
            "out@1: storage was lost: the pipeline has gone back to before its last 3",
        ),
    ];
    for (pick, report) in picks {
        let mut node = readers_go_on(|mut node, lose| go_back(&mut node, pick, lose).map(|()| node))?;
        assert!(node.garoa(&["status"])?.contains(report), "{}", node.garoa(&["status"])?);
        assert!(node.garoa(&["acknowledge", "p"])?.contains(report));
        node.restart(Signal::KILL)?;
        until("no problems", || Ok(node.is_idle("p")? && node.status("p")?["problems"] == json!([])))?;
    }
    Ok(())
}

/// Letters are known by their numbers, and replays by their rounds.
#[test]
fn new_dead_letters_are_replayed_when_the_letters_or_their_journal_have_gone_back() -> Result<()> {
    let picks: [(Pick, usize); 2] = [(|name| name == "p:dead", 2), (|name| name == "p:replays", 3)];
    for (pick, letters) in picks {
        let mut node = deployed(PLAIN)?;
        let with_type = |node: &Node, ty| with_file(node, "upgrade", &PLAIN.replace("long", ty));
        let mend = |node: &Node, n: f64, letters: usize| {
            with_type(node, "long")?;
            send(node, "a", json!({ "n": n }).to_string())?;
            has_letters(node, letters)?;
            with_type(node, "double")?;
            replay(node, &["--number", &letters.to_string()])?;
            until("its result", || Ok(node.results("p", "out")?.iter().any(|it| it.event["n"] == n)))
        };
        mend(&node, 0.5, 1)?;
        go_back(&mut node, pick, |node| mend(node, 1.5, 2).and_then(|()| until_checkpointed(node)))?;
        mend(&node, 2.5, letters)?;
    }
    Ok(())
}

//! What an upgrade has ready before its marker: processes, and the release.

use std::collections::BTreeSet;

use anyhow::Result;
use async_nats::Message;
use futures_util::{FutureExt, StreamExt};
use garoa_harness::{Node, Process, Signal, until};

use crate::ledger::settle;
use crate::load::Load;
use crate::pipelines::{chain, chain_trails};
use crate::upgrades::start_upgrade;
use crate::{deployed, numbers, operator_status, send, with_file};

pub fn spares(node: &Node) -> Result<Vec<Process>> {
    let mut spares = Vec::new();
    until("the spares", || {
        spares = Vec::from_iter(node.processes().into_iter().filter(|it| it.command.starts_with("spare ")));
        Ok(spares.len() == 6)
    })?;
    Ok(spares)
}

#[test]
fn a_new_version_runs_in_a_spare_process_which_is_then_replaced() -> Result<()> {
    let node = deployed(&chain(1))?;
    let (load, before) = (Load::start(&node)?, spares(&node)?);
    with_file(&node, "upgrade", &chain(2))?;
    for (name, command) in [("first", "operator p first v2 "), ("second", "operator p second v1 ")] {
        let (pid, status) = (node.process(command)?.pid, operator_status(&node, name)?);
        assert!(before.iter().any(|it| it.pid == pid), "{name} is not among {before:?}");
        assert!(status["pid"] == pid && status["restarts"] == 0, "{status}");
    }

    // One that was a spare comes back as its version.
    let first = node.process("operator p first v2 ")?;
    first.signal(Signal::KILL);
    until("it to be restarted", || Ok(node.process("operator p first v2 ")?.pid != first.pid))?;

    // Spares that have hung or died cost only time.
    for (revision, signal) in [(3, Signal::STOP), (4, Signal::KILL)] {
        spares(&node)?.iter().for_each(|it| it.signal(signal));
        with_file(&node, "upgrade", &chain(revision))?;
    }
    settle(&node, load, chain_trails, 4)
}

#[test]
fn no_process_fetches_the_release_once_the_marker_is_on_its_way() -> Result<()> {
    let node = deployed(&chain(1))?;
    let spares = spares(&node)?;
    let (mut all, mut seen) = (node.block_on(node.client().subscribe(">"))?, Vec::<Message>::new());
    node.block_on(node.client().flush())?;
    let mut look = |seen: &mut Vec<Message>| seen.extend(std::iter::from_fn(|| all.next().now_or_never()?));
    let connection = |it: &Message| Some(it.reply.as_ref()?.rsplit_once('.')?.0.to_owned());
    // The connections that have asked for release 2, other than the manager's, which stored it.
    let fetchers = |among: &[Message], seen: &[Message]| {
        let is_fetch = |it: &&Message| it.payload.ends_with(br#"release.p.2"}"#);
        let manager = seen.iter().find(|it| it.subject.ends_with("release.p.2")).and_then(connection);
        BTreeSet::from_iter(among.iter().filter(is_fetch).map(connection).filter(|it| *it != manager))
    };

    // The upgrade waits for these, so the old processes have their time however busy the machine is.
    spares.iter().for_each(|it| it.signal(Signal::STOP));
    let mut upgrade = start_upgrade(&node, &chain(2))?;
    until("the old processes to be offered the release", || {
        look(&mut seen);
        Ok(seen.iter().any(|it| it.subject.ends_with(".release")))
    })?;
    node.status("p")?;
    spares.iter().for_each(|it| it.signal(Signal::CONT));
    assert!(upgrade.wait()?.success());
    send(&node, "a", r#"{"id":"a","n":1}"#)?;
    assert_eq!(numbers(&node, 1)?, [1]);

    look(&mut seen);
    let marker = seen.iter().position(|it| it.subject.ends_with(".marker")).expect("it has switched");
    // The new versions read it as they start, and the gateway once it is committed.
    let (early, late) = (fetchers(&seen[..marker], &seen), fetchers(&seen[marker..], &seen));
    assert!(early.len() >= 2 && early.is_disjoint(&late) && late.len() <= 1, "{early:?}, {late:?}");
    Ok(())
}

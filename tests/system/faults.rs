//! `kill -9`, in mid-stream and in mid-upgrade.

use anyhow::Result;
use garoa_harness::{Node, Signal, until};

use crate::ledger::settle;
use crate::load::{Load, flows};
use crate::pipelines::*;
use crate::upgrades::{stall_upgrade, start_upgrade};
use crate::{Running, deployed, numbers, operator_status, send, with_file};

const BROKER: &str = "broker.conf";
const MANAGER: &str = "manager --listen";

fn kill(node: &Node, words: &str) -> Result<()> {
    let victim = node.process(words)?;
    victim.signal(Signal::KILL);
    until("it to be restarted", || Ok(node.process(words)? != victim))
}

fn until_checkpointed(node: &Node) -> Result<()> {
    until("a trimmed log", || {
        Ok(node.stream("garoa.p.op.tally.v1.0.*")?.cached_info().state.first_sequence > 1)
    })
}

/// Repeats an upgrade that a fault may have cut off before it was stored.
fn finish_upgrade(node: &Node, text: &str) -> Result<()> {
    until("the upgrade", || with_file(node, "upgrade", text).map(|_| true))
}

#[test]
fn every_process_is_killed_in_mid_stream() -> Result<()> {
    let node = deployed(&branches(1))?;
    let load = Load::start(&node)?;
    for round in ["before the first checkpoint", "after it"] {
        for victim in ["p events", "p tally", "p east", "p merge", "p out", "p _dead", MANAGER, BROKER] {
            println!("killing {victim}, {round}");
            kill(&node, victim)?;
            flows(&node)?;
        }
        until_checkpointed(&node)?;
    }
    settle(&node, load, branches_trails, 1)
}

#[test]
fn every_process_is_killed_while_the_old_release_drains() -> Result<()> {
    let node = deployed(&branches(1))?;
    let load = Load::start(&node)?;
    // Left to run, it would drain and be retired before it could be killed.
    let east = node.process("p east v1")?;
    east.signal(Signal::STOP);
    let (old, mut upgrade) = stall_upgrade(&node, &branches(2), "west v1", "merge")?;
    until_checkpointed(&node)?;
    east.signal(Signal::KILL);
    for victim in ["p events", "p tally", "p east v2", "p merge", "p out", BROKER, MANAGER] {
        kill(&node, victim)?;
    }
    assert!(!upgrade.wait()?.success(), "its manager died");
    old.signal(Signal::KILL);
    settle(&node, load, branches_trails, 2)
}

#[test]
fn processes_are_killed_while_a_release_starts() -> Result<()> {
    let node = deployed(&chain(1))?;
    let load = Load::start(&node)?;
    for (revision, victim) in (2..).zip([MANAGER, BROKER, "p second", "p tally", "p out", MANAGER]) {
        let mut upgrade = start_upgrade(&node, &chain(revision))?;
        node.process(&format!("p first v{revision}"))?;
        // It may retire before it can be restarted.
        node.process(victim)?.signal(Signal::KILL);
        upgrade.wait()?;
        finish_upgrade(&node, &chain(revision))?;
        flows(&node)?;
    }
    settle(&node, load, chain_trails, 7)
}

#[test]
fn data_flows_while_the_manager_is_down() -> Result<()> {
    let node = deployed(&chain(1))?;
    let load = Load::start(&node)?;
    let (old, mut upgrade) = stall_upgrade(&node, &chain(2), "first v1", "out")?;
    let manager = node.process(MANAGER)?;
    manager.signal(Signal::STOP);
    old.signal(Signal::CONT);
    kill(&node, "p tally")?;
    flows(&node)?;
    manager.signal(Signal::CONT);
    upgrade.wait()?;
    settle(&node, load, chain_trails, 2)
}

#[test]
fn the_whole_node_restarts_from_its_directory() -> Result<()> {
    let mut node = deployed(&chain(1))?;
    let load = Load::start(&node)?;
    node.restart(Signal::TERM)?;
    until_checkpointed(&node)?;
    node.restart(Signal::KILL)?;
    flows(&node)?;

    let (_, mut upgrade) = stall_upgrade(&node, &chain(2), "first v1", "out")?;
    node.restart(Signal::KILL)?;
    upgrade.wait()?;
    flows(&node)?;

    let mut upgrade = start_upgrade(&node, &chain(3))?;
    node.process("p first v3")?;
    node.restart(Signal::KILL)?;
    upgrade.wait()?;
    settle(&node, load, chain_trails, 3)
}

#[test]
fn two_hosts_of_one_partition_cancel_out() -> Result<()> {
    let node = deployed(&chain(1))?;
    let load = Load::start(&node)?;
    let twin = |name| {
        node.command(&["operator", "p", name, "v1", "--release", "1", "--nats", node.endpoint("nats")])
            .spawn()
            .map(Running)
    };
    let twins = [twin("events")?, twin("tally")?, twin("out")?];
    until("copies", || Ok(operator_status(&node, "first")?["counts"]["repeated"].as_u64() > Some(100)))?;
    // The twin trims the log past this one, which then has to take its checkpoint over.
    let original = node.process("p tally")?;
    original.signal(Signal::STOP);
    until_checkpointed(&node)?;
    original.signal(Signal::CONT);
    with_file(&node, "upgrade", &chain(2))?;
    drop(twins);
    settle(&node, load, chain_trails, 2)
}

#[test]
fn a_broker_that_hangs_is_restarted() -> Result<()> {
    let node = deployed("name = 'p'\nsource.events.schema = 'n long'\nsink.out.from = ['events']")?;
    send(&node, "a", r#"{"n":1}"#)?;
    let broker = node.process(BROKER)?;
    broker.signal(Signal::STOP);
    until("it to be restarted", || Ok(node.process(BROKER)? != broker && node.is_idle("p")?))?;
    until("the client to reconnect", || node.stored_count("p", "out").map(|_| true))?;
    send(&node, "a", r#"{"n":2}"#)?;
    assert_eq!(numbers(&node, 2)?, [1, 2]);
    Ok(())
}

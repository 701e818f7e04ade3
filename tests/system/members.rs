//! A cloud of three members.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use garoa_harness::{Keys, MEMBERS, Node, Process, Signal, until};
use serde_json::json;

use crate::bridges::server::Server;
use crate::ledger::judge;
use crate::load::{Load, flows};
use crate::pipelines::*;
use crate::upgrades::start_upgrade;
use crate::{GAROA, Running, numbers, operator_status, refuses, results, with_file};

fn deployed(keys: Option<&Keys>, text: &str) -> Result<Vec<Node>> {
    let members = Node::members(GAROA, keys, "")?;
    with_file(&members[0], "deploy", text).map(|_| members)
}

fn operators(member: &Node) -> Vec<Process> {
    member.processes().into_iter().filter(|it| it.command.starts_with("operator ")).collect()
}

/// Which member has a child with these words.
fn having(members: &[Node], words: &str) -> Result<usize> {
    let mut found = None;
    until(words, || {
        found = members.iter().position(|it| it.processes().iter().any(|it| it.command.contains(words)));
        Ok(found.is_some())
    })?;
    found.context("no such process")
}

/// Waits until each partition of the current release runs exactly once, and says on how many members.
fn spread(members: &[Node]) -> Result<usize> {
    until("each partition to run once", || {
        let status = members[0].status("p")?;
        let all = status["operators"].as_array().context("no operators")?;
        let partitions: u64 = all.iter().filter_map(|it| it["partitions"].as_u64()).sum();
        let running =
            members.iter().flat_map(operators).map(|it| it.command.matches("--partitions").count().max(1));
        ensure!(running.sum::<usize>() as u64 == partitions, "{status}");
        Ok(status["phase"] == "running")
    })?;
    Ok(members.iter().filter(|it| !operators(it).is_empty()).count())
}

fn settle(members: &[Node], load: Load, trails: crate::ledger::Trails, last: usize) -> Result<()> {
    until("all three to have work", || Ok(spread(members)? == 3))?;
    until("no problems", || Ok(members[0].status("p")?["problems"] == json!([])))?;
    judge(&members[0], load, trails, last)?;
    for name in members[0].stream_names()? {
        let stream = members[0].block_on(members[0].jetstream().get_stream(&name))?;
        assert_eq!(stream.cached_info().config.num_replicas, 3, "{name}");
    }
    Ok(())
}

#[test]
fn each_member_is_killed_in_mid_stream() -> Result<()> {
    let mut members = deployed(None, &chain(1))?;
    let load = Load::start(&members[0])?;
    for (victim, name) in MEMBERS.iter().enumerate() {
        members[victim].stop(Signal::KILL)?;
        flows(&members[0])?;
        until("it to be missed", || Ok(members[0].status("p")?["problems"].to_string().contains(name)))?;
        assert_eq!(members[0].describe(name)?["is_present"], false);
        with_file(&members[0], "upgrade", &chain(victim + 2))?;
        members[victim].start_again()?;
    }
    settle(&members, load, chain_trails, 4)
}

#[test]
fn members_are_killed_in_mid_upgrade() -> Result<()> {
    let keys = Keys::create(GAROA)?;
    let mut members = deployed(Some(&keys), &branches(1))?;
    let load = Load::start(&members[0])?;

    // The manager's member, while the old release drains.
    let old = members[having(&members, "p west v1")?].process("p west v1")?;
    old.signal(Signal::STOP);
    let mut upgrade = start_upgrade(&members[0], &branches(2))?;
    until("tuples to be held back", || {
        Ok(operator_status(&members[0], "merge")?["counts"]["waiting"].as_u64() > Some(50))
    })?;
    let victim = having(&members, "manager --listen")?;
    members[victim].stop(Signal::KILL)?;
    old.signal(Signal::CONT);
    assert!(!upgrade.wait()?.success(), "its manager died");
    until("another manager to finish it", || Ok(members[0].status("p")?["phase"] == "running"))?;
    assert_eq!(members[0].status("p")?["release"], 2);
    members[victim].start_again()?;

    // The one with a new version, and then the manager's, while a release starts.
    for (revision, words) in [(3, "p west v3"), (4, "manager --listen")] {
        flows(&members[0])?;
        let mut upgrade = start_upgrade(&members[0], &branches(revision))?;
        having(&members, &format!("p west v{revision}"))?;
        let victim = having(&members, words)?;
        members[victim].stop(Signal::KILL)?;
        upgrade.wait()?;
        until("the upgrade", || Ok(members[0].status("p")?["release"] == revision))?;
        flows(&members[0])?;
        members[victim].start_again()?;
    }
    settle(&members, load, branches_trails, 4)
}

#[test]
fn a_manager_that_was_frozen_cannot_undo_its_successors_work() -> Result<()> {
    let members = deployed(None, &chain(1))?;
    let load = Load::start(&members[0])?;
    let frozen = &members[having(&members, "manager --listen")?];
    let manager = frozen.process("manager --listen")?;
    let orchestrator = Process::of(frozen.pid());
    let other = members.iter().find(|it| it.pid() != frozen.pid()).context("no other")?;
    orchestrator.signal(Signal::STOP);
    let outcome = (|| {
        until("a successor", || {
            Ok(members
                .iter()
                .flat_map(|it| it.processes())
                .filter(|it| it.command.starts_with("manager"))
                .count()
                == 2)
        })?;
        std::fs::write(other.folder().join("next.toml"), chain(2))?;
        other.garoa(&["upgrade", "next.toml", "--server", other.endpoint("grpc")])?;

        // The old manager still runs, and answers at its private port.
        let address = manager.command.split([' ', '=']).nth(2).context("no address")?;
        std::fs::write(other.folder().join("next.toml"), chain(3))?;
        other.garoa(&["upgrade", "next.toml", "--server", address]).err().context("it upgraded")
    })();
    orchestrator.signal(Signal::CONT);
    let refusal = outcome?.to_string();
    assert!(refusal.contains("wrong last sequence"), "{refusal}");
    until("it to step down", || Ok(!manager.is_alive()))?;
    settle(&members, load, chain_trails, 2)
}

#[test]
fn work_leaves_a_drained_member_and_the_program_is_replaced_member_by_member() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (program, next) = (folder.path().join("garoa"), folder.path().join("next"));
    // Another process copies it, or a test that forks meanwhile would keep it open for writing.
    let copy = |to| anyhow::Ok(std::process::Command::new("cp").arg(GAROA).arg(to).status()?.success());
    assert!(copy(&program)?);
    let mut members = Node::members(&program, None, "")?;
    with_file(&members[0], "deploy", &chain(1))?;
    let load = Load::start(&members[0])?;
    with_file(&members[0], "upgrade", &chain(2))?;
    assert_eq!(spread(&members)?, 3);
    let hosts = operator_status(&members[0], "second")?["host"].clone();
    assert_eq!(hosts, MEMBERS.join(","), "it has three partitions");

    let said = members[0].garoa(&["drain", "cloud-2"])?;
    assert!(said.contains("p/second") && said.contains("cloud-2 is drained (partition"), "{said}");
    assert!(operators(&members[1]).is_empty());
    members[0].garoa(&["drain", "cloud-2", "--undo"])?;
    refuses(&members[0], &["drain", "cloud"], "cloud-1, cloud-2, cloud-3");

    assert!(copy(&next)?);
    std::fs::rename(&next, &program)?;
    for victim in 0..members.len() {
        members[victim].stop(Signal::TERM)?;
        let log = std::fs::read_to_string(members[victim].folder().join("node.log"))?;
        assert!(log.contains("is stopping (partition"), "{log}");
        flows(&members[0])?;
        members[victim].start_again()?;
    }
    // One that still ran the old file would have `(deleted)` in this.
    let running =
        members.iter().flat_map(|it| it.processes()).filter(|it| !it.command.contains("broker.conf"));
    let files =
        BTreeSet::from_iter(running.flat_map(|it| std::fs::read_link(format!("/proc/{}/exe", it.pid))));
    assert_eq!(files, BTreeSet::from([program]));
    settle(&members, load, chain_trails, 2)
}

#[test]
fn a_feed_and_a_webhook_go_on_through_a_death_and_the_whole_cloud_restarts() -> Result<()> {
    const EVENTS: u64 = 3000;
    let server = Server::start(|_| Some("204 Thanks"))?;
    let hook = format!(
        "operator.few = {{ from = ['events'], epl = 'select n from events where n % 100 = 0' }}\nsink.hook = {{ from = ['few'], webhook = {{ url = '{}/hook' }} }}",
        server.url
    );
    let text = format!(
        "name = 'p'\nsource.events = {{ schema = 'id string, n long', sender = 'id' }}\nsink.out = {{ from = ['events'] }}\n{hook}"
    );
    let mut members = deployed(None, &text)?;
    // With a sender of its own, each is a message of its own.
    let rows: String = (1..=EVENTS).map(|n| format!("s{n},{n}\n")).collect();
    std::fs::write(members[0].folder().join("events.csv"), format!("id,n\n{rows}"))?;
    let mut feed = members[0].command(&["feed", "p", "events", "events.csv", "--rate", "1000"]).spawn()?;
    server.gets("/hook", &[100])?;
    let victim = having(&members, "manager --listen")?;
    members[victim].stop(Signal::KILL)?;
    assert!(feed.wait()?.success());

    assert_eq!(numbers(&members[0], EVENTS)?, Vec::from_iter(1..=EVENTS));
    until("the last call", || Ok(server.got("/hook").iter().any(|it| it.n == EVENTS)))?;
    let calls = server.got("/hook");
    assert_eq!(calls.iter().filter(|it| it.attempt == 1).count(), 30);
    assert!(calls.len() < 45, "only what was under way at the death may be repeated");

    // Two are enough to start again.
    let mut rest = Vec::from_iter(members.iter_mut().enumerate().filter(|(it, _)| *it != victim));
    rest.iter_mut().try_for_each(|(_, member)| member.stop(Signal::KILL))?;
    std::thread::scope(|scope| {
        let starts = Vec::from_iter(rest.into_iter().map(|(_, member)| scope.spawn(|| member.start_again())));
        starts.into_iter().try_for_each(|it| it.join().unwrap())
    })?;
    crate::send(&members[0], "late", r#"{"n":0}"#)?;
    assert_eq!(results(&members[0], EVENTS + 1)?.len() as u64, EVENTS + 1);
    Ok(())
}

#[test]
fn a_member_that_has_lost_its_disk_copies_the_logs_again() -> Result<()> {
    let mut members = deployed(None, &chain(1))?;
    let load = Load::start(&members[0])?;
    members[1].stop(Signal::KILL)?;
    std::fs::remove_dir_all(members[1].folder().join("node/store"))?;
    members[1].start_again()?;
    // Now nothing is acknowledged without it.
    members[2].stop(Signal::KILL)?;
    flows(&members[0])?;
    members[2].start_again()?;
    settle(&members, load, chain_trails, 1)
}

#[test]
fn a_broker_with_a_devices_certificate_does_not_join() -> Result<()> {
    let keys = Keys::create(GAROA)?;
    let (members, device) = (Node::members(GAROA, Some(&keys), "")?, keys.enrol("taxi", "device")?);
    let own = std::fs::read_to_string(members[0].folder().join("node/broker.conf"))?;
    let routes = own.lines().find(|line| line.contains("routes: [")).context("no routes")?;
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| device.join(format!("{name}.pem")));
    let tls = format!("tls {{ ca_file: {ca:?}, cert_file: {cert:?}, key_file: {key:?} }}");
    let file = members[0].folder().join("stranger.conf");
    let text = format!(
        "listen: '127.0.0.1:-1'\ncluster {{\nname: cloud\nlisten: '127.0.0.1:-1'\n{routes}\n{tls}\n}}"
    );
    std::fs::write(&file, text)?;

    let program = std::env::var("NATS_SERVER").unwrap_or("nats-server".into());
    let _stranger = Running(std::process::Command::new(program).arg("--config").arg(file).spawn()?);
    let log = members[1].folder().join("node/broker.log");
    until("it to be refused", || Ok(std::fs::read_to_string(&log)?.contains("certificate not pinned")))
}

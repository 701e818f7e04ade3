//! What the first release has stored opens, and its nodes work beside these. `GAROA_RELEASED` is its program.

use std::collections::BTreeSet;
use std::ffi::OsString;

use anyhow::{Context, Result};
use garoa_harness::{Link, MEMBERS, Node, Signal, rises_to, until};
use serde_json::{Value, json};

use super::{CLOUD, TAXI, judge, pipeline};
use crate::backups::back_up;
use crate::bridges::server::Server;
use crate::forks::until_checkpointed;
use crate::gateway::client::Client;
use crate::intake::{PLAIN, is_copy};
use crate::load::{Load, flows, stores_more};
use crate::offload::older_stores::{exchange, layers};
use crate::offload::traffic::Traffic;
use crate::offload::{PROGRAM, cloud, fog, taxi};
use crate::pipelines::{branches, branches_trails, chain, chain_trails};
use crate::stuck::is_well;
use crate::upgrades::stall_upgrade;
use crate::{GAROA, numbers, operator_status, results, send, with_file};

/// Nodes are started with it from now on.
fn released() -> Result<OsString> {
    let program =
        std::env::var_os("GAROA_RELEASED").context("set GAROA_RELEASED; `make released` builds it")?;
    PROGRAM.set(program.clone());
    Ok(program)
}

fn replace(node: &mut Node, signal: Signal) -> Result<()> {
    node.replace_program(GAROA);
    node.restart(signal)?;
    until("the client to be back", || node.stream_names().map(|_| true))
}

fn layers_go_on_in_mid_upgrade_with_a_backlog(is_restored: bool) -> Result<()> {
    released()?;
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let links = [Link::to(&cloud)?, Link::to(&east)?];
    let taxi = taxi(links[0].url(), &[links[1].url()], "", "")?;
    taxi.links_to("east")?;
    with_file(&cloud, "deploy", &pipeline(1, "{}"))?;
    let traffic = Traffic::start(&taxi);
    stores_more(&cloud, 20)?;

    links.iter().for_each(Link::close);
    cloud.sees("taxi", false)?;
    with_file(&cloud, "upgrade", &pipeline(2, "{}"))?;
    // Long enough for every partition to have a checkpoint, and more in its log.
    let received = || operator_status(&taxi, "events")?["counts"]["received"].as_u64().context("no count");
    rises_to("a backlog", received()? + 250, received)?;
    assert_eq!(cloud.status("p")?["phase"], "draining");
    let backup = back_up(&cloud, "backup")?;

    let mut nodes = [cloud, east, taxi];
    nodes.iter_mut().try_for_each(|node| node.stop(Signal::KILL))?;
    if is_restored {
        std::fs::remove_dir_all(nodes[CLOUD].folder().join("node/store"))?;
    }
    for node in &mut nodes {
        node.replace_program(GAROA);
        node.start_again()?;
    }
    if is_restored {
        nodes[CLOUD].garoa(&["restore", &backup])?;
    }
    links.iter().for_each(Link::open);
    until("the upgrade to end", || Ok(nodes[CLOUD].status("p")?["phase"] == "running"))?;
    with_file(&nodes[CLOUD], "upgrade", &pipeline(3, "{}"))?;
    stores_more(&nodes[CLOUD], 20)?;
    judge(&nodes, traffic, 3)
}

#[test]
#[ignore = "needs the released program"]
fn its_cloud_fog_and_device_go_on_in_mid_upgrade_with_a_backlog() -> Result<()> {
    layers_go_on_in_mid_upgrade_with_a_backlog(false)
}

#[test]
#[ignore = "needs the released program"]
fn so_does_its_backup() -> Result<()> {
    layers_go_on_in_mid_upgrade_with_a_backlog(true)
}

#[test]
#[ignore = "needs the released program"]
fn what_it_set_aside_as_mistyped_is_not_read_anew() -> Result<()> {
    let mut node = Node::start(released()?)?;
    with_file(&node, "deploy", PLAIN)?;
    // The source takes no checkpoint for some seconds, so all of this is read again.
    let mistyped = r#"{"n":"1"} {"N":2} {"n":3} {"n":nan}"#.replace(' ', "\n");
    send(&node, "a", mistyped.as_str())?;
    numbers(&node, 2)?;
    replace(&mut node, Signal::KILL)?;
    send(&node, "a", mistyped.replace('3', "4"))?;
    let found = Value::from_iter(results(&node, 6)?.into_iter().map(|mut event| event["n"].take()));
    assert_eq!((found, node.dead_letters("p")?.len()), (json!([null, 3, 1, 2, 4, null]), 2));
    Ok(())
}

#[test]
#[ignore = "needs the released program"]
fn its_ids_still_count() -> Result<()> {
    let (server, mut node) = (
        Server::start(|it| Some(if it.n == 2 && it.attempt == 1 { "503 No" } else { "200 OK" }))?,
        Node::start(released()?)?,
    );
    with_file(
        &node,
        "deploy",
        &format!("{PLAIN}sink.out.webhook = {{ url = '{}/out', backoff = '1h' }}", server.url),
    )?;
    is_copy(&node, "first", 1)?;
    until_checkpointed(&node)?;
    let page = Client::of(&node).get("/v1/pipelines/p/out/out")?.ok();
    is_copy(&node, "second", 2)?;
    server.gets("/out", &[1, 2])?;

    replace(&mut node, Signal::KILL)?;
    assert!(is_copy(&node, "first", 1)? && !is_copy(&node, "third", 3)?);
    assert_eq!(numbers(&node, 3)?, [1, 2, 3]);
    let posts = server.gets("/out", &[1, 2, 2, 3])?;
    assert_eq!(posts[1].headers["webhook-id"], posts[2].headers["webhook-id"]);
    let after = page["next"].as_str().context("no id")?;
    let rest = Client::of(&node).get(&format!("/v1/pipelines/p/out/out?after={after}"))?.ok();
    assert_eq!((&rest["gap"], &rest["results"][0]["event"]), (&json!(null), &json!({ "n": 2 })));
    Ok(())
}

#[test]
#[ignore = "needs the released program"]
fn nodes_are_replaced_from_the_cloud_down_or_from_the_device_up() -> Result<()> {
    for order in [[0, 1, 2], [2, 1, 0]] {
        released()?;
        let mut nodes = layers()?;
        for (first, which) in (0..).step_by(10).zip(order) {
            exchange(&nodes[CLOUD], &nodes[TAXI], first..first + 5)?;
            until_checkpointed(&nodes[which])?;
            replace(&mut nodes[which], Signal::TERM)?;
        }
        exchange(&nodes[CLOUD], &nodes[TAXI], 30..35)?;
        is_well(&nodes[CLOUD])?;
        assert_eq!(
            (nodes[CLOUD].stored_count("p", "out")?, nodes[TAXI].stored_count("p", "heard")?),
            (20, 20)
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs the released program"]
fn members_are_replaced_one_by_one_under_load() -> Result<()> {
    let mut members = Node::members(released()?, None, "")?;
    with_file(&members[0], "deploy", &chain(1))?;
    let load = Load::start(&members[0])?;
    for index in 0..MEMBERS.len() {
        replace(&mut members[index], Signal::TERM)?;
        flows(&members[0])?;
        until("an upgrade", || with_file(&members[0], "upgrade", &chain(index + 2)).map(|_| true))?;
        let log = std::fs::read_to_string(members[0].folder().join("node.log"))?;
        assert!(log.contains("most members run another version of Garoa"));
        if index == 1 {
            assert!(members[0].garoa(&["status"])?.contains("cloud-3: it runs another version of Garoa"));
        }
    }
    is_well(&members[0])?;
    crate::ledger::judge(&members[0], load, chain_trails, 4).map(drop)
}

#[test]
#[ignore = "needs the released program"]
fn its_logs_take_their_routes_over_while_a_release_drains() -> Result<()> {
    let mut node = Node::start(released()?)?;
    with_file(&node, "deploy", &branches(1))?;
    let load = Load::start(&node)?;
    let (_, mut upgrade) = stall_upgrade(&node, &branches(2), "west", "merge")?;
    let routes = |node: &Node| {
        let listed = node.garoa(&["routes", "p"])?;
        anyhow::Ok(BTreeSet::from_iter(listed.lines().map(|it| String::from_iter(it.split_whitespace()))))
    };
    let mut mapped = routes(&node)?;

    replace(&mut node, Signal::KILL)?;
    upgrade.wait()?;
    until("the upgrade to end", || Ok(node.status("p")?["phase"] == "running"))?;
    mapped.retain(|it| it.contains(".r2."));
    assert_eq!(routes(&node)?, mapped);
    flows(&node)?;
    with_file(&node, "upgrade", &branches(3))?;
    crate::ledger::settle(&node, load, branches_trails, 3)
}

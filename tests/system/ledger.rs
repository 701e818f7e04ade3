//! Judges what a load left in the sink, and what the upgrades left on the node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use garoa_harness::{Node, until};
use serde_json::{Value, json};

use crate::load::Load;

/// The trails that one event must leave under a revision.
pub type Trails = fn(usize) -> Vec<String>;

/// The same as [`judge`], and the upgrades must have left nothing behind.
pub fn settle(node: &Node, load: Load, trails: Trails, last: usize) -> Result<()> {
    check_nothing_is_left(node, &judge(node, load, trails, last)?)
}

/// Stops the load, and checks that it went through every revision up to `last` as promised. Gives the status.
pub fn judge(node: &Node, load: Load, trails: Trails, last: usize) -> Result<Value> {
    until("the last revision's results", || {
        let stream = node.stream("garoa.p.out.out.*")?;
        let newest = node.block_on(stream.get_raw_message(stream.cached_info().state.last_sequence))?;
        Ok(trails(last).iter().any(|trail| {
            serde_json::from_slice::<Value>(&newest.payload).is_ok_and(|it| it["trail"] == **trail)
        }))
    })
    .with_context(|| node.garoa(&["status"]).unwrap_or_default())?;
    let sent = load.stop(node)?;
    let total: u64 = sent.values().sum();
    let events = crate::results(node, total * trails(last).len() as u64)?;
    let revisions = check(&sent, &events, trails, last)?;
    ensure!(
        revisions.contains(&1) && revisions.contains(&last),
        "the load met only the revisions {revisions:?}"
    );

    let ids: BTreeSet<_> = node.results("p", "out")?.into_iter().map(|stored| stored.id).collect();
    ensure!(ids.len() == events.len(), "results share an id");
    ensure!(node.dead_letters("p")?.is_empty(), "events were set aside");
    let status = node.status("p")?;
    ensure!(status["problems"] == json!([]), "{}", status["problems"]);
    ensure!(
        status["operators"][0]["counts"]["received"] == total,
        "the source counts {}",
        status["operators"][0]
    );
    check_counts(&status).map(|()| status)
}

/// Gives the revisions that judged at least one event.
pub fn check(
    sent: &BTreeMap<String, u64>,
    events: &[Value],
    trails: Trails,
    last: usize,
) -> Result<BTreeSet<usize>> {
    let mut judged: BTreeMap<(&str, u64), (usize, BTreeSet<&str>)> = BTreeMap::new();
    let mut latest_by_branch = BTreeMap::new();
    let mut latest_revision = BTreeMap::new();
    for event in events {
        let (id, trail) =
            (event["id"].as_str().context("no id")?, event["trail"].as_str().context("no trail")?);
        let n = event["n"].as_u64().filter(|n| sent.get(id).is_some_and(|sent| (1..=*sent).contains(n)));
        let n = n.with_context(|| format!("never sent: {event}"))?;
        let found = (1..=last)
            .find_map(|revision| Some((revision, trails(revision).iter().position(|own| own == trail)?)));
        let Some((revision, branch)) = found else { bail!("mixed: {event}") };

        let (first_revision, seen) = judged.entry((id, n)).or_insert((revision, BTreeSet::new()));
        ensure!(
            *first_revision == revision,
            "mixed: another branch of {event} has revision {first_revision}"
        );
        ensure!(seen.insert(trail), "repeated: {event}");
        ensure!(latest_by_branch.insert((id, branch), n) < Some(n), "out of order: {event}");
        ensure!(
            latest_revision.insert(id, revision) <= Some(revision),
            "out of order: {event} follows a newer revision"
        );
        ensure!(event["seen"] == n, "forgotten: {event}");
    }
    for (id, sent) in sent {
        let is_whole = |n: &u64| {
            judged.get(&(id, *n)).is_some_and(|(revision, seen)| seen.len() == trails(*revision).len())
        };
        if let Some(n) = (1..=*sent).find(|n| !is_whole(n)) {
            bail!("lost: event {n} of {id}");
        }
    }
    Ok(judged.into_values().map(|(revision, _)| revision).collect())
}

pub fn check_counts(status: &Value) -> Result<()> {
    for operator in status["operators"].as_array().context("no operators")? {
        let count =
            |name: &str| operator["counts"][name].as_u64().with_context(|| format!("no counts: {operator}"));
        ensure!(
            count("received")? == count("processed")? + count("set_aside")? + count("waiting")?,
            "unaccounted: {operator}"
        );
    }
    Ok(())
}

/// Only the current release may have processes, logs and mappings.
pub fn check_nothing_is_left(node: &Node, status: &Value) -> Result<()> {
    let operators = status["operators"].as_array().context("no operators")?;
    let mut pids = Vec::from_iter(operators.iter().filter_map(|it| it["pid"].as_u64()));
    pids.sort();
    let running = node.processes().into_iter().filter(|process| process.command.starts_with("operator "));
    let mut running = Vec::from_iter(running.map(|process| u64::from(process.pid)));
    running.sort();
    ensure!(running == pids, "left over: {:?}", node.processes());

    let logs: Vec<_> = node
        .stream_names()?
        .into_iter()
        .filter(|name| name.contains(":log:") || name.contains(":in:"))
        .collect();
    ensure!(
        logs.len() as u64 == operators.iter().filter_map(|it| it["partitions"].as_u64()).sum::<u64>(),
        "left over: {logs:?}"
    );

    let current = format!(".r{}.", status["release"]);
    let routes = node.garoa(&["routes", "p"])?;
    ensure!(!routes.is_empty() && routes.lines().all(|it| it.contains(&current)), "left over: {routes}");
    Ok(())
}

#[test]
fn each_fault_fails_the_ledger_under_its_own_name() {
    let verdict = |fault: fn(&mut Vec<Value>)| {
        let event = |n: u64, trail: &str| json!({ "id": "a", "n": n, "seen": n, "trail": trail });
        let mut events = vec![
            event(1, "e1 "),
            event(1, "w1 "),
            event(2, "e1 "),
            event(2, "w1 "),
            event(3, "e2 "),
            event(3, "w2 "),
        ];
        fault(&mut events);
        let checked =
            check(&BTreeMap::from([("a".into(), 3)]), &events, crate::pipelines::branches_trails, 2);
        checked
            .map_or_else(|error| error.to_string().split(':').next().unwrap().to_owned(), |_| "fine".into())
    };
    assert_eq!(verdict(|_| {}), "fine");
    assert_eq!(verdict(|events| drop(events.remove(3))), "lost");
    assert_eq!(verdict(|events| events.push(events[4].clone())), "repeated");
    assert_eq!(verdict(|events| events.swap(0, 2)), "out of order");
    assert_eq!(verdict(|events| events.swap(3, 4)), "out of order");
    assert_eq!(verdict(|events| events[3]["trail"] = "w2 ".into()), "mixed");
    assert_eq!(verdict(|events| events[3]["trail"] = "e1 w2 ".into()), "mixed");
    assert_eq!(verdict(|events| events[4]["seen"] = 1.into()), "forgotten");
    assert_eq!(verdict(|events| events[4]["n"] = 9.into()), "never sent");

    let status = |waiting| json!({ "operators": [{ "counts": { "received": 5, "processed": 3, "set_aside": 1, "waiting": waiting } }] });
    assert!(check_counts(&status(1)).is_ok() && check_counts(&status(0)).is_err());
}

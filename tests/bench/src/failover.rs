//! How long results stop when a member of a replicated cloud is killed, or restarted in good order.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::{Client, HeaderMap, Request};
use garoa_harness::{MEMBERS, Node, Signal, rises_to, until};

use crate::report::{Figures, Report};

const SENDERS: usize = 20;
const PACE: Duration = Duration::from_millis(20);
/// A sender that waited longer for an acknowledgement would measure itself.
const SEND_AGAIN: Duration = Duration::from_millis(250);
/// How many times each member is ended in each way.
const ROUNDS: usize = 2;

fn pipeline(revision: usize) -> String {
    format!(
        r#"
name = "p"
source.events = {{ schema = "id string, n long", sender = "id" }}
operator.tally = {{ from = ["events"], key = "id", partitions = 3, epl = "select id, n, count(*) as seen from events" }}
operator.sign = {{ from = ["tally"], key = "id", partitions = 3, epl = "select id, n, seen, {revision} as by_ from tally" }}
sink.out = {{ from = ["sign"] }}
"#
    )
}

pub fn run(program: &Path, report: &mut Report) -> Result<()> {
    let mut members = Node::members(program, None, "")?;
    std::fs::write(members[0].folder().join("first.toml"), pipeline(0))?;
    members[0].garoa(&["deploy", "first.toml"])?;
    let stop = Arc::new(AtomicBool::new(false));
    let start = |index| members[0].spawn(send(members[0].client().clone(), index, stop.clone()));
    let senders = Vec::from_iter((0..SENDERS).map(start));

    let ways = [
        ("killed", Signal::KILL, false),
        ("killed in mid-upgrade", Signal::KILL, true),
        ("stopped", Signal::TERM, false),
    ];
    let mut faults = Vec::new();
    for (way, signal, is_upgrading) in ways {
        for victim in (0..MEMBERS.len()).cycle().take(MEMBERS.len() * ROUNDS) {
            let (from, revision) = (flows(&members[0])?, faults.len() + 1);
            let mut upgrade = None;
            if is_upgrading {
                std::fs::write(members[0].folder().join("next.toml"), pipeline(revision))?;
                let before = members[victim].processes();
                let mut command = members[0].command(&["upgrade", "next.toml"]);
                upgrade = Some(
                    command
                        .stdout(std::process::Stdio::null())
                        .stderr(std::process::Stdio::null())
                        .spawn()?,
                );
                until("the new version", || {
                    Ok(members[victim].processes().iter().any(|it| !before.contains(it)))
                })?;
            }
            members[victim].stop(signal)?;
            upgrade.map(|mut it| it.wait()).transpose()?;
            flows(&members[0])?;
            members[victim].start_again()?;
            faults.push((way, from..flows(&members[0])?));
        }
    }
    stop.store(true, Ordering::Relaxed);
    let sent: u64 = senders.into_iter().map(|it| members[0].block_on(it)).sum::<Result<_, _>>()?;
    rises_to("the results", sent, || members[0].stored_count("p", "out"))?;

    report
        .say("Three replicas on one machine, and 20 senders of 50 events a second. Every result is checked.");
    report.table("A member is | Longest gap in any sender's results, s: median | Their range");
    let (gaps, mut worst) = (gaps(&members[0], sent)?, 0.0);
    for (way, ..) in ways {
        let own = faults.iter().filter(|(it, _)| *it == way);
        let longest = own.filter_map(|(_, it)| gaps[it.start as usize..it.end as usize].iter().max());
        let figures = Figures::of(longest.map(Duration::as_secs_f64));
        row!(report, way, figures.median, figures.range());
        worst = figures.worst.max(worst);
    }
    report.at_most("the longest gap in s", 10.0, worst);
    Ok(())
}

/// Checks each result, and gives the time since its sender's last.
fn gaps(cloud: &Node, sent: u64) -> Result<Vec<Duration>> {
    let (results, mut latest) = (cloud.results("p", "out")?, BTreeMap::new());
    ensure!(results.len() as u64 == sent, "{sent} events have {} results", results.len());
    let mut gaps = Vec::new();
    for result in &results {
        let (count, last) =
            latest.entry(result.event["id"].as_str().context("no id")?).or_insert((0, result.time));
        *count += 1;
        ensure!(result.event["n"] == *count && result.event["seen"] == *count, "{} is wrong", result.event);
        gaps.push(result.time.saturating_sub(std::mem::replace(last, result.time)));
    }
    Ok(gaps)
}

/// Waits for about two seconds' worth of results, and gives how many there are.
fn flows(cloud: &Node) -> Result<u64> {
    let (mut before, mut count) = (None, 0);
    rises_to("results to flow", 1500, || {
        count = cloud.stored_count("p", "out")?;
        Ok(count - *before.get_or_insert(count))
    })?;
    Ok(count)
}

async fn send(client: Client, index: usize, stop: Arc<AtomicBool>) -> u64 {
    let mut sent = 0;
    while !stop.load(Ordering::Relaxed) {
        sent += 1;
        let mut headers = HeaderMap::new();
        headers.insert("Garoa-Seq", sent.to_string());
        let request = || Request::new().headers(headers.clone()).payload(format!(r#"{{"n":{sent}}}"#).into());
        loop {
            tokio::time::sleep(PACE).await;
            let reply = client
                .send_request(format!("garoa.p.in.events.s{index}"), request().timeout(Some(SEND_AGAIN)));
            if reply.await.is_ok_and(|reply| reply.payload.starts_with(br#"{"stream""#)) {
                break;
            }
        }
    }
    sent
}

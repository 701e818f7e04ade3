//! Upgrades and moves under a steady load must leave nothing behind.
//!
//! `GAROA_UPGRADES` are spread over `GAROA_MINUTES`, with a move before every fourth. Without those, 20 go as fast as they can.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use garoa_harness::{megabytes, until};

use super::footprint::Footprint;
use super::{CLOUD, TAXI, explain, judge, setting};
use crate::offload::traffic::Traffic;
use crate::offload::{Named, cloud, fog, taxi};
use crate::with_file;

const UPGRADES_A_MOVE: usize = 4;
/// In each of these, the rule goes round all its hosts, so that their samples are alike.
const HOSTS: [&str; 5] = ["fog", "cloud", "taxi", "cloud", "taxi"];
const ROUND: u64 = (HOSTS.len() * UPGRADES_A_MOVE) as u64;
const MEASURES: [&str; 7] =
    ["memory MB", "streams", "consumers", "processes", "open files", "messages MB", "all files MB"];
/// By how much each may be higher in the last three tenths than in the three before them. The last two have limits.
const SLACK: [f64; 5] = [1.1, 1.0, 1.0, 1.0, 1.05];
/// Releases are pruned only up to the oldest that a checkpoint needs, and those are five seconds apart.
const UNPRUNED: Duration = Duration::from_secs(15);

type Sample = [f64; MEASURES.len()];

fn measure(node: &Named) -> Result<Sample> {
    let (pids, account) = (node.pids(), node.block_on(node.jetstream().query_account())?);
    let files = |pid| std::fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count);
    let counts = [account.streams, account.consumers, pids.len(), pids.iter().map(files).sum()];
    let [streams, consumers, processes, files] = counts.map(|it| it as f64);
    let disk = Footprint::of(node)?;
    let [held, disk] = disk.totals().map(|it| it as f64 / 1e6);
    Ok([megabytes(&pids), streams, consumers, processes, files, held, disk])
}

/// The broker compacts its files every two minutes, which is longer than one wait.
fn files_keep_their_limits(node: &Named, unpruned: u64) -> Result<()> {
    let wait = || {
        until("the files to be within their limits", || Footprint::of(node)?.check(unpruned).map(|()| true))
    };
    wait().or_else(|_| wait())
}

/// Of all nodes together.
fn sample(nodes: &[Named]) -> Result<Sample> {
    let all = nodes.iter().map(measure).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| all.iter().map(|it| it[index]).sum()))
}

/// The first measure that has not levelled off. The least of each stretch counts, since files and heaps come in waves.
fn still_rising(samples: &[Sample]) -> Option<&'static str> {
    let least =
        |stretch: &[Sample], index: usize| stretch.iter().map(|it| it[index]).fold(f64::MAX, f64::min);
    let rises = |index: &usize| least(&samples[7..], *index) > least(&samples[4..7], *index) * SLACK[*index];
    (0..SLACK.len()).find(rises).map(|index| MEASURES[index])
}

#[test]
fn a_leak_shows() {
    let samples = |leak: f64| {
        Vec::from_iter((0..10).map(|it| [99.0, 20.0 + leak * f64::from(it), 9.0, 9.0, 9.0, 9.0, 9.0]))
    };
    assert_eq!((still_rising(&samples(0.0)), still_rising(&samples(0.1))), (None, Some("streams")));
}

#[test]
#[ignore = "is long"]
fn upgrades_and_moves_leave_nothing_behind() -> Result<()> {
    let time = Duration::from_secs(60 * setting("GAROA_MINUTES", 0)?);
    let rounds = (setting("GAROA_UPGRADES", ROUND)? / ROUND).max(1);
    let pipeline = |it| super::pipeline(it, "{ size = '1MB' }");
    let cloud = cloud()?;
    let fog = fog("east", &cloud, "", "")?;
    let taxi = taxi(cloud.url(), &[fog.url()], "", "")?;
    taxi.links_to("east")?;
    with_file(&cloud, "deploy", &pipeline(1))?;
    let (nodes, began) = ([cloud, fog, taxi], Instant::now());
    nodes[..TAXI].iter().try_for_each(|node| crate::starting::spares(node).map(drop))?;
    let (traffic, first) = (Traffic::start(&nodes[TAXI]), sample(&nodes)?);

    println!("| upgrades | {} |", MEASURES.join(" | "));
    let (mut revision, mut samples) = (1, Vec::new());
    let (mut recent, mut unpruned) = (Vec::new(), 0);
    for round in 1..=rounds {
        for host in HOSTS {
            nodes[TAXI].move_to(host)?;
            for _ in 0..UPGRADES_A_MOVE {
                revision += 1;
                with_file(&nodes[CLOUD], "upgrade", &pipeline(revision))?;
                recent.retain(|at: &Instant| at.elapsed() < UNPRUNED);
                recent.push(Instant::now());
                unpruned = unpruned.max(recent.len() as u64);
                let due = time * (revision as u32 - 1) / (rounds * ROUND) as u32;
                std::thread::sleep(due.saturating_sub(began.elapsed()));
            }
        }
        if round * 10 / rounds == (round - 1) * 10 / rounds {
            continue;
        }
        // A reader's consumer outlives it by some seconds.
        until("streams, consumers and processes to be as few as at first", || {
            let now = sample(&nodes)?;
            ensure!(
                (1..4).all(|index| now[index] <= first[index]),
                "{now:?}, {first:?}\n{}",
                explain(&nodes)
            );
            Ok(true)
        })?;
        nodes.iter().try_for_each(|node| files_keep_their_limits(node, unpruned))?;
        let now = sample(&nodes)?;
        println!("| {} | {} |", revision - 1, now.map(|it| format!("{it:.1}")).join(" | "));
        samples.push(now);
    }
    judge(&nodes, traffic, revision)?;
    let rising = (samples.len() == 10).then(|| still_rising(&samples)).flatten();
    ensure!(rising.is_none(), "{rising:?} has not levelled off");
    Ok(())
}

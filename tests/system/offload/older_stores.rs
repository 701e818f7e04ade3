//! Nodes that come back with older files, or as two copies. New events must count, and once.

use anyhow::{Context, Result, ensure};
use garoa_harness::{Node, Signal, until};
use serde_json::json;

use super::{IS_UNGUARDED, Named, cloud, fog, taxi};
use crate::forks::{Pick, go_back, send_all, until_checkpointed};
use crate::{numbers, publish, with_file};

/// Events go up by the fog, and limits down to the device.
pub const BOTH_WAYS: &str = "name = 'p'
source.events = { schema = 'n long', on = 'device' }
source.limits = { schema = 'n long', on = 'cloud' }
operator.mid = { from = ['events'], on = 'fog', epl = 'select n from events' }
sink.out.from = ['mid']
sink.heard = { from = ['limits'], on = 'device' }";

/// From the cloud down.
pub fn layers() -> Result<[Named; 3]> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    taxi.links_to("east")?;
    with_file(&cloud, "deploy", BOTH_WAYS)?;
    taxi.gets_pipeline().map(|()| [cloud, east, taxi])
}

/// Sends these numbers both ways, and sees each arrive once and in order.
pub fn exchange(cloud: &Node, taxi: &Node, numbers: std::ops::Range<u64>) -> Result<()> {
    send_all(taxi, numbers.clone())?;
    for n in numbers.clone() {
        ensure!(publish(cloud, "garoa.p.in.limits", &[], json!({ "n": n }).to_string())?["error"].is_null());
    }
    for (node, sink) in [(cloud, "out"), (taxi, "heard")] {
        let stored = || {
            let all = node.results("p", sink)?.into_iter().filter_map(|it| it.event["n"].as_u64());
            anyhow::Ok(Vec::from_iter(all.filter(|n| numbers.contains(n))))
        };
        until(sink, || Ok(stored()?.contains(&(numbers.end - 1))))
            .with_context(|| cloud.garoa(&["status"]).unwrap_or_default())?;
        assert_eq!(stored()?, Vec::from_iter(numbers.clone()), "in {sink}");
    }
    Ok(())
}

fn any_files_go_back(which: usize) -> Result<()> {
    // Then no gate holds other nodes' batches up while a node starts.
    IS_UNGUARDED.set(true);
    let picks: [Pick; 4] = [
        |_| true,
        |name| name.contains(":log:") || name.contains(":in:"),
        |name| name.ends_with(":checkpoints"),
        |name| !name.ends_with(":checkpoints") && !name.contains(":log:"),
    ];
    let mut nodes = layers()?;
    for (round, pick) in (0..).zip(picks) {
        let (first, (before, rest)) = (round * 100, nodes.split_at_mut(which));
        let (node, after) = rest.split_first_mut().context("no such node")?;
        go_back(node, pick, |node| {
            let cloud = before.first().map_or(node, |it| it);
            exchange(cloud, after.last().map_or(node, |it| it), first..first + 10)?;
            until_checkpointed(node)
        })?;
        let [cloud, _, taxi] = &nodes;
        exchange(cloud, taxi, first + 20..first + 50).with_context(|| format!("round {round}"))?;
        // A fog that only loses its bucket loses nothing.
        if which != 1 || round < 3 {
            until("the report", || Ok(cloud.garoa(&["status"])?.contains("storage was lost")))?;
        }
        until("no problems", || {
            cloud.garoa(&["acknowledge", "p"])?;
            Ok(cloud.status("p")?["problems"] == json!([]))
        })?;
    }
    Ok(())
}

#[test]
fn any_files_of_the_cloud_go_back() -> Result<()> {
    any_files_go_back(0)
}

#[test]
fn any_files_of_a_fog_go_back() -> Result<()> {
    any_files_go_back(1)
}

#[test]
fn any_files_of_a_device_go_back() -> Result<()> {
    any_files_go_back(2)
}

#[test]
fn a_second_copy_of_a_device_is_refused_and_delivers_once_it_is_alone() -> Result<()> {
    let cloud = cloud()?;
    let mut first = taxi(cloud.url(), &[], "", "")?;
    with_file(&cloud, "deploy", &crate::intake::PLAIN.replace("'n long'", "'n long', on = 'device'"))?;
    first.gets_pipeline()?;
    send_all(&first, [1])?;
    first.stop(Signal::TERM)?;
    let mut second = taxi(cloud.url(), &[], "", "")?;
    second.stop(Signal::TERM)?;
    std::fs::remove_dir_all(second.streams_folder())?;
    crate::output(
        std::process::Command::new("cp").arg("-a").args([first.streams_folder(), second.streams_folder()]),
    )?;

    first.start_again()?;
    first.links_to("cloud")?;
    cloud.sees("taxi", true)?;
    second.start_again()?;
    until("both refusals", || {
        let problems = second.own()?["problems"].to_string();
        Ok(["is linked", "is present"]
            .iter()
            .all(|it| problems.contains(&format!("another node called `taxi` {it}"))))
    })?;
    send_all(&second, 11..=13)?;
    send_all(&first, 2..=4)?;
    assert_eq!(numbers(&cloud, 4)?, [1, 2, 3, 4]);
    assert!(cloud.garoa(&["status"])?.contains("taxi: a second node has its name"));
    assert_eq!(
        (first.own()?["upstream"].clone(), second.own()?["upstream"].clone()),
        ("cloud".into(), "".into())
    );

    // Each goes on with what it took while the other had the link.
    first.stop(Signal::KILL)?;
    assert_eq!(numbers(&cloud, 7)?, [1, 2, 3, 4, 11, 12, 13]);
    first.start_again()?;
    first.gets_pipeline()?;
    send_all(&first, [5])?;
    second.stop(Signal::KILL)?;
    assert_eq!(numbers(&cloud, 8)?, [1, 2, 3, 4, 11, 12, 13, 5]);
    Ok(())
}

//! Real power cuts under load, amid upgrades and moves, with each node's whole directory on a disk of its own.
//!
//! `GAROA_CUTS` says how many each test makes. `GAROA_SEED` chooses them, though their timing is never quite the same.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use garoa_harness::{Disk, MEMBERS, Node, until};

use super::{CLOUD, TAXI, explain, judge, pipeline, setting};
use crate::load::{Load, flows, stores_more};
use crate::offload::traffic::Traffic;
use crate::offload::{PROGRAM, cloud, fog, taxi};
use crate::pipelines::{chain, chain_trails};
use crate::{Running, with_file};

struct Grid {
    rng: Rng,
    /// One for each node, in order.
    disks: Vec<Disk>,
    /// The newest that has been asked for.
    revision: usize,
}

impl Grid {
    fn under<'a>(nodes: impl IntoIterator<Item = &'a mut Node>) -> Result<Grid> {
        let disks = nodes.into_iter().map(|node| Disk::under(node, "", 1000)).collect::<Result<_>>()?;
        Ok(Grid { rng: Rng::with_seed(setting("GAROA_SEED", 1)?), disks, revision: 1 })
    }

    /// Begins an upgrade, or something else, and gives it a random while to get on.
    fn change(&mut self, cloud: &Node, pipeline: fn(usize) -> String, other: &[&str]) -> Result<Running> {
        let mut command = cloud.command(other);
        if other.is_empty() || self.rng.bool() {
            self.revision += 1;
            std::fs::write(cloud.folder().join("next.toml"), pipeline(self.revision))?;
            command = cloud.command(&["upgrade", "next.toml"]);
        }
        let running = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        // A few last until a checkpoint is due.
        let longest = *self.rng.choice(&[50, 150, 300, 300, 600, 6000]).context("no time")?;
        std::thread::sleep(Duration::from_millis(self.rng.u64(..longest)));
        Ok(running)
    }

    fn cut<'a>(
        &mut self,
        nodes: impl IntoIterator<Item = &'a mut Node>,
        is_cut: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let nodes = nodes.into_iter().zip(&self.disks).enumerate().filter(|(index, _)| is_cut(*index));
        let mut nodes = Vec::from_iter(nodes.map(|(_, pair)| pair));
        // A card that fails leaves its node running.
        let outlives = Duration::from_millis(*self.rng.choice(&[0, 0, 0, 50, 300, 1500]).context("no time")?);
        Disk::cut_power(nodes.iter_mut().map(|(node, disk)| (&mut **node, *disk)).collect(), outlives)?;
        Node::start_together(nodes.into_iter().map(|(node, _)| node))
    }
}

#[test]
#[ignore = "needs root, for disks that lose power"]
fn a_device_a_fog_and_the_cloud_lose_power() -> Result<()> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    let mut nodes = [cloud, east, taxi];
    let mut grid = Grid::under(nodes.iter_mut().map(|it| &mut it.0))?;
    nodes[TAXI].links_to("east")?;
    with_file(&nodes[CLOUD], "deploy", &pipeline(1, "{}"))?;
    let traffic = Traffic::start(&nodes[TAXI]);
    traffic.surge();
    // Each alone, and then all three.
    for victim in (0..4).cycle().take(setting("GAROA_CUTS", 4)? as usize) {
        stores_more(&nodes[CLOUD], 20).with_context(|| explain(&nodes))?;
        let to = grid.rng.choice(["taxi", "fog", "cloud"]).context("nowhere")?;
        let _change =
            grid.change(&nodes[CLOUD], |it| pipeline(it, "{}"), &["move", "taxi", "p", "tally", "--to", to])?;
        grid.cut(nodes.iter_mut().map(|it| &mut it.0), |index| victim == index || victim == 3)?;
    }
    judge(&nodes, traffic, grid.revision)
}

/// Here the cloud's own intake has the senders.
fn a_cloud_loses_power(mut nodes: Vec<Node>, cuts: u64) -> Result<()> {
    let mut grid = Grid::under(&mut nodes)?;
    with_file(&nodes[0], "deploy", &chain(1))?;
    let load = Load::start(&nodes[0])?;
    for cut in 0..setting("GAROA_CUTS", cuts)? {
        let drain = ["drain", MEMBERS[1], "--undo"];
        let other = if nodes.len() > 1 { &drain[..2 + cut as usize % 2] } else { &[] };
        let change = grid.change(&nodes[0], chain, other)?;
        grid.cut(&mut nodes, |_| true)?;
        drop(change);
        flows(&nodes[0]).with_context(|| nodes[0].garoa(&["status"]).unwrap_or_default())?;
    }
    let last = grid.revision + 1;
    until("the last upgrade", || with_file(&nodes[0], "upgrade", &chain(last)).map(|_| true))?;
    crate::ledger::judge(&nodes[0], load, chain_trails, last).map(drop)
}

#[test]
#[ignore = "needs root, for disks that lose power"]
fn a_cloud_of_one_loses_power() -> Result<()> {
    a_cloud_loses_power(vec![Node::start(PROGRAM.with_borrow(Clone::clone))?], 3)
}

#[test]
#[ignore = "needs root, for disks that lose power"]
fn all_three_members_lose_power_at_once() -> Result<()> {
    a_cloud_loses_power(Node::members(PROGRAM.with_borrow(Clone::clone), None, "")?, 2)
}

//! Random faults on all three layers, two at a time, amid upgrades and moves. The ledger judges what the cloud stores.
//!
//! `GAROA_FAULTS` says how many. `GAROA_SEED` chooses them, though their timing is never quite the same.

use std::collections::{BTreeMap, VecDeque};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use garoa_harness::{Disk, Link, Process, Signal, until};

use super::{CLOUD, TAXI, explain, judge, setting};
use crate::load::stores_more;
use crate::offload::traffic::Traffic;
use crate::offload::{Named, cloud, start, taxi};
use crate::with_file;

/// After this many faults, all are mended and results must flow.
const ROUND: usize = 10;
/// Each checkpoint has been replaced by then. It survives one damaged part, and not two.
const HEALED: Duration = Duration::from_secs(10);

fn pipeline(revision: usize) -> String {
    super::pipeline(revision, "{}")
}

/// What has to be done to end a fault.
enum Mend {
    Nothing,
    Start(usize),
    Continue(Vec<Process>),
    Open(usize),
    Free(usize),
}

struct Chaos {
    rng: Rng,
    /// Before the nodes, whose folders cannot be deleted with these in them.
    disks: Vec<Disk>,
    nodes: [Named; 3],
    /// From the fog to the cloud, and from the taxi to each of them.
    links: [Link; 3],
    faults: VecDeque<Mend>,
    commands: Vec<Child>,
    revision: usize,
    damaged: Instant,
    counts: BTreeMap<&'static str, u32>,
}

impl Chaos {
    fn new(seed: u64) -> Result<Chaos> {
        let mut cloud = cloud()?;
        let mut disks = vec![Disk::under(&mut cloud, "store", 600)?];
        let (fog_to_cloud, to_cloud) = (Link::to(&cloud)?, Link::to(&cloud)?);
        let mut fog = start("east", "fog", &format!("cloud = {:?}", fog_to_cloud.url()), "")?;
        disks.push(Disk::under(&mut fog, "store", 300)?);
        let to_fog = Link::to(&fog)?;
        let mut taxi = taxi(to_cloud.url(), &[to_fog.url()], "", "")?;
        disks.push(Disk::under(&mut taxi, "store", 300)?);
        taxi.links_to("east")?;
        with_file(&cloud, "deploy", &pipeline(1))?;
        let (rng, (faults, commands, counts)) = (Rng::with_seed(seed), Default::default());
        let (nodes, links) = ([cloud, fog, taxi], [fog_to_cloud, to_fog, to_cloud]);
        Ok(Chaos { rng, disks, nodes, links, faults, commands, revision: 1, damaged: Instant::now(), counts })
    }

    fn strike(&mut self) -> Result<()> {
        let which = self.rng.usize(..3);
        let damages = self.faults.is_empty() && self.damaged.elapsed() > HEALED;
        if damages {
            self.damaged = Instant::now();
        }
        let is_busy = |it: &Mend| matches!(it, Mend::Start(own) | Mend::Free(own) if *own == which);
        let is_free = !self.faults.iter().any(is_busy);
        let (node, link) = (&mut self.nodes[which], &self.links[which]);
        let process = Vec::from_iter(self.rng.choice(node.processes()));
        let signal = |processes: &[Process], signal| processes.iter().for_each(|it| it.signal(signal));
        let (name, mend) = match self.rng.u8(..18) {
            0..9 if damages => {
                node.stop(Signal::KILL)?;
                node.tear_store()?;
                node.cut_short("p:checkpoints", self.rng.u64(1..30))?;
                ("a store is truncated", Mend::Start(which))
            }
            _ if damages => {
                until("the broker", || node.corrupt("p:checkpoints", ".head").map(|_| true))?;
                let operators = node.processes().into_iter().filter(|it| it.command.starts_with("operator"));
                signal(&Vec::from_iter(operators), Signal::KILL);
                ("checkpoints are corrupt", Mend::Nothing)
            }
            0 | 1 if is_free => ("a node is killed", node.stop(Signal::KILL).map(|()| Mend::Start(which))?),
            2 if is_free => ("a disk is full", self.disks[which].fill().map(|()| Mend::Free(which))?),
            16 | 17 if is_free => {
                Disk::cut_power(
                    vec![(node, &self.disks[which])],
                    Duration::from_millis(self.rng.u64(..100)),
                )?;
                ("the power is cut", Mend::Start(which))
            }
            3 | 4 if is_free => {
                signal(&[node.process("broker.conf")?], Signal::KILL);
                ("a broker is killed", Mend::Nothing)
            }
            5 if is_free => {
                let all = [node.processes(), vec![Process::of(node.pid())]].concat();
                signal(&all, Signal::STOP);
                ("a node is frozen", Mend::Continue(all))
            }
            6 | 7 => {
                signal(&process, Signal::STOP);
                ("a process is frozen", Mend::Continue(process))
            }
            8 => {
                link.close();
                ("a link is cut", Mend::Open(which))
            }
            9 | 10 => {
                link.black_hole();
                ("a link is black-holed", Mend::Open(which))
            }
            11 => {
                link.slow();
                ("a link is slow", Mend::Open(which))
            }
            _ => {
                signal(&process, Signal::KILL);
                ("a process is killed", Mend::Nothing)
            }
        };
        println!("{name}: {which}");
        *self.counts.entry(name).or_default() += 1;
        self.faults.push_back(mend);
        Ok(())
    }

    fn mend(&mut self, keep: usize) -> Result<()> {
        while self.faults.len() > keep {
            match self.faults.pop_front().context("no fault")? {
                Mend::Nothing => {}
                Mend::Start(which) => self.nodes[which].start_again()?,
                Mend::Continue(processes) => processes.iter().for_each(|it| it.signal(Signal::CONT)),
                Mend::Open(which) => self.links[which].open(),
                Mend::Free(which) => self.disks[which].free()?,
            }
        }
        Ok(())
    }

    /// Begins an upgrade or a move, which a fault may then break off.
    fn change(&mut self) -> Result<()> {
        self.commands.retain_mut(|it| it.try_wait().is_ok_and(|it| it.is_none()));
        let (cloud, file) = (&self.nodes[CLOUD], format!("{}.toml", self.revision + 1));
        let mut command = match self.rng.u8(..6) {
            _ if self.commands.len() > 1 => return Ok(()),
            0 => {
                self.revision += 1;
                std::fs::write(cloud.folder().join(&file), pipeline(self.revision))?;
                // Only one at a time, so that revisions are in the order of releases.
                self.commands.drain(..).try_for_each(|mut it| it.kill().and(it.wait()).map(drop))?;
                cloud.command(&["upgrade", &file])
            }
            1 => {
                let to = self.rng.choice(["taxi", "fog", "cloud"]).context("nowhere")?;
                self.nodes[TAXI].command(&["move", "taxi", "p", "tally", "--to", to])
            }
            _ => return Ok(()),
        };
        self.commands.push(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        Ok(())
    }
}

#[test]
#[ignore = "needs root, for disks that can fill up or lose power"]
fn the_promises_hold_through_random_faults() -> Result<()> {
    let mut chaos = Chaos::new(setting("GAROA_SEED", 1)?)?;
    let traffic = Traffic::start(&chaos.nodes[TAXI]);
    for fault in 1..=setting("GAROA_FAULTS", 20)? as usize {
        chaos.change()?;
        chaos.strike()?;
        // This is how long the fault lasts. A few outlast the time that it takes to notice a dead link.
        let longest = if chaos.rng.u8(..10) == 0 { 6000 } else { 600 };
        std::thread::sleep(Duration::from_millis(chaos.rng.u64(..longest)));
        chaos.mend(usize::from(fault % ROUND > 0))?;
        if fault % ROUND == 0 {
            stores_more(&chaos.nodes[CLOUD], 20).with_context(|| explain(&chaos.nodes))?;
        }
    }
    chaos.mend(0)?;
    chaos.commands.drain(..).try_for_each(|mut it| it.kill().and(it.wait()).map(drop))?;

    println!("{:#?}", chaos.counts);
    judge(&chaos.nodes, traffic, chaos.revision)
}

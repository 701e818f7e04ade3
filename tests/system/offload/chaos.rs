//! Random faults on all three layers, two at a time, amid upgrades and moves. The ledger judges what the cloud stores.
//!
//! `GAROA_FAULTS` says how many. `GAROA_SEED` chooses them, though their timing is never quite the same.

use std::collections::{BTreeMap, VecDeque};
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use garoa_harness::{Disk, Link, Process, Signal, rises_to, until};
use serde_json::json;

use super::traffic::Traffic;
use super::{Named, cloud, start, taxi, with_file};
use crate::ledger::{check, check_counts};

const CLOUD: usize = 0;
const TAXI: usize = 2;
/// After this many faults, all are mended and results must flow.
const ROUND: usize = 10;

fn pipeline(revision: usize) -> String {
    let stage = |name: &str, from: &str, on: &str| {
        let epl = format!("select id, n, seen, trail || '{name}{revision} ' as trail from {from}");
        format!("operator.{name} = {{ from = ['{from}'], key = 'id', on = '{on}', epl = \"{epl}\" }}\n")
    };
    // Its window is resized in each revision, so each inherits the state of the one before.
    let tally =
        format!("select id, n, count(*) as seen, '' as trail from events#length({})", 10_000_000 + revision);
    let head = format!(
        "name = 'p'\nsource.events = {{ schema = 'id string, n long', sender = 'id' }}\nsink.out.from = ['top']\n\
         operator.tally = {{ from = ['events'], key = 'id', on = 'device', epl = \"{tally}\" }}\n"
    );
    head + &stage("low", "tally", "device") + &stage("mid", "low", "fog") + &stage("top", "mid", "cloud")
}

fn trails(revision: usize) -> Vec<String> {
    vec![format!("low{revision} mid{revision} top{revision} ")]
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
    counts: BTreeMap<&'static str, u32>,
}

impl Chaos {
    fn new(seed: u64) -> Result<Chaos> {
        let mut cloud = cloud()?;
        let mut disks = vec![Disk::under(&mut cloud, 600)?];
        let (fog_to_cloud, to_cloud) = (Link::to(&cloud)?, Link::to(&cloud)?);
        let mut fog = start("east", "fog", &format!("cloud = {:?}", fog_to_cloud.url()), "")?;
        disks.push(Disk::under(&mut fog, 300)?);
        let to_fog = Link::to(&fog)?;
        let mut taxi = taxi(to_cloud.url(), &[to_fog.url()], "", "")?;
        disks.push(Disk::under(&mut taxi, 300)?);
        taxi.links_to("east")?;
        with_file(&cloud, "deploy", &pipeline(1))?;
        let (rng, (faults, commands, counts)) = (Rng::with_seed(seed), Default::default());
        let (nodes, links) = ([cloud, fog, taxi], [fog_to_cloud, to_fog, to_cloud]);
        Ok(Chaos { rng, disks, nodes, links, faults, commands, revision: 1, counts })
    }

    fn strike(&mut self) -> Result<()> {
        let which = self.rng.usize(..3);
        let is_busy = |it: &Mend| matches!(it, Mend::Start(own) | Mend::Free(own) if *own == which);
        let is_free = !self.faults.iter().any(is_busy);
        let (node, link) = (&mut self.nodes[which], &self.links[which]);
        let process = Vec::from_iter(self.rng.choice(node.processes()));
        let signal = |processes: &[Process], signal| processes.iter().for_each(|it| it.signal(signal));
        let (name, mend) = match self.rng.u8(..16) {
            0 | 1 if is_free => ("a node is killed", node.stop(Signal::KILL).map(|()| Mend::Start(which))?),
            2 if is_free => ("a disk is full", self.disks[which].fill().map(|()| Mend::Free(which))?),
            3 | 4 if is_free => {
                signal(&[node.process("broker.conf")?], Signal::KILL);
                ("a broker is killed", Mend::Nothing)
            }
            5 if is_free => {
                let all =
                    [node.processes(), vec![Process { pid: node.pid(), command: String::new() }]].concat();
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

    fn explain(&self) -> String {
        self.nodes.iter().map(|it| it.garoa(&["status"]).unwrap_or_else(|error| error.to_string())).collect()
    }
}

fn setting(name: &str, usual: u64) -> Result<u64> {
    std::env::var(name).map_or(Ok(usual), |it| it.parse().with_context(|| format!("{name} is not a number")))
}

#[test]
#[ignore = "needs root, for disks that can fill up"]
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
            let (cloud, mut before) = (&chaos.nodes[CLOUD], None);
            let more = || cloud.stored_count("p", "out").map(|now| now - *before.get_or_insert(now));
            rises_to("results to flow", 20, more).with_context(|| chaos.explain())?;
        }
    }
    chaos.mend(0)?;
    chaos.commands.drain(..).try_for_each(|mut it| it.kill().and(it.wait()).map(drop))?;

    let (sent, cloud) = (traffic.stop(&chaos.nodes[TAXI])?, &chaos.nodes[CLOUD]);
    let is_settled = || Ok(cloud.is_idle("p")? && cloud.status("p")?["problems"] == json!([]));
    rises_to("the results", sent.total(), || cloud.stored_count("p", "out"))
        .and_then(|()| until("it to settle", is_settled))
        .with_context(|| chaos.explain())?;
    let events = Vec::from_iter(cloud.results("p", "out")?.into_iter().map(|it| it.event));
    let revisions = check(&sent.0, &events, trails, chaos.revision)?;
    ensure!(cloud.dead_letters("p")?.is_empty(), "events were set aside");
    check_counts(&cloud.status("p")?)?;
    let moves = chaos.nodes[TAXI].journal("moved")?.len();
    println!("{} events, {} revisions, {moves} moves, {:#?}", sent.total(), revisions.len(), chaos.counts);
    Ok(())
}

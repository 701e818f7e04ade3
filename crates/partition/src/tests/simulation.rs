//! Random graphs go through random upgrades, moves and faults, and must keep the promises and then settle.
//!
//! `GAROA_SEEDS=7..8` runs one seed again, exactly as it went.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use garoa_plan::{CLOUD, Layer};
use serde_json::Value;

use super::graph::{Graph, SOURCES};
use super::world::World;
use crate::Safeguard;

const FOGS: [&str; 2] = ["fog-a", "fog-b"];
/// One seed in this many has devices and fogs, which takes ten times as long.
const LAYERED: u64 = 7;
/// One in this many has more upgrades than can be live at once.
const RESTLESS: u64 = 11;

thread_local! {
    pub(crate) static REMOVED: Cell<Option<Safeguard>> = const { Cell::new(None) };
}

struct Run {
    world: World,
    /// By release. One that is abandoned is replaced.
    graphs: BTreeMap<u32, Graph>,
    /// The nodes that have sources.
    senders: Vec<String>,
    /// For each id, its source and the release that each of its acknowledged events entered under.
    sent: BTreeMap<String, (&'static str, Vec<u32>)>,
    /// A handover may reorder what these send.
    roaming: BTreeSet<String>,
    malformed: usize,
}

impl Run {
    fn new(seed: u64) -> Run {
        let is_layered = seed.is_multiple_of(LAYERED);
        let graph =
            Graph::new(&mut Rng::with_seed(seed), if is_layered { Layer::Device } else { Layer::Cloud });
        let room = Some(Rng::with_seed(seed).u64(3..12)).filter(|_| seed.is_multiple_of(3));
        let mut world = World::with_room(seed, &graph.text(), room);
        let mut senders = vec![CLOUD.to_owned()];
        if is_layered {
            senders = vec!["d0".to_owned(), "d1".to_owned()];
            FOGS.iter().for_each(|fog| world.join(fog, Layer::Fog, None));
            senders.iter().zip(FOGS).for_each(|(device, fog)| world.join(device, Layer::Device, Some(fog)));
        }
        world.fault_odds = 6;
        let (sent, roaming) = Default::default();
        Run { world, graphs: [(1, graph)].into(), senders, sent, roaming, malformed: 0 }
    }

    fn is_layered(&self) -> bool {
        self.world.nodes.len() > 1
    }

    fn act(&mut self, may_roam: bool, is_restless: bool) {
        let (is_layered, world) = (self.is_layered(), &mut self.world);
        let (node, source) =
            (world.rng.choice(&self.senders).unwrap().clone(), SOURCES[world.rng.usize(..2)]);
        let fog = FOGS[world.rng.usize(..2)];
        let any = if world.rng.bool() { &node } else { fog };
        match if is_restless && world.rng.u8(..4) == 0 { 0 } else { world.rng.u8(..30) } {
            0..4 => {
                let mut graph = self.graphs[&world.nodes[CLOUD].release().number].clone();
                graph.mutate(&mut world.rng);
                self.graphs.extend(world.begin_upgrade(&graph.text()).map(|release| (release, graph)));
            }
            4 => self.malformed += usize::from(world.try_publish(&node, source, "{".into()).is_some()),
            5 | 6 if is_layered => world.nodes.get_mut(any).unwrap().is_online = world.rng.u8(..3) > 0,
            7..10 if is_layered => world.move_any(any),
            10 if is_layered => {
                let is_drained = world.rng.u8(..3) == 0;
                world.drain(fog, is_drained);
            }
            11 if is_layered && may_roam => {
                world.hand_over(&node, fog);
                self.roaming.insert(node);
            }
            12 if is_layered && self.senders.len() < 3 => {
                self.senders.push("late".to_owned());
                world.join("late", Layer::Device, Some(fog));
            }
            // For a fog, it is as if its manager alone were cut off.
            13 if is_layered => world.nodes.get_mut(any).unwrap().is_pinned = world.rng.bool(),
            _ => {
                let id = format!("{node}/{source}/{}", world.rng.u8(..if is_layered { 1 } else { 3 }));
                let (_, releases) = self.sent.entry(id.clone()).or_insert((source, Vec::new()));
                let event = format!(r#"{{"id":"{id}","n":{}}}"#, releases.len() + 1);
                releases.extend(world.try_publish(&node, source, event));
            }
        }
    }

    /// Names the first promise that is broken.
    fn judge(&self) -> Result<(), String> {
        let stored = |name| self.world.stored.get(name).into_iter().flatten();
        let mut results = BTreeMap::<String, Vec<Value>>::new();
        for written in stored("out") {
            let event: Value = serde_json::from_slice(&written.payload).unwrap();
            results.entry(event["id"].as_str().unwrap().to_owned()).or_default().push(event);
        }
        for (id, (source, releases)) in &self.sent {
            self.judge_one(id, source, releases, &results.remove(id).unwrap_or_default())
                .map_err(|broken| format!("{broken} of {id}"))?;
        }
        let mut backlogs = self.world.nodes.keys().flat_map(|node| self.world.backlog(node));
        match stored("_dead").count() {
            letters if letters != self.malformed => {
                Err(format!("{letters} dead letters for {}", self.malformed))
            }
            _ if backlogs.any(|it| !it.items.is_empty()) => {
                Err("a backlog, though nobody was written off".into())
            }
            _ if self.world.counts().any(|it| it.storage_losses > 0) => Err("a false loss of storage".into()),
            _ => self.world.leftovers().map_or(Ok(()), |left| Err(format!("left over: {left}"))),
        }
    }

    fn judge_one(&self, id: &str, source: &str, releases: &[u32], results: &[Value]) -> Result<(), String> {
        let (mut latest, mut newest, mut trails) = (BTreeMap::new(), 0, vec![Vec::new(); releases.len()]);
        let may_reorder = self.roaming.iter().any(|node| id.starts_with(node));
        for event in results {
            let (n, trail) = (event["n"].as_u64().unwrap() as usize, event["trail"].as_str().unwrap());
            let before = latest.insert(trail, n);
            // Across a link, an event may go on under a later release than it entered under.
            let is_overtaken =
                std::mem::replace(&mut newest, releases[n - 1]) > releases[n - 1] && !self.is_layered();
            if event["seen"] != n {
                return Err(format!("forgotten or counted twice: event {n}"));
            } else if before == Some(n) {
                return Err(format!("repeated: event {n}"));
            } else if is_overtaken || (before > Some(n) && !may_reorder) {
                return Err(format!("out of order: event {n}"));
            }
            trails[n - 1].push(trail);
        }
        for (n, (mut trails, release)) in (1..).zip(trails.into_iter().zip(releases)) {
            trails.sort();
            let last = if self.is_layered() { self.world.nodes[CLOUD].release().number } else { *release };
            if !self.graphs.range(release..=&last).any(|(_, graph)| graph.trails(source) == trails) {
                let due = Vec::from_iter(
                    self.graphs.range(release..).map(|(number, it)| (number, it.trails(source))),
                );
                return Err(format!("lost or mixed: {trails:?}, where releases give {due:?}, for event {n}"));
            }
        }
        Ok(())
    }
}

/// Gives the run, so that a caller can see what it has covered.
fn simulate(seed: u64) -> Result<Run, String> {
    let mut run = Run::new(seed);
    let (actions, steps) = if run.is_layered() { (60, 400) } else { (80, 60) };
    for _ in 0..actions {
        run.act(seed % 2 == 1, seed.is_multiple_of(RESTLESS));
        (0..run.world.rng.u16(..steps)).for_each(|_| run.world.step());
        if run.world.counts().any(|it| it.received != it.processed + it.set_aside + it.waiting) {
            return Err("unaccounted for".into());
        }
    }
    run.world.nodes.values_mut().for_each(|node| (node.is_online, node.is_pinned) = (true, false));
    run.world.try_to_settle()?;
    let verdict = run.judge();
    if verdict.is_err() && REMOVED.get().is_none() {
        run.graphs.iter().for_each(|(release, graph)| println!("# release {release}\n{}", graph.text()));
    }
    verdict.map(|()| run)
}

#[test]
fn the_promises_hold() {
    let (seeds, threads) = (super::seeds(40), std::thread::available_parallelism().map_or(1, usize::from));
    let share = |first: usize| {
        let mut covered = [0; 4];
        for seed in seeds.clone().skip(first).step_by(threads) {
            let run = std::panic::catch_unwind(|| simulate(seed)).unwrap_or(Err("it panicked".into()));
            let Run { world, sent, .. } = run.unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
            let events = sent.values().map(|(_, releases)| releases.len() as u32).sum();
            let own = [events, world.nodes[CLOUD].release().number - 1, world.moves, world.refusals];
            covered.iter_mut().zip(own).for_each(|(sum, own)| *sum += u64::from(own));
        }
        covered
    };
    let shares = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        Vec::from_iter(threads.into_iter().map(|it| it.join().expect("every seed passes")))
    });
    let covered: [u64; 4] = std::array::from_fn(|index| shares.iter().map(|it| it[index]).sum());
    let [events, upgrades, moves, refusals] = covered;
    println!(
        "seeds {seeds:?}: {events} events, {upgrades} upgrades, {moves} moves, {refusals} refusals by full logs"
    );
    assert!(seeds.count() < 30 || !covered.contains(&0), "something was never tried");
}

#[test]
fn they_are_broken_without_any_one_safeguard() {
    for (safeguard, broken) in [
        (Safeguard::DroppingCopies, ["repeated", "forgotten"]),
        (Safeguard::WaitingForMarkers, ["lost", "forgotten"]),
        (Safeguard::HoldingBack, ["out of order", "out of order"]),
    ] {
        REMOVED.set(Some(safeguard));
        let mut failures = (0..200).filter(|seed| seed % LAYERED > 0).filter_map(|seed| simulate(seed).err());
        assert!(
            failures.any(|it| broken.iter().any(|words| it.starts_with(words))),
            "{safeguard:?} is not needed"
        );
    }
}

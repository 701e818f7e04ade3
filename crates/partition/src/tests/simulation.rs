//! Random graphs go through random upgrades, moves and faults, and must keep the promises and then settle.
//!
//! `GAROA_SEEDS=7..8` runs one seed again, exactly as it went, and tells what happens.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use garoa_plan::{CLOUD, Layer, MAX_LIVE, Numbers, Phase, Terms};

use super::graph::{Graph, SOURCES};
use super::ledger::Ledger;
use super::world::{Change, Fault, Part, Snapshot, World};
use crate::Safeguard;

const FOGS: [&str; 3] = ["fog-a", "fog-b", "fog-c"];

thread_local! {
    pub(crate) static REMOVED: Cell<Option<Safeguard>> = const { Cell::new(None) };
}

/// What a seed may meet, besides upgrades, crashes, power cuts and lost messages.
#[derive(Clone, Copy, Debug)]
struct Weather {
    /// It has devices and fogs, with moves, canaries and pins. That takes ten times as long.
    is_layered: bool,
    /// One step in this many goes wrong.
    fault_odds: u32,
    has_small_logs: bool,
    has_timers: bool,
    /// It has more upgrades than can be live at once.
    is_restless: bool,
    /// It has so many that old releases are deleted.
    is_long: bool,
    has_handovers: bool,
    has_write_offs: bool,
    has_older_stores: bool,
}

impl Weather {
    fn of(seed: u64) -> Weather {
        let mut rng = Rng::with_seed(!seed);
        let mut one_in = |odds: u8| rng.u8(..odds) == 0;
        Weather {
            is_layered: seed.is_multiple_of(7),
            fault_odds: [6, 12, 24][seed as usize % 3],
            has_small_logs: one_in(3),
            has_timers: one_in(4),
            is_restless: one_in(11),
            is_long: seed % 200 == 28,
            has_handovers: one_in(2),
            has_write_offs: one_in(3),
            has_older_stores: one_in(3) && seed % 200 != 28,
        }
    }
}

struct Run {
    weather: Weather,
    world: World,
    ledger: Ledger,
    /// The nodes that have sources.
    senders: Vec<String>,
    snapshot: Option<(String, Snapshot)>,
    /// The nodes that the cloud takes to be further than they are, since one of the two has gone back.
    misjudged: BTreeSet<String>,
    has_forked: bool,
    /// How often each thing has happened.
    covered: BTreeMap<&'static str, u64>,
}

impl Run {
    fn new(seed: u64, fault: Option<Fault>) -> Run {
        let weather = Weather::of(seed);
        let lowest = if weather.is_layered { Layer::Device } else { Layer::Cloud };
        let graph = Graph::new(&mut Rng::with_seed(seed), lowest, weather.has_timers);
        let room = Some(Rng::with_seed(seed).u64(3..12)).filter(|_| weather.has_small_logs);
        let mut world = World::with_room(seed, &graph.text(), room);
        let mut senders = vec![CLOUD.to_owned()];
        if weather.is_layered {
            senders = vec!["d0".to_owned(), "d1".to_owned()];
            FOGS[..2].iter().for_each(|fog| world.join(fog, Layer::Fog, None));
            senders.iter().zip(FOGS).for_each(|(device, fog)| world.join(device, Layer::Device, Some(fog)));
        }
        (world.fault_odds, world.fault) = (weather.fault_odds, fault);
        let (snapshot, misjudged, has_forked, covered) = Default::default();
        Run { weather, world, ledger: Ledger::new(graph), senders, snapshot, misjudged, has_forked, covered }
    }

    fn act(&mut self) {
        let Weather { is_layered, is_restless, is_long, has_handovers, has_write_offs, .. } = self.weather;
        let world = &mut self.world;
        let (node, source) =
            (world.rng.choice(&self.senders).unwrap().clone(), SOURCES[world.rng.usize(..2)]);
        let fog = FOGS[world.rng.usize(..if world.nodes.contains_key(FOGS[2]) { 3 } else { 2 })];
        let any = if !is_layered || world.rng.bool() { &node } else { fog };
        let or_cloud = if world.rng.bool() { CLOUD } else { any };
        match if (is_restless || is_long) && world.rng.u8(..4) == 0 { 0 } else { world.rng.u8(..40) } {
            0..5 if is_restless => self.hurry_upgrade(&node),
            0..5 => self.upgrade(&node),
            5 => self.ledger.malformed += usize::from(world.try_publish(&node, source, "{".into()).is_some()),
            6 => {
                world.cut_power(or_cloud);
                self.cover("power cuts");
            }
            7 | 8 if self.weather.has_older_stores => self.go_back(or_cloud),
            9 | 10 if self.weather.has_timers => drop(world.try_tick(world.now + 2000)),
            11 | 12 if is_layered => world.nodes.get_mut(any).unwrap().is_online = world.rng.u8(..3) > 0,
            13..16 if is_layered => world.move_any(any),
            16 if is_layered => {
                let is_drained = world.rng.u8(..3) == 0;
                world.drain(fog, is_drained);
            }
            17 if is_layered && has_handovers => {
                world.hand_over(&node, fog);
                self.ledger.roaming.insert(node);
            }
            18 if is_layered && self.senders.len() < 3 => {
                self.senders.push("late".to_owned());
                world.join("late", Layer::Device, Some(fog));
            }
            19 if is_layered && has_handovers && !world.nodes.contains_key(FOGS[2]) => {
                world.join(FOGS[2], Layer::Fog, None);
                world.hand_over(&node, FOGS[2]);
                self.ledger.roaming.insert(node);
            }
            20 if is_layered => world.nodes.get_mut(any).unwrap().can_follow = world.rng.bool(),
            21 if is_layered => {
                let is_pinned = world.rng.bool();
                world.pin(&node, is_pinned);
                self.cover("pins");
            }
            22 | 23 if is_layered && has_write_offs => world.write_off(any),
            _ => self.publish(&node, source),
        }
    }

    fn cover(&mut self, what: &'static str) {
        *self.covered.entry(what).or_default() += 1;
    }

    fn publish(&mut self, node: &str, source: &'static str) {
        self.note_forks();
        let (newest, world) = (self.world.cloud().release().number, &mut self.world);
        self.misjudged.retain(|node| {
            let own = world.nodes[node].rollout();
            (own.release, own.phase) != (newest, Phase::Running) || !world.is_on_record(node)
        });
        let key = world.rng.u8(..if self.weather.is_layered { 1 } else { 3 });
        let is_sure = self.misjudged.iter().all(|it| it != node && !FOGS.contains(&it.as_str()));
        let is_sure = is_sure && (!self.has_forked || world.forked_nodes().is_empty());
        self.ledger.publish(world, (node, source, key), is_sure);
    }

    /// A node that has forked starts afresh, so its counts do too.
    fn note_forks(&mut self) {
        if std::mem::take(&mut self.world.has_salvaged) {
            self.has_forked = true;
            self.ledger.doubt_all();
            self.cover("forks");
        }
    }

    fn upgrade(&mut self, node: &str) {
        let world = &mut self.world;
        if world.changes.len() > 1 && !self.weather.is_restless {
            return;
        }
        let mut graph = self.ledger.graph(world.cloud().release()).clone();
        let is_canary = self.weather.is_layered && world.rng.u8(..4) == 0;
        let has_timeout = self.weather.has_write_offs && world.rng.u8(..4) == 0;
        let terms = Terms {
            canary: BTreeSet::from_iter(is_canary.then(|| node.to_owned())),
            timeout: has_timeout.then_some(Duration::from_millis(300)),
            ..Terms::default()
        };
        match world.rng.u8(..8) {
            0 => return world.ask_for(Change::Back),
            // It takes a canary to the other nodes.
            1 => {}
            _ => graph.mutate(&mut world.rng),
        }
        world.ask_for(Change::To(graph.text(), terms));
        self.ledger.add(graph);
    }

    /// Nobody takes a step but the cloud's manager, so nothing drains meanwhile.
    fn hurry_upgrade(&mut self, node: &str) {
        self.upgrade(node);
        (0..150).for_each(|_| self.world.manage(CLOUD));
        if self.world.cloud().rollout().live().each().count() >= MAX_LIVE as usize {
            self.cover("ten live releases");
        }
    }

    /// The first call takes a snapshot, and the next goes back to it.
    fn go_back(&mut self, node: &str) {
        let world = &mut self.world;
        let Some((node, snapshot)) = self.snapshot.take() else {
            return self.snapshot = Some((node.to_owned(), world.snapshot(node)));
        };
        let part = [Part::Everything, Part::Messages, Part::SomeLogs, Part::Records][world.rng.usize(..4)];
        world.go_back(snapshot, part);
        self.misjudged
            .extend(world.nodes.keys().filter(|it| **it == node || !world.is_on_record(it)).cloned());
        self.misjudged.remove(CLOUD);
        self.ledger.doubt_all();
        self.cover("older stores");
    }

    /// Mends all that is up to people: links, pins, canaries, and nodes that have forked.
    fn settle(&mut self) -> Result<(), String> {
        let world = &mut self.world;
        world.fault_odds = 0;
        world.nodes.values_mut().for_each(|node| (node.is_online, node.can_follow) = (true, true));
        world.try_until(|world| world.changes.is_empty() && world.has_heard_all())?;
        for (node, layer, fog) in world.forked_nodes() {
            self.ledger.doubt_all();
            world.join(&node, layer, fog.as_deref());
        }
        // At ten live releases, it takes the end of the pins to make room for that of the canary.
        for attempt in 0..20 {
            self.senders.iter().for_each(|node| world.pin(node, false));
            let newest = world.cloud().release();
            if newest.stable.is_none() {
                break;
            }
            world.ask_for(if attempt < 10 {
                Change::To(newest.text().text.clone(), Terms::default())
            } else {
                Change::Back
            });
            world.try_until(|world| world.changes.is_empty())?;
        }
        world.try_to_settle()?;
        if world.has_gone_back {
            self.misjudged.clear();
            for node in self.senders.clone() {
                SOURCES.into_iter().for_each(|source| self.publish(&node, source));
            }
        }
        let world = &mut self.world;
        world.try_to_settle()?;
        while self.weather.has_timers && !world.try_tick(world.now + 60_000) {
            world.step();
        }
        world.try_to_settle()
    }
}

/// Gives how often each thing has happened.
fn simulate(seed: u64, fault: Option<Fault>) -> Result<BTreeMap<&'static str, u64>, String> {
    let mut run = Run::new(seed, fault);
    let Weather { is_layered, is_long, .. } = run.weather;
    let (actions, steps) = if is_layered { (60, 600) } else { (80, 100) };
    for action in 1..=actions * if is_long { 8 } else { 1 } {
        run.act();
        (0..run.world.rng.u16(..steps)).for_each(|_| run.world.step());
        if let Some(counts) =
            run.world.counts().find(|it| it.received != it.processed + it.set_aside + it.waiting)
        {
            return Err(format!("unaccounted for: {counts:?}"));
        }
        if is_long && action % 20 == 0 {
            run.settle()?;
            run.world.fault_odds = run.weather.fault_odds;
        }
    }
    let verdict = run.settle().and_then(|()| run.ledger.judge(&run.world));
    let Run { world, ledger, mut covered, weather, .. } = run;
    narrate!("{weather:?}");
    covered.extend([
        ("events", ledger.events()),
        ("alarms", world.stored.get("alarms").map_or(0, Vec::len) as u64),
        ("upgrades", u64::from(world.cloud().release().number.0 - 1)),
        ("canaries", world.planned.iter().filter(|it| it.stable.is_some()).count() as u64),
        ("write-offs", world.written_off.len() as u64),
        ("moves", world.moves.into()),
        ("refusals by full logs", world.refusals.into()),
        ("releases pruned", world.pruned.into()),
        ("releases recovered", world.recoveries.into()),
    ]);
    verdict.map(|()| covered)
}

#[test]
fn the_promises_hold() {
    let (seeds, threads) = (super::seeds(40), std::thread::available_parallelism().map_or(1, usize::from));
    let share = |first: usize| {
        let run = |seed| {
            let run = std::panic::catch_unwind(|| simulate(seed, None)).unwrap_or(Err("it panicked".into()));
            run.map_err(|broken| format!("seed {seed}: {broken}")).inspect_err(|it| println!("{it}"))
        };
        let (mut covered, mut broken) = (BTreeMap::new(), Vec::new());
        for seed in seeds.clone().skip(first).step_by(threads) {
            match run(seed) {
                Ok(own) => {
                    own.into_iter().for_each(|(what, count)| *covered.entry(what).or_insert(0) += count)
                }
                Err(_) => broken.push(seed),
            }
        }
        (covered, broken)
    };
    let (mut covered, mut broken) = (BTreeMap::new(), Vec::new());
    std::thread::scope(|scope| {
        for thread in Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first)))) {
            let (own, mut failed) = thread.join().unwrap();
            own.into_iter().for_each(|(what, count)| *covered.entry(what).or_insert(0) += count);
            broken.append(&mut failed);
        }
    });
    println!("seeds {seeds:?}: {covered:?}");
    assert!(broken.is_empty(), "these seeds fail: {broken:?}");
    let is_tried = |what| covered.get(what).is_some_and(|count| *count > 0);
    let usual = [
        "events",
        "alarms",
        "upgrades",
        "canaries",
        "pins",
        "moves",
        "power cuts",
        "older stores",
        "releases pruned",
        "ten live releases",
    ];
    assert!(seeds.count() < 40 || usual.into_iter().all(is_tried), "something was never tried");
}

#[test]
fn they_hold_in_what_only_one_seed_in_ten_thousand_has() {
    for (seed, story) in [
        (24479, "an outlet loses the marker of a release that it is known to have delivered"),
        (43358, "a second canary leaves out a node that the first is waiting for"),
    ] {
        assert_eq!(simulate(seed, None).err(), None, "{story}");
    }
}

#[test]
fn they_are_broken_without_any_one_safeguard() {
    for (safeguard, broken) in [
        (Safeguard::DroppingCopies, ["repeated", "forgotten"]),
        (Safeguard::WaitingForMarkers, ["lost", "forgotten"]),
        (Safeguard::HoldingBack, ["out of order", "out of order"]),
    ] {
        REMOVED.set(Some(safeguard));
        let seeds = (0..200).filter(|seed| !Weather::of(*seed).is_layered);
        let mut failures = seeds.filter_map(|seed| simulate(seed, None).err());
        assert!(
            failures.any(|it| broken.iter().any(|words| it.starts_with(words))),
            "{safeguard:?} is not needed"
        );
    }
}

/// Each with a seed that shows it, since the first of them takes long to find.
#[test]
fn they_are_broken_by_any_one_known_fault() {
    for (fault, seed) in [
        (Fault::LostReleasesGoUnnoticed, 105),
        (Fault::StreamsAreNotMended, 598),
        (Fault::LostMarkersStayLost, 29),
        (Fault::FogsJoinAtTheNewest, 385),
        (Fault::RollbacksHaveNoRoom, 20),
    ] {
        let may_show = |weather: Weather| match fault {
            Fault::LostReleasesGoUnnoticed => weather.is_layered && weather.has_older_stores,
            Fault::FogsJoinAtTheNewest => weather.is_layered && weather.has_handovers,
            Fault::RollbacksHaveNoRoom => weather.is_restless && !weather.is_layered,
            _ => !weather.is_layered && weather.has_older_stores,
        };
        let mut seeds = (seed..seed + 2000).filter(|seed| may_show(Weather::of(*seed)));
        let broken = seeds.find_map(|seed| Some((seed, simulate(seed, Some(fault)).err()?)));
        let (seed, broken) = broken.unwrap_or_else(|| panic!("{fault:?} does no harm"));
        println!("{fault:?}, seed {seed}: {}", broken.lines().next().unwrap_or_default());
        assert_eq!(simulate(seed, None).err(), None);
    }
}

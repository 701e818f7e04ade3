//! Seeded runs of loads, faults and commands, followed by a steady load.

use fastrand::Rng;

use super::world::{World, version};
use crate::{Input, Layer};

const NODES: [&str; 5] = ["taxi", "bus", "east", "west", "cloud"];
const OPERATORS: [&str; 3] = ["a", "b", "c"];
const LIMITS: [&str; 4] = ["", "", "fog", "device"];

fn disturb(world: &mut World, rng: &mut Rng) {
    let (name, operator) = (NODES[rng.usize(..NODES.len())], OPERATORS[rng.usize(..OPERATORS.len())]);
    match rng.u32(..9) {
        0 => world.node("taxi").rate = 10.0 + 300.0 * rng.f64(),
        1 => world.node(name).other_cpu = rng.f64(),
        2 => world.node(name).delay = (rng.f64() * 1500.0, 0.0),
        3 => world.set_reachable(name, rng.u32(..3) > 0),
        4 => world.node(name).is_mute = rng.u32(..4) == 0,
        5 => world.tell(name, Input::Drain(rng.u32(..4) == 0)),
        6 => {
            let now = world.now;
            let effects = world.node("taxi").placer.move_by_hand(now, &super::world::work(operator), name);
            world.carry_out("taxi", effects.unwrap_or_default());
        }
        7 => world.node(name).lag = rng.u64(..2) * 50,
        _ => {
            let mut versions = world.node("taxi").versions.clone();
            let old = versions.iter_mut().find(|it| it.operator == operator).unwrap();
            *old = version(operator, old.version + 1, LIMITS[rng.usize(..LIMITS.len())]);
            world.assign("taxi", versions);
        }
    }
}

fn check(world: &World, seed: u64) {
    let taxi = &world.nodes["taxi"];
    let status = taxi.placer.status();
    for version in &taxi.versions {
        let hosts = world.hosts(&version.operator);
        let highest = version.highest.parse().unwrap_or(Layer::Cloud);
        assert!(hosts.iter().all(|host| world.nodes[*host].layer() <= highest), "seed {seed}: too high");
        assert!(hosts.len() <= 2, "seed {seed}: copies on {hosts:?}");
        if taxi.settings.engine.is_some() {
            assert!(!hosts.is_empty(), "seed {seed}: nothing runs {}", version.operator);
        } else {
            let taxi_problems = world.nodes["taxi"].placer.problems();
            let is_sought = taxi_problems
                .iter()
                .any(|it| it.cause.contains(&format!("nothing runs p/{}", version.operator)));
            assert!(!hosts.contains(&"taxi") && (!hosts.is_empty() || is_sought), "seed {seed}: {status:?}");
        }
    }
}

#[test]
fn work_always_has_a_place_that_it_may_have_and_settles_under_a_steady_load() {
    let mut moves = 0;
    for seed in 0..15 {
        let mut rng = Rng::with_seed(seed);
        let mut world =
            World::new(|it| it.engine = it.engine.take().filter(|_| it.name != "taxi" || seed % 5 > 0));
        world.add_peer("bus");
        for name in NODES {
            world.node(name).policy("offloading", "max_cpu", 0.8).policy(
                "offloading",
                "max_cep_response_time",
                1000.0,
            );
        }
        for operator in OPERATORS {
            world.deploy("taxi", operator, rng.f64() * 0.5, LIMITS[rng.usize(..LIMITS.len())]);
        }
        for _ in 0..600 {
            if rng.u32(..6) == 0 {
                disturb(&mut world, &mut rng);
                check(&world, seed);
            }
            world.run(1);
            check(&world, seed);
        }

        for name in NODES {
            let node = world.node(name);
            (node.is_mute, node.lag, node.delay) = (false, 0, (0.0, 0.0));
            world.set_reachable(name, true);
        }
        world.run(1800);
        let settled = world.route().len();
        world.run(600);
        check(&world, seed);
        let late = &world.entries("taxi", "moved")[settled..];
        assert!(late.is_empty(), "seed {seed}: {late:#?}");
        moves += settled;
    }
    assert!(moves > 150, "only {moves} moves were tried");
}

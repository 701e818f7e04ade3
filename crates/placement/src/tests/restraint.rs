//! What a node does when nobody will take its work.

use super::world::World;

fn alone(action: &'static str) -> World {
    let mut world = World::new(|it| it.is_hosting = false);
    world.node("taxi").policy("offloading", "max_cpu", 0.6).policy(action, "max_cpu", 0.6).rate = 400.0;
    world.deploy("taxi", "near", 0.5, "");
    world
}

#[test]
fn when_all_refuse_it_throttles_until_it_copes_and_recovers_when_calm() {
    let mut world = alone("throttle");
    world.run(18);
    assert_eq!(
        (world.node("taxi").pace, world.node("taxi").placer.status().mode.as_str()),
        (Some(4), "throttled")
    );
    let reason = &world.entries("taxi", "throttled")[0].reason;
    assert!(
        reason.ends_with("no work can move (east: hosting is switched off; cloud: hosting is switched off)"),
        "{reason}"
    );

    world.node("taxi").rate = 50.0;
    world.run(40);
    assert_eq!((world.node("taxi").pace, world.entries("taxi", "resumed").len()), (Some(1), 2));
}

#[test]
fn work_that_costs_more_to_send_than_to_run_stays_and_the_next_action_has_its_turn() {
    let mut world = World::new(|_| {});
    world.node("taxi").policy("offloading", "max_cpu", 0.6).policy("throttle", "max_cpu", 0.6).shipping = 1.1;
    world.deploy("taxi", "near", 0.8, "");
    world.run(12);
    let why = "running it takes 80.0% of a core, and sending its events away would take 88.0%";
    assert!(world.entries("taxi", "moved").is_empty());
    assert_eq!(
        world.entries("taxi", "refused")[0].reason,
        format!("{why} (asked because max_cpu is 0.80, above 0.6)")
    );
    assert!(world.entries("taxi", "throttled")[0].reason.ends_with(&format!("no work can move ({why})")));
}

#[test]
fn it_does_not_throttle_while_offloading_works() {
    let mut world = World::new(|_| {});
    world.node("taxi").policy("offloading", "max_cpu", 0.6).policy("throttle", "max_cpu", 0.6);
    world.deploy("taxi", "near", 0.8, "");
    world.run(60);
    assert_eq!((world.route(), world.entries("taxi", "throttled").len()), (vec!["east"], 0));
}

#[test]
fn a_throttle_has_a_bound_and_then_the_next_demand_has_its_turn() {
    let mut world = alone("throttle");
    world.node("taxi").policy("stop", "max_cpu", 0.6).other_cpu = 0.9;
    world.run(120);
    assert!(world.entries("taxi", "throttled").last().unwrap().reason.starts_with("sources go 32 times"));
    assert_eq!((world.entries("taxi", "throttled").len(), world.entries("taxi", "stopped").len()), (5, 1));
}

#[test]
fn stopping_halts_the_sources_and_the_rules_and_is_undone_ever_more_slowly() {
    let mut world = alone("stop");
    world.run(10);
    assert_eq!(world.node("taxi").pace, None);
    assert!(world.hosts("near").is_empty());
    world.run(600);
    assert_eq!(world.entries("taxi", "stopped").len(), 6);

    world.node("taxi").rate = 50.0;
    world.run(600);
    assert_eq!(world.hosts("near"), ["taxi"]);
    assert_eq!(world.node("taxi").pace, Some(1));
}

#[test]
fn an_alert_is_recorded_once_for_each_episode() {
    let mut world = World::new(|_| {});
    world.node("taxi").policy("alert", "max_cpu", 0.6);
    for cpu in [0.9, 0.1, 0.9] {
        world.node("taxi").other_cpu = cpu;
        world.run(100);
    }
    assert_eq!(world.entries("taxi", "alert").len(), 2);
}

#[test]
fn a_stalled_move_does_not_keep_the_next_demand_waiting() {
    for (action, what) in [("stop", "stopped"), ("throttle", "throttled")] {
        let mut world = super::moves::strained();
        world.node("taxi").policy(action, "max_cpu", 0.6);
        world.node("east").lag = 100;
        world.run(6);
        assert!(world.node("taxi").placer.is_moving() && world.entries("taxi", what).is_empty());
        world.run(4);
        assert!(world.entries("taxi", what)[0].reason.ends_with("a move is taking too long"));
    }
}

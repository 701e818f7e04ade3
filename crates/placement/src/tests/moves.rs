//! When work moves, where to, and when it comes back.

use super::world::{World, version};
use crate::Input;

/// The taxi has one operator that takes 80% of its CPU, where its policy allows 60%.
pub fn strained() -> World {
    let mut world = World::new(|_| {});
    world.node("taxi").policy("offloading", "max_cpu", 0.6);
    world.deploy("taxi", "near", 0.8, "");
    world
}

/// The taxi cannot keep up with its operator, which has gone to the fog.
fn slow_at_home() -> World {
    let mut world = World::new(|_| {});
    world.node("taxi").policy("offloading", "max_cep_response_time", 1000.0).other_cpu = 0.7;
    world.deploy("taxi", "near", 0.4, "");
    world.run(12);
    assert_eq!(world.route(), ["east"]);
    world
}

#[test]
fn a_strained_device_offloads_to_its_fog_and_says_why() {
    let mut world = strained();
    world.run(600);
    assert_eq!((world.hosts("near"), world.route()), (vec!["east"], vec!["east"]));
    assert_eq!(world.entries("taxi", "moved")[0].reason, "max_cpu is 0.80, above 0.6");
    assert!(world.entries("east", "hosting")[0].reason.contains("100 events a second, 80% of a core"));
}

#[test]
fn a_peer_comes_before_the_fog() {
    let mut world = strained();
    world.add_peer("bus");
    world.run(10);
    assert_eq!(world.hosts("near"), ["bus"]);
}

#[test]
fn the_old_copy_stops_only_once_the_new_one_has_caught_up() {
    let mut world = strained();
    for lag in (1..30).rev() {
        world.node("east").lag = lag * 100;
        world.run(1);
    }
    assert_eq!((world.hosts("near"), world.route()), (vec!["east", "taxi"], vec![]));
    world.node("east").lag = 0;
    world.run(1);
    assert_eq!(world.hosts("near"), ["east"]);
}

#[test]
fn a_copy_that_never_catches_up_is_given_up() {
    let mut world = strained();
    world.node("east").lag = 100;
    world.run(30);
    assert_eq!(world.hosts("near"), ["cloud"]);
    assert!(world.entries("taxi", "refused")[0].reason.starts_with("its copy did not catch up"));
}

#[test]
fn only_the_operator_that_costs_most_of_what_is_short_moves() {
    for (rule, limit, moved, kept) in
        [("max_cpu", 0.6, "busy", "large"), ("max_memory", 50e6, "large", "busy")]
    {
        let mut world = World::new(|_| {});
        world.node("taxi").policy("offloading", rule, limit);
        world.deploy("taxi", "busy", 0.6, "");
        world.deploy("taxi", "large", 0.1, "");
        world.node("taxi").costs.insert("large".into(), (0.1, 80_000_000));
        world.run(600);
        assert_eq!((world.hosts(moved), world.hosts(kept)), (vec!["east"], vec!["taxi"]), "{rule}");
        assert_eq!(world.route(), ["east"]);
    }
}

#[test]
fn a_slow_host_is_left_and_not_asked_again() {
    let mut world = slow_at_home();
    world.node("east").delay = (3000.0, 0.0);
    world.run(3600);
    assert_eq!(world.route(), ["east", "cloud"]);
    assert!(
        world.entries("taxi", "moved")[1]
            .reason
            .starts_with("east answers too slowly: max_cep_response_time")
    );
}

#[test]
fn a_host_that_is_working_off_a_backlog_is_given_time() {
    let mut world = World::new(|_| {});
    world.node("taxi").policy("offloading", "max_cep_response_time", 1000.0);
    world.node("east").delay = (60_000.0, 1000.0);
    world.deploy("taxi", "near", 1.2, "");
    world.run(120);
    assert_eq!(world.route(), ["east"]);
}

#[test]
fn hosts_that_are_all_slow_are_tried_ever_more_seldom() {
    let mut world = slow_at_home();
    world.node("east").delay = (3000.0, 0.0);
    world.node("cloud").delay = (3000.0, 0.0);
    world.run(3600);
    let first_hour = world.route().len();
    world.run(3600);
    assert!(
        first_hour < 16 && world.route().len() <= first_hour + 2,
        "{first_hour}, then {:?}",
        world.route()
    );
}

#[test]
fn an_overloaded_host_hands_guests_back_before_it_moves_its_own_work() {
    let mut world = strained();
    world.node("east").policy("offloading", "max_cpu", 0.95);
    world.deploy("east", "own", 0.4, "");
    world.run(20);
    world.node("east").other_cpu = 0.7;
    world.run(20);
    assert_eq!((world.hosts("near"), world.hosts_of("east", "own")), (vec!["cloud"], vec!["east"]));
    assert!(world.entries("taxi", "moved")[1].reason.starts_with("east handed it back: max_cpu"));

    world.node("east").other_cpu = 0.9;
    world.run(20);
    assert_eq!(world.hosts_of("east", "own"), ["cloud"]);
}

#[test]
fn work_comes_home_once_it_would_fit() {
    let mut world = strained();
    world.run(10);
    world.node("taxi").rate = 70.0;
    world.run(600);
    assert_eq!(world.route(), ["east"], "56% is too near the limit");
    world.node("taxi").rate = 30.0;
    world.run(10);
    assert_eq!((world.hosts("near"), world.route()), (vec!["taxi"], vec!["east", "taxi"]));
}

#[test]
fn work_that_was_slow_at_home_returns_only_when_something_has_changed() {
    let mut world = slow_at_home();
    world.run(3600);
    assert_eq!(world.route(), ["east"]);
    world.node("taxi").other_cpu = 0.1;
    world.run(10);
    assert_eq!(world.route(), ["east", "taxi"]);
}

#[test]
fn a_lost_host_means_a_restart_at_home_at_once() {
    let mut world = strained();
    world.run(10);
    world.set_reachable("taxi", false);
    assert_eq!(world.hosts("near"), ["taxi"]);
    assert_eq!(world.entries("taxi", "moved")[1].reason, "left east: it is silent");
}

#[test]
fn a_copy_that_does_not_answer_is_lost_though_its_session_lives() {
    let mut world = strained();
    world.run(10);
    world.node("east").is_mute = true;
    world.run(7);
    assert_eq!(world.hosts("near"), ["taxi"]);
}

#[test]
fn missing_answers_count_as_a_growing_response_time() {
    let mut world = World::new(|_| {});
    world.node("taxi").policy("offloading", "max_cep_response_time", 1000.0).is_mute = true;
    world.deploy("taxi", "near", 0.1, "");
    world.run(12);
    assert_eq!(world.route(), ["east"]);
}

#[test]
fn a_device_with_no_engine_never_runs_a_rule() {
    let mut world = World::new(|it| it.engine = it.engine.take().filter(|_| it.name != "taxi"));
    world.deploy("taxi", "near", 0.1, "");
    assert_eq!(world.hosts("near"), ["east"]);
    world.run(600);
    world.set_reachable("taxi", false);
    world.run(60);
    assert!(world.hosts("near").is_empty());
    assert!(
        world.node("taxi").placer.problems().iter().any(|it| it.cause.starts_with("nothing runs p/near"))
    );
    world.set_reachable("taxi", true);
    world.run(5);
    assert_eq!(world.hosts("near"), ["east"]);
}

#[test]
fn a_device_with_no_engine_does_not_go_straight_back_to_a_host_that_fell_silent() {
    let mut world = World::new(|it| it.engine = it.engine.take().filter(|_| it.name != "taxi"));
    world.deploy("taxi", "near", 0.1, "");
    world.run(10);
    world.node("east").is_mute = true;
    world.run(8);
    assert_eq!(world.hosts("near"), ["cloud"]);
}

#[test]
fn highest_outranks_policies_and_people() {
    let mut world = World::new(|it| it.is_hosting = it.name == "cloud");
    world.node("taxi").policy("offloading", "max_cpu", 0.6);
    world.deploy("taxi", "near", 0.8, "fog");
    world.run(600);
    assert_eq!(world.move_by_hand("near", "cloud"), Err("p/near may not go above the fog layer".into()));
    assert_eq!(world.hosts("near"), ["taxi"]);
    assert_eq!(world.entries("taxi", "refused").len(), 1, "repeats are not recorded");
}

#[test]
fn a_host_follows_an_upgrade_unless_that_forbids_it() {
    let mut world = strained();
    world.run(10);
    let both = vec![version("near", 1, ""), version("near", 2, "")];
    world.assign("taxi", both.clone());
    assert_eq!(world.node("east").copies.values().next().unwrap().versions, both);
    world.assign("taxi", vec![version("near", 2, ""), version("near", 3, "device")]);
    assert_eq!(world.hosts("near"), ["taxi"]);
    world.assign("taxi", Vec::new());
    assert!(world.hosts("near").is_empty());
}

#[test]
fn work_placed_by_hand_stays_until_it_is_fetched() {
    let mut world = World::new(|_| {});
    world.deploy("taxi", "near", 0.1, "");
    assert_eq!(world.move_by_hand("near", "cloud"), Ok(()));
    world.run(3600);
    assert_eq!(world.move_by_hand("near", "fog"), Ok(()));
    assert_eq!(world.move_by_hand("near", "taxi"), Ok(()));
    assert_eq!(world.route(), ["cloud", "east", "taxi"]);
    assert_eq!(
        world.move_by_hand("near", "west"),
        Err("`west` is not within reach of taxi; these are: taxi, east, cloud".into())
    );
    assert_eq!(
        world.move_by_hand("events", "fog"),
        Err("p/events is a source, and only operators move".into())
    );
}

#[test]
fn a_drained_node_gives_up_its_guests_and_its_own_work_until_that_is_undone() {
    let mut world = strained();
    world.deploy("east", "own", 0.1, "");
    world.run(10);
    world.tell("east", Input::Drain(true));
    world.run(300);
    assert!(world.node("east").placer.has_emptied() && world.node("east").copies.is_empty());
    assert_eq!(world.move_by_hand("near", "east"), Err("east: it is drained".into()));
    world.tell("east", Input::Drain(false));
    world.run(5);
    assert_eq!(world.hosts_of("east", "own"), ["east"]);
}

#[test]
fn a_refusal_is_recorded_again_when_its_reason_is_new_but_not_when_only_its_figures_are() {
    let mut world = strained();
    world.tell("cloud", Input::Drain(true));
    for cpu in [0.7, 0.8, 0.9] {
        world.node("east").other_cpu = cpu;
        world.run(40);
    }
    world.tell("east", Input::Drain(true));
    world.run(40);
    let mut refusals = world.entries("taxi", "refused");
    refusals.retain(|it| it.to == "east");
    assert_eq!(refusals.len(), 2, "{refusals:?}");
    assert!(refusals[1].reason.starts_with("it is drained"));
}

#[test]
fn work_comes_home_only_if_there_is_room_for_its_process_too() {
    let mut world = World::new(|_| {});
    world.node("taxi").policy("offloading", "max_memory", 10e6);
    world.deploy("taxi", "near", 0.1, "");
    world.node("taxi").costs.insert("near".into(), (0.1, 20_000_000));
    world.run(10);
    world.node("taxi").costs.insert("near".into(), (0.1, 5_000_000));
    world.run(600);
    assert_eq!(world.route(), ["east"]);
}

#[test]
fn work_comes_home_unless_it_would_break_both_parts_of_a_policy() {
    for (cpu, memory_bytes, host) in [(0.1, 1, "east"), (0.5, 1, "taxi"), (0.1, 50_000_000, "taxi")] {
        let mut world = strained();
        world.node("taxi").joint_limits.push(garoa_proto::JointLimit { cpu, memory_bytes });
        world.run(10);
        world.node("taxi").rate = 30.0;
        world.run(600);
        assert_eq!(world.hosts("near"), [host], "{cpu} {memory_bytes}");
    }
}

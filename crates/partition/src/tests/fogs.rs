//! A fog that is behind its devices, or that their tuples come to go around.

use garoa_plan::{CLOUD, Layer, MAX_LIVE};

use super::layers::{column, send, set_online};
use super::world::{Part, World};

fn each_world(text: &str, story: impl Fn(&mut World)) {
    for seed in 0..4 {
        let mut world = World::new(seed, text);
        world.join("fog", Layer::Fog, None);
        world.join("a", Layer::Device, Some("fog"));
        world.fault_odds = 4;
        story(&mut world);
    }
}

fn pipeline(revision: u32, out: &str) -> String {
    format!(
        "name = 'p'
        source.s.schema = 'id string, v int'
        source.other.schema = 'v int'
        operator.near = {{ from = ['s'], on = 'device', epl = 'select v + {revision} as v from s' }}
        operator.mid = {{ from = ['near'], on = 'fog', epl = 'select v - {revision} as v from near' }}
        sink.out.from = ['{out}']"
    )
}

#[test]
fn a_route_that_comes_back_by_other_links_overtakes_nothing_and_holds_no_newcomer_up() {
    each_world(&pipeline(0, "mid"), |world| {
        set_online(world, "fog", false);
        send(world, "a", 1);
        world.upgrade(&pipeline(1, "other"));
        world.join("late", Layer::Device, Some("fog"));
        world.upgrade(&pipeline(0, "near"));
        world.rest();
        send(world, "a", 2);
        send(world, "late", 9);
        assert_eq!(column(world, "out", "v"), [9]);
        set_online(world, "fog", true);
        world.settle();
        assert_eq!(column(world, "out", "v"), [9, 1, 2]);
    });
}

#[test]
fn a_fog_catches_up_with_more_releases_than_can_be_live_though_its_devices_are_ahead() {
    each_world(&pipeline(0, "mid"), |world| {
        world.nodes.get_mut("fog").unwrap().can_follow = false;
        let revisions = 1..=MAX_LIVE + 2;
        for revision in revisions.clone() {
            world.upgrade(&pipeline(revision, "mid"));
            send(world, "a", revision);
        }
        world.nodes.get_mut("fog").unwrap().can_follow = true;
        world.settle();
        assert_eq!(column(world, "out", "v"), Vec::from_iter(revisions));
    });
}

#[test]
fn an_empty_fog_under_a_lost_ones_name_takes_what_was_waiting_for_it() {
    each_world(&pipeline(0, "mid"), |world| {
        set_online(world, "fog", false);
        send(world, "a", 1);
        world.upgrade(&pipeline(1, "mid"));
        world.rest();
        send(world, "a", 2);
        world.join("fog", Layer::Fog, None);
        world.settle();
        assert_eq!(column(world, "out", "v"), [1, 2]);
    });
}

#[test]
fn a_fog_that_has_given_a_link_up_takes_what_comes_by_it_though_the_cloud_forgets_the_write_off() {
    each_world(&pipeline(0, "mid"), |world| {
        set_online(world, "a", false);
        send(world, "a", 1);
        world.upgrade(&pipeline(0, "mid").replace("near", "renamed"));
        let backup = world.snapshot(CLOUD);
        world.write_off("a");
        world.run_until(|world| world.oldest_live("fog") == 2);
        world.go_back(backup, Part::Everything);
        set_online(world, "a", true);
        world.settle();
        assert_eq!(
            world.late_backlog("fog").filter(|it| !it.items.iter().all(|it| it.is_marker())).count(),
            1
        );
    });
}

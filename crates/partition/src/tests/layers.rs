//! Devices and fogs that come and go, through upgrades and faults.

use bytes::Bytes;
use garoa_plan::{CLOUD, Layer, Release};
use garoa_proto::Item;
use serde_json::Value;

use super::world::{Part, World};
use crate::Replay;

fn events(world: &World, sink: &str) -> Vec<Value> {
    let stored = world.stored.get(sink).into_iter().flatten();
    stored.map(|written| serde_json::from_slice(&written.payload).unwrap()).collect()
}

pub fn column(world: &World, sink: &str, field: &str) -> Vec<Value> {
    events(world, sink).into_iter().map(|mut event| event[field].take()).collect()
}

pub fn set_online(world: &mut World, node: &str, is_online: bool) {
    world.nodes.get_mut(node).unwrap().is_online = is_online;
}

fn each_world(text: &str, story: impl Fn(&mut World)) {
    for seed in 0..8 {
        let mut world = World::new(seed, text);
        world.now = 1_000_000;
        ["a", "b"].iter().for_each(|device| world.join(device, Layer::Device, None));
        world.fault_odds = 4;
        story(&mut world);
    }
}

fn two_layers(on_device: &str, in_cloud: &str) -> String {
    format!(
        r#"name = 'p'
        source.s.schema = 'id string, v int'
        operator.near = {{ from = ['s'], on = 'device', epl = "{on_device}" }}
        operator.far = {{ from = ['near'], key = 'id', partitions = 2, epl = "{in_cloud}" }}
        sink.out.from = ['far']"#
    )
}

/// Each layer adds its number to an event's value.
fn adding(near: u32, far: u32) -> String {
    two_layers(&format!("select id, v + {near} as v from s"), &format!("select v + {far} as v from near"))
}

pub fn send(world: &mut World, device: &str, v: u32) {
    world.publish_at(device, "s", format!(r#"{{"id":"{device}","v":{v}}}"#));
    world.rest();
}

fn wait(world: &mut World, seconds: i64) {
    world.tick(world.now + seconds * 1000);
    world.rest();
}

#[test]
fn a_silent_sensor_raises_an_alarm_and_an_offline_device_does_not() {
    let silence = "select e.id as id from pattern [every e=near -> (timer:interval(10 sec) and not near)]";
    each_world(&two_layers("select * from s", silence), |world| {
        ["a", "b"].iter().for_each(|device| send(world, device, 0));
        set_online(world, "b", false);
        for _ in 0..4 {
            wait(world, 6);
            send(world, "b", 0);
        }
        assert_eq!(column(world, "out", "id"), ["a"]);
        set_online(world, "b", true);
        wait(world, 6);
        assert_eq!(column(world, "out", "id"), ["a"]);
        wait(world, 6);
        assert_eq!(column(world, "out", "id"), ["a", "b"]);
    });
}

#[test]
fn a_timer_waits_for_a_stream_of_the_device_that_has_yet_to_be_heard_from() {
    let text = "name = 'p'
        source.s = { schema = 'id string, v int', on = 'device' }
        source.answers = { schema = 'id string', on = 'device' }
        sink.out.from = ['unanswered']
        [operator.unanswered]
        from = ['s', 'answers']
        key = 'id'
        epl = 'select e.id as id from pattern [every e=s -> (timer:interval(10 sec) and not answers)]'";
    each_world(text, |world| {
        ["a", "b"].iter().for_each(|device| send(world, device, 0));
        world.publish_at("b", "answers", r#"{"id":"b"}"#.into());
        wait(world, 20);
        assert_eq!(column(world, "out", "id"), ["a"]);
    });
}

#[test]
fn one_window_serves_devices_in_two_units() {
    let pipeline = |scale: u32, conversion: &str| {
        format!(
            "name = 'p'
            source.s.schema = 'id string, v int'
            operator.near = {{ from = ['s'], on = 'device', epl = 'select v * {scale}.0 as v from s' }}
            operator.far = {{ from = ['near'], {conversion} epl = 'select sum(v) as v from near#length(3)' }}
            sink.out.from = ['far']"
        )
    };
    each_world(&pipeline(1, ""), |world| {
        send(world, "a", 1);
        world.pin("b", true);
        world.rest();
        world.upgrade(&pipeline(100, "transform = 'v = v * 100', adapter = 'v = v / 100',"));
        world.rest();
        [("a", 2), ("b", 3), ("a", 4), ("b", 5)].iter().for_each(|(device, v)| send(world, device, *v));
        world.pin("b", false);
        world.rest();
        world.settle();
        send(world, "b", 6);
        assert_eq!(column(world, "out", "v"), [1.0, 300.0, 6.0, 900.0, 12.0, 1500.0]);
    });
}

#[test]
fn what_a_node_delivers_after_it_was_written_off_replays_once() {
    let pipeline = |it: u32| {
        two_layers(&format!("select id, v + {it} as v from s"), &format!("select v + {it} as v from near"))
    };
    each_world(&pipeline(10), |world| {
        let first = world.nodes[CLOUD].release().clone();
        send(world, "b", 1);
        set_online(world, "b", false);
        [2, 3].iter().for_each(|v| send(world, "b", *v));
        world.upgrade(&pipeline(100));
        world.write_off("b");
        world.run_until(|world| world.oldest_live(CLOUD) == 2);
        set_online(world, "b", true);
        world.settle();
        send(world, "b", 4);
        assert_eq!(column(world, "out", "v"), [21, 204]);

        assert_eq!(replayed(world, &first), [r#"{"v":22}"#, r#"{"v":23}"#]);
    });
}

/// What comes of the cloud's late backlog, if all of it is sent twice.
fn replayed(world: &World, release: &Release) -> Vec<Bytes> {
    let (mut replay, mut results) = (Replay::default(), Vec::new());
    for batch in world.late_backlog(CLOUD).chain(world.late_backlog(CLOUD)) {
        replay.learn(batch, release.clone()).unwrap();
        replay.take(batch, &mut |_, written| results.push(written.payload.clone())).unwrap();
    }
    results
}

/// An upgrade from one name to another removes the link.
fn linked_by(name: &str) -> String {
    two_layers("select id, v from s", "select v from near").replace("near", name)
}

#[test]
fn what_a_restart_sends_again_by_a_link_that_is_gone_is_not_replayed() {
    each_world(&linked_by("old"), |world| {
        let first = world.nodes[CLOUD].release().clone();
        ["a", "b"].iter().for_each(|device| set_online(world, device, false));
        send(world, "a", 1);
        send(world, "b", 2);
        let unsent = world.snapshot("a");
        set_online(world, "a", true);
        world.upgrade(&linked_by("new"));
        world.write_off("b");
        world.run_until(|world| world.oldest_live(CLOUD) == 2);

        world.nodes.get_mut("a").unwrap().can_follow = false;
        world.go_back(unsent, Part::Everything);
        world.run_until(|world| world.late_backlog(CLOUD).any(|it| !it.items.iter().all(Item::is_marker)));
        world.nodes.get_mut("a").unwrap().can_follow = true;
        set_online(world, "b", true);
        world.settle();
        assert_eq!(column(world, "out", "v"), [1]);
        assert_eq!(replayed(world, &first), [r#"{"v":2}"#]);
    });
}

#[test]
fn a_device_that_the_cloud_has_forgotten_delivers_by_a_link_that_has_been_removed_meanwhile() {
    each_world(&linked_by("old"), |world| {
        let (first, backup) = (world.nodes[CLOUD].release().clone(), world.snapshot(CLOUD));
        world.join("c", Layer::Device, None);
        set_online(world, "c", false);
        send(world, "c", 1);
        world.go_back(backup, Part::Everything);
        world.upgrade(&linked_by("new"));
        world.run_until(|world| world.oldest_live(CLOUD) == 2);
        set_online(world, "c", true);
        world.settle();
        send(world, "c", 2);
        assert_eq!(column(world, "out", "v"), [2]);
        assert_eq!(replayed(world, &first), [r#"{"v":1}"#]);
    });
}

#[test]
fn an_inlet_that_has_lost_its_checkpoint_takes_no_device_back_to_a_release_that_it_has_left() {
    each_world(&adding(10, 100), |world| {
        set_online(world, "b", false);
        world.upgrade(&adding(20, 200));
        world.run_until(|world| world.oldest_live("a") == 2);
        world.pin("a", true);
        world.upgrade(&adding(20, 300));
        send(world, "a", 1);
        world.lose_checkpoint(CLOUD, "_near-in-cloud");
        world.rest();
        send(world, "a", 2);
        assert_eq!(column(world, "out", "v"), [321, 322]);
    });
}

#[test]
fn an_absent_device_holds_back_only_a_change_that_concerns_it() {
    each_world(&adding(10, 100), |world| {
        set_online(world, "b", false);
        send(world, "b", 1);
        world.upgrade(&adding(10, 200));
        world.rest();
        assert_eq!(world.oldest_live(CLOUD), 2, "a change in the cloud waits for nobody");

        world.upgrade(&adding(20, 300));
        world.rest();
        send(world, "a", 2);
        assert_eq!((world.oldest_live(CLOUD), column(world, "out", "v")), (2, vec![322.into()]));
        set_online(world, "b", true);
        world.settle();
        send(world, "b", 3);
        assert_eq!(column(world, "out", "v"), [322, 211, 323]);
    });
}

#[test]
fn a_wiped_device_is_reported_and_its_new_events_count() {
    each_world(&two_layers("select * from s", "select sum(v) as v from near"), |world| {
        (1..=3).for_each(|v| send(world, "a", v));
        assert!(world.counts().all(|counts| counts.storage_losses == 0));
        world.join("a", Layer::Device, None);
        send(world, "a", 10);
        assert_eq!(column(world, "out", "v"), [1, 3, 6, 16]);
        assert!(world.counts().any(|counts| counts.storage_losses > 0));
    });
}

#[test]
fn what_a_device_sets_aside_reaches_the_clouds_dead_letters() {
    each_world(&two_layers("select * from s", "select * from near"), |world| {
        world.publish_at("b", "s", "{".into());
        world.settle();
        let letters =
            Vec::from_iter(world.stored["_dead"].iter().map(|it| (it.subject.as_str(), it.node.as_deref())));
        assert_eq!(letters, [("garoa.p.dead.s", Some("b"))]);
    });
}

fn limits(on: &str, margin: u32) -> String {
    format!(
        "name = 'p'
        source.s = {{ schema = 'id string, v int', on = 'device' }}
        source.limits.schema = 'most int'
        sink.out = {{ from = ['over'], on = '{on}' }}
        [operator.over]
        from = ['s']
        broadcast = ['limits']
        key = 'id'
        on = '{on}'
        partitions = {}
        state = 'reset'
        epl = 'select s.v as v from s unidirectional, limits#lastevent as l where s.v > l.most + {margin}'",
        if on == "cloud" { 3 } else { 1 }
    )
}

#[test]
fn a_broadcast_reaches_every_key_even_one_that_comes_later() {
    each_world(&limits("cloud", 0), |world| {
        send(world, "a", 9);
        world.publish("limits", r#"{"most":5}"#.into());
        world.rest();
        [("a", 4), ("a", 6), ("b", 7), ("b", 3)].iter().for_each(|(device, v)| send(world, device, *v));
        assert_eq!(column(world, "out", "v"), [6, 7]);
    });
}

#[test]
fn an_absent_device_blocks_no_broadcast_and_catches_up_or_reports_an_overrun() {
    each_world(&limits("device", 0), |world| {
        let limit = |world: &mut World, most: u32| {
            world.publish("limits", format!(r#"{{"most":{most}}}"#));
            world.rest();
        };
        limit(world, 9);
        set_online(world, "b", false);
        world.upgrade(&limits("device", 1));
        world.rest();
        limit(world, 4);
        ["a", "b"].iter().for_each(|device| send(world, device, 6));
        assert_eq!((events(world, "out@a").len(), events(world, "out@b").len()), (1, 0));
        set_online(world, "b", true);
        world.settle();
        send(world, "b", 6);
        assert_eq!(column(world, "out@b", "v"), [6]);

        set_online(world, "b", false);
        limit(world, 3);
        world.expire_broadcasts();
        assert!(world.counts().all(|counts| counts.overruns == 0));
        set_online(world, "b", true);
        limit(world, 0);
        assert!(world.counts().any(|counts| counts.overruns == 1));
    });
}

#[test]
fn a_device_that_has_forked_takes_no_broadcast_of_its_releases_namesake() {
    each_world(&limits("device", 0), |world| {
        world.publish("limits", r#"{"most":9}"#.into());
        world.settle();
        let before = world.snapshot(CLOUD);
        set_online(world, "a", false);
        world.upgrade(&limits("device", 1));
        world.rest();
        world.nodes.get_mut("b").unwrap().can_follow = false;
        world.go_back(before, Part::Everything);
        world.rest();
        world.upgrade(&limits("device", 2));
        world.rest();
        // Enough to pass the place that it had reached in the broadcast that was lost.
        for _ in 0..4 {
            world.publish("limits", r#"{"most":1}"#.into());
            world.rest();
        }
        send(world, "b", 6);
        assert!(events(world, "out@b").is_empty());
        assert!(
            world.losses().iter().any(|it| it.contains("a release that this node does not have")),
            "{:?}",
            world.losses()
        );
    });
}

#[test]
fn a_broadcast_fires_no_timer() {
    let text = "name = 'p'
        source.s.schema = 'id string'
        source.news.schema = 'v int'
        sink.out.from = ['quiet']
        [operator.quiet]
        from = ['s']
        broadcast = ['news']
        key = 'id'
        epl = 'select e.id as id from pattern [every e=s -> (timer:interval(5 sec) and not s)]'";
    each_world(text, |world| {
        world.publish("s", r#"{"id":"a"}"#.into());
        world.rest();
        world.now += 60_000;
        world.publish("news", "{}".into());
        world.rest();
        assert!(events(world, "out").is_empty());
        wait(world, 1);
        assert_eq!(column(world, "out", "id"), ["a"]);
    });
}

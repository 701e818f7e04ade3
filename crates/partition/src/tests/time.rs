//! Clocks, timers and lateness, each under many orders of steps and with faults.

use super::world::World;

fn pipeline(settings: &str, threshold: u32, rule: &str) -> String {
    format!(
        "name = 'p'
        source.s = {{ schema = 'id string, ts long, v int'{settings} }}
        operator.sieve = {{ from = ['s'], epl = 'select * from s where v > {threshold}' }}
        operator.rule = {{ from = ['sieve'], key = 'id', partitions = 2, epl = '{rule}' }}
        sink.out.from = ['rule']"
    )
}

const EPOCH: i64 = 1_800_000_000_000;
const BATCH: &str = "select sum(v) as s from sieve#time_batch(10 sec) having count(*) > 0";
const ECHO: &str = "select v from sieve";
const OWN_TIME: &str = ", time = 'ts', lateness = '5s'";

fn each_world(text: &str, story: impl Fn(&mut World)) {
    for seed in 0..20 {
        let mut world = World::new(seed, text);
        world.fault_odds = 4;
        world.now = EPOCH + 1_000_000;
        story(&mut world);
    }
}

fn send(world: &mut World, id: &str, seconds: i64, v: u32) {
    world.publish("s", format!(r#"{{"id":"{id}","ts":{},"v":{v}}}"#, EPOCH + seconds * 1000));
    (0..100).for_each(|_| world.step());
}

fn wait(world: &mut World, seconds: i64) {
    world.tick(world.now + seconds * 1000);
    (0..100).for_each(|_| world.step());
}

/// One key's results so far, each as its single value.
fn values(world: &mut World, id: &str) -> Vec<u32> {
    world.settle();
    let own = world.stored.get("out").into_iter().flatten().filter(|written| written.subject.ends_with(id));
    own.map(|written| {
        String::from_utf8_lossy(&written.payload).trim_matches(|c: char| !c.is_numeric()).parse().unwrap()
    })
    .collect()
}

fn reasons(world: &mut World) -> Vec<String> {
    world.settle();
    world.stored.get("_dead").into_iter().flatten().filter_map(|written| written.reason.clone()).collect()
}

#[test]
fn a_timer_fires_once_on_a_quiet_stream_and_never_ahead_of_a_backlog() {
    each_world(&pipeline("", 0, BATCH), |world| {
        send(world, "a", 0, 1);
        wait(world, 9);
        send(world, "a", 0, 2);
        send(world, "b", 0, 4);
        wait(world, 2);
        assert_eq!((values(world, "a"), values(world, "b")), (vec![3], vec![]));
        wait(world, 60);
        assert_eq!((values(world, "a"), values(world, "b")), (vec![3], vec![4]));
    });
}

#[test]
fn a_timer_set_before_an_upgrade_fires_after_it_with_the_new_path() {
    each_world(&pipeline("", 0, BATCH), |world| {
        send(world, "a", 0, 1);
        world.upgrade(&pipeline("", 5, BATCH));
        wait(world, 11);
        assert_eq!(values(world, "a"), [1]);
        assert_eq!(world.stored["out"][0].path, "s@1,sieve@2,rule@1");
    });
}

#[test]
fn events_take_time_order_within_the_lateness_across_an_upgrade() {
    each_world(&pipeline(OWN_TIME, 0, ECHO), |world| {
        send(world, "a", 103, 3);
        send(world, "a", 101, 1);
        world.upgrade(
            &pipeline(OWN_TIME, 0, "select v + 0 as v from sieve")
                .replace("id string", "note int, id string"),
        );
        send(world, "a", 102, 2);
        send(world, "a", 110, 10);
        send(world, "a", 104, 4);
        assert_eq!(values(world, "a"), [1, 2, 3]);
        assert_eq!(reasons(world), ["late by 1000 ms more than the lateness of 5s"]);
        wait(world, 5);
        assert_eq!(values(world, "a"), [1, 2, 3, 10]);
    });
}

#[test]
fn one_keys_clock_neither_stalls_nor_expires_another() {
    each_world(&pipeline(OWN_TIME, 0, BATCH), |world| {
        send(world, "behind", 100, 1);
        send(world, "ahead", 900, 10);
        send(world, "ahead", 920, 20);
        send(world, "ahead", 100_000, 40);
        send(world, "ahead", 930, 80);
        send(world, "behind", 101, 2);
        assert_eq!((values(world, "behind"), values(world, "ahead")), (vec![], vec![10]));
        assert!(matches!(&reasons(world)[..], [only] if only.contains("far future")));
        wait(world, 60);
        assert_eq!((values(world, "behind"), values(world, "ahead")), (vec![3], vec![10, 20, 80]));
    });
}

#[test]
fn an_event_for_a_window_that_silence_has_closed_is_late() {
    each_world(&pipeline(OWN_TIME, 0, BATCH), |world| {
        send(world, "a", 100, 1);
        wait(world, 36);
        send(world, "a", 102, 2);
        wait(world, 60);
        assert_eq!(values(world, "a"), [1]);
        assert!(matches!(&reasons(world)[..], [only] if only.contains("a timer has fired")));
    });
}

#[test]
fn a_key_that_joins_clocks_stamps_its_results_alike_after_a_crash() {
    let joined = "operator.sieve = { from = ['s'], epl = 'select id, v, count(*) as n from s' } #";
    each_world(&pipeline(", time = 'ts'", 0, BATCH).replace("operator.sieve =", joined), |world| {
        send(world, "a", 130, 1);
        (0..1000).for_each(|_| world.step());
        send(world, "b", 120, 2);
        wait(world, 1);
        assert_eq!(values(world, "b"), [0; 0]);
    });
}

#[test]
fn a_time_may_be_text() {
    let mut world = World::new(
        0,
        &pipeline(", time = 'ts'", 0, "select current_timestamp as t from sieve")
            .replace("ts long", "ts string"),
    );
    for text in ["1970-01-01 00:00:01", "1970-01-01T00:00:02.5Z", "1969-12-31T21:00:03-03:00", "01/02/1970"] {
        world.publish("s", format!(r#"{{"id":"a","ts":"{text}","v":1}}"#));
    }
    assert_eq!((values(&mut world, "a"), reasons(&mut world).len()), (vec![1000, 2500, 3000], 1));
}

#[test]
fn state_at_its_limit_sets_events_aside_until_some_of_it_expires() {
    let mut world = World::new(
        0,
        &pipeline(
            "",
            0,
            "select count(*) as n, max(pad) is null as none from sieve#time(10 sec) having count(*) > 0",
        )
        .replace("ts long", "pad string")
        .replace("partitions = 2,", ""),
    );
    let big = |id| format!(r#"{{"id":"k{id}","v":1,"pad":"{}"}}"#, "x".repeat(400_000));
    (0..4).for_each(|id| world.publish("s", big(id)));
    assert!(matches!(&reasons(&mut world)[..], [first, ..] if first.contains("reached its limit")));
    wait(&mut world, 11);
    world.publish("s", big(3));
    assert_eq!(values(&mut world, "k3"), [1]);
}

#[test]
fn what_waits_for_its_turn_survives_an_upgrade() {
    let text = |add: u32| {
        format!(
            "name = 'p'
            source.s = {{ schema = 'id string, ts long, v int', time = 'ts' }}
            source.bound = {{ schema = 'ts long, most int', time = 'ts' }}
            sink.out.from = ['rule']
            [operator.rule]
            from = ['s']
            broadcast = ['bound']
            key = 'id'
            epl = 'select v + {add} as v from s unidirectional, bound#lastevent l where v > l.most'"
        )
    };
    each_world(&text(0), |world| {
        let bound = |world: &mut World, seconds: i64, most: u32| {
            world.publish("bound", format!(r#"{{"ts":{},"most":{most}}}"#, EPOCH + seconds * 1000));
            world.settle();
        };
        bound(world, 100, 5);
        bound(world, 120, 50);
        send(world, "a", 110, 7);
        world.upgrade(&text(100));
        world.settle();
        send(world, "a", 130, 8);
        send(world, "a", 131, 60);
        wait(world, 1);
        assert_eq!((values(world, "a"), reasons(world)), (vec![7, 160], vec![]));
    });
}

#[test]
fn a_backlog_still_counts_if_the_rule_was_upgraded_during_the_absence() {
    let text = |most: u32| {
        let rule = format!("select sum(v) as s from sieve#time(10 sec) having sum(v) > {most}");
        pipeline(", time = 'ts'", 0, &rule)
    };
    each_world(&text(5), |world| {
        send(world, "a", 100, 3);
        world.settle();
        wait(world, 60);
        world.upgrade(&text(6));
        world.settle();
        send(world, "a", 101, 4);
        assert_eq!((values(world, "a"), reasons(world)), (vec![7], vec![]));
    });
}

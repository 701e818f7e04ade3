//! A key that takes too much suffers alone.

use garoa_proto::{Room, record};

use super::live::Live;
use super::world::World;
use crate::Content;

fn pipeline(settings: &str, rule: &str) -> String {
    format!(
        "name = 'p'
        source.s.schema = 'id string, v int, pad string'
        operator.rule = {{ from = ['s'], key = 'id', epl = '{rule}'{settings} }}
        sink.out.from = ['rule']"
    )
}

fn event(id: &str, v: u32, pad: usize) -> String {
    format!(r#"{{"id":"{id}","v":{v},"pad":"{}"}}"#, "x".repeat(pad))
}

const ALARM: &str = "select id from s#time(1 hour) where v > 5";

#[test]
fn a_key_that_fills_the_state_blinds_no_other() {
    let mut live = Live::new(&pipeline("", ALARM), 0);
    live.publish("s", &event("old", 0, 0));
    (0..30).for_each(|_| live.publish("s", &event("noisy", 0, 50_000)));
    let refused = live.reasons().len();
    assert!(refused > 5 && live.reasons()[0].contains("its key has"), "{:?}", live.reasons());
    ["old", "new"].iter().for_each(|id| live.publish("s", &event(id, 9, 0)));
    assert_eq!(
        (live.results(), live.reasons().len()),
        (vec![r#"{"id":"old"}"#.into(), r#"{"id":"new"}"#.into()], refused)
    );
}

#[test]
fn a_flood_of_new_keys_blinds_no_old_one_and_more_memory_lets_it_in() {
    let mut live = Live::new(&pipeline("", ALARM), 0);
    (0..1000).for_each(|id| live.publish("s", &event(&format!("k{id}"), 0, 1000)));
    let refused = live.reasons().len();
    assert!(refused > 0 && live.reasons()[0].contains("its key is new"));
    live.publish("s", &event("k0", 9, 0));
    live.append(live.host_of("rule"), Content::Record(record::Body::Room(Room { bytes: 10 << 20 })));
    live.publish("s", &event("k999", 9, 0));
    assert_eq!((live.results().len(), live.reasons().len()), (2, refused));
}

#[test]
fn a_key_is_forgotten_when_it_has_been_quiet_for_long_enough() {
    let mut live =
        Live::new(&pipeline(", forget_after = '10s'", "select id, count(*) as n from s#length(9)"), 0);
    for (time, id) in [(0, "a"), (0, "b"), (9000, "a"), (18_000, "a"), (18_000, "b")] {
        live.run_until(time);
        live.publish("s", &event(id, 0, 0));
    }
    assert_eq!(live.results()[3..], [r#"{"id":"a","n":3}"#, r#"{"id":"b","n":1}"#]);
    live.run_until(28_100);
    assert_eq!((live.partition("rule").keys().count(), live.partition("rule").state_bytes()), (0, 0));
}

#[test]
fn an_upgrade_that_adds_forget_after_frees_the_keys_that_are_there() {
    let rule = "select count(*) as n from s#length(9)";
    let mut world = World::new(0, &pipeline("", rule));
    world.publish("s", event("a", 0, 0));
    world.upgrade(&pipeline(", forget_after = '10s'", rule));
    world.settle();
    world.tick(11_000);
    world.settle();
    assert_eq!(world.state_bytes(), 0);
}

const PAIRS: &str = "select a.v as a, b.v as b from s#keepall a, s#keepall b where a.v != b.v";

fn bomb(events: u32) -> String {
    Vec::from_iter((0..events).map(|v| event("bomb", v, 0))).join("\n")
}

#[test]
fn a_burst_of_results_comes_whole_through_crashes() {
    for seed in 0..5 {
        let mut world = World::new(seed, &pipeline("", PAIRS));
        world.fault_odds = 4;
        world.publish("s", bomb(60));
        world.publish("s", bomb(2).replace("bomb", "other"));
        (0..3000).for_each(|_| world.step());
        world.settle();
        assert_eq!(
            (world.stored["out"].len(), world.stored.get("_dead").map_or(0, Vec::len)),
            (60 * 59 + 2, 0)
        );
    }
}

#[test]
fn a_key_that_floods_the_output_is_cut_off_alone() {
    let mut live = Live::new(&pipeline("", PAIRS), 0);
    live.publish("s", &format!("{}\n{}", bomb(1000), bomb(2).replace("bomb", "other")));
    assert!(live.reasons().len() > 700 && live.reasons()[0].contains("floods"));
    assert_eq!(live.stored.iter().filter(|it| it.subject.ends_with("other")).count(), 2);
    assert!(live.largest_batch < 2000, "it comes a little at a time");
}

#[test]
fn a_corrected_rule_does_not_wait_for_a_flood() {
    let mut world = World::new(0, &pipeline("", PAIRS));
    world.publish("s", bomb(200));
    world.upgrade(&pipeline(", state = 'reset'", "select v as a, v as b from s#length(1)"));
    world.publish("s", event("bomb", 777, 0));
    world.settle();
    assert_eq!(world.stored["out"].last().unwrap().payload, r#"{"a":777,"b":777}"#);
    assert!(world.stored["_dead"][0].reason.as_ref().unwrap().contains("a new version"));
}

//! Random graphs go through random upgrades, crashes, second hosts and lost messages.

use std::collections::BTreeMap;

use fastrand::Rng;
use garoa_event::{Value, encode_row};
use garoa_plan::{CLOUD, Layer};
use garoa_proto::{Batch, Hop, Item, Tuple, Tuples, item, record};

use super::graph::{Graph, SOURCES};
use super::world::World;
use crate::Content;

const KEYS: u32 = 3;

fn run(seed: u64) {
    let mut graph = Graph::new(&mut Rng::with_seed(seed), Layer::Cloud);
    let mut world = World::new(seed, &graph.text());
    world.fault_odds = 6;
    let (mut sent, mut releases, mut due) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    let mut malformed = 0;
    for _ in 0..80 {
        let source = SOURCES[world.rng.usize(..2)];
        match world.rng.u8(..20) {
            0 | 1 => {
                graph.mutate(&mut world.rng);
                world.upgrade(&graph.text());
            }
            2 => {
                malformed += 1;
                world.publish(source, "{".into());
            }
            _ => {
                let id = format!("{source}{}", world.rng.u32(..KEYS));
                let n: &mut u64 = sent.entry(id.clone()).or_default();
                *n += 1;
                world.publish(source, format!(r#"{{"id":"{id}","n":{n}}}"#));
                releases.insert((id.clone(), *n), world.nodes[CLOUD].release().number);
                due.extend(graph.trails(source).into_iter().map(|trail| (id.clone(), *n, trail)));
            }
        }
        (0..world.rng.u8(..60)).for_each(|_| world.step());
        for counts in world.counts() {
            assert_eq!(
                counts.received,
                counts.processed + counts.set_aside + counts.waiting,
                "seed {seed}: unaccounted"
            );
        }
    }
    world.settle();

    let (mut found, mut latest_by_route, mut latest_release) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for written in world.stored.get("out").into_iter().flatten() {
        let event: serde_json::Value = serde_json::from_slice(&written.payload).unwrap();
        let (id, n) = (event["id"].as_str().unwrap().to_owned(), event["n"].as_u64().unwrap());
        let release = releases[&(id.clone(), n)];
        assert_eq!(event["seen"], n, "seed {seed}: forgotten or counted twice");
        assert!(
            latest_by_route.insert((id.clone(), written.path.clone()), n) < Some(n),
            "seed {seed}: out of order"
        );
        assert!(
            latest_release.insert(id.clone(), release) <= Some(release),
            "seed {seed}: overtaken by a newer release"
        );
        found.push((id, n, event["trail"].as_str().unwrap().to_owned()));
    }
    found.sort();
    due.sort();
    assert!(found == due, "seed {seed}: lost, repeated or mixed");
    assert_eq!(world.stored.get("_dead").map_or(0, Vec::len), malformed, "seed {seed}: dead letters");
}

#[test]
fn the_promises_hold() {
    super::seeds(30).for_each(run);
}

fn relay(paths: &str) -> String {
    let stage = |name, from, needs| {
        format!(
            "operator.{name} = {{ from = ['{from}'], epl = 'select v from {from}', depends_on = {needs} }}\n"
        )
    };
    let stages = [stage("a", "s", "[]"), stage("b", "a", "[]"), stage("c", "b", "['a']")].concat();
    format!("name = 'p'\npaths = '{paths}'\nsource.s.schema = 'v int'\nsink.out.from = ['c']\n{stages}")
}

#[test]
fn a_tuple_whose_path_does_not_fit_is_set_aside() {
    let mut world = World::new(0, &relay("dynamic"));
    let mut row = Vec::new();
    encode_row(&[Value::Int(7)], &mut row);
    let run = Tuples {
        path: vec![Hop { operator: "a".into(), version: 2 }],
        tuples: vec![Tuple { row: row.into(), ..Tuple::default() }],
    };
    let items = vec![Item { origin: "s".into(), body: Some(item::Body::Tuples(run)) }];
    let batch = Batch { release: 1, operator: "a".into(), items, ..Batch::default() };
    world.append("garoa.p.op.b.v1.0", Content::Record(record::Body::Batch(batch)));
    world.settle();

    let letter = &world.stored["_dead"][0];
    assert_eq!((letter.subject.as_str(), &letter.payload[..]), ("garoa.p.dead.c", &br#"{"v":7}"#[..]));
    assert_eq!(letter.reason.as_deref(), Some("it passed a@2, and this version depends on a@1"));
}

#[test]
fn a_dynamic_path_keeps_only_what_is_depended_on() {
    for (paths, expected) in [("static", "s@1,a@1,b@1,c@1"), ("dynamic", "c@1")] {
        let mut world = World::new(0, &relay(paths));
        world.publish("s", "{}".into());
        world.settle();
        assert_eq!(world.stored["out"][0].path, expected);
    }
}

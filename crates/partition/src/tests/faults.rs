//! Random graphs go through random upgrades, crashes, second hosts and lost messages.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use garoa_event::{Value, encode_row};
use garoa_proto::{Batch, Hop, Item, Tuple, Tuples, item, record};

use super::world::World;
use crate::Content;

const SOURCES: [&str; 2] = ["east", "west"];
const KEYS: u32 = 3;

/// Two sources, a counter that never changes behind each, some stages and a sink.
#[derive(Clone)]
struct Graph {
    /// Changes the sources' schema.
    spare_fields: usize,
    /// Each reads only from counters and earlier stages.
    stages: BTreeMap<String, Stage>,
    sink: BTreeSet<String>,
}

#[derive(Clone)]
struct Stage {
    from: BTreeSet<String>,
    /// It appends this to each event's `trail`.
    signature: String,
    partitions: u32,
}

impl Graph {
    fn new(rng: &mut Rng) -> Graph {
        let mut graph = Graph { spare_fields: 0, stages: BTreeMap::new(), sink: BTreeSet::new() };
        (0..4).for_each(|_| graph.mutate(rng));
        graph
    }

    fn mutate(&mut self, rng: &mut Rng) {
        let name = format!("s{}", rng.u8(..4));
        let is_read = self.stages.values().any(|stage| stage.from.contains(&name));
        let pick = |rng: &mut Rng, stages: Vec<&String>| {
            let names: Vec<_> =
                SOURCES.iter().map(|it| format!("count_{it}")).chain(stages.into_iter().cloned()).collect();
            (0..rng.u8(1..4)).map(|_| names[rng.usize(..names.len())].clone()).collect()
        };
        if is_read || rng.u8(..4) > 0 {
            let from = pick(rng, self.stages.keys().filter(|other| **other < name).collect());
            self.stages.insert(
                name.clone(),
                Stage { from, signature: format!("{name}:{} ", rng.u16(..)), partitions: rng.u32(1..3) },
            );
        } else {
            self.stages.remove(&name);
        }
        self.sink = pick(rng, self.stages.keys().collect());
        self.spare_fields += usize::from(rng.u8(..5) == 0);
    }

    fn text(&self) -> String {
        let spare: String = (0..self.spare_fields).map(|index| format!("spare{index} int, ")).collect();
        let mut text = format!("name = 'p'\nsink.out.from = {:?}\n", Vec::from_iter(&self.sink));
        for source in SOURCES {
            text += &format!("source.{source}.schema = '{spare}id string, n long'\n");
            let epl = format!("select id, n, count(*) as seen, '' as trail from {source}");
            text += &format!(
                "operator.count_{source} = {{ from = ['{source}'], key = 'id', partitions = 2, epl = \"{epl}\" }}\n"
            );
        }
        for (name, Stage { from, signature, partitions }) in &self.stages {
            let merge: String =
                from.iter().map(|input| format!("insert into merged select * from {input}; ")).collect();
            let epl = format!("{merge}select id, n, seen, trail || '{signature}' as trail from merged");
            let from = Vec::from_iter(from);
            text += &format!(
                "operator.{name} = {{ from = {from:?}, key = 'id', partitions = {partitions}, epl = \"{epl}\" }}\n"
            );
        }
        text
    }

    /// The trail of each route from a source to a reader of `from`.
    fn trails(&self, source: &str, from: &BTreeSet<String>) -> Vec<String> {
        let through = |name: &String| match self.stages.get(name) {
            Some(stage) => {
                self.trails(source, &stage.from).into_iter().map(|trail| trail + &stage.signature).collect()
            }
            None => Vec::from_iter(name.ends_with(source).then(String::new)),
        };
        from.iter().flat_map(through).collect()
    }
}

fn run(seed: u64) {
    let mut graph = Graph::new(&mut Rng::with_seed(seed));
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
                releases.insert((id.clone(), *n), world.releases.len());
                due.extend(
                    graph.trails(source, &graph.sink).into_iter().map(|trail| (id.clone(), *n, trail)),
                );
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
    let seeds =
        std::env::var("GAROA_SEEDS").map_or(30, |seeds| seeds.parse().expect("GAROA_SEEDS is a number"));
    (0..seeds).for_each(run);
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

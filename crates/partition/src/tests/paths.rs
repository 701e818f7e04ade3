//! What a tuple's path holds, and where it may go with it.

use garoa_event::{Value, encode_row};
use garoa_proto::{Batch, Hop, Item, Tuple, Tuples, item, record};

use super::world::World;
use crate::Content;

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
    for (paths, expected) in [("static", "s@1,a@1,b@1,c@1"), ("dynamic", "c@1"), ("off", "")] {
        let mut world = World::new(0, &relay(paths));
        world.publish("s", "{}".into());
        world.settle();
        assert_eq!(world.stored["out"][0].path, expected);
    }
}

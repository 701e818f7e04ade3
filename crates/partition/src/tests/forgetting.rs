//! Forgetting a key, under many orders of steps and with faults.

use garoa_proto::{Forget, record};

use super::world::World;
use crate::Content;

const PIPELINE: &str = "name = 'p'
    source.s.schema = 'id string'
    operator.rule = { from = ['s'], key = 'id', epl = 'select count(*) as n from s#time(9 sec)' }
    sink.out.from = ['rule']";

#[test]
fn a_key_starts_afresh_and_its_timers_are_gone_whatever_crashes() {
    for seed in super::seeds(40) {
        let mut world = World::new(seed, PIPELINE);
        world.fault_odds = 3;
        let send = |world: &mut World| {
            ["a", "b", "c"].iter().for_each(|id| world.publish("s", format!(r#"{{"id":"{id}"}}"#)));
            (0..200).for_each(|_| world.step());
            world.settle();
        };
        send(&mut world);
        let forget = record::Body::Forget(Forget { key: "b".into(), fields: vec![] });
        world.append("garoa.p.op.rule.v1.0", Content::Record(forget));
        (0..200).for_each(|_| world.step());
        world.now = 5000;
        send(&mut world);
        world.tick(10_000);
        world.settle();

        let counts = |id: &str| {
            let own = world.stored["out"].iter().filter(|it| it.subject.ends_with(id));
            String::from_iter(
                own.flat_map(|it| it.payload.iter().filter(|it| it.is_ascii_digit()).map(|it| *it as char)),
            )
        };
        assert_eq!(["a", "b", "c"].map(counts), ["121", "11", "121"], "seed {seed}");
        assert!(world.counts().all(|it| it.received == it.processed + it.set_aside + it.waiting));
    }
}

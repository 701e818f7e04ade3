//! A table against a map, through checkpoints and restarts.

use super::live::Live;

const PIPELINE: &str = "name = 'p'
source.events.schema = 'id int, kind int'
table.things = { schema = 'a int, b int, kind int', key = ['a', 'b'] }
sink.out.from = ['find']
operator.find = { from = ['events'], key = 'id', partitions = 2, epl = 'select a, b from events e, things t where t.kind = e.kind' }";

#[test]
fn each_event_finds_the_latest_rows_in_the_order_of_their_changes() {
    for seed in super::seeds(50) {
        let (mut rng, mut live) = (fastrand::Rng::with_seed(seed), Live::new(PIPELINE, 0));
        let (mut rows, mut expected) = (Vec::<(u8, u8, u8)>::new(), Vec::new());
        for _ in 0..200 {
            let (a, b, kind, host) = (rng.u8(..4), rng.u8(..4), rng.u8(..3), rng.usize(..live.hosts()));
            match rng.u8(..8) {
                0 => live.save(host),
                1 => live.restart(host),
                action @ 2..5 => {
                    let is_deleted = action == 2;
                    live.publish(
                        "things",
                        &format!(r#"{{"a":{a},"b":{b},"kind":{kind},"_deleted":{is_deleted}}}"#),
                    );
                    rows.retain(|row| (row.0, row.1) != (a, b));
                    rows.extend((!is_deleted).then_some((a, b, kind)));
                }
                _ => {
                    live.publish("events", &format!(r#"{{"id":{a},"kind":{kind}}}"#));
                    let found = rows.iter().filter(|row| row.2 == kind);
                    expected.extend(found.map(|(a, b, _)| format!(r#"{{"a":{a},"b":{b}}}"#)));
                }
            }
        }
        assert_eq!((live.results(), live.reasons()), (expected, Vec::new()), "seed {seed}");
        assert_eq!(live.partition("find").keys().count(), 0);
    }
}

//! Timers on quiet streams, and events that bring their own time.

use anyhow::Result;
use garoa_harness::{Signal, until};
use serde_json::json;

use crate::{deployed, results, send, with_file};

fn batches(source_settings: &str, threshold: u32) -> String {
    format!(
        r#"name = "p"
[source.events]
schema = "id string, at long, v int"
sender = "id"
{source_settings}
[operator.sieve]
from = ["events"]
epl = "select * from events where v > {threshold}"
[operator.window]
from = ["sieve"]
key = "id"
partitions = 2
epl = "select sum(v) as s from sieve#time_batch(2 sec) having count(*) > 0"
[sink.out]
from = ["window"]
"#
    )
}

#[test]
fn a_window_closes_on_a_quiet_stream_once_through_an_upgrade_and_a_crash() -> Result<()> {
    let node = deployed(&batches("", 0))?;
    let source = node.process("p events")?;
    send(&node, "a", r#"[{"v":1},{"v":2}]"#)?;
    with_file(&node, "upgrade", &batches("", 1))?;
    node.process("p window")?.signal(Signal::KILL);
    assert_eq!(results(&node, 1)?, [json!({ "s": 3 })]);
    assert!(source.is_alive());
    Ok(())
}

#[test]
fn each_key_has_a_clock_and_events_that_do_not_fit_it_are_set_aside() -> Result<()> {
    let node = deployed(&batches("time = 'at'\nlateness = '500ms'", 0))?;
    // Years apart, and out of order within the lateness.
    send(
        &node,
        "new",
        r#"[{"at":1700000000400,"v":1},{"at":1700000000000,"v":2},{"at":1700000002100,"v":4}]"#,
    )?;
    send(
        &node,
        "old",
        r#"[{"at":1400000001000,"v":10},{"at":1400000000000,"v":20},{"at":9000000000000,"v":40},{"v":80}]"#,
    )?;
    let mut sums: Vec<_> = results(&node, 3)?.iter().map(|event| event["s"].as_i64()).collect();
    sums.sort();
    assert_eq!(sums, [3, 4, 10].map(Some));

    let reasons: Vec<_> = node.dead_letters("p")?.into_iter().map(|letter| letter.reason).collect();
    assert!(
        matches!(&reasons[..], [a, b, c] if a.contains("late") && b.contains("future") && c.contains("missing")),
        "{reasons:?}"
    );
    send(&node, "seconds", r#"{"at":1700000000,"v":1}"#)?;
    until("a warning", || Ok(node.garoa(&["status"])?.contains("look like seconds")))
}

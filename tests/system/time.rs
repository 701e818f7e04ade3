//! Timers on quiet streams, and events that bring their own time.

use anyhow::Result;
use garoa_harness::{Signal, until};
use serde_json::json;

use crate::{deployed, operator_status, results, send, with_file};

const BATCH: &str = "select sum(v) as s from sieve#time_batch(2 sec) having count(*) > 0";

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
epl = "{BATCH}"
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
fn a_backlog_is_not_taken_for_silence() -> Result<()> {
    let silence = "select a.id as id from pattern [every a=sieve -> (timer:interval(5 sec) and not sieve(v = a.v + 1))] where a.v = 1";
    let node = deployed(&batches("", 0).replace(BATCH, silence))?;
    send(&node, "silent", r#"{"v":1}"#)?;
    send(&node, "alive", r#"{"v":1}"#)?;
    until("the timers to be set", || Ok(operator_status(&node, "window")?["counts"]["processed"] == 2))?;
    let sieve = node.process("p sieve")?;
    sieve.signal(Signal::STOP);
    send(&node, "alive", r#"{"v":2}"#)?;
    until(
        "the timers to be overdue",
        || Ok(operator_status(&node, "sieve")?["backlog"].as_u64() > Some(20)),
    )?;
    assert_eq!(node.stored_count("p", "out")?, 0);
    sieve.signal(Signal::KILL);
    assert_eq!(results(&node, 1)?, [json!({ "id": "silent" })]);
    Ok(())
}

#[test]
fn each_key_has_a_clock_and_events_that_do_not_fit_it_are_set_aside() -> Result<()> {
    let node = deployed(&batches("time = 'at'\nlateness = '500ms'\nidle = '1s'", 0))?;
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

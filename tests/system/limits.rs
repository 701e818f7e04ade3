//! Keys that take too much memory or give too many results, and keys that come and go.

use anyhow::Result;
use garoa_harness::{megabytes, rises_to, until};
use serde_json::json;

use crate::{deployed, operator_status, results, send, with_file};

fn pipeline(epl: &str, settings: &str) -> String {
    format!(
        "name = 'p'
        source.events = {{ schema = 'id string, v int, pad string', retain.size = '64MB' }}
        sink.out = {{ from = ['rule'], retain.size = '8MB' }}
        [operator.rule]
        from = ['events']
        key = 'id'
        epl = '{epl}'
        {settings}"
    )
}

fn lines(events: impl Iterator<Item = serde_json::Value>) -> String {
    String::from_iter(events.map(|event| format!("{event}\n")))
}

#[test]
fn a_key_that_has_been_quiet_for_forget_after_is_freed() -> Result<()> {
    let node = deployed(&pipeline("select count(*) as n from events#length(3)", "forget_after = '1s'"))?;
    send(&node, "a", r#"[{"id":"gone"},{"id":"gone"}]"#)?;
    results(&node, 2)?;
    until("the key to be freed", || Ok(node.garoa(&["state", "rule", "gone"])?.contains("holds nothing")))?;
    send(&node, "a", r#"{"id":"gone"}"#)?;
    assert_eq!(results(&node, 3)?, [1, 2, 1].map(|n| json!({ "n": n })));
    Ok(())
}

#[test]
fn a_key_that_fills_the_state_is_refused_alone() -> Result<()> {
    let node = deployed(&pipeline("select id from events#time(1 hour) where v > 5", ""))?;
    // What a host logs on a machine with 48 MB: a `Record` of format 1, whose `Room` has 2^24 bytes.
    let room = b"\x08\x01\xa2\x01\x05\x08\x80\x80\x80\x08";
    let noise = lines((0..9).map(|_| json!({ "id": "noisy", "v": 0, "pad": "x".repeat(100_000) })));
    (0..3).try_for_each(|_| send(&node, "a", noise.clone()))?;
    until("the host to log its own room", || {
        let log = node.block_on(node.stream("garoa.p.op.rule.v1.0.room")?.get_info())?;
        Ok(node.is_idle("p")? && log.state.last_sequence > 3)
    })?;
    crate::publish(&node, "garoa.p.op.rule.v1.0.room", &[], room.to_vec())?;
    (0..25).try_for_each(|_| send(&node, "a", noise.clone()))?;
    send(&node, "a", lines((0..100).map(|bed| json!({ "id": format!("bed{bed}"), "v": 9 }))))?;
    assert_eq!(results(&node, 100)?.len(), 100);
    let letters = node.dead_letters("p")?;
    assert!(!letters.is_empty() && letters.iter().all(|it| it.event["id"] == "noisy"));
    Ok(())
}

#[test]
#[ignore = "takes a minute and 2 GB"]
fn memory_and_no_count_limits_the_keys() -> Result<()> {
    const KEYS: u64 = 2_020_000;
    let node = deployed(&pipeline("select id from events#length(3) where v > 5", ""))?;
    for first in (0..KEYS).step_by(20_000) {
        let keys = String::from_iter((first..first + 20_000).map(|key| format!("{{\"id\":\"{key}\"}}\n")));
        until("the source to have room", || send(&node, "a", keys.clone()).map(|()| true))?;
    }
    send(&node, "a", r#"{"id":"new","v":9}"#)?;
    // The rule may be too busy to answer, but its log shows that it is getting on.
    rises_to("the last event", KEYS, || {
        let trimmed = node.stream("garoa.p.op.rule.v1.0.*")?.cached_info().state.first_sequence;
        Ok(if node.stored_count("p", "out")? > 0 { KEYS } else { trimmed })
    })?;
    assert_eq!(results(&node, 1)?, [json!({ "id": "new" })]);
    assert_eq!(operator_status(&node, "rule")?["counts"]["processed"], KEYS + 1);
    Ok(())
}

#[test]
fn one_message_into_a_self_join_takes_bounded_memory_and_a_corrected_rule_gets_through() -> Result<()> {
    let pairs = "select a.v as a, b.v as b from events#time(1 min) a, events#time(1 min) b where a.v != b.v";
    // A second rule takes the flood, which a sink would need minutes to store.
    let text = |epl, settings| {
        let sieve = "[operator.sieve]\nfrom = ['rule']\nepl = 'select a from rule where a = b'";
        format!("{}\n{sieve}", pipeline(epl, settings).replace("{ from = ['rule']", "{ from = ['sieve']"))
    };
    let node = deployed(&text(pairs, ""))?;
    let rule = node.process("p rule")?;
    send(&node, "a", lines((0..10_000).map(|v| json!({ "id": "z", "v": v }))))?;
    rises_to("pairs", 1_000_000, || {
        Ok(operator_status(&node, "rule")?["counts"]["emitted"].as_u64().unwrap_or(0))
    })?;
    let memory = megabytes(&[rule.pid]);
    assert!(rule.is_alive() && memory < 400.0, "{memory} MB");

    with_file(&node, "upgrade", &text("select v as a, v as b from events#length(1)", "state = 'reset'"))?;
    send(&node, "a", r#"{"id":"z","v":7}"#)?;
    assert_eq!(results(&node, 1)?, [json!({ "a": 7 })]);
    assert!(node.dead_letters("p")?.iter().all(|letter| letter.reason.contains("floods the output")));
    Ok(())
}

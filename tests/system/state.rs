//! Rules that are edited under load, and keep what they hold.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result};
use garoa_harness::{Node, Signal, rises_to};
use serde_json::{Value, json};

use crate::load::{Load, flows};
use crate::{deployed, publish, results, send, until_idle, with_file};

/// The load's senders go through the same rule as `probe`, each under its own key.
fn pipeline(epl: &str) -> String {
    format!(
        "name = 'p'
        source.events = {{ schema = 'id string, n long', sender = 'id' }}
        operator.rule = {{ from = ['events'], key = 'id', partitions = 2, epl = '{epl}' }}
        sink.out.from = ['rule']"
    )
}

fn probe(node: &Node, numbers: &[u64]) -> Result<()> {
    numbers.iter().try_for_each(|n| send(node, "probe", json!({ "n": n }).to_string()))
}

fn of_probe(events: &[Value], field: &str) -> Vec<Value> {
    events.iter().filter(|it| it["id"] == "probe").map(|it| it[field].clone()).collect()
}

#[test]
fn a_resized_window_keeps_the_events_that_fit() -> Result<()> {
    let sum = |length| pipeline(&format!("select id, n, sum(n) as s from events#length({length})"));
    for (length, expected) in [(2, 7), (5, 10)] {
        let node = deployed(&sum(3))?;
        let load = Load::start(&node)?;
        probe(&node, &[1, 2, 3])?;
        assert!(with_file(&node, "upgrade", &sum(length))?.contains("state is converted"));
        // The probe's key may still be in the old version, in a checkpoint or in the log.
        node.process("operator p rule v2")?.signal(Signal::KILL);
        probe(&node, &[4])?;
        let total = load.stop(&node)?.values().sum::<u64>() + 4;
        assert_eq!(of_probe(&results(&node, total)?, "s"), [1, 3, 6, expected]);

        let (stored, mut windows) = (node.results("p", "out")?, BTreeMap::<_, VecDeque<u64>>::new());
        for result in &stored {
            let window = windows.entry(result.event["id"].to_string()).or_default();
            window.push_front(window.front().unwrap_or(&0) + 1);
            window.truncate(if result.path.ends_with("rule@1") { 3 } else { length });
            assert_eq!(
                (&result.event["n"], &result.event["s"]),
                (&json!(window[0]), &json!(window.iter().sum::<u64>()))
            );
        }
        assert_eq!(stored.len() as u64, total);
    }
    Ok(())
}

#[test]
fn a_door_that_opens_before_an_upgrade_and_closes_after_it_matches_once() -> Result<()> {
    let door = |more: &str| {
        pipeline(&format!(
            "select a.id as id, b.n as closed{more} from pattern [every a=events(n % 2 = 1) -> b=events(n % 2 = 0)]"
        ))
    };
    let node = deployed(&door(""))?;
    let load = Load::start(&node)?;
    probe(&node, &[1])?;
    with_file(&node, "upgrade", &door(", a.n as opened"))?;
    probe(&node, &[2, 4])?;
    let sent = load.stop(&node)?;
    let events = results(&node, sent.values().map(|count| count / 2).sum::<u64>() + 1)?;
    assert_eq!(of_probe(&events, "opened"), [1]);
    for (id, count) in sent {
        let closed = events.iter().filter(|it| it["id"] == id).map(|it| it["closed"].as_u64());
        assert!(closed.eq((2..=count).step_by(2).map(Some)), "{id}");
    }
    Ok(())
}

#[test]
fn a_silence_timer_fires_once_and_a_replaced_one_does_not_live_on() -> Result<()> {
    let with_silence = |period: &str, columns: &str| {
        let pattern = format!("every b=beats(ok) -> (timer:interval({period}) and not beats(ok))");
        format!(
            "{}
            source.beats = {{ schema = 'id string, ok boolean, ts long', sender = 'id', time = 'ts' }}
            sink.alarms.from = ['silence']
            [operator.silence]
            from = ['beats']
            key = 'id'
            epl = 'select b.id as id, (current_timestamp - b.ts) / 60000 as minutes{columns} from pattern [{pattern}]'",
            pipeline(&format!("select id, n{columns} from events"))
        )
    };
    let node = deployed(&with_silence("10 min", ""))?;
    let load = Load::start(&node)?;
    // Each key has its own clock, which these events move.
    let beat = |id: &str, minute: i64, ok: bool| {
        let event = json!({ "ok": ok, "ts": 1_700_000_000_000 + minute * 60_000 });
        publish(&node, &format!("garoa.p.in.beats.{id}"), &[], event.to_string()).map(drop)
    };
    let alarms = |count: u64| {
        rises_to("alarms", count, || node.stored_count("p", "alarms"))?;
        let alarm = |event: Value| Some((event["id"].as_str()?.to_owned(), event["minutes"].as_f64()?));
        node.results("p", "alarms")?
            .into_iter()
            .map(|it| alarm(it.event).context("no alarm"))
            .collect::<Result<Vec<_>>>()
    };

    ["kept", "longer", "quiet"].iter().try_for_each(|id| beat(id, 0, true))?;
    with_file(&node, "upgrade", &with_silence("10 min", ", 2 as revision"))?;
    beat("kept", 15, false)?;
    with_file(&node, "upgrade", &with_silence("30 min", ", 3 as revision"))?;
    [15, 45].iter().try_for_each(|minute| beat("longer", *minute, false))?;
    beat("kept", 45, false)?;
    assert_eq!(alarms(2)?, [("kept".into(), 10.0), ("longer".into(), 30.0)]);

    // No event touches this key, and still its timer goes by the new rule.
    with_file(&node, "upgrade", &with_silence("0.01 min", ", 4 as revision"))?;
    assert_eq!(alarms(3)?[2], ("quiet".into(), 0.01));
    beat("quiet", 60, false)?;
    flows(&node)?;
    load.stop(&node)?;
    until_idle(&node)?;
    assert_eq!((alarms(3)?.len(), node.dead_letters("p")?.len()), (3, 0));
    Ok(())
}

//! Senders that are held up, wrong timestamps, broadcasts and routes that are stuck.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use garoa_harness::{Node, Signal, until};
use serde_json::{Value, json};

use crate::{deployed, operator_status, publish, results, send};

const MINUTE: i64 = 60_000;
const SILENCE: &str =
    "select a.v as v from pattern [every a=events -> (timer:interval(60 sec) and not events)]";

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// `source` and `rule` are more lines of those tables.
fn pipeline(source: &str, epl: &str, rule: &str) -> String {
    format!(
        "name = 'p'
        sink.out.from = ['rule']
        [source.events]
        schema = 'id string, ts long, v int'
        sender = 'id'
        time = 'ts'
        {source}
        [operator.rule]
        from = ['events']
        key = 'id'
        epl = '''{epl}'''
        {rule}"
    )
}

fn readings(node: &Node, sender: &str, readings: &[(i64, i64)]) -> Result<()> {
    readings.iter().try_for_each(|(ts, v)| send(node, sender, json!({ "ts": ts, "v": v }).to_string()))
}

fn broadcast(node: &Node, event: Value) -> Result<()> {
    publish(node, "garoa.p.in.news.office", &[], event.to_string()).map(drop)
}

fn values(node: &Node, count: u64) -> Result<Vec<i64>> {
    Ok(results(node, count)?.iter().filter_map(|event| event["v"].as_i64()).collect())
}

fn reasons(node: &Node) -> Result<Vec<String>> {
    Ok(node.dead_letters("p")?.into_iter().map(|letter| letter.reason).collect())
}

fn until_processed(node: &Node, count: u64) -> Result<()> {
    until(
        "the rule to have its events",
        || Ok(operator_status(node, "rule")?["counts"]["processed"] == count),
    )
}

#[test]
fn a_sensor_that_is_held_up_gives_the_results_of_one_on_time() -> Result<()> {
    let sums = "select sum(v) as v from events#time_batch(1 sec, 0L) having count(*) > 0";
    let node = deployed(&pipeline("", sums, ""))?;
    let start = now() / 1000 * 1000;
    readings(&node, "slow", &[(start, 1)])?;
    until("the sensor to have been held up for 4 s", || Ok(now() > start + 4000))?;
    readings(&node, "slow", &[(start + 500, 2), (start + 1500, 4), (start + 1600, 8), (start + 2000, 16)])?;
    assert_eq!((values(&node, 2)?, reasons(&node)?), (vec![3, 12], vec![]));
    Ok(())
}

#[test]
fn a_backlog_after_a_long_absence_counts_unless_a_result_has_gone_out() -> Result<()> {
    let pair =
        "select b.v as v from pattern [every a=events(v = 9) -> b=events(v < 0) where timer:within(1 sec)]";
    let node = deployed(&pipeline("idle = '100ms'", pair, ""))?;
    let start = now();
    readings(&node, "away", &[(start, 9)])?;
    until_processed(&node, 1)?;
    until("the match to expire", || Ok(node.garoa(&["state", "rule", "away"])?.contains("holds nothing")))?;
    readings(&node, "away", &[(start + 200, -1)])?;
    assert_eq!((values(&node, 1)?, reasons(&node)?), (vec![-1], vec![]));
    Ok(())
}

#[test]
fn one_wrong_timestamp_costs_only_its_event() -> Result<()> {
    let rule = format!("insert into Out {SILENCE}; insert into Out select v from events; select * from Out");
    let node = deployed(&pipeline("", &rule, ""))?;
    let start = now();
    let batch = |times: &[(i64, i64)]| {
        json!(Vec::from_iter(times.iter().map(|(ts, v)| json!({ "ts": ts, "v": v })))).to_string()
    };
    send(&node, "ahead", batch(&[(start, 1), (start + 50 * MINUTE, -1), (start + 100, 2)]))?;
    send(&node, "first-ahead", batch(&[(start + 59 * MINUTE, -2), (start, 3)]))?;
    send(&node, "first-in-1970", batch(&[(4000, -3), (start, 4)]))?;
    let old = 1_200_000_000_000;
    send(&node, "in-2008", batch(&[(old, 5), (old + 50 * MINUTE, -4), (old + 1000, 6), (old + 2000, 7)]))?;
    assert_eq!(values(&node, 7)?, [1, 2, 3, 4, 5, 6, 7]);
    let letters = node.dead_letters("p")?;
    assert_eq!(Vec::from_iter(letters.iter().filter_map(|it| it.event["v"].as_i64())), [-1, -2, -3, -4]);
    Ok(())
}

#[test]
fn a_sender_whose_clock_is_wrong_and_is_then_set_keeps_its_window() -> Result<()> {
    let rule = format!(
        "insert into Out {SILENCE}; insert into Out select sum(v) as v from events#time(1 hour); select * from Out"
    );
    let node = deployed(&pipeline("", &rule, ""))?;
    let (start, ahead) = (now(), now() + 180 * MINUTE);
    let times = [4000, 4100, start, start + 100, 3000, 3100, ahead, ahead + 100];
    send(&node, "a", json!(times.map(|ts| json!({ "ts": ts, "v": 1 }))).to_string())?;
    assert_eq!((values(&node, 8)?, reasons(&node)?), (vec![1, 2, 3, 4, 5, 6, 7, 8], vec![]));
    Ok(())
}

#[test]
fn a_gap_of_years_does_not_fire_for_each_period() -> Result<()> {
    let snapshots = "select max(v) as v from events#time(5 min) output snapshot every 1 min";
    let node = deployed(&pipeline("", snapshots, ""))?;
    let (first, second) = (1_200_000_000_000, 1_300_000_020_000);
    readings(&node, "a", &[(first, 1), (second, 2), (second + MINUTE, 2)])?;
    until_processed(&node, 3)?;
    let all = results(&node, 6)?;
    assert!(all.len() < 30 && all[0]["v"] == 1 && all[all.len() - 1]["v"] == 2, "{all:?}");
    Ok(())
}

#[test]
fn the_last_batch_by_a_timestamp_closes_on_a_quiet_stream() -> Result<()> {
    let node = deployed(&pipeline(
        "idle = '1s'",
        "select count(*) as v from events#ext_timed_batch(ts, 2 sec)",
        "",
    ))?;
    let start = now() - 2 * MINUTE;
    send(&node, "a", json!([0, 300, 700].map(|after| json!({ "ts": start + after }))).to_string())?;
    assert_eq!(values(&node, 1)?, [3]);
    readings(&node, "a", &[(start + 90_000, 0)])?;
    assert_eq!(values(&node, 2)?, [3, 1]);
    Ok(())
}

#[test]
fn a_broadcast_does_not_set_the_clock_of_a_new_key() -> Result<()> {
    let rule = "insert into Hot select e.v as v, e.v > n.most as is_hot from events e unidirectional, news#lastevent n;
        select a.v as v from pattern [a=Hot(is_hot) -> (timer:interval(5 min) and not Hot(not is_hot))]";
    let node = deployed(&pipeline("", rule, "broadcast = ['news']\n[source.news]\nschema = 'most int'"))?;
    broadcast(&node, json!({ "most": 8 }))?;
    until_processed(&node, 1)?;
    let start = now() - 10 * MINUTE;
    readings(
        &node,
        "a",
        &[(start, 9), (start + 4 * MINUTE, 10), (start + 8 * MINUTE, 11), (start + 9 * MINUTE, 5)],
    )?;
    assert_eq!(values(&node, 1)?, [9]);
    Ok(())
}

#[test]
fn a_broadcast_meets_each_key_at_its_own_time_whichever_comes_first() -> Result<()> {
    let rule = "select n.v as v from pattern [every e=events -> (every n=news) where timer:within(600 sec)]";
    let news = "broadcast = ['news']\n[source.news]\nschema = 'ts long, v int'\ntime = 'ts'";
    let node = deployed(&pipeline("idle = '1s'", rule, news))?;
    let start = 1_200_000_000_000;
    readings(&node, "before", &[(start, 0)])?;
    until_processed(&node, 1)?;
    for (v, after) in [-2000, 300_000, 600_500, 60 * MINUTE].into_iter().enumerate() {
        broadcast(&node, json!({ "ts": start + after, "v": v }))?;
    }
    until_processed(&node, 5)?;
    readings(&node, "after", &[(start, 0)])?;
    for key in ["before", "after"] {
        readings(&node, key, &[(start + 61 * MINUTE, 0)])?;
    }
    until_processed(&node, 8)?;
    // The first is older than the key that was already there, which takes it at its clock and says so.
    let mut values = values(&node, 3)?;
    values.sort();
    assert_eq!(values, [0, 1, 1]);
    assert_eq!(operator_status(&node, "rule")?["counts"]["overtaken"], 1);
    until("a problem", || Ok(node.garoa(&["status"])?.contains("over a second later")))
}

#[test]
fn an_event_on_one_route_fires_no_timer_that_one_held_up_on_another_would_cancel() -> Result<()> {
    for time in ["", "time = 'ts'"] {
        let node = deployed(&format!(
            "name = 'p'
            sink.out.from = ['rule']
            operator.opened = {{ from = ['events'], epl = 'select * from events where v > 0' }}
            operator.closed = {{ from = ['events'], epl = 'select * from events where v < 0' }}
            [operator.rule]
            from = ['opened', 'closed']
            key = 'id'
            epl = 'select a.v as v from pattern [every a=opened -> (timer:interval(3 sec) and not closed(v = -a.v))]'
            [source.events]
            schema = 'id string, ts long, v int'
            sender = 'id'
            idle = '1s'
            {time}"
        ))?;
        let (start, route) = (now(), node.process("p closed")?);
        readings(&node, "door", &[(start, 1)])?;
        until_processed(&node, 1)?;
        route.signal(Signal::STOP);
        readings(&node, "door", &[(start + 100, -1)])?;
        let held_up = now();
        until("the timer to be overdue", || Ok(now() > held_up + 3200))?;
        readings(&node, "door", &[(now(), 2)])?;
        until("the later event to come", || Ok(operator_status(&node, "rule")?["counts"]["received"] == 2))?;
        route.signal(Signal::CONT);
        assert_eq!(values(&node, 1)?, [2]);
    }
    Ok(())
}

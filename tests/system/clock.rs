//! Steps of a node's wall clock, which its broker shares.

use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use garoa_harness::{Node, Signal, WallClock, rises_to, until};
use serde_json::{Value, json};

use crate::backups::{back_up, restored};
use crate::{GAROA, operator_status, publish, results, send, with_file};

const HOUR: i64 = 3600;

fn deployed(clock: &WallClock, text: &str) -> Result<Node> {
    let node =
        Node::from_file(GAROA, "name = 'cloud'\nlayer = 'cloud'", &[("environment", &clock.environment()?)])?;
    with_file(&node, "deploy", text).map(|_| node)
}

/// All is retained for an hour, but the results of `brief`.
const RETAINING: &str = r#"name = "p"
dead = { retain = { age = "1h" } }
source.events = { schema = "n long", retain = { age = "1h" } }
sink.out = { from = ["events"], retain = { age = "1h" } }
sink.brief = { from = ["events"], retain = { age = "1s" } }
"#;

/// Sends an event, and waits until `brief` has let it go. So by then retention has been at work.
fn let_retention_run(node: &Node, count: u64) -> Result<()> {
    until("an event to be stored", || send(node, "a", r#"{"n":0}"#).map(|()| true))?;
    until("a result to expire", || Ok(operator_status(node, "brief")?["expired"] == count))
}

/// How much of the input, the results and the dead letters has expired.
fn expired(node: &Node) -> Result<[u64; 3]> {
    let streams =
        [node.source_log("p", "events")?, node.stream("garoa.p.out.out.*")?, node.stream("garoa.p.dead.*")?];
    Ok(streams.map(|it| it.cached_info().state.first_sequence - 1))
}

#[test]
#[ignore = "needs GAROA_STEPPED_BROKER"]
fn no_step_expires_anything_or_holds_expiry_up_and_real_downtime_counts() -> Result<()> {
    let clock = WallClock::new()?;
    clock.set_to_1970()?;
    let mut node = deployed(&clock, RETAINING)?;
    let once = |node: &Node| publish(node, "garoa.p.in.events.a", &[("Nats-Msg-Id", "x")], r#"{"n":1}"#);
    once(&node)?;
    send(&node, "a", "not an event")?;
    results(&node, 1)?;

    clock.set_ahead(0)?;
    let_retention_run(&node, 2)?;
    node.stop(Signal::KILL)?;
    clock.set_ahead(5 * HOUR)?;
    node.start_again()?;
    let_retention_run(&node, 3)?;
    node.power_off()?;
    clock.set_to_1970()?;
    node.start_again()?;
    let_retention_run(&node, 4)?;
    assert_eq!(once(&node)?["duplicate"], json!(true));
    assert_eq!(expired(&node)?, [0; 3]);

    clock.set_ahead(0)?;
    node.restart(Signal::TERM)?;
    node.power_off()?;
    clock.set_ahead(2 * HOUR)?;
    node.start_again()?;
    until("what is two hours old to expire", || Ok(!expired(&node)?.contains(&0)))
}

/// An alarm for a sender that is silent for three seconds, and a count of the last minute with the time of day.
pub const WATCHING: &str = r#"name = "p"
source.events = { schema = "id string, n long", sender = "id" }
sink.alarms.from = ["silent"]
sink.out.from = ["recent"]
[operator.silent]
from = ["events"]
key = "id"
epl = """select a.id as id, current_timestamp as at
         from pattern [every a=events(n > 0) -> (timer:interval(3 sec) and not events)]"""
[operator.recent]
from = ["events"]
epl = "select count(*) as n, current_timestamp as at from events#time(10 min)"
"#;

/// Whether a result's time of day is that of a clock that is so many seconds ahead.
fn is_ahead_by(result: &Value, seconds: i64) -> bool {
    let now = UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs() as i64);
    result["at"].as_i64().is_some_and(|at| (at / 1000 - now - seconds).abs() < 100)
}

/// Does something between a sender's last event and its alarm, which must come, and no sooner than is due. Gives the alarm.
pub fn alarm_through(sender: &Node, reader: &Node, change: impl FnOnce() -> Result<()>) -> Result<Value> {
    let (before, began) = (reader.stored_count("p", "alarms")?, Instant::now());
    let id = format!("quiet-{before}");
    until("an event to be stored", || send(sender, &id, r#"{"n":1}"#).map(|()| true))?;
    change()?;
    // Another sender's event moves a shared clock too.
    until("an event to be stored", || send(sender, "other", r#"{"n":0}"#).map(|()| true))?;
    rises_to("the alarm", before + 1, || reader.stored_count("p", "alarms"))?;
    assert!(began.elapsed() >= Duration::from_secs(3), "it came after {:?}", began.elapsed());
    let alarm = reader.results("p", "alarms")?.pop().context("no alarm")?.event;
    assert_eq!(alarm["id"], id);
    Ok(alarm)
}

/// No event has left the window, of at least so many.
pub fn window_is_whole(node: &Node, events: u64) -> Result<()> {
    rises_to("the counts", events, || node.stored_count("p", "out"))?;
    let counts = Vec::from_iter(node.results("p", "out")?.iter().map(|it| it.event["n"].as_u64()));
    assert_eq!(counts, Vec::from_iter((1..=counts.len() as u64).map(Some)));
    Ok(())
}

#[test]
#[ignore = "needs GAROA_STEPPED_BROKER"]
fn a_step_moves_the_time_of_day_and_no_timer_or_window() -> Result<()> {
    let clock = WallClock::new()?;
    clock.set_to_1970()?;
    let node = deployed(&clock, WATCHING)?;
    for seconds in [0, -HOUR, HOUR] {
        let alarm = alarm_through(&node, &node, || clock.set_ahead(seconds))?;
        let count = node.results("p", "out")?.pop().context("no count")?.event;
        assert!(is_ahead_by(&alarm, seconds) && is_ahead_by(&count, seconds), "{alarm} {count}");
    }
    window_is_whole(&node, 6)?;
    assert_eq!(node.status("p")?["problems"], json!([]));

    // A backup has the node's time, which is not that of the wall clock where it is restored.
    let copy = restored(&back_up(&node, "backup")?)?;
    assert!(is_ahead_by(&alarm_through(&copy, &copy, || Ok(()))?, 0));
    window_is_whole(&copy, 8)
}

#[test]
#[ignore = "needs GAROA_STEPPED_BROKER"]
fn a_step_ends_a_period_of_the_calendar_once_and_no_other() -> Result<()> {
    let rule = |name, epl| {
        format!("operator.{name} = {{ from = ['events'], epl = 'select count(*) as n from {epl}' }}")
    };
    let rules =
        [rule("daily", "events#time_batch(1 day, 0)"), rule("often", "events output snapshot every 1 hour")];
    let ends = "name = 'p'\nsource.events.schema = 'n long'\nsink.out.from = ['daily']\nsink.hourly.from = ['often']";
    let clock = WallClock::new()?;
    clock.set_to_1970()?;
    let node = deployed(&clock, &format!("{ends}\n{}", rules.join("\n")))?;
    send(&node, "a", "{}")?;

    // The first day is long over, and the next has three seconds to go.
    clock.set_ahead(24 * HOUR - 3 - UNIX_EPOCH.elapsed()?.as_secs() as i64 % (24 * HOUR))?;
    send(&node, "a", "[{},{}]")?;
    assert_eq!(results(&node, 2)?[..2], [json!({ "n": 1 }), json!({ "n": 2 })]);
    assert_eq!(node.stored_count("p", "hourly")?, 0);
    Ok(())
}

#[test]
#[ignore = "needs GAROA_STEPPED_BROKER"]
fn sensors_with_right_times_work_whatever_their_nodes_clock_says() -> Result<()> {
    let clock = WallClock::new()?;
    clock.set_to_1970()?;
    let text = WATCHING.replace(r#"n long", "#, r#"n long, t long", time = "t", idle = "1s", "#);
    let node = deployed(&clock, &text)?;
    let reading =
        |n| anyhow::Ok(json!({ "n": n, "t": UNIX_EPOCH.elapsed()?.as_millis() as u64 }).to_string());
    for seconds in [0, 30 * 24 * HOUR] {
        send(&node, "a", reading(0)?)?;
        clock.set_ahead(seconds)?;
    }
    send(&node, "a", reading(1)?)?;
    clock.set_to_1970()?;
    rises_to("the alarm", 1, || node.stored_count("p", "alarms"))?;
    assert!(is_ahead_by(&node.results("p", "alarms")?[0].event, 0));
    assert_eq!(node.dead_letters("p")?.len(), 0);
    window_is_whole(&node, 3)
}

#[test]
#[ignore = "needs GAROA_STEPPED_BROKER"]
fn members_with_different_clocks_keep_one_time() -> Result<()> {
    let clocks = [WallClock::new()?, WallClock::new()?, WallClock::new()?];
    let mut members = Node::members(GAROA, None, "")?;
    with_file(&members[0], "deploy", WATCHING)?;
    alarm_through(&members[0], &members[0], || Ok(()))?;
    // Each comes back believing that it was down for hours, or in 1970, and in the end one of those has the intake.
    clocks[0].set_ahead(2 * HOUR)?;
    clocks[1].set_to_1970()?;
    clocks[2].set_ahead(5 * HOUR)?;
    for (member, clock) in members.iter_mut().zip(&clocks) {
        member.power_off()?;
        member.go_by(clock)?;
        member.start_again()?;
    }
    let (first, others) = members.split_at_mut(1);
    alarm_through(&others[0], &others[0], || first[0].stop(Signal::KILL))?;
    window_is_whole(&others[0], 4)
}

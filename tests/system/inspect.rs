//! `garoa state` and `garoa why`.

use anyhow::Result;
use garoa_harness::{Node, Signal, until};
use serde_json::{Value, json};

use crate::load::Load;
use crate::modules::module;
use crate::{ask, deployed, refuses, results, send, until_idle, with_file};

const WARD: &str = r#"name = "p"
source.events = { schema = "bed string, temp double", sender = "bed" }
operator.sane = { from = ["events"], epl = "select * from events where temp < 110" }
operator.census = { from = ["sane"], epl = "select bed, count(*) as seen from sane group by bed" }
sink.out.from = ["fever"]
sink.others.from = ["census", "hourly", "rise"]

[operator.fever]
from = ["sane"]
key = "bed"
partitions = 3
epl = "select bed, avg(temp) as temp from sane#time(1 hour) having avg(temp) > 100.4"

[operator.hourly]
from = ["sane"]
key = "bed"
epl = "select max(temp) as temp from sane#length_batch(5)"

[operator.rise]
from = ["sane"]
key = "bed"
epl = "select b.temp as temp from pattern [every a=sane -> b=sane(temp > a.temp + 3) where timer:within(1 hour)]"
"#;

/// The values of the entries of one holding.
pub fn held(state: &Value, what: &str) -> Vec<Value> {
    let holdings = state["state"]["holds"].as_array().into_iter().flatten();
    let entries = holdings.filter(|it| it["what"].as_str().is_some_and(|it| it.contains(what)));
    entries.flat_map(|it| it["entries"].as_array()).flatten().map(|it| it["values"].clone()).collect()
}

fn read(node: &Node, bed: &str, temps: &[f64]) -> Result<()> {
    temps.iter().try_for_each(|temp| send(node, bed, json!({ "temp": temp }).to_string()))?;
    until_idle(node)
}

#[track_caller]
fn why(node: &Node, args: [&str; 2], verdict: &str, words: &str) -> Value {
    let answer = ask(node, &["why", args[0], args[1]]).unwrap();
    assert!(
        answer["verdict"] == verdict && answer["summary"].as_str().unwrap().contains(words),
        "{answer:#}"
    );
    answer
}

#[test]
fn state_shows_windows_aggregates_and_partial_matches_from_the_checkpoint_and_the_log() -> Result<()> {
    let node = deployed(WARD)?;
    read(&node, "bed12", &[98.0])?;
    until("a checkpoint", || Ok(node.stream("garoa.p.op.rise.v1.0.*")?.cached_info().state.messages == 0))?;
    read(&node, "bed12", &[100.0])?;

    let fever = ask(&node, &["state", "fever", "bed12"])?;
    let readings = [98.0, 100.0].map(|temp| json!({ "bed": "bed12", "temp": temp }));
    assert_eq!(held(&fever, "the window sane#time(1 hour)"), readings);
    assert_eq!(held(&fever, "aggregates"), [json!({ "avg(temp)": 99.0 })]);
    assert_eq!(fever["state"]["next_timer"], fever["state"]["holds"][0]["entries"][0]["due"]);
    assert!(fever["state"]["next_timer"].as_str() > fever["state"]["clock"].as_str());
    let rise = ask(&node, &["state", "p/rise", "bed12"])?;
    assert_eq!(
        held(&rise, "waiting for b=sane"),
        [98.0, 100.0].map(|temp| json!({ "a.bed": "bed12", "a.temp": temp }))
    );
    assert_eq!(
        held(&ask(&node, &["state", "census"])?, "aggregates"),
        [json!({ "bed": "bed12", "count(*)": 2 })]
    );
    let text = node.garoa(&["state", "hourly", "bed12", "--limit", "1"])?;
    assert!(
        text.contains("that is filling: 2, showing 1") && text.contains("100.0") && !text.contains("98.0"),
        "{text}"
    );

    // It needs no answer from the process, and sees what that has yet to read.
    let process = node.process("p fever")?;
    process.signal(Signal::STOP);
    send(&node, "bed12", r#"{"temp": 102}"#)?;
    until("the reading", || Ok(held(&ask(&node, &["state", "fever", "bed12"])?, "window").len() == 3))?;
    process.signal(Signal::CONT);

    with_file(&node, "upgrade", &WARD.replace("#time(1 hour)", "#length(2)"))?;
    let fever = ask(&node, &["state", "fever", "bed12"])?;
    assert_eq!(
        (&fever["state"]["version"], held(&fever, "aggregates")),
        (&json!(2), vec![json!({ "avg(temp)": 101.0 })])
    );
    Ok(())
}

#[test]
fn names_and_keys_that_are_not_there_get_help() -> Result<()> {
    let node = deployed(WARD)?;
    ["bed12", "bed13", "cot7", "bed%1B1"].into_iter().try_for_each(|bed| read(&node, bed, &[99.0]))?;
    let unknown = ask(&node, &["state", "fever", "Bed-12"])?;
    assert_eq!((&unknown["state"], &unknown["near"][0]), (&Value::Null, &json!("bed12")));
    let text = node.garoa(&["state", "fever", "bed1"])?;
    assert!(
        text.contains("holds nothing") && text.contains(r"bed\u{1b}1") && !text.contains("cot7"),
        "{text}"
    );
    assert!(node.garoa(&["state", "sane", "bed12"])?.contains("keeps nothing"));
    refuses(&node, &["state", "fevr", "bed12"], "did you mean `fever`?");
    refuses(&node, &["why", "q/fever", "bed12"], "did you mean `p/fever`?");
    refuses(&node, &["state", "hourly"], "such as bed");
    refuses(&node, &["state", "out", "bed12"], "is a sink");
    with_file(&node, "deploy", &WARD.replace(r#""p""#, r#""q""#))?;
    refuses(&node, &["state", "fever", "bed12"], "say p/fever or q/fever");
    assert!(ask(&node, &["state", "q/fever", "bed12"])?["state"].is_null());
    Ok(())
}

#[test]
fn a_modules_bytes_and_timers_are_shown_while_its_log_is_trimmed() -> Result<()> {
    let node = deployed(&format!(
        "name = 'p'
        source.events = {{ schema = 'id string, n long', sender = 'id' }}
        operator.boiling = {{ from = ['events'], epl = 'select id, n, 212.0 as temp from events' }}
        operator.burst = {{ from = ['boiling'], key = 'id', wasm = '{}' }}
        sink.out.from = ['events']
        sink.bursts.from = ['burst']",
        module("burst-1")
    ))?;
    let _load = Load::start(&node)?;
    until("a trimmed log", || {
        ask(&node, &["state", "burst", "s1"]).unwrap();
        Ok(node.stream("garoa.p.op.burst.v1.0.*")?.cached_info().state.first_sequence > 1)
    })?;
    until("a burst that is open", || {
        let state = ask(&node, &["state", "burst", "s1"])?;
        Ok(held(&state, "own state").first().is_some_and(|it| it["hex"].is_string())
            && held(&state, "timers").len() == 1)
    })?;
    assert!(ask(&node, &["why", "burst", "s1"])?["stages"][2]["events"].as_u64() > Some(0));
    Ok(())
}

#[test]
fn why_names_the_place_where_each_beds_events_stopped() -> Result<()> {
    let node = deployed(WARD)?;
    read(&node, "bed12", &[98.0, 120.0, 100.0])?;
    read(&node, "hot", &[103.0, 90.0])?;
    read(&node, "broken", &[150.0])?;
    send(&node, "garbled", r#"{"temp": "warm"}"#)?;
    results(&node, 1)?;

    let answer = why(
        &node,
        ["fever", "bed12"],
        "held_back",
        r#"`having avg(temp) > 100.4` did not hold for {"avg(temp)":99.0}"#,
    );
    let flow = answer["stages"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| json!([it["operator"], it["events"], it["results"]]));
    assert_eq!(Value::from_iter(flow), json!([["events", 3, 3], ["sane", 3, 2], ["fever", 2, 0]]));
    assert_eq!(answer["stages"][1]["stops"][0]["last"]["values"], json!({ "temp": 120.0 }));
    why(&node, ["hourly", "bed12"], "held_back", "sane#length_batch(5) that is filling: 2");
    why(
        &node,
        ["rise", "bed12"],
        "held_back",
        r#"step b: temp > a.temp + 3` did not hold for {"temp":100.0,"a.temp":98.0}"#,
    );
    why(
        &node,
        ["fever", "broken"],
        "filtered",
        r#"at sane, where `where temp < 110` did not hold for {"temp":150.0}"#,
    );
    assert_eq!(why(&node, ["fever", "garbled"], "set_aside", "temp")["dead_letters"][0]["count"], 1);
    why(&node, ["fever", "Bed12"], "never_arrived", "did you mean `bed12`?");
    why(&node, ["census", "bed12"], "produced", "gave 2 results");
    let answer = why(&node, ["out", "hot"], "produced", "Since then, `having");
    assert_eq!((&answer["results"][0]["result"]["temp"], &answer["notes"]), (&json!(103.0), &json!([])));
    assert!(node.garoa(&["why", "fever", "bed12"])?.contains("1 did not meet `where temp < 110`"));

    for (words, name) in [("p fever", "fever"), ("p events", "events")] {
        let process = node.process(words)?;
        process.signal(Signal::STOP);
        send(&node, &format!("late-{name}"), r#"{"temp": 104}"#)?;
        until("it to wait", || {
            Ok(ask(&node, &["why", "fever", &format!("late-{name}")])?["verdict"] == "waiting")
        })?;
        why(&node, ["fever", &format!("late-{name}")], "waiting", &format!("1 event in the log of {name}"));
        process.signal(Signal::CONT);
    }
    Ok(())
}

#[test]
fn why_says_what_its_replay_cannot_know() -> Result<()> {
    let node = deployed(WARD)?;
    read(&node, "bed12", &[103.0])?;
    let stricter = WARD.replace("100.4", "104");
    with_file(&node, "upgrade", &stricter)?;
    let answer = why(&node, ["fever", "bed12"], "held_back", "> 104");
    assert!(
        answer["notes"].to_string().contains("release 2 was made at") && answer["results"][0]["count"] == 1,
        "{answer:#}"
    );

    let brief = WARD
        .replace(r#""p""#, r#""q""#)
        .replace(r#"sender = "bed""#, r#"sender = "bed", retain = { age = "1s" }"#);
    with_file(&node, "deploy", &brief)?;
    crate::publish(&node, "garoa.q.in.events.bed12", &[], r#"{"temp": 103}"#)?;
    until("the input to expire", || Ok(node.source_log("q", "events")?.cached_info().state.messages == 0))?;
    let answer = why(&node, ["q/fever", "bed12"], "produced", "not retained");
    assert!(answer["notes"].to_string().contains("have expired"), "{answer:#}");
    Ok(())
}

#[test]
fn why_does_not_take_its_own_replay_for_what_has_happened() -> Result<()> {
    let text = "name = 'p'
        source.events.schema = 'hr int'
        operator.fast = { from = ['events'], epl = 'select hr from events where hr > 120' }
        sink.out.from = ['fast']";
    let node = deployed(text)?;
    send(&node, "a", r#"{"hr": 110}"#)?;
    with_file(&node, "upgrade", &text.replace("120", "100"))?;
    assert_eq!(ask(&node, &["why", "fast"])?["verdict"], "would_produce");

    node.process("p fast")?.signal(Signal::STOP);
    send(&node, "a", r#"{"hr": 150}"#)?;
    until("it to be seen waiting", || Ok(ask(&node, &["why", "fast"])?["verdict"] == "waiting"))
}

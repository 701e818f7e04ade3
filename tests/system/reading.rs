//! What devices really send gives the same rows by every way in.

use std::fs;
use std::io::{BufRead, BufReader, Write};

use anyhow::Result;
use futures_util::StreamExt;
use garoa_harness::{Node, rises_to, until};
use serde_json::{Value, json};

use crate::gateway::client::{Answer, Client};
use crate::stuck::{is_well, reports};
use crate::{GAROA, deployed, publish, results, send, with_file};

const IN: &str = "/v1/pipelines/p/in/events";

fn passing_on(source: &str) -> String {
    format!("name = 'p'\nsink.out.from = ['events']\n[source.events]\n{source}")
}

/// The events that `garoa run` gives for a file, with the node's pipeline.
fn run(node: &Node, source: &str, data: &[u8]) -> Result<Vec<Value>> {
    fs::write(node.folder().join("data"), data)?;
    let lines = node.garoa(&["run", "pipeline.toml", "--input", &format!("{source}=data")])?;
    lines.lines().map(|line| Ok(serde_json::from_str::<Value>(line)?["event"].take())).collect()
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

fn post(node: &Node, path: &str, headers: &str, body: &[u8]) -> Result<Answer> {
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n",
        body.len()
    );
    Answer::read(Client::of(node).send([head.as_bytes(), body].concat())?)
}

/// A source for each way in, each with a sink of its name.
pub fn ways(names: &[(&str, &str)]) -> String {
    let source = |(name, keys): &(&str, &str)| {
        format!(
            "[source.{name}]\nschema = 'id string, v double, n int, ok boolean, up (at long, tags string[])'\n\
             time = 'up.at'\ntime_unit = 's'\ntime_zone = 'Asia/Shanghai'\nmissing = ['NA', -200]\n{keys}\n\
             [sink.{name}-out]\nfrom = ['{name}']\n"
        )
    };
    format!("name = 'p'\n{}", String::from_iter(names.iter().map(source)))
}

/// JSON lines, in which each value is written in one of the ways that it can be, and the rows that they mean.
pub fn messy(seed: u64) -> (String, Vec<Value>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let event = |second: u32| {
        let mut pick = |key: &str, choices: &[(&str, Value)]| {
            let (text, value) = choices[rng.usize(..choices.len())].clone();
            (format!(r#""{}":{text}"#, if rng.bool() { key.to_uppercase() } else { key.into() }), value)
        };
        let (seconds, millis) = (1_772_445_600 + second, json!(1_772_445_600_000 + u64::from(second) * 1000));
        let times =
            [format!("{seconds}"), format!(r#""{seconds}.0""#), format!(r#""2026-03-02 18:00:{second:02}""#)];
        let [id, v, n, ok, at, tags] = [
            pick("id", &[("4711", json!("4711")), (r#""007""#, json!("007")), (r#""NA""#, Value::Null)]),
            pick(
                "v",
                &[
                    (r#""12.50""#, json!(12.5)),
                    (r#""36,6""#, json!(36.6)),
                    ("nan", Value::Null),
                    ("-200.0", Value::Null),
                ],
            ),
            pick("n", &[("2e1", json!(20)), (r#"" 7 ""#, json!(7)), (r#""""#, Value::Null)]),
            pick("ok", &[("1", json!(true)), (r#""No""#, json!(false)), ("null", Value::Null)]),
            pick("at", &times.each_ref().map(|text| (text.as_str(), millis.clone()))),
            pick("tags", &[(r#"[1,"a"]"#, json!(["1", "a"])), ("[]", json!([]))]),
        ];
        let end = ["", "\0", "\r"][rng.usize(..3)];
        let line =
            format!("{{{},{},\"x\":inf,{},{},\"up\":{{{},{}}}}}{end}\n", id.0, v.0, n.0, ok.0, tags.0, at.0);
        (line, json!({ "id": id.1, "v": v.1, "n": n.1, "ok": ok.1, "up": { "at": at.1, "tags": tags.1 } }))
    };
    (0..60).map(event).unzip()
}

pub fn has_rows(node: &Node, way: &str, rows: &[Value]) -> Result<()> {
    let sink = format!("{way}-out");
    rises_to(way, rows.len() as u64, || node.stored_count("p", &sink))?;
    assert_eq!(Vec::from_iter(node.results("p", &sink)?.into_iter().map(|it| it.event)), rows, "by {way}");
    Ok(())
}

#[test]
fn the_same_bytes_give_the_same_rows_by_every_way_in() -> Result<()> {
    let node = Node::start(GAROA)?;
    for seed in 0..2 {
        let ((text, rows), file) = (messy(seed), node.folder().join("sensor"));
        let bytes = if seed == 0 { text.into_bytes() } else { gzip(text.as_bytes())? };
        fs::write(&file, &bytes)?;
        let poll = format!("poll = [{{ file = {file:?}, every = '1h' }}]");
        with_file(
            &node,
            "deploy",
            &ways(&[("nats", ""), ("http", ""), ("socket", ""), ("feed", ""), ("poll", &poll)]),
        )?;

        publish(&node, "garoa.p.in.nats.a", &[], bytes.clone())?;
        assert_eq!(
            post(&node, "/v1/pipelines/p/in/http", "Content-Type: text/csv\r\n", &bytes)?.ok()["events"],
            60
        );
        let mut socket = Client::of(&node).socket("/v1/pipelines/p/in/socket")?;
        socket.0.send(bytes.clone().into())?;
        node.garoa(&["feed", "p", "feed", "sensor"])?;
        ["nats", "http", "socket", "feed", "poll"].iter().try_for_each(|way| has_rows(&node, way, &rows))?;
        assert_eq!(run(&node, "feed", &bytes)?, rows);
        node.garoa(&["remove", "p"])?;
    }
    Ok(())
}

#[test]
fn forms_gzip_and_other_parameters_are_taken_and_a_bomb_is_not() -> Result<()> {
    let node = deployed(&passing_on("schema = 'dev string, site string, tempf double'\nsender = 'dev'"))?;
    let (form, packed) =
        ("Content-Type: application/x-www-form-urlencoded\r\n", "Content-Encoding: gzip\r\n");
    post(&node, &format!("{IN}/a"), form, b"when=2026-03-02+10:00:00&tempf=41.5")?.ok();
    post(&node, &format!("{IN}/a"), packed, &gzip(br#"{"tempf":43.5}"#)?)?.ok();
    post(&node, &format!("{IN}/a?u=me&site=n&tempf=0"), form, br#"{"tempf":46.5}"#)?.ok();
    post(&node, IN, "", br#"[{"dev":"b","tempf":1},{"dev":"c","tempf":2}]"#)?.ok();
    let found = Vec::from_iter(
        results(&node, 5)?.iter().map(|it| format!("{} {} {}", it["dev"], it["site"], it["tempf"])),
    );
    assert_eq!(
        found,
        [r#""a" null 41.5"#, r#""a" null 43.5"#, r#""a" "n" 46.5"#, r#""b" null 1.0"#, r#""c" null 2.0"#]
    );

    let bomb = gzip(&[b' '; 1 << 20])?.repeat(900);
    post(&node, IN, packed, &bomb)?.is_refused(413, "unpacked");
    post(&node, IN, "Content-Encoding: br\r\n", b"x")?.is_refused(415, "not in br");
    send(&node, "a", bomb)?;
    until("the dead letter", || Ok(node.dead_letters("p")?.iter().any(|it| it.reason.contains("gzip"))))?;
    let stream = Client::of(&node).send(
        "GET /v1/pipelines/p/out/out HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n\r\n",
    )?;
    let head = BufReader::new(stream).lines().map_while(Result::ok);
    assert!(head.take_while(|line| !line.is_empty()).any(|line| line == "x-accel-buffering: no"));
    Ok(())
}

#[test]
fn a_sockets_event_may_have_a_field_called_event() -> Result<()> {
    let node = deployed(&passing_on("schema = 'event (kind string), v double'"))?;
    let mut socket = Client::of(&node).socket(IN)?;
    let events =
        [json!({ "event": { "kind": "x" }, "v": 1.0 }), json!({ "event": { "kind": "y" }, "v": null })];
    socket.send(&events[0]).and(socket.send(json!({ "event": { "kind": "y" } })))?;
    socket.send(json!({ "event": events[0], "idempotency_key": "k" }))?;
    assert_eq!(results(&node, 3)?, [0, 1, 0].map(|at| events[at].clone()));
    Ok(())
}

#[test]
fn local_times_keep_their_order_through_the_hour_that_comes_twice() -> Result<()> {
    let node = deployed(&passing_on("schema = 'ts string'\ntime = 'ts'\ntime_zone = 'Europe/Berlin'"))?;
    let events = ["02:40", "02:55", "02:10", "02:25", "02:40", "03:10"]
        .map(|it| format!("{{\"ts\":\"2024-10-27T{it}:00\"}}\n"));
    events.iter().try_for_each(|event| send(&node, "a", event.as_str()))?;
    let expected = ["00:40", "00:55", "01:10", "01:25", "01:40", "02:10"]
        .map(|it| json!({ "ts": format!("2024-10-27T{it}:00Z") }));
    assert_eq!(results(&node, 6)?, expected);
    assert_eq!(run(&node, "events", events.concat().as_bytes())?, expected);
    Ok(())
}

#[test]
fn a_key_a_sender_and_a_time_may_be_in_records() -> Result<()> {
    let node = deployed(
        "name = 'p'\nsink.out.from = ['count']\n\
         source.events = { schema = 'ids (dev string), up (ts long)', sender = 'ids.dev', time = 'up.ts', time_unit = 'ns' }\n\
         [operator.count]\nfrom = ['events']\nkey = 'ids.dev'\npartitions = 2\nepl = 'select count(*) as n from events#time(10 sec)'",
    )?;
    for (sender, second) in [("a", 0), ("a", 5), ("a", 20), ("b", 1)] {
        send(&node, sender, format!(r#"{{"up":{{"ts":{}000000000}}}}"#, 1_700_000_000 + second))?;
    }
    send(&node, "_", r#"{"Ids":{"Dev":"b"},"up":{"ts":"never"}}"#)?;
    results(&node, 6).and(until("the dead letter", || Ok(node.dead_letters("p")?.len() == 1)))?;
    let stored = node.results("p", "out")?;
    for (key, counts) in [(".a", &[1, 2, 1, 0, 1][..]), (".b", &[1])] {
        assert!(stored.iter().filter(|it| it.subject.ends_with(key)).map(|it| &it.event["n"]).eq(counts));
    }
    node.garoa(&["forget", "p", "b"])?;
    assert!(node.dead_letters("p")?.is_empty());
    Ok(())
}

#[test]
fn a_field_that_never_comes_is_a_problem_until_it_does_or_is_acknowledged() -> Result<()> {
    let node = deployed(&passing_on("schema = 'temp double, up (rare int)'"))?;
    send(&node, "a", r#"{"up":{"temp":61}}"#)?;
    reports(&node, "no event has had a value for `temp`, `up.rare`")?;
    send(&node, "a", r#"{"temp":61}"#)?;
    reports(&node, "a value for `up.rare`")?;
    node.garoa(&["acknowledge", "p"])?;
    send(&node, "a", r#"{"other":1}"#)?;
    results(&node, 3).and(is_well(&node))
}

#[test]
fn feed_takes_odd_names_and_several_sources_in_time_order() -> Result<()> {
    let source = |name| {
        format!("source.{name} = {{ schema = 'at long, `CO(GT)` double', time = 'at', missing = -200 }}\n")
    };
    let node = deployed(&format!("name = 'p'\nsink.out.from = ['a', 'b']\n{}{}", source("a"), source("b")))?;
    fs::write(node.folder().join("a.csv"), "at;CO(GT)\n3000;-200,0\n1000;2,6\n")?;
    fs::write(node.folder().join("b.csv"), "at,CO(GT)\n2000,1\n")?;
    let published = node.block_on(node.client().subscribe("garoa.p.in.*.*"))?;
    node.block_on(node.client().flush())?;
    node.garoa(&["feed", "p", "--input", "a=a.csv", "--input", "b=b.csv"])?;
    let subjects = published.take(3).map(|it| it.subject.to_string());
    assert_eq!(
        node.block_on(subjects.collect::<Vec<_>>()),
        ["a.a", "b.b", "a.a"].map(|it| format!("garoa.p.in.{it}"))
    );
    let mut found = results(&node, 3)?;
    found.sort_by_key(|event| event["at"].as_i64());
    assert_eq!(Vec::from_iter(found.iter().map(|it| it["CO(GT)"].as_f64())), [Some(2.6), Some(1.0), None]);
    Ok(())
}

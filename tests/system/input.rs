//! Bad events, retries, odd keys and bad pipeline files.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use crate::ledger::check_counts;
use crate::{deployed, operator_status, publish, results, send, until_idle, with_file};

const ECHO: &str = r#"name = "p"
[source.events]
schema = "id string, v int"
[operator.echo]
from = ["events"]
key = "id"
partitions = 2
epl = "select id, v from events"
[sink.out]
from = ["echo"]
"#;

fn values(events: &[Value]) -> Vec<&Value> {
    events.iter().map(|event| &event["v"]).collect()
}

#[test]
fn bad_events_are_set_aside_and_their_neighbours_go_on() -> Result<()> {
    let node = deployed(ECHO)?;
    let long_key = format!(r#"{{"id":"{}","v":0}}"#, "k".repeat(300));
    let nested = format!(r#"{{"v":{}1{}}}"#, "[".repeat(50_000), "]".repeat(50_000));
    send(&node, "a", r#"[{"v":1}, {"v": "two\r\n"}, 7, {"v":3,"extra":true}]"#)?;
    send(&node, "a", b"{\"v\":4}\r\n{\"v\":\r\n\xff\xfe\r\n{}\r\n".as_slice())?;
    send(&node, "a", "")?;
    send(&node, "a", nested.as_str())?;
    send(&node, "a", long_key.as_str())?;
    publish(&node, "garoa.p.op.echo.v1.0.data", &[], "not a record")?;
    send(&node, "a", r#"{"v":5}"#)?;
    assert_eq!(values(&results(&node, 5)?), [&json!(1), &json!(3), &json!(4), &Value::Null, &json!(5)]);

    let letters = node.dead_letters("p")?;
    let expected: [(&str, &[u8], &str); 8] = [
        ("events", br#"{"v": "two\r\n"}"#, "`v`"),
        ("events", b"7", "object"),
        ("events", br#"{"v":"#, "malformed JSON"),
        ("events", b"\xff\xfe", "not UTF-8"),
        ("events", b"", "empty"),
        ("events", nested.as_bytes(), "`v`"),
        ("echo", long_key.as_bytes(), "256 bytes"),
        ("echo", b"not a record", "not a log record"),
    ];
    assert_eq!(letters.len(), expected.len());
    for (operator, payload, reason) in expected {
        let letter = letters.iter().find(|letter| letter.payload == payload).expect("kept unchanged");
        assert_eq!(letter.subject, format!("garoa.p.dead.{operator}"));
        assert!(letter.reason.contains(reason), "{}", letter.reason);
    }
    check_counts(&node.status("p")?)?;
    assert_eq!(operator_status(&node, "events")?["counts"]["ignored_fields"], 1);
    assert_eq!(node.garoa(&["tail", "p", "--dead", "--stored"])?.lines().count(), expected.len());

    let too_large = publish(&node, "garoa.p.in.events.a", &[], vec![b' '; 2 << 20])?;
    assert!(
        too_large["error"]["description"].as_str().is_some_and(|text| text.contains("exceeds")),
        "{too_large}"
    );
    Ok(())
}

#[test]
fn a_subject_or_header_that_is_not_text_stops_nothing() -> Result<()> {
    let node = deployed(&ECHO.replace("partitions = 2", ""))?;
    let mut socket = std::net::TcpStream::connect(node.endpoint("nats").trim_start_matches("nats://"))?;
    socket.write_all(b"CONNECT {\"headers\":true,\"verbose\":false}\r\n")?;
    socket.write_all(b"PUB garoa.p.in.events.jos\xe9 7\r\n{\"v\":1}\r\n")?;
    socket.write_all(b"HPUB garoa.p.in.events.a 22 29\r\nNATS/1.0\r\nUnit: \xb0C\r\n\r\n{\"v\":2}\r\n")?;
    results(&node, 2)?;
    send(&node, "a", r#"{"v":3}"#)?;
    node.process("p events")?.signal(garoa_harness::Signal::KILL);
    send(&node, "a", r#"{"v":4}"#)?;
    assert_eq!(values(&results(&node, 4)?), [1, 2, 3, 4]);
    Ok(())
}

#[test]
fn feeds_keep_their_files_order_across_senders_and_bad_rows() -> Result<()> {
    let node =
        deployed(&ECHO.replace("[operator", "sender = 'id'\n[operator").replace("partitions = 2", ""))?;
    let feed = |name: &str| {
        let rows: String = (0..600).map(|v| format!("{name}{},{v}\n", v % 3)).collect();
        let bad = format!("{name},1,2\n{},1\n", name.repeat(5000));
        std::fs::write(node.folder().join(name), format!("id,v\n{bad}{rows}"))?;
        node.command(&["feed", "p", "events", name]).stderr(std::process::Stdio::null()).spawn()
    };
    for mut feed in [feed("a")?, feed("b")?] {
        assert!(feed.wait()?.success());
    }
    let events = results(&node, 1200)?;
    for name in ["a", "b"] {
        let own = events.iter().filter(|event| event["id"].as_str().is_some_and(|id| id.starts_with(name)));
        assert!(own.map(|event| event["v"].as_u64()).eq((0..600).map(Some)));
    }
    assert_eq!(node.dead_letters("p")?.len(), 4);
    Ok(())
}

#[test]
fn retries_take_effect_once() -> Result<()> {
    let node = deployed(ECHO)?;
    let attempts = [
        ("a", "Nats-Msg-Id", "x", 1),
        ("a", "Nats-Msg-Id", "x", 2),
        ("a", "Garoa-Seq", "5", 3),
        ("a", "Garoa-Seq", "5", 3),
        ("a", "Garoa-Seq", "6", 4),
        ("a", "Garoa-Seq", "5", 3),
        ("b", "Garoa-Seq", "5", 6),
        ("a", "Garoa-Seq", "soon", 7),
    ];
    for (sender, header, value, v) in attempts {
        publish(
            &node,
            &format!("garoa.p.in.events.{sender}"),
            &[(header, value)],
            json!({ "v": v }).to_string(),
        )?;
    }
    assert_eq!(values(&results(&node, 4)?), [1, 3, 4, 6]);
    assert!(node.dead_letters("p")?[0].reason.contains("Garoa-Seq"));
    Ok(())
}

#[test]
fn keys_and_senders_stay_text() -> Result<()> {
    let node =
        deployed(&ECHO.replace("[operator", "sender = \"id\"\n[operator").replace("partitions = 2", ""))?;
    let ids = ["a.b", "*", ">", "two words", "line\r\nbreak", "\"", "é", "%41", "_", "~", ""];
    for (v, id) in ids.iter().enumerate() {
        std::fs::write(node.folder().join("one.jsonl"), json!({ "id": id, "v": v }).to_string())?;
        node.garoa(&["feed", "p", "events", "one.jsonl"])?;
    }
    send(&node, "bed%207", r#"{"id":"someone else"}"#)?;
    results(&node, 12)?;

    let tailed = node.garoa(&["tail", "p", "--count", "12"])?;
    assert_eq!(tailed.lines().count(), 12);
    for (line, id) in tailed.lines().zip(ids.iter().chain(&["bed 7"])) {
        let line: Value = serde_json::from_str(line)?;
        assert_eq!((&line["key"], &line["event"]["id"]), (&json!(id), &json!(id)));
    }
    assert_eq!(node.results("p", "out")?[0].subject, "garoa.p.out.out.a%2Eb");
    Ok(())
}

#[test]
fn a_stray_message_among_the_results_displaces_none() -> Result<()> {
    let node = deployed(ECHO)?;
    send(&node, "a", r#"{"v":1}"#)?;
    results(&node, 1)?;
    publish(&node, "garoa.p.out.out.stray", &[], r#"{"v":0}"#)?;
    send(&node, "a", r#"[{"v":2},{"v":3},{"v":4}]"#)?;
    assert_eq!(values(&results(&node, 5)?), [1, 0, 2, 3, 4]);
    Ok(())
}

#[test]
fn a_bad_pipeline_file_changes_nothing_that_runs() -> Result<()> {
    let node = deployed(ECHO)?;
    until_idle(&node)?;
    let running = |node: &garoa_harness::Node| {
        let pids: std::collections::BTreeSet<_> =
            node.processes().iter().filter(|it| !it.command.starts_with("spare ")).map(|it| it.pid).collect();
        anyhow::Ok((pids, node.garoa(&["routes", "p"])?, node.stream_names()?))
    };
    let before = running(&node)?;
    let mistakes = [
        (r#"key = "id""#, "key = id", "pipeline.toml:6"),
        ("partitions", "partitons", "unknown field `partitons`"),
        ("select id, v", "select id, w", "pipeline.toml:8"),
        ("select id, v", "select id, v * id as x", "pipeline.toml:8"),
        (r#"from = ["events"]"#, r#"from = ["events", "echo"]"#, "cycle: echo → echo"),
    ];
    for (good, bad, cause) in mistakes {
        let refusal = with_file(&node, "upgrade", &ECHO.replace(good, bad)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(running(&node)?, before);
    send(&node, "a", r#"{"v":1}"#)?;
    assert_eq!(values(&results(&node, 1)?), [1]);
    Ok(())
}

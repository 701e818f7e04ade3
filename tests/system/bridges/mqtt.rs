use std::collections::BTreeSet;
use std::io::Write;
use std::ops::RangeInclusive;

use anyhow::Result;
use flate2::write::GzEncoder;
use garoa_harness::{Mosquitto, Signal, until};
use serde_json::json;

use super::{cloud, crash_during, is_well, pipeline, reports};
use crate::{numbers, results, send, with_file};

/// From `in/SENDER` to `out/KEY`.
fn bridged(broker: &Mosquitto, keys: &str) -> String {
    let table =
        |topic| format!("mqtt = {{ url = 'mqtt://127.0.0.1:{}', topic = '{topic}', {keys} }}", broker.port);
    pipeline(&table("in/+"), &format!("[sink.out]\nfrom = ['keyed']\n{}", table("out/{key}")))
}

fn publish(broker: &Mosquitto, topic: &str, numbers: RangeInclusive<u64>) -> Result<()> {
    broker.publish(topic, &["-l"], &String::from_iter(numbers.map(|n| format!("{{\"n\":{n}}}\n"))))
}

fn nothing_is_lost(version: &str) -> Result<()> {
    let (mut broker, node) = (Mosquitto::start()?, cloud()?);
    let text = bridged(&broker, &format!("version = '{version}'"));
    broker.listen()?;
    broker.publish("in/old", &["-s", "-r"], r#"{"n":0}"#)?;
    with_file(&node, "deploy", &text)?;
    broker.logs(" 1 in/+", 1)?;

    std::thread::scope(|scope| {
        let publishing = scope.spawn(|| publish(&broker, "in/bed 1.*", 1..=100));
        with_file(&node, "upgrade", &text.replace("select *", "select id, n, 2 as release"))?;
        publishing.join().unwrap()
    })?;
    let mut heard = broker.heard(100)?;
    crash_during(&node, || publish(&broker, "in/bed 1.*", 101..=200))?;
    results(&node, 200)?;
    broker.restart_around(|| {
        reports(&node, "cannot connect")?;
        send(&node, "a%2F%2B%23%00", r#"{"n":201}"#)?;
        results(&node, 201).map(drop)
    })?;
    publish(&broker, "in/bed 1.*", 202..=210)?;
    assert_eq!(numbers(&node, 210)?, Vec::from_iter(1..=210));
    is_well(&node)?;

    // The result that was in flight at a crash may come twice, and so may what the listener had not acknowledged.
    heard.extend(broker.heard(110)?);
    while !heard.iter().any(|it| it.contains(r#""n":210"#)) {
        heard.extend(broker.heard(1)?);
    }
    let mut seen = BTreeSet::new();
    heard.retain(|line| seen.insert(line.clone()));
    assert_eq!(heard.len(), 210);
    for (line, n) in heard.iter().zip(1..) {
        let topic = if n == 201 { "out/a%2F%2B%23%00|" } else { "out/bed 1.*|" };
        assert!(line.starts_with(topic) && line.contains(&format!(r#""n":{n}"#)), "{n}: {line}");
        assert_eq!(line.contains("Garoa-Id:"), version == "5", "{line}");
    }
    Ok(())
}

#[test]
#[ignore = "needs Mosquitto"]
fn version_3_loses_nothing_to_an_upgrade_a_crash_or_the_brokers_restart() -> Result<()> {
    nothing_is_lost("3.1.1")
}

#[test]
#[ignore = "needs Mosquitto"]
fn version_5_loses_nothing_to_an_upgrade_a_crash_or_the_brokers_restart() -> Result<()> {
    nothing_is_lost("5")
}

#[test]
#[ignore = "needs Mosquitto"]
fn marked_messages_count_once_and_a_crash_in_full_flow_loses_none() -> Result<()> {
    let (broker, node) = (Mosquitto::start()?, cloud()?);
    with_file(&node, "deploy", &bridged(&broker, "qos = 2"))?;
    broker.logs(" 1 in/+", 1)?;
    let marked = |topic, property, value, n: u64| {
        let more = ["-s", "-V", "5", "-D", "publish", "user-property", property, value];
        broker.publish(topic, &more, &json!({ "n": n }).to_string())
    };
    for _ in 0..2 {
        marked("in/a", "Idempotency-Key", "line", 1)?;
        marked("in/b", "idempotency-key", "line", 2)?;
        marked("in/a", "Garoa-Seq", "7", 3)?;
    }
    let (file, mut packed) = (node.folder().join("4.gz"), GzEncoder::new(Vec::new(), Default::default()));
    packed.write_all(br#"{"n":4}"#)?;
    std::fs::write(&file, packed.finish()?)?;
    broker.publish("in/a", &["-f", &file.to_string_lossy()], "")?;
    assert_eq!(numbers(&node, 4)?, [1, 2, 3, 4]);

    crash_during(&node, || publish(&broker, "in/a", 5..=600))?;
    until("the flow", || Ok(node.stored_count("p", "out")? > 50))?;
    crash_during(&node, || Ok(()))?;
    results(&node, 600)?;
    until("the last", || Ok(node.results("p", "out")?.last().is_some_and(|it| it.event["n"] == 600)))?;
    let mut seen = BTreeSet::new();
    let mut all = numbers(&node, 600)?;
    all.retain(|n| seen.insert(*n));
    assert_eq!(all, Vec::from_iter(1..=600));
    Ok(())
}

#[test]
#[ignore = "needs Mosquitto"]
fn what_cannot_be_stored_is_set_aside_and_a_full_source_pushes_back() -> Result<()> {
    for version in ["3.1.1", "5"] {
        let (broker, node) = (Mosquitto::start()?, cloud()?);
        let text = bridged(&broker, &format!("version = '{version}'"));
        with_file(&node, "deploy", &text.replace("sender = 'id'", "sender = 'id'\nretain.size = '10KB'"))?;
        broker.logs(" 1 in/+", 1)?;
        broker.publish("in/a", &["-s"], &"x".repeat(9 << 20))?;
        publish(&broker, &format!("in/{}", "a".repeat(5000)), 0..=0)?;

        let source = node.process("operator p events")?;
        source.signal(Signal::STOP);
        let large = (1..=6).map(|n| json!({ "n": n, "more": "x".repeat(1_000_000) }).to_string());
        large.into_iter().try_for_each(|event| broker.publish("in/a", &["-s"], &event))?;
        reports(&node, "the log is full")?;
        source.signal(Signal::CONT);
        assert_eq!(numbers(&node, 6)?, [1, 2, 3, 4, 5, 6]);

        let letters = node.dead_letters("p")?;
        assert!(letters.len() == 2 && letters[0].reason.contains("9437184 bytes"), "{letters:?}");
        assert!(letters[1].subject == "garoa.p.dead.events" && letters[1].reason.contains("sender"));
    }
    Ok(())
}

#[test]
#[ignore = "needs Mosquitto"]
fn retained_messages_count_once_if_asked_and_the_session_follows_the_file() -> Result<()> {
    let (mut broker, node) = (Mosquitto::start()?, cloud()?);
    let text = bridged(&broker, "version = '3.1.1', retained = true");
    broker.publish("in/a", &["-s", "-r"], r#"{"n":1}"#)?;
    with_file(&node, "deploy", &text)?;
    results(&node, 1)?;

    // What was queued under the old topic still counts.
    crash_during(&node, || publish(&broker, "in/a", 2..=2))?;
    results(&node, 2)?;
    crash_during(&node, || {
        with_file(&node, "upgrade", &text.replace("in/+", "+/new/{sender}"))?;
        publish(&broker, "in/a", 3..=3)
    })?;
    broker.logs(" 1 +/new/+", 1)?;
    is_well(&node)?;
    publish(&broker, "in/a", 0..=0)?;
    publish(&broker, "x/new/b", 4..=4)?;
    assert_eq!(numbers(&node, 4)?, [1, 2, 3, 4]);
    assert_eq!(results(&node, 4)?[3]["id"], "b");

    let store = broker.folder.path().join("mosquitto.db");
    broker.restart_around(|| Ok(std::fs::remove_file(&store)?))?;
    reports(&node, "lost the session")?;
    node.garoa(&["remove", "p"])?;
    until("a clean session", || {
        let log = std::fs::read_to_string(broker.folder.path().join("log"))?;
        Ok(log.lines().any(|line| line.contains("garoa-cloud-p-events") && line.contains(" c1,")))
    })
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_guarded_broker_is_reached_with_tls_and_a_password_and_its_refusals_are_kept() -> Result<()> {
    let (broker, node) = (Mosquitto::start()?, cloud()?);
    let guarded = |keys: &str| {
        let text = bridged(&broker, &format!("qos = 2, username = 'me', {keys}"));
        text.replace(
            &format!("mqtt://127.0.0.1:{}", broker.port),
            &format!("mqtts://127.0.0.1:{}", broker.guarded_port),
        )
    };
    let trust = format!("ca_file = {:?}", broker.folder.path().join("cert.pem"));
    with_file(&node, "deploy", &guarded("password_env = 'GAROA_SECRET_BROKER'"))?;
    reports(&node, "certificate")?;
    with_file(&node, "upgrade", &guarded(&format!("{trust}, password_env = 'GAROA_SECRET_HOOK'")))?;
    reports(&node, "NotAuthorized")?;
    with_file(&node, "upgrade", &guarded(&format!("{trust}, password_env = 'GAROA_SECRET_BROKER'")))?;
    broker.logs(" 1 in/+", 1)?;

    broker.listen()?;
    publish(&broker, "in/forbidden", 1..=1)?;
    publish(&broker, "in/allowed", 2..=2)?;
    assert!(broker.heard(1)?[0].starts_with("out/allowed|"));
    until("a dead letter", || {
        Ok(node.dead_letters("p")?.iter().any(|it| it.reason.contains("NotAuthorized")))
    })?;
    let log = std::fs::read_to_string(node.folder().join("node.log"))?;
    assert!(!log.contains("sesame") && !log.contains("whsec_"), "{log}");
    Ok(())
}

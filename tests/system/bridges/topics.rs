//! What MQTT devices really publish, and what brokers really allow.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use anyhow::Result;
use garoa_harness::{Mosquitto, Port, until};
use serde_json::{Value, json};

use super::{deployed, is_well, pipeline, reports};
use crate::reading::{has_rows, messy, ways};
use crate::{numbers, results, send};

fn table(port: u16, topic: &str, keys: &str) -> String {
    format!("mqtt = {{ url = 'mqtt://127.0.0.1:{port}', topic = '{topic}', {keys} }}\n")
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_message_gives_the_rows_that_it_does_by_any_other_way() -> Result<()> {
    let (broker, (text, rows)) = (Mosquitto::start()?, messy(0));
    let node = deployed(&ways(&[("mqtt", &table(broker.port, "in", ""))]))?;
    broker.logs(" 1 in", 1)?;
    broker.publish("in", &["-s"], &text)?;
    has_rows(&node, "mqtt", &rows)
}

#[test]
#[ignore = "needs Mosquitto"]
fn levels_fill_fields_and_tell_devices_apart() -> Result<()> {
    let broker = Mosquitto::start()?;
    let source = |name, topic, keys| {
        format!(
            "[source.{name}]\nschema = 'id string, site string, n int'\nsender = 'id'\n{}",
            table(broker.port, topic, keys)
        )
    };
    let node = deployed(&format!(
        "name = 'p'\nsink.out.from = ['a', 'b', 'c']\n{}{}{}\
         [operator.keyed]\nfrom = ['a']\nkey = 'id'\nepl = 'select n from a'\n[sink.back]\nfrom = ['keyed']\n{}",
        source("a", "a/+/+/n", "field = 'n'"),
        source("b", "{node}/{site}/{sender}", ""),
        source("c", "gateway", ""),
        table(broker.port, "out/{node}/{key...}/{n}", "")
    ))?;
    broker.listen().and(is_well(&node))?;
    for (count, (topic, message, id, site)) in (1..).zip([
        ("a/north/s1/n", "1", "north/s1", Value::Null),
        ("a/south/s1/n", "2\0", "south/s1", Value::Null),
        ("cloud/\"x;/s1", "3", "s1", json!("\"x;")),
        ("cloud/east/s2", r#"{"site":"own","id":"own","N":"4"}"#, "s2", json!("east")),
        ("gateway", r#"{"id":"own","n":5}"#, "own", Value::Null),
    ]) {
        broker.publish(topic, &["-s"], message)?;
        assert_eq!(results(&node, count)?.last(), Some(&json!({ "id": id, "site": site, "n": count })));
    }
    assert!(broker.heard(2)?[1].starts_with("out/cloud/south/s1/2|"));
    Ok(())
}

/// Passes connections on to a port, but cuts the first once it has brought this many bytes.
fn cutting(port: u16, bytes: u64) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let own = listener.local_addr()?.port();
    let carry = |from: &TcpStream, to: &TcpStream, most| {
        let (from, mut to) = (from.try_clone()?, to.try_clone()?);
        std::thread::spawn(move || {
            std::io::copy(&mut from.take(most), &mut to).and(to.flush()).and(to.shutdown(Shutdown::Both))
        });
        anyhow::Ok(())
    };
    std::thread::spawn(move || {
        for (client, most) in
            listener.incoming().flatten().zip([bytes].into_iter().chain(std::iter::repeat(u64::MAX)))
        {
            let broker = TcpStream::connect(("127.0.0.1", port))?;
            carry(&broker, &client, most).and(carry(&client, &broker, u64::MAX))?;
        }
        anyhow::Ok(())
    });
    Ok(own)
}

#[test]
#[ignore = "needs Mosquitto"]
fn retained_messages_count_once_through_a_cut_connection() -> Result<()> {
    let broker = Mosquitto::start()?;
    for n in 1..=60 {
        broker.publish(
            &format!("in/{n}"),
            &["-s", "-r", "-q", if n % 2 == 0 { "0" } else { "1" }],
            &n.to_string(),
        )?;
    }
    for version in ["3.1.1", "5"] {
        let source =
            table(cutting(broker.port, 250)?, "in/+", &format!("retained = true, version = '{version}'"));
        let node = deployed(&pipeline(&source, "sink.out.from = ['keyed']"))?;
        results(&node, 60).and(is_well(&node))?;
        broker.publish("in/last", &["-s"], "61")?;
        until("the last", || Ok(numbers(&node, 61)?.contains(&61)))?;
        let mut found = numbers(&node, 61)?;
        found.sort();
        assert_eq!(found, Vec::from_iter(1..=61));
    }
    Ok(())
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_sink_keeps_within_what_its_broker_allows() -> Result<()> {
    let broker = Mosquitto::with(
        "max_qos 1\nretain_available false\nmax_packet_size 400\nmax_inflight_messages 2",
        "",
    )?;
    let sink = format!(
        "[sink.out]\nfrom = ['keyed']\n{}",
        table(broker.port, "out/{key}", "qos = 2, retained = true")
    );
    let node = deployed(&pipeline("", &sink))?;
    broker.listen()?;
    send(&node, &"x".repeat(200), "0")?;
    send(&node, "a", String::from_iter((1..=50).map(|n| format!("{n}\n"))))?;
    let heard = broker.heard(50)?;
    assert!(heard.iter().zip(1..).all(|(line, n)| line.ends_with(&format!(":{n}}}"))), "{heard:?}");
    reports(&node, "the broker retains nothing").and(reports(&node, "larger than the broker takes"))
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_broker_may_ask_for_a_certificate_and_have_an_address_of_ipv6() -> Result<()> {
    let port = Port::free()?;
    let listener =
        "allow_anonymous true\ncertfile cert.pem\nkeyfile key.pem\ncafile cert.pem\nrequire_certificate true";
    let host = if TcpListener::bind("[::1]:0").is_ok() { "::1" } else { "127.0.0.1" };
    let broker = Mosquitto::with("", &format!("listener {} {host}\n{listener}", port.number))?;
    let (certificate, key) = (broker.folder.path().join("cert.pem"), broker.folder.path().join("key.pem"));
    let url = format!("mqtts://{}", std::net::SocketAddr::new(host.parse()?, port.number));
    let text = |keys: &str| {
        pipeline(
            &format!("mqtt = {{ url = '{url}', topic = 'in/+', ca_file = {certificate:?}{keys} }}"),
            "sink.out.from = ['keyed']",
        )
    };
    let node = deployed(&text(""))?;
    reports(&node, "cannot connect")?;
    crate::with_file(&node, "upgrade", &text(&format!(", cert_file = {certificate:?}, key_file = {key:?}")))?;
    broker.logs(" 1 in/+", 1)?;
    broker.publish("in/a", &["-s"], "7")?;
    assert_eq!(numbers(&node, 1)?, [7]);
    Ok(())
}

use anyhow::{Context, Result};
use garoa_harness::{Node, Signal, until};
use serde_json::{Value, json};

use super::{Client, IN, OUT, taxis};
use crate::{GAROA, deployed, numbers, results, with_file};

#[test]
fn posts_and_gets_are_stored_and_mistakes_are_named() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let (web, a) = (Client::of(&node), format!("{IN}/a"));
    assert_eq!(web.post(&a, r#"{"n":1}"#)?.ok(), json!({ "type": "ack", "events": 1, "duplicate": false }));
    assert_eq!(web.post(&a, r#"[{"n":2},{"n":3}]"#)?.ok()["events"], 2);
    assert_eq!(web.post(&a, "{\"n\":4}\r\n{oops\r\n")?.ok()["invalid"], 1);
    web.get(&format!("{IN}?taxi=007&n=9223372036854775807&note=007"))?.ok();

    web.post("/v1/pipelines/q/in/events", "{}")?.is_refused(404, r#"no pipeline "q""#);
    web.post("/v1/pipelines/p.%3E/in/events", "{}")?.is_refused(404, "no pipeline");
    web.post("/v1/pipelines/p/in/offer", "{}")?.is_refused(404, r#"no source "offer"; it has ["events"]"#);
    web.get("/v1/pipelines/p/out/*")?.is_refused(404, "no sink");
    web.get(&format!("{OUT}?kye=a"))?.is_refused(400, "no parameter");
    web.get(&format!("{a}?n=many"))?.is_refused(400, "field `n`: expected long");
    let multipart = web.with("Content-Type", "multipart/form-data; boundary=b");
    multipart
        .post(&a, "--b\r\nContent-Disposition: form-data; name=n\r\n\r\n5\r\n--b--")?
        .is_refused(415, "multipart");
    web.post(&a, "m=1")?.is_refused(400, "malformed JSON");
    web.post(&format!("{IN}/{}", "x".repeat(257)), "{}")?.is_refused(400, "256 bytes");
    assert_eq!(web.request("HEAD", &format!("{a}?n=5"), "")?.status, 405);

    let found = results(&node, 5)?;
    assert_eq!(found[4], json!({ "taxi": "007", "n": i64::MAX, "note": "007", "revision": 1 }));
    assert_eq!((found.len(), node.dead_letters("p")?.len()), (5, 1));
    Ok(())
}

#[test]
fn a_socket_that_does_not_wait_has_each_message_stored_and_answered_in_order() -> Result<()> {
    let node =
        deployed(&format!("{}[source.other]\nschema = 'n long'\n[sink.more]\nfrom = ['other']", taxis(1)))?;
    let mut socket = Client::of(&node).socket(&format!("{IN}/a"))?;
    // Each with what its answer has as `duplicate`.
    let round = |n: u64| {
        let keyed = json!({ "event": { "n": 3 * n + 1 }, "idempotency_key": n.to_string() });
        let numbered = json!({ "event": { "n": 3 * n + 2 }, "seq": n });
        [
            (json!({ "n": 3 * n }), Some(false)),
            (keyed.clone(), Some(false)),
            (keyed, Some(true)),
            (json!({ "n": "many" }), None),
            (numbered.clone(), Some(false)),
            (numbered, Some(true)),
            (json!({ "event": { "n": n }, "source": "other" }), Some(false)),
        ]
    };
    let all = Vec::from_iter((0..50).flat_map(round));
    all.iter().try_for_each(|(message, _)| socket.0.write(message.to_string().into()))?;
    socket.0.flush()?;
    for ((message, duplicate), n) in all.iter().zip(1..) {
        let answer = socket.next()?;
        assert_eq!((&answer["n"], answer["duplicate"].as_bool()), (&json!(n), *duplicate), "{message}");
    }
    assert_eq!(numbers(&node, 150)?, Vec::from_iter(0..150));
    assert_eq!(node.stored_count("p", "more")?, 50);
    let records = node.source_log("p", "events")?.cached_info().state.last_sequence;
    assert!(records < 200, "250 messages took {records} syncs");
    Ok(())
}

#[test]
fn odd_ids_stay_data() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let web = Client::of(&node);
    let ids = [
        "a.b",
        "*",
        ">",
        "a b",
        "\"'\\",
        "a\r\n\r\ndata: {}\r\nPUB x 0",
        "_",
        "~",
        "%2A",
        "a/b+c",
        "北京",
        "",
    ];
    let encoded = |id: &str| String::from_iter(id.bytes().map(|byte| format!("%{byte:02X}")));
    let mut streams = Vec::new();
    for id in ids {
        streams.push(web.events(&format!("{OUT}?key={}", encoded(id)))?);
    }
    for id in ids {
        let path = if id.is_empty() { format!("{IN}?sender=") } else { format!("{IN}/{}", encoded(id)) };
        web.with("Idempotency-Key", "a.* >").post(&path, "{}")?.ok();
    }
    for (id, stream) in ids.into_iter().zip(&mut streams) {
        let result = stream.next()?;
        assert_eq!((&result["key"], &result["event"]["taxi"]), (&json!(id), &json!(id)));
    }
    for (id, page) in ids.map(|id| (id, web.get(&format!("{OUT}?key={}", encoded(id))))) {
        assert_eq!(page?.ok()["results"].as_array().map(Vec::len), Some(1), "{id:?}");
    }
    Ok(())
}

#[test]
fn a_retry_is_safe_and_a_key_is_its_senders_own() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let web = Client::of(&node);
    for (sender, n, duplicate) in [("a", 1, false), ("a", 1, true), ("b", 2, false)] {
        let ack = web.with("Idempotency-Key", "k").get(&format!("{IN}/{sender}?n={n}"))?.ok();
        assert_eq!(ack["duplicate"], duplicate);
    }
    for _ in 0..2 {
        web.with("Garoa-Seq", "7").post(&format!("{IN}/a"), r#"{"n":3}"#)?.ok();
    }
    let mut socket = web.socket(&format!("{IN}/a"))?;
    socket.send(json!({ "event": { "n": 1 }, "idempotency_key": "k" }))?;
    socket.send(json!({ "event": [{ "n": 3 }], "seq": 7 }))?;
    socket.send(json!({ "event": { "n": 0 }, "idempotencyKey": "k" }))?;
    (4..=200).try_for_each(|n| socket.send(json!({ "n": n })))?;
    let answers = (0..200).map(|_| socket.next()).collect::<Result<Vec<_>>>()?;
    assert_eq!((&answers[0]["duplicate"], &answers[2]["status"]), (&json!(true), &json!(400)));
    assert!(answers.iter().zip(1..).all(|(answer, n)| answer["n"] == n));
    assert_eq!(numbers(&node, 200)?, Vec::from_iter(1..=200));
    Ok(())
}

#[test]
fn a_full_source_says_when_to_try_again() -> Result<()> {
    let node = deployed(&taxis(1).replace("sender =", "retain = { size = \"1MB\" }\nsender ="))?;
    let (web, source) = (Client::of(&node), node.process("p events")?);
    let padded = |n: u64| json!({ "n": n, "pad": "x".repeat(900_000) });
    let post =
        |n: u64| web.with("Idempotency-Key", &n.to_string()).post(&format!("{IN}/a"), &padded(n).to_string());
    source.signal(Signal::STOP);
    let refused = (1..100).find(|n| post(*n).is_ok_and(|it| it.status != 200)).context("it never fills")?;
    let answer = post(refused)?;
    answer.is_refused(429, "full");
    assert!(answer.head.contains("retry-after: 1"));

    // The second would fit, and must not overtake.
    let mut socket = web.socket(&format!("{IN}/a"))?;
    socket.send(padded(0)).and(socket.send(json!({ "n": 0 })))?;
    assert_eq!((socket.next()?["status"].take(), socket.next()?), (json!(429), json!(1013)));

    source.signal(Signal::CONT);
    until("room", || Ok(post(refused)?.status == 200))?;
    assert_eq!(numbers(&node, refused)?, Vec::from_iter(1..=refused));
    Ok(())
}

#[test]
fn other_origins_neither_publish_nor_read() -> Result<()> {
    let node = Node::from_file(GAROA, "layer = \"cloud\"\norigins = [\"https://app.example\"]", &[])?;
    with_file(&node, "deploy", &taxis(1))?;
    let web = Client::of(&node);
    for (name, value) in [
        ("Origin", "https://other.example"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Referer", "http://localhost:1/"),
        ("Host", "rebound.example"),
    ] {
        let page = web.with(name, value);
        for answer in [page.post(IN, r#"{"n":0}"#)?, page.get(&format!("{IN}?n=0"))?, page.get(OUT)?] {
            assert!(answer.status == 403 && !answer.head.contains("access-control"), "{name}: {answer:?}");
        }
    }
    assert!(web.with("Origin", "https://other.example").socket(OUT).is_err());

    let page = web.with("Origin", "https://app.example").with("Sec-Fetch-Site", "cross-site");
    let preflight =
        page.with("Access-Control-Request-Headers", "idempotency-key").request("OPTIONS", IN, "")?;
    assert!(preflight.head.contains("access-control-allow-headers: idempotency-key"));
    assert!(page.post(IN, r#"{"n":1}"#)?.head.contains("access-control-allow-origin: https://app.example"));
    assert_eq!(numbers(&node, 1)?, [1]);

    let exposed = node.garoa(&["gateway", "--listen", "0.0.0.0:0", "--nats", node.endpoint("nats")]);
    assert!(exposed.is_err_and(|error| error.to_string().contains("only on loopback")));
    Ok(())
}

#[test]
fn it_describes_itself_and_its_health() -> Result<()> {
    let on_device = "[source.far]\nschema = \"n int\"\non = \"device\"\n[sink.near]\nfrom = [\"far\"]\n";
    let node = deployed(&(taxis(1) + on_device))?;
    let web = Client::of(&node);
    assert!(web.get("/openapi.json")?.ok()["paths"]["/v1/pipelines/{pipeline}/in/{source}"].is_object());
    let href = web.get("/v1/pipelines")?.ok()["pipelines"][0]["href"].take();
    let thing = web.get(href.as_str().context("no link")?)?.ok();
    let type_of = |object: &Value, field: &str| object["properties"][field]["oneOf"][0]["type"].clone();
    assert_eq!(type_of(&thing["actions"]["events"]["input"], "note"), "string");
    assert_eq!(type_of(&thing["events"]["out"]["data"]["properties"]["event"], "revision"), "integer");
    assert_eq!(type_of(&thing["events"]["near"]["data"]["properties"]["event"], "n"), "integer");
    assert_eq!(
        thing["actions"]["events"]["forms"][0]["href"],
        format!("http://{}{IN}{{?sender}}", web.address)
    );
    assert!(thing["actions"]["far"].is_null());
    web.post("/v1/pipelines/p/in/far", "{}")?.is_refused(404, "on the device layer");

    for process in [node.process("manager --listen")?, node.process("--config")?] {
        process.signal(Signal::STOP);
        // Callers share one look for a moment.
        until("a failure", || Ok(web.get("/healthz")?.status != 200))?;
        web.get("/healthz")?.is_refused(503, "does not answer");
        process.signal(Signal::CONT);
        until("health", || Ok(web.get("/healthz")?.status == 200))?;
    }
    Ok(())
}

//! The metrics, and what the dashboard reads.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use garoa_harness::{Keys, MEMBERS, Node, Signal, until};
use serde_json::json;

use super::{Client, IN, OUT, guarded, taxis, token};
use crate::upgrades::start_upgrade;
use crate::{GAROA, deployed, own_file, publish, results, send, with_file};

const PIPELINE: &str = "/v1/monitor/pipelines/p";

/// The sum of a metric's series that have this label. `None` if there are none.
fn metric(text: &str, name: &str, label: &str) -> Option<f64> {
    let lines = text.lines().filter(|it| it.starts_with(&format!("garoa_{name}{{")) && it.contains(label));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|a, b| a + b)
}

/// Sends events until a scrape has a response time, which it has only while they come.
fn scrape_under_load(node: &Node, web: &Client) -> Result<String> {
    let mut text = String::new();
    until("a response time", || {
        send(node, "a", "{}")?;
        text = web.get("/metrics")?.text;
        Ok(metric(&text, "rule_response_mean_seconds", r#"operator="offer""#).is_some())
    })?;
    Ok(text)
}

#[test]
fn the_metrics_account_for_every_event_through_an_upgrade_and_show_what_is_stuck() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let web = Client::of(&node);
    let reads = |name: &str, label: &str, wanted: f64| {
        until(&format!("{name} to be {wanted}"), || {
            let found = metric(&web.get("/metrics")?.text, name, label);
            ensure!(found == Some(wanted), "it is {found:?}");
            Ok(true)
        })
    };
    let (source, sink) = (r#"operator="events""#, r#"operator="out""#);
    web.post(&format!("{IN}/a"), r#"[{"n":1}, {"n":2}, {"n":"three"}]"#)?.ok();
    results(&node, 2)?;
    with_file(&node, "upgrade", &taxis(2))?;
    reads("pipeline_release", "", 2.0)?;
    let text = web.get("/metrics")?.text;
    let counts = ["received_total", "processed_total", "set_aside_total", "waiting"];
    assert_eq!(
        counts.map(|it| metric(&text, &format!("events_{it}"), source)),
        [3.0, 2.0, 1.0, 0.0].map(Some)
    );
    assert_eq!(metric(&text, "operator_version", r#"operator="offer""#), Some(2.0));
    assert_eq!(metric(&text, "node_present", r#"node="cloud""#), Some(1.0));
    assert_eq!(metric(&text, "pipeline_problems", ""), Some(1.0));
    assert_eq!(metric(&text, "problem_occurrences", r#"kind="set_aside""#), Some(1.0));
    node.garoa(&["acknowledge", "p"])?;
    reads("pipeline_problems", "", 0.0)?;

    let stuck = node.process("operator p out v")?;
    stuck.signal(Signal::STOP);
    send(&node, "a", "{}")?;
    reads("operator_up", sink, 0.0)?;
    let text = web.get("/metrics")?.text;
    assert!(metric(&text, "operator_backlog_messages", sink) > Some(0.0), "{text}");
    assert!(metric(&text, "pipeline_problems", "") > Some(0.0));
    assert_eq!(metric(&text, "events_received_total", sink), None, "a 0 would be taken for a reset");
    stuck.signal(Signal::CONT);
    reads("events_processed_total", sink, 3.0)?;
    reads("operator_backlog_messages", "", 0.0)?;

    node.process("manager --")?.signal(Signal::STOP);
    until("a scrape to be refused", || Ok(web.get("/metrics")?.status == 503))
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_manual_has_them_all() -> Result<()> {
    let node = deployed(&taxis(1))?;
    send(&node, "a", "{")?;
    let (text, manual) =
        (scrape_under_load(&node, &Client::of(&node))?, fs::read_to_string(own_file("docs/monitoring.md"))?);
    for line in text.lines().filter_map(|line| line.strip_prefix("# TYPE garoa_")) {
        assert!(line.split(' ').next().is_some_and(|name| manual.contains(&format!("`{name}`"))), "{line}");
    }
    let rules =
        manual.split("```yaml\n").filter_map(|it| it.split("```").next()).find(|it| it.starts_with("groups"));
    for (kind, text) in [("metrics", text.as_str()), ("rules", rules.context("the manual has no alerts")?)] {
        let file = node.folder().join(kind);
        fs::write(&file, text)?;
        let mut promtool = Command::new("promtool");
        let output = promtool
            .args(["check", kind])
            .args((kind == "rules").then_some(&file))
            .stdin(File::open(&file)?)
            .output()?;
        assert!(output.status.success(), "{output:?}");
    }
    Ok(())
}

#[test]
fn the_graph_shows_how_far_the_markers_have_come() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let (web, sink) = (Client::of(&node), node.process("operator p out v")?);
    let drained = |wanted| {
        until("the markers", || {
            let graph = web.get(PIPELINE)?.json;
            let found = json!([0, 1, 2].map(|it| &graph["operators"][it]["has_drained"]));
            ensure!(found == wanted, "{graph}");
            Ok(true)
        })
    };
    sink.signal(Signal::STOP);
    let _upgrade = crate::Running(start_upgrade(&node, &taxis(2))?);
    drained(json!([true, true, false]))?;
    assert_eq!(web.get(PIPELINE)?.ok()["draining"], 1);
    sink.signal(Signal::CONT);
    drained(json!([null, null, null]))
}

#[test]
fn events_are_cut_to_size_and_what_does_not_exist_is_named() -> Result<()> {
    let node = deployed(&taxis(1))?;
    let web = Client::of(&node);
    send(
        &node,
        "a",
        String::from_iter((1..=30).map(|n| json!({ "n": n, "note": "é".repeat(50 * n) }).to_string() + "\n")),
    )?;
    publish(&node, "garoa.p.in.events.b", &[], [0xff, b'{'])?;
    results(&node, 30)?;
    let found = web.get(&format!("{PIPELINE}/out/out"))?.ok();
    let latest = found["latest"].as_array().context("no results")?;
    let [newest, oldest] =
        [0, 19].map(|it| json!([latest[it]["number"], latest[it]["key"], latest[it]["is_cut"]]));
    assert_eq!((latest.len(), newest, oldest), (20, json!([30, "a", true]), json!([11, "a", false])));
    let letter = web.get(&format!("{PIPELINE}/dead"))?.ok()["latest"][0].take();
    assert_eq!(
        json!([letter["operator"], letter["sender"], letter["payload"]]),
        json!(["events", "b", "\u{fffd}{"])
    );

    web.get(&format!("{PIPELINE}/out/offer"))?.is_refused(404, "has no sink");
    web.get("/v1/monitor/pipelines/q")?.is_refused(404, "no pipeline");
    web.get("/v1/monitor/pipelines/a.%3E/dead")?.is_refused(404, "nothing is called");
    web.get("/v1/monitor/nodes/nobody")?.is_refused(404, "no node");
    Ok(())
}

#[test]
fn any_page_may_link_to_the_dashboard_and_none_may_read_its_data() -> Result<()> {
    let node = Node::start(GAROA)?;
    let web = Client::of(&node);
    assert!(web.get("/")?.head.contains("location: /openapi.json"));
    assert!(web.with("Accept", "text/html").get("/")?.head.contains("location: /dashboard/"));
    let foreign = web.with("Sec-Fetch-Site", "cross-site");
    assert!(foreign.get("/dashboard/")?.head.contains("content-security-policy: default-src 'none'"));
    foreign.get("/v1/monitor")?.is_refused(403, "another origin");
    foreign.get("/metrics")?.is_refused(403, "another origin");

    for folder in ["css", "js", "js/views"] {
        for entry in fs::read_dir(own_file(&format!("services/gateway/dashboard/{folder}")))? {
            let name = entry?.file_name().display().to_string();
            if name.ends_with("js") || name.ends_with(".css") {
                assert_eq!(
                    web.get(&format!("/dashboard/{folder}/{name}"))?.status,
                    200,
                    "{name} is not built in"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn only_a_viewer_monitors_and_it_changes_nothing() -> Result<()> {
    let keys = Keys::create(GAROA)?;
    let node = guarded(&keys, "cloud", "cloud", "", &[])?;
    with_file(&node, "deploy", &taxis(1))?;
    let web = Client::guarded(&node, &keys)?;
    let bearing =
        |name, role| anyhow::Ok(web.with("Authorization", &format!("Bearer {}", token(&keys, name, role)?)));
    let client = bearing("desk", "publisher,subscriber --all-keys")?;
    let (viewer, of_all) = (bearing("scraper", "viewer")?, bearing("on-call", "viewer --all-keys")?);

    let events = ["/out/out", "/dead"].map(|path| format!("{PIPELINE}{path}"));
    let releases = format!("{PIPELINE}/releases");
    let others = ["/metrics", "/v1/monitor", "/v1/monitor/nodes/cloud", PIPELINE, &releases];
    for path in events.iter().map(String::as_str).chain(others) {
        // First, so that the answer is at hand when the others ask.
        of_all.get(path)?.ok();
        web.get(path)?.is_refused(401, "needs credentials");
        client.get(path)?.is_refused(403, "may not monitor");
        assert_eq!(viewer.get(path)?.status, if others.contains(&path) { 200 } else { 403 }, "{path}");
    }
    viewer.get(OUT)?.is_refused(403, "may not read");
    of_all.post(IN, "{}")?.is_refused(403, "may not publish");
    let options = Keys::log_in(async_nats::ConnectOptions::new(), &keys.enrol("nosy", "viewer --all-keys")?);
    let nats = node.block_on(
        options.request_timeout(Some(std::time::Duration::from_secs(1))).connect(node.endpoint("nats")),
    )?;
    assert!(node.block_on(nats.request("garoa.p.in.events.nosy", "{}".into())).is_err());
    assert_eq!(crate::operator_status(&node, "events")?["counts"]["received"], 0);

    send(&node, "a", r#"{"n":"a secret"}"#)?;
    until("the reason", || Ok(of_all.get("/v1/monitor")?.text.contains("a secret")))?;
    until("the problem", || Ok(viewer.get("/v1/monitor")?.text.contains("an event was set aside")))?;
    assert!(
        ["/v1/monitor", "/metrics"]
            .iter()
            .all(|it| viewer.get(it).is_ok_and(|it| !it.text.contains("secret")))
    );

    // The gateway asks with the node's own certificate, which must open no more than that.
    let refusal = node.command(&["remove", "p"]).env("GAROA_CREDENTIALS", keys.of("cloud")).output()?;
    assert!(String::from_utf8(refusal.stderr)?.contains("may not make this call"));
    let refusal =
        node.command(&["status"]).env("GAROA_CREDENTIALS", keys.enrol("taxi", "device")?).output()?;
    assert!(String::from_utf8(refusal.stderr)?.contains("may not make this call"));
    Ok(())
}

#[test]
fn every_member_of_a_replicated_cloud_shows_all_of_it() -> Result<()> {
    let keys = Keys::create(GAROA)?;
    let members = Node::members(GAROA, Some(&keys), "")?;
    with_file(&members[0], "deploy", &taxis(1))?;
    let bearer = format!("Bearer {}", token(&keys, "on-call", "viewer")?);
    for member in &members {
        let web = Client::guarded(member, &keys)?.with("Authorization", &bearer);
        let text = scrape_under_load(member, &web)?;
        assert_eq!(metric(&text, "rule_offloaded", ""), Some(0.0));
        until("all three", || Ok(metric(&web.get("/metrics")?.text, "node_present", "cloud-") == Some(3.0)))?;
        let offer = web.get("/v1/monitor")?.ok()["pipelines"][0]["operators"][1].take();
        assert!(
            MEMBERS.iter().any(|it| offer["hosts"][0] == *it) && offer["offloaded_to"] == json!([]),
            "{offer}"
        );
    }
    let web = Client::guarded(&members[0], &keys)?.with("Authorization", &bearer);
    until("no member to report a response time for an idle rule", || {
        Ok(web.get("/v1/monitor")?.ok()["pipelines"][0]["response"].is_null())
    })
}

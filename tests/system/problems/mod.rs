//! Problems as records, `/healthz`, and what a node mends by itself.

mod mending;
mod watching;

use anyhow::{Context, Result, ensure};
use garoa_harness::{Link, Node, Signal, until};
use serde_json::{Value, json};

use crate::bridges::server::Server;
use crate::gateway::client::Client;
use crate::stuck::is_well;
use crate::{GAROA, deployed, own_file, results, send, with_file};

const PIPELINE: &str = "name = 'p'
    source.events = { schema = 'id string, n int', sender = 'id' }
    operator.keyed = { from = ['events'], key = 'id', epl = 'select id, n, count(*) as seen from events' }
    sink.out.from = ['keyed']";

/// Waits for a record of this kind in a pipeline's or a node's status.
fn record(kind: &str, status: impl Fn() -> Result<Value>) -> Result<Value> {
    let mut found = None;
    until(kind, || {
        let status = status()?;
        let records = status["problem_records"].as_array().context("no records")?;
        assert_eq!(status["problems"].as_array().map(Vec::len), Some(records.len()));
        found = records.iter().find(|it| it["kind"] == kind).cloned();
        ensure!(found.is_some(), "{}", status["problems"]);
        Ok(true)
    })?;
    found.context("no record")
}

fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// The nodes' clocks run beside this one, and need not agree with it to the millisecond.
#[track_caller]
fn assert_began(problem: &Value, from: i64, to: i64) {
    assert!(
        problem["since"].as_i64().is_some_and(|it| (from - 200..=to + 200).contains(&it)),
        "{from}..{to}: {problem}"
    );
}

fn device(cloud: &str, policies: &str) -> Result<Node> {
    let file = format!(
        "name = 'bed'\nlayer = 'device'\ncloud = {cloud:?}\npolicies = 'policies.xml'\nsample = '200ms'\n\
         times.calm = '8s'\nswitches.discovery = false"
    );
    Node::from_file(GAROA, &file, &[("policies.xml", &format!("<policies>{policies}</policies>"))])
}

fn on_a_device(pipeline: &str) -> String {
    pipeline.replace("key = 'id'", "key = 'id', on = 'device'")
}

#[test]
fn events_that_are_set_aside_are_a_problem_everywhere_until_it_is_acknowledged() -> Result<()> {
    let mut node = deployed(PIPELINE)?;
    let before = now();
    send(&node, "a", r#"{"n":"one"}"#)?;
    let after = now();
    send(&node, "a", r#"[{"n":2}, {"n":"\u001b[2Jthree"}]"#)?;
    results(&node, 1)?;
    let problem = record("set_aside", || node.status("p"))?;
    assert_began(&problem, before, after);
    let concerns = json!(["node", "pipeline", "operator", "version", "count"].map(|it| &problem[it]));
    assert_eq!(concerns, json!(["cloud", "p", "events", 1, 2]));
    for view in [node.garoa(&["status"])?, node.garoa(&["top", "--once", "--every", "100ms"])?] {
        let words = [
            "events@1: 2 events were set aside; the latest: field `n`",
            "three",
            " since 20",
            "`garoa dead p`",
        ];
        assert!(words.iter().all(|it| view.contains(it)) && !view.contains('\x1b'), "{view}");
    }
    let web = Client::of(&node);
    let metrics = web.get("/metrics")?.text;
    let series = r#"{kind="set_aside",node="cloud",pipeline="p",operator="events",version="1",part=""}"#;
    let since = problem["since"].as_f64().context("no time")? / 1000.0;
    for line in [
        format!("garoa_problem_occurrences{series} 2\n"),
        format!("garoa_problem_since_seconds{series} {since}\n"),
    ] {
        assert!(metrics.contains(&line), "{metrics}");
    }
    assert_eq!(web.get("/v1/monitor")?.ok()["pipelines"][0]["problem_records"][0], problem);
    web.get("/healthz")?.ok();

    node.restart(Signal::KILL)?;
    until("the same problem", || Ok(node.status("p")?["problem_records"] == json!([problem])))?;
    assert!(node.garoa(&["acknowledge", "p"])?.contains("2 events were set aside"));
    assert_eq!(node.status("p")?["problems"], json!([]));
    node.restart(Signal::KILL)?;
    crate::until_idle(&node)?;
    is_well(&node)?;
    send(&node, "a", "{")?;
    assert_eq!(record("set_aside", || node.status("p"))?["count"], 1);
    Ok(())
}

#[test]
fn the_cloud_has_a_devices_problems_and_a_dead_link_or_receiver_leaves_both_healthy() -> Result<()> {
    let (cloud, server) = (Node::start(GAROA)?, Server::start(|_| Some("500 Down"))?);
    let link = Link::to(&cloud)?;
    let bed = device(link.url(), "")?;
    with_file(
        &cloud,
        "deploy",
        &format!("{}\nsink.out.webhook.url = '{}'", on_a_device(PIPELINE), server.url),
    )?;
    until("the source", || send(&bed, "a", r#"[{"n":1}, {"n":"two"}]"#).map(|()| true))?;
    assert_eq!(record("set_aside", || cloud.status("p"))?["node"], "bed");
    let failing = record("bridge_failing", || cloud.status("p"))?;
    until("more attempts", || {
        let later = record("bridge_failing", || cloud.status("p"))?;
        assert_eq!(later["since"], failing["since"]);
        Ok(later["count"].as_u64() > failing["count"].as_u64())
    })?;

    let before = now();
    link.close();
    send(&bed, "a", r#"{"n":3}"#)?;
    // Nobody has asked either node for ten seconds by now.
    let stalled = record("link_stalled", || bed.status("p"))?;
    for problem in
        [stalled, record("absent", || cloud.describe("bed"))?, record("link_down", || bed.describe("bed"))?]
    {
        assert_began(&problem, before, before + 8000);
    }
    for node in [&cloud, &bed] {
        Client::of(node).get("/healthz")?.ok();
    }
    Ok(())
}

#[test]
fn healthz_fails_while_output_is_stuck_though_every_process_answers() -> Result<()> {
    let node = deployed(PIPELINE)?;
    let web = Client::of(&node);
    let subjects = crate::stuck::set_subjects(&node, "p:out:out", vec!["elsewhere".into()])?;
    send(&node, "a", r#"{"n":1}"#)?;
    until("it to fail", || Ok(web.get("/healthz")?.status == 503))?;
    web.get("/healthz")?.is_refused(503, "not_storing");
    crate::stuck::set_subjects(&node, "p:out:out", subjects)?;
    until("it to pass", || Ok(web.get("/healthz")?.status == 200))
}

#[test]
fn the_manual_has_every_kind() -> Result<()> {
    let manual = std::fs::read_to_string(own_file("docs/troubleshooting.md"))?;
    for kind in garoa_proto::ProblemKind::ALL {
        assert!(manual.contains(&format!("| `{}` |", kind.name())), "{kind:?}");
    }
    Ok(())
}

#[test]
fn a_graver_alert_on_the_same_rule_is_raised_too_and_a_rule_that_cannot_apply_says_so() -> Result<()> {
    let policies = r#"<policies>
        <policy name="min_battery" value="20%" action="alert"/>
        <policy name="min_battery" value="5%" action="alert"/>
        <policy name="min_event_rate" event="evnets" value="1/s" action="alert"/>
    </policies>"#;
    let file = "layer = 'cloud'\npolicies = 'policies.xml'\nbattery = 'battery'\nsample = '200ms'";
    let node = Node::from_file(GAROA, file, &[("policies.xml", policies), ("battery", "15")])?;
    let (battery, lists) = (node.folder().join("battery"), |wanted: Value| {
        until("its problems", || {
            let status = node.describe("cloud")?;
            let all = status["problem_records"].as_array().context("no records")?.iter();
            let parts = Value::from_iter(all.filter_map(|it| it["part"].as_str()?.rsplit('/').next()));
            ensure!(parts == wanted, "{parts}");
            Ok(true)
        })
    });
    lists(json!(["#1 min_battery"]))?;
    std::fs::write(&battery, "3")?;
    lists(json!(["#1 min_battery", "#2 min_battery"]))?;
    std::fs::write(&battery, "error")?;
    with_file(&node, "deploy", PIPELINE)?;
    lists(json!(["battery", "evnets"]))
}

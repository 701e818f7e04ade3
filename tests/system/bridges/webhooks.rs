use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use garoa_harness::{Node, Signal, until};
use ring::hmac;

use super::server::Server;
use super::{cloud, crash_during, deployed, is_well, pipeline, reports, start};
use crate::offload::pruning::{has, upgrade_until};
use crate::{results, send, with_file};

/// A sink that posts to the path of its own name.
fn sink(name: &str, server: &Server, keys: &str) -> String {
    format!("sink.{name} = {{ from = ['keyed'], webhook = {{ url = '{}/{name}'{keys} }} }}\n", server.url)
}

fn send_all(node: &Node, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
    numbers.into_iter().try_for_each(|n| send(node, "bed%0A1", format!(r#"{{"n":{n}}}"#)))
}

#[test]
fn results_are_signed_and_tried_in_order_until_taken_or_set_aside() -> Result<()> {
    let server = Server::start(|request| match (request.n, request.attempt) {
        (1, 1) => Some("429 Busy\r\nretry-after: 1"),
        (2, _) => Some("422 No"),
        (3, _) => Some("307 Moved\r\nlocation: /elsewhere"),
        (4, 1) => None,
        (4, 2) => Some("503 Later"),
        _ => Some("204 Thanks"),
    })?;
    let keys = ", secret_env = 'GAROA_SECRET_HOOK', attempts = 3, backoff = '10ms', timeout = '1s'";
    let node = deployed(&pipeline("", &sink("out", &server, keys)))?;
    send_all(&node, 1..=5)?;

    let requests = server.gets("/out", &[1, 1, 2, 3, 3, 3, 4, 4, 4, 5])?;
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(1));
    assert!(server.got("/elsewhere").is_empty());
    let key = hmac::Key::new(hmac::HMAC_SHA256, b"open sesame");
    for request in &requests {
        let (id, time) = (&request.headers["webhook-id"], &request.headers["webhook-timestamp"]);
        let tag = hmac::sign(&key, format!("{id}.{time}.{}", request.body).as_bytes());
        assert_eq!(request.headers["webhook-signature"], format!("v1,{}", BASE64_STANDARD.encode(tag)));
        assert_eq!(request.headers["garoa-key"], "bed%0A1");
        assert!(requests.iter().all(|other| (other.n == request.n) == (&other.headers["webhook-id"] == id)));
    }

    until("the dead letters", || Ok(node.dead_letters("p")?.len() == 2))?;
    let letters = node.dead_letters("p")?;
    for (letter, (n, reason)) in
        letters.iter().zip([(2, "422"), (3, "attempt 3 of 3 failed: it answered 307")])
    {
        assert!(letter.event["n"] == n && letter.reason.contains(reason), "{letter:?}");
        assert_eq!((&*letter.subject, &*letter.path), ("garoa.p.dead.out", "events@1,keyed@1"));
    }
    reports(&node, "out: 2 events were set aside; the latest: ")?;
    node.garoa(&["acknowledge", "p"])?;
    is_well(&node)
}

#[test]
fn a_sink_that_fails_is_reported_and_holds_up_no_other() -> Result<()> {
    let server = Server::start(|request| match &*request.path {
        "/silent" => None,
        "/down" => Some("500 Down"),
        _ => Some("200 OK"),
    })?;
    let sinks =
        [("silent", ""), ("down", ""), ("unsigned", ", secret_env = 'GAROA_SECRET_NONE'"), ("out", "")];
    let node = deployed(&pipeline("", &sinks.map(|(name, keys)| sink(name, &server, keys)).concat()))?;
    send_all(&node, 1..=3)?;
    server.gets("/out", &[1, 2, 3])?;
    reports(&node, "of 20 failed: it answered 500")?;
    reports(&node, "GAROA_SECRET_NONE is not set")?;
    assert!(server.got("/unsigned").is_empty());
    Ok(())
}

#[test]
fn delivery_goes_on_through_a_crash_upgrades_and_a_restart_and_ends_with_the_pipeline() -> Result<()> {
    let server = Server::start(|request| match (request.n, request.attempt) {
        (2, 1) => None,
        _ => Some("200 OK"),
    })?;
    let hooked = pipeline("", &sink("out", &server, ""));
    let mut node = deployed(&pipeline("", "sink.out.from = ['keyed']"))?;
    // What was stored before there was a webhook is not sent.
    send_all(&node, [0])?;
    results(&node, 1)?;
    with_file(&node, "upgrade", &hooked)?;
    send_all(&node, 1..=2)?;
    server.gets("/out", &[1, 2])?;

    crash_during(&node, || {
        reports(&node, "does not answer")?;
        send_all(&node, [3])
    })?;
    let before = server.gets("/out", &[1, 2, 2, 3])?;
    assert_eq!(before[1].headers["webhook-id"], before[2].headers["webhook-id"]);

    let unsigned = ", secret_env = 'GAROA_SECRET_NONE'";
    with_file(&node, "upgrade", &pipeline("", &sink("out", &server, unsigned)))?;
    reports(&node, "is not set")?;
    node.restart(Signal::KILL)?;
    send_all(&node, [4])?;
    with_file(&node, "upgrade", &hooked.replace("/out", "/moved"))?;
    server.gets("/moved", &[4])?;

    node.garoa(&["remove", "p"])?;
    assert_eq!(node.stream_names()?, ["KV_garoa"]);
    with_file(&node, "deploy", &hooked.replace("/out", "/again"))?;
    send_all(&node, 5..=6)?;
    let after = server.gets("/again", &[5, 6])?;
    assert_ne!(after[1].headers["webhook-id"], before[0].headers["webhook-id"]);
    server.gets("/out", &[1, 2, 2, 3]).map(drop)
}

#[test]
fn a_removed_sink_delivers_what_it_stored_and_what_expired_is_reported() -> Result<()> {
    let server = Server::start(|_| Some("200 OK"))?;
    let brief = sink("brief", &server, "").replace("from", "retain.age = '1s', from");
    let node = deployed(&pipeline("", &(sink("out", &server, "") + &brief)))?;
    crash_during(&node, || {
        send_all(&node, 1..=3)?;
        results(&node, 3)?;
        with_file(&node, "upgrade", &pipeline("", &brief))?;
        until("expiry", || Ok(node.stream("garoa.p.out.brief.*")?.cached_info().state.messages == 0))
    })?;
    server.gets("/out", &[1, 2, 3])?;
    reports(&node, "3 results expired")?;
    send_all(&node, [4])?;
    server.gets("/brief", &[4])?;

    for problems in ["3 results expired", "[]"] {
        crash_during(&node, || Ok(()))?;
        reports(&node, problems)?;
        node.garoa(&["acknowledge", "p"])?;
    }
    send_all(&node, [5])?;
    until("the next", || Ok(server.got("/brief").last().is_some_and(|it| it.n == 5)))?;
    is_well(&node)
}

#[test]
fn a_removed_sink_delivers_though_the_releases_around_its_last_have_been_deleted() -> Result<()> {
    let server = Server::start(|_| Some("200 OK"))?;
    let text = |release: u32| {
        let own = format!("operator.own = {{ from = ['keyed'], epl = 'select {release} as n from keyed' }}");
        let out = if release == 2 { sink("out", &server, "") } else { String::new() };
        pipeline("", &format!("{out}{own}\nsink.other.from = ['own']"))
    };
    let node = deployed(&text(1))?;
    with_file(&node, "upgrade", &text(2))?;
    crash_during(&node, || {
        send_all(&node, 1..=3)?;
        results(&node, 3)?;
        upgrade_until(&node, text, |release| Ok(release > 3 && !has(&node, 3)?)).map(drop)
    })?;
    server.gets("/out", &[1, 2, 3]).map(drop)
}

#[test]
fn a_device_runs_its_own_layers_bridges_and_its_dead_letters_reach_the_cloud() -> Result<()> {
    let server = Server::start(|request| Some(if request.path == "/near" { "410 Gone" } else { "200 OK" }))?;
    let cloud = cloud()?;
    let file = format!(
        "name = 'taxi'\nlayer = 'device'\nswitches.discovery = false\ncloud = {:?}",
        cloud.endpoint("node")
    );
    let taxi = start(&file)?;
    let near = sink("near", &server, "").replace("from = ['keyed']", "on = 'device', from = ['events']");
    with_file(&cloud, "deploy", &pipeline("", &(near + &sink("out", &server, ""))))?;
    until("the pipeline to reach the taxi", || send_all(&taxi, [1]).map(|()| true))?;

    until("the dead letter", || Ok(cloud.dead_letters("p")?.len() == 1))?;
    assert_eq!(cloud.dead_letters("p")?[0].subject, "garoa.p.dead.near");
    reports(&cloud, "taxi: near: webhook at")?;
    server.gets("/near", &[1])?;
    server.gets("/out", &[1]).map(drop)
}

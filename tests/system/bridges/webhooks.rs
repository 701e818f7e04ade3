use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use garoa_harness::{Node, Signal, until};
use ring::hmac;

use super::server::Server;
use super::{cloud, crash_during, deployed, is_well, pipeline, reports, start};
use crate::dead::{has_letters, replay};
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
fn a_chat_hook_gets_its_headers_and_its_body_and_its_secrets_never_show() -> Result<()> {
    let server = Server::start(|it| Some(if (it.n, it.attempt) == (2, 1) { "403 No" } else { "200 OK" }))?;
    let keys =
        r#", headers = { Authorization = 'Bearer ${GAROA_SECRET_BROKER}' }, body = '{"text": "{id}: {n}"}'"#;
    let node = deployed(&pipeline("", &sink("out", &server, keys).replace("/out", "/${GAROA_SECRET_PATH}")))?;
    send_all(&node, 1..=3)?;
    has_letters(&node, 1)?;
    let mut shown = [&["status"][..], &["history", "p", "--json"], &["dead", "p", "--json"]]
        .map(|it| node.garoa(it).unwrap())
        .concat();
    shown += &std::fs::read_to_string(node.folder().join("node.log"))?;
    assert!(shown.contains("403") && !shown.contains("sesame") && !shown.contains("hidden"), "{shown}");

    server.gets("/T0/B0/hidden", &[1, 2, 3])?;
    assert_eq!(
        [replay(&node, &[])?, replay(&node, &[])?],
        ["1 replayed, 0 skipped\n", "0 replayed, 0 skipped\n"]
    );
    let again = &server.gets("/T0/B0/hidden", &[1, 2, 3, 2])?[3];
    assert_eq!(
        (&*again.body, &*again.headers["authorization"]),
        (r#"{"text": "bed\n1: 2"}"#, "Bearer open sesame")
    );
    assert_eq!(results(&node, 3)?.len(), 3);
    Ok(())
}

#[test]
fn a_batch_is_the_same_at_each_attempt_and_one_refused_result_spoils_no_other() -> Result<()> {
    let server =
        Server::start(|request| match (request.body.contains("n=6i"), request.n, request.attempt) {
            (_, 4, 1) => None,
            (true, ..) => Some("400 Bad"),
            _ => Some("204 OK"),
        })?;
    let node = deployed(&pipeline("", &sink("out", &server, ", batch = 8, body = 'beds,id={id} n={n}i'")))?;
    crash_during(&node, || send_all(&node, 1..=4).and(results(&node, 4).map(drop)))?;
    until("a request", || Ok(!server.got("/out").is_empty()))?;
    crash_during(&node, || send_all(&node, 5..=8).and(results(&node, 8).map(drop)))?;
    until("the last", || Ok(server.got("/out").iter().any(|it| it.n == 8 && !it.body.contains("n=6i"))))?;

    let mut taken = server.got("/out");
    taken.retain(|it| !it.body.contains("n=6i"));
    taken.dedup_by(|one, other| {
        (&one.headers["webhook-id"], &one.body) == (&other.headers["webhook-id"], &other.body)
    });
    let lines = [1, 2, 3, 4, 5, 7, 8].map(|n| format!("beds,id=bed\\n1 n={n}i\n"));
    assert!(taken.len() < lines.len() && taken[0].headers["content-type"].starts_with("text/plain"));
    assert_eq!(String::from_iter(taken.iter().map(|it| &*it.body)), lines.concat());
    has_letters(&node, 1)
}

#[test]
fn results_wait_past_their_retain_until_the_receiver_is_back() -> Result<()> {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let server = Server::start(|_| Some(if IS_UP.load(Relaxed) { "200 OK" } else { "503 Down" }))?;
    let brief = |sink: String| sink.replace("from", "retain = { age = '1s', size = '10KB' }, from");
    let sinks = brief(sink("out", &server, ", backoff = '1ms', batch = 500"))
        + &brief("sink.other = { from = ['keyed'] }".into());
    let node = deployed(&pipeline("", &sinks))?;
    let is_empty =
        |sink: &str| Ok(node.stream(&format!("garoa.p.out.{sink}.*"))?.cached_info().state.messages == 0);
    send(&node, "a", String::from_iter((1..=300).map(|n| format!("{n}\n"))))?;
    until("the other sink to expire", || Ok(node.stored_count("p", "other")? == 300 && is_empty("other")?))?;
    IS_UP.store(true, Relaxed);
    until("the sink to expire", || is_empty("out"))?;
    let bodies = BTreeSet::from_iter(server.got("/out").into_iter().map(|it| it.body));
    assert_eq!(bodies.iter().map(|body| body.matches('{').count()).sum::<usize>(), 300);
    is_well(&node)
}

#[test]
#[ignore = "needs root, for a disk that fills"]
fn results_that_wait_are_given_up_when_the_disk_is_needed_and_that_is_said() -> Result<()> {
    let (server, mut node) = (Server::start(|_| Some("503 Down"))?, super::cloud()?);
    let disk = garoa_harness::Disk::under(&mut node, "", 200)?;
    let sink = sink("out", &server, ", backoff = '1ms'").replace("from", "retain.size = '10KB', from");
    crate::with_file(&node, "deploy", &pipeline("", &sink))?;
    send(&node, "a", String::from_iter((1..=300).map(|n| format!("{n}\n"))))?;
    assert_eq!(results(&node, 300)?.len(), 300);
    disk.leave(40)?;
    reports(&node, "results expired before they could be delivered")?;
    assert!(node.results("p", "out")?.len() < 100);
    Ok(())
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
    reports(&node, "attempt 2 failed: it answered 500")?;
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
fn a_removed_sink_delivers_what_it_stored_and_what_was_removed_unsent_is_reported() -> Result<()> {
    let server = Server::start(|_| Some("200 OK"))?;
    let brief = sink("brief", &server, "");
    let node = deployed(&pipeline("", &(sink("out", &server, "") + &brief)))?;
    crash_during(&node, || {
        send_all(&node, 1..=3)?;
        results(&node, 3)?;
        with_file(&node, "upgrade", &pipeline("", &brief))?;
        Ok(node.block_on(node.stream("garoa.p.out.brief.*")?.purge()).map(drop)?)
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
    replay(&cloud, &[])?;
    server.gets("/near", &[1, 1])?;
    server.gets("/out", &[1]).map(drop)
}

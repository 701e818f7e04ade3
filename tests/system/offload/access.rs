//! What each role is refused, by real nodes with credentials.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Client, ConnectOptions, Event};
use futures_util::{FutureExt, StreamExt};
use garoa_harness::{Keys, Node, Signal, rises_to, until};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::traffic::{Traffic, flows};
use super::{KEYS, Named, cloud, deploy, fog, start, taxi};
use crate::{GAROA, publish, send, with_file};

const ECHO: &str = "name = 'p'
    source.events = { schema = 'id string, n long', sender = 'id' }
    operator.echo = { from = ['events'], key = 'id', epl = 'select id, n from events where n > 0' }
    sink.out.from = ['echo']";

/// A NATS client, and the errors that its server has sent.
struct Guest(Client, mpsc::UnboundedReceiver<String>);

impl Guest {
    fn at(node: &Node, folder: &Path) -> Result<Guest> {
        let (sender, errors) = mpsc::unbounded_channel();
        let options = ConnectOptions::new().event_callback(move |event| {
            if matches!(event, Event::ServerError(_) | Event::Disconnected) {
                sender.send(event.to_string()).ok();
            }
            async {}
        });
        Ok(Guest(node.block_on(Keys::log_in(options, folder).connect(node.endpoint("nats")))?, errors))
    }

    fn hears(&mut self, words: &str) -> Result<()> {
        until(words, || Ok(self.1.try_recv()?.contains(words)))
    }
}

fn enrol(name: &str, role: &str) -> Result<std::path::PathBuf> {
    KEYS.with(|keys| keys.enrol(name, role))
}

fn as_holder_of(node: &Node, folder: &Path, args: &[&str]) -> Result<String> {
    let output = node.command(args).env("GAROA_CREDENTIALS", folder).output()?;
    assert!(!output.status.success(), "{args:?} was allowed");
    Ok(String::from_utf8(output.stderr)?)
}

#[test]
fn clients_speak_and_listen_only_as_themselves_until_they_are_revoked() -> Result<()> {
    let cloud = cloud()?;
    with_file(&cloud, "deploy", ECHO)?;
    let (name, own) = ("bed.* >\"1\"\n", "bed%2E%2A%20%3E%221%22%0A");
    let folder = enrol(name, "publisher,subscriber")?;
    let mut bed = Guest::at(&cloud, &folder)?;
    let mut alerts = cloud.block_on(bed.0.subscribe(format!("garoa.p.out.out.{own}")))?;
    for subject in ["garoa.p.out.out.*", "garoa.p.in.>", ">"] {
        let _denied = cloud.block_on(bed.0.subscribe(subject))?;
        bed.hears("Permissions Violation for Subscription")?;
    }
    for subject in
        ["garoa.p.in.events.other", "garoa.p.op.echo.v1.0.marker", "$JS.API.STREAM.DELETE.p:out:out"]
    {
        cloud.block_on(bed.0.publish(subject, r#"{"n":9}"#.into()))?;
        bed.hears("Permissions Violation for Publish")?;
    }
    send(&cloud, "other", r#"{"n":1}"#)?;
    cloud.block_on(bed.0.request(format!("garoa.p.in.events.{own}"), r#"{"id":"other","n":2}"#.into()))?;
    let alert =
        cloud.block_on(async { tokio::time::timeout(Duration::from_secs(90), alerts.next()).await })?;
    let heard: Value = serde_json::from_slice(&alert.context("no alert")?.payload)?;
    assert_eq!(heard, json!({ "id": name, "n": 2 }));
    assert_eq!(crate::results(&cloud, 2)?, [json!({ "id": "other", "n": 1 }), heard]);

    let mut desk = Guest::at(&cloud, &enrol("desk", "subscriber --all-keys")?)?;
    cloud.block_on(desk.0.publish("garoa.p.in.events.desk", "{}".into()))?;
    desk.hears("Permissions Violation for Publish")?;

    cloud.garoa(&["keys", "revoke", name])?;
    bed.hears("disconnected")?;
    let refusal = Guest::at(&cloud, &folder).err().context("it got back in")?;
    assert!(refusal.to_string().contains("authorization"), "{refusal}");
    Guest::at(&cloud, &enrol(name, "publisher")?).map(drop)
}

#[test]
fn a_client_that_is_logging_in_does_not_notice_a_reload() -> Result<()> {
    let (cloud, folder) = (cloud()?, enrol("bed", "publisher")?);
    let (broker, log) = (cloud.process("broker.conf")?, cloud.folder().join("node/broker.log"));
    let reloads = move || Ok(std::fs::read_to_string(&log)?.matches("Reloaded server").count() as u64);
    let token = std::fs::read_to_string(folder.join("token"))?;
    // It is called between the greeting and the login.
    let options = ConnectOptions::with_auth_callback(move |_| {
        let before = reloads().unwrap();
        broker.signal(Signal::HUP);
        rises_to("a reload", before + 1, &reloads).unwrap();
        let mut auth = async_nats::Auth::new();
        auth.token = Some(token.trim().into());
        std::future::ready(Ok(auth))
    });
    cloud.block_on(options.add_root_certificates(folder.join("ca.pem")).connect(cloud.endpoint("nats")))?;
    Ok(())
}

#[test]
fn the_commands_of_an_admin_who_is_revoked_end_and_say_so() -> Result<()> {
    let (cloud, folder) = (cloud()?, enrol("second", "admin")?);
    with_file(&cloud, "deploy", ECHO)?;
    std::fs::write(cloud.folder().join("many.csv"), format!("id,n\n{}", "a,1\n".repeat(10_000)))?;
    let begin = |args: &[&str]| {
        cloud
            .command(args)
            .env("GAROA_CREDENTIALS", &folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    let (mut tail, feed) =
        (begin(&["tail", "p"])?, begin(&["feed", "p", "events", "many.csv", "--rate", "10"])?);
    tail.stdout.as_mut().context("no output")?.read_exact(&mut [0])?;
    cloud.garoa(&["keys", "revoke", "second"])?;
    for mut command in [tail, feed] {
        until("it to end", || Ok(command.try_wait()?.is_some()))?;
        let said = String::from_utf8(command.wait_with_output()?.stderr)?;
        assert!(said.contains("have been revoked"), "{said}");
    }
    Ok(())
}

#[test]
fn only_an_admin_of_this_deployment_administers() -> Result<()> {
    let (cloud, strangers) = (cloud()?, Keys::create(GAROA)?);
    with_file(&cloud, "deploy", ECHO)?;
    assert!(cloud.garoa(&["history", "p"])?.contains("deployed by admin"));
    let second = enrol("second", "admin")?;
    cloud.garoa(&["keys", "revoke", "second"])?;
    let refused = [
        (enrol("bed", "device")?, "may not make this call"),
        (enrol("bed", "publisher")?, "a client's"),
        (second, "revoked"),
        (strangers.of("admin"), "certificate"),
        ("".into(), "needs an admin's credentials"),
    ];
    for (folder, cause) in refused {
        let said = as_holder_of(&cloud, &folder, &["remove", "p"])?;
        assert!(said.contains(cause), "{said}");
    }
    let plain = cloud.endpoint("grpc").replace("https", "http");
    assert!(as_holder_of(&cloud, "".as_ref(), &["remove", "p", "--server", &plain])?.contains("credentials"));

    let anonymous = ConnectOptions::new().add_root_certificates(KEYS.with(|keys| keys.of("admin/ca.pem")));
    assert!(cloud.block_on(anonymous.connect(cloud.endpoint("nats"))).is_err());
    let manager = cloud.process("manager")?.command;
    let inner = manager.split(' ').find_map(|it| it.strip_prefix("--nats=")).context("no broker")?;
    assert!(cloud.block_on(async_nats::connect(inner)).is_err(), "the broker itself is open");
    assert_eq!(cloud.status("p")?["release"], 1);
    Ok(())
}

#[test]
fn no_secret_is_in_a_log_an_argument_or_a_file_that_anyone_can_read() -> Result<()> {
    let cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    deploy(&cloud, &taxi, "")?;
    for node in [&cloud, &taxi] {
        let read = |name| std::fs::read_to_string(node.folder().join(name));
        let conf = read("node/broker.conf")?;
        let secrets =
            Vec::from_iter(conf.split("password: \"").skip(1).filter_map(|it| it.split('"').next()));
        let shown = [read("node.log")?, read("node/broker.log")?, format!("{:?}", node.processes())].concat();
        assert!(secrets.len() > 2 && !secrets.iter().any(|secret| shown.contains(secret)));
        assert_eq!(node.folder().join("node/broker.conf").metadata()?.permissions().mode() & 0o077, 0);
    }
    for file in ["authority.json", "cloud/key.pem", "cloud/trust.json", "admin/key.pem"] {
        assert_eq!(KEYS.with(|keys| keys.of(file)).metadata()?.permissions().mode() & 0o077, 0, "{file}");
    }
    Ok(())
}

/// Whoever has taken a device over can publish anything to its broker, as an admin can.
#[test]
fn a_device_reaches_nothing_of_anothers_and_a_revoked_one_is_cut_off() -> Result<()> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    let rogue =
        start("rogue", "device", &format!("cloud = {:?}\nfogs = [{:?}]", cloud.url(), east.url()), "")?;
    rogue.links_to("east")?;
    deploy(&cloud, &taxi, "")?;
    rogue.gets_pipeline()?;
    let mut overheard = Vec::new();
    for subject in ["garoa.p.op.>", "garoa.p.out.far.*", "node.taxi.>"] {
        overheard.push(rogue.block_on(rogue.client().subscribe(subject))?);
    }
    let traffic = Traffic::start(&taxi);
    taxi.move_to("cloud")?;

    // A marker that would close release 1, in protobuf.
    let (inlet, marker) = ("garoa.p.op._tally-in-cloud.v1", vec![0x08, 0x01, 0x32, 0x02, 0x08, 0x09]);
    let forged = [
        format!("{inlet}.0.marker"),
        format!("{inlet}.@taxi.marker"),
        "garoa.p.checkpoint.far.v1.0.head".into(),
        "node.taxi.garoa.p.checkpoint.tally.v1.0.head".into(),
        "$JS.cloud.API.$KV.garoa.release.p.1".into(),
        "$JS.cloud.API.STREAM.DELETE.p:out:far".into(),
        "$JS.taxi.API.STREAM.PURGE.p:in:events".into(),
    ];
    let mut watched = cloud.block_on(cloud.client().subscribe(">"))?;
    // Only an answer shows that the broker has the subscription.
    cloud.block_on(cloud.jetstream().query_account())?;
    let reply = || "node.rogue.inbox.forged".to_owned();
    for subject in forged.into_iter().chain([format!("{inlet}.@rogue.marker")]) {
        rogue.block_on(rogue.client().publish_with_reply(subject, reply(), marker.clone().into()))?;
    }
    let mut arrived = watched.by_ref().filter(|it| std::future::ready(it.reply.as_deref() == Some(&reply())));
    let mut first = None;
    until("one to arrive", || {
        first = arrived.next().now_or_never().flatten();
        Ok(first.is_some())
    })?;
    let first = first.context("nothing arrived")?;
    assert_eq!(first.subject.as_str(), format!("{inlet}.@rogue.marker"));
    drop(watched);
    until("it to be set aside", || {
        Ok(cloud.dead_letters("p")?.iter().any(|it| it.reason.contains("rogue sent it")))
    })?;
    let sent = traffic.settle(&taxi, &cloud)?.total();
    let overheard = overheard.iter_mut().flat_map(|it| std::iter::from_fn(|| it.next().now_or_never()?));
    assert_eq!(overheard.filter(|it| it.reply.as_deref() != Some(&reply())).count(), 0);

    send(&rogue, "r", r#"{"n":1}"#)?;
    rises_to("its result", sent + 1, || cloud.stored_count("p", "far"))?;
    cloud.garoa(&["keys", "revoke", "rogue"])?;
    rogue.links_to("")?;
    rogue.logs("have been revoked")?;
    cloud.sees("rogue", false)?;
    send(&rogue, "r", r#"{"n":2}"#)?;
    send(&taxi, "c", r#"{"n":1}"#)?;
    rises_to("the taxi's result", sent + 2, || cloud.stored_count("p", "far"))?;
    assert_eq!(cloud.results("p", "far")?.pop().context("no results")?.event["id"], "c");
    Ok(())
}

#[test]
fn a_device_that_makes_up_a_release_does_not_stall_its_fog() -> Result<()> {
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let taxi = taxi(cloud.url(), &[east.url()], "", "")?;
    taxi.links_to("east")?;
    let pipeline = "name = 'p'
        source.events = { schema = 'n long', on = 'device' }
        sink.out = { from = ['events'], on = 'fog' }";
    with_file(&cloud, "deploy", pipeline)?;
    until("the pipeline", || send(&taxi, "a", r#"{"n":1}"#).map(|_| true))?;
    rises_to("a result", 1, || east.stored_count("p", "out"))?;

    // The taxi's batch under release 9, in protobuf.
    let batch = [&[0x08, 0x01, 0x12, 0x08, 0x08, 0x09, 0x3a, 0x04][..], b"taxi"].concat();
    let (inlet, reply) = ("node.east.garoa.p.op._events-in-fog.v1.@taxi.data", "node.taxi.inbox.forged");
    taxi.block_on(taxi.client().publish_with_reply(inlet, reply, batch.into()))?;
    send(&taxi, "a", r#"{"n":2}"#)?;
    rises_to("the next result", 2, || east.stored_count("p", "out"))?;
    until("it to be reported", || Ok(east.garoa(&["status"])?.contains("this node to have release 9")))
}

#[test]
fn a_host_reads_the_log_that_it_was_handed_and_no_other() -> Result<()> {
    let cloud = cloud()?;
    let taxi = taxi(cloud.url(), &[], "", "")?;
    taxi.links_to("cloud")?;
    deploy(&cloud, &taxi, "")?;
    let options = ConnectOptions::new().custom_inbox_prefix("node.taxi.guest");
    let options = KEYS.with(|keys| Keys::log_in(options, &keys.of("admin")));
    let host = cloud.block_on(options.connect(cloud.endpoint("nats")))?;
    let reaches = |log: &str| {
        let request = async_nats::Request::new().timeout(Some(std::time::Duration::from_secs(2)));
        cloud.block_on(host.send_request(format!("$JS.taxi.API.STREAM.INFO.p:{log}"), request)).is_ok()
    };
    assert!(!reaches("log:tally:v1:0"));
    taxi.move_to("cloud")?;
    until("the handed log", || Ok(reaches("log:tally:v1:0")))?;
    assert!(!reaches("in:events") && !reaches("out:out"));
    Ok(())
}

fn alter_release(node: &Named) -> Result<()> {
    let stream = node.block_on(node.jetstream().get_stream("KV_garoa"))?;
    let stored = node.block_on(stream.get_last_raw_message_by_subject("$KV.garoa.release.p.1"))?;
    let altered = String::from_utf8(stored.payload.into())?.replace("count(*)", "count(n)");
    publish(node, "$KV.garoa.release.p.1", &[], altered).map(drop)
}

#[test]
fn an_altered_release_is_not_run() -> Result<()> {
    let cloud = cloud()?;
    let mut taxi = taxi(cloud.url(), &[], "", "")?;
    deploy(&cloud, &taxi, "")?;
    let traffic = Traffic::start(&taxi);
    flows(&taxi)?;
    traffic.stop(&taxi)?;

    alter_release(&taxi)?;
    taxi.restart(Signal::KILL)?;
    taxi.logs("has been altered")?;
    alter_release(&cloud)?;
    let bus = start("bus", "device", &format!("cloud = {:?}", cloud.url()), "")?;
    bus.logs("has been altered")?;
    assert!(!taxi.runs("tally") && !bus.runs("tally"));
    cloud.garoa(&["remove", "p"])?;
    until("the pipeline to go", || Ok(taxi.stream_names()? == ["KV_garoa"]))
}

//! One pipeline on all three layers: what is stored where, and how it is upgraded and removed.

use anyhow::{Context, Result};
use async_nats::ConnectOptions;
use garoa_harness::{Link, Node, rises_to, until};
use serde_json::{Value, json};

use super::traffic::{Traffic, flows};
use super::{IS_UNGUARDED, cloud, fog, start, tally, taxi};
use crate::{publish, refuses, send, with_file};

/// `tally` in the cloud, behind a relay on the device and one on the fog.
fn relayed(on_device: u32, on_fog: u32) -> String {
    let relay = |name, from, on, mark| {
        format!(
            "operator.{name} = {{ from = ['{from}'], on = '{on}', epl = 'select id, n from {from} where n > -{mark}' }}\n"
        )
    };
    format!(
        "name = 'p'\nsource.events = {{ schema = 'id string, n long', sender = 'id' }}\n{}{}\
         sink.far.from = ['tally']\nsink.out = {{ from = ['tally'], on = 'device' }}\n{}",
        relay("first", "events", "device", on_device),
        relay("second", "first", "fog", on_fog),
        tally("tally", "").replace("events", "second"),
    )
}

fn runs(node: &Node, version: &str) -> bool {
    node.processes().iter().any(|process| process.command.contains(version))
}

#[test]
fn upgrades_reach_every_layer_and_wait_for_no_absent_device() -> Result<()> {
    let cloud = cloud()?;
    let fog = fog("fog-a", &cloud, "", "")?;
    let (to_cloud, to_fog) = (Link::to(&cloud)?, Link::to(&fog)?);
    let taxi = taxi(to_cloud.url(), &[to_fog.url()], "", "")?;
    cloud.sees("taxi", true)?;
    with_file(&cloud, "deploy", &relayed(1, 1))?;
    let traffic = Traffic::start(&taxi);
    flows(&taxi)?;

    with_file(&cloud, "upgrade", &relayed(2, 2))?;
    assert!(runs(&taxi, "first v2") && runs(&fog, "second v2"));
    until("the old versions to go", || Ok(!runs(&taxi, "first v1") && !runs(&fog, "second v1")))?;
    flows(&taxi)?;

    [&to_cloud, &to_fog].into_iter().for_each(Link::close);
    cloud.sees("taxi", false)?;
    for release in [3, 4] {
        with_file(&cloud, "upgrade", &relayed(release, release))?;
    }
    assert_eq!(cloud.status("p")?["holders"]["taxi"]["release"], 2);
    assert!(runs(&fog, "second v2") && runs(&fog, "second v4"));

    [&to_cloud, &to_fog].into_iter().for_each(Link::open);
    until("the old versions to go", || {
        Ok(cloud.status("p")?["phase"] == "running" && !runs(&fog, "second v2"))
    })?;
    traffic.settle(&taxi, &cloud)?;
    let mut paths = Vec::from_iter(cloud.results("p", "far")?.into_iter().map(|it| it.path));
    paths.retain(|path| !(1..=4).any(|v| *path == format!("events@1,first@{v},second@{v},tally@1")));
    assert!(paths.is_empty() && cloud.dead_letters("p")?.is_empty(), "{paths:?}");

    cloud.garoa(&["remove", "p"])?;
    until("the pipeline to go", || {
        Ok(taxi.stream_names()? == ["KV_garoa"] && fog.stream_names()? == ["KV_garoa"])
    })
}

#[test]
fn an_event_is_stored_only_by_the_node_that_it_is_for() -> Result<()> {
    IS_UNGUARDED.set(true);
    let cloud = cloud()?;
    let keys = format!("cloud = {:?}", cloud.url());
    let devices = [start("one", "device", &keys, "")?, start("two", "device", &keys, "")?];
    let pipeline = "name = 'p'
        source.events = { schema = 'n int', on = 'device' }
        source.notices = { schema = 'n int', on = 'cloud' }
        sink.out = { from = ['events', 'notices'], on = 'device' }";
    with_file(&cloud, "deploy", pipeline)?;
    for device in &devices {
        device.links_to("cloud")?;
        device.gets_pipeline()?;
    }

    send(&devices[0], "a", r#"{"n":1}"#)?;
    rises_to("its result", 1, || devices[0].stored_count("p", "out"))?;
    assert!(send(&cloud, "a", r#"{"n":2}"#).is_err(), "the cloud has no such source");
    refuses(&cloud, &["feed", "p", "events", "pipeline.toml"], "--server");
    // A sensor reaches the cloud's source through its nearest node, and every device hears the broadcast.
    assert_eq!(publish(&devices[1], "garoa.p.in.notices.a", &[], r#"{"n":3}"#)?["domain"], "cloud");
    assert_eq!(crate::results(&devices[0], 2)?, [json!({ "n": 1 }), json!({ "n": 3 })]);
    assert_eq!(crate::results(&devices[1], 1)?, [json!({ "n": 3 })]);
    Ok(())
}

#[test]
fn a_fog_operator_hears_a_device_from_its_handover_on() -> Result<()> {
    let cloud = cloud()?;
    let fogs = [fog("fog-a", &cloud, "", "")?, fog("fog-b", &cloud, "", "")?];
    let link = Link::to(&fogs[0])?;
    let taxi = taxi(cloud.url(), &[link.url(), fogs[1].url()], "", "")?;
    let pipeline = "name = 'p'
        source.events = { schema = 'id string, n long', sender = 'id', on = 'device' }
        sink.out = { from = ['events'], on = 'fog' }";
    taxi.links_to("fog-a")?;
    with_file(&cloud, "deploy", pipeline)?;
    let traffic = Traffic::start(&taxi);
    flows(&fogs[0])?;
    link.close();
    flows(&fogs[1])?;

    let sent = traffic.stop(&taxi)?.total();
    rises_to("every event", sent, || {
        Ok(fogs[0].stored_count("p", "out")? + fogs[1].stored_count("p", "out")?)
    })?;
    let stored = [fogs[0].results("p", "out")?, fogs[1].results("p", "out")?].concat();
    for id in ["a", "b"] {
        let own = stored.iter().filter(|it| it.event["id"] == id);
        assert!(own.zip(1..).all(|(it, n)| it.event["n"] == n), "lost, repeated or out of order");
    }
    assert_eq!(stored.len() as u64, sent);
    Ok(())
}

/// The subjects that the link above has told a node of, as its broker lists them.
fn heard_from_above(node: &Node) -> Result<Vec<String>> {
    let configuration = std::fs::read_to_string(node.folder().join("node/broker.conf"))?;
    let login =
        configuration.split(r#""orchestrator", password: ""#).nth(1).and_then(|it| it.split('"').next());
    let options =
        ConnectOptions::with_user_and_password("orchestrator".into(), login.context("no login")?.into());
    let client = node.block_on(options.connect(node.endpoint("nats")))?;
    let answer =
        node.block_on(client.request("$SYS.REQ.SERVER.PING.LEAFZ", r#"{"subscriptions":true}"#.into()))?;
    let mut links: Value = serde_json::from_slice(&answer.payload)?;
    Ok(serde_json::from_value(links["data"]["leafs"][0]["subscriptions_list"].take())?)
}

#[test]
fn a_device_hears_nothing_of_a_sibling_and_no_operator_of_another_node() -> Result<()> {
    IS_UNGUARDED.set(true);
    let cloud = cloud()?;
    let east = fog("east", &cloud, "", "")?;
    let device = |name| start(name, "device", &format!("cloud = {:?}", cloud.url()), "");
    let (own, sibling, cousin) =
        (device("own")?, device("sibling")?, taxi(cloud.url(), &[east.url()], "", "")?);
    cousin.links_to("east")?;
    with_file(&cloud, "deploy", &super::pipeline(""))?;
    for node in [&own, &sibling, &cousin] {
        node.gets_pipeline()?;
        send(node, node.1, r#"{"n":1}"#)?;
    }
    rises_to("each device's result", 3, || cloud.stored_count("p", "far"))?;
    // A link keeps subscriptions in order, so all earlier ones have come before this.
    let _last = cloud.block_on(cloud.client().subscribe("last"))?;
    until("the last subscription", || Ok(heard_from_above(&own)?.contains(&"last".into())))?;

    let heard = heard_from_above(&own)?;
    assert!(heard.contains(&"garoa.p.op._tally-in-cloud.v1.*.*".into()), "{heard:?}");
    let is_useless =
        |it: &&String| ["sibling", ".control.", ".op.tally.", "$SRV"].iter().any(|word| it.contains(word));
    assert_eq!(Vec::from_iter(heard.iter().filter(is_useless)), [""; 0]);
    Ok(())
}

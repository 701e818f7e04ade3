//! What NATS senders see of a source.

use anyhow::Result;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use futures_util::future::try_join_all;
use garoa_harness::{Node, Signal, until};
use serde_json::json;

use crate::{GAROA, decoded, deployed, numbers, with_file};

pub const PLAIN: &str = "name = 'p'
source.events = { schema = 'n long' }
sink.out.from = ['events']
";
const INPUT: &str = "garoa.p.in.events.a";

/// By a JetStream client. Says whether it was taken for a copy.
pub fn is_copy(node: &Node, id: &str, n: u64) -> Result<bool> {
    let message = PublishMessage::build().payload(json!({ "n": n }).to_string().into()).message_id(id);
    let jetstream = node.jetstream();
    let ack = node.block_on(async { jetstream.send_publish(INPUT, message).await?.await })?;
    assert_eq!(ack.stream, "p:in:events");
    Ok(ack.duplicate)
}

/// With no wait for an answer between them.
fn send_at_once(node: &Node, numbers: std::ops::RangeInclusive<u64>) -> Result<()> {
    let jetstream = node.jetstream();
    node.block_on(async {
        let mut acks = Vec::new();
        for n in numbers {
            acks.push(jetstream.publish(INPUT, json!({ "n": n }).to_string().into()).await?.into_future());
        }
        Ok(try_join_all(acks).await.map(drop)?)
    })
}

#[test]
fn messages_share_records_and_keep_their_order() -> Result<()> {
    let node = deployed(PLAIN)?;
    send_at_once(&node, 1..=3000)?;
    assert_eq!(numbers(&node, 3000)?, Vec::from_iter(1..=3000));
    let log = node.source_log("p", "events")?;
    assert!(log.cached_info().state.messages < 1500, "{:?}", log.cached_info().state);
    let first = decoded(&node.block_on(log.get_raw_message(1))?.payload)?;
    assert_eq!(first[0], json!({ "sender": "a", "event": { "n": 1 } }));

    node.garoa(&["remove", "p"])?;
    let refusal =
        is_copy(&node, "x", 1).unwrap_err().downcast::<async_nats::jetstream::context::PublishError>()?;
    assert_eq!(refusal.kind(), PublishErrorKind::StreamNotFound);
    Ok(())
}

#[test]
fn a_message_that_asks_for_no_answer_outlives_every_service() -> Result<()> {
    let node = deployed(PLAIN)?;
    let services =
        Vec::from_iter(node.processes().into_iter().filter(|it| !it.command.contains("broker.conf")));
    services.iter().for_each(|it| it.signal(Signal::STOP));
    node.block_on(node.client().publish(INPUT, r#"{"n":1}"#.into()))?;
    assert!(!is_copy(&node, "x", 2)?);
    services.iter().for_each(|it| it.signal(Signal::KILL));
    assert_eq!(numbers(&node, 2)?, [1, 2]);
    Ok(())
}

#[test]
fn ids_outlast_a_restart_whatever_is_retained() -> Result<()> {
    let mut node = deployed(&PLAIN.replace("'n long'", "'n long', retain.age = '1s'"))?;
    assert!(!is_copy(&node, "trimmed", 1)?);
    until("the input to expire", || Ok(node.source_log("p", "events")?.cached_info().state.messages == 0))?;
    assert!(!is_copy(&node, "logged", 2)?);
    node.restart(Signal::KILL)?;
    until("the client to be back", || node.takes_events("p", "events"))?;
    assert!(is_copy(&node, "trimmed", 1)? && is_copy(&node, "logged", 2)? && !is_copy(&node, "new", 3)?);
    assert_eq!(numbers(&node, 3)?, [1, 2, 3]);
    Ok(())
}

#[test]
fn a_sender_at_a_node_below_is_answered() -> Result<()> {
    let cloud = deployed(PLAIN)?;
    let text = format!(
        "name = 'bed'\nlayer = 'device'\ncloud = {:?}\nswitches.discovery = false",
        cloud.endpoint("node")
    );
    let bed = Node::from_file(GAROA, &text, &[])?;
    until("the link", || bed.takes_events("p", "events"))?;
    assert!(!is_copy(&bed, "x", 1)? && is_copy(&cloud, "x", 1)?);
    assert_eq!(numbers(&cloud, 1)?, [1]);
    Ok(())
}

#[test]
fn every_member_answers_and_knows_the_ids_that_the_others_took() -> Result<()> {
    let mut members = Node::members(GAROA, None, "")?;
    with_file(&members[0], "deploy", PLAIN)?;
    for member in &mut members {
        member.reach_through(&[member.endpoint("nats").to_owned()], None)?;
    }
    for (index, member) in (0..).zip(&members) {
        send_at_once(member, index * 100 + 1..=index * 100 + 100)?;
        assert_eq!(is_copy(member, "x", 0)?, index > 0);
    }
    let manager =
        members.iter().position(|it| it.processes().iter().any(|it| it.command.starts_with("manager")));
    let mut first = members.remove(manager.expect("one has the manager"));
    first.stop(Signal::KILL)?;
    until("another intake", || is_copy(&members[0], "x", 0).inspect(|is_copy| assert!(is_copy)))?;
    assert_eq!(numbers(&members[0], 301)?, Vec::from_iter((1..=100).chain([0]).chain(101..=300)));
    Ok(())
}

/// The broker writes the settings and then their checksum, and leaves out a stream where the two disagree.
#[test]
fn a_stream_survives_a_crash_while_its_settings_are_written() -> Result<()> {
    let mut node = deployed(PLAIN)?;
    is_copy(&node, "x", 1)?;
    let file = node.streams_folder().join("p:out:out/meta.sum");
    let earlier = std::fs::read(&file)?;
    with_file(&node, "upgrade", &format!("{PLAIN}sink.out.retain.age = '1h'"))?;
    node.stop(Signal::KILL)?;
    assert_ne!(std::fs::read(&file)?, earlier);
    std::fs::write(&file, earlier)?;
    node.start_again()?;
    assert_eq!(numbers(&node, 1)?, [1]);
    Ok(())
}

//! Each is timed until the last event is stored. Few events pass the rule, so that results do not compete.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use garoa_harness::{Node, rises_to, until};

use super::input::{Format, Input, KEYS, RESULTS, SUBJECT, bare};
use super::{mosquitto, mqtt_bridge, timed, web};
use crate::mqtt::Mqtt;
use crate::saturation::{saturate, window};
use crate::timing::{follow, next};

const ONE_IN: u32 = 101;
const CONNECTIONS: u32 = 30;

/// The last event is among those that pass.
fn passes(input: &Input, n: u32) -> bool {
    (input.count - 1 - n).is_multiple_of(ONE_IN)
}

fn through(input: &Input, bridges: &str, send: impl FnOnce(&Node) -> Result<Duration>) -> Result<Duration> {
    let node = input.deploy(&format!("having n % {ONE_IN} = {}", (input.count - 1) % ONE_IN), bridges)?;
    let time = send(&node)?;
    rises_to("the results", input.count.div_ceil(ONE_IN).into(), || node.stored_count("p", "out"))?;
    until("the pipeline to be idle", || node.is_idle("p"))?;
    input
        .check_some(|n| passes(input, n), node.results("p", "out")?.into_iter().map(|it| bare(it.payload)))?;
    Ok(time)
}

pub fn nats(input: &Input, bulk: u32) -> Result<Duration> {
    through(input, "", |node| {
        saturate(node, SUBJECT, &input.messages(bulk), RESULTS, 0).map(Duration::from_secs_f64)
    })
}

/// Each key keeps to one connection, and so its events keep their order.
pub fn http(input: &Input, bulk: u32) -> Result<Duration> {
    let (messages, connections) = (input.messages(bulk), CONNECTIONS.min(KEYS / bulk) as usize);
    through(input, "", |node| {
        let (client, url) = (web::client()?, web::url(node, "in/events"));
        let send = async |first| {
            for message in messages.iter().skip(first).step_by(connections) {
                client.post(&url).body(message.clone()).send().await?.error_for_status()?.bytes().await?;
            }
            anyhow::Ok(())
        };
        Ok(timed(|| node.block_on(try_join_all((0..connections).map(send))))?.0)
    })
}

pub fn websocket(input: &Input, bulk: u32) -> Result<Duration> {
    let messages = input.messages(bulk);
    through(input, "", |node| {
        let (mut socket, window) = (web::socket(node, "in/events")?, window(&messages));
        let send = || {
            for turn in 0..messages.len() + window {
                if turn >= window {
                    let answer = socket.read()?.into_text()?;
                    ensure!(answer.contains(r#""ack""#), "a message was refused: {answer}");
                }
                if let Some(message) = messages.get(turn) {
                    socket.send(message.as_str().into())?;
                }
            }
            Ok(())
        };
        Ok(timed(send)?.0)
    })
}

/// The publisher hears only from Mosquitto, so this is timed until the last result.
pub fn mqtt(input: &Input, bulk: u32) -> Result<Duration> {
    let (broker, messages) = (mosquitto()?, input.messages(bulk));
    through(input, &mqtt_bridge("source.events", &broker, "in"), |node| {
        broker.logs(" 1 in", 1)?;
        let (mut publisher, mut results) = (Mqtt::connect(&broker)?, follow(node, RESULTS)?);
        let send = || {
            messages.iter().try_for_each(|message| publisher.publish("in", message))?;
            publisher.finish()?;
            (0..input.count.div_ceil(ONE_IN)).try_for_each(|_| node.block_on(next(&mut results)).map(drop))
        };
        Ok(timed(send)?.0)
    })
}

pub fn feed(input: &Input, format: Format) -> Result<Duration> {
    let file = input.file(format)?;
    through(input, "", |node| Ok(timed(|| node.garoa(&["feed", "p", "events", &file]))?.0))
}

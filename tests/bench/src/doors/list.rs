//! Every door, with the size of its large input and its target.

use std::time::Duration;

use anyhow::Result;

use super::input::Format::{Csv, Json};
use super::input::{BULK, Input};
use super::{commands, deliveries, readers, ways_in};

const MILLION: u32 = 1_000_000;
const MQTT_MESSAGES: u32 = crate::bridges::MESSAGES as u32;

#[derive(Clone, Copy)]
pub enum Target {
    EventsASecond(f64),
    Seconds(f64),
    PercentOfConsumer(f64),
}

/// It also checks the results.
pub type Timer = fn(&Input) -> Result<Duration>;

pub struct Door {
    /// What picks it on the command line. Several may share one.
    pub name: &'static str,
    pub title: &'static str,
    pub events: u32,
    pub time: Timer,
    pub target: Option<Target>,
}

const fn door(name: &'static str, title: &'static str, events: u32, time: Timer) -> Door {
    Door { name, title, events, time, target: None }
}

impl Door {
    const fn wants(self, target: Target) -> Door {
        Door { target: Some(target), ..self }
    }
}

const RUN: Target = Target::EventsASecond(2e6);
const FEED: Target = Target::EventsASecond(1e6);
const READ: Target = Target::PercentOfConsumer(80.0);

/// Those that share a filled node come last, so that it runs beside no others.
pub const DOORS: &[Door] = &[
    door("run", "`run`, CSV", MILLION, |it| commands::run(it, Csv)).wants(RUN),
    door("run", "`run`, JSON lines", MILLION, |it| commands::run(it, Json)).wants(RUN),
    door("diff", "`diff`, CSV", 200_000, commands::diff),
    door("test", "`test`", 200_000, commands::test),
    door("eval", "`eval`", MILLION, commands::eval),
    door("feed", "In by `feed`, CSV", MILLION, |it| ways_in::feed(it, Csv)).wants(FEED),
    door("feed", "In by `feed`, JSON lines", MILLION, |it| ways_in::feed(it, Json)).wants(FEED),
    door("nats", "In by NATS", 200_000, |it| ways_in::nats(it, 1)),
    door("nats", "In by NATS, in bulk", MILLION, |it| ways_in::nats(it, BULK)),
    door("http", "In by HTTP", 20_000, |it| ways_in::http(it, 1)),
    door("http", "In by HTTP, in bulk", MILLION, |it| ways_in::http(it, BULK)),
    door("websocket", "In by WebSocket", 20_000, |it| ways_in::websocket(it, 1)),
    door("websocket", "In by WebSocket, in bulk", MILLION, |it| ways_in::websocket(it, BULK)),
    door("mqtt", "In by MQTT", MQTT_MESSAGES, |it| ways_in::mqtt(it, 1)),
    door("mqtt", "In by MQTT, in bulk", MILLION, |it| ways_in::mqtt(it, BULK)),
    door("nats", "Through to a NATS consumer", 200_000, deliveries::pipeline),
    door("mqtt", "Through to MQTT", MQTT_MESSAGES, deliveries::mqtt),
    door("sqlite", "Through to SQLite", 200_000, deliveries::sqlite),
    door("webhook", "Through to a webhook", 20_000, |it| deliveries::webhook(it, None)),
    door("webhook", "Through to a webhook, in batches", 200_000, |it| deliveries::webhook(it, Some(BULK))),
    door("dead", "`dead`", 200_000, commands::dead),
    door("nats", "Out by a NATS consumer", MILLION, readers::consumer),
    door("tail", "Out by `tail --stored`", MILLION, readers::tail).wants(READ),
    door("sse", "Out by server-sent events", MILLION, readers::server_sent).wants(READ),
    door("websocket", "Out by WebSocket", MILLION, readers::websocket),
    door("http", "Out by HTTP pages", MILLION, readers::pages),
    door("why", "`why`", MILLION, commands::why).wants(Target::Seconds(0.7)),
    door("state", "`state`", MILLION, commands::state),
    door("backup", "`backup`", 200_000, commands::backup),
];

//! Taxis that report to the node that runs their rule, and promotions from the cloud.
//!
//! Each event carries the microsecond at which it was due, so a match says by itself how late it is.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_nats::Client;
use futures_util::future::try_join;
use futures_util::{StreamExt, TryStreamExt};
use garoa_harness::{Node, rises_to, until};
use serde_json::Value;
use taxi::city::{PATTERN, SCORE};
use taxi::traces::Trace;
use tokio::sync::watch;

use crate::admin::Admin;
use crate::report::{Figures, millis};
use crate::timing::{Results, check, follow};

const FILTER: &str = "select * from Taxi.std:lastevent() as t, Promotion.std:lastevent() as p \
    where distance(t.latitude, t.longitude, p.latitude, p.longitude) < 500";
const INPUT: &str = "garoa.taxi.in.Taxi";
const OFFERS: &str = "taxi:out:offers";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statement {
    Filter,
    Pattern,
    Score,
    /// The pattern and its sink are in the cloud, and the node below only forwards positions.
    Forwarded,
}

#[derive(Clone, Copy)]
pub struct Pace {
    /// Taxis, and the region's as one more.
    pub streams: u64,
    /// Between a stream's positions.
    pub interval: Duration,
    /// Between promotions.
    pub promotions: Duration,
}

pub struct Fleet {
    statement: Statement,
    /// The node that runs the rule, unless that is the cloud.
    below: Option<Node>,
    cloud: Node,
    trace: Trace,
    epoch: Instant,
    /// In milliseconds.
    responses: watch::Sender<Vec<f64>>,
    pub driven: u64,
}

impl Fleet {
    /// `keys` are for the node below the cloud.
    pub fn start(garoa: &Path, statement: Statement, layer: &str, keys: &str) -> Result<Fleet> {
        let text = match statement {
            Statement::Score => SCORE.into(),
            Statement::Forwarded => {
                PATTERN.replace(r#""device""#, r#""cloud""#).replace("sender =", "on = \"device\"\nsender =")
            }
            _ => PATTERN.into(),
        };
        let mut parts = Vec::from_iter(text.split(r#"""""#));
        // The filter meets only each taxi's latest position, so it needs a town where half of all are near.
        let mut degrees = 0.4;
        if statement == Statement::Filter {
            (parts[1], degrees) = (FILTER, 0.01);
        }
        let cloud = super::cloud(garoa)?;
        let below =
            (layer != "cloud").then(|| super::below(garoa, &cloud, "low", layer, keys)).transpose()?;
        Admin::deploy(&cloud, &parts.join(r#"""""#).replace(r#""device""#, &format!("{layer:?}")))?;
        let node = below.as_ref().unwrap_or(&cloud);
        until("the pipeline to run", || node.is_idle("taxi"))?;
        let (responses, trace) = (watch::Sender::default(), Trace::generate(degrees));
        Ok(Fleet { statement, below, cloud, trace, epoch: Instant::now(), responses, driven: 0 })
    }

    /// For [`Usage::over`](garoa_harness::Usage::over), which cannot borrow the node while it drives.
    pub fn pids(&self) -> Vec<u32> {
        self.node().pids()
    }

    fn node(&self) -> &Node {
        self.below.as_ref().unwrap_or(&self.cloud)
    }

    pub fn move_to_cloud(&self) -> Result<()> {
        self.cloud.garoa(&["move", "low", "taxi", "near", "--to", "cloud"]).map(drop)
    }

    /// Sends positions in bulk until the rule holds this many.
    pub fn fill(&mut self, positions: u64) -> Result<()> {
        if self.driven >= positions {
            return Ok(());
        }
        while self.driven < positions {
            let bulk = self.driven..positions.min(self.driven + 5000);
            self.driven = bulk.end;
            let lines =
                String::from_iter(bulk.map(|n| format!("{{\"n\":0,{}}}\n", self.trace.at(n).fields())));
            let send = || self.node().client().request(format!("{INPUT}.t0"), lines.clone().into());
            until("room", || check(&self.node().block_on(send())?).map(|()| true))?;
        }
        until("the rule to have them", || self.node().is_idle("taxi"))
    }

    /// Gives the response times of the matches, and how many there were.
    pub fn drive(&mut self, pace: Pace, time: Duration) -> Result<(Figures, u64)> {
        let ticks = |interval: Duration| time.as_micros().div_ceil(interval.as_micros()) as u64;
        let (first, count) = (self.driven, ticks(pace.interval) * pace.streams);
        self.driven += count;
        let (epoch, trace, node) = (self.epoch, &self.trace, self.node());
        let sink = if self.statement == Statement::Forwarded { &self.cloud } else { node };
        let hearing = node.spawn(hear(follow(sink, OFFERS)?, epoch, self.responses.clone()));
        let (before, began) = (sink.stored_count("taxi", "offers")?, epoch.elapsed());
        let positions = (0..count).map(|n| {
            let due = began + pace.interval * (n / pace.streams) as u32;
            let event = format!(r#"{{"n":{},{}}}"#, due.as_micros(), trace.at(first + n).fields());
            (due, format!("{INPUT}.t{}", n % pace.streams), event)
        });
        // Each is where a taxi has just been.
        let promotions = (0..ticks(pace.promotions) as u32).map(|n| {
            let since = pace.promotions * n + pace.promotions / 2;
            let latest = first + (since.div_duration_f64(pace.interval) as u64).max(1) * pace.streams - 1;
            let event = format!(r#"{{"id":{},{}}}"#, (began + since).as_micros(), trace.at(latest).fields());
            (began + since, "garoa.taxi.in.Promotion".to_owned(), event)
        });
        node.block_on(try_join(
            send(node.client(), epoch, positions, count),
            send(self.cloud.client(), epoch, promotions, ticks(pace.promotions)),
        ))?;

        // A stall at the end must not hide either.
        until("the last matches", || Ok(node.is_idle("taxi")? && sink.is_idle("taxi")?))?;
        let matches = sink.stored_count("taxi", "offers")? - before;
        rises_to("their delivery", matches, || Ok(self.responses.borrow().len() as u64))?;
        hearing.abort();
        Ok((Figures::of(self.responses.send_replace(Vec::new())), matches))
    }
}

/// A response runs from when the later of a match's two events was due.
async fn hear(mut offers: Results, epoch: Instant, responses: watch::Sender<Vec<f64>>) -> Result<()> {
    while let Some(offer) = offers.try_next().await? {
        let offer: Value = serde_json::from_slice(&offer.payload)?;
        let due = [&offer["t"]["n"], &offer["p"]["id"], &offer["promotion"]].map(Value::as_u64);
        let due = due.into_iter().flatten().max().context("it is no match")?;
        responses.send_modify(|all| all.push(millis(epoch.elapsed() - Duration::from_micros(due))));
    }
    Ok(())
}

/// Each when it is due, as one acknowledged message.
async fn send(
    client: &Client,
    epoch: Instant,
    events: impl Iterator<Item = (Duration, String, String)>,
    count: u64,
) -> Result<()> {
    let inbox = client.new_inbox();
    let acks = client.subscribe(inbox.clone()).await?.take(count as usize);
    let publish = async {
        for (due, subject, event) in events {
            if epoch.elapsed() < due {
                tokio::time::sleep_until((epoch + due).into()).await;
            }
            client.publish_with_reply(subject, inbox.clone(), event.into()).await?;
        }
        Ok(())
    };
    tokio::try_join!(publish, acks.map(|ack| check(&ack)).try_collect::<()>()).map(drop)
}

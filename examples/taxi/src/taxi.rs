//! One taxi: its node, its positions, and the offers that it hears.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use garoa_stage::{Node, rises_to, until};
use serde_json::Value;

use crate::city::{City, ON_ONE_MACHINE, Promotions, publish};
use crate::traces::Trace;

/// The most positions in a message.
const BULK: u64 = 5000;

pub struct Taxi {
    pub name: String,
    pub node: Node,
    /// How many positions have been stored.
    pub driven: Arc<AtomicU64>,
    pace: Arc<Pace>,
    heard: Arc<Mutex<Vec<Heard>>>,
}

#[derive(Default)]
struct Pace {
    /// Positions a second.
    rate: AtomicU64,
    /// So many are due, whatever the rate.
    at_least: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Heard {
    pub at: Instant,
    /// Since its promotion was due to be sent.
    pub response: Duration,
}

impl Taxi {
    /// It stands still until it has a rate. Positions that are due within one `beat` share a message.
    pub fn start(city: &City, name: &str, keys: &str, policies: &str, beat: Duration) -> Result<Taxi> {
        let (cloud, fog) = (city.cloud.endpoint("node"), city.fog.endpoint("node"));
        let keys = format!(
            "name = '{name}'\nlayer = 'device'\ncloud = '{cloud}'\nfogs = ['{fog}']\n\
             policies = 'policies.xml'\n{ON_ONE_MACHINE}{keys}"
        );
        let node = Node::from_file(&city.program, &keys, &[("policies.xml", policies)])?;
        let taxi = Taxi {
            name: name.into(),
            node,
            driven: Arc::default(),
            pace: Arc::default(),
            heard: Arc::default(),
        };
        until("the pipeline to reach the taxi", || {
            Ok(taxi.node.takes_events("taxi", "Taxi")? && !taxi.host()?.is_empty())
        })?;

        let client = taxi.node.client().clone();
        let offers = taxi.node.block_on(client.subscribe("garoa.taxi.out.offers.*"))?;
        taxi.node.spawn(listen(offers, city.promotions.clone(), taxi.heard.clone()));
        let subject = format!("garoa.taxi.in.Taxi.{name}");
        taxi.node.spawn(drive(
            client,
            subject,
            city.trace.clone(),
            beat,
            taxi.pace.clone(),
            taxi.driven.clone(),
        ));
        Ok(taxi)
    }

    pub fn set_rate(&self, rate: u64) {
        self.pace.rate.store(rate, Ordering::Relaxed);
    }

    /// Drives quickly until it has this many positions, and stands still once its rule has them.
    pub fn fill_window(&self, positions: u64) -> Result<()> {
        self.set_rate(0);
        self.pace.at_least.store(positions, Ordering::Relaxed);
        rises_to("the window to fill", positions, || Ok(self.driven()))?;
        until("the rule to have them", || {
            let status = self.node.status("taxi")?;
            let rule =
                status["operators"].as_array().into_iter().flatten().find(|it| it["kind"] == "operator");
            Ok(rule.is_some_and(|rule| rule["counts"]["processed"].as_u64() >= Some(self.driven())))
        })
    }

    pub fn driven(&self) -> u64 {
        self.driven.load(Ordering::Relaxed)
    }

    pub fn status(&self) -> Result<Value> {
        self.node.describe(&self.name)
    }

    /// The node that runs its rule.
    pub fn host(&self) -> Result<String> {
        Ok(self.status()?["placements"][0]["host"].as_str().context("it has no rule")?.to_owned())
    }

    pub fn heard_since(&self, since: Instant) -> Vec<Heard> {
        let heard = self.heard.lock().unwrap_or_else(PoisonError::into_inner);
        heard[heard.partition_point(|it| it.at < since)..].to_vec()
    }
}

pub fn mean_response(heard: &[Heard]) -> Option<Duration> {
    heard.iter().map(|it| it.response).sum::<Duration>().checked_div(heard.len() as u32)
}

async fn listen(mut offers: async_nats::Subscriber, promotions: Promotions, heard: Arc<Mutex<Vec<Heard>>>) {
    while let Some(message) = offers.next().await {
        let (at, offer) =
            (Instant::now(), serde_json::from_slice::<Value>(&message.payload).unwrap_or_default());
        let promotion = offer["p"]["id"].as_u64().or(offer["promotion"].as_u64());
        if let Some(due) = promotions.with(|all| Some(all.get(promotion? as usize)?.due)) {
            heard.lock().unwrap_or_else(PoisonError::into_inner).push(Heard { at, response: at - due });
        }
    }
}

async fn drive(
    client: async_nats::Client,
    subject: String,
    trace: Trace,
    beat: Duration,
    pace: Arc<Pace>,
    driven: Arc<AtomicU64>,
) {
    let (mut beats, mut due, mut sent) = (tokio::time::interval(beat), 0.0_f64, 0);
    loop {
        beats.tick().await;
        due += pace.rate.load(Ordering::Relaxed) as f64 * beat.as_secs_f64();
        due = due.max(pace.at_least.load(Ordering::Relaxed) as f64);
        while sent < due as u64 {
            let bulk = sent..(sent + BULK).min(due as u64);
            let events = bulk.clone().map(|n| format!("{{\"n\":{n},{}}}\n", trace.at(n).fields()));
            publish(&client, &subject, sent, events.collect()).await;
            sent = bulk.end;
            driven.store(sent, Ordering::Relaxed);
        }
    }
}

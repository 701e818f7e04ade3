//! The cloud, one fog, and the promotions.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_nats::{Client, HeaderMap};
use garoa_stage::{Node, until};
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;

use crate::traces::{Point, Trace};

pub const PATTERN: &str = include_str!("../taxi.toml");
pub const SCORE: &str = include_str!("../score.toml");

/// All of these nodes share one machine, so its CPU says nothing about any of them.
pub const ON_ONE_MACHINE: &str = "hosting_cpu = '100%'\nswitches.discovery = false\n";

pub struct City {
    pub program: PathBuf,
    pub trace: Trace,
    pub promotions: Promotions,
    pub fog: Node,
    pub cloud: Node,
}

/// By id.
#[derive(Clone, Default)]
pub struct Promotions(Arc<Mutex<Vec<Promotion>>>);

#[derive(Clone, Copy)]
pub struct Promotion {
    pub at: Point,
    /// When it was meant to be sent, so that a stall cannot hide.
    pub due: Instant,
}

impl Promotions {
    pub fn with<T>(&self, work: impl FnOnce(&mut Vec<Promotion>) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn send(&self, client: &Client, promotion: Promotion) {
        let id = self.with(|all| (all.len(), all.push(promotion)).0);
        let event = format!(r#"{{"id":{id},{}}}"#, promotion.at.fields());
        publish(client, "garoa.taxi.in.Promotion.shops", id as u64, event).await;
    }
}

/// Tries until it is stored, which the sequence makes safe.
pub(crate) async fn publish(client: &Client, subject: &str, sequence: u64, events: String) {
    let mut headers = HeaderMap::new();
    headers.insert("Garoa-Seq", sequence.to_string());
    let send = || client.request_with_headers(subject.to_owned(), headers.clone(), events.clone().into());
    while !send().await.is_ok_and(|reply| reply.payload.starts_with(br#"{"stream""#)) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

impl City {
    pub fn start(program: &Path, trace: Trace, pipeline: &str) -> Result<City> {
        let pipeline = [("taxi.toml", pipeline)];
        let cloud = Node::from_file(program, &format!("layer = 'cloud'\n{ON_ONE_MACHINE}"), &pipeline)?;
        let keys =
            format!("name = 'fog-1'\nlayer = 'fog'\ncloud = '{}'\n{ON_ONE_MACHINE}", cloud.endpoint("node"));
        let fog = Node::from_file(program, &keys, &[])?;
        until("the fog to link", || Ok(fog.describe("fog-1")?["upstream"] == "cloud"))?;
        cloud.garoa(&["deploy", "taxi.toml"])?;
        Ok(City { program: program.to_owned(), trace, promotions: Promotions::default(), fog, cloud })
    }

    /// Each is at a point among the trace's first `driven`, until the result is aborted.
    pub fn promote_every(&self, interval: Duration, driven: Arc<AtomicU64>) -> JoinHandle<()> {
        let (client, trace, promotions) =
            (self.cloud.client().clone(), self.trace.clone(), self.promotions.clone());
        self.cloud.spawn(async move {
            let (mut beat, mut rng) = (tokio::time::interval(interval), fastrand::Rng::with_seed(2));
            beat.set_missed_tick_behavior(MissedTickBehavior::Burst);
            loop {
                let due = beat.tick().await.into_std();
                let at = trace.at(rng.u64(..driven.load(Ordering::Relaxed) / 2 + 1));
                // In a task of its own, so that none is left half sent.
                let (client, promotions) = (client.clone(), promotions.clone());
                tokio::spawn(async move { promotions.send(&client, Promotion { at, due }).await }).await.ok();
            }
        })
    }

    pub fn promote(&self, at: Point) {
        self.cloud.block_on(self.promotions.send(self.cloud.client(), Promotion { at, due: Instant::now() }));
    }
}

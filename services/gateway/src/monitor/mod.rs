//! What the dashboard and Prometheus read. Nothing is gathered until one of them asks, and then for all who do.

mod graph;
mod latest;
mod manager;
mod metrics;
mod shared;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use garoa_credentials::Guard;
use garoa_monitor::{Meter, Overview, Sample};
use garoa_nats::{Bus, streams};
use garoa_plan::Layer;
use garoa_policy::Policies;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::manager::Manager;
use self::shared::Shared;
use crate::failure::{Failure, Result, from_broker};

/// Of every answer in JSON.
const FORMAT: u32 = 1;
const JOURNAL_ENTRIES: usize = 50;

pub struct Monitor {
    bus: Bus,
    layer: Layer,
    manager: Manager,
    meter: Arc<Mutex<Meter>>,
    samples: Arc<Shared<Arc<Sample>>>,
    overviews: Arc<Shared<Arc<Overview>>>,
    /// Apart from the answers, so that viewers cannot crowd it out.
    health: Shared<()>,
    /// As they are sent, so that all viewers hold the same bytes.
    answers: Shared<Bytes>,
}

impl Monitor {
    pub fn new(bus: Bus, guard: Guard, layer: Layer, manager: Option<SocketAddr>) -> Monitor {
        let manager = Manager { address: manager, guard };
        Monitor {
            bus,
            layer,
            manager,
            meter: Arc::default(),
            samples: Arc::default(),
            overviews: Arc::default(),
            health: Shared::default(),
            answers: Shared::default(),
        }
    }

    fn sample(&self) -> impl Future<Output = Result<Arc<Sample>>> + use<> {
        let (samples, manager) = (self.samples.clone(), self.manager.clone());
        async move { samples.get(String::new(), async move { manager.sample().await.map(Arc::new) }).await }
    }

    /// `gather` gives an object.
    async fn json(
        &self,
        key: String,
        gather: impl Future<Output = Result<Value>> + Send + 'static,
    ) -> Result<Bytes> {
        let written = async move {
            let mut answer = gather.await?;
            answer["format"] = FORMAT.into();
            Ok(format!("{answer}\n").into())
        };
        self.answers.get(key, written).await
    }

    pub async fn metrics(&self) -> Result<Bytes> {
        let sample = self.sample();
        let write =
            async move { metrics::write(&*sample.await?).map(Bytes::from).map_err(Failure::unavailable) };
        self.answers.get("metrics".into(), write).await
    }

    /// Anyone may ask, so a failure names only the kinds of problem.
    pub async fn health(&self) -> Result<()> {
        let (bus, manager) = (self.bus.clone(), self.manager.clone());
        let look = async move {
            if !bus.is_answering("garoa-manager").await {
                return Err(Failure::unavailable("the broker or the manager does not answer"));
            }
            let problems = if manager.address.is_some() { manager.health().await? } else { Vec::new() };
            match Vec::from_iter(BTreeSet::from_iter(problems.into_iter().map(|it| it.kind))).join(", ") {
                kinds if kinds.is_empty() => Ok(()),
                kinds => {
                    Err(Failure::unavailable(format!("the node is stuck: {kinds}; `garoa top` says more")))
                }
            }
        };
        self.health.get(String::new(), look).await
    }

    pub async fn overview(&self, may_read_events: bool) -> Result<Bytes> {
        let (sample, meter, overviews) = (self.sample(), self.meter.clone(), self.overviews.clone());
        let read = async move {
            let sample = sample.await?;
            Ok(Arc::new(meter.lock().await.read(&sample)))
        };
        let screen = async move {
            let overview = Arc::unwrap_or_clone(overviews.get(String::new(), read).await?);
            Ok(json!(if may_read_events { overview } else { overview.without_reasons() }))
        };
        self.json(format!("overview {may_read_events}"), screen).await
    }

    pub async fn node(&self, name: String) -> Result<Bytes> {
        let (key, manager) = (format!("node {name}"), self.manager.clone());
        let describe = async move {
            let node = manager.node(name).await?;
            let in_words = Policies::parse("", &node.policies).ok().map(|policies| policies.to_string());
            let journal = &node.journal[node.journal.len().saturating_sub(JOURNAL_ENTRIES)..];
            Ok(json!({ "policies": in_words, "journal": journal }))
        };
        self.json(key, describe).await
    }

    pub async fn releases(&self, pipeline: String) -> Result<Bytes> {
        let (key, manager) = (format!("releases {pipeline}"), self.manager.clone());
        self.json(key, async move { Ok(json!({ "releases": manager.history(pipeline).await? })) }).await
    }

    pub async fn graph(&self, pipeline: String) -> Result<Bytes> {
        let (key, bus, layer) = (format!("graph {pipeline}"), self.bus.clone(), self.layer);
        let describe = async move {
            let found = from_broker(graph::describe(&bus, layer, &pipeline)).await?;
            found.ok_or_else(|| Failure::not_found(format!("there is no pipeline {pipeline:?}")))
        };
        self.json(key, describe).await
    }

    pub async fn results(&self, pipeline: &str, sink: &str) -> Result<Bytes> {
        self.latest(streams::sink(pipeline, sink), "key").await
    }

    pub async fn dead_letters(&self, pipeline: &str) -> Result<Bytes> {
        if self.layer != Layer::Cloud {
            return Err(Failure::not_found("dead letters are kept in the cloud"));
        }
        self.latest(streams::dead_letters(pipeline), "operator").await
    }

    async fn latest(&self, stream: String, last_token: &'static str) -> Result<Bytes> {
        let (key, bus) = (format!("latest {stream}"), self.bus.clone());
        let describe = async move {
            let found = from_broker(latest::describe(&bus, &stream, last_token)).await?;
            found.ok_or_else(|| Failure::not_found(format!("there is no stream {stream}")))
        };
        self.json(key, describe).await
    }
}

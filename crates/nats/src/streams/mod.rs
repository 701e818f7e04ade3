//! A pipeline's streams. Their names are the pipeline's, a colon, and what they hold.

mod layout;
mod upkeep;

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::{Config, Info};
use garoa_clock::Time;
use garoa_plan::{Operator, Spec, subject};
use serde_json::{Value, json};

pub use self::upkeep::Streams;
use crate::Bus;

/// A random number in a stream's metadata, which tells it from an earlier one of the same name.
pub(crate) const ID: &str = "garoa.id";

/// A sink's or the dead letters' stream.
pub fn results(pipeline: &str, writer: &Operator) -> Option<String> {
    match writer.spec {
        Spec::Sink(_) => Some(sink(pipeline, &writer.name)),
        Spec::DeadLetters(_) => Some(dead_letters(pipeline)),
        _ => None,
    }
}

/// Whether it is the name of one of those.
pub fn has_results(stream: &str) -> bool {
    matches!(stream.split(':').nth(1), Some("out" | "dead"))
}

pub fn sink(pipeline: &str, sink: &str) -> String {
    format!("{pipeline}:out:{sink}")
}

pub fn dead_letters(pipeline: &str) -> String {
    format!("{pipeline}:dead")
}

pub(crate) fn source(pipeline: &str, source: &str) -> String {
    format!("{pipeline}:in:{source}")
}

/// The pipeline and the source, if it is the name of a [`source`]'s log.
pub(crate) fn source_of(stream: &str) -> Option<(&str, &str)> {
    stream.split_once(":in:").filter(|(pipeline, _)| !pipeline.contains(':'))
}

pub fn log(pipeline: &str, operator: &Operator, partition: u32) -> String {
    match operator.spec {
        Spec::Source(_) => source(pipeline, &operator.name),
        _ => format!("{pipeline}:log:{}:v{}:{partition}", operator.name, operator.lineage),
    }
}

pub(crate) fn broadcast(pipeline: &str, outlet: &Operator) -> String {
    format!("{pipeline}:broadcast:{}:v{}", outlet.name, outlet.lineage)
}

/// Gates take it for a broadcast, which the nodes below may read.
pub(crate) fn held(pipeline: &str, outlet: &Operator) -> String {
    format!("{}-held", broadcast(pipeline, outlet))
}

pub(crate) fn late_backlog(pipeline: &str) -> String {
    format!("{pipeline}:backlog")
}

pub(crate) fn replays(pipeline: &str) -> String {
    format!("{pipeline}:replays")
}

pub(crate) fn checkpoints(pipeline: &str) -> String {
    format!("{pipeline}:checkpoints")
}

pub(crate) fn ids(pipeline: &str) -> String {
    format!("{pipeline}:ids")
}

pub(crate) fn id(config: &Config) -> i64 {
    config.metadata.get(ID).and_then(|id| id.parse().ok()).unwrap_or_default()
}

/// With a sender, even one that holds dots, and without.
pub(crate) fn input_subjects(pipeline: &str, source: &str) -> [String; 2] {
    let input = subject::input(pipeline, source);
    [format!("{input}.>"), input]
}

/// In a store or a backup of Garoa 0.1, an open source's log takes senders' messages itself, one by one, and
/// an offline buffer has a limit.
pub(crate) fn migrate(bus: &Bus, config: &mut Config) {
    if let [_, "log", name, ..] = Vec::from_iter(config.name.split(':'))[..]
        && !bus.node().is_cloud()
        && name.starts_with('_')
        && (name.ends_with("-to-cloud") || name.ends_with("-to-fog"))
    {
        config.max_bytes = -1;
    }
    let Some((pipeline, source)) = source_of(&config.name) else { return };
    let inputs = input_subjects(pipeline, source);
    if config.subjects.extract_if(.., |subject| inputs.contains(subject)).count() > 0 {
        config.subjects.push(bus.own(&subject::intake(pipeline, source)));
    }
    config.max_message_size = -1;
}

impl Bus {
    /// The subjects of every partition's records, of every kind.
    pub(crate) fn all_records_of(&self, logs: &str) -> String {
        self.own(&format!("{logs}.*.*"))
    }
}

/// All of a node's streams.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    pub(crate) bus: &'a Bus,
}

impl Catalog<'_> {
    /// The names of the streams that take some of these subjects.
    pub(crate) async fn streams_on(self, subjects: &str) -> Result<Vec<String>> {
        #[derive(Default, serde::Deserialize)]
        struct Page {
            total: usize,
            streams: Option<Vec<String>>,
        }
        let mut names = Vec::new();
        loop {
            let request = json!({ "subject": subjects, "offset": names.len() });
            let Page { total, streams } = self.bus.api("STREAM.NAMES", &request).await?.unwrap_or_default();
            let before = names.len();
            names.extend(streams.into_iter().flatten());
            if names.len() == before || names.len() >= total {
                return Ok(names);
            }
        }
    }

    /// The names of a pipeline's streams.
    pub async fn streams_of(self, pipeline: &str) -> Result<Vec<String>> {
        let mut names = self.streams_on(">").await?;
        names.retain(|name| name.split_once(':').is_some_and(|(own, _)| own == pipeline));
        names.sort();
        Ok(names)
    }

    pub(crate) async fn create(self, mut config: Config) -> Result<()> {
        config.metadata.insert(ID.into(), fastrand::i64(..).to_string());
        match self
            .bus
            .api::<Info>(&format!("STREAM.CREATE.{}", config.name), &self.replicated(&config)?)
            .await
        {
            // An earlier attempt made it, or it holds the results of a sink that has come back.
            Err(_) if self.bus.stream(&config.name).info().await?.is_some() => Ok(()),
            other => other.map(drop),
        }
    }

    pub(crate) async fn put_config(self, config: &Config) -> Result<()> {
        self.bus
            .api::<Info>(&format!("STREAM.UPDATE.{}", config.name), &self.replicated(config)?)
            .await
            .map(drop)
    }

    /// As the broker takes it.
    pub(crate) fn replicated(self, config: &Config) -> Result<Value> {
        let is_atomic = has_results(&config.name);
        let mut config = config.clone();
        crate::expiry::take_over(&mut config);
        let mut config = serde_json::to_value(config)?;
        (config["num_replicas"], config["allow_atomic"]) = (self.bus.replicas().into(), is_atomic.into());
        Ok(config)
    }

    /// Returns some time after this stream has been deleted.
    pub async fn deleted(self, stream: &Info) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self
                .bus
                .stream(&stream.config.name)
                .info()
                .await
                .is_ok_and(|now| now.is_none_or(|now| id(&now.config) != id(&stream.config)))
            {
                return;
            }
        }
    }

    /// When the broker last stored anything of a pipeline's, by the wall clock as it was then.
    pub async fn last_stored_at(self) -> Result<Option<Time>> {
        let mut last = None;
        for name in self.streams_on(">").await?.iter().filter(|name| name.contains(':')) {
            let info = self.bus.stream(name).info().await?.filter(|it| it.state.last_sequence > 0);
            last = last.max(info.map(|it| crate::millis(it.state.last_timestamp.unix_timestamp_nanos())));
        }
        Ok(last.filter(|time| *time > 0))
    }
}

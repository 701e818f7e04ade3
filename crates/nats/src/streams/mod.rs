//! A pipeline's streams. Their names are the pipeline's, a colon, and what they hold.

mod layout;
mod upkeep;

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::{Config, Info};
use garoa_plan::{Operator, Work, subject};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::upkeep::Streams;
use crate::{Bus, retry};

/// A random number in a stream's metadata, which tells it from an earlier one of the same name.
pub(crate) const ID: &str = "garoa.id";

/// A sink's or the dead letters' stream.
pub fn results(pipeline: &str, writer: &Operator) -> Option<String> {
    match writer.work {
        Work::Sink(_) => Some(sink(pipeline, &writer.name)),
        Work::DeadLetters(_) => Some(dead_letters(pipeline)),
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
    match operator.work {
        Work::Source(_) => source(pipeline, &operator.name),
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

pub(crate) fn backlog(pipeline: &str) -> String {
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
        && bus.node() != garoa_plan::CLOUD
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

    pub async fn stream_info(&self, name: &str) -> Result<Option<Info>> {
        self.describe(name, json!({})).await
    }

    /// A replica answers for a stream that has no leader, and may be behind. That would look like lost storage.
    pub(crate) async fn describe<T: DeserializeOwned>(
        &self,
        name: &str,
        request: Value,
    ) -> Result<Option<T>> {
        let is_led = |info: &Value| {
            info["config"]["num_replicas"].as_u64() <= Some(1) || info["cluster"]["leader"].is_string()
        };
        let info = retry(|| async {
            match self.api::<Value>(&format!("STREAM.INFO.{name}"), &request).await {
                Ok(Some(info)) if !is_led(&info) => Err(format!("the stream {name} has no leader")),
                answer => Ok(answer),
            }
        });
        Ok(info.await??.map(serde_json::from_value).transpose()?)
    }

    /// As the broker takes it.
    pub(crate) fn replicated(&self, config: &Config) -> Result<Value> {
        let is_atomic = has_results(&config.name);
        let mut config = config.clone();
        crate::expiry::take_over(&mut config);
        let mut config = serde_json::to_value(config)?;
        (config["num_replicas"], config["allow_atomic"]) = (self.replicas().into(), is_atomic.into());
        Ok(config)
    }

    /// Returns some time after this stream has been deleted.
    pub async fn deleted(&self, stream: &Info) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self
                .stream_info(&stream.config.name)
                .await
                .is_ok_and(|now| now.is_none_or(|now| id(&now.config) != id(&stream.config)))
            {
                return;
            }
        }
    }

    pub(crate) async fn create_stream(&self, mut config: Config) -> Result<()> {
        config.metadata.insert(ID.into(), fastrand::i64(..).to_string());
        match self.api::<Info>(&format!("STREAM.CREATE.{}", config.name), &self.replicated(&config)?).await {
            // An earlier attempt made it, or it holds the results of a sink that has come back.
            Err(_) if self.stream_info(&config.name).await?.is_some() => Ok(()),
            other => other.map(drop),
        }
    }

    pub(crate) async fn put_config(&self, config: &Config) -> Result<()> {
        self.api::<Info>(&format!("STREAM.UPDATE.{}", config.name), &self.replicated(config)?).await.map(drop)
    }

    async fn delete_stream(&self, name: &str) -> Result<()> {
        retry(|| async {
            match self.jetstream.delete_stream(name).await {
                Err(error) if self.stream_info(name).await?.is_some() => Err(error.into()),
                _ => anyhow::Ok(()),
            }
        })
        .await
    }
}

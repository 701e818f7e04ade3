//! A pipeline's streams. Their names are the pipeline's, a colon, and what they hold.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_nats::jetstream::stream::{Config, DiscardPolicy, Info};
use futures_util::future::try_join_all;
use garoa_intake::RETRY_WINDOW;
use garoa_partition::log_capacity;
use garoa_plan::{Layer, MIN_BUFFER, Operator, Release, Retain, Work, subject};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Bus, Extent, retry};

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

/// A full log refuses, so that nothing unprocessed is ever dropped. Only its reader trims it. An offline buffer never
/// refuses, since the orchestrator keeps it within bounds.
fn log_config(bus: &Bus, pipeline: &str, operator: &Operator, partition: u32) -> Config {
    let from = if is_way_up(operator) { "*".to_owned() } else { partition.to_string() };
    Config {
        name: log(pipeline, operator, partition),
        subjects: vec![bus.own(&format!("{}.{from}.*", subject::logs(pipeline, operator)))],
        max_bytes: if operator.is_offline_buffer() { -1 } else { log_capacity(operator) as i64 },
        duplicate_window: RETRY_WINDOW,
        discard: DiscardPolicy::New,
        deny_delete: true,
        ..Config::default()
    }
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

fn results_config(pipeline: &str, writer: &Operator) -> Option<Config> {
    let (prefix, Retain { age, bytes }) = match writer.work {
        Work::Sink(retain) => (subject::results(pipeline, &writer.name), retain),
        Work::DeadLetters(retain) => (subject::dead_letters(pipeline), retain),
        _ => return None,
    };
    Some(Config {
        name: results(pipeline, writer)?,
        subjects: vec![format!("{prefix}.*")],
        max_age: age,
        max_bytes: bytes as i64,
        // Ids only chain one write to the next, so there is no need to remember them for long.
        duplicate_window: Duration::from_millis(500),
        ..Config::default()
    })
}

/// It forgets its oldest batches, so that no absent node can block it.
fn broadcast_config(bus: &Bus, pipeline: &str, outlet: &Operator) -> Option<Config> {
    let Retain { age, bytes } = outlet.outlet().filter(|link| link.is_broadcast())?.retain;
    Some(Config {
        name: broadcast(pipeline, outlet),
        subjects: vec![bus.all_records_of(&subject::broadcast(pipeline, outlet))],
        max_age: age,
        max_bytes: bytes.max(MIN_BUFFER) as i64,
        duplicate_window: age.min(RETRY_WINDOW),
        ..Config::default()
    })
}

fn is_way_up(operator: &Operator) -> bool {
    operator.inlet().is_some_and(|link| !link.is_broadcast())
}

impl Bus {
    /// The subjects of every partition's records, of every kind.
    pub(crate) fn all_records_of(&self, logs: &str) -> String {
        self.own(&format!("{logs}.*.*"))
    }

    /// Creates what `release` adds to this node's layer. Its new sources take no events until [`Self::open_streams`].
    pub async fn create_streams(&self, release: &Release, layer: Layer, is_first: bool) -> Result<()> {
        let pipeline = &release.pipeline;
        let mut configs = Vec::new();
        if is_first {
            configs.push(Config {
                name: checkpoints(pipeline),
                subjects: vec![self.own(&format!("garoa.{pipeline}.checkpoint.>"))],
                max_messages_per_subject: 1,
                ..Config::default()
            });
        }
        for operator in release.on(layer).filter(|operator| operator.lineage_since == release.number) {
            for partition in 0..operator.partitions {
                let mut config = log_config(self, pipeline, operator, partition);
                // Its results may join those of an earlier sink, and a lineage's number can be used again.
                if !is_first && results(pipeline, operator).is_some() {
                    crate::epochs::begin(&mut config, Extent::default().kept(), 0);
                }
                configs.push(config);
            }
            configs.extend(results_config(pipeline, operator).or(broadcast_config(self, pipeline, operator)));
            if operator.source().is_some() {
                self.check_input_is_free(pipeline, operator).await?;
            }
        }
        // This fog may stand in for one that is gone, and get what waited for that.
        let former =
            Vec::from_iter(release.former_fog_logs.iter().filter(|_| is_first && layer == Layer::Fog));
        if !former.is_empty()
            || release.on(layer).any(|it| it.lineage_since == release.number && is_way_up(it))
        {
            configs.push(crate::backlog::config(self, pipeline, former));
        }
        try_join_all(configs.into_iter().map(|config| self.create_stream(config))).await?;
        self.begin_deliveries(release, layer).await
    }

    /// Puts a committed release's settings in force: its sources take events, those that it removes
    /// take no more, and everything retains what it says.
    pub async fn open_streams(
        &self,
        release: &Release,
        previous: Option<&Release>,
        layer: Layer,
    ) -> Result<()> {
        let pipeline = &release.pipeline;
        let mut configs = Vec::new();
        for operator in release.on(layer) {
            if previous
                .and_then(|previous| previous.heir(operator))
                .is_some_and(|old| old.work == operator.work)
            {
                continue;
            }
            configs.extend(results_config(pipeline, operator).or(broadcast_config(self, pipeline, operator)));
            if operator.source().is_some() {
                let mut config = log_config(self, pipeline, operator, 0);
                config.subjects.push(self.own(&subject::intake(pipeline, &operator.name)));
                configs.push(config);
            }
        }
        let removed = previous
            .into_iter()
            .flat_map(Release::sources)
            .filter(|old| old.layer == layer && release.heir(old).is_none());
        configs.extend(removed.map(|old| log_config(self, pipeline, old, 0)));
        let has_sources = configs.iter().any(|config| source_of(&config.name).is_some());
        try_join_all(configs.into_iter().map(|config| self.update_stream(config))).await?;
        if has_sources { self.refresh_intake().await } else { Ok(()) }
    }

    /// Deletes the logs and checkpoints of `old` that `kept` does not carry on. Results stay, unless
    /// their stream never had any. `expects_more` is for nodes that were written off.
    pub async fn sweep(&self, old: &Release, kept: &Release, layer: Layer, expects_more: bool) -> Result<()> {
        let pipeline = &old.pipeline;
        let sweep = async |operator: &Operator| {
            let filter = self.own(&format!("{}.>", subject::checkpoints(pipeline, operator)));
            self.purge(&checkpoints(pipeline), Some(&filter), None).await?;
            for partition in 0..operator.partitions {
                self.delete_stream(&log(pipeline, operator, partition)).await?;
            }
            if expects_more && is_way_up(operator) {
                self.divert_to_backlog(pipeline, operator).await?;
            }
            if let Some(name) = results(pipeline, operator)
                && self.stream_info(&name).await?.is_some_and(|info| info.state.last_sequence == 0)
            {
                self.delete_stream(&name).await?;
            }
            anyhow::Ok(())
        };
        let mut sweeps = Vec::new();
        for operator in old.on(layer).filter(|operator| kept.heir(operator).is_none()) {
            sweeps.push(sweep(operator));
        }
        try_join_all(sweeps).await.map(drop)
    }

    /// Deletes the broadcasts that are none of these releases'. They outlast their outlets, for nodes that are away.
    pub async fn sweep_broadcasts(&self, pipeline: &str, live: &[Release]) -> Result<()> {
        let outlets = live.iter().flat_map(|release| &release.operators);
        let kept = BTreeSet::from_iter(
            outlets.flat_map(|outlet| [broadcast(pipeline, outlet), held(pipeline, outlet)]),
        );
        let prefix = format!("{pipeline}:broadcast:");
        for name in self.streams_of(pipeline).await? {
            if name.starts_with(&prefix) && !kept.contains(&name) {
                self.delete_stream(&name).await?;
            }
        }
        Ok(())
    }

    /// Deletes every stream of a pipeline.
    pub async fn delete_streams(&self, pipeline: &str) -> Result<()> {
        for name in self.streams_of(pipeline).await? {
            self.delete_stream(&name).await?;
        }
        self.refresh_intake().await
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

    /// A source's subjects are claimed after the commit, when it is too late to refuse the release.
    async fn check_input_is_free(&self, pipeline: &str, source: &Operator) -> Result<()> {
        for subject in input_subjects(pipeline, &source.name) {
            let found: Option<Value> = self.api("STREAM.NAMES", &json!({ "subject": subject })).await?;
            if let Some(other) = found.as_ref().and_then(|found| found["streams"][0].as_str()) {
                bail!("the stream {other} already stores {subject}");
            }
        }
        Ok(())
    }

    pub(crate) async fn create_stream(&self, mut config: Config) -> Result<()> {
        config.metadata.insert(ID.into(), fastrand::i64(..).to_string());
        match self.api::<Info>(&format!("STREAM.CREATE.{}", config.name), &self.replicated(&config)?).await {
            // An earlier attempt made it, or it holds the results of a sink that has come back.
            Err(_) if self.stream_info(&config.name).await?.is_some() => Ok(()),
            other => other.map(drop),
        }
    }

    pub(crate) async fn update_stream(&self, mut config: Config) -> Result<()> {
        let gone = || format!("the stream {} has been deleted", config.name);
        let old = self.stream_info(&config.name).await?.with_context(gone)?.config;
        config.metadata = old.metadata;
        // Shrinking a log could drop unprocessed input, or leave no room for the marker that tells
        // its reader to retain less.
        if config.discard == DiscardPolicy::New {
            config.max_bytes = config.max_bytes.max(old.max_bytes);
        }
        self.put_config(&config).await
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

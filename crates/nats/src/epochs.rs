//! Each stream's [`History`]. It lies in the stream's metadata, so it goes back whenever the stream does, and a log
//! that is full takes a new epoch all the same.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use async_nats::jetstream::stream::{Config, Info};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use garoa_clock::Stamp;
use garoa_partition::{Epoch, History};
use garoa_plan::{Layer, Operator, ReleaseNo, Rollout};
use garoa_proto::Cursor;

use crate::{Bus, Checkpoints, Log, Results, streams};

/// Each epoch's id, `after`, `stored` and perhaps `newest`, as JSON.
const EPOCHS: &str = "garoa.epochs";
const UPDATES_AT_ONCE: usize = 16;

/// What a stream holds.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    pub history: History,
    /// Every sequence up to this one has expired.
    pub expired: u64,
    pub last: u64,
}

impl Extent {
    pub fn of(info: &Info) -> Extent {
        let (expired, last) = (info.state.first_sequence.saturating_sub(1), info.state.last_sequence);
        Extent { history: history(&info.config), expired, last }
    }

    pub fn kept(&self) -> RangeInclusive<u64> {
        self.expired + 1..=self.last
    }

    pub fn end(&self) -> Cursor {
        self.history.cursor(self.last)
    }

    /// The sequence after which a reader goes on. `None` if it was reading another stream.
    pub fn resume(&self, cursor: Cursor) -> Option<u64> {
        self.history.shared_with(cursor, self.last)
    }
}

fn history(config: &Config) -> History {
    let epochs = config.metadata.get(EPOCHS).and_then(|it| serde_json::from_str::<Vec<Vec<u64>>>(it).ok());
    let epochs = epochs.iter().flatten().filter_map(|numbers| {
        let (&[id, after, stored], rest) = numbers.split_first_chunk()?;
        Some(Epoch { id, after, stored, newest: rest.first().map(|it| ReleaseNo(*it as u32)) })
    });
    History { stream: streams::id(config), epochs: epochs.collect() }
}

pub(crate) fn begin(config: &mut Config, kept: RangeInclusive<u64>, found: Epoch) {
    let mut history = history(config);
    history.begin(kept, found, crate::now(), fastrand::u32(..));
    let numbers =
        |it: &Epoch| [it.id, it.after, it.stored].into_iter().chain(it.newest.map(|it| it.0.into()));
    let epochs = history.epochs.iter().map(|it| Vec::from_iter(numbers(it)));
    config.metadata.insert(EPOCHS.into(), serde_json::Value::from_iter(epochs).to_string());
}

/// Begins an epoch in each of this node's streams. Nothing may write to them meanwhile.
pub async fn begin_epoch(bus: &Bus) -> Result<()> {
    bus.store().create().await?;
    for pipeline in bus.store().pipelines().await? {
        let rollout = bus.records(&pipeline).rollout().await?;
        let stored = &stored_by_writers(bus, &pipeline, rollout).await?;
        let newest = rollout.and_then(Rollout::committed);
        let mut names = bus.catalog().streams_of(&pipeline).await?;
        // Its sequences mean nothing.
        names.retain(|name| *name != streams::checkpoints(&pipeline));
        let update = async |name: String| {
            let Some(mut info) = bus.stream(&name).info().await? else { return Ok(()) };
            let kept = Extent::of(&info).kept();
            let stored = stored.get(&name).copied().unwrap_or(0);
            begin(&mut info.config, kept, Epoch { stored, newest, ..Epoch::default() });
            streams::migrate(bus, &mut info.config);
            bus.catalog()
                .put_config(&info.config)
                .await
                .with_context(|| format!("cannot begin an epoch in {name}"))
        };
        stream::iter(names).map(update).buffer_unordered(UPDATES_AT_ONCE).try_collect::<()>().await?;
    }
    Ok(())
}

/// [Resumes](Log::resume) each origin. One whose log is gone is left to the manager.
pub async fn resume_origins(bus: &Bus, layer: Layer, stamp: Stamp) -> Result<()> {
    for pipeline in bus.store().pipelines().await? {
        let Some(rollout) = bus.records(&pipeline).rollout().await? else { continue };
        let live = bus.records(&pipeline).releases(rollout.live()).await.unwrap_or_default();
        for origin in garoa_plan::lineages(&live) {
            if let Some(release) = rollout.resumes_in(origin, &live).filter(|_| origin.layer == layer) {
                Log::new(bus, &pipeline, origin, 0).resume(rollout.oldest..=release, stamp).await.ok();
            }
        }
    }
    Ok(())
}

/// By their logs: the number of the last result that each has stored.
async fn stored_by_writers(
    bus: &Bus,
    pipeline: &str,
    rollout: Option<Rollout>,
) -> Result<BTreeMap<String, u64>> {
    let live = rollout.map(Rollout::live).unwrap_or_default();
    // The manager reports one that cannot be read, and runs none of it.
    let releases = bus.records(pipeline).releases(live).await.unwrap_or_default();
    let mut stored = BTreeMap::new();
    for writer in garoa_plan::lineages(&releases) {
        if let Some(number) = stored_by(bus, pipeline, writer).await? {
            stored.insert(streams::log(pipeline, writer, 0), number);
        }
    }
    Ok(stored)
}

async fn stored_by(bus: &Bus, pipeline: &str, writer: &Operator) -> Result<Option<u64>> {
    let Some(results) = Results::new(bus, pipeline, writer) else { return Ok(None) };
    if !results.exists().await? {
        return Ok(None);
    }
    let known = Checkpoints::new(bus, pipeline, writer, 0).stored_results().await.unwrap_or_default();
    Ok(Some(results.find_end(Some(known)).await?.number))
}

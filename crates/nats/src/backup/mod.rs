//! Copies a running node's streams through the broker's API, as of one consistent **cut**.
//!
//! A receiver drops numbers that it has seen, and cannot ask for those that it lacks. So in a copy, every receiver
//! must have all that its sender's checkpoint takes for delivered, and nothing that the sender's log could not
//! give again. Both hold if the checkpoints are read first, and the ends of the logs then, from the results upstream
//! to the sources. Logs are trimmed all the while, so each is followed from before its checkpoint is read.

mod copier;
mod restore;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail};
use async_nats::jetstream::stream::{Config, Info};
use bytes::Bytes;
use futures_util::future::try_join_all;
use garoa_clock::Stamp;
use garoa_partition::Time;
use garoa_plan::{Layer, Operator, Release, ReleaseNo, Rollout, lineages};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::copier::Copier;
pub use self::restore::Restorer;
use crate::{Bus, Checkpoints, Stored, header, streams};

/// Stands for the manager's bucket where a stream's name would.
const STORE: &str = "";
/// The kinds of its entries that are copied. Terms and assignments belong to the members that made them.
const RECORDS: [&str; 7] = ["id", "revoked", "node", "holder", "module", "release", "rollout"];
/// A cut fails only if a log is trimmed of an entry that is still on its way here.
const CUTS: usize = 20;

/// Takes each message with its stream's name. Some may come twice, or lie outside the cut.
type Keep<'a> = &'a dyn Fn(&str, Copied);

/// A message, or an entry of the manager's bucket with its key for a subject.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Copied {
    sequence: u64,
    time: Time,
    subject: String,
    /// Only Garoa's own. The broker's would be obeyed a second time.
    headers: Vec<(String, String)>,
    payload: Bytes,
}

/// What a backup holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// It has all that was acknowledged before this.
    pub began: Time,
    /// The node's clocks when it ended. A node of Garoa 0.1 had only the wall clock.
    #[serde(default)]
    ended: Option<Stamp>,
    /// Each with its newest release.
    pub pipelines: BTreeMap<String, ReleaseNo>,
    streams: Vec<Stream>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Stream {
    config: Config,
    /// The sequences within the cut. `None` for the checkpoints, whose sequences mean nothing.
    kept: Option<RangeInclusive<u64>>,
}

/// A pipeline was in a phase with steps to take, or went on to another. A later attempt may work.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is being changed")]
pub struct Changing(String);

/// One stream on its way into the backup.
struct Part<'a> {
    copier: Copier<'a>,
    /// Whose log it is, and which partition's.
    reader: Option<(&'a Operator, u32)>,
}

#[derive(Clone, Copy)]
pub struct Backup<'a> {
    pub bus: &'a Bus,
}

impl<'a> Backup<'a> {
    /// For the cloud. Data flows meanwhile.
    pub async fn back_up(self, keep: Keep<'_>) -> Result<Manifest> {
        let mut manifest = Manifest { began: crate::now(), ..Manifest::default() };
        let (keys, mut rollouts) = (self.bus.store().keys(">").await?, BTreeMap::new());
        for key in keys.iter().filter(|key| RECORDS.contains(&key.split('.').next().unwrap_or_default())) {
            let Some(payload) = self.bus.store().get_bytes(key).await? else { continue };
            if let Some(pipeline) = key.strip_prefix("rollout.") {
                rollouts.insert(pipeline, crate::decode::<Rollout>(&payload)?);
            }
            keep(STORE, Copied { subject: key.clone(), payload, ..Copied::default() });
        }
        for (pipeline, rollout) in rollouts {
            let changing = || Changing(pipeline.to_owned());
            if !rollout.is_at_rest() || !keys.contains(&format!("release.{pipeline}.{}", rollout.release)) {
                bail!(changing());
            }
            let copied = self.back_up_pipeline(pipeline, rollout, keep).await;
            if self.bus.records(pipeline).rollout().await? != Some(rollout) {
                bail!(changing());
            }
            manifest.streams.extend(copied.with_context(|| format!("cannot copy `{pipeline}`"))?);
            manifest.pipelines.insert(pipeline.to_owned(), rollout.release);
        }
        manifest.ended = self.bus.time().stamp().await.ok();
        Ok(manifest)
    }

    async fn back_up_pipeline(self, pipeline: &str, rollout: Rollout, keep: Keep<'_>) -> Result<Vec<Stream>> {
        let live = self.bus.records(pipeline).releases(rollout.live()).await?;
        let mut parts = self.parts(pipeline, &live, keep).await?;
        // These can be long, and the other logs are not followed for as long as they take.
        for part in
            parts.iter_mut().filter(|it| it.reader.is_none_or(|(reader, _)| reader.source().is_some()))
        {
            part.copier.catch_up().await?;
        }
        for _ in 0..CUTS {
            if let Some(streams) = self.cut(pipeline, &mut parts, keep).await? {
                return Ok(streams);
            }
        }
        bail!("its logs are trimmed faster than they can be read from here")
    }

    /// Every stream but the checkpoints and the ids, each before all that write to it.
    async fn parts(self, pipeline: &str, live: &'a [Release], keep: Keep<'a>) -> Result<Vec<Part<'a>>> {
        let mut others = self.bus.catalog().streams_of(pipeline).await?;
        others.retain(|name| ![streams::checkpoints(pipeline), streams::ids(pipeline)].contains(name));
        let mut parts = Vec::new();
        for operator in lineages(live).into_iter().rev().filter(|it| it.layer == Layer::Cloud) {
            for partition in 0..operator.partitions {
                let log = streams::log(pipeline, operator, partition);
                let part = |name| Part {
                    copier: Copier::new(self.bus, name, keep),
                    reader: Some((operator, partition)),
                };
                parts.extend(others.extract_if(.., |name| *name == log).map(part));
            }
        }
        parts.splice(
            ..0,
            others.into_iter().map(|name| Part { copier: Copier::new(self.bus, name, keep), reader: None }),
        );
        Ok(parts)
    }

    /// `None` if what was copied does not fit together.
    async fn cut(
        self,
        pipeline: &str,
        parts: &mut [Part<'_>],
        keep: Keep<'_>,
    ) -> Result<Option<Vec<Stream>>> {
        try_join_all(parts.iter_mut().map(|part| part.copier.catch_up())).await?;
        let order = Vec::from_iter(parts.iter().map(|part| (part.copier.stream.clone(), part.reader)));
        let measure = async {
            let replays = self.bus.stream(&streams::replays(pipeline)).extent().await?.map(|it| it.last);
            let mut positions = Vec::new();
            for (_, reader) in &order {
                let Some((operator, partition)) = reader else {
                    positions.push(None);
                    continue;
                };
                positions.push(Some(self.copy_checkpoint(pipeline, operator, *partition, keep).await?));
            }
            self.copy_bridges(pipeline, keep).await?;
            let mut ends = Vec::new();
            for (name, _) in &order {
                ends.push(self.bus.stream(name).existing().await?);
            }
            // A round of dead letters must be in both its journal and its log, or in neither.
            let is_still =
                replays == self.bus.stream(&streams::replays(pipeline)).extent().await?.map(|it| it.last);
            anyhow::Ok(is_still.then(|| positions.into_iter().zip(ends)))
        };
        let logs = parts.iter_mut().filter(|part| part.reader.is_some());
        let Some(marks) = (tokio::select! {
            marks = measure => marks?,
            Err(error) = try_join_all(logs.map(|part| part.copier.follow())) => return Err(error),
        }) else {
            return Ok(None);
        };

        let finish = async |(part, (position, info)): (&mut Part<'_>, (Option<u64>, Info))| {
            let (first, last) = (info.state.first_sequence.max(1), info.state.last_sequence);
            part.copier.copy_until(last).await?;
            let first = match position {
                Some(position) if part.copier.unbroken_from > position + 1 => return Ok(None),
                Some(position) => first.min(position + 1).max(part.copier.unbroken_from),
                None => first,
            };
            anyhow::Ok(Some(Stream { config: info.config, kept: Some(first..=last) }))
        };
        let mut streams = try_join_all(parts.iter_mut().zip(marks).map(finish)).await?;
        let config = self.bus.stream(&streams::checkpoints(pipeline)).existing().await?.config;
        streams.push(Some(Stream { config, kept: None }));
        Ok(streams.into_iter().collect())
    }

    /// Gives its position in the log.
    async fn copy_checkpoint(
        self,
        pipeline: &str,
        operator: &Operator,
        partition: u32,
        keep: Keep<'_>,
    ) -> Result<u64> {
        let copy = |subject, seal, payload| {
            let headers = vec![(header::SEAL.to_owned(), seal)];
            let copied = Copied { time: crate::now(), subject, headers, payload, ..Copied::default() };
            keep(&streams::checkpoints(pipeline), copied);
        };
        Checkpoints::new(self.bus, pipeline, operator, partition).copy(copy).await
    }

    async fn copy_bridges(self, pipeline: &str, keep: Keep<'_>) -> Result<()> {
        let stream = streams::checkpoints(pipeline);
        let filter = format!("garoa.{pipeline}.checkpoint.{}.>", crate::bridges::BRIDGES);
        for (subject, _) in self.bus.stream(&stream).subjects(&self.bus.own(&filter)).await? {
            if let Some(message) =
                self.bus.stream(&stream).raw_message(json!({ "last_by_subj": subject })).await?
            {
                keep(&stream, Stored::fetched(message)?.into());
            }
        }
        Ok(())
    }
}

//! Questions about one stream, and what it holds.

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Info, RawMessage};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use garoa_partition::Time;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Bus, Extent, Reader, Stored, header, retry};

#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub(crate) bus: &'a Bus,
    pub(crate) name: &'a str,
}

impl Stream<'_> {
    pub async fn info(self) -> Result<Option<Info>> {
        self.describe(json!({})).await
    }

    /// A replica answers for a stream that has no leader, and may be behind. That would look like lost storage.
    pub(crate) async fn describe<T: DeserializeOwned>(self, request: Value) -> Result<Option<T>> {
        let is_led = |info: &Value| {
            info["config"]["num_replicas"].as_u64() <= Some(1) || info["cluster"]["leader"].is_string()
        };
        let info = retry(|| async {
            match self.bus.api::<Value>(&format!("STREAM.INFO.{}", self.name), &request).await {
                Ok(Some(info)) if !is_led(&info) => Err(format!("the stream {} has no leader", self.name)),
                answer => Ok(answer),
            }
        });
        Ok(info.await??.map(serde_json::from_value).transpose()?)
    }

    pub(crate) async fn existing(self) -> Result<Info> {
        self.info().await?.with_context(|| format!("there is no stream {}", self.name))
    }

    pub async fn extent(self) -> Result<Option<Extent>> {
        Ok(self.info().await?.as_ref().map(Extent::of))
    }

    pub(crate) async fn delete(self) -> Result<()> {
        retry(|| async {
            match self.bus.jetstream.delete_stream(self.name).await {
                Err(error) if self.info().await?.is_some() => Err(error.into()),
                _ => anyhow::Ok(()),
            }
        })
        .await
    }

    pub(crate) async fn message(self, which: Value) -> Result<Option<StreamMessage>> {
        let found = self.raw_message(which).await?;
        found.map(|raw| raw.try_into().map_err(|error| anyhow!("{error}"))).transpose()
    }

    pub(crate) async fn raw_message(self, which: Value) -> Result<Option<RawMessage>> {
        #[derive(serde::Deserialize)]
        struct Found {
            message: RawMessage,
        }
        let found: Option<Found> = self.bus.api(&format!("STREAM.MSG.GET.{}", self.name), &which).await?;
        Ok(found.map(|found| found.message))
    }

    /// Deletes a stream's messages, or those that `filter` matches, or those `before` a sequence.
    /// Says how many there were.
    pub(crate) async fn purge(self, filter: Option<&str>, before: Option<u64>) -> Result<u64> {
        // Nothing is before the first, and a purge costs several syncs.
        if before == Some(1) {
            return Ok(0);
        }
        let request = json!({ "filter": filter, "seq": before });
        let answer = self.bus.api::<Value>(&format!("STREAM.PURGE.{}", self.name), &request).await?;
        Ok(answer.and_then(|it| it["purged"].as_u64()).unwrap_or(0))
    }

    /// What a stream holds now, from sequence `first` on.
    pub(crate) async fn stored(self, first: u64) -> Result<BoxStream<'static, Result<Stored>>> {
        Ok(Reader::new(self.bus, self.name, first.saturating_sub(1))
            .until(self.existing().await?.state.last_sequence))
    }

    /// The sequence of the last message that a stream of results or dead letters still has, or 0. An erasure
    /// can leave that short of its end.
    pub async fn last_stored(self) -> Result<u64> {
        // For `>` alone, the broker looks only at the end.
        Ok(self.raw_message(json!({ "last_by_subj": "garoa.>" })).await?.map_or(0, |raw| raw.sequence))
    }

    /// When this broker stored the message with this sequence.
    pub async fn time_of(self, sequence: u64) -> Result<Option<Time>> {
        let raw = self.raw_message(json!({ "seq": sequence })).await?;
        Ok(raw.map(|raw| crate::millis(raw.time.unix_timestamp_nanos())))
    }

    /// What `keep` makes of each of the last `count` messages, newest first. `None` if there is no such stream.
    /// It makes no consumer, so it can be repeated often.
    pub async fn latest<T>(self, count: usize, keep: impl Fn(StreamMessage) -> T) -> Result<Option<Vec<T>>> {
        let Some(extent) = self.extent().await? else { return Ok(None) };
        let mut kept = Vec::new();
        // One at a time, since each may have megabytes.
        for sequence in (extent.expired + 1..=extent.last).rev().take(count) {
            kept.extend(self.message(json!({ "seq": sequence })).await?.map(&keep));
        }
        Ok(Some(kept))
    }

    /// How many messages a stream has on a subject, and the time and payload of the latest.
    pub async fn latest_on(self, subject: &str) -> Result<Option<(u64, Time, Bytes)>> {
        let Some(latest) = self.message(json!({ "last_by_subj": subject })).await? else {
            return Ok(None);
        };
        let first_stored = latest.headers.get(header::STORED).map(|it| it.as_str());
        let time = crate::first_stored(first_stored, crate::millis(latest.time.unix_timestamp_nanos()));
        Ok(Some((self.subjects(subject).await?.iter().map(|(_, count)| count).sum(), time, latest.payload)))
    }

    /// Each with how many messages it has.
    pub(crate) async fn subjects(self, filter: &str) -> Result<Vec<(String, u64)>> {
        let info: Value = self.describe(json!({ "subjects_filter": filter })).await?.unwrap_or_default();
        let subjects = info["state"]["subjects"].as_object().into_iter().flatten();
        Ok(subjects.map(|(subject, count)| (subject.clone(), count.as_u64().unwrap_or(0))).collect())
    }
}

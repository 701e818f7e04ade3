//! Small questions about what streams hold.

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use garoa_partition::Time;
use serde_json::{Value, json};

use crate::{Bus, Log, header};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Bus {
    /// The sequence of the last message that a stream of results or dead letters still has, or 0. An erasure
    /// can leave that short of its end.
    pub async fn last_stored(&self, stream: &str) -> Result<u64> {
        // For `>` alone, the broker looks only at the end.
        Ok(self
            .raw_message(stream, json!({ "last_by_subj": "garoa.>" }))
            .await?
            .map_or(0, |raw| raw.sequence))
    }

    /// When this broker stored the message with this sequence.
    pub async fn time_of(&self, stream: &str, sequence: u64) -> Result<Option<Time>> {
        let raw = self.raw_message(stream, json!({ "seq": sequence })).await?;
        Ok(raw.map(|raw| crate::millis(raw.time.unix_timestamp_nanos())))
    }

    /// What `keep` makes of each of the last `count` messages, newest first. `None` if there is no such stream.
    /// It makes no consumer, so it can be repeated often.
    pub async fn latest<T>(
        &self,
        stream: &str,
        count: usize,
        keep: impl Fn(StreamMessage) -> T,
    ) -> Result<Option<Vec<T>>> {
        let Some(extent) = self.extent(stream).await? else { return Ok(None) };
        let mut kept = Vec::new();
        // One at a time, since each may have megabytes.
        for sequence in (extent.expired + 1..=extent.last).rev().take(count) {
            kept.extend(self.message(stream, json!({ "seq": sequence })).await?.map(&keep));
        }
        Ok(Some(kept))
    }

    /// How many messages a stream has on a subject, and the time and payload of the latest.
    pub async fn latest_on(&self, stream: &str, subject: &str) -> Result<Option<(u64, Time, Bytes)>> {
        let Some(latest) = self.message(stream, json!({ "last_by_subj": subject })).await? else {
            return Ok(None);
        };
        let first_stored = latest.headers.get(header::STORED).map(|it| it.as_str());
        let time = crate::first_stored(first_stored, crate::millis(latest.time.unix_timestamp_nanos()));
        Ok(Some((
            self.subjects(stream, subject).await?.iter().map(|(_, count)| count).sum(),
            time,
            latest.payload,
        )))
    }

    /// Each with how many messages it has.
    pub(crate) async fn subjects(&self, stream: &str, filter: &str) -> Result<Vec<(String, u64)>> {
        let info: Value =
            self.describe(stream, json!({ "subjects_filter": filter })).await?.unwrap_or_default();
        let subjects = info["state"]["subjects"].as_object().into_iter().flatten();
        Ok(subjects.map(|(subject, count)| (subject.clone(), count.as_u64().unwrap_or(0))).collect())
    }

    /// The names of the streams that take some of these subjects.
    pub(crate) async fn streams_on(&self, subjects: &str) -> Result<Vec<String>> {
        #[derive(Default, serde::Deserialize)]
        struct Page {
            total: usize,
            streams: Option<Vec<String>>,
        }
        let mut names = Vec::new();
        loop {
            let request = json!({ "subject": subjects, "offset": names.len() });
            let Page { total, streams } = self.api("STREAM.NAMES", &request).await?.unwrap_or_default();
            let before = names.len();
            names.extend(streams.into_iter().flatten());
            if names.len() == before || names.len() >= total {
                return Ok(names);
            }
        }
    }

    /// The names of a pipeline's streams.
    pub async fn streams_of(&self, pipeline: &str) -> Result<Vec<String>> {
        let mut names = self.streams_on(">").await?;
        names.retain(|name| name.split_once(':').is_some_and(|(own, _)| own == pipeline));
        names.sort();
        Ok(names)
    }
}

impl Log {
    /// Returns some time after the entry that follows `position` has gone.
    pub async fn trimmed_past(&self, position: u64) {
        loop {
            tokio::time::sleep(LOOK_AGAIN).await;
            if !self.extent().await.is_ok_and(|it| it.expired <= position) {
                return;
            }
        }
    }
}

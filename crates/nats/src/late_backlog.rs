//! A node's late backlog: the batches that reached it after the releases that could take them had retired.

use anyhow::Result;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use garoa_plan::subject;
use garoa_proto::{Batch, record};

use crate::{Bus, Log, streams};

const MAX_BYTES: i64 = 1_000_000_000;

/// It also takes what is sent to the `former` logs, which this node never had.
pub(crate) fn config<'a>(bus: &Bus, pipeline: &str, former: impl IntoIterator<Item = &'a String>) -> Config {
    let diverted = former.into_iter().map(|logs| bus.all_records_of(logs));
    Config {
        name: streams::late_backlog(pipeline),
        subjects: diverted.chain([bus.own(&subject::late_backlog(pipeline, "*"))]).collect(),
        max_bytes: MAX_BYTES,
        discard: DiscardPolicy::New,
        ..Config::default()
    }
}

#[derive(Clone, Copy)]
pub struct LateBacklog<'a> {
    pub(crate) bus: &'a Bus,
    pub(crate) pipeline: &'a str,
}

impl LateBacklog<'_> {
    /// How many batches of data wait to be replayed.
    pub async fn batches(self) -> Result<u64> {
        let subjects = self.bus.stream(&streams::late_backlog(self.pipeline)).subjects(">").await?;
        Ok(subjects.iter().filter(|(subject, _)| subject.ends_with(".data")).map(|(_, count)| count).sum())
    }

    /// Replaces the late backlog, up to `last`, with bookmarks that stand for it.
    pub async fn clear(self, last: u64, bookmarks: Vec<Batch>) -> Result<()> {
        for bookmark in bookmarks {
            self.bus
                .append(subject::late_backlog(self.pipeline, "bookmark"), record::Body::Batch(bookmark))
                .await?;
        }
        Log::late_backlog(self.bus, self.pipeline).trim(last).await
    }
}

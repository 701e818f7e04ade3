//! A glance at the end of a stream. It makes no consumer, so it can be repeated often.

use anyhow::Result;
use async_nats::jetstream::message::StreamMessage;
use serde_json::json;

use crate::Bus;

impl Bus {
    /// What `keep` makes of each of the last `count` messages, newest first. `None` if there is no such stream.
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
}

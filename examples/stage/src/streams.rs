//! Reads results and dead letters by their subjects, as an application would.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::push;
use async_nats::jetstream::stream::Stream;
use futures_util::StreamExt;
use serde_json::Value;

use crate::Node;

/// A result or a dead letter.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub subject: String,
    pub id: String,
    pub path: String,
    pub reason: String,
    pub payload: Vec<u8>,
    /// The payload, or null if that is not JSON.
    pub event: Value,
    /// When it was stored, since 1970.
    pub time: Duration,
}

impl Node {
    pub fn results(&self, pipeline: &str, sink: &str) -> Result<Vec<Stored>> {
        self.read(&format!("garoa.{pipeline}.out.{sink}.*"))
    }

    /// How many results a sink has ever stored.
    pub fn stored_count(&self, pipeline: &str, sink: &str) -> Result<u64> {
        Ok(self.stream(&format!("garoa.{pipeline}.out.{sink}.*"))?.cached_info().state.last_sequence)
    }

    /// The stream that stores a subject.
    pub fn stream(&self, subject: &str) -> Result<Stream> {
        let jetstream = self.jetstream();
        self.block_on(async { Ok(jetstream.get_stream(jetstream.stream_by_subject(subject).await?).await?) })
    }

    /// Whether a source answers senders here. It is asked with a message that it must refuse.
    pub fn takes_events(&self, pipeline: &str, source: &str) -> Result<bool> {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert("Nats-Expected-Stream", "none");
        let ask =
            self.client().request_with_headers(format!("garoa.{pipeline}.in.{source}"), headers, "".into());
        Ok(self.block_on(ask).is_ok())
    }

    pub fn read(&self, subject: &str) -> Result<Vec<Stored>> {
        let stream = self.stream(subject)?;
        let config = push::OrderedConfig { deliver_subject: self.client().new_inbox(), ..Default::default() };
        self.block_on(async {
            let mut messages = stream.create_consumer(config).await?.messages().await?;
            let mut stored = Vec::new();
            for _ in 0..stream.cached_info().state.messages {
                let message = tokio::time::timeout(Duration::from_secs(30), messages.next())
                    .await?
                    .context("the stream ended")??;
                let header = |name| {
                    message
                        .headers
                        .as_ref()
                        .and_then(|it| it.get(name))
                        .map(ToString::to_string)
                        .unwrap_or_default()
                };
                stored.push(Stored {
                    subject: message.subject.to_string(),
                    id: header("Garoa-Id"),
                    path: header("Garoa-Path"),
                    reason: header("Garoa-Reason"),
                    payload: message.payload.to_vec(),
                    time: Duration::from_nanos(
                        message.info().map_or(0, |it| it.published.unix_timestamp_nanos() as u64),
                    ),
                    event: serde_json::from_slice(&message.payload).unwrap_or_default(),
                });
            }
            Ok(stored)
        })
    }
}

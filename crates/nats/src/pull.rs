//! Reads results no faster than they are asked for, so that a reader's memory is bounded.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_nats::{Message, jetstream};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::Bus;
use crate::bus::TIMEOUT;

/// A pull consumer. After an error, a delivery may have been lost, so make another.
pub struct Puller {
    bus: Bus,
    /// The stream's name and its own.
    name: String,
    delivered: u64,
}

impl Bus {
    /// Of the messages `after` a sequence or, with a `subject`, of those that have it.
    pub async fn puller(&self, stream: &str, subject: Option<&str>, after: u64) -> Result<Puller> {
        let name = format!("puller-{:x}", fastrand::u64(..));
        let config = json!({
            "name": name, "filter_subject": subject, "ack_policy": "none", "mem_storage": true,
            "deliver_policy": "by_start_sequence", "opt_start_seq": after + 1,
        });
        let (name, request) =
            (format!("{stream}.{name}"), json!({ "stream_name": stream, "config": config }));
        let created = self.api::<Value>(&format!("CONSUMER.CREATE.{name}"), &request).await?;
        created.with_context(|| format!("there is no stream {stream}"))?;
        Ok(Puller { bus: self.clone(), name, delivered: 0 })
    }
}

impl Puller {
    /// Gives `each` up to `count` messages with their sequences, as they come. They have `bytes` at most, unless
    /// there is only one. Says whether it ran out of messages, having waited that long for more.
    pub async fn pull(
        &mut self,
        count: usize,
        bytes: usize,
        wait: Duration,
        mut each: impl FnMut(u64, &Message),
    ) -> Result<bool> {
        let before = self.delivered;
        match self.request(count, bytes, wait, &mut each).await? {
            false if self.delivered == before => self.request(1, 0, wait, &mut each).await,
            ran_out => Ok(ran_out),
        }
    }

    /// To the broker, 0 `bytes` means any number.
    async fn request(
        &mut self,
        count: usize,
        bytes: usize,
        wait: Duration,
        each: &mut impl FnMut(u64, &Message),
    ) -> Result<bool> {
        let Bus { client, jetstream, .. } = &self.bus;
        let inbox = self.bus.new_inbox();
        let mut replies = client.subscribe(inbox.clone()).await?;
        let request = json!({
            "batch": count, "max_bytes": bytes, "expires": wait.as_nanos() as u64, "no_wait": wait.is_zero(),
        });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.name);
        client.publish_with_reply(subject, inbox, request.to_string().into()).await?;

        let mut received = 0;
        for _ in 0..count {
            let message =
                timeout(wait + TIMEOUT, replies.next()).await?.context("the connection has closed")?;
            match (message.status.map(u16::from), message.description.as_deref()) {
                (None, _) => {}
                (Some(404 | 408), _) => return Ok(true),
                (Some(409), Some("Message Size Exceeds MaxBytes")) => break,
                (Some(status), why) => bail!("the broker says {status} {}", why.unwrap_or_default()),
            }
            let message = jetstream::Message { message, context: jetstream.clone() };
            let info = message.info().map_err(anyhow::Error::from_boxed)?;
            self.delivered += 1;
            ensure!(info.consumer_sequence == self.delivered, "a delivery was lost");
            each(info.stream_sequence, &message);
            received += message.length;
            if received == bytes {
                break;
            }
        }
        Ok(false)
    }
}

impl Drop for Puller {
    /// Left alone, the broker would keep it for five seconds.
    fn drop(&mut self) {
        let (jetstream, verb) = (self.bus.jetstream.clone(), format!("CONSUMER.DELETE.{}", self.name));
        tokio::spawn(async move { jetstream.request::<_, _, Value>(verb, &json!({})).await.ok() });
    }
}

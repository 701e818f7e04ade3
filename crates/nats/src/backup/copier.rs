//! Reads one stream as it is stored, in order, and notes what went missing before it got there.

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use async_nats::{HeaderMap, Message, jetstream};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Copied, Keep};
use crate::{Bus, millis};

const BATCH: usize = 2000;
const BATCH_BYTES: usize = 1 << 20;
const LONG_POLL: Duration = Duration::from_secs(1);
/// As for a log's reader: a subscription cannot get past a message that the client library hangs up on.
const FETCHES: usize = 32;

pub struct Copier<'a> {
    bus: &'a Bus,
    pub stream: String,
    keep: Keep<'a>,
    position: u64,
    /// It has had every sequence from this one to its position.
    pub unbroken_from: u64,
}

impl<'a> Copier<'a> {
    pub fn new(bus: &'a Bus, stream: String, keep: Keep<'a>) -> Copier<'a> {
        Copier { bus, stream, keep, position: 0, unbroken_from: 1 }
    }

    pub async fn catch_up(&mut self) -> Result<()> {
        self.copy_until(self.bus.existing(&self.stream).await?.state.last_sequence).await
    }

    pub async fn copy_until(&mut self, last: u64) -> Result<()> {
        while self.position < last {
            self.pull(last, Duration::ZERO).await?;
            // Only the stream's leader can say for sure that there is no more.
            let has_more = self.position < last && self.fetch().await?;
            if !has_more && self.position < last {
                (self.position, self.unbroken_from) = (last, last + 1);
            }
        }
        Ok(())
    }

    /// Until it is dropped, which it may be at any point.
    pub async fn follow(&mut self) -> Result<()> {
        loop {
            self.pull(u64::MAX, LONG_POLL).await?;
            self.fetch().await?;
        }
    }

    /// Ends at `last`, at a break in the deliveries or, unless it is to wait, when there are no more.
    async fn pull(&mut self, last: u64, wait: Duration) -> Result<()> {
        let (bus, mut puller) = (self.bus, self.bus.puller(&self.stream, None, self.position).await?);
        while self.position < last {
            let take = |sequence, message: &Message| self.take(delivered(bus, sequence, message));
            match puller.pull(BATCH, BATCH_BYTES, wait, take).await {
                Ok(ran_out) if !ran_out || !wait.is_zero() => {}
                _ => break,
            }
        }
        Ok(())
    }

    /// False if there was no more.
    async fn fetch(&mut self) -> Result<bool> {
        for _ in 0..FETCHES {
            let next = json!({ "seq": self.position + 1, "next_by_subj": ">" });
            let Some(raw) = self.bus.raw_message(&self.stream, next).await? else { return Ok(false) };
            self.take(fetched(raw)?);
        }
        Ok(true)
    }

    fn take(&mut self, message: Copied) {
        if message.sequence > self.position + 1 {
            self.unbroken_from = message.sequence;
        }
        if message.sequence > self.position {
            self.position = message.sequence;
            (self.keep)(&self.stream, message);
        }
    }
}

fn own<'h>(headers: impl Iterator<Item = (&'h str, &'h str)>) -> Vec<(String, String)> {
    let is_own = |name: &str| {
        name.strip_prefix("Garoa-").is_some_and(|it| it.bytes().all(|c| c.is_ascii_alphabetic()))
    };
    let line = |value: &str| value.trim().replace(['\r', '\n'], " ");
    headers.filter(|(name, _)| is_own(name)).map(|(name, value)| (name.to_owned(), line(value))).collect()
}

fn own_of(headers: &HeaderMap) -> Vec<(String, String)> {
    own(headers
        .iter()
        .flat_map(|(name, values)| values.iter().map(move |value| (name.as_ref(), value.as_str()))))
}

fn delivered(bus: &Bus, sequence: u64, message: &Message) -> Copied {
    let headers = message.headers.as_ref().map(own_of).unwrap_or_default();
    let message = jetstream::Message { message: message.clone(), context: bus.jetstream.clone() };
    let time = message.info().map_or(0, |info| millis(info.published.unix_timestamp_nanos()));
    Copied { sequence, time, subject: message.subject.to_string(), headers, payload: message.payload.clone() }
}

fn fetched(RawMessage { subject, sequence, payload, headers, time }: RawMessage) -> Result<Copied> {
    let headers = BASE64_STANDARD.decode(headers.unwrap_or_default())?;
    let headers = own(String::from_utf8_lossy(&headers).lines().filter_map(|line| line.split_once(':')));
    let payload = BASE64_STANDARD.decode(payload)?.into();
    Ok(Copied { sequence, time: millis(time.unix_timestamp_nanos()), subject, headers, payload })
}

impl From<StreamMessage> for Copied {
    fn from(StreamMessage { subject, sequence, headers, payload, time }: StreamMessage) -> Copied {
        let (time, subject) = (millis(time.unix_timestamp_nanos()), subject.to_string());
        Copied { sequence, time, subject, headers: own_of(&headers), payload }
    }
}

//! A message of a stream, whether a consumer delivered it or it was fetched.

use std::borrow::Cow;

use anyhow::Result;
use async_nats::jetstream::stream::RawMessage;
use async_nats::{HeaderMap, Message, Subject};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use garoa_partition::Time;

/// What the broker adds to each message that it stores.
const OVERHEAD: usize = 34;

pub struct Stored {
    pub sequence: u64,
    /// By the broker's clock.
    pub time: Time,
    /// What it takes of its stream's room.
    pub size: usize,
    pub subject: Subject,
    pub payload: Bytes,
    /// Its headers are in one of these two. Those that are fetched may be more than the library can parse.
    pub(crate) parsed: Option<HeaderMap>,
    raw: Bytes,
}

impl Stored {
    pub(super) fn delivered(sequence: u64, time: Time, message: Message) -> Stored {
        let Message { subject, payload, headers: parsed, reply, length, .. } = message;
        let size = length - reply.map_or(0, |it| it.len()) + OVERHEAD;
        Stored { sequence, time, size, subject, payload, parsed, raw: Bytes::new() }
    }

    pub(crate) fn fetched(
        RawMessage { subject, sequence, payload, headers, time }: RawMessage,
    ) -> Result<Stored> {
        let raw = Bytes::from(BASE64_STANDARD.decode(headers.unwrap_or_default())?);
        let (time, payload) = (crate::millis(time.unix_timestamp_nanos()), BASE64_STANDARD.decode(payload)?);
        let size = subject.len() + raw.len() + payload.len() + OVERHEAD;
        Ok(Stored {
            sequence,
            time,
            size,
            subject: subject.into(),
            payload: payload.into(),
            parsed: None,
            raw,
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        match &self.parsed {
            Some(headers) => Some(headers.get(name)?.as_str()),
            None => str::from_utf8(garoa_intake::header(&self.raw, name)?).ok(),
        }
    }

    pub fn text(&self) -> Cow<'_, str> {
        // The first is several times quicker.
        str::from_utf8(&self.payload).map_or_else(|_| String::from_utf8_lossy(&self.payload), Cow::from)
    }

    /// As they are on the wire.
    pub(crate) fn headers(&self) -> Bytes {
        let Some(headers) = &self.parsed else { return self.raw.clone() };
        let lines = headers
            .iter()
            .flat_map(|(name, all)| all.iter().map(move |value| format!("\r\n{name}: {value}")));
        format!("NATS/1.0{}", String::from_iter(lines)).into()
    }
}

//! Stores each result or dead letter exactly once.
//!
//! The stream always holds a prefix of a writer's output. The first message of a write names the sequence that the
//! stream must be at, and the last one's acknowledgement speaks for them all. Several go [together](crate::together),
//! which takes one sync. A few go as a **chain** instead, in which each names the id of the one before.

use anyhow::{Result, ensure};
use async_nats::HeaderMap;
use async_nats::header::{NATS_EXPECTED_LAST_MESSAGE_ID, NATS_EXPECTED_LAST_SEQUENCE, NATS_MESSAGE_ID};
use garoa_partition::{End, Written};
use garoa_plan::{Operator, VersionNo, subject};
use serde_json::json;

use crate::{Bus, header, streams};

/// How many messages of others' a writer looks past for its own last one.
const SEARCH: u64 = 1000;
/// Each message of a chain is synced, and setting a batch up costs about as much as this many.
const LONGEST_CHAIN: usize = 2;
const MAX_REASON_CHARS: usize = 1000;

#[derive(Clone)]
pub struct Results {
    bus: Bus,
    stream: String,
    /// Of `Garoa-Id`, which goes on with the writer's epoch, if it has had one, and its number for the message.
    id_prefix: String,
    is_first_writer: bool,
}

impl Results {
    /// `None` unless the operator is a sink or the writer of dead letters.
    pub fn new(bus: &Bus, pipeline: &str, writer: &Operator) -> Option<Results> {
        let id_prefix = format!("{}-{}-", writer.name, writer.lineage);
        let (stream, is_first_writer) = (streams::results(pipeline, writer)?, writer.lineage == VersionNo(1));
        Some(Results { bus: bus.clone(), stream, id_prefix, is_first_writer })
    }

    pub(crate) async fn exists(&self) -> Result<bool> {
        Ok(self.bus.stream(&self.stream).info().await?.is_some())
    }

    /// If the stream retains nothing to go by, all that it has had `since` counts as this writer's.
    pub async fn find_end(&self, since: Option<End>) -> Result<End> {
        let info = self.bus.stream(&self.stream).existing().await?;
        let (first, last) = (info.state.first_sequence, info.state.last_sequence);
        for sequence in (first.max(last.saturating_sub(SEARCH)).max(1)..=last).rev() {
            let message = self.bus.stream(&self.stream).message(json!({ "seq": sequence })).await?;
            if let Some(id) = message.as_ref().and_then(|message| message.headers.get(header::ID)) {
                let number = id
                    .as_str()
                    .strip_prefix(&self.id_prefix)
                    .and_then(|rest| rest.rsplit('-').next()?.parse().ok());
                return Ok(End { sequence: last, number: number.unwrap_or(0) });
            }
        }
        // A sink that has come back does not know how much its stream had before it.
        let since = since.filter(|since| since.sequence > 0 || self.is_first_writer);
        let number = since.map_or(0, |since| since.number + last.saturating_sub(since.sequence));
        Ok(End { sequence: last, number })
    }

    /// Appends after `end`. After an error, find the end again. A batch can fail for want of room to stage it, so a
    /// write that `is_retry` is a chain where it can be.
    pub async fn append(&self, end: End, chain: Vec<(u64, Written)>, is_retry: bool) -> Result<End> {
        let mut link = Some((NATS_EXPECTED_LAST_SEQUENCE, end.sequence.to_string()));
        let is_batch = self.bus.member().is_some() || (chain.len() > LONGEST_CHAIN && !is_retry);
        let mut together = Vec::new();
        let mut chain = chain.into_iter().peekable();
        while let Some((
            number,
            Written { subject, path, payload, reason, sender, node, arrival, home, epoch },
        )) = chain.next()
        {
            let id = match epoch {
                0 => format!("{}{number}", self.id_prefix),
                _ => format!("{}{epoch:016x}-{number}", self.id_prefix),
            };
            let mut headers = HeaderMap::new();
            headers.insert(header::ID, id.as_str());
            headers.insert(header::PATH, path);
            if !is_batch {
                headers.insert(NATS_MESSAGE_ID, id.as_str());
            }
            let next = (!is_batch).then_some((NATS_EXPECTED_LAST_MESSAGE_ID, id));
            if let Some((condition, value)) = std::mem::replace(&mut link, next) {
                headers.insert(condition, value);
            }
            if let Some(reason) = reason {
                let line =
                    reason.chars().take(MAX_REASON_CHARS).map(|c| if c.is_control() { ' ' } else { c });
                headers.insert(header::REASON, line.collect::<String>());
            }
            if node.is_some() {
                headers.insert(header::NODE, subject::token(node.as_deref()));
            }
            if sender.is_some() {
                headers.insert(header::SENDER, subject::token(sender.as_deref()));
            }
            crate::letters::describe(arrival, home, &mut headers);

            if chain.peek().is_none() {
                together.push((subject, headers, payload));
                let ack = self.bus.publish_together(together).await?;
                ensure!(!ack.duplicate, "another host has stored these");
                return Ok(End { sequence: ack.sequence, number });
            } else if is_batch {
                together.push((subject, headers, payload));
            } else {
                self.bus.client.publish_with_headers(subject, headers, payload).await?;
            }
        }
        Ok(end)
    }
}

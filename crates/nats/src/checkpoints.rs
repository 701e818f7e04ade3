//! A partition's stored checkpoint.
//!
//! It is a head message, which holds the first part, and as many chunks as the rest needs. The head
//! is written last and by compare-and-set, so a checkpoint appears whole, and of two hosts the one
//! that is behind cannot undo the other's.

use anyhow::{Context, Result, bail};
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use garoa_partition::Checkpoint;
use garoa_plan::{Operator, subject};
use serde_json::json;

use crate::{Bus, Rejected, header, streams};

const PART_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Checkpoints {
    bus: Bus,
    stream: String,
    prefix: String,
}

/// Two numbers in a header.
fn pair<A: std::str::FromStr>(head: &StreamMessage, name: &str) -> Result<(A, u64)> {
    let parse = || {
        let (first, second) = head.headers.get(name)?.as_str().split_once(' ')?;
        Some((first.parse().ok()?, second.parse().ok()?))
    };
    parse().with_context(|| format!("the checkpoint {} has no valid {name}", head.subject))
}

impl Checkpoints {
    pub fn new(bus: &Bus, pipeline: &str, operator: &Operator, partition: u32) -> Checkpoints {
        let prefix = bus.own(&format!("{}.{partition}", subject::checkpoints(pipeline, operator)));
        Checkpoints { bus: bus.clone(), stream: streams::checkpoints(pipeline), prefix }
    }

    /// The stored checkpoint, if it is ahead of `rank`.
    pub async fn load_ahead_of(&self, rank: (u32, u64)) -> Result<Option<Vec<u8>>> {
        let mut incomplete = None;
        'head: while let Some(head) = self.part("head").await? {
            if pair(&head, header::RANK)? <= rank {
                break;
            }
            let (id, count): (u64, u64) = pair(&head, header::CHUNKS)?;
            let mut bytes = head.payload.to_vec();
            for index in 0..count {
                match self.part(&format!("chunk.{id}.{index}")).await? {
                    Some(chunk) => bytes.extend_from_slice(&chunk.payload),
                    // Another host has just replaced it, unless the head is still the same.
                    None if incomplete.replace(id) != Some(id) => continue 'head,
                    None => bail!("chunk {index} of the checkpoint {} is missing", self.prefix),
                }
            }
            return Ok(Some(bytes));
        }
        Ok(None)
    }

    /// True if the stored checkpoint is now this one or a later one, and false if another host got in between.
    pub async fn save(&self, checkpoint: &Checkpoint) -> Result<bool> {
        let previous = self.part("head").await?;
        if let Some(previous) = &previous
            && pair(previous, header::RANK)? > checkpoint.rank
        {
            return Ok(true);
        }

        let id = fastrand::u64(..);
        let mut parts = checkpoint.bytes.chunks(PART_BYTES).map(|part| checkpoint.bytes.slice_ref(part));
        let first = parts.next().unwrap_or_default();
        let mut headers = HeaderMap::new();
        headers.insert(header::RANK, format!("{} {}", checkpoint.rank.0, checkpoint.rank.1));
        headers.insert(header::CHUNKS, format!("{id} {}", parts.len()));
        headers.insert(
            NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
            previous.map_or(0, |head| head.sequence).to_string(),
        );

        let mut begins = u64::MAX;
        for (index, chunk) in parts.enumerate() {
            begins = begins.min(self.write(&format!("chunk.{id}.{index}"), HeaderMap::new(), chunk).await?);
        }
        begins = match self.write("head", headers, first).await {
            Err(Rejected::ByStream(error)) if error.error_code() == ErrorCode::STREAM_WRONG_LAST_SEQUENCE => {
                return Ok(false);
            }
            head => begins.min(head?),
        };
        self.bus
            .purge(&self.stream, Some(&format!("{}.chunk.>", self.prefix)), Some(begins))
            .await
            .map(|()| true)
    }

    /// With its position in the log.
    pub(crate) async fn head(&self) -> Result<Option<(StreamMessage, u64)>> {
        let head = self.part("head").await?;
        head.map(|head| pair::<u32>(&head, header::RANK).map(|(_, position)| (head, position))).transpose()
    }

    /// The names of the parts that follow a head.
    pub(crate) fn chunks(head: &StreamMessage) -> Result<impl Iterator<Item = String> + use<>> {
        let (id, count): (u64, u64) = pair(head, header::CHUNKS)?;
        Ok((0..count).map(move |index| format!("chunk.{id}.{index}")))
    }

    pub(crate) async fn part(&self, name: &str) -> Result<Option<StreamMessage>> {
        self.bus.message(&self.stream, json!({ "last_by_subj": format!("{}.{name}", self.prefix) })).await
    }

    async fn write(&self, name: &str, headers: HeaderMap, bytes: Bytes) -> Result<u64, Rejected> {
        Ok(self.bus.publish(format!("{}.{name}", self.prefix), headers, bytes).await?.sequence)
    }
}

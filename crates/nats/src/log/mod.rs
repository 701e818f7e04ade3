//! A partition's log.

mod reader;

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use garoa_plan::{Operator, subject};
use garoa_proto::{Switch, Tick, item, path_text, record};

pub use reader::Discontinuity;

use crate::{Bus, Rejected, header, streams};

#[derive(Clone)]
pub struct Log {
    bus: Bus,
    stream: String,
    /// For the log's own records, less their kind.
    subject: String,
    /// What users publish to, if this is a source's log.
    input: String,
}

impl Log {
    pub fn new(bus: &Bus, pipeline: &str, operator: &Operator, partition: u32) -> Log {
        Log {
            bus: bus.clone(),
            stream: streams::log(pipeline, operator, partition),
            subject: format!("{}.{partition}", subject::logs(pipeline, operator)),
            input: subject::input(pipeline, &operator.name),
        }
    }

    /// The log's id, and the entries that it has.
    pub async fn extent(&self) -> Result<(i64, RangeInclusive<u64>)> {
        let info = self
            .bus
            .stream_info(&self.stream)
            .await?
            .with_context(|| format!("there is no log {}", self.stream))?;
        Ok((streams::id(&info), info.state.first_sequence..=info.state.last_sequence))
    }

    /// Deletes the entries up to and including `sequence`.
    pub async fn trim(&self, sequence: u64) -> Result<()> {
        match sequence {
            0 => Ok(()),
            _ => self.bus.purge(&self.stream, None, Some(sequence + 1)).await,
        }
    }

    /// Appends the marker that moves a source on to `release`.
    pub async fn switch(&self, release: u32) -> Result<(), Rejected> {
        self.bus.append(format!("{}.marker", self.subject), record::Body::Switch(Switch { release })).await
    }

    pub async fn tick(&self) -> Result<(), Rejected> {
        self.bus.append(format!("{}.tick", self.subject), record::Body::Tick(Tick {})).await
    }
}

impl Bus {
    /// Publishes a log record, with headers for people who watch the subjects.
    pub async fn append(&self, subject: String, record: record::Body) -> Result<(), Rejected> {
        let mut headers = HeaderMap::new();
        match &record {
            record::Body::Batch(batch) => {
                headers.insert(header::RELEASE, batch.release.to_string());
                headers
                    .insert(header::FROM, format!("{}.{} #{}", batch.operator, batch.partition, batch.first));
                if let Some(item::Body::Tuples(run)) = batch.items.first().and_then(|item| item.body.as_ref())
                {
                    headers.insert(header::PATH, path_text(&run.path));
                }
            }
            record::Body::Switch(switch) => headers.insert(header::RELEASE, switch.release.to_string()),
            record::Body::Tick(_) => {}
        }
        self.publish(subject, headers, record.to_bytes()).await.map(drop)
    }
}

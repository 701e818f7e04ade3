//! Reads a log as entries, with none left out.

use std::time::Duration;

use anyhow::Result;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use garoa_clock::{Stamp, Time};
use garoa_intake::{Delivery, Request};
use garoa_partition::{Content, Entry, History};
use garoa_plan::subject;
use garoa_proto::record;
use garoa_trace::Parent;
use serde_json::json;

use super::Log;
use crate::{Reader, Stored, header};

/// The log does not go on where its reader stands, or cannot be reached to find out.
#[derive(Debug)]
pub struct Discontinuity {
    /// Where it does go on, if that is known.
    pub resumes_at: u64,
}

/// An entry, and the span that sent it if that is being traced.
pub type Traced = (Entry, Option<Parent>);

impl Log {
    /// The entries after `position` of the log that has this history.
    pub async fn read(
        &self,
        history: History,
        position: u64,
    ) -> Result<BoxStream<'static, Result<Entry, Discontinuity>>> {
        Ok(self.read_traced(history, position).await?.map_ok(|(entry, _)| entry).boxed())
    }

    pub async fn read_traced(
        &self,
        history: History,
        mut position: u64,
    ) -> Result<BoxStream<'static, Result<Traced, Discontinuity>>> {
        let reader =
            Reader::new(&self.bus, &self.stream, position).in_history(history.clone()).pushed().await?;
        let log = self.clone();
        let entries = reader.follow().map(move |stored| match stored {
            Ok(stored) if stored.sequence == position + 1 => {
                position += 1;
                let parent = Parent::in_headers(stored.parsed.as_ref());
                Ok((Entry { epoch: history.epoch_of(position), ..log.entry(&stored) }, parent))
            }
            Ok(stored) => Err(Discontinuity { resumes_at: stored.sequence }),
            Err(error) => {
                tracing::warn!("cannot read {}: {error:#}", log.stream);
                Err(Discontinuity { resumes_at: 0 })
            }
        });
        Ok(entries.boxed())
    }

    pub(crate) async fn fetch(&self, sequence: u64) -> Result<Option<Entry>> {
        let raw = self.bus.stream(&self.stream).raw_message(json!({ "seq": sequence })).await?;
        Ok(raw.map(Stored::fetched).transpose()?.map(|stored| self.entry(&stored)))
    }

    fn entry(&self, stored: &Stored) -> Entry {
        let ((time, skew), content) = (self.time(stored), self.content(stored));
        Entry {
            sequence: stored.sequence,
            epoch: Default::default(),
            time,
            skew,
            size: stored.size as u64,
            content,
        }
    }

    /// An entry with no stamp has the broker's timestamp. Senders and other nodes have no say in a log's time.
    fn time(&self, stored @ Stored { subject, .. }: &Stored) -> (Time, Option<Time>) {
        let is_own = !subject.starts_with(&self.input) && subject::sending_node(subject).is_none();
        let stamp = stored.header(header::STAMP).filter(|_| is_own).and_then(Stamp::parse);
        let unstamped = || crate::first_stored(stored.header(header::STORED), stored.time);
        (stamp.map_or_else(unstamped, |it| it.time), stamp.map(Stamp::skew))
    }

    fn content(&self, stored: &Stored) -> Content {
        let (subject, payload) = (&stored.subject, stored.payload.clone());
        // Garoa 0.1 stored each message as it came.
        if let Some(sender) = subject.strip_prefix(&self.input) {
            let delivery = Delivery { headers: stored.headers(), payload, ..Delivery::default() };
            return Content::Messages(vec![Request::new(sender.as_bytes(), &delivery).message]);
        }
        match (record::Body::from_bytes(payload.clone()), subject::sending_node(subject)) {
            (Ok(record::Body::Published(published)), None) => Content::Messages(published.messages),
            (Ok(record), None) => Content::Record(record),
            (Ok(record::Body::Batch(batch)), Some(node)) if batch.node == node => {
                Content::Record(record::Body::Batch(batch))
            }
            (Ok(_), Some(node)) => Content::Foreign {
                payload,
                reason: format!("{node} sent it, and it is not a batch of that node's"),
            },
            (Err(error), _) => Content::Foreign { payload, reason: error.to_string() },
        }
    }
}

const LOOKS: u32 = 3;
const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Log {
    /// Returns as soon as it has been made, or after a while.
    pub async fn until_made(&self) -> Result<()> {
        let subject = format!("$JS.EVENT.ADVISORY.STREAM.CREATED.{}", self.stream);
        let mut made = self.bus.client.subscribe(subject).await?;
        for _ in 0..LOOKS {
            if self.exists().await? || tokio::time::timeout(LOOK_AGAIN, made.next()).await.is_ok() {
                break;
            }
        }
        Ok(())
    }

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

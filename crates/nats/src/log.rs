//! Reads, appends to and trims a partition's log.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::header::NATS_LAST_CONSUMER;
use async_nats::{HeaderMap, Subscriber, jetstream};
use futures_util::stream::{self, BoxStream, StreamExt};
use garoa_partition::{Content, Entry, Message, Time};
use garoa_plan::{Operator, subject};
use garoa_proto::{Switch, Tick, item, path_text, record};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{Bus, Rejected, header, streams};

const HEARTBEAT: Duration = Duration::from_millis(400);

/// What the broker adds to each message that it stores.
const OVERHEAD: usize = 34;

#[derive(Clone)]
pub struct Log {
    bus: Bus,
    stream: String,
    /// For the log's own records, less their kind.
    subject: String,
    /// What users publish to, if this is a source's log.
    input: String,
}

/// The log does not go on where its reader stands, or cannot be reached to find out.
#[derive(Debug)]
pub struct Discontinuity {
    /// Where it does go on, if that is known.
    pub resumes_at: u64,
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

    /// Every entry after `position`, once and in order, through lost messages and broker restarts.
    pub async fn read(
        &self,
        id: i64,
        position: u64,
    ) -> Result<BoxStream<'static, Result<Entry, Discontinuity>>> {
        let reader = Reader {
            subscriber: self.subscribe(position).await?,
            log: self.clone(),
            id,
            position,
            delivered: 0,
        };
        Ok(stream::unfold(reader, |mut reader| async { Some((reader.next().await, reader)) }).boxed())
    }

    /// A plain push consumer, because the library's ordered one hides gaps.
    async fn subscribe(&self, position: u64) -> Result<Subscriber> {
        let inbox = self.bus.client.new_inbox();
        let subscriber = self.bus.client.subscribe(inbox.clone()).await?;
        let name = format!("reader-{:x}", fastrand::u64(..));
        let config = json!({
            "name": name, "deliver_subject": inbox, "ack_policy": "none", "mem_storage": true,
            "deliver_policy": "by_start_sequence", "opt_start_seq": position + 1,
            "flow_control": true, "idle_heartbeat": HEARTBEAT.as_nanos() as u64,
        });
        let request = json!({ "stream_name": self.stream, "config": config });
        let created: Option<Value> =
            self.bus.api(&format!("CONSUMER.CREATE.{}.{name}", self.stream), &request).await?;
        created.map(|_| subscriber).with_context(|| format!("there is no log {}", self.stream))
    }

    fn content(&self, message: async_nats::Message) -> Content {
        let payload = message.payload;
        match message.subject.strip_prefix(&self.input) {
            Some(sender) => Content::Message(Message {
                sender: subject::text(sender.strip_prefix('.').unwrap_or(sender)),
                sender_sequence: message
                    .headers
                    .and_then(|headers| Some(headers.get(header::SEQ)?.to_string())),
                payload,
            }),
            None => match record::Body::from_bytes(payload.clone()) {
                Ok(record) => Content::Record(record),
                Err(error) => Content::Foreign { payload, reason: error.to_string() },
            },
        }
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

struct Reader {
    log: Log,
    id: i64,
    position: u64,
    subscriber: Subscriber,
    /// How many messages have come from the present consumer.
    delivered: u64,
}

impl Reader {
    async fn next(&mut self) -> Result<Entry, Discontinuity> {
        loop {
            let is_intact = match timeout(HEARTBEAT * 3, self.subscriber.next()).await {
                Ok(Some(message)) if message.status.is_some() => self.answer(message).await,
                Ok(Some(message)) => match self.entry(message) {
                    Some(entry) if entry.sequence == self.position + 1 => {
                        self.position += 1;
                        return Ok(entry);
                    }
                    Some(entry) => return Err(Discontinuity { resumes_at: entry.sequence }),
                    None => false,
                },
                Ok(None) | Err(_) => false,
            };
            if !is_intact && !self.resubscribe().await.unwrap_or(false) {
                return Err(Discontinuity { resumes_at: 0 });
            }
        }
    }

    /// `None` if a delivery before this one was lost on the way.
    fn entry(&mut self, message: async_nats::Message) -> Option<Entry> {
        let size = message.length - message.reply.as_ref()?.len() + OVERHEAD;
        let message = jetstream::Message { message, context: self.log.bus.jetstream.clone() };
        let info = message.info().ok().filter(|info| info.consumer_sequence == self.delivered + 1)?;
        self.delivered += 1;
        let (sequence, time) =
            (info.stream_sequence, (info.published.unix_timestamp_nanos() / 1_000_000) as Time);
        Some(Entry { sequence, time, size: size as u64, content: self.log.content(message.message) })
    }

    /// Answers flow control. False if a heartbeat shows that the last deliveries were lost.
    async fn answer(&mut self, message: async_nats::Message) -> bool {
        let header = |name: &str| Some(message.headers.as_ref()?.get(name)?.to_string());
        let reply = message.reply.as_ref().map(ToString::to_string).or(header("Nats-Consumer-Stalled"));
        if let Some(reply) = reply
            && self.log.bus.client.publish(reply, "".into()).await.is_err()
        {
            return false;
        }
        header(NATS_LAST_CONSUMER.as_ref()).is_none_or(|last| last == self.delivered.to_string())
    }

    /// False if the log has been replaced or cut short.
    async fn resubscribe(&mut self) -> Result<bool> {
        let (id, entries) = self.log.extent().await?;
        if id != self.id || *entries.end() < self.position {
            return Ok(false);
        }
        (self.subscriber, self.delivered) = (self.log.subscribe(self.position).await?, 0);
        Ok(true)
    }
}

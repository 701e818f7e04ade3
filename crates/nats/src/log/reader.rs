//! Reads a log, each entry once and in order, through lost deliveries and broker restarts.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::header::NATS_LAST_CONSUMER;
use async_nats::{HeaderMap, Subscriber, jetstream};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::OptionFuture;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use garoa_clock::{Stamp, Time};
use garoa_intake::{Delivery, Request};
use garoa_link::notice;
use garoa_partition::{Content, Entry, History};
use garoa_plan::subject;
use garoa_proto::record;
use garoa_trace::Parent;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Log;
use crate::{header, millis};

const HEARTBEAT: Duration = Duration::from_millis(400);
/// Across a link, where users pay for each.
const FAR_HEARTBEAT: Duration = Duration::from_secs(2);

/// What the broker adds to each message that it stores.
const OVERHEAD: usize = 34;

/// After a break, this many entries are fetched one by one. The broker stores subjects and headers
/// that the client library cannot parse and hangs up on, and no subscription would get past one.
const FETCHES: u32 = 32;

/// The log does not go on where its reader stands, or cannot be reached to find out.
#[derive(Debug)]
pub struct Discontinuity {
    /// Where it does go on, if that is known.
    pub resumes_at: u64,
}

/// An entry, and the span that sent it if that is being traced.
pub type Traced = (Entry, Option<Parent>);

struct Reader {
    log: Log,
    history: History,
    position: u64,
    mode: Mode,
}

enum Mode {
    Subscribed(Box<Subscription>),
    Fetching { left: u32 },
}

struct Subscription {
    subscriber: Subscriber,
    delivered: u64,
    /// The library reads a delivery's numbers only beside one of these, which is slow to clone.
    context: Option<jetstream::Context>,
    disconnects: watch::Receiver<()>,
    /// Of a replicated log. The leader before may be about to stop.
    elections: Option<Subscriber>,
}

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
        position: u64,
    ) -> Result<BoxStream<'static, Result<Traced, Discontinuity>>> {
        let mode = Mode::Subscribed(self.subscribe(position).await?);
        let reader = Reader { log: self.clone(), history, position, mode };
        Ok(stream::unfold(reader, |mut reader| async { Some((reader.next().await, reader)) }).boxed())
    }

    /// A plain push consumer, because the library's ordered one hides gaps.
    async fn subscribe(&self, position: u64) -> Result<Box<Subscription>> {
        let (inbox, disconnects) = (self.bus.new_inbox(), self.bus.disconnects.subscribe());
        let subscriber = self.bus.client.subscribe(inbox.clone()).await?;
        let name = format!("reader-{:x}", fastrand::u64(..));
        let mut config = json!({
            "name": name, "deliver_subject": inbox, "ack_policy": "none", "mem_storage": true,
            "deliver_policy": "by_start_sequence", "opt_start_seq": position + 1,
            "flow_control": true, "idle_heartbeat": self.heartbeat().as_nanos() as u64,
        });
        // The stream's leader then makes it alone, so it waits for no other election and is never on a dead member.
        let mut elections = None;
        if self.bus.member().is_some() {
            config["direct"] = true.into();
            let advisory = format!("$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.{}", self.stream);
            elections = Some(self.bus.client.subscribe(advisory).await?);
        }
        let (verb, request) = (
            format!("CONSUMER.CREATE.{}.{name}", self.stream),
            json!({ "stream_name": self.stream, "config": config }),
        );
        // An entry that breaks the connection may do so before the answer comes.
        let mut broken = disconnects.clone();
        tokio::select! {
            created = self.bus.api::<Value>(&verb, &request) => drop(created?.with_context(|| format!("there is no log {}", self.stream))?),
            _ = broken.changed() => {}
        }
        Ok(Box::new(Subscription { subscriber, delivered: 0, context: None, disconnects, elections }))
    }

    fn heartbeat(&self) -> Duration {
        if self.bus.is_far() { FAR_HEARTBEAT } else { HEARTBEAT }
    }

    pub(crate) async fn fetch(&self, sequence: u64) -> Result<Option<Entry>> {
        let Some(raw) = self.bus.raw_message(&self.stream, json!({ "seq": sequence })).await? else {
            return Ok(None);
        };
        let (headers, payload) =
            (BASE64_STANDARD.decode(raw.headers.unwrap_or_default())?, BASE64_STANDARD.decode(raw.payload)?);
        let header = |name| garoa_intake::header(&headers, name).and_then(|it| str::from_utf8(it).ok());
        let (time, skew) = self.time(&raw.subject, header, millis(raw.time.unix_timestamp_nanos()));
        Ok(Some(Entry {
            sequence,
            epoch: Default::default(),
            time,
            skew,
            size: (raw.subject.len() + headers.len() + payload.len() + OVERHEAD) as u64,
            content: self.content(&raw.subject, || headers.into(), payload.into()),
        }))
    }

    /// An entry with no stamp has the broker's timestamp. Senders and other nodes have no say in a log's time.
    fn time<'a>(
        &self,
        subject: &str,
        header: impl Fn(&'static str) -> Option<&'a str>,
        stored: Time,
    ) -> (Time, Option<Time>) {
        let is_own = !subject.starts_with(&self.input) && subject::sending_node(subject).is_none();
        let stamp = header(header::STAMP).filter(|_| is_own).and_then(Stamp::parse);
        let unstamped = || crate::first_stored(header(header::STORED), stored);
        (stamp.map_or_else(unstamped, |it| it.time), stamp.map(Stamp::skew))
    }

    fn content(&self, subject: &str, headers: impl FnOnce() -> Bytes, payload: Bytes) -> Content {
        // Garoa 0.1 stored each message as it came.
        if let Some(sender) = subject.strip_prefix(&self.input) {
            let delivery = Delivery { headers: headers(), payload, ..Delivery::default() };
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

fn wire_form(headers: Option<&HeaderMap>) -> Bytes {
    let fields = headers.into_iter().flat_map(HeaderMap::iter);
    let lines =
        fields.flat_map(|(name, values)| values.iter().map(move |value| format!("\r\n{name}: {value}")));
    format!("NATS/1.0{}", String::from_iter(lines)).into()
}

impl Reader {
    async fn next(&mut self) -> Result<Traced, Discontinuity> {
        match self.any_next().await {
            Ok((entry, parent)) if entry.sequence == self.position + 1 => {
                self.position += 1;
                Ok((Entry { epoch: self.history.epoch_of(entry.sequence), ..entry }, parent))
            }
            Ok((entry, _)) => Err(Discontinuity { resumes_at: entry.sequence }),
            Err(error) => {
                tracing::warn!("cannot read {}: {error:#}", self.log.stream);
                Err(Discontinuity { resumes_at: 0 })
            }
        }
    }

    async fn any_next(&mut self) -> Result<Traced> {
        loop {
            self.mode = match &mut self.mode {
                Mode::Subscribed(subscription) => {
                    if let Some(entry) = subscription.next(&self.log).await {
                        return Ok(entry);
                    }
                    // Unsubscribes first, so that nothing more can break the connection.
                    // No source's log is read across a link, where each would take a round trip.
                    self.mode = Mode::Fetching { left: if self.log.bus.is_far() { 0 } else { FETCHES } };
                    let extent = self.log.extent().await?;
                    anyhow::ensure!(
                        extent.history == self.history && self.position <= extent.last,
                        "it has been replaced or cut short, or is in a new epoch"
                    );
                    continue;
                }
                Mode::Fetching { left } => {
                    if *left > 0
                        && let Some(entry) = self.log.fetch(self.position + 1).await?
                    {
                        *left -= 1;
                        return Ok((entry, None));
                    }
                    Mode::Subscribed(self.log.subscribe(self.position).await?)
                }
            };
        }
    }
}

impl Subscription {
    /// `None` once a delivery may have been lost.
    async fn next(&mut self, log: &Log) -> Option<Traced> {
        loop {
            let message = tokio::select! {
                biased;
                message = timeout(log.heartbeat() * 3, self.subscriber.next()) => message.ok()??,
                _ = self.disconnects.changed() => return None,
                Some(_) = OptionFuture::from(self.elections.as_mut().map(StreamExt::next)) => return None,
            };
            let header = |name: &str| Some(message.headers.as_ref()?.get(name)?.to_string());
            if message.status.is_none() {
                let parent = Parent::in_headers(message.headers.as_ref());
                return Some((self.entry(log, message)?, parent));
            }
            if message.status.map(u16::from) == Some(notice::CUT_OFF) {
                return None;
            }
            // Flow control, a heartbeat, or a tunnel's notice.
            let reply = message.reply.as_ref().map(ToString::to_string).or(header("Nats-Consumer-Stalled"));
            if let Some(reply) = reply.filter(|reply| reply.starts_with("$JS.FC.")) {
                log.bus.client.publish(reply, "".into()).await.ok()?;
            }
            if header(NATS_LAST_CONSUMER.as_ref()).is_some_and(|last| last != self.delivered.to_string()) {
                return None;
            }
        }
    }

    fn entry(&mut self, log: &Log, message: async_nats::Message) -> Option<Entry> {
        let size = (message.length - message.reply.as_ref()?.len() + OVERHEAD) as u64;
        let context = self.context.take().unwrap_or_else(|| log.bus.jetstream.clone());
        let message = jetstream::Message { message, context };
        let info = message.info().ok().filter(|info| info.consumer_sequence == self.delivered + 1)?;
        self.delivered += 1;
        let (sequence, time) = (info.stream_sequence, millis(info.published.unix_timestamp_nanos()));
        let jetstream::Message { message, context } = message;
        self.context = Some(context);
        let header = |name| Some(message.headers.as_ref()?.get(name)?.as_str());
        let (time, skew) = log.time(&message.subject, header, time);
        Some(Entry {
            sequence,
            epoch: Default::default(),
            time,
            skew,
            size,
            content: log.content(&message.subject, || wire_form(message.headers.as_ref()), message.payload),
        })
    }
}

//! One consumer of a [`Reader`], which is good until a delivery may have been lost.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::header::NATS_LAST_CONSUMER;
use async_nats::{Message, Subscriber, jetstream};
use futures_util::future::OptionFuture;
use futures_util::{FutureExt, StreamExt};
use garoa_link::notice;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{Flow, Reader, Stored};
use crate::Bus;

const HEARTBEAT: Duration = Duration::from_millis(400);
/// Across a link, where users pay for each.
const FAR_HEARTBEAT: Duration = Duration::from_secs(2);
/// The broker ends a pull after this long, which serves as its heartbeat.
const LONG_POLL: Duration = Duration::from_secs(1);
/// For both kinds, on a lone broker that is the client's own. Whatever could lose a delivery there is heard of at once.
const NEAR_HEARTBEAT: Duration = Duration::from_secs(30);

pub struct Consumer {
    bus: Bus,
    /// The stream's name and its own.
    name: String,
    flow: Flow,
    heartbeat: Duration,
    inbox: String,
    subscriber: Subscriber,
    delivered: u64,
    /// How many have yet to end, and the bytes that have come since the last began.
    pulls: usize,
    pulled_bytes: usize,
    pulled_at: Instant,
    /// How many more messages the broker had for it, at the last.
    pending: u64,
    /// The library reads a delivery's numbers only beside one of these, which is slow to clone.
    context: Option<jetstream::Context>,
    disconnects: watch::Receiver<()>,
    /// Word that it has been deleted or, for a replicated log, of an election. The leader before may be about to stop.
    advisories: Option<Subscriber>,
}

impl Consumer {
    pub async fn create(
        &Reader { ref bus, ref stream, ref subject, position, flow, .. }: &Reader,
    ) -> Result<Consumer> {
        let (inbox, disconnects) = (bus.new_inbox(), bus.disconnects.subscribe());
        let subscriber = bus.client.subscribe(inbox.clone()).await?;
        let name = format!("reader-{:x}", fastrand::u64(..));
        let mut config = json!({
            "name": name, "ack_policy": "none", "mem_storage": true,
            "deliver_policy": "by_start_sequence", "opt_start_seq": position + 1,
        });
        let (mut heartbeat, mut advisories) = (LONG_POLL, None);
        if flow == Flow::Pushed && bus.is_near() {
            let deleted = format!("$JS.EVENT.ADVISORY.CONSUMER.DELETED.{stream}.{name}");
            (heartbeat, advisories) = (NEAR_HEARTBEAT, Some(bus.client.subscribe(deleted).await?));
        } else if flow == Flow::Pushed {
            heartbeat = if bus.is_far() { FAR_HEARTBEAT } else { HEARTBEAT };
        }
        if let Some(subject) = subject {
            config["filter_subject"] = subject.as_str().into();
        }
        if flow == Flow::Pushed {
            config["deliver_subject"] = inbox.as_str().into();
            (config["flow_control"], config["idle_heartbeat"]) =
                (true.into(), (heartbeat.as_nanos() as u64).into());
        }
        // The stream's leader then makes it alone, so it waits for no other election and is never on a dead member.
        if flow == Flow::Pushed && bus.member().is_some() {
            config["direct"] = true.into();
            advisories = Some(
                bus.client.subscribe(format!("$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.{stream}")).await?,
            );
        }
        let (name, request) =
            (format!("{stream}.{name}"), json!({ "stream_name": stream, "config": config }));
        // A message that breaks the connection may do so before the answer comes.
        let (verb, mut broken) = (format!("CONSUMER.CREATE.{name}"), disconnects.clone());
        tokio::select! {
            created = bus.api::<Value>(&verb, &request) => drop(created?.with_context(|| format!("there is no stream {stream}"))?),
            _ = broken.changed() => {}
        }
        let (bus, (delivered, pulls, pulled_bytes, pending, context)) = (bus.clone(), Default::default());
        Ok(Consumer {
            bus,
            name,
            flow,
            heartbeat,
            inbox,
            subscriber,
            delivered,
            pulls,
            pulled_bytes,
            pulled_at: Instant::now(),
            pending,
            context,
            disconnects,
            advisories,
        })
    }

    /// `None` once a delivery may have been lost or, unless it `waits`, when there seem to be no more.
    pub async fn next(&mut self, waits: bool) -> Option<Stored> {
        loop {
            self.pull(waits).await?;
            let message = match self.subscriber.next().now_or_never() {
                Some(ready) => ready?,
                None => self.wait().await?,
            };
            match (message.status.map(u16::from), self.flow) {
                (None, _) => return self.take(message),
                (Some(notice::CUT_OFF), Flow::Pushed) => return None,
                (Some(_), Flow::Pushed) => self.answer(&message).await?,
                // The pull has expired, or has brought all that it may.
                (Some(408), _) if waits => self.pulls = self.pulls.saturating_sub(1),
                (Some(409), _) if self.pulled_bytes > 0 => self.pulls = self.pulls.saturating_sub(1),
                (Some(_), _) => return None,
            }
        }
    }

    async fn wait(&mut self) -> Option<Message> {
        tokio::select! {
            biased;
            message = timeout(self.heartbeat * 3, self.subscriber.next()) => message.ok()?,
            _ = self.disconnects.changed() => None,
            Some(_) = OptionFuture::from(self.advisories.as_mut().map(StreamExt::next)) => None,
        }
    }

    async fn pull(&mut self, waits: bool) -> Option<()> {
        let Flow::Pulled { count, bytes, reads_ahead } = self.flow else { return Some(()) };
        // In a backlog, the broker then works on the next pull while the rest of this one is read.
        let is_due = reads_ahead && self.pulled_bytes > bytes / 2 && self.pending > 2 * count as u64;
        if self.pulls > usize::from(is_due) {
            return Some(());
        }
        // The broker drops a consumer that has had no pull for five seconds, and then answers none. So a pull is long only
        // if it follows on from one that has just expired.
        let follows_on = (self.heartbeat..self.heartbeat + LONG_POLL).contains(&self.pulled_at.elapsed());
        let is_long = follows_on && self.pulled_bytes == 0 && self.bus.is_near();
        (self.heartbeat, self.pulled_at) = (if is_long { NEAR_HEARTBEAT } else { LONG_POLL }, Instant::now());
        let expires = if waits { self.heartbeat.as_nanos() as u64 } else { 0 };
        let request = json!({ "batch": count, "max_bytes": bytes, "expires": expires, "no_wait": !waits });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.name);
        (self.pulls, self.pulled_bytes) = (self.pulls + 1, 0);
        self.bus.client.publish_with_reply(subject, self.inbox.clone(), request.to_string().into()).await.ok()
    }

    /// Flow control, a heartbeat, or a tunnel's notice.
    async fn answer(&self, message: &Message) -> Option<()> {
        let header = |name: &str| Some(message.headers.as_ref()?.get(name)?.to_string());
        let reply = message.reply.as_ref().map(ToString::to_string).or(header("Nats-Consumer-Stalled"));
        if let Some(reply) = reply.filter(|reply| reply.starts_with("$JS.FC.")) {
            self.bus.client.publish(reply, "".into()).await.ok()?;
        }
        header(NATS_LAST_CONSUMER.as_ref())
            .is_none_or(|last| last == self.delivered.to_string())
            .then_some(())
    }

    fn take(&mut self, message: Message) -> Option<Stored> {
        self.pulled_bytes += message.length;
        let context = self.context.take().unwrap_or_else(|| self.bus.jetstream.clone());
        let message = jetstream::Message { message, context };
        let info = message.info().ok().filter(|info| info.consumer_sequence == self.delivered + 1)?;
        let (sequence, time) = (info.stream_sequence, crate::millis(info.published.unix_timestamp_nanos()));
        self.pending = info.pending;
        (self.delivered, self.context) = (self.delivered + 1, Some(message.context));
        Some(Stored::delivered(sequence, time, message.message))
    }
}

impl Drop for Consumer {
    /// Left alone, the broker would keep it for five seconds. That matters for those that are made for each page.
    fn drop(&mut self) {
        if let (Flow::Pulled { .. }, Ok(runtime)) = (self.flow, tokio::runtime::Handle::try_current()) {
            let (jetstream, verb) = (self.bus.jetstream.clone(), format!("CONSUMER.DELETE.{}", self.name));
            runtime.spawn(async move { jetstream.request::<_, _, Value>(verb, &json!({})).await.ok() });
        }
    }
}

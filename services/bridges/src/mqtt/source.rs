//! Stores a subscription's messages in a source, in order, and acknowledges each once it is stored.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use garoa_input::{Fill, MAX_MESSAGE_BYTES};
use garoa_intake::Pace;
use garoa_nats::{BridgeState, Log, header};
use garoa_plan::Mqtt;
use garoa_plan::subject::MAX_KEY_BYTES;
use garoa_plan::topic::{self, Levels};
use garoa_proto::Letter;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::connection::{Connection, client_id};
use super::{Event, Message, Request};
use crate::job::Job;
use crate::problems::Task;

const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
const MAX_FORMER_TOPICS: usize = 8;
/// Of a message that is too large, for its dead letter.
const KEPT_BYTES: usize = 1024;
/// What is stored together is cut at the first message past either of these.
const ROUND_MESSAGES: usize = 1000;
const ROUND_BYTES: usize = 4 << 20;
/// A round costs each later stage a sync, however small it is. So after one of this many messages, which is more than brokers
/// with small windows send, there is a pause. It is in proportion, so that it holds a larger window to little under 10,000 a second at worst.
const BUSY_ROUND: usize = 40;
const PAUSE_FOR_EACH: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(30);
/// After fewer than this, it pauses as the intake would, to which it looks like a sender that waits for each answer.
const SMALL_ROUND: usize = 16;
/// Past this, a retained message can be taken twice.
const MAX_RETAINED_TOPICS: usize = 100_000;
/// A broker that keeps a session for less than this loses messages in an ordinary outage.
const SHORTEST_SESSION_SECONDS: u32 = 3600;

/// What the broker is known to keep for this source.
#[derive(Serialize, Deserialize)]
struct Session {
    /// The broker and the client's id.
    name: String,
    /// The topic that it has subscribed to, and then earlier ones, whose messages may still be queued.
    topics: Vec<String>,
    #[serde(default)]
    retained: Option<Retained>,
}

/// A broker offers retained messages at every subscription, and does not say when it has sent the last. So they are asked
/// for until a connection has been quiet of them for a while, and each topic's is taken only if nothing has come on that.
#[derive(Serialize, Deserialize)]
struct Retained {
    seed: u64,
    /// Their hashes.
    topics: BTreeSet<u64>,
    /// The answers to pings since the last one came.
    #[serde(skip)]
    pongs: u8,
}

struct Subscriber<'a> {
    job: &'a Job,
    settings: &'a Mqtt,
    input: &'a Log,
    session: Session,
    /// Whether that differs from what is stored.
    is_changed: bool,
}

/// Returns only after a failure.
pub async fn receive(job: &Job, settings: &Mqtt, input: &Log) -> Result<()> {
    let name = format!("{} {}", settings.url.as_str(), client_id(job, settings));
    let known = state(job).load().await?;
    let mut connection = Connection::open(job, settings, true).await?;
    if !connection.granted.has_session && known.as_ref().is_some_and(|known| known.name == name) {
        job.problems.lose("the broker lost the session, and with it any messages that were waiting").await?;
    }
    match connection.granted.session_seconds.filter(|seconds| *seconds < SHORTEST_SESSION_SECONDS) {
        Some(seconds) => job
            .problems
            .fail(Task::Agree, &format!("the broker keeps messages for only {seconds} s of an outage")),
        None => job.problems.succeed(Task::Agree),
    }

    let (mut topics, retained) = known
        .filter(|_| connection.granted.has_session)
        .map(|it| (it.topics, it.retained))
        .unwrap_or_default();
    let own = topic::on_node(&settings.topic, job.bus.node().as_str());
    let anew = || Retained { seed: fastrand::u64(..), topics: BTreeSet::new(), pongs: 0 };
    let retained =
        retained.or_else(|| (topics.first() != Some(&own)).then(anew)).filter(|_| settings.retained);
    let (filter, id, wants_retained) = (topic::filter(&own), connection.next_id(), retained.is_some());
    topics.retain(|former| topic::filter(former) != filter);
    topics.truncate(MAX_FORMER_TOPICS);
    // In this order, nothing that both topics match falls between them.
    connection.request(Request::Subscribe { id, filter, qos: settings.qos, wants_retained })?;
    for former in &topics {
        let id = connection.next_id();
        connection.request(Request::Unsubscribe { id, filter: topic::filter(former) })?;
    }
    topics.insert(0, own);
    let session = Session { name, topics, retained };
    state(job).save(Some(&session)).await?;
    Subscriber { job, settings, input, session, is_changed: false }.run(connection).await
}

/// Has the broker forget the source, or it would go on queuing messages for it.
pub async fn end_session(job: &Job, settings: &Mqtt) -> Result<()> {
    Connection::open(job, settings, false).await?;
    if state(job).load().await?.is_some() {
        state(job).save(None).await?;
    }
    Ok(())
}

fn state(job: &Job) -> BridgeState<Session> {
    BridgeState::new(&job.bus, &job.spec.pipeline, &job.spec.operator, "session")
}

impl Subscriber<'_> {
    async fn run(mut self, mut connection: Connection) -> Result<()> {
        let (mut pace, began) = (Pace::new(self.job.spec.layer), Instant::now());
        loop {
            let (mut event, mut messages, mut bytes) = (Some(connection.event().await?), Vec::new(), 0);
            while let Some(next) = event.take() {
                messages.extend(self.heed(next)?.inspect(|message| bytes += message.payload.len()));
                if messages.len() < ROUND_MESSAGES && bytes < ROUND_BYTES {
                    event = connection.ready_event()?;
                }
            }
            let sent = began.elapsed();
            let busy = self.job.busy.lock().await;
            {
                // The connection is kept alive for as long as the source is full.
                let mut storing = pin!(self.store(&messages));
                tokio::select! {
                    biased;
                    stored = &mut storing => stored?,
                    error = connection.tend() => return storing.await.and(Err(error)),
                }
            }
            for id in messages.iter().filter_map(|message| message.id) {
                connection.request(Request::Acknowledge(id))?;
            }
            connection.flush().await?;
            drop(busy);
            if (BUSY_ROUND..ROUND_MESSAGES * 3 / 4).contains(&messages.len()) && bytes < ROUND_BYTES / 4 {
                connection.gather(LONGEST_PAUSE.min(PAUSE_FOR_EACH * messages.len() as u32)).await?;
            } else if let Some(pause) = pace
                .pause(sent, began.elapsed() - sent)
                .filter(|_| (1..SMALL_ROUND).contains(&messages.len()))
            {
                connection.gather(pause / 2).await?;
                let has_come = connection.gather(pause / 2).await?;
                pace.learn(pause, if has_come { Duration::ZERO } else { pause });
            }
        }
    }

    fn heed(&mut self, event: Event) -> Result<Option<Message>> {
        match event {
            Event::Message(message) => return Ok(Some(message)),
            Event::Subscribed(Err(reason)) => bail!("the broker refused the subscription: {reason}"),
            Event::Subscribed(Ok(qos)) if qos < self.settings.qos => {
                self.job.problems.fail(Task::Reach, "the broker grants only QoS 0")
            }
            Event::Subscribed(Ok(_)) => self.job.problems.succeed(Task::Reach),
            // The second answers a ping that was sent after the last acknowledgement.
            Event::Pong => {
                let is_over = |it: &mut Retained| std::mem::replace(&mut it.pongs, 1) == 1;
                self.is_changed |= self.session.retained.take_if(is_over).is_some();
            }
            _ => {}
        }
        Ok(None)
    }

    async fn store(&mut self, messages: &[Message]) -> Result<()> {
        let (mut publications, mut bytes) = (Vec::new(), 0);
        for message in messages {
            // Unpacked, a round may be a thousand times as large.
            if bytes >= ROUND_BYTES {
                self.publish(std::mem::take(&mut publications)).await;
                bytes = 0;
            }
            let Some(id) = self.id(message) else { continue };
            let levels = self.session.topics.iter().find_map(|pattern| topic::read(pattern, &message.topic));
            let sender =
                levels.as_ref().and_then(|it| it.sender.clone()).filter(|it| it.len() <= MAX_KEY_BYTES);
            let id = match property(message, IDEMPOTENCY_KEY) {
                Some(key) => BASE64_STANDARD.encode(digest(
                    &SHA256,
                    format!("{:?}", (&self.job.spec.operator, &sender, key)).as_bytes(),
                )),
                None => id,
            };
            match self.read(message, levels).inspect(|(payload, _)| bytes += payload.len()) {
                Ok((payload, sequence)) => publications.push(garoa_proto::Message {
                    sender,
                    id: id.into(),
                    sender_sequence: sequence.map(|it| it.to_string()),
                    payload,
                }),
                Err(reason) => {
                    let kept = if message.payload.len() > MAX_MESSAGE_BYTES {
                        KEPT_BYTES
                    } else {
                        message.payload.len()
                    };
                    let letter = Letter {
                        reason,
                        payload: message.payload.slice(..kept),
                        sender,
                        ..Letter::default()
                    };
                    self.job.set_aside(&if id.is_empty() { random_id() } else { id }, letter).await;
                }
            }
        }
        self.publish(publications).await;
        if std::mem::take(&mut self.is_changed) {
            state(self.job).save(Some(&self.session)).await?;
        }
        Ok(())
    }

    async fn publish(&self, messages: Vec<garoa_proto::Message>) {
        let mut rest = messages.as_slice();
        while !rest.is_empty() {
            let id = random_id();
            rest = &rest
                [self.job.store("a message", || self.input.publish_bundle(Some(&id), rest)).await.len()..];
        }
    }

    /// Empty if its bundle's will do, and `None` for a retained message that is no news.
    fn id(&mut self, message: &Message) -> Option<String> {
        if let Some(Retained { seed, topics, pongs }) = &mut self.session.retained {
            let hash = xxh3_64_with_seed(message.topic.as_bytes(), *seed);
            let is_new = !topics.contains(&hash);
            self.is_changed |= topics.len() < MAX_RETAINED_TOPICS && topics.insert(hash);
            if message.is_retained {
                *pongs = 0;
                return is_new.then(|| format!("retained-{hash:016x}"));
            }
        }
        (!message.is_retained).then(String::new)
    }

    /// What to store, and its `Garoa-Seq`. Or else why it cannot be.
    fn read(&self, message: &Message, levels: Option<Levels>) -> Result<(Bytes, Option<u64>), String> {
        let (payload, size) = (&message.payload, message.payload.len());
        if size > MAX_MESSAGE_BYTES {
            return Err(format!(
                "a message of {size} bytes is over the limit of 1 MiB, and only its first {KEPT_BYTES} are kept"
            ));
        }
        let Levels { sender, fields } = levels
            .ok_or_else(|| format!("it came on {:.200}, which is not the source's topic", message.topic))?;
        if sender.is_some_and(|sender| sender.len() > MAX_KEY_BYTES) {
            return Err(format!("its sender is over the limit of {MAX_KEY_BYTES} bytes"));
        }
        let sequence = property(message, header::SEQ).map(|text| text.trim().parse()).transpose();
        let sequence = sequence.map_err(|_| format!("its {} is not a whole number", header::SEQ))?;
        let payload = garoa_input::inflate(payload).map_err(|error| error.to_string())?;
        let Some(decoder) = &self.job.spec.decoder else { return Ok((payload, sequence)) };
        let filled = Fill { values: &fields, overrides: true, bare: self.settings.field.as_deref() }
            .apply(decoder, &payload);
        Ok((
            filled
                .map(Cow::into_owned)
                .ok_or("with its topic's fields, it is over the limit of 1 MiB")?
                .into(),
            sequence,
        ))
    }
}

fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn property<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let found = message.properties.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
}

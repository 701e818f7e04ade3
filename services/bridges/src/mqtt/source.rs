//! Stores a subscription's messages in a source, in order, and acknowledges each once it is stored.

use std::pin::pin;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use garoa_input::MAX_MESSAGE_BYTES;
use garoa_nats::{BridgeState, Log, header};
use garoa_plan::subject::MAX_KEY_BYTES;
use garoa_plan::{Mqtt, topic};
use garoa_proto::Letter;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::connection::{Connection, KEPT_BYTES, client_id};
use super::{Event, Message};
use crate::job::Job;
use crate::problems::Task;

const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
const MAX_FORMER_TOPICS: usize = 8;

/// What the broker is known to keep for this source.
#[derive(Serialize, Deserialize)]
struct Session {
    /// The broker and the client's id.
    name: String,
    /// The topic that it has subscribed to, and then earlier ones, whose messages may still be queued.
    topics: Vec<String>,
}

struct Subscriber<'a> {
    job: &'a Job,
    settings: &'a Mqtt,
    input: &'a Log,
    session: Session,
    /// A broker offers retained messages at every subscription, but they are news only at the first.
    wants_retained: bool,
}

/// Returns only after a failure.
pub async fn receive(job: &Job, settings: &Mqtt, input: &Log) -> Result<()> {
    let name = format!("{} {}", settings.url, client_id(job, settings));
    let known = state(job).load().await?;
    let connection = Connection::open(job, settings, true).await?;
    if !connection.has_session && known.as_ref().is_some_and(|known| known.name == name) {
        job.problems.lose("the broker lost the session, and with it any messages that were waiting").await?;
    }

    let mut topics = known.filter(|_| connection.has_session).map(|it| it.topics).unwrap_or_default();
    let wants_retained = settings.retained && topics.first() != Some(&settings.topic);
    let filter = topic::filter(&settings.topic);
    topics.retain(|former| topic::filter(former) != filter);
    topics.truncate(MAX_FORMER_TOPICS);
    // In this order, nothing that both topics match falls between them.
    connection.client.subscribe(filter, settings.qos, wants_retained)?;
    topics.iter().try_for_each(|former| connection.client.unsubscribe(topic::filter(former)))?;
    topics.insert(0, settings.topic.clone());
    Subscriber { job, settings, input, session: Session { name, topics }, wants_retained }
        .run(connection)
        .await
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
    async fn run(&self, mut connection: Connection) -> Result<()> {
        loop {
            let Some(message) = connection.take_message() else {
                self.heed(connection.event().await?).await?;
                continue;
            };
            let _busy = self.job.busy.lock().await;
            // The connection is kept alive for as long as the source is full.
            let mut storing = pin!(self.store(&message));
            loop {
                tokio::select! {
                    biased;
                    () = &mut storing => break,
                    event = connection.event_if_room() => self.heed(event?).await?,
                }
            }
            message.packet.into_iter().try_for_each(|packet| connection.acknowledge(packet))?;
            while connection.has_acks_to_send() {
                self.heed(connection.event().await?).await?;
            }
        }
    }

    async fn heed(&self, event: Event) -> Result<()> {
        match event {
            Event::Subscribed(Err(reason)) => bail!("the broker refused the subscription: {reason}"),
            Event::Subscribed(Ok(qos)) => {
                state(self.job).save(Some(&self.session)).await?;
                match qos < self.settings.qos {
                    true => self.job.problems.fail(Task::Reach, "the broker grants only QoS 0"),
                    false => self.job.problems.succeed(Task::Reach),
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn store(&self, message: &Message) {
        if message.is_retained && !self.wants_retained {
            return;
        }
        let matched = self.session.topics.iter().find_map(|pattern| topic::sender(pattern, &message.topic));
        let (sender, payload) = (matched.flatten(), &message.payload);
        let id = match property(message, IDEMPOTENCY_KEY) {
            Some(key) => {
                let scoped = format!("{:?}", (&self.job.spec.operator, sender, key));
                BASE64_STANDARD.encode(digest(&SHA256, scoped.as_bytes()))
            }
            None => format!("{:032x}", fastrand::u128(..)),
        };
        let sequence = property(message, header::SEQ).map(|text| text.trim().parse()).transpose();
        let is_fit = |sender: &&str| sender.len() <= MAX_KEY_BYTES;
        let reason = match sequence {
            _ if message.size > MAX_MESSAGE_BYTES => format!(
                "a message of {} bytes is over the limit of 1 MiB, and only its first {KEPT_BYTES} are kept",
                message.size
            ),
            _ if matched.is_none() => {
                format!("it came on {:.200}, which is not the source's topic", message.topic)
            }
            _ if sender != sender.filter(is_fit) => {
                format!("its sender is over the limit of {MAX_KEY_BYTES} bytes")
            }
            Err(_) => format!("its {} is not a whole number", header::SEQ),
            Ok(sequence) => {
                let publish = || self.input.publish_once(&id, sender, sequence, payload.clone());
                return self.job.store("a message", publish).await;
            }
        };
        let sender = sender.filter(is_fit).map(str::to_owned);
        self.job
            .set_aside(&id, Letter { reason, payload: payload.clone(), sender, ..Letter::default() })
            .await;
    }
}

fn property<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let found = message.properties.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
}

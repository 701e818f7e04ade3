//! Stores messages in a source's log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use bytes::Bytes;
use garoa_nats::{Log, Rejected};
use garoa_plan::subject;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::Gateway;
use crate::catalog::RECENT;
use crate::door::{Visit, check_length};
use crate::events::{Survey, fill, inflate, survey};
use crate::failure::{Failure, Result};
use crate::query::Query;

/// What may be on its way to the broker, where it no longer counts against a connection.
const FLIGHT_BYTES: usize = 8 << 20;
const PAUSE: Duration = Duration::from_millis(50);

pub struct Message {
    pub source: String,
    pub sender: Option<String>,
    pub idempotency_key: Option<String>,
    pub seq: Option<u64>,
    pub events: Bytes,
    /// What a POST has in its URL besides.
    pub parameters: Query,
}

/// A message that may be stored.
pub struct Checked {
    pub source: String,
    pub message: garoa_proto::Message,
    /// Its acknowledgement, but for whether it is a copy.
    ack: Value,
}

impl Message {
    pub async fn check(mut self, visit: &Visit, pipeline: &str) -> Result<Checked> {
        self.sender = visit.sender(self.sender)?;
        check_length("an idempotency key", self.idempotency_key.as_deref())?;
        self.events = inflate(&self.events)?;
        let (payload, survey) = match check(visit, pipeline, &self, RECENT).await {
            Err(failure) if !failure.is_passing() => check(visit, pipeline, &self, Duration::ZERO).await,
            checked => checked,
        }?;
        let sender = self.sender.or(survey.sender);
        check_length("a sender", sender.as_deref())?;
        let id = self.idempotency_key.filter(|key| !key.is_empty()).map(|key| {
            // Hashed, since a message has little room besides its events.
            let hash = Sha256::digest(format!("{}.{key}", subject::token(sender.as_deref())));
            String::from_iter(hash[..16].iter().map(|byte| format!("{byte:02x}")))
        });
        let mut ack = json!({ "type": "ack", "events": survey.events, "duplicate": false });
        if let Some(reason) = survey.reason {
            (ack["invalid"], ack["reason"]) = (survey.invalid.into(), reason.into());
        }
        let (id, sender_sequence) = (id.unwrap_or_default().into(), self.seq.map(|it| it.to_string()));
        Ok(Checked {
            source: self.source,
            message: garoa_proto::Message { sender, sender_sequence, id, payload },
            ack,
        })
    }
}

/// Stores the first of one source's messages, as many as make a bundle, and gives their acknowledgements. All of those
/// are stored or none. It waits for a full source for as long as it has `patience`.
pub async fn publish(
    visit: &Visit,
    pipeline: &str,
    bundle: Vec<&Checked>,
    patience: Duration,
) -> Result<Vec<Value>> {
    let (source, Gateway { bus, catalog, publisher, .. }) = (&bundle[0].source, &*visit.gateway);
    let deadline = Instant::now() + patience;
    let rejected = loop {
        let messages = bundle.iter().map(|it| it.message.clone()).collect();
        match publisher.send(Log::of_source(bus, pipeline, source), messages).await {
            Ok(copies) => {
                let ack = |(checked, is_copy): (&Checked, bool)| {
                    let mut ack = checked.ack.clone();
                    ack["duplicate"] = is_copy.into();
                    ack
                };
                return Ok(bundle.into_iter().zip(copies).map(ack).collect());
            }
            Err(Rejected::Full | Rejected::NoStream) if Instant::now() < deadline => {
                tokio::time::sleep(PAUSE).await
            }
            Err(rejected) => break rejected,
        }
    };
    Err(match rejected {
        Rejected::Full => Failure::new(StatusCode::TOO_MANY_REQUESTS, "the source is full"),
        Rejected::NoStream => {
            catalog.pipeline(pipeline, Duration::ZERO).await?.source(source)?;
            Failure::unavailable("the source takes no events at the moment")
        }
        Rejected::ByStream(error) => Failure::unavailable(error),
        Rejected::Unanswered(why) => Failure::unavailable(format!("it may or may not be stored: {why}")),
    })
}

async fn check(
    visit: &Visit,
    pipeline: &str,
    message: &Message,
    max_age: Duration,
) -> Result<(Bytes, Survey)> {
    let pipeline = visit.gateway.catalog.pipeline(pipeline, max_age).await?;
    let decoder = pipeline.decoder(&message.source)?;
    let events = fill(&message.events, &message.parameters, decoder)?;
    survey(&events, decoder).map(|survey| (events, survey))
}

pub struct Publisher(Arc<Semaphore>);

impl Default for Publisher {
    fn default() -> Publisher {
        Publisher(Arc::new(Semaphore::new(FLIGHT_BYTES)))
    }
}

impl Publisher {
    async fn send(&self, log: Log, messages: Vec<garoa_proto::Message>) -> Result<Vec<bool>, Rejected> {
        let bytes = messages.iter().map(|it| it.payload.len() as u32).sum();
        let room = self.0.clone().acquire_many_owned(bytes).await;
        // A task of its own keeps the room taken if the client hangs up.
        let sent = tokio::spawn(async move {
            let _room = room;
            log.publish_bundle(None, &messages).await
        });
        sent.await.map_err(|error| Rejected::Unanswered(error.to_string()))?
    }
}

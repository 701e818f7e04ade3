//! Stores a message in a source's log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use axum::http::StatusCode;
use bytes::Bytes;
use garoa_nats::{Bus, Rejected, header};
use garoa_plan::subject;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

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

/// Gives the acknowledgement. It waits for a full source for as long as it has `patience`.
pub async fn publish(
    visit: &Visit,
    pipeline: &str,
    mut message: Message,
    patience: Duration,
) -> Result<Value> {
    message.sender = visit.sender(message.sender)?;
    check_length("an idempotency key", message.idempotency_key.as_deref())?;
    message.events = inflate(&message.events)?;
    let (events, survey) = match check(visit, pipeline, &message, RECENT).await {
        Err(failure) if !failure.is_passing() => check(visit, pipeline, &message, Duration::ZERO).await,
        checked => checked,
    }?;
    let sender = message.sender.or(survey.sender);
    check_length("a sender", sender.as_deref())?;

    let (sender, mut headers) = (subject::token(sender.as_deref()), HeaderMap::new());
    if let Some(key) = message.idempotency_key.filter(|key| !key.is_empty()) {
        // Hashed, since the log leaves headers little room.
        let hash = Sha256::digest(format!("{sender}.{key}"));
        headers
            .insert(NATS_MESSAGE_ID, String::from_iter(hash[..16].iter().map(|byte| format!("{byte:02x}"))));
    }
    if let Some(seq) = message.seq {
        headers.insert(header::SEQ, seq.to_string());
    }
    let subject = format!("{}.{sender}", subject::input(pipeline, &message.source));
    let deadline = Instant::now() + patience;
    let rejected = loop {
        match visit.gateway.publisher.send(subject.clone(), headers.clone(), events.clone()).await {
            Ok(duplicate) => {
                let mut ack = json!({ "type": "ack", "events": survey.events, "duplicate": duplicate });
                if let Some(reason) = survey.reason {
                    (ack["invalid"], ack["reason"]) = (survey.invalid.into(), reason.into());
                }
                return Ok(ack);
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
            visit.gateway.catalog.pipeline(pipeline, Duration::ZERO).await?.source(&message.source)?;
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

pub struct Publisher {
    bus: Bus,
    flight: Arc<Semaphore>,
}

impl Publisher {
    pub fn new(bus: Bus) -> Publisher {
        Publisher { bus, flight: Arc::new(Semaphore::new(FLIGHT_BYTES)) }
    }

    /// Says whether the broker had it already.
    async fn send(&self, subject: String, headers: HeaderMap, events: Bytes) -> Result<bool, Rejected> {
        let (bus, room) =
            (self.bus.clone(), self.flight.clone().acquire_many_owned(events.len() as u32).await);
        // A task of its own keeps the room taken if the client hangs up.
        let sent = tokio::spawn(async move {
            let _room = room;
            bus.publish(subject, headers, events).await.map(|ack| ack.duplicate)
        });
        sent.await.map_err(|error| Rejected::Unanswered(error.to_string()))?
    }
}

//! Publishes to a source, each message once and all in order, without a round trip for each.
//!
//! A full stream can refuse one message and take the next. So each message of a flight names the id
//! of the one before, and is refused unless that was the last to be stored. Another publisher's
//! message breaks the chain too, so flights shrink when that happens, and grow when it does not. A replicated
//! stream takes each flight [together](crate::together) instead.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_nats::HeaderMap;
use async_nats::header::{NATS_EXPECTED_LAST_MESSAGE_ID, NATS_MESSAGE_ID};
use async_nats::jetstream::ErrorCode;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::sleep;

use crate::{Bus, Rejected};

const RETRY: Duration = Duration::from_millis(20);
const LONGEST_FLIGHT: usize = 512;
const FLIGHT_BYTES: usize = 4 << 20;
/// Well within the two minutes for which a message id makes a retry safe.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Publisher {
    bus: Bus,
    id: u64,
    /// How many messages have been stored.
    stored: u64,
    flight: usize,
}

impl Publisher {
    pub fn new(bus: Bus) -> Publisher {
        Publisher { bus, id: fastrand::u64(..), stored: 0, flight: 1 }
    }

    /// Waits for as long as the source is full.
    pub async fn publish(&mut self, messages: Vec<(String, Vec<u8>)>) -> Result<()> {
        let messages: Vec<_> =
            messages.into_iter().map(|(subject, payload)| (subject, Bytes::from(payload))).collect();
        let (mut rest, mut heard) = (messages.as_slice(), Instant::now());
        while let Some((subject, _)) = rest.first() {
            let (stored, failure) = self.fly(rest).await;
            self.stored += stored as u64;
            self.flight = if failure.is_some() {
                self.flight.div_ceil(2)
            } else {
                (self.flight * 2).min(LONGEST_FLIGHT)
            };
            rest = &rest[stored..];
            match failure.filter(|_| stored == 0) {
                None => heard = Instant::now(),
                Some(Rejected::Full) => {
                    heard = Instant::now();
                    sleep(RETRY).await;
                }
                Some(error) if heard.elapsed() > PATIENCE => bail!("cannot publish to {subject}: {error}"),
                Some(_) => sleep(RETRY).await,
            }
        }
        Ok(())
    }

    /// How many of the first messages are known to be stored, and why no more are.
    async fn fly(&self, messages: &[(String, Bytes)]) -> (usize, Option<Rejected>) {
        let id = |index: usize| format!("{:x}-{}", self.id, self.stored + index as u64);
        let (mut flight, mut bytes, is_chained) = (Vec::new(), 0, self.bus.member().is_none());
        for (index, (subject, payload)) in messages.iter().enumerate().take(self.flight) {
            let mut headers = HeaderMap::new();
            headers.insert(NATS_MESSAGE_ID, id(index));
            if is_chained && index > 0 {
                headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, id(index - 1));
            }
            flight.push((subject.clone(), headers, payload.clone()));
            bytes += payload.len();
            if bytes >= FLIGHT_BYTES {
                break;
            }
        }
        if !is_chained {
            return self.fly_together(flight).await;
        }
        let publish = |(subject, headers, payload)| self.bus.publish(subject, headers, payload);
        let acks: Vec<_> = FuturesOrdered::from_iter(flight.into_iter().map(publish)).collect().await;
        (acks.iter().take_while(|ack| ack.is_ok()).count(), acks.into_iter().find_map(Result::err))
    }

    /// It is repeated as it is while its fate is unknown, so that one id which is stored speaks for all.
    async fn fly_together(&self, flight: Vec<(String, HeaderMap, Bytes)>) -> (usize, Option<Rejected>) {
        let began = Instant::now();
        loop {
            match self.bus.publish_together(flight.clone()).await {
                Ok(_) => return (flight.len(), None),
                Err(Rejected::ByStream(error))
                    if error.error_code() == ErrorCode::ATOMIC_PUBLISH_CONTAINS_DUPLICATE_MESSAGE =>
                {
                    // The broker says the same of ids that are only on their way to the replicas.
                    let (subject, headers, payload) = flight[0].clone();
                    match self.bus.publish(subject, headers, payload).await {
                        Ok(ack) if ack.duplicate => return (flight.len(), None),
                        Ok(_) => return (1, None),
                        Err(_) => {}
                    }
                }
                Err(error) if matches!(error, Rejected::Full) || began.elapsed() > PATIENCE => {
                    return (0, Some(error));
                }
                Err(_) => {}
            }
            sleep(RETRY).await;
        }
    }
}

//! Publishes to a source, each message once and all in order, without a round trip for each.
//!
//! A full source can refuse one message and take the next. So each message of a flight names the id
//! of the one before, and is refused unless that has been stored.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_nats::HeaderMap;
use async_nats::header::{NATS_EXPECTED_LAST_MESSAGE_ID, NATS_MESSAGE_ID};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::sleep;

use crate::{Bus, Rejected};

const RETRY: Duration = Duration::from_millis(20);
const LONGEST_FLIGHT: usize = 1000;
const FLIGHT_BYTES: usize = 4 << 20;
/// Well within the two minutes for which a message id makes a retry safe.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Publisher {
    bus: Bus,
    id: u64,
    /// How many messages have been stored.
    stored: u64,
}

impl Publisher {
    pub fn new(bus: Bus) -> Publisher {
        Publisher { bus, id: fastrand::u64(..), stored: 0 }
    }

    /// Waits for as long as the source is full.
    pub async fn publish(&mut self, messages: Vec<(String, Vec<u8>)>) -> Result<()> {
        let messages: Vec<_> =
            messages.into_iter().map(|(subject, payload)| (subject, Bytes::from(payload))).collect();
        let (mut rest, mut heard) = (messages.as_slice(), Instant::now());
        while let Some((subject, _)) = rest.first() {
            let (stored, failure) = self.fly(rest).await;
            self.stored += stored as u64;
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
        let (mut flight, mut bytes) = (Vec::new(), 0);
        for (index, (subject, payload)) in messages.iter().enumerate().take(LONGEST_FLIGHT) {
            let mut headers = HeaderMap::new();
            headers.insert(NATS_MESSAGE_ID, id(index));
            if index > 0 {
                headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, id(index - 1));
            }
            flight.push((subject.clone(), headers, payload.clone()));
            bytes += payload.len();
            if bytes >= FLIGHT_BYTES {
                break;
            }
        }
        let publish = |(subject, headers, payload)| self.bus.publish(subject, headers, payload);
        let acks: Vec<_> = FuturesOrdered::from_iter(flight.into_iter().map(publish)).collect().await;
        (acks.iter().take_while(|ack| ack.is_ok()).count(), acks.into_iter().find_map(Result::err))
    }
}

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

pub struct Publication {
    pub subject: String,
    /// It makes a retry safe.
    id: String,
    pub payload: Bytes,
}

impl Publication {
    /// With an id that no other has.
    pub fn new(subject: String, payload: Bytes) -> Publication {
        Publication { subject, id: format!("{:032x}", fastrand::u128(..)), payload }
    }

    fn source(&self) -> &str {
        self.subject.rsplit_once('.').map_or("", |(source, _)| source)
    }
}

#[derive(Clone, Copy)]
pub struct Publisher<'a>(pub &'a Bus);

impl Publisher<'_> {
    /// Waits for as long as the source is full.
    pub async fn publish(self, mut messages: &[Publication]) -> Result<()> {
        let mut heard = Instant::now();
        while let Some(Publication { subject, .. }) = messages.first() {
            match self.fly(messages).await {
                Ok(stored) => (messages, heard) = (&messages[stored..], Instant::now()),
                Err(Rejected::Full) => {
                    heard = Instant::now();
                    sleep(RETRY).await;
                }
                Err(error) if heard.elapsed() > PATIENCE => bail!("cannot publish to {subject}: {error}"),
                Err(_) => sleep(RETRY).await,
            }
        }
        Ok(())
    }

    /// Says how many of the first messages are known to be stored, or why none is. A flight goes to one source.
    async fn fly(self, messages: &[Publication]) -> Result<usize, Rejected> {
        let (mut flight, mut bytes, mut before) = (FuturesOrdered::new(), 0, None::<&Publication>);
        for message in messages.iter().take(LONGEST_FLIGHT) {
            if bytes >= FLIGHT_BYTES || before.is_some_and(|it| it.source() != message.source()) {
                break;
            }
            let mut headers = HeaderMap::new();
            headers.insert(NATS_MESSAGE_ID, message.id.as_str());
            if let Some(before) = before.replace(message) {
                headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, before.id.as_str());
            }
            flight.push_back(self.0.publish(message.subject.clone(), headers, message.payload.clone()));
            bytes += message.payload.len();
        }
        let acks: Vec<_> = flight.collect().await;
        match acks.iter().take_while(|ack| ack.is_ok()).count() {
            0 => acks.into_iter().find_map(Result::err).map_or(Ok(0), Err),
            stored => Ok(stored),
        }
    }
}

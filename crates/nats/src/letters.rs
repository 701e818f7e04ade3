//! Reads dead letters back from their stream.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::{HeaderMap, Message};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use garoa_partition::Time;
use garoa_plan::{CLOUD, subject};
use garoa_proto::{Arrival, Hop, Letter};

use crate::{Bus, header, streams};

const PATIENCE: Duration = Duration::from_secs(30);

/// Each with its sequence, and the time at which it was stored.
type Messages = BoxStream<'static, Result<(u64, Time, Message)>>;

pub struct DeadLetter {
    /// Its place in the stream.
    pub number: u64,
    /// When it was stored.
    pub time: Time,
    /// Where its event was published, and where it was set aside.
    pub node: String,
    pub home: String,
    pub letter: Letter,
}

/// Adds the headers that a replay needs.
pub(crate) fn describe(arrival: Option<Arrival>, home: Option<String>, headers: &mut HeaderMap) {
    let (stream, time) = arrival.map(|it| (it.stream, it.time)).unzip();
    let time = time.flatten().map(|time| time.to_string());
    for (name, value) in [(header::INPUT, stream), (header::TIME, time), (header::HOME, home)] {
        if value.is_some() {
            headers.insert(name, subject::token(value.as_deref()));
        }
    }
}

impl Bus {
    /// Those that are stored now, from number `first` on.
    pub async fn dead_letters(
        &self,
        pipeline: &str,
        first: u64,
    ) -> Result<BoxStream<'static, Result<DeadLetter>>> {
        let messages = self.stored(&streams::dead_letters(pipeline), first).await?;
        Ok(messages.map_ok(|(number, time, message)| letter(number, time, message)).boxed())
    }

    /// What a stream holds now, from sequence `first` on.
    pub(crate) async fn stored(&self, name: &str, first: u64) -> Result<Messages> {
        let state =
            self.stream_info(name).await?.with_context(|| format!("there is no stream {name}"))?.state;
        let last = self.last_stored(name).await?.min(state.last_sequence);
        if first.max(1) > last {
            return Ok(stream::empty().boxed());
        }
        let messages = self.deliveries(name, first).await?.boxed();
        let next = move |(mut messages, mut seen): (Messages, u64)| async move {
            while seen < last {
                let next = tokio::time::timeout(PATIENCE, messages.try_next()).await;
                let Some(next) = next.map_err(|_| anyhow!("the broker stopped answering"))?? else { break };
                // After a break, the consumer may start too early.
                if next.0 > seen {
                    seen = next.0;
                    return Ok((seen <= last).then_some((next, (messages, seen))));
                }
            }
            Ok(None)
        };
        Ok(stream::try_unfold((messages, 0), next).boxed())
    }
}

fn letter(number: u64, time: Time, message: Message) -> DeadLetter {
    let plain = |name| Some(message.headers.as_ref()?.get(name)?.as_str());
    let text = |name| subject::text(plain(name)?);
    let hop = |hop: &str| {
        let (operator, version) = hop.split_once('@')?;
        Some(Hop { operator: operator.to_owned(), version: version.parse().ok()? })
    };
    let own_time = plain(header::TIME).and_then(|time| time.parse().ok());
    let letter = Letter {
        operator: message.subject.rsplit('.').next().and_then(subject::text).unwrap_or_default(),
        reason: plain(header::REASON).unwrap_or_default().to_owned(),
        path: plain(header::PATH).unwrap_or_default().split(',').filter_map(hop).collect(),
        sender: text(header::SENDER),
        arrival: text(header::INPUT).map(|stream| Arrival { stream, time: own_time }),
        payload: message.payload.clone(),
    };
    let [node, home] = [header::NODE, header::HOME].map(|name| text(name).unwrap_or_else(|| CLOUD.into()));
    DeadLetter { number, time: crate::first_stored(plain(header::STORED), time), node, home, letter }
}

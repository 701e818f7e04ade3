//! Reads dead letters back from their stream.

use anyhow::Result;
use async_nats::HeaderMap;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use garoa_partition::Time;
use garoa_plan::{CLOUD, subject};
use garoa_proto::{Arrival, Hop, Letter};

use crate::{Bus, Stored, header, streams};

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

fn letter(message: Stored) -> DeadLetter {
    let (number, time, plain) = (message.sequence, message.time, |name| message.header(name));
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

/// Those that are stored now, from number `first` on.
pub async fn dead_letters(
    bus: &Bus,
    pipeline: &str,
    first: u64,
) -> Result<BoxStream<'static, Result<DeadLetter>>> {
    Ok(bus.stream(&streams::dead_letters(pipeline)).stored(first).await?.map_ok(letter).boxed())
}

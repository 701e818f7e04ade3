//! The stream beside a broadcast, with what is [`Held`] of it.
//!
//! It is written anew behind what it has, and the old messages then go. A reader may meet both, and drops the copies.

use anyhow::{Context, Result, anyhow};
use async_nats::HeaderMap;
use async_nats::jetstream::stream::{Config, Info};
use futures_util::StreamExt;
use garoa_partition::{Content, Held, needs_behind};
use garoa_plan::{Operator, subject};
use garoa_proto::{Batch, Cursor, record};
use serde_json::json;

use crate::{Bus, Extent, Log, streams};

/// The last token of the subject of the batches that say how far it goes.
const END: &str = "end";

pub struct HeldStream {
    pub log: Log,
    /// Less the kind of batch.
    subject: String,
}

impl HeldStream {
    pub fn new(bus: &Bus, pipeline: &str, outlet: &Operator) -> HeldStream {
        let log = Log::broadcast(bus, pipeline, outlet).in_stream(streams::held(pipeline, outlet));
        HeldStream { log, subject: bus.own(&subject::held(pipeline, outlet)) }
    }

    /// The last batch of the last whole writing. `None` if there has been none.
    pub async fn end(&self) -> Result<Option<Batch>> {
        // Another node's broker does not answer for a stream that it lacks as this one's does.
        if !self.log.exists().await? {
            return Ok(None);
        }
        let last = json!({ "last_by_subj": format!("{}.{END}", self.subject) });
        let found = self.log.bus.stream(&self.log.stream).message(last).await?;
        Ok(match found.map(|message| record::Body::from_bytes(message.payload)).transpose()? {
            Some(record::Body::Batch(batch)) => Some(batch),
            _ => None,
        })
    }

    async fn write(&self, batches: Vec<Batch>) -> Result<()> {
        let (Log { bus, stream, .. }, mut first) = (&self.log, u64::MAX);
        let subjects = vec![format!("{}.*", self.subject)];
        bus.catalog().create(Config { name: stream.clone(), subjects, ..Config::default() }).await?;
        for batch in batches {
            let subject = format!("{}.{}", self.subject, if batch.items.is_empty() { END } else { "data" });
            let stored =
                bus.publish(subject, HeaderMap::new(), record::Body::Batch(batch).to_bytes()).await?;
            first = first.min(stored.sequence);
        }
        bus.stream(stream).purge(None, Some(first)).await.map(drop)
    }
}

/// Gives each batch of a log after `position`, up to the end of `extent`.
async fn read(log: &Log, extent: &Extent, position: u64, mut each: impl FnMut(Cursor, Batch)) -> Result<()> {
    if position >= extent.last {
        return Ok(());
    }
    let entries = log.read(extent.history.clone(), position).await?;
    let mut entries = std::pin::pin!(entries.take_until(log.trimmed_past(extent.last - 1)));
    loop {
        let entry = entries.next().await.and_then(Result::ok);
        let entry = entry.ok_or_else(|| anyhow!("{} has been trimmed meanwhile", log.stream))?;
        if let Content::Record(record::Body::Batch(batch)) = entry.content {
            each(extent.history.cursor(entry.sequence), batch);
        }
        if entry.sequence >= extent.last {
            return Ok(());
        }
    }
}

/// If the stream is a broadcast: brings what is held of it up to date before anything else of it expires, whether
/// that is `due` to by its age or may soon be pushed out by its size.
pub(crate) async fn hold(bus: &Bus, info: &Info, due: Option<u64>) -> Result<()> {
    let (name, extent) = (&info.config.name, Extent::of(info));
    let Some((pipeline, _)) = name.split_once(":broadcast:") else { return Ok(()) };
    let room = u64::try_from(info.config.max_bytes / 4).unwrap_or_default();
    if due.is_none() && (room == 0 || info.state.bytes < room) {
        return Ok(());
    }
    let releases = bus.records(pipeline).live().await?.map(|(_, live)| live).unwrap_or_default();
    let (mut needs, mut outlet) = (Vec::new(), None);
    for release in &releases {
        let own = release.operators.iter().find(|it| streams::broadcast(pipeline, it) == *name);
        let inlets =
            own.into_iter().flat_map(|own| release.readers(&own.name)).filter(|it| it.inlet().is_some());
        needs.extend(inlets.flat_map(|inlet| needs_behind(release, inlet)));
        outlet = own.or(outlet);
    }
    let Some(outlet) = outlet else { return Ok(()) };

    let stream = HeldStream::new(bus, pipeline, outlet);
    let end = stream.end().await?.and_then(|end| extent.resume(end.cursor?));
    let unheld = extent.last - end.unwrap_or(0).max(extent.expired);
    if due <= Some(end.unwrap_or(0)) && unheld * (info.state.bytes / info.state.messages.max(1)) < room {
        return Ok(());
    }
    let (is_needed, mut held) = (!needs.is_empty(), Held::new(needs, outlet.output.clone()));
    if end.is_some() {
        let own = stream.log.extent().await?;
        read(&stream.log, &own, own.expired, |_, batch| held.add(batch)).await?;
    }
    if end.unwrap_or(0) < extent.expired {
        held.lacks();
    }
    // With nothing to keep, only the place matters.
    let after = if is_needed { extent.last - unheld } else { extent.last.saturating_sub(1) };
    let add = |cursor, batch| held.add(Batch { cursor: Some(cursor), ..batch });
    read(&Log::broadcast(bus, pipeline, outlet), &extent, after, add).await?;
    stream.write(held.into_batches()).await.context("cannot keep what the rules below hold of it")
}

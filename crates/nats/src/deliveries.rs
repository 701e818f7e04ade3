//! The results that a sink's bridge has yet to deliver, and its place among them.

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use garoa_plan::{Bridge, Layer, Release, subject};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{BridgeState, Bus, header, streams};

/// A result on its way out.
pub struct Delivery {
    /// The same at every attempt, and no other result's on any node or in any deployment.
    pub id: String,
    pub key: Option<String>,
    pub path: String,
    pub payload: Bytes,
}

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    stream_id: i64,
    /// Of the last result that is done with.
    sequence: u64,
    /// At the one after that.
    attempts: u32,
    expired: u64,
}

pub struct Deliveries {
    state: BridgeState<Cursor>,
    cursor: Cursor,
    /// The sequence of the last result that the stream had when this was opened. Later ones may have been erased.
    end: u64,
    messages: BoxStream<'static, Result<(u64, async_nats::Message)>>,
}

impl Deliveries {
    /// `None` if the sink has no stream.
    pub async fn open(bus: &Bus, pipeline: &str, sink: &str, bridge: &Bridge) -> Result<Option<Deliveries>> {
        let stream = streams::sink(pipeline, sink);
        let Some(info) = bus.stream_info(&stream).await? else { return Ok(None) };
        let stream_id = streams::id(&info);
        let last = json!({ "last_by_subj": format!("{}.*", subject::results(pipeline, sink)) });
        let end = bus.raw_message(&stream, last).await?.map_or(0, |last| last.sequence);
        let state = BridgeState::<Cursor>::new(bus, pipeline, sink, bridge.kind());
        let stored = state.load().await?.filter(|cursor| cursor.stream_id == stream_id);
        let mut cursor = stored.unwrap_or(Cursor { stream_id, ..Cursor::default() });
        // A power cut can leave the stream shorter than it was.
        cursor.sequence = cursor.sequence.min(info.state.last_sequence);
        let messages = bus.follow(&stream, cursor.sequence + 1).await?.boxed();
        let mut deliveries = Deliveries { state, cursor, end, messages };
        deliveries.skip_to(info.state.first_sequence);
        Ok(Some(deliveries))
    }

    /// Waits for the next result, which must be [`done`](Self::done) before another is asked for.
    pub async fn next(&mut self) -> Result<Delivery> {
        loop {
            let (sequence, message) = self.messages.next().await.context("the results have ended")??;
            if sequence <= self.cursor.sequence {
                continue;
            }
            self.skip_to(sequence);
            let header = |name| Some(message.headers.as_ref()?.get(name)?.to_string());
            let id = header(header::ID).unwrap_or(sequence.to_string());
            return Ok(Delivery {
                id: format!("{:016x}-{}", self.cursor.stream_id, subject::token(Some(&id))),
                key: message.subject.rsplit('.').next().and_then(subject::text),
                path: header(header::PATH).unwrap_or_default(),
                payload: message.payload,
            });
        }
    }

    pub async fn done(&mut self) -> Result<()> {
        (self.cursor.sequence, self.cursor.attempts) = (self.cursor.sequence + 1, 0);
        self.state.save(Some(&self.cursor)).await
    }

    /// Counts a failed attempt at the current result, and says how many there have been.
    pub async fn failed(&mut self) -> Result<u32> {
        self.cursor.attempts += 1;
        self.state.save(Some(&self.cursor)).await.map(|()| self.cursor.attempts)
    }

    /// How many results the sink's `retain` has ever removed before their turn.
    pub fn expired(&self) -> u64 {
        self.cursor.expired
    }

    /// Whether nothing is left of what the sink had when this was opened.
    pub fn is_through(&self) -> bool {
        self.cursor.sequence >= self.end
    }

    fn skip_to(&mut self, next: u64) {
        let Cursor { sequence, attempts, expired, .. } = &mut self.cursor;
        if let gap @ 1.. = next.saturating_sub(*sequence + 1) {
            (*sequence, *attempts, *expired) = (next - 1, 0, *expired + gap);
        }
    }
}

impl Bus {
    /// Has the bridges that a release adds to sinks start behind the results that are already there.
    pub(crate) async fn begin_deliveries(&self, release: &Release, layer: Layer) -> Result<()> {
        let pipeline = &release.pipeline;
        let sinks =
            Vec::from_iter(release.on(layer).filter(|it| it.source().is_none() && !it.bridges.is_empty()));
        let previous =
            if sinks.is_empty() { None } else { self.release(pipeline, release.number - 1).await? };
        for sink in sinks {
            let old = previous.as_ref().and_then(|it| it.heir(sink)).map_or(&[][..], |old| &old.bridges);
            let Some(info) = self.stream_info(&streams::sink(pipeline, &sink.name)).await? else { continue };
            let (stream_id, sequence) = (streams::id(&info), info.state.last_sequence);
            for kind in sink.bridges.iter().map(Bridge::kind) {
                if old.iter().all(|it| it.kind() != kind) {
                    let cursor = Cursor { stream_id, sequence, ..Cursor::default() };
                    BridgeState::new(self, pipeline, &sink.name, kind).save(Some(&cursor)).await?;
                }
            }
        }
        Ok(())
    }
}

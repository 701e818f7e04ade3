//! The results that a sink's bridge has yet to deliver, and its place among them.

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use garoa_partition::History;
use garoa_plan::{Bridge, Layer, Release, subject};
use garoa_proto::Cursor;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{BridgeState, Bus, Reader, Stored, header, streams};

/// A result on its way out.
pub struct Delivery {
    /// The same at every attempt, and no other result's on any node or in any deployment.
    pub id: String,
    pub key: Option<String>,
    pub path: String,
    pub payload: Bytes,
}

#[derive(Default, Serialize, Deserialize)]
struct Place {
    stream_id: i64,
    /// Of the last result that is done with.
    sequence: u64,
    #[serde(default)]
    epoch: u64,
    /// At the one after that.
    attempts: u32,
    expired: u64,
}

pub struct Deliveries {
    state: BridgeState<Place>,
    place: Place,
    history: History,
    /// The sequence of the last result that the stream had when this was opened. Later ones may have been erased.
    end: u64,
    messages: BoxStream<'static, Result<Stored>>,
}

impl Deliveries {
    /// `None` if the sink has no stream.
    pub async fn open(bus: &Bus, pipeline: &str, sink: &str, bridge: &Bridge) -> Result<Option<Deliveries>> {
        let stream = streams::sink(pipeline, sink);
        let Some(extent) = bus.stream(&stream).extent().await? else { return Ok(None) };
        let last = json!({ "last_by_subj": format!("{}.*", subject::results(pipeline, sink)) });
        let end = bus.stream(&stream).raw_message(last).await?.map_or(0, |last| last.sequence);
        let state = BridgeState::<Place>::new(bus, pipeline, sink, bridge.kind());
        let stored = state.load().await?.unwrap_or_default();
        let Place { stream_id: log_id, sequence, epoch, .. } = stored;
        let place = match extent.resume(Cursor { log_id, sequence, epoch: Some(epoch) }) {
            Some(shared) if shared == sequence => stored,
            Some(shared) => Place { sequence: shared, attempts: 0, ..stored },
            None => Place { stream_id: extent.history.stream, ..Place::default() },
        };
        let messages = Reader::new(bus, &stream, place.sequence.max(extent.expired))
            .in_history(extent.history.clone())
            .follow();
        let mut deliveries = Deliveries { state, place, history: extent.history, end, messages };
        deliveries.skip_to(extent.expired + 1);
        Ok(Some(deliveries))
    }

    /// Waits for the next result, which must be [`done`](Self::done) before another is asked for.
    pub async fn next(&mut self) -> Result<Delivery> {
        let message = self.messages.next().await.context("the results have ended")??;
        self.skip_to(message.sequence);
        let id = message.header(header::ID).map_or(message.sequence.to_string(), str::to_owned);
        Ok(Delivery {
            id: format!("{:016x}-{}", self.place.stream_id, subject::token(Some(&id))),
            key: message.subject.rsplit('.').next().and_then(subject::text),
            path: message.header(header::PATH).unwrap_or_default().to_owned(),
            payload: message.payload,
        })
    }

    pub async fn done(&mut self) -> Result<()> {
        (self.place.sequence, self.place.attempts) = (self.place.sequence + 1, 0);
        self.save().await
    }

    /// Counts a failed attempt at the current result, and says how many there have been.
    pub async fn failed(&mut self) -> Result<u32> {
        self.place.attempts += 1;
        self.save().await.map(|()| self.place.attempts)
    }

    /// How many results the sink's `retain` has ever removed before their turn.
    pub fn expired(&self) -> u64 {
        self.place.expired
    }

    /// Whether nothing is left of what the sink had when this was opened.
    pub fn is_through(&self) -> bool {
        self.place.sequence >= self.end
    }

    async fn save(&mut self) -> Result<()> {
        self.place.epoch = self.history.epoch_of(self.place.sequence).id;
        self.state.save(Some(&self.place)).await
    }

    fn skip_to(&mut self, next: u64) {
        let Place { sequence, attempts, expired, .. } = &mut self.place;
        if let gap @ 1.. = next.saturating_sub(*sequence + 1) {
            (*sequence, *attempts, *expired) = (next - 1, 0, *expired + gap);
        }
    }
}

/// Has the bridges that a release adds to sinks start behind the results that are already there.
pub(crate) async fn begin_deliveries(
    bus: &Bus,
    release: &Release,
    previous: Option<&Release>,
    layer: Layer,
) -> Result<()> {
    let pipeline = &release.pipeline;
    for sink in release.on(layer).filter(|it| it.source().is_none() && !it.bridges.is_empty()) {
        let old = previous.and_then(|it| it.heir(sink)).map_or(&[][..], |old| &old.bridges);
        let Some(extent) = bus.stream(&streams::sink(pipeline, &sink.name)).extent().await? else { continue };
        let end = extent.end();
        let (stream_id, sequence, epoch) = (end.log_id, end.sequence, end.epoch());
        for kind in sink.bridges.iter().map(Bridge::kind) {
            if old.iter().all(|it| it.kind() != kind) {
                let place = Place { stream_id, sequence, epoch, ..Place::default() };
                BridgeState::new(bus, pipeline, &sink.name, kind).save(Some(&place)).await?;
            }
        }
    }
    Ok(())
}

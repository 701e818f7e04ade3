//! The results that a sink's bridge has yet to deliver, and its place among them.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{BoxStream, StreamExt};
use garoa_partition::History;
use garoa_plan::{Bridge, Layer, Release, subject};
use garoa_proto::{Cursor, Resent, path_text};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{BridgeState, Bus, Extent, Reader, Stored, header, streams};

/// A batch is cut at the first result past this.
const BATCH_BYTES: usize = 1 << 20;

/// A result on its way out.
#[derive(Clone)]
pub struct Delivery {
    /// The same at every attempt, and no other result's on any node or in any deployment.
    pub id: String,
    /// Where it is in the sink. `None` for a dead letter that is replayed.
    pub cursor: Option<Cursor>,
    pub key: Option<String>,
    pub path: String,
    pub payload: Bytes,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Place {
    stream_id: i64,
    /// Of the last result that is done with.
    sequence: u64,
    epoch: u64,
    /// At the one after that.
    attempts: u32,
    expired: u64,
    /// The last of a batch that may have arrived, and so must be the same if it is sent again.
    batch_end: u64,
    /// The round of dead letters that it last worked on, and how many of those are done with.
    resent: (RoundId, usize),
}

/// The journal of replays, and the round's number there.
type RoundId = (i64, u64);

/// The dead letters that a bridge was last given to deliver. They are erased once it has.
#[derive(Default, Serialize, Deserialize)]
struct Round {
    id: RoundId,
    /// Each one's key, path and payload.
    letters: Vec<(Option<String>, String, String)>,
}

/// One bridge of one sink.
#[derive(Clone, Copy)]
pub struct Courier<'a> {
    pub bus: &'a Bus,
    pub pipeline: &'a str,
    pub sink: &'a str,
    pub kind: &'a str,
}

impl Courier<'_> {
    fn place(self) -> BridgeState<Place> {
        BridgeState::new(self.bus, self.pipeline, self.sink, self.kind)
    }

    fn round(self) -> BridgeState<Round> {
        BridgeState::new(self.bus, self.pipeline, self.sink, &format!("{}-resent", self.kind))
    }

    /// The sequence of the last result that it no longer needs.
    pub(crate) async fn delivered(self, extent: &Extent) -> Result<u64> {
        Ok(self.place().load().await?.and_then(|place| extent.resume(place.cursor())).unwrap_or(0))
    }

    /// Gives it dead letters to deliver, unless it has had them. False if it still has earlier ones.
    pub async fn resend(self, Resent { journal, round, letters, .. }: Resent) -> Result<bool> {
        let last = self.round().load().await?.unwrap_or_default();
        if last.id.0 == journal && last.id.1 >= round {
            return Ok(true);
        } else if !last.letters.is_empty() {
            return Ok(false);
        }
        let letters = letters
            .into_iter()
            .map(|it| (it.sender, path_text(&it.path), String::from_utf8_lossy(&it.payload).into()));
        self.round()
            .save(Some(&Round { id: (journal, round), letters: letters.collect() }))
            .await
            .map(|()| true)
    }

    /// `None` if the sink has no stream. `known` is where the receiver itself says that it has got to.
    pub async fn open(self, known: Option<Cursor>) -> Result<Option<Deliveries>> {
        let (Courier { bus, pipeline, sink, .. }, state) = (self, self.place());
        let stream = streams::sink(pipeline, sink);
        let Some(extent) = bus.stream(&stream).extent().await? else { return Ok(None) };
        let last = json!({ "last_by_subj": format!("{}.*", subject::results(pipeline, sink)) });
        let end = bus.stream(&stream).raw_message(last).await?.map_or(0, |last| last.sequence);
        let stored = state.load().await?.unwrap_or_default();
        let place = match extent.resume(known.unwrap_or(stored.cursor())) {
            Some(shared) if shared == stored.sequence => stored,
            Some(shared) => Place { sequence: shared, attempts: 0, batch_end: 0, ..stored },
            None => Place { resent: stored.resent, ..Place::default() },
        };
        let place = Place { stream_id: extent.history.stream, batch_end: place.batch_end.min(end), ..place };
        let messages = Reader::new(bus, &stream, place.sequence.max(extent.expired))
            .in_history(extent.history.clone())
            .follow();
        let (history, round, (read, resent)) = (extent.history, self.round(), Default::default());
        let bus = bus.clone();
        let mut deliveries =
            Deliveries { bus, stream, state, round, place, history, end, messages, read, resent };
        deliveries.skip_to(extent.expired + 1);
        deliveries.take_resent().await.map(|()| Some(deliveries))
    }

    /// Tells this sink's results from those of any other, on any node. `None` if it has no stream.
    pub async fn stream_id(self) -> Result<Option<i64>> {
        Ok(self
            .bus
            .stream(&streams::sink(self.pipeline, self.sink))
            .extent()
            .await?
            .map(|it| it.history.stream))
    }
}

impl Place {
    fn cursor(&self) -> Cursor {
        Cursor { log_id: self.stream_id, sequence: self.sequence, epoch: Some(self.epoch) }
    }
}

pub struct Deliveries {
    bus: Bus,
    stream: String,
    state: BridgeState<Place>,
    round: BridgeState<Round>,
    place: Place,
    history: History,
    /// The sequence of the last result that the stream had when this was opened. Later ones may have been erased.
    end: u64,
    messages: BoxStream<'static, Result<Stored>>,
    /// Those that have been read, and are not done with.
    read: VecDeque<(u64, Delivery)>,
    resent: VecDeque<Delivery>,
}

impl Deliveries {
    /// Takes up the dead letters that it has been given.
    pub async fn take_resent(&mut self) -> Result<()> {
        let Round { id, letters } = self.round.load().await?.unwrap_or_default();
        if self.place.resent.0 != id {
            self.place.resent = (id, 0);
        }
        let delivery = |(at, (key, path, payload)): (usize, (_, _, String))| Delivery {
            id: format!("{:016x}-replay-{}-{at}", id.0, id.1),
            cursor: None,
            key,
            path,
            payload: payload.into(),
        };
        self.resent = letters.into_iter().enumerate().skip(self.place.resent.1).map(delivery).collect();
        Ok(())
    }

    /// Waits for the first that is not [`done`](Self::done), and gives it with those that are ready behind it. Safe to cancel.
    pub async fn next(&mut self, most: usize) -> Result<Vec<Delivery>> {
        if let Some(letter) = self.resent.front() {
            return Ok(vec![letter.clone()]);
        }
        // Or it would learn what a full disk has taken only when its receiver is back.
        if self.place.attempts > 0
            && let Some(Extent { expired, .. }) = self.bus.stream(&self.stream).extent().await?
        {
            self.read.retain(|(sequence, _)| *sequence > expired);
            self.skip_to(expired + 1);
        }
        let (end, mut bytes) =
            (self.place.batch_end, self.read.iter().map(|it| it.1.payload.len()).sum::<usize>());
        loop {
            let message = match self.read.back().is_none_or(|(last, _)| *last < end) {
                true => self.messages.next().await,
                false if self.read.len() >= most || bytes >= BATCH_BYTES => break,
                false => match self.messages.next().now_or_never() {
                    Some(message) => message,
                    None => break,
                },
            };
            let message = message.context("the results have ended")??;
            if message.sequence > self.place.sequence {
                bytes += message.payload.len();
                self.read.push_back((message.sequence, self.delivery(message)));
            }
        }
        self.skip_to(self.read[0].0);
        let count = match self.read.partition_point(|(sequence, _)| *sequence <= end) {
            0 => most,
            begun => begun,
        };
        Ok(self.read.iter().take(count).map(|(_, delivery)| delivery.clone()).collect())
    }

    fn delivery(&self, message: Stored) -> Delivery {
        let id = message.header(header::ID).map_or(message.sequence.to_string(), str::to_owned);
        Delivery {
            id: format!("{:016x}-{}", self.place.stream_id, subject::token(Some(&id))),
            cursor: Some(self.history.cursor(message.sequence)),
            key: message.subject.rsplit('.').next().and_then(subject::text),
            path: message.header(header::PATH).unwrap_or_default().to_owned(),
            payload: message.payload,
        }
    }

    /// From now on, [`next`](Self::next) gives just this batch until it is done. An empty one frees it again.
    pub async fn fix(&mut self, batch: &[Delivery]) -> Result<()> {
        let end = batch.last().map_or(0, |last| last.cursor.map_or(self.place.batch_end, |it| it.sequence));
        if std::mem::replace(&mut self.place.batch_end, end) == end { Ok(()) } else { self.save().await }
    }

    /// For the first of those that [`next`](Self::next) gave.
    pub async fn done(&mut self, count: usize) -> Result<()> {
        self.pass(count).await?;
        if count == 0 { Ok(()) } else { self.save().await }
    }

    /// The same, but after a crash they come again until it has been [saved](Self::save).
    pub async fn pass(&mut self, count: usize) -> Result<()> {
        if count == 0 {
            return Ok(());
        } else if self.resent.pop_front().is_none() {
            for (sequence, _) in Vec::from_iter(self.read.drain(..count)) {
                self.skip_to(sequence);
                self.place.sequence = sequence;
            }
        } else if self.resent.is_empty() {
            self.round.save(Some(&Round { id: self.place.resent.0, letters: Vec::new() })).await?;
        } else {
            self.place.resent.1 += 1;
        }
        self.place.attempts = 0;
        Ok(())
    }

    /// The attempts at the next one that have failed.
    pub fn attempts(&self) -> u32 {
        self.place.attempts
    }

    /// Counts one more of those.
    pub async fn failed(&mut self) -> Result<u32> {
        self.place.attempts = self.place.attempts.saturating_add(1);
        self.save().await.map(|()| self.place.attempts)
    }

    /// How many results have ever been removed before their turn.
    pub fn expired(&self) -> u64 {
        self.place.expired
    }

    /// Whether nothing is left of what the sink had when this was opened.
    pub fn is_through(&self) -> bool {
        self.place.sequence >= self.end && self.resent.is_empty()
    }

    pub async fn save(&mut self) -> Result<()> {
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
                Courier { bus, pipeline, sink: &sink.name, kind }.place().save(Some(&place)).await?;
            }
        }
    }
    Ok(())
}

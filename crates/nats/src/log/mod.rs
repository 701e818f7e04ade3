//! A partition's log.

mod reader;

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use bytes::Bytes;
use garoa_clock::{Stamp, Time};
use garoa_plan::{Layer, NodeIdRef, Operator, ReleaseNo, subject};
use garoa_proto::{
    Acknowledge, Batch, Floor, Forget, Item, Letter, Message, Origin, Published, Replayed, Resent, Room,
    Switch, Target, Tick, WHOLE_NODE, item, path_text, record,
};
use serde_json::json;

pub use reader::{Discontinuity, Traced};

use crate::clock::stamped;
use crate::{Bus, Extent, Rejected, SourceLog, header, retry, streams};

/// Unless its one message is larger.
const BUNDLE_BYTES: usize = 512 << 10;

/// More than a marker takes, with its subject and headers.
const MARKER_BYTES: i64 = 1024;

#[derive(Clone)]
pub struct Log {
    pub(crate) bus: Bus,
    pub(crate) stream: String,
    /// For the log's own records, less their kind.
    subject: String,
    /// For its own markers.
    markers: String,
    /// What users publish to, if this is a source's log.
    input: String,
}

impl Log {
    pub fn new(bus: &Bus, pipeline: &str, operator: &Operator, partition: u32) -> Log {
        Log {
            bus: bus.clone(),
            stream: streams::log(pipeline, operator, partition),
            subject: format!("{}.{partition}", subject::logs(pipeline, operator)),
            markers: subject::markers(pipeline, operator, partition),
            input: subject::input(pipeline, &operator.name),
        }
    }

    /// A source's, for reading and for what users publish.
    pub fn of_source(bus: &Bus, pipeline: &str, source: &str) -> Log {
        let (stream, input) = (streams::source(pipeline, source), subject::input(pipeline, source));
        Log { bus: bus.clone(), stream, subject: String::new(), markers: String::new(), input }
    }

    /// What an outlet keeps for the nodes below it.
    pub fn broadcast(bus: &Bus, pipeline: &str, outlet: &Operator) -> Log {
        Log { stream: streams::broadcast(pipeline, outlet), ..Log::new(bus, pipeline, outlet, 0) }
    }

    pub(crate) fn in_stream(self, stream: String) -> Log {
        Log { stream, ..self }
    }

    pub fn late_backlog(bus: &Bus, pipeline: &str) -> Log {
        // Nothing in it is a user's message, and no subject starts with a space.
        Log {
            bus: bus.clone(),
            stream: streams::late_backlog(pipeline),
            subject: String::new(),
            markers: String::new(),
            input: " ".into(),
        }
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.bus.stream(&self.stream).info().await?.is_some())
    }

    pub async fn extent(&self) -> Result<Extent> {
        self.bus
            .stream(&self.stream)
            .extent()
            .await?
            .with_context(|| format!("there is no log {}", self.stream))
    }

    /// Deletes the entries up to and including `sequence`.
    pub async fn trim(&self, sequence: u64) -> Result<()> {
        if let Some((pipeline, source)) = streams::source_of(&self.stream) {
            SourceLog::new(&self.bus, pipeline, source).save_ids(sequence).await?;
        }
        self.bus.stream(&self.stream).purge(None, Some(sequence + 1)).await.map(drop)
    }

    /// Appends the marker that moves a source or an inlet on to `release`.
    pub async fn switch(&self, release: ReleaseNo) -> Result<(), Rejected> {
        self.append_stamped("marker", record::Body::Switch(Switch { release: release.0 })).await.map(drop)
    }

    /// An inlet may be waiting, with a full log, for a release that its node can only reach by way of this one.
    pub async fn switch_even_if_full(&self, release: ReleaseNo) -> Result<()> {
        self.even_if_full(|| self.switch(release)).await
    }

    /// A log that is full grows by enough for a marker.
    async fn even_if_full<F: Future<Output = Result<(), Rejected>>>(
        &self,
        append: impl Fn() -> F,
    ) -> Result<()> {
        let appended = append().await;
        if let Err(Rejected::Full) = appended
            && let Some(mut info) = self.bus.stream(&self.stream).info().await?
        {
            info.config.max_bytes += MARKER_BYTES;
            self.bus.catalog().put_config(&info.config).await?;
            return Ok(append().await?);
        }
        Ok(appended?)
    }

    /// The sequence and the release of the first such marker after a sequence.
    pub async fn next_switch(&self, mut after: u64) -> Result<Option<(u64, ReleaseNo)>> {
        let markers = self.bus.own(&self.markers);
        while let Some(found) = self
            .bus
            .stream(&self.stream)
            .message(json!({ "seq": after + 1, "next_by_subj": markers }))
            .await?
        {
            after = found.sequence;
            if let Ok(record::Body::Switch(Switch { release })) = record::Body::from_bytes(found.payload) {
                return Ok(Some((after, ReleaseNo(release))));
            }
        }
        Ok(None)
    }

    /// Says that these origins have nothing more below `release` or, with none, that an inlet's senders have not.
    pub async fn floor(&self, release: ReleaseNo, origins: &[Origin]) -> Result<(), Rejected> {
        let origins = origins.iter().map(Origin::to_string).collect();
        self.append("marker", record::Body::Floor(Floor { release: release.0, origins })).await
    }

    /// Tells an outlet where to send. One that is told again ignores it.
    pub async fn point_at(&self, node: &NodeIdRef) -> Result<()> {
        self.even_if_full(|| self.append("marker", record::Body::Target(Target { node: node.to_string() })))
            .await
    }

    /// For an origin whose node is starting, before anything else can reach it. An older store may lack the markers that
    /// have taken it out of retired releases, and its readers would drop what it sent under those.
    pub async fn resume(&self, live: RangeInclusive<ReleaseNo>, stamp: Stamp) -> Result<()> {
        let origins = [WHOLE_NODE.into()];
        self.even_if_full(|| self.floor(*live.start(), &origins)).await?;
        let switch = record::Body::Switch(Switch { release: live.end().0 });
        self.even_if_full(|| {
            self.bus.append_with(self.subject_of("marker"), stamped(Some(stamp)), switch.clone())
        })
        .await
    }

    /// Takes the partition's losses so far off its problems.
    pub async fn acknowledge(&self) -> Result<(), Rejected> {
        self.append_stamped("data", record::Body::Acknowledge(Acknowledge {})).await.map(drop)
    }

    /// Appends a batch that was fetched from a broadcast.
    pub async fn copy(&self, batch: Batch) -> Result<(), Rejected> {
        let kind = if batch.items.iter().any(Item::is_marker) { "marker" } else { "data" };
        self.append(kind, record::Body::Batch(batch)).await
    }

    pub async fn replayed(&self, replayed: Replayed) -> Result<(), Rejected> {
        self.append("data", record::Body::Replayed(replayed)).await
    }

    /// Adds a dead letter, if this log takes those. `id` makes a retry safe.
    pub async fn set_aside(&self, id: &str, letter: Letter) -> Result<(), Rejected> {
        let subject = self.bus.own(&format!("{}.data", self.subject));
        self.bus.publish(subject, with_id(id), record::Body::Letter(letter).to_bytes()).await.map(drop)
    }

    /// Publishes to a source, with an `id` to make a retry safe.
    pub async fn publish_once(&self, id: &str, sender: &str, payload: Bytes) -> Result<(), Rejected> {
        self.bus.publish(self.input_of(Some(sender)), with_id(id), payload).await.map(drop)
    }

    /// Publishes the first of these to a source as one bundle, and says of each of those whether it is a copy. An `id` makes
    /// a retry safe.
    pub async fn publish_bundle(
        &self,
        id: Option<&str>,
        messages: &[Message],
    ) -> Result<Vec<bool>, Rejected> {
        #[derive(serde::Deserialize)]
        struct Ack {
            copies: Vec<usize>,
        }
        let (mut bytes, mut headers) = (0, id.map(with_id).unwrap_or_default());
        let fits = |message: &&Message| {
            bytes += prost::Message::encoded_len(*message);
            bytes <= BUNDLE_BYTES
        };
        let count = messages.iter().take_while(fits).count().max(1).min(messages.len());
        let payload = prost::Message::encode_to_vec(&Published { messages: messages[..count].into() });
        headers.insert(garoa_intake::BUNDLE, "1");
        let Ack { copies } = self.bus.publish_for(self.input_of(None), headers, payload.into()).await?;
        Ok((0..count).map(|at| copies.binary_search(&at).is_ok()).collect())
    }

    /// The subject on which a sender publishes to a source.
    fn input_of(&self, sender: Option<&str>) -> String {
        format!("{}.{}", self.input, subject::token(sender))
    }

    pub async fn resend(&self, resent: Resent) -> Result<(), Rejected> {
        let (subject, stamp) = (format!("{}.data", self.subject), self.bus.time().stamp().await.ok());
        self.bus.append_with(subject, stamped(stamp), record::Body::Resent(resent)).await
    }

    /// Publishes to a source, as a user would.
    pub async fn publish(&self, sender: &str, payload: Bytes) -> Result<(), Rejected> {
        self.bus.publish(self.input_of(Some(sender)), HeaderMap::new(), payload).await.map(drop)
    }

    /// Gives the tick's time.
    pub async fn tick(&self) -> Result<Time, Rejected> {
        self.append_stamped("tick", record::Body::Tick(Tick {})).await
    }

    /// A tick in a rule's log, which lets it go on with what it has put off.
    pub async fn go_on(&self) -> Result<(), Rejected> {
        self.append("tick", record::Body::Tick(Tick {})).await
    }

    /// Tells a rule how many bytes of state it may hold.
    pub async fn room(&self, bytes: u64) -> Result<(), Rejected> {
        self.append("room", record::Body::Room(Room { bytes })).await
    }

    /// Gives the record's position.
    pub async fn forget(&self, forget: Forget) -> Result<u64, Rejected> {
        let (subject, stamp) = (self.bus.own(&self.subject_of("forget")), self.bus.time().stamp().await.ok());
        Ok(self.bus.publish(subject, stamped(stamp), record::Body::Forget(forget).to_bytes()).await?.sequence)
    }

    /// For a record whose time matters to its reader.
    async fn append_stamped(&self, kind: &str, record: record::Body) -> Result<Time, Rejected> {
        let stamp = self.bus.time().stamp().await?;
        self.bus.append_with(self.subject_of(kind), stamped(Some(stamp)), record).await?;
        Ok(stamp.time)
    }

    async fn append(&self, kind: &str, record: record::Body) -> Result<(), Rejected> {
        self.bus.append(self.subject_of(kind), record).await
    }

    fn subject_of(&self, kind: &str) -> String {
        if kind == "marker" { self.markers.clone() } else { format!("{}.{kind}", self.subject) }
    }
}

fn with_id(id: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(NATS_MESSAGE_ID, id);
    headers
}

impl Bus {
    /// Publishes a log record on this node, with headers for people who watch the subjects.
    pub async fn append(&self, subject: String, record: record::Body) -> Result<(), Rejected> {
        self.append_with(subject, HeaderMap::new(), record).await
    }

    async fn append_with(
        &self,
        subject: String,
        mut headers: HeaderMap,
        record: record::Body,
    ) -> Result<(), Rejected> {
        match &record {
            record::Body::Batch(batch) => {
                headers.insert(header::RELEASE, batch.release.to_string());
                if !batch.node.is_empty() {
                    let is_event =
                        |it: &&Item| matches!(it.body, Some(item::Body::Tuples(_) | item::Body::Letter(_)));
                    let events: u64 = batch.items.iter().filter(is_event).map(Item::numbers).sum();
                    headers.insert(garoa_link::EVENTS_HEADER, events.to_string());
                }
                headers
                    .insert(header::FROM, format!("{}.{} #{}", batch.operator, batch.partition, batch.first));
                if let Some(item::Body::Tuples(run)) = batch.items.first().and_then(|item| item.body.as_ref())
                {
                    headers.insert(header::PATH, path_text(&run.path));
                }
            }
            record::Body::Switch(Switch { release }) | record::Body::Floor(Floor { release, .. }) => {
                headers.insert(header::RELEASE, release.to_string())
            }
            _ => {}
        }
        garoa_trace::add_headers(&mut headers);
        let payload = record.to_bytes();
        self.publish_urgently(payload.len(), self.own(&subject), headers, payload).await.map(drop)
    }
}

/// Tells an operator where to send, if it is an outlet. One that is told again ignores it.
pub async fn point_outlet(bus: &Bus, pipeline: &str, outlet: &Operator) -> Result<()> {
    let Some(link) = outlet.outlet() else { return Ok(()) };
    let fog = bus.store().above(Layer::Fog).await?;
    let Some(node) = link.target(bus.node(), fog.as_deref()) else { return Ok(()) };
    let log = Log::new(bus, pipeline, outlet, 0);
    retry(|| log.point_at(node)).await
}

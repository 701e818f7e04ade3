//! A source's log, as its intake sees it.
//!
//! Each record names the one before, so the log decides: of two intakes one is refused, and a record that is sent
//! again is stored once. The ids of the last two minutes are read back from the log or, if its `retain` is shorter,
//! from the pipeline's `ids`, where they are put before their entries are trimmed.

use anyhow::{Context, Result, ensure};
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use garoa_intake::{RETRY_WINDOW, ids_of};
use garoa_partition::{Content, Time};
use garoa_plan::subject;
use garoa_proto::{EntryIds, Message, TrimmedIds, record};
use prost::Message as _;
use serde_json::json;

use crate::clock::stamped;
use crate::{Bus, Clock, Log, Rejected, retry, streams};

const FORMAT: u32 = 1;
/// With the ids that they have at most, these fit in a message.
const ENTRIES_AT_ONCE: usize = 64;
/// A replicated stream has another write under way, which may be an earlier attempt at this one.
const WRITE_UNDER_WAY: ErrorCode = ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT;

pub struct SourceLog {
    log: Log,
    pipeline: String,
    source: String,
    /// Of the intake's records.
    subject: String,
    /// The sequence of the last of those, or 0 if the log has none.
    latest: u64,
    /// The ids of all entries up to here are known.
    known: u64,
}

pub enum Appended {
    At(u64),
    /// Another record got in first, and this one is not stored. [`SourceLog::recall`] before the next.
    Overtaken,
    Refused(Rejected),
    /// It can no longer be found out whether it was stored.
    Unknown,
}

impl SourceLog {
    pub fn new(bus: &Bus, pipeline: &str, source: &str) -> SourceLog {
        let (log, subject) =
            (Log::of_source(bus, pipeline, source), bus.own(&subject::intake(pipeline, source)));
        SourceLog { log, pipeline: pipeline.into(), source: source.into(), subject, latest: 0, known: 0 }
    }

    pub fn stream(&self) -> &str {
        &self.log.stream
    }

    /// What senders publish to. The last is how each subject begins.
    pub fn subjects(&self) -> [String; 2] {
        streams::input_subjects(&self.pipeline, &self.source)
    }

    /// Finds the last record, and gives the recent ids that are not known yet. `note` gets the recent messages that the log
    /// still has, with their times.
    pub async fn recall(&mut self, now: Time, note: impl FnMut(&Message, Time)) -> Result<Vec<EntryIds>> {
        let Log { bus, stream, .. } = &self.log;
        let latest = bus.stream(stream).raw_message(json!({ "last_by_subj": self.subject })).await?;
        // The log first, since ids only ever move out of it.
        let (mut found, last) = self.logged_ids(u64::MAX, now, note).await?;
        if bus.stream(&streams::ids(&self.pipeline)).info().await?.is_some() {
            let (mut saved, own) =
                (bus.stream(&streams::ids(&self.pipeline)).stored(1).await?, self.ids_subject());
            while let Some(message) = saved.try_next().await? {
                let TrimmedIds { format, entries } = TrimmedIds::decode(message.payload)?;
                ensure!(
                    format == FORMAT,
                    "its ids are in format {format}, and this program reads format {FORMAT}"
                );
                found.extend(
                    entries.into_iter().filter(|it| *message.subject == own && is_recent(it.time, now)),
                );
            }
        }
        (self.latest, self.known) = (latest.map_or(0, |it| it.sequence), last);
        Ok(found)
    }

    /// Goes on until the record's fate is known, or cannot be.
    pub async fn append(&mut self, record: Bytes, clock: &Clock) -> Appended {
        let mut is_in_doubt = false;
        loop {
            let mut headers = stamped(Some(clock.stamp()));
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, self.latest.to_string());
            let sent =
                self.log.bus.publish_urgently(record.len(), self.subject.clone(), headers, record.clone());
            let rejected = match sent.await {
                Ok(ack) => return self.stored_at(ack.sequence),
                Err(rejected) => rejected,
            };
            let outcome = match rejected {
                Rejected::Unanswered(_) => None,
                Rejected::ByStream(it) if it.error_code() == WRITE_UNDER_WAY => None,
                Rejected::ByStream(it) if it.error_code() == ErrorCode::STREAM_WRONG_LAST_SEQUENCE => {
                    Some(Appended::Overtaken)
                }
                _ if is_in_doubt => Some(Appended::Unknown),
                rejected => Some(Appended::Refused(rejected)),
            };
            is_in_doubt |= outcome.is_none();
            let found =
                if is_in_doubt { self.find(&record).await.unwrap_or(Some(Appended::Unknown)) } else { None };
            if let Some(appended) = found.or(outcome) {
                return appended;
            }
        }
    }

    /// If it was stored, it is the very next record. `None` if there is none yet.
    async fn find(&mut self, record: &Bytes) -> Result<Option<Appended>> {
        let Log { bus, stream, .. } = &self.log;
        let next = bus
            .stream(stream)
            .message(json!({ "seq": self.known + 1, "next_by_subj": self.subject }))
            .await?;
        let expired = self.log.extent().await?.expired;
        Ok(match next {
            Some(next) if next.payload == record => Some(self.stored_at(next.sequence)),
            _ if expired > self.known => Some(Appended::Unknown),
            next => next.map(|_| Appended::Overtaken),
        })
    }

    fn stored_at(&mut self, sequence: u64) -> Appended {
        (self.latest, self.known) = (sequence, sequence);
        Appended::At(sequence)
    }

    /// For the entries up to `last`, which are about to be trimmed.
    pub(crate) async fn save_ids(&self, last: u64) -> Result<()> {
        let bus = &self.log.bus;
        let (entries, _) = self.logged_ids(last, retry(|| bus.time().stamp()).await?.time, |_, _| {}).await?;
        if !entries.is_empty() {
            let subjects = vec![bus.own(&format!("garoa.{}.ids.*", self.pipeline))];
            let name = streams::ids(&self.pipeline);
            bus.catalog()
                .create(Config { name, subjects, max_age: RETRY_WINDOW, ..Config::default() })
                .await?;
        }
        for some in entries.chunks(ENTRIES_AT_ONCE) {
            let bytes = Bytes::from(TrimmedIds { format: FORMAT, entries: some.to_vec() }.encode_to_vec());
            retry(|| bus.publish(self.ids_subject(), HeaderMap::new(), bytes.clone())).await?;
        }
        Ok(())
    }

    /// The recent ones behind those that are known, up to sequence `last` or the log's end. Also gives that.
    async fn logged_ids(
        &self,
        last: u64,
        now: Time,
        mut note: impl FnMut(&Message, Time),
    ) -> Result<(Vec<EntryIds>, u64)> {
        let (stream, mut found) = (&self.log.stream, Vec::new());
        let mut extent = self.log.extent().await?;
        let last = last.min(extent.last);
        let mut position = self.old_entry(self.known.max(extent.expired), last, now).await?;
        while position < last {
            let entries = self.log.read(extent.history, position).await?;
            let mut entries = std::pin::pin!(entries.take_until(self.log.trimmed_past(last - 1)));
            while position < last
                && let Some(Ok(entry)) = entries.next().await
            {
                if let Content::Messages(messages) = &entry.content
                    && is_recent(entry.time, now)
                {
                    found.extend(ids_of(entry.sequence, entry.time, messages));
                    messages.iter().for_each(|message| note(message, entry.time));
                }
                position = entry.sequence;
            }
            extent = self.log.extent().await?;
            ensure!(last <= extent.last, "{stream} has been cut short");
            position = position.max(extent.expired);
        }
        Ok((found, last))
    }

    /// One up to `last` that nothing recent comes before, or else `first`. It looks back in steps that double, since the
    /// broker can only search by the wall clock.
    async fn old_entry(&self, first: u64, last: u64, now: Time) -> Result<u64> {
        let steps = std::iter::successors(Some(0u64), |step| Some(step.saturating_mul(2).max(1)));
        for sequence in steps.map(|step| last.saturating_sub(step)).take_while(|it| *it > first) {
            let Some(entry) = self.log.fetch(sequence).await? else { break };
            let has_time =
                matches!(entry.content, Content::Messages(_) | Content::Record(record::Body::Tick(_)));
            if has_time && !is_recent(entry.time, now) {
                return Ok(sequence);
            }
        }
        Ok(first)
    }

    fn ids_subject(&self) -> String {
        self.log.bus.own(&format!("garoa.{}.ids.{}", self.pipeline, self.source))
    }
}

fn is_recent(time: Time, now: Time) -> bool {
    now.saturating_sub(time) <= RETRY_WINDOW.as_millis() as Time
}

/// The pipeline and the name of each source that takes events on this node.
pub async fn open_sources(bus: &Bus) -> Result<Vec<(String, String)>> {
    let names = bus.catalog().streams_on(&bus.own(&subject::intake("*", "*"))).await?;
    let sources = names.iter().filter_map(|name| streams::source_of(name));
    Ok(sources.map(|(pipeline, source)| (pipeline.to_owned(), source.to_owned())).collect())
}

/// Where the intake is asked to look at [`Self::open_sources`] again.
pub fn intake_subject(bus: &Bus) -> String {
    bus.own("garoa._intake")
}

/// Returns once the intake listens for the sources that are open now, and no others.
pub async fn refresh_intake(bus: &Bus) -> Result<()> {
    let answer = retry(|| bus.client.request(crate::intake_subject(bus), Bytes::new())).await;
    answer.map(drop).context("the intake does not answer")
}

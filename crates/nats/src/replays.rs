//! The journal of a pipeline's replays of dead letters.
//!
//! Letters are sent in **rounds**. A round is written here before it is sent, and again once it has been.
//! One that was broken off is sent again, and its partition drops the copy by its number. Each entry names
//! the one before, so two commands cannot take the same letters.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::jetstream::stream::Config;
use futures_util::TryStreamExt;
use garoa_partition::History;
use garoa_plan::VersionNo;
use garoa_proto::Cursor;
use serde::{Deserialize, Serialize};

use crate::{Bus, Extent, Rejected, Stored, decode, encode, streams};

/// A partition's log, or a sink's bridge.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Destination {
    pub home: String,
    pub operator: String,
    pub lineage: VersionNo,
    pub partition: u32,
    #[serde(default)]
    pub bridge: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    pub to: Destination,
    /// Their numbers, in order.
    pub letters: Vec<u64>,
    pub is_never_late: bool,
    /// That of its last letter, which [`Replays::begin`] fills in.
    #[serde(default)]
    pub epoch: u64,
}

/// What has become of a letter that a round took.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Begun,
    Replayed,
    /// Its log was retired before it was known to have the round.
    Unknown,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Began(Round),
    Ended { round: u64, fate: Fate },
}

pub struct Replays {
    bus: Bus,
    subject: String,
    history: History,
    letters: Extent,
    last: u64,
    fates: BTreeMap<u64, Fate>,
    /// By number.
    pub unfinished: BTreeMap<u64, Round>,
}

impl Replays {
    /// Only if it `will_write` is the journal made, or rid of rounds whose letters have all expired.
    pub async fn open(bus: &Bus, pipeline: &str, will_write: bool) -> Result<Replays> {
        let (name, subject) = (streams::replays(pipeline), format!("garoa.{pipeline}.replays"));
        let letters = bus.stream(&streams::dead_letters(pipeline)).extent().await?;
        let letters = letters.with_context(|| format!("`{pipeline}` is not running"))?;
        if will_write {
            bus.catalog()
                .create(Config { name: name.clone(), subjects: vec![subject.clone()], ..Config::default() })
                .await?;
        }
        let (history, fates, unfinished) = Default::default();
        let mut replays = Replays { bus: bus.clone(), subject, history, letters, last: 0, fates, unfinished };
        let Some(extent) = bus.stream(&name).extent().await? else { return Ok(replays) };
        (replays.history, replays.last) = (extent.history, extent.last);

        let (mut entries, mut needed) = (bus.stream(&name).stored(1).await?, None);
        while let Some(Stored { sequence, payload, .. }) = entries.try_next().await? {
            match decode(&payload).with_context(|| format!("cannot read {name}"))? {
                Entry::Began(round) if round.letters.last() <= Some(&replays.letters.expired) => {}
                entry => {
                    needed = needed.or(matches!(entry, Entry::Began(_)).then_some(sequence));
                    replays.note(sequence, entry);
                }
            }
        }
        if will_write {
            bus.stream(&name).purge(None, Some(needed.unwrap_or(replays.last + 1))).await?;
        }
        Ok(replays)
    }

    pub fn fate(&self, letter: u64) -> Option<Fate> {
        self.fates.get(&letter).copied()
    }

    /// Tells a round from one with its number in another journal, or in what this one has lost.
    pub fn id(&self, round: u64) -> i64 {
        self.history.stream ^ self.history.epoch_of(round).id.cast_signed()
    }

    /// Gives the round its number.
    pub async fn begin(&mut self, mut round: Round) -> Result<u64> {
        round.epoch = self.letters.history.epoch_of(round.letters.last().copied().unwrap_or(0)).id;
        self.append(Entry::Began(round)).await
    }

    pub async fn end(&mut self, round: u64, fate: Fate) -> Result<()> {
        self.append(Entry::Ended { round, fate }).await.map(drop)
    }

    async fn append(&mut self, entry: Entry) -> Result<u64> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SEQUENCE, self.last.to_string());
        match self.bus.publish(self.subject.clone(), headers, encode(&entry)?).await {
            Ok(ack) => self.note(ack.sequence, entry),
            Err(Rejected::ByStream(error)) => bail!("another replay seems to be running: {error}"),
            Err(error) => bail!("cannot record the replay: {error}"),
        }
        Ok(self.last)
    }

    fn note(&mut self, sequence: u64, entry: Entry) {
        self.last = self.last.max(sequence);
        let (letters, fate) = match entry {
            Entry::Began(mut round) => {
                // If the dead letters have gone back, others now have some of these numbers.
                let last = self.letters.history.cursor(round.letters.last().copied().unwrap_or(0));
                let shared =
                    self.letters.history.shared_with(Cursor { epoch: Some(round.epoch), ..last }, u64::MAX);
                round.letters.retain(|letter| Some(*letter) <= shared);
                (self.unfinished.entry(sequence).or_insert(round).letters.clone(), Fate::Begun)
            }
            Entry::Ended { round, fate } => {
                (self.unfinished.remove(&round).map(|it| it.letters).unwrap_or_default(), fate)
            }
        };
        self.fates.extend(letters.into_iter().map(|letter| (letter, fate)));
    }
}

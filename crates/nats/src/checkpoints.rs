//! A partition's stored checkpoint.
//!
//! Its first [part](Label) is the head, which is written by compare-and-set once the others are there. So a checkpoint
//! appears whole, and of two hosts the one that is behind cannot undo the other's. The spare follows the head, and
//! speaks for it if that is damaged.
//!
//! The keys of a large state are in layers, each with parts and a spare of its own. The head names the newest, and each
//! names the one below. They stay until a checkpoint has all keys again.

use anyhow::{Context, Result};
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use garoa_partition::{Checkpoint, End, Label, Saved};
use garoa_plan::{Operator, ReleaseNo, subject};
use serde_json::json;

use crate::{Bus, Rejected, header, streams};

const HEAD: &str = "head";
const SPARE: &str = "spare";

type Part = (Label, Bytes);

#[derive(Clone)]
pub struct Checkpoints {
    bus: Bus,
    stream: String,
    prefix: String,
}

/// The end of the subject of a part, or with no `index` of the spare.
fn name(id: u64, is_layer: bool, index: Option<usize>) -> String {
    match (is_layer, index) {
        (false, Some(0)) => HEAD.to_owned(),
        (false, None) => SPARE.to_owned(),
        (true, None) => format!("chunk.{id}.{SPARE}"),
        (_, Some(index)) => format!("chunk.{id}.{index}"),
    }
}

/// The messages of a checkpoint or a layer, each with its label, in the order in which they are to be written.
fn messages(label: Label, is_layer: bool, bytes: &Bytes) -> impl Iterator<Item = (Label, String, Bytes)> {
    let mut spare = Vec::new();
    let parts = Vec::from_iter(Label::cut(bytes).enumerate()).into_iter().rev().map(Some).chain([None]);
    parts.map(move |part| match part {
        Some((index, part)) => {
            Label::add_to_spare(&mut spare, &part);
            (label, name(label.id, is_layer, Some(index)), part)
        }
        None => (label, name(label.id, is_layer, None), std::mem::take(&mut spare).into()),
    })
}

impl Checkpoints {
    pub fn new(bus: &Bus, pipeline: &str, operator: &Operator, partition: u32) -> Checkpoints {
        let prefix = bus.own(&format!("{}.{partition}", subject::checkpoints(pipeline, operator)));
        Checkpoints { bus: bus.clone(), stream: streams::checkpoints(pipeline), prefix }
    }

    /// The stored checkpoint, if it is ahead of `rank`. One that is damaged beyond repair counts as lost.
    pub async fn load_ahead_of(&self, rank: (u32, u64)) -> Result<Option<Vec<u8>>> {
        Ok(self.load(rank).await?.map(|(_, bytes)| bytes))
    }

    async fn load(&self, ahead_of: (u32, u64)) -> Result<Option<(Label, Vec<u8>)>> {
        while let Some(label) = self.label().await?.filter(|it| it.rank > ahead_of) {
            let mut bytes = Vec::new();
            let (mut is_whole, mut below) = (self.read(label, None, &mut bytes).await?, label.below);
            while is_whole && let Some(id) = below {
                let first = self.part(&name(id, true, Some(0))).await?;
                let found =
                    if first.is_some() { first.clone() } else { self.part(&name(id, true, None)).await? };
                let Some((layer, _)) = found else { break };
                (is_whole, below) = (self.read(layer, Some(first), &mut bytes).await?, layer.below);
            }
            if is_whole && below.is_none() {
                return Ok(Some((label, bytes)));
            }
            // Otherwise another host has just replaced it.
            if self.label().await? == Some(label) {
                tracing::error!("the checkpoint {} is damaged beyond repair", self.prefix);
                break;
            }
        }
        Ok(None)
    }

    /// Appends the parts that have this label. A `layer` comes with what is in the place of its first. False if it lacks two.
    async fn read(&self, label: Label, mut layer: Option<Option<Part>>, bytes: &mut Vec<u8>) -> Result<bool> {
        let (start, is_layer, mut missing) = (bytes.len(), layer.is_some(), None);
        let fetch = async |index| self.part(&name(label.id, is_layer, index)).await;
        let own = |part: Option<Part>| part.filter(|(it, _)| *it == label).map(|(_, part)| part);
        for index in 0..label.parts() {
            match own(if let Some(first) = layer.take() { first } else { fetch(Some(index)).await? }) {
                Some(part) => bytes.extend_from_slice(&part),
                None if missing.replace(index).is_some() => return Ok(false),
                None => bytes.resize(start + label.end_of(index + 1), 0),
            }
        }
        let Some(index) = missing else { return Ok(true) };
        let Some(spare) = own(fetch(None).await?) else { return Ok(false) };
        Label::mend(&mut bytes[start..], index, &spare);
        tracing::warn!("part {index} of the checkpoint {} was damaged, and is mended", self.prefix);
        Ok(true)
    }

    /// True if the stored checkpoint is now this one or a later one. False if another host got in between, or it does not fit.
    pub async fn save(
        &self,
        new @ Checkpoint { bytes, layer, since, rank, .. }: &Checkpoint,
    ) -> Result<bool> {
        let (previous, head) = self.stored(HEAD).await?;
        let old = head.map(|(label, _)| label);
        if old.is_some_and(|old| old.rank > *rank) {
            return Ok(true);
        } else if !new.fits_over(old.map(|old| (old.rank, old.below.is_some()))) {
            return Ok(false);
        }
        // The broker hides a head that is damaged on its disk, and yet expects to be told its sequence.
        let is_hidden = previous == 0 && self.part(SPARE).await?.is_some();
        let label =
            |bytes: &Bytes, below| Label { rank: *rank, id: fastrand::u64(..), length: bytes.len(), below };
        let old = old.filter(|_| since.is_some());
        let layer = layer.as_ref().map(|bytes| (label(bytes, old.and_then(|old| old.below)), bytes));
        let front = messages(label(bytes, layer.map(|(label, _)| label.id)), false, bytes);
        let mut begins = u64::MAX;
        for (label, name, part) in
            layer.map(|(label, bytes)| messages(label, true, bytes)).into_iter().flatten().chain(front)
        {
            let mut headers = HeaderMap::new();
            headers.insert(header::SEAL, label.seal(&part));
            if name == HEAD && !is_hidden {
                headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, previous.to_string());
            }
            begins = match self.bus.publish(self.subject(&name), headers, part).await {
                Err(Rejected::ByStream(it)) if it.error_code() == ErrorCode::STREAM_WRONG_LAST_SEQUENCE => {
                    return Ok(false);
                }
                ack => begins.min(ack?.sequence),
            };
        }
        let spent = match old {
            None => "chunk.>".to_owned(),
            Some(old) if old.parts() > 1 => format!("chunk.{}.*", old.id),
            Some(_) => return Ok(true),
        };
        self.bus.stream(&self.stream).purge(Some(&self.subject(&spent)), Some(begins)).await.map(|_| true)
    }

    /// For whoever is about to go on after a loss. A broker whose disk has failed answers that it has no such message,
    /// and what is made of that may still reach other nodes. The next checkpoint clears the proof away.
    pub async fn prove_disk(&self) -> Result<()> {
        let written = self.bus.publish(self.subject("chunk.proof"), HeaderMap::new(), Bytes::new()).await;
        written.map(drop).context("something seems lost, but the disk may only be failing")
    }

    /// Gives `each` the subject, the seal and the payload of its messages, mended. Says how far into the log it is.
    pub(crate) async fn copy(&self, mut each: impl FnMut(String, String, Bytes)) -> Result<u64> {
        let Some((label, bytes)) = self.load((0, 0)).await? else { return Ok(0) };
        for (label, name, part) in
            messages(Label { length: bytes.len(), below: None, ..label }, false, &bytes.into())
        {
            each(self.subject(&name), label.seal(&part), part);
        }
        Ok(label.rank.1)
    }

    /// How far into its log the stored checkpoint is.
    pub async fn position(&self) -> Result<u64> {
        Ok(self.label().await?.map_or(0, |label| label.rank.1))
    }

    /// What [`Saved::needs`] says of the stored checkpoint.
    pub async fn needs(&self) -> Result<Option<(ReleaseNo, Vec<ReleaseNo>)>> {
        let head = self.part(HEAD).await?.map(|(_, head)| head).unwrap_or_default();
        self.read_front(&head, |it| it.needs()).await
    }

    /// For a writer: where the stored checkpoint has its stream end.
    pub(crate) async fn stored_results(&self) -> Result<End> {
        let found = self.read_front(&[], |it| it.forgetting()).await?;
        Ok(found.map(|(_, end)| end).unwrap_or_default())
    }

    /// Reads what comes before the keys, which is most often in the first part.
    pub(crate) async fn read_front<T>(&self, head: &[u8], read: fn(Saved) -> T) -> Result<Option<T>> {
        if let Ok(saved) = Saved::read(head) {
            return Ok(Some(read(saved)));
        }
        Ok(self.load_ahead_of((0, 0)).await?.map(|whole| Saved::read(&whole).map(read)).transpose()?)
    }

    /// The first part, once the spare has followed it and so nothing of the checkpoint before is in force.
    pub(crate) async fn settled_head(&self) -> Result<Option<Part>> {
        let (head, spare) = (self.part(HEAD).await?, self.part(SPARE).await?);
        Ok(head.filter(|(label, _)| spare.is_some_and(|(it, _)| it.rank >= label.rank)))
    }

    async fn label(&self) -> Result<Option<Label>> {
        let part = match self.part(HEAD).await? {
            None => self.part(SPARE).await?,
            head => head,
        };
        Ok(part.map(|(label, _)| label))
    }

    /// `None` if it is missing or damaged.
    async fn part(&self, name: &str) -> Result<Option<Part>> {
        Ok(self.stored(name).await?.1)
    }

    /// With the sequence of whatever is in its place.
    async fn stored(&self, name: &str) -> Result<(u64, Option<Part>)> {
        let raw =
            self.bus.stream(&self.stream).raw_message(json!({ "last_by_subj": self.subject(name) })).await?;
        let open = |StreamMessage { headers, payload, .. }| {
            Some((Label::open(headers.get(header::SEAL)?.as_str(), &payload)?, payload))
        };
        Ok(raw.map_or((0, None), |raw| (raw.sequence, raw.try_into().ok().and_then(open))))
    }

    fn subject(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }
}

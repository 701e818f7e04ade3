//! The stored form of a partition: a format number, the releases whose versions its keys need, the rest of
//! its state in MessagePack with named fields, and then [layers](crate::keyed) of a rule's keys or a source's clocks.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use garoa_plan::ReleaseNo;
use garoa_proto::{Counts, KeyClocks, Origin};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::inbox::Inbox;
use crate::inlet::Senders;
use crate::losses::{Loss, Losses};
use crate::outbox::Outbox;
use crate::retention::Trail;
use crate::source::Arrivals;
use crate::writer::Writer;
use crate::{End, Fault, Forgetting, Time};

const FORMAT: u8 = 3;
/// Each layer begins with this, which is MessagePack's nil.
pub(crate) const NEXT_LAYER: u8 = 0xc0;
/// A row takes two levels for each of its own. The library's limit would overflow a small stack.
const MAX_DEPTH: usize = 8 * garoa_event::MAX_NESTING;

/// A partition's state at a position in its log. It includes output that is not yet acknowledged,
/// so it can be taken at any moment, even while a reader is down.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// All of it, unless it has a layer.
    pub bytes: Bytes,
    /// The keys of a large state. Unless these are all, the stored checkpoint's layers follow them.
    pub layer: Option<Bytes>,
    /// If so: the rank since which these are the ones that have changed.
    pub since: Option<(u32, u64)>,
    /// Orders checkpoints: the generation, then the position.
    pub rank: (u32, u64),
    /// Once this is stored, the log may lose its entries up to here.
    pub trim: u64,
}

impl Checkpoint {
    /// Whether it can take the place of a stored one of this rank, which has layers or not. Any copy's will do, since all
    /// hold the same at the same place in the log.
    pub fn fits_over(&self, stored: Option<((u32, u64), bool)>) -> bool {
        self.since.is_none_or(|since| {
            stored.is_some_and(|(rank, has_layers)| has_layers && (since..=self.rank).contains(&rank))
        })
    }

    /// As it is read back, if it has all keys.
    pub fn joined(&self) -> Vec<u8> {
        [&self.bytes, self.layer.as_deref().unwrap_or_default()].concat()
    }
}

/// Everything but the keys, which need their logic to be saved.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// Tells this log from another of the same name.
    pub log_id: Option<i64>,
    /// Rises when the position may go back, and so orders checkpoints.
    pub generation: u32,
    /// The newest release that the log has mentioned.
    pub horizon: ReleaseNo,
    /// For each clock, the time that all of its sources are known to have passed.
    pub progress: BTreeMap<String, Time>,
    /// For each clock, word of its keys that progress has yet to reach.
    #[serde(default)]
    pub announced: BTreeMap<String, Vec<KeyClocks>>,
    /// Origins whose open valves have items that were put off, because an entry had given enough output.
    #[serde(default)]
    pub put_off: Vec<Origin>,
    /// For each other node's clock, the latest skew that it has been seen with.
    #[serde(default)]
    pub skews: BTreeMap<String, Time>,
    pub trail: Trail,
    pub counts: Counts,
    pub inbox: Inbox,
    pub outbox: Outbox,
    #[serde(alias = "intake")]
    pub arrivals: Arrivals,
    pub senders: Senders,
    pub writer: Writer,
    /// The journal and the round of the last dead letters that it took again.
    pub resent: (i64, u64),
    #[serde(default)]
    pub forgetting: Option<Forgetting>,
    /// Markers of earlier releases may have been lost with a checkpoint.
    #[serde(default, rename = "doubts_below")]
    pub unsure_before: ReleaseNo,
    #[serde(default)]
    pub losses: Losses,
}

impl State {
    pub fn oldest_release(&self) -> ReleaseNo {
        self.inbox.oldest_release().unwrap_or(self.horizon + 1)
    }

    /// Format 1 has no epochs, and only counts its losses.
    pub fn migrate(&mut self, format: u8, is_outlet: bool) {
        if format != 1 {
            return;
        }
        let log_id = self.log_id.filter(|_| is_outlet).unwrap_or(0);
        self.outbox.begin_in(garoa_proto::first_epoch(log_id, self.generation));
        self.senders.join_epochs();
        let counted =
            [(self.counts.storage_losses, Loss::Unspecified), (self.counts.overruns, Loss::Broadcast)];
        counted.into_iter().filter(|(count, _)| *count > 0).for_each(|(_, loss)| self.losses.report(loss));
    }
}

/// A checkpoint as it is read, short of its keys, which may also be cut off.
pub struct Saved<'a> {
    pub(crate) format: u8,
    /// Those whose versions its keys are in.
    pub releases: Vec<ReleaseNo>,
    pub(crate) state: State,
    pub(crate) keys: &'a [u8],
}

impl Saved<'_> {
    pub fn read(bytes: &[u8]) -> Result<Saved<'_>, Fault> {
        let read = || {
            let (&format, mut rest) = bytes.split_first().context("it is empty")?;
            ensure!(
                (1..=FORMAT).contains(&format),
                "it is in format {format}, and this program reads up to {FORMAT}"
            );
            let (releases, state) = (take(&mut rest)?, take(&mut rest)?);
            Ok(Saved { format, releases, state, keys: rest })
        };
        read().map_err(unreadable)
    }

    /// The oldest release that rereading from it goes through, and its `releases`.
    pub fn needs(self) -> (ReleaseNo, Vec<ReleaseNo>) {
        (self.state.oldest_release(), self.releases)
    }

    /// The last key that it had forgotten and, for a writer, how much it had stored.
    pub fn forgetting(self) -> (Option<Forgetting>, End) {
        (self.state.forgetting, self.state.writer.stored)
    }
}

/// All that comes before the keys.
pub(crate) fn encode(releases: &[ReleaseNo], state: &State) -> Vec<u8> {
    let mut bytes = vec![FORMAT];
    rmp_serde::encode::write(&mut bytes, releases)
        .and_then(|()| rmp_serde::encode::write_named(&mut bytes, state))
        .expect("writing to a vector cannot fail");
    bytes
}

/// Appends one value, with its fields by position.
pub(crate) fn put(value: &impl Serialize, bytes: &mut Vec<u8>) {
    rmp_serde::encode::write(bytes, value).expect("writing to a vector cannot fail");
}

/// Reads one value off the front.
pub(crate) fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    let mut reader = rmp_serde::Deserializer::new(bytes);
    reader.set_max_depth(MAX_DEPTH);
    Ok(T::deserialize(&mut reader)?)
}

pub(crate) fn unreadable(error: anyhow::Error) -> Fault {
    Fault::Checkpoint(error.to_string())
}

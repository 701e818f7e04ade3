//! The keys' part of a checkpoint. It is written a slice at a time, while tuples go on being processed: a key
//! that is about to change is written first. It can be most of a device's memory, so it is never copied on the way.
//!
//! After the header and the templates, each key is a MessagePack label, the length of its state, and that state.

use std::collections::HashMap;
use std::ops::Bound;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use garoa_logic::State;
use serde::{Deserialize, Serialize};

use super::keys::{Common, Keys};
use super::slot::{Cause, Slot, Trace};
use super::sweep::Sweep;
use super::versions::Versions;
use crate::wiring::Key;

/// A slice ends after this many keys or bytes, which take about a millisecond. Tests have smaller ones.
const SLICE_KEYS: usize = if cfg!(test) { 1 } else { 2000 };
const SLICE_BYTES: usize = 256 << 10;

const LENGTH: usize = size_of::<u32>();
const INFALLIBLE: &str = "writing to a vector cannot fail";

pub(super) struct Saving {
    bytes: Vec<u8>,
    next: Bound<Key>,
    /// Those that have been written out, by their position among themselves.
    causes: HashMap<Rc<Cause>, usize>,
}

/// Stored by position. Format 1 ends after the second.
#[derive(Deserialize)]
struct Header {
    sweep: Sweep,
    has_template: bool,
    #[serde(default)]
    has_earliest: bool,
    #[serde(default)]
    common: Common,
}

#[derive(Serialize, Deserialize)]
enum Mention {
    First(Rc<Cause>),
    Again(usize),
}

impl Saving {
    /// Writes a key, unless it has been written or is newer than the checkpoint.
    pub fn keep(&mut self, key: &Key, slot: &mut Slot, versions: &Versions, epoch: u32) {
        if std::mem::replace(&mut slot.epoch, epoch) != epoch {
            self.write(key, slot, versions);
        }
    }

    fn write(&mut self, key: &Key, slot: &Slot, versions: &Versions) {
        let Saving { bytes, causes, .. } = self;
        let cause = slot.cause.as_ref().map(|cause| match causes.get(cause) {
            Some(position) => Mention::Again(*position),
            None => {
                causes.insert(cause.clone(), causes.len());
                Mention::First(cause.clone())
            }
        });
        rmp_serde::encode::write(bytes, &(key, &slot.trace, cause)).expect(INFALLIBLE);
        bytes.extend([0; LENGTH]);
        let start = bytes.len();
        slot.state.save(&versions[slot.trace.version], bytes);
        let length = (bytes.len() - start) as u32;
        bytes[start - LENGTH..start].copy_from_slice(&length.to_le_bytes());
    }
}

impl Keys {
    /// Begins to append the keys, as they are now, to `bytes`.
    pub fn begin_saving(&mut self, mut bytes: Vec<u8>) {
        self.causes.retain(|cause| Rc::strong_count(cause) > 1);
        let header = (&self.sweep, self.template.is_some(), self.earliest.is_some(), &self.common);
        rmp_serde::encode::write(&mut bytes, &header).expect(INFALLIBLE);
        self.epoch += 1;
        let saving = self.saving.insert(Saving { bytes, next: Bound::Unbounded, causes: HashMap::new() });
        for template in self.template.iter().chain(&self.earliest) {
            saving.write(&None, template, &self.versions);
        }
    }

    /// Writes the next slice, and gives all the bytes if that was the last.
    pub fn go_on_saving(&mut self) -> Option<Vec<u8>> {
        let saving = self.saving.as_mut()?;
        let enough = saving.bytes.len() + SLICE_BYTES;
        for (count, (key, slot)) in self.slots.range_mut((saving.next.clone(), Bound::Unbounded)).enumerate()
        {
            if count == SLICE_KEYS || saving.bytes.len() >= enough {
                saving.next = Bound::Included(key.clone());
                return None;
            }
            saving.keep(key, slot, &self.versions, self.epoch);
        }
        self.saving.take().map(|saving| saving.bytes)
    }

    /// The versions that they are in must have been learnt.
    pub fn restore(&mut self, mut rest: &[u8]) -> Result<()> {
        let mut causes = Vec::new();
        let Header { sweep, mut has_template, mut has_earliest, common } =
            crate::checkpoint::take(&mut rest)?;
        (self.sweep, self.common) = (sweep, common);
        self.versions.all().for_each(|logic| self.common.tables.fill(logic));
        while !rest.is_empty() {
            let (key, trace, cause): (Key, Trace, Option<Mention>) = crate::checkpoint::take(&mut rest)?;
            let cause = cause.map(|mention| match mention {
                Mention::First(cause) => {
                    causes.push(cause.clone());
                    Ok(cause)
                }
                Mention::Again(position) => {
                    causes.get(position).cloned().context("it names an unknown cause")
                }
            });
            let split = rest.split_first_chunk().and_then(|(length, rest)| {
                rest.split_at_checked(u32::from_le_bytes(*length).try_into().ok()?)
            });
            let bytes;
            (bytes, rest) = split.context("it is cut short")?;
            let logic = self.versions.get(trace.version).context("it names an unknown version")?;
            let state = State::restore(logic, bytes).map_err(|error| anyhow!(error))?;
            let mut slot = Slot { state, trace, cause: cause.transpose()?, due: None, epoch: self.epoch };
            if std::mem::take(&mut has_template) {
                self.template = Some(slot);
            } else if std::mem::take(&mut has_earliest) {
                self.earliest = Some(slot);
            } else {
                self.census.add(&key, &mut slot, &self.versions, &self.common);
                self.slots.insert(key, Box::new(slot));
            }
        }
        self.causes.extend(causes);
        Ok(())
    }
}

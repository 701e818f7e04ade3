//! A rule's part of a checkpoint: a header and the templates, and then [layers](crate::keyed) of keys, the newest first.
//!
//! A key's record is a MessagePack label, the length of its state, and that state. That of a key which is gone is its name alone.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use garoa_logic::State;
use serde::{Deserialize, Serialize};

use super::keys::{Common, Keys};
use super::slot::{Cause, Slot, Trace};
use super::sweep::Sweep;
use super::versions::Versions;
use crate::checkpoint::{NEXT_LAYER, put, take};
use crate::wiring::Key;

const LENGTH: usize = size_of::<u32>();
/// How MessagePack begins an array of one.
const GONE: u8 = 0x91;

/// The causes that a layer has written out, by their position among themselves.
#[derive(Default)]
pub(super) struct Mentions(HashMap<Rc<Cause>, usize>);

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

impl Mentions {
    pub fn writer<'a>(
        &'a mut self,
        versions: &'a Versions,
    ) -> impl FnMut(&mut Vec<u8>, &Key, Option<&Slot>) + 'a {
        |bytes, key, slot| {
            let Some(slot) = slot else { return put(&(key,), bytes) };
            let cause = slot.cause.as_ref().map(|cause| match self.0.get(cause) {
                Some(position) => Mention::Again(*position),
                None => {
                    self.0.insert(cause.clone(), self.0.len());
                    Mention::First(cause.clone())
                }
            });
            put(&(key, &slot.trace, cause), bytes);
            bytes.extend([0; LENGTH]);
            let start = bytes.len();
            slot.state.save(&versions[slot.trace.version], bytes);
            let length = (bytes.len() - start) as u32;
            bytes[start - LENGTH..start].copy_from_slice(&length.to_le_bytes());
        }
    }
}

impl Keys {
    /// Appends all but the keys to `front`, and begins a layer.
    pub fn begin_saving(&mut self, front: &mut Vec<u8>, layer: Vec<u8>) {
        self.causes.retain(|cause| Rc::strong_count(cause) > 1);
        put(&(&self.sweep, self.template.is_some(), self.earliest.is_some(), &self.common), front);
        let mut mentions = Mentions::default();
        for template in self.template.iter().chain(&self.earliest) {
            mentions.writer(&self.versions)(front, &None, Some(template));
        }
        self.mentions = Mentions::default();
        self.slots.begin_layer(layer);
    }

    /// Writes the next slice, and gives the layer if that was the last.
    pub fn go_on_saving(&mut self) -> Option<Vec<u8>> {
        self.slots.go_on(self.mentions.writer(&self.versions))
    }

    /// The versions that they are in must have been learnt.
    pub fn restore(&mut self, mut rest: &[u8]) -> Result<()> {
        let Header { sweep, mut has_template, mut has_earliest, common } = take(&mut rest)?;
        (self.sweep, self.common) = (sweep, common);
        self.versions.all().for_each(|logic| self.common.tables.fill(logic));
        let (mut causes, mut gone) = (Vec::new(), HashSet::<Key>::new());
        while let Some(&first) = rest.first() {
            if first == NEXT_LAYER {
                rest = &rest[1..];
                causes.clear();
                continue;
            } else if first == GONE {
                gone.insert(take::<(Key,)>(&mut rest)?.0);
                continue;
            }
            let (key, trace, cause): (Key, Trace, Option<Mention>) = take(&mut rest)?;
            let cause = cause.map(|mention| match mention {
                Mention::First(cause) => {
                    let cause = self.causes.get(&cause).cloned().unwrap_or(cause);
                    self.causes.insert(cause.clone());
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
            // What a newer layer has replaced may be of a version that is no longer known.
            if gone.contains(&key) || self.slots.get(&key).is_some() {
                continue;
            }
            let logic = self.versions.get(trace.version).context("it names an unknown version")?;
            let state = State::restore(logic, bytes).map_err(|error| anyhow!(error))?;
            let mut slot = Slot { state, trace, cause: cause.transpose()?, due: None };
            if std::mem::take(&mut has_template) {
                self.template = Some(slot);
            } else if std::mem::take(&mut has_earliest) {
                self.earliest = Some(slot);
            } else {
                self.census.add(&key, &mut slot, &self.versions, &self.common);
                self.slots.insert(&key, slot, |_, _, _| {});
            }
        }
        Ok(())
    }
}

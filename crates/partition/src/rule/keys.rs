//! The state of a stateful operator: one copy for each key, whichever versions are live.
//!
//! A key's state is tagged with the version that last touched it, and is converted when another needs it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use garoa_epl::Tracer;
use garoa_logic::Logic;
use garoa_plan::{Operator, ReleaseNo, Rule, VersionNo};
use serde::{Deserialize, Serialize};

use super::broadcast::Broadcasts;
use super::holds::Holds;
use super::saving::Mentions;
use super::slot::{Cause, Rare, Slot};
use super::sweep::Sweep;
use super::tables::Tables;
use super::turn::Turn;
use super::versions::Versions;
use super::witness::Witness;
use crate::keyed::{Changes, Keyed};
use crate::output::{Output, Stamp};
use crate::wiring::Key;
use crate::{Fault, KeyView, Time};

#[derive(Default)]
pub(crate) struct Keys {
    pub(super) versions: Versions,
    pub(super) slots: Keyed<Slot>,
    pub(super) census: Census,
    /// What a key that has had only broadcast events would hold, if anything. And what it held before those that are kept.
    pub(super) template: Option<Slot>,
    pub(super) earliest: Option<Slot>,
    pub(super) common: Common,
    pub(super) sweep: Sweep,
    pub(super) mentions: Mentions,
    /// A path for each of a million keys would add up, so they share.
    pub(super) causes: HashSet<Rc<Cause>>,
    /// The bytes of output that the log's latest entry has given.
    pub made: usize,
    /// When that entry was stored.
    pub logged_at: Time,
    pub witness: Option<Box<Witness>>,
}

/// What is stored besides the keys.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Common {
    pub broadcasts: Broadcasts,
    pub holds: Holds,
    pub room: Option<u64>,
    #[serde(default)]
    pub tables: Tables,
}

/// What is known of all the keys together.
#[derive(Default)]
pub(super) struct Census {
    /// For each clock: the progress that each of its keys waits for.
    pub due: BTreeMap<String, BTreeSet<(Time, Key)>>,
    /// Those that any of these clocks comes by.
    pub fogs: BTreeSet<String>,
    pub bytes: usize,
    /// How many are in each version.
    pub versions: BTreeMap<VersionNo, usize>,
}

impl Census {
    pub fn add(&mut self, key: &Key, slot: &mut Slot, versions: &Versions, common: &Common) {
        self.bytes += slot.bytes(key);
        *self.versions.entry(slot.trace.version).or_default() += 1;
        // An event that is held may cancel a timer.
        let step =
            slot.next_step(versions, &common.broadcasts).filter(|_| common.holds.clock_of(key).is_none());
        slot.due = step.map(|(due, _)| due);
        if let Some((due, Cause { clock, .. })) = slot.due.zip(slot.cause.as_deref()) {
            if !self.due.contains_key(clock) {
                self.fogs.extend(clock.split_once('/').map(|(fog, _)| fog.to_owned()));
            }
            self.due.entry(clock.clone()).or_default().insert((due, key.clone()));
        }
    }

    fn remove(&mut self, key: &Key, slot: &Slot) {
        self.bytes -= slot.bytes(key);
        self.versions.entry(slot.trace.version).and_modify(|count| *count -= 1);
        if let Some((due, cause)) = slot.due.zip(slot.cause.as_ref()) {
            self.due.get_mut(&cause.clock).map(|keys| keys.remove(&(due, key.clone())));
        }
    }

    pub fn oldest_version(&self) -> Option<VersionNo> {
        self.versions.iter().find(|(_, count)| **count > 0).map(|(version, _)| *version)
    }
}

impl Keys {
    /// Makes a version known, and gives its logic.
    pub fn learn(&mut self, operator: &Operator, rule: &Rule, logic: Rc<Logic>) -> Result<Rc<Logic>, Fault> {
        if self.versions.get(operator.version).is_none() {
            self.common.tables.fill(&logic);
        }
        self.versions.learn(operator, rule, logic)
    }

    pub fn tracer(&self) -> Option<&Tracer> {
        Some(&self.witness.as_ref()?.tracer)
    }

    pub fn changes(&mut self) -> &mut Changes {
        &mut self.slots.changes
    }

    pub fn holds(&self) -> &Holds {
        &self.common.holds
    }

    /// Whether an event or a broadcast has yet to reach its key.
    pub fn has_waiting(&self) -> bool {
        let waits = |slot: &Slot| slot.due.is_some() && slot.has_broadcasts_to_take();
        self.common.holds.count() > 0 || self.slots.iter().any(|(_, slot)| waits(slot))
    }

    /// Whether a key has nothing but the memory of how far its clock has run on.
    fn is_blank(&self, slot: &Slot) -> bool {
        self.template.is_none() && slot.state.is_empty(&self.versions[slot.trace.version])
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().filter(|(_, slot)| !self.is_blank(slot)).filter_map(|(key, _)| key.as_deref())
    }

    pub fn inspect(&self, key: &Key, limit: usize) -> Option<KeyView> {
        let Slot { state, trace, .. } = self.slots.get(key).filter(|slot| !self.is_blank(slot))?;
        Some(KeyView {
            version: trace.version,
            clock: state.now(),
            next_timer: state.next_due(),
            is_timer_stuck: trace.is_stuck,
            bytes: state.size(),
            holdings: state.inspect(&self.versions[trace.version], limit),
        })
    }

    /// Erases a key's state and its events that are held. Says whether it had state, and how many those were.
    pub fn forget(&mut self, key: &Key) -> (bool, u64) {
        self.witness.iter_mut().for_each(|witness| witness.forget(key));
        (self.erase(key), std::iter::from_fn(|| self.common.holds.pop(key)).count() as u64)
    }

    pub(super) fn erase(&mut self, key: &Key) -> bool {
        let slot = self.slots.remove(key, self.mentions.writer(&self.versions));
        slot.inspect(|slot| self.census.remove(key, slot)).is_some()
    }

    /// No tuple will come for an earlier version. Those that keys are still in stay known.
    pub fn retire_before(&mut self, version: VersionNo) {
        let templates = self.template.iter().chain(&self.earliest).map(|it| it.trace.version);
        let oldest = templates.chain(self.census.oldest_version()).fold(version, VersionNo::min);
        self.versions.forget_before(oldest);
        self.census.versions.retain(|version, _| *version >= oldest);
    }

    /// The releases whose versions a checkpoint needs.
    pub fn releases(&self) -> impl Iterator<Item = ReleaseNo> {
        self.versions.releases()
    }

    pub fn share(&mut self, cause: Cause) -> Rc<Cause> {
        self.causes.get(&cause).cloned().unwrap_or_else(|| {
            let cause = Rc::new(cause);
            self.causes.insert(cause.clone());
            cause
        })
    }

    /// Files a key anew, after its events have begun or ceased to be held.
    pub(super) fn refile(&mut self, key: &Key) {
        if let Some(slot) = self.slots.change(key, self.mentions.writer(&self.versions)) {
            self.census.remove(key, slot);
            self.census.add(key, slot, &self.versions, &self.common);
        }
    }

    /// Changes a key's state, and frees it if it is left with nothing. A new one starts in `version`, at `start`.
    pub(super) fn update<T>(
        &mut self,
        key: &Key,
        (version, start): (VersionNo, Stamp),
        output: Option<&mut Output>,
        change: impl FnOnce(&mut Turn) -> T,
    ) -> T {
        let slot = match self.slots.change(key, self.mentions.writer(&self.versions)) {
            Some(slot) => {
                self.census.remove(key, slot);
                slot
            }
            None => {
                let slot = self.new_slot(version, start);
                self.slots.insert(key, slot, self.mentions.writer(&self.versions))
            }
        };
        let (versions, broadcasts) = (&self.versions, &self.common.broadcasts);
        let mut turn = Turn { key, slot, versions, broadcasts, output };
        let (before, outcome) = (turn.made(), change(&mut turn));
        self.made += turn.made() - before;
        slot.trace.rare.take_if(|rare| **rare == Rare::default());
        if self.template.is_none() && !slot.must_stay() && slot.state.is_empty(&versions[slot.trace.version])
        {
            self.slots.remove(key, self.mentions.writer(&self.versions));
        } else {
            self.census.add(key, slot, versions, &self.common);
        }
        outcome
    }
}

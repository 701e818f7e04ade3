//! The state of a stateful operator: one copy for each key, whichever versions are live.
//!
//! A key's state is tagged with the version that last touched it, and is converted when another needs it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use garoa_epl::Tracer;
use garoa_logic::{Logic, State};
use garoa_plan::{Operator, Rule};
use garoa_proto::Hop;
use serde::{Deserialize, Serialize};

use super::saving::Saving;
use super::sweep::Sweep;
use super::versions::Versions;
use super::witness::Witness;
use crate::wiring::Key;
use crate::{Fault, KeyView, Time};

/// How much longer a timer waits on a quiet key whose events bring their own time, since the next
/// one may be a little slower to arrive than the last.
const GRACE: Time = 1000;

#[derive(Default)]
pub(crate) struct Keys {
    pub(super) versions: Versions,
    /// In order, so that work on all of them can stop anywhere, and is the same on every host.
    pub(super) slots: BTreeMap<Key, Box<Slot>>,
    pub(super) census: Census,
    /// What a key that has had only broadcast events would hold, if anything.
    pub(super) template: Option<Slot>,
    pub(super) sweep: Sweep,
    pub(super) saving: Option<Saving>,
    /// Counts the checkpoints that this host has begun.
    pub(super) epoch: u32,
    /// A path for each of a million keys would add up, so they share.
    pub(super) causes: HashSet<Rc<Cause>>,
    pub witness: Option<Box<Witness>>,
}

pub(super) struct Slot {
    pub state: State,
    pub trace: Trace,
    /// What lies behind its latest tuple.
    pub cause: Option<Rc<Cause>>,
    /// The latest checkpoint that has it, or that began before it did.
    pub epoch: u32,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Trace {
    pub version: u32,
    pub lag: Option<Time>,
    /// The last timer that fired because the key was quiet.
    pub fired: Option<Time>,
    /// A timer could not fire. It waits for the key's next event, or it would be tried for ever.
    pub is_stuck: bool,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub origin: String,
    pub clock: String,
    pub path: Vec<Hop>,
}

/// What is known of all the keys together.
#[derive(Default)]
pub(super) struct Census {
    /// For each clock: when, by its broker, each of its keys' next timer is due.
    pub due: BTreeMap<String, BTreeSet<(Time, Key)>>,
    pub bytes: usize,
    /// How many are in each version.
    pub versions: BTreeMap<u32, usize>,
}

impl Slot {
    pub fn new(versions: &Versions, version: u32, time: Time) -> Slot {
        let trace = Trace { version, ..Trace::default() };
        Slot { state: State::new(&versions[version], time), trace, cause: None, epoch: 0 }
    }

    pub fn convert(&mut self, versions: &Versions, key: &Key, to: u32) -> Result<(), String> {
        versions.convert(key, &mut self.state, &mut self.trace.version, to)
    }

    /// The clock that its next timer goes by, and when it is due.
    fn due(&self) -> Option<(&String, Time)> {
        let time = self.state.next_due().filter(|_| !self.trace.is_stuck)?;
        let offset = self.trace.lag.map_or(0, |lag| lag.saturating_add(GRACE));
        Some((&self.cause.as_ref()?.clock, time.saturating_add(offset)))
    }
}

impl Census {
    pub fn add(&mut self, key: &Key, slot: &Slot) {
        self.bytes += slot.state.size();
        *self.versions.entry(slot.trace.version).or_default() += 1;
        if let Some((clock, time)) = slot.due() {
            self.due.entry(clock.clone()).or_default().insert((time, key.clone()));
        }
    }

    fn remove(&mut self, key: &Key, slot: &Slot) {
        self.bytes -= slot.state.size();
        self.versions.entry(slot.trace.version).and_modify(|count| *count -= 1);
        if let Some((clock, time)) = slot.due() {
            self.due.get_mut(clock).map(|keys| keys.remove(&(time, key.clone())));
        }
    }

    pub fn oldest_version(&self) -> Option<u32> {
        self.versions.iter().find(|(_, count)| **count > 0).map(|(version, _)| *version)
    }
}

impl Keys {
    /// Makes a version known, and gives its logic.
    pub fn learn(&mut self, operator: &Operator, rule: &Rule) -> Result<Rc<Logic>, Fault> {
        self.versions.learn(operator, rule, self.witness.as_ref().map(|witness| &witness.tracer))
    }

    pub fn tracer(&self) -> Option<&Tracer> {
        Some(&self.witness.as_ref()?.tracer)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.slots.keys().filter_map(Key::as_deref)
    }

    pub fn inspect(&self, key: &Key, limit: usize) -> Option<KeyView> {
        let Slot { state, trace, .. } = &**self.slots.get(key)?;
        Some(KeyView {
            version: trace.version,
            clock: state.now(),
            next_timer: state.next_due(),
            is_timer_stuck: trace.is_stuck,
            bytes: state.size(),
            holdings: state.inspect(&self.versions[trace.version], limit),
        })
    }

    /// Erases a key's state, with its timers. False if it had none.
    pub fn forget(&mut self, key: &Key) -> bool {
        self.witness.iter_mut().for_each(|witness| witness.forget(key));
        let Some(mut slot) = self.slots.remove(key) else { return false };
        self.census.remove(key, &slot);
        // A checkpoint that is under way is of a moment before this.
        if let Some(saving) = &mut self.saving {
            saving.keep(key, &mut slot, &self.versions, self.epoch);
        }
        true
    }

    /// No tuple will come for an earlier version. Those that keys are still in stay known.
    pub fn retire_below(&mut self, version: u32) {
        let template = self.template.as_ref().map(|template| template.trace.version);
        let oldest = [self.census.oldest_version(), template].into_iter().flatten().fold(version, u32::min);
        self.versions.forget_below(oldest);
        self.census.versions.retain(|version, _| *version >= oldest);
    }

    /// The releases whose versions a checkpoint needs.
    pub fn releases(&self) -> impl Iterator<Item = u32> {
        self.versions.releases()
    }

    pub fn bytes(&self) -> usize {
        self.census.bytes
    }

    pub fn share(&mut self, cause: Cause) -> Rc<Cause> {
        self.causes.get(&cause).cloned().unwrap_or_else(|| {
            let cause = Rc::new(cause);
            self.causes.insert(cause.clone());
            cause
        })
    }

    /// Changes a key's state, and frees it if it is left with nothing. A new one starts in `version`, at `time`.
    pub(super) fn update<T>(
        &mut self,
        key: &Key,
        (version, time): (u32, Time),
        change: impl FnOnce(&mut Slot, &Versions) -> T,
    ) -> T {
        let Keys { versions, census, .. } = self;
        let mut entry = match self.slots.entry(key.clone()) {
            Entry::Vacant(entry) => {
                let copy = self.template.as_ref().and_then(|template| template.copy_at(versions, time));
                let slot = copy.unwrap_or_else(|| Slot::new(versions, version, time));
                entry.insert_entry(Box::new(Slot { epoch: self.epoch, ..slot }))
            }
            Entry::Occupied(mut entry) => {
                census.remove(key, entry.get());
                if let Some(saving) = &mut self.saving {
                    saving.keep(key, entry.get_mut(), versions, self.epoch);
                }
                entry
            }
        };
        let slot = entry.get_mut();
        let outcome = change(slot, versions);
        if self.template.is_none() && slot.state.is_empty(&versions[slot.trace.version]) {
            entry.remove();
        } else {
            census.add(key, slot);
        }
        outcome
    }
}

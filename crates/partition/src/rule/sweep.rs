//! Converts the keys that no tuple touches, a few at a time. A timer that the new version has shortened is then
//! on time, and the old version's code can go.

use std::ops::Bound;

use garoa_plan::VersionNo;
use serde::{Deserialize, Serialize};

use super::{Cause, Keys};
use crate::output::Stamp;
use crate::wiring::Key;

/// How many keys are tried before an upgrade is committed.
const SAMPLE: usize = 100;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sweep {
    /// The passes still to make, this one included.
    passes: u8,
    done_up_to: Option<Place>,
}

/// Keeps the null key apart from no key at all.
#[derive(Serialize, Deserialize)]
struct Place {
    key: Key,
}

impl Keys {
    /// An origin has moved on to `version`. Its keys may lie behind the sweep that is under way.
    pub fn begin_sweep(&mut self, version: VersionNo) {
        if self.census.oldest_version().is_some_and(|oldest| oldest < version) {
            self.sweep.passes = 1 + u8::from(self.sweep.done_up_to.is_some());
        }
    }

    pub fn is_sweeping(&self) -> bool {
        self.sweep.passes > 0
    }

    /// Looks at up to `count` keys, and converts each to the version that its cause's origin has reached.
    pub fn sweep(&mut self, count: usize, reached: impl Fn(Option<&Cause>) -> Option<VersionNo>) {
        if !self.is_sweeping() {
            return;
        }
        let from = self.sweep.done_up_to.take().map_or(Bound::Unbounded, |place| Bound::Excluded(place.key));
        let mut next = self.slots.from(from);
        let mut behind = Vec::new();
        let last = next.by_ref().take(count).fold(None, |_, (key, slot)| {
            let version = reached(slot.cause.as_deref()).filter(|version| *version > slot.trace.version);
            behind.extend(version.map(|version| (key.clone(), version)));
            Some(key)
        });
        match next.next().and(last) {
            Some(key) => self.sweep.done_up_to = Some(Place { key: key.clone() }),
            None => self.sweep.passes -= 1,
        }
        drop(next);
        for (key, version) in behind {
            // If it fails, it will again for the key's next tuple, which is set aside with the reason.
            self.update(&key, (version, Stamp::default()), None, |turn| turn.convert(version).ok());
        }
    }

    /// Whether copies of some of the keys can be converted to `version`.
    pub fn rehearse(&self, version: VersionNo) -> Result<(), String> {
        let small = self.slots.iter().take(SAMPLE).filter(|(_, slot)| slot.state.size() < 1 << 20);
        for (key, slot) in small.filter(|(_, slot)| slot.trace.version + 1 == version) {
            let mut state = slot.state.duplicate();
            self.versions.convert(key, &mut state, &mut { slot.trace.version }, version)?;
        }
        Ok(())
    }
}

//! What a partition holds, for a person to read.

use garoa_epl::Holding;
use garoa_plan::VersionNo;

use super::Partition;
use crate::rule::Witness;
use crate::{End, Sought, Time};

/// What a rule holds for one key.
#[derive(Debug)]
pub struct KeyView {
    /// The version that last touched it.
    pub version: VersionNo,
    pub clock: Time,
    pub next_timer: Option<Time>,
    /// Its next timer could not fire, and waits for its next event.
    pub is_timer_stuck: bool,
    /// By estimate.
    pub bytes: usize,
    pub holdings: Vec<Holding>,
}

impl Partition {
    /// With at most `limit` entries of each holding. `None` if the key has no state.
    pub fn inspect(&self, key: Option<&str>, limit: usize) -> Option<KeyView> {
        self.keys.inspect(&key.map(str::to_owned), limit)
    }

    /// A table's, as JSON: all, or those that have this value in their key.
    pub fn rows(&self, key: Option<&str>) -> impl Iterator<Item = bytes::Bytes> {
        self.state.arrivals.keeper.rows(key)
    }

    /// Those that have state, in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.keys.names()
    }

    /// Must come before it learns a release.
    pub(crate) fn call_witness(&mut self, witness: Option<Witness>) {
        self.keys.witness = witness.map(Box::new);
    }

    pub(crate) fn witness(&self) -> Option<&Witness> {
        self.keys.witness.as_deref()
    }

    /// How many copies it has dropped.
    pub(crate) fn repeated(&self) -> u64 {
        self.state.counts.repeated
    }

    /// How many of a key's events, or of all, wait out their lateness here.
    pub(crate) fn reordering(&self, sought: Option<&Sought>) -> u64 {
        let waiting = self.state.arrivals.clocks.events();
        waiting.filter(|event| sought.is_none_or(|sought| event.is_of(sought))).count() as u64
    }

    /// For a copy that is only looked at: acts as if all that it has to send and store had been taken.
    pub fn discard_output(&mut self) {
        while let Some(transmit) = self.transmit() {
            self.acknowledged(transmit.channel);
        }
        if let Some((number, _)) = self.unstored().last() {
            self.stored_up_to(End { number, ..self.stored() });
        }
    }
}

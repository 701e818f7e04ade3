use serde::{Deserialize, Serialize};

use crate::error::{Error, bail};
use crate::limit;

/// All that an operator remembers about one key: bytes that only the module understands, and named timers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyState {
    bytes: Vec<u8>,
    /// In the order that they fire.
    timers: Vec<Timer>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub(crate) due: i64,
    pub(crate) name: Vec<u8>,
}

impl KeyState {
    /// When the next timer fires.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.first().map(|timer| timer.due)
    }

    /// Drops the next timer unfired. One whose call has failed would only fail again.
    pub fn skip_timer(&mut self) {
        self.take_timer();
    }

    /// Moves every timer.
    pub fn shift(&mut self, by: i64) {
        self.timers.iter_mut().for_each(|timer| timer.due = timer.due.saturating_add(by));
    }

    /// Whether it is the state of a key that has never been seen.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.timers.is_empty()
    }

    /// Roughly how many bytes it holds. The same on every platform.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.timers.iter().map(|timer| 32 + timer.name.len()).sum::<usize>()
    }

    /// Each timer's name and time, in the order that they fire.
    pub fn timers(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.timers.iter().map(|timer| (&timer.name[..], timer.due))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn set_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() > limit::STATE_BYTES {
            bail!("a key's state would be {} bytes, and the limit is {}", bytes.len(), limit::STATE_BYTES);
        }
        self.bytes = bytes.to_vec();
        Ok(())
    }

    pub(crate) fn due(&self, name: &[u8]) -> Option<i64> {
        self.timers.iter().find(|timer| timer.name == name).map(|timer| timer.due)
    }

    pub(crate) fn set_timer(&mut self, name: &[u8], due: i64) -> Result<(), Error> {
        if name.len() > limit::NAME_BYTES {
            bail!("a timer's name has {} bytes, and the limit is {}", name.len(), limit::NAME_BYTES);
        }
        self.cancel_timer(name);
        if self.timers.len() >= limit::TIMERS {
            bail!("a key would have more than the limit of {} timers", limit::TIMERS);
        }
        let timer = Timer { due, name: name.to_vec() };
        self.timers.insert(self.timers.partition_point(|other| *other < timer), timer);
        Ok(())
    }

    pub(crate) fn cancel_timer(&mut self, name: &[u8]) {
        self.timers.retain(|timer| timer.name != name);
    }

    pub(crate) fn cancel_timers(&mut self) {
        self.timers.clear();
    }

    pub(crate) fn take_timer(&mut self) -> Option<Timer> {
        (!self.timers.is_empty()).then(|| self.timers.remove(0))
    }
}

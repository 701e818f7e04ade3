//! What one key may take of a partition's memory and of its output. Only a key that takes too much is refused.

use garoa_epl::DEFAULT_STATE_LIMIT;

use super::Keys;
use super::slot::Slot;
use crate::Time;
use crate::wiring::Key;

/// What all keys may hold until the log says what their machine has. Tests reach smaller limits.
const DEFAULT_ROOM: usize = if cfg!(test) { 1 << 20 } else { DEFAULT_STATE_LIMIT };

/// The output of one entry of the log. What is left of its tuples waits for the next entry.
const ENTRY_BYTES: usize = if cfg!(test) { 16 << 10 } else { 32 << 20 };
/// The output of one event or timer, besides twice the key's state.
pub(super) const STEP_BYTES: usize = 256 << 20;

/// A key's share of the output: this much for each event, and this much for each millisecond of its clock.
const SHARE_OF_EVENT: u64 = if cfg!(test) { 1 << 10 } else { 16 << 10 };
const SHARE_OF_MILLISECOND: u64 = if cfg!(test) { 10 } else { 10 << 10 };
/// How far it may go beyond that, and how far while a new version waits for it.
const DEBT: u64 = if cfg!(test) { 4 << 20 } else { 2 << 30 };
const DEBT_WHEN_REPLACED: u64 = DEBT / 64;

impl Keys {
    pub fn bytes(&self) -> usize {
        self.census.bytes + self.common.holds.bytes()
    }

    pub fn room(&self) -> usize {
        self.common.room.map_or(DEFAULT_ROOM, |room| room.try_into().unwrap_or(usize::MAX))
    }

    pub fn set_room(&mut self, bytes: u64) {
        self.common.room = Some(bytes);
    }

    /// Whether this entry of the log has given all the output that one may.
    pub fn is_spent(&self) -> bool {
        self.made >= ENTRY_BYTES
    }

    /// Past the room lies a reserve of a quarter more. A key may use it while it is smaller than what is left of
    /// that, so the largest are refused first. New keys get only half of it, so that they cannot crowd the others out.
    pub(super) fn check_room(&self, key: &Key) -> Result<(), String> {
        let (room, bytes) = (self.room(), self.bytes());
        if bytes < room {
            return Ok(());
        }
        let left = room.saturating_add(room / 4).saturating_sub(bytes);
        let full = format!("the partition's state has reached its limit of {room} bytes");
        match self.slots.get(key).map(|slot| slot.bytes(key)) {
            Some(size) if size >= left => Err(format!("{full}, and its key has {size} of them")),
            None if left < room / 8 => {
                Err(format!("{full}, and its key is new; `forget_after` frees old ones"))
            }
            _ => Ok(()),
        }
    }
}

impl Slot {
    fn debt(&self, time: Time) -> u64 {
        let (debt, since) = self.trace.rare.as_ref().and_then(|rare| rare.debt).unwrap_or_default();
        debt.saturating_sub((time.saturating_sub(since).max(0) as u64).saturating_mul(SHARE_OF_MILLISECOND))
    }

    pub fn check_debt(&self, time: Time, is_replaced: bool) -> Result<(), String> {
        let most = if is_replaced { DEBT_WHEN_REPLACED } else { DEBT };
        match self.debt(time).saturating_sub(2 * self.state.size() as u64) > most {
            true if is_replaced => {
                Err("its key floods the output, and a new version of the rule waits".into())
            }
            true => {
                Err(format!("its key floods the output: it has given {most} bytes of results in a burst"))
            }
            false => Ok(()),
        }
    }

    /// An event has given this many bytes.
    pub fn charge(&mut self, made: usize) {
        let now = self.state.now();
        let debt = (self.debt(now) + made as u64).saturating_sub(SHARE_OF_EVENT);
        if debt > 0 || self.trace.rare.is_some() {
            self.rare().debt = (debt > 0).then_some((debt, now));
        }
    }
}

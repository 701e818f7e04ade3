//! What to do when offline buffers run out of room.
//!
//! A buffer's log never refuses, since that would stop the rules before it, and their local alarms. New events are
//! refused instead, where they come in, while there is still room for all that has been acknowledged:
//!
//! | Free | Then |
//! |---|---|
//! | Under the reserve | The oldest dead letters go. Once they have, a large buffer takes no more, and other pipelines go on. |
//! | Under the last room | Nothing is taken. |

/// What the node file asks of a full buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    #[default]
    Refuse,
    DropOldest,
}

#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub disk_bytes: u64,
    pub free_bytes: u64,
    /// For each buffer, if the node file gives one.
    pub limit: Option<u64>,
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub bytes: u64,
    pub takes_letters: bool,
    /// It opens again only with some room to spare.
    pub was_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Open,
    /// What feeds it is to refuse its senders.
    Closed,
    /// It is to give up about this many bytes.
    GiveUp(u64),
}

impl Room {
    fn reserve(self) -> u64 {
        (self.disk_bytes / 5).clamp(48_000_000, 256_000_000)
    }

    fn last_room(self) -> u64 {
        (self.disk_bytes / 16).clamp(20_000_000, 64_000_000)
    }

    /// No buffer can be full, so none need be measured.
    pub fn is_ample(self) -> bool {
        self.limit.is_none() && self.free_bytes >= self.reserve() + self.reserve() / 8
    }

    pub fn is_exhausted(self) -> bool {
        self.free_bytes < self.last_room()
    }

    /// One for each.
    pub fn judge(self, buffers: &[Buffer]) -> Vec<Verdict> {
        // Buffers that are smaller than this are not to blame, and together they leave half of the reserve.
        let share = (self.reserve() - self.last_room()) / 2 / buffers.len().max(1) as u64;
        let (mut verdicts, mut free) = (vec![Verdict::Open; buffers.len()], self.free_bytes);
        let mut order = Vec::from_iter(buffers.iter().enumerate());
        order.sort_by_key(|(_, it)| std::cmp::Reverse((it.takes_letters, it.bytes)));
        for (index, &Buffer { bytes, takes_letters, was_closed }) in order {
            let margin = |bytes: u64| if was_closed { bytes / 8 } else { 0 };
            let over_limit = self.limit.map_or(0, |limit| bytes.saturating_sub(limit - margin(limit)));
            let lacking = (self.reserve() + margin(self.reserve())).saturating_sub(free);
            let excess = over_limit.max(lacking.min(bytes.saturating_sub(share)));
            if excess > 0 && (takes_letters || self.when_full == WhenFull::DropOldest) {
                (verdicts[index], free) = (Verdict::GiveUp(excess), free + excess);
            } else if excess > 0 {
                verdicts[index] = Verdict::Closed;
            }
        }
        verdicts
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Closed, GiveUp, Open};
    use super::*;

    const MB: u64 = 1_000_000;

    /// Of dead letters, an archive and an alarm's reports.
    fn judge(free: u64, limit: Option<u64>, when_full: WhenFull, sizes: [u64; 3]) -> Vec<Verdict> {
        let buffer = |(at, size)| Buffer { bytes: size * MB, takes_letters: at == 0, was_closed: false };
        let room = Room { disk_bytes: 8000 * MB, free_bytes: free * MB, limit, when_full };
        room.judge(&Vec::from_iter(sizes.into_iter().enumerate().map(buffer)))
    }

    #[test]
    fn dead_letters_go_first_and_only_large_buffers_close() {
        let (refuse, drop) = (WhenFull::Refuse, WhenFull::DropOldest);
        assert_eq!(judge(300, None, refuse, [3000, 4000, 1]), [Open, Open, Open]);
        assert_eq!(judge(250, None, refuse, [3000, 4000, 1]), [GiveUp(6 * MB), Open, Open]);
        assert_eq!(judge(250, None, refuse, [1, 7000, 1]), [Open, Closed, Open]);
        assert_eq!(judge(250, None, drop, [1, 7000, 100]), [Open, GiveUp(6 * MB), Open]);
        assert_eq!(judge(5000, Some(10 * MB), refuse, [11, 11, 9]), [GiveUp(MB), Closed, Open]);
    }
}

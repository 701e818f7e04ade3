//! How many bytes may be on the link at once: enough to keep it busy, and few enough that whatever shares it, such as
//! the manager's session, does not queue for long. As in LEDBAT, it shrinks when the round trip grows.

use std::time::Duration;

const LEAST: usize = 12 << 10;
const MOST: usize = 8 << 20;
/// What the queue may add to twice the shortest round trip.
const QUEUEING: Duration = Duration::from_secs(1);

pub(crate) struct Window {
    size: usize,
    in_flight: usize,
    shortest: Duration,
}

impl Default for Window {
    fn default() -> Window {
        Window { size: LEAST, in_flight: 0, shortest: Duration::MAX }
    }
}

impl Window {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_open(&self) -> bool {
        self.in_flight < self.size
    }

    pub fn sent(&mut self, bytes: usize) {
        self.in_flight += bytes;
    }

    pub fn acknowledged(&mut self, bytes: usize, round_trip: Duration) {
        self.shortest = self.shortest.min(round_trip);
        if round_trip > 2 * self.shortest + QUEUEING {
            self.size = self.size.saturating_sub(bytes / 2).max(LEAST);
        } else if !self.is_open() {
            self.size = (self.size + bytes).min(MOST);
        }
        self.in_flight -= bytes;
    }
}

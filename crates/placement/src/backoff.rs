//! A wait that doubles each time it is needed again soon.

use std::time::Duration;

use crate::Time;

/// A wait is forgotten once this many times its length have passed without another.
const MEMORY: u32 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    until: Time,
    length: Duration,
    repeats: u32,
}

impl Backoff {
    pub fn begin(&mut self, now: Time, first: Duration, most_doublings: u32) {
        let is_repeat = now < self.until.saturating_add(self.length.saturating_mul(MEMORY));
        self.repeats = if is_repeat { self.repeats.saturating_add(1) } else { 0 };
        self.length =
            garoa_clock::Backoff::new(first, first.saturating_mul(1 << most_doublings)).pause(self.repeats);
        self.until = now.saturating_add(self.length);
    }

    pub fn is_over(&self, now: Time) -> bool {
        now >= self.until
    }

    pub fn length(&self) -> Duration {
        self.length
    }
}

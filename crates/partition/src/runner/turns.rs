//! Spaces out the messages that a throttled source reads. Its log takes up the rest, and then refuses senders.

use crate::Time;

/// Over how long the unthrottled rate is measured.
const WINDOW: Time = 1000;
/// However quiet a source was, a throttle does not make it wait longer than this between messages.
const LONGEST_GAP: f64 = 1000.0;
/// The turns that it may save up, since timers are coarser than the gaps.
const SLACK: Time = 50;

pub(super) struct Turns {
    /// How many times more slowly. `None` for not at all.
    pub factor: Option<u32>,
    window: (Time, usize),
    /// Between messages, in the last window before the throttle.
    usual_gap: f64,
    next: f64,
}

impl Turns {
    pub fn new(now: Time) -> Turns {
        Turns { factor: Some(1), window: (now, 0), usual_gap: 0.0, next: 0.0 }
    }

    /// Notes that so many messages were read.
    pub fn take(&mut self, messages: usize, now: Time) {
        if let Some(factor @ 2..) = self.factor {
            let gap = LONGEST_GAP.min(self.usual_gap * f64::from(factor));
            self.next = self.next.max((now - SLACK) as f64) + gap * messages as f64;
            self.window = (now, 0);
            return;
        }
        self.window.1 += messages;
        if now - self.window.0 >= WINDOW && self.window.1 > 0 {
            self.usual_gap = (now - self.window.0) as f64 / self.window.1 as f64;
            self.window = (now, 0);
        }
    }

    pub fn is_due(&self, now: Time) -> bool {
        now as f64 >= self.next
    }
}

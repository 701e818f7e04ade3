//! How much an outlet sends at a time.
//!
//! The link is idle for a round trip after each batch, so a batch should take many round trips. But one that is cut off
//! is sent again whole, so it should not take minutes.

use std::time::Duration;

const AIM: Duration = Duration::from_secs(20);
const LEAST: usize = 32 << 10;
const MOST: usize = 1 << 20;
const STEP: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct BatchSize(usize);

impl Default for BatchSize {
    fn default() -> BatchSize {
        BatchSize(LEAST)
    }
}

impl BatchSize {
    pub fn bytes(self) -> usize {
        self.0
    }

    /// Once a batch has been delivered.
    pub fn after(self, bytes: usize, took: Duration) -> BatchSize {
        // A small batch measures the round trip, and not the speed.
        if bytes < self.0 / 2 && took <= AIM {
            return self;
        }
        let fitting = (bytes as f64 * AIM.div_duration_f64(took)) as usize;
        BatchSize(fitting.clamp(LEAST, MOST.min(bytes.max(self.0) * STEP)))
    }

    pub fn after_failure(self) -> BatchSize {
        BatchSize(LEAST.max(self.0 / STEP))
    }
}

//! Keeps something that is costly to a mean rate, and never delays it below that. This is the generic cell rate algorithm.

use std::time::Duration;

/// So many may follow one another at once, after a lull.
const BURST: u32 = 4;

#[derive(Clone, Copy)]
pub struct Spacing {
    pub interval: Duration,
    /// When the next would be due if all had kept to the rate.
    due: Duration,
}

impl Spacing {
    /// Of a device's batches. Each takes several syncs on its way, which cost the same for one event as for a hundred.
    pub const ON_A_DEVICE: Spacing = Spacing::every(Duration::from_millis(9));

    pub const fn every(interval: Duration) -> Spacing {
        Spacing { interval, due: Duration::ZERO }
    }

    /// Notes one at `now`, by any clock that does not step. Says how long after that the next must wait.
    pub fn after(&mut self, now: Duration) -> Duration {
        self.due = self.due.clamp(now, now + self.interval * (BURST - 1)) + self.interval;
        self.due.saturating_sub(now + self.interval * (BURST - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_stream_never_waits_and_a_fast_one_keeps_the_interval() {
        let (millis, mut rng) = (Duration::from_millis, fastrand::Rng::with_seed(1));
        let mut spacing = Spacing::every(millis(9));
        for beat in 0..1000 {
            assert_eq!(spacing.after(millis(10 * beat + rng.u64(..10))), Duration::ZERO);
        }
        let end = (0..1000).fold(millis(20_000), |now, _| now + spacing.after(now));
        assert_eq!(end, millis(20_000 + 9 * 997));
    }
}

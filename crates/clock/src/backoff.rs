//! How long to wait before trying again. The caller does the waiting, and brings the randomness.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Pauses that double from the first to the longest.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    seed: Option<u64>,
    repeats: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Backoff {
        Backoff { first, longest, seed: None, repeats: 0 }
    }

    /// Takes up to half off each pause, so that those who failed together do not return together.
    pub fn with_jitter(self, seed: u64) -> Backoff {
        Backoff { seed: Some(seed), ..self }
    }

    /// The pause after a failure that follows `repeats` others.
    pub fn pause(&self, repeats: u32) -> Duration {
        let between =
            |first, longest| ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        let schedule = match self.seed.map(|seed| seed.wrapping_add(repeats.into())) {
            // The library's jitter adds up to as much again.
            Some(seed) => between(self.first / 2, self.longest / 2).with_jitter().with_jitter_seed(seed),
            None => between(self.first, self.longest),
        };
        // After that many doublings, any pause is the longest.
        schedule.with_max_times(repeats.min(100) as usize + 1).build().last().unwrap_or(self.longest)
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.pause(self.repeats);
        self.repeats = self.repeats.saturating_add(1);
        pause
    }

    /// For something that is restarted whenever it ends. A run that outlasts the longest pause begins the series anew.
    pub fn after_run(&mut self, ran_for: Duration) -> Duration {
        self.repeats = if ran_for > self.longest { 0 } else { self.repeats.saturating_add(1) };
        self.pause(self.repeats)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_jitter_takes_at_most_half_off() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let first = Duration::from_millis(rng.u64(1..100_000));
            let longest = first * rng.u32(1..2000);
            let mut plain = Backoff::new(first, longest);
            let mut jittered = plain.with_jitter(seed);
            for repeats in 0..20 {
                let expected = longest.min(first * (1 << repeats));
                assert!(
                    (0.999..1.001).contains(&plain.next_pause().div_duration_f64(expected)),
                    "seed {seed}"
                );
                assert!(
                    (0.499..1.001).contains(&jittered.next_pause().div_duration_f64(expected)),
                    "seed {seed}"
                );
            }
            assert_eq!(plain.pause(u32::MAX), longest);
            assert_eq!(plain.after_run(longest), longest);
            assert_eq!(plain.after_run(longest * 2), first);
        }
    }
}

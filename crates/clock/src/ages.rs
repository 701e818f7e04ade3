//! How old a stream's messages are. The broker's timestamps cannot say, since they are the wall clock's.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::Time;

/// Messages expire in about this many steps.
const STEPS: Time = 64;

/// Places in a stream, each with a time by which all up to there was stored. Oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Ages<Place>(VecDeque<(Time, Place)>);

impl<Place: PartialEq> Ages<Place> {
    /// How often to look at a stream that retains messages for `age`.
    pub fn step(age: Time) -> Time {
        age / STEPS
    }

    /// Notes where the stream ends, if that is due. Says whether it was.
    pub fn note(&mut self, now: Time, age: Time, end: Place) -> bool {
        let is_due = self.0.back().is_none_or(|(time, last)| *last != end && now - time >= Self::step(age));
        if is_due {
            self.0.push_back((now, end));
        }
        is_due
    }

    /// The place up to which all is older than `age`, if that has moved.
    pub fn expire(&mut self, now: Time, age: Time) -> Option<Place> {
        let old = self.0.partition_point(|(time, _)| now - time >= age);
        self.0.drain(..old).next_back().map(|(_, place)| place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_expires_early_or_more_than_a_step_late() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (age, mut ages, mut stored, mut expired) = (rng.i64(1..700), Ages::default(), Vec::new(), 0);
            for now in 0..2000 {
                stored.extend((rng.u64(..=seed) == 0).then_some(now));
                if expired < stored.len() {
                    ages.note(now, age, stored.len());
                }
                expired = ages.expire(now, age).unwrap_or(expired);
                assert!(stored[..expired].last().is_none_or(|time| now - time >= age), "seed {seed}");
                assert!(
                    stored.get(expired).is_none_or(|time| now - time <= age + age / STEPS),
                    "seed {seed}"
                );
                assert!(ages.0.len() as Time <= 2 * STEPS);
            }
        }
    }
}

//! Ticks, as their two ends see them. A partition may run on any node, and does not know what time it is at a source. So
//! it tells the source when its next timer is due, and the source logs a tick when its own clock gets there.

use std::collections::BTreeSet;

use crate::Time;

/// The later ones that do not fit are asked for again.
const MOST_ALARMS: usize = 1024;

/// The times at which a source has been asked to tick.
#[derive(Default)]
pub struct Alarms(BTreeSet<Time>);

impl Alarms {
    pub fn set(&mut self, due: Time) {
        self.0.insert(due);
        if self.0.len() > MOST_ALARMS {
            self.0.pop_last();
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.0.first().copied()
    }

    pub fn ticked(&mut self, time: Time) {
        self.0.retain(|due| *due > time);
    }
}

/// What a partition last asked of one node's sources.
#[derive(Clone, Copy)]
pub struct Asked {
    /// By their clock.
    pub due: Time,
    /// By the asker's.
    at: Time,
}

impl Asked {
    /// What to ask now, if anything, for a timer that is `due` by a clock whose progress has `reached` so far.
    ///
    /// A request may be lost, and so is repeated after `patience`. A timer that events keep putting off needs no new one
    /// until the last has been answered.
    pub fn next(last: Option<Asked>, due: Time, reached: Time, now: Time, patience: Time) -> Option<Asked> {
        match last.filter(|last| reached < last.due && last.due <= due) {
            Some(last) => (now - last.at >= patience).then_some(Asked { at: now, ..last }),
            None => Some(Asked { due, at: now }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_get_their_tick_through_lost_requests_and_few_ticks_are_needless() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (patience, loses, origin) = (20, seed % 2 == 1, rng.i64(..) >> 2);
            let (mut alarms, mut asked, mut reached, mut ticks) = (Alarms::default(), None, 0, 0);
            let (mut due, mut lost_at) = (100, Time::MIN);
            for now in 1..5000 {
                if due > now && rng.u8(..40) == 0 {
                    due = now + 100;
                }
                if let Some(next) = Asked::next(asked, due, reached, origin + now, patience) {
                    asked = Some(next);
                    alarms.set(next.due);
                }
                if loses && rng.u8(..50) == 0 {
                    (alarms, lost_at) = (Alarms::default(), now);
                }
                if alarms.next().is_some_and(|it| it <= now) {
                    alarms.ticked(now);
                    (reached, ticks) = (now, ticks + 1);
                }
                if due <= reached {
                    due = now + 100;
                }
                assert!(now <= due.max(lost_at + patience), "seed {seed}");
            }
            assert!(ticks < 100, "seed {seed}: {ticks}");
        }
    }
}

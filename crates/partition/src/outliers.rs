//! Tells one wrong timestamp from a gap in the data, and both from a sender's clock that has been set.
//!
//! Only what follows can tell. So a time that leaps is a **suspect**, and waits for the key's next events to side
//! with it or with the clock. Times that are set aside are **strays**, and a run of them that keeps the pace of
//! its arrival shows a clock that is steadily wrong, which is then followed.

use garoa_input::Recent;
use serde::{Deserialize, Serialize};

use crate::{Time, is_another_era};

const SECOND: Time = 1000;
const HOUR: Time = 3600 * SECOND;

/// Clocks that are this close agree.
const SKEW: Time = 5 * SECOND;
/// Old data may have gaps of this much with no suspicion.
const GAP: Time = 60 * SECOND;
/// One event alone is never believed to be this far ahead of its arrival.
pub const FAR_AHEAD: Time = HOUR;
/// Nor are two beyond what a wrong time zone explains.
const ZONES: Time = 26 * HOUR;
/// The year 10000.
const END_OF_TIME: Time = 253_402_300_800_000;
/// The most events that wait with a suspect.
const WITNESSES: usize = 8;

/// An event's own time, and when it came.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Dated {
    pub time: Time,
    pub arrival: Time,
    /// The node's calendar then, unless that had not been set.
    pub wall: Option<Time>,
}

/// How a key's clock has been going.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Pace {
    newest: Option<Dated>,
    /// Between the newest and the one before: by their times, and by their arrivals.
    step: Time,
    gap: Time,
    /// The most that its time has been ahead of its arrival, as when nothing held it up.
    lead: Time,
    /// The newest was a suspect that nothing has confirmed.
    is_alone: bool,
    strays: Option<Box<Strays>>,
}

#[derive(Serialize, Deserialize)]
struct Strays {
    first: Dated,
    count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Fits,
    /// It is the first on a clock that has been set.
    Restarts,
    Suspect,
    Late,
    Outlier,
    FarAhead,
}

impl Dated {
    fn is_ahead(self, by: Time) -> bool {
        self.wall.is_some_and(|wall| self.time.saturating_sub(wall) > by) || self.time >= END_OF_TIME
    }

    pub fn is_early(self) -> bool {
        self.is_ahead(SKEW)
    }

    fn is_on_time(self) -> bool {
        self.wall.is_some_and(|wall| wall.abs_diff(self.time) <= SKEW as u64)
    }

    /// As from a sender with no battery clock, which has yet to learn the time.
    fn is_unset(self) -> bool {
        self.wall.is_some() && is_unset(self.time)
    }
}

pub(crate) fn is_unset(time: Time) -> bool {
    !is_another_era(0, time)
}

impl Pace {
    /// For a clock that was stored without one.
    pub fn or_from(&mut self, newest: Dated) {
        if self.newest.is_none() {
            self.follow(newest, Verdict::Fits);
        }
    }

    pub fn recent(&self) -> Option<Recent> {
        self.newest.map(|newest| Recent { time: newest.time, step: self.step })
    }

    /// `floor` is the earliest time that is not late.
    pub fn judge(&mut self, dated: Dated, floor: Time, lateness: Time) -> Verdict {
        let is_suspect = |is| if is { Verdict::Suspect } else { Verdict::Fits };
        let Some(newest) = self.newest else {
            return match dated.is_ahead(ZONES) {
                true => self.stray(dated, Verdict::FarAhead),
                false => is_suspect(dated.is_early() || dated.is_unset()),
            };
        };
        let is_far = is_another_era(newest.time, dated.time);
        if dated.is_on_time() && (is_far || (dated.time < floor && self.is_alone)) {
            return Verdict::Restarts;
        }
        if dated.time < floor {
            return match floor - dated.time {
                _ if is_far => Verdict::Suspect,
                ..=SKEW => Verdict::Late,
                _ => self.stray(dated, Verdict::Late),
            };
        }
        let least = if dated.is_early() { SKEW } else { GAP };
        let usual = self.step.saturating_mul(2).max(least).saturating_add(lateness);
        let leaps = (dated.time - dated.arrival).saturating_sub(self.lead) > usual && !dated.is_on_time();
        match dated.is_ahead(ZONES) && (leaps || dated.time >= END_OF_TIME) {
            true => self.stray(dated, Verdict::FarAhead),
            false => is_suspect(leaps || is_far),
        }
    }

    /// For an event that nothing can be concluded from, such as a dead letter that is taken again.
    pub fn judge_alone(&self, dated: Dated, floor: Time) -> Verdict {
        match dated.time < floor {
            _ if dated.is_ahead(FAR_AHEAD) && !self.is_far_ahead() => Verdict::FarAhead,
            true => Verdict::Late,
            false => Verdict::Fits,
        }
    }

    fn is_far_ahead(&self) -> bool {
        self.newest.is_some_and(|newest| newest.is_ahead(FAR_AHEAD))
    }

    /// How long a suspect waits: until the key's next event is overdue.
    pub fn patience(&self, idle: Time) -> Time {
        self.gap.saturating_mul(2).min(idle).max(SECOND)
    }

    /// What the `witnesses` that have followed a suspect say of it. `None` if more should be waited for.
    pub fn weigh(
        &mut self,
        suspect: Dated,
        witnesses: &[Dated],
        (floor, lateness): (Time, Time),
        is_overdue: bool,
    ) -> Option<Verdict> {
        let agrees = |it: &&Dated| {
            it.time >= suspect.time - lateness
                && !is_another_era(suspect.time, it.time)
                && !it.is_ahead(ZONES)
        };
        let is_behind = suspect.time < floor;
        let is_far = self.newest.is_some_and(|newest| is_another_era(newest.time, suspect.time));
        let is_unlikely = is_far || (suspect.is_ahead(FAR_AHEAD) && !self.is_far_ahead());
        let believed = if is_unlikely { Verdict::Restarts } else { Verdict::Fits };
        if witnesses.iter().any(|it| agrees(&it)) {
            return Some(believed);
        }
        // In old data, one event against another may just as well be late.
        let enough = if is_far || suspect.is_early() || self.newest.is_none() { 1 } else { 2 };
        let refused = if suspect.is_ahead(FAR_AHEAD) { Verdict::FarAhead } else { Verdict::Outlier };
        if witnesses.iter().filter(|it| it.time >= floor && !it.is_ahead(ZONES)).count() >= enough {
            return Some(refused);
        }
        // With nothing to go by, a gap in the past is believed, and so is a first time that is a little ahead.
        let leaps_ahead = self.newest.is_some() && suspect.is_early();
        (is_overdue || witnesses.len() >= WITNESSES).then(|| match is_behind || is_unlikely || leaps_ahead {
            true => self.stray(suspect, refused),
            false => Verdict::Suspect,
        })
    }

    /// Gives `otherwise`, unless the run of strays that this ends keeps pace.
    fn stray(&mut self, dated: Dated, otherwise: Verdict) -> Verdict {
        let anew = Strays { first: dated, count: 0 };
        let run = self.strays.get_or_insert_with(|| Box::new(Strays { ..anew }));
        run.count += 1;
        let (passed, waited) = (dated.time.saturating_sub(run.first.time), dated.arrival - run.first.arrival);
        // Two against a suspect that was let through.
        if self.is_alone && run.count > 1 && otherwise == Verdict::Late && passed >= 0 {
            return Verdict::Restarts;
        }
        if waited < if run.count > 2 { 2 * SECOND } else { 10 * SECOND } {
            return otherwise;
        }
        if passed.abs_diff(waited) <= waited as u64 / 4 && dated.time < END_OF_TIME {
            return Verdict::Restarts;
        }
        **run = Strays { count: 1, ..anew };
        otherwise
    }

    /// Notes an event that is taken.
    pub fn follow(&mut self, dated: Dated, verdict: Verdict) {
        match self.newest.filter(|_| verdict != Verdict::Restarts) {
            Some(newest) if dated.time < newest.time => {}
            Some(newest) => {
                (self.step, self.gap) = (dated.time - newest.time, dated.arrival - newest.arrival);
                self.newest = Some(dated);
            }
            None => (self.newest, self.lead) = (Some(dated), Time::MIN),
        }
        self.lead = self.lead.max(dated.time - dated.arrival);
        (self.is_alone, self.strays) = (verdict == Verdict::Suspect, None);
    }
}

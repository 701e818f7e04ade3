use serde::{Deserialize, Serialize};

use super::{LONGEST_CAUSE, ProblemKind};
use crate::Problem;

/// Long enough for a scraper's alert to fire, and short enough that one bad event needs nobody's hand.
const QUIET_MS: u64 = 5 * 60 * 1000;

/// The latest run of events that an operator or a bridge has set aside. Five minutes with none end a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Asides {
    since: i64,
    latest: i64,
    count: u64,
    reason: String,
    /// Those that have been noted, and have yet to be dated.
    #[serde(skip)]
    undated: u64,
}

impl Asides {
    pub fn note(&mut self, reason: &str) {
        self.undated += 1;
        reason[..reason.floor_char_boundary(LONGEST_CAUSE)].clone_into(&mut self.reason);
    }

    /// Gives the time of those noted since the last call.
    pub fn date(&mut self, time: i64) {
        if self.undated == 0 {
            return;
        }
        if self.count == 0 || time.abs_diff(self.latest) >= QUIET_MS {
            (self.since, self.count) = (time, 0);
        }
        (self.latest, self.count) = (time, self.count + std::mem::take(&mut self.undated));
    }

    /// A reason may quote an event.
    pub fn forget_reason(&mut self) {
        self.reason.clear();
    }

    /// `seen` is when the latest was set aside by this process. For a backlog, that is long after its date.
    pub fn problem(&self, seen: Option<i64>, now: i64) -> Option<Problem> {
        // On either side, for a wall clock that has been set back.
        let is_recent = seen.into_iter().chain([self.latest]).any(|time| now.abs_diff(time) < QUIET_MS);
        (self.count > 0 && is_recent).then(|| {
            Problem::new(ProblemKind::SetAside, cause(self.count, &self.reason))
                .since(self.since)
                .counting(self.count)
        })
    }
}

impl Problem {
    /// For someone who may not read events.
    pub fn without_reason(self) -> Problem {
        if self.is(ProblemKind::SetAside) { Problem { cause: cause(self.count, ""), ..self } } else { self }
    }
}

/// The same cause, for another count.
pub(super) fn recount(text: &str, count: u64) -> String {
    cause(count, text.split_once(": ").map_or("", |(_, reason)| reason))
}

fn cause(count: u64, reason: &str) -> String {
    match (count, reason) {
        (1, "") => "an event was set aside".into(),
        (1, _) => format!("an event was set aside: {reason}"),
        (_, "") => format!("{count} events were set aside"),
        _ => format!("{count} events were set aside; the latest: {reason}"),
    }
}

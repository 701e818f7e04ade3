//! Waits for a version to get somewhere in its logs. Its process answers as soon as it has, so nothing is polled.

use std::time::Duration;

use garoa_partition::Goal;
use garoa_plan::Operator;
use tokio::time::{Instant, sleep_until};

use crate::control::ANSWER_WITHIN;
use crate::{Bus, Tally};

/// How long a process keeps a question open. A copy that gets within this time to where another was is level with it.
pub const LEVEL_WITHIN: Duration = Duration::from_millis(200);

pub struct Progress<'a> {
    pub bus: &'a Bus,
    pub pipeline: &'a str,
    pub operator: &'a Operator,
}

impl Progress<'_> {
    /// Returns once the version that it inherits its logs from could stop with no pause to speak of, or does not
    /// answer. Call it after the markers are appended, and with a time limit: it waits for ever for an heir that is down.
    pub async fn until_caught_up_with(&self, old: &Operator) {
        while let Some(Tally { positions, .. }) = self.bus.control(self.pipeline).tally(old).await {
            if self.ask(&Goal::CaughtUp((0..).zip(positions).collect())).await.is_some_and(|it| !it.is_short)
            {
                return;
            }
        }
    }

    /// False if it gives up, because the version has read nothing for as long as its `patience`.
    pub async fn until(&self, goal: &Goal, patience: Duration) -> bool {
        let (mut positions, mut advanced) = (Vec::new(), Instant::now());
        while advanced.elapsed() < patience {
            match self.ask(goal).await {
                Some(tally) if !tally.is_short => return true,
                Some(it) if it.positions != positions => {
                    (positions, advanced) = (it.positions, Instant::now())
                }
                _ => {}
            }
        }
        false
    }

    async fn ask(&self, goal: &Goal) -> Option<Tally> {
        let (asked, terms) = (Instant::now(), (goal, LEVEL_WITHIN + ANSWER_WITHIN));
        let parts = self.bus.control(self.pipeline).ask_all(self.operator, "tally", terms).await;
        // The broker says at once that there is no process.
        if parts.is_none() {
            sleep_until(asked + LEVEL_WITHIN / 10).await;
        }
        parts.map(Tally::join)
    }
}

//! The problems that are part of a partition's state, so that no restart or move loses one, or brings one back.

use garoa_proto::{Asides, Problem};

use super::Partition;
use crate::Time;
use crate::losses::Losses;

impl Partition {
    /// What is lost, and has not been acknowledged.
    pub fn losses(&self) -> Vec<Problem> {
        self.state.losses.problems()
    }

    /// For a source.
    pub fn missing_fields(&self) -> Option<Problem> {
        self.state.arrivals.absences.problem()
    }

    pub(crate) fn asides(&self) -> &Asides {
        &self.state.outbox.asides
    }

    /// Gives what an entry has brought about the entry's time.
    pub(super) fn date_problems(&mut self, time: Time) {
        self.state.losses.date(time);
        self.state.outbox.asides.date(time);
    }

    pub(super) fn acknowledge(&mut self) {
        (self.state.losses, self.state.outbox.asides) = (Losses::default(), Asides::default());
        self.state.arrivals.absences.acknowledge();
    }
}

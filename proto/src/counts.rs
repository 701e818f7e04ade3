use std::iter::Sum;

use crate::{Counts, Problem, ProblemKind};

impl Sum for Counts {
    fn sum<I: Iterator<Item = Counts>>(parts: I) -> Counts {
        parts.fold(Counts::default(), |a, b| Counts {
            received: a.received + b.received,
            processed: a.processed + b.processed,
            set_aside: a.set_aside + b.set_aside,
            waiting: a.waiting + b.waiting,
            emitted: a.emitted + b.emitted,
            repeated: a.repeated + b.repeated,
            ignored_fields: a.ignored_fields + b.ignored_fields,
            storage_losses: a.storage_losses + b.storage_losses,
            times_in_seconds: a.times_in_seconds + b.times_in_seconds,
            overruns: a.overruns + b.overruns,
            given_up: a.given_up + b.given_up,
            overtaken: a.overtaken + b.overtaken,
            far_overtaken: a.far_overtaken + b.far_overtaken,
        })
    }
}

impl Counts {
    /// What an operator with these counts should be looked at for.
    pub fn warnings(&self) -> Vec<Problem> {
        let count = self.times_in_seconds;
        let cause = format!("{count} events have times that look like seconds, and are read as milliseconds");
        Vec::from_iter((count > 0).then(|| Problem::new(ProblemKind::TimeUnit, cause).counting(count)))
    }
}

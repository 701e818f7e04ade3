use std::collections::BTreeMap;

use super::ProblemId;
use crate::Problem;

/// Dates the problems whose finders cannot say when they began, by the first look that saw them.
#[derive(Clone, Default)]
pub struct Onsets(BTreeMap<ProblemId, i64>);

impl Onsets {
    /// `problems` are all that this look has found. The others have ended.
    pub fn date(&mut self, mut problems: Vec<Problem>, now: i64) -> Vec<Problem> {
        for problem in problems.iter_mut().filter(|it| it.since == 0) {
            problem.since = self.0.get(&problem.id()).map_or(now, |since| now.min(*since));
        }
        self.0 = problems.iter().map(|it| (it.id(), it.since)).collect();
        problems
    }
}

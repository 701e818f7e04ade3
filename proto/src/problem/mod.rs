//! Making and listing [`Problem`]s.
//!
//! Whoever finds one gives its kind, its cause and, if it knows, since when. Those who pass it on add what it concerns.
//!
//! ```text
//! Problem::new(ProblemKind::NotReading, "it is not reading its log").since(stored_at)    // the finder
//!     .by("fever", 2).of("ward").at("bed7")                                              // the manager
//! ```

mod asides;
mod kind;
mod onsets;

pub use asides::Asides;
pub use kind::ProblemKind;
pub use onsets::Onsets;

use garoa_names::VersionNo;

use crate::{NodeStatus, PipelineStatus, Problem};

/// A problem's kind, node, pipeline, operator, version and part, which stay the same for as long as it lasts.
pub type ProblemId = (String, String, String, String, u32, String);

/// A cause may quote an event, or another program's error.
const LONGEST_CAUSE: usize = 1000;

impl Problem {
    pub fn new(kind: ProblemKind, cause: impl Into<String>) -> Problem {
        let mut cause = cause.into();
        cause.truncate(cause.floor_char_boundary(LONGEST_CAUSE));
        Problem {
            kind: kind.name().into(),
            cause,
            count: 1,
            remedy: kind.remedy().into(),
            ..Problem::default()
        }
    }

    pub fn since(self, since: i64) -> Problem {
        Problem { since, ..self }
    }

    pub fn counting(self, count: u64) -> Problem {
        Problem { count, ..self }
    }

    pub fn about(self, part: impl ToString) -> Problem {
        Problem { part: part.to_string(), ..self }
    }

    pub fn by(self, operator: &str, version: VersionNo) -> Problem {
        Problem { operator: operator.into(), version: version.0, ..self }
    }

    pub fn of(self, pipeline: &str) -> Problem {
        Problem { pipeline: pipeline.into(), remedy: self.remedy.replace("{pipeline}", pipeline), ..self }
    }

    pub fn at(self, node: &str) -> Problem {
        Problem { node: node.into(), remedy: self.remedy.replace("{node}", node), ..self }
    }

    /// For a failure that may have happened before: it then counts on, and keeps its beginning.
    pub fn after(self, earlier: Option<&Problem>) -> Problem {
        match earlier {
            Some(earlier) => Problem { since: earlier.since, count: earlier.count + self.count, ..self },
            None => self,
        }
    }

    /// Makes one of those that several partitions of an operator report.
    pub fn merge(problems: impl IntoIterator<Item = Problem>) -> Vec<Problem> {
        let mut merged = Vec::<Problem>::new();
        for problem in problems {
            let Some(same) = merged.iter_mut().find(|it| it.id() == problem.id()) else {
                merged.push(problem);
                continue;
            };
            let (since, count) = (same.since.min(problem.since), same.count + problem.count);
            if problem.is(ProblemKind::SetAside) {
                let newer = if problem.since > same.since { &problem } else { &*same };
                same.cause = asides::recount(&newer.cause, count);
            } else if problem.is(ProblemKind::Lost) && !same.cause.contains(&problem.cause) {
                same.cause = format!("{}; {}", same.cause, problem.cause);
            }
            (same.since, same.count) = (since, count);
        }
        merged
    }

    pub fn is(&self, kind: ProblemKind) -> bool {
        self.kind == kind.name()
    }

    /// Whether it tells of what has happened, and so ends with `garoa acknowledge`.
    pub fn can_be_acknowledged(&self) -> bool {
        [ProblemKind::Lost, ProblemKind::SetAside, ProblemKind::MissingField]
            .into_iter()
            .any(|it| self.is(it))
    }

    pub fn id(&self) -> ProblemId {
        let Problem { kind, node, pipeline, operator, version, part, .. } = self.clone();
        (kind, node, pipeline, operator, version, part)
    }

    /// One line, as a pipeline's status at the node `here` has it.
    pub fn text(&self, here: &str) -> String {
        let Problem { node, operator, version, cause, .. } = self;
        let is_named = node == here || cause.split(' ').next() == Some(node) && operator.is_empty();
        let node = if is_named { String::new() } else { format!("{node}: ") };
        match (operator.is_empty(), version) {
            (true, _) => format!("{node}{cause}"),
            (false, 0) => format!("{node}{operator}: {cause}"),
            (false, _) => format!("{node}{operator}@{version}: {cause}"),
        }
    }
}

impl PipelineStatus {
    /// Lists them both as records and as text, for the node `here`.
    pub fn add_problems(&mut self, here: &str, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            self.problems.push(problem.text(here));
            self.problem_records.push(problem);
        }
    }

    pub fn take_problems(&mut self) -> Vec<Problem> {
        take_records(&mut self.problem_records, &mut self.problems, &self.name)
    }
}

impl NodeStatus {
    /// Lists them both as records and as text, as this node's.
    pub fn add_problems(&mut self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            self.problems.push(problem.cause.clone());
            self.problem_records.push(problem.at(&self.name));
        }
    }

    pub fn take_problems(&mut self) -> Vec<Problem> {
        take_records(&mut self.problem_records, &mut self.problems, "")
    }
}

/// A node that runs 0.1.0 gives only text.
fn take_records(records: &mut Vec<Problem>, texts: &mut Vec<String>, pipeline: &str) -> Vec<Problem> {
    let bare = texts.drain(..).enumerate().skip(records.len());
    records.extend(
        bare.map(|(index, text)| Problem::new(ProblemKind::Other, text).of(pipeline).about(index + 1)),
    );
    std::mem::take(records)
}

//! Tells a node that is stuck from one that only waits for another.
//!
//! A dead link fills the offline buffer, and then each log before it, so the same symptoms show as behind a stuck
//! operator. Those count only where nothing else explains them.

use garoa_proto::ProblemKind::{
    Crashing, DiskFull, LinkDown, LinkStalled, MarkerOverdue, NotReading, NotStoring, OutputRefused, Silent,
};
use garoa_proto::{Mode, PipelineStatus, Problem};

use crate::Sample;

/// A process that starts, or is busy, is silent for a moment.
const BRIEF_MS: i64 = 5000;

/// The problems that keep a node from working, from a sample of that node alone.
pub fn stuck(sample: &Sample) -> Vec<Problem> {
    let is_lasting = |it: &Problem| it.is(Silent) && sample.time - it.since >= BRIEF_MS;
    // A replicated cloud goes on without the member that answers.
    let own = sample.nodes.iter().filter(|it| it.name == sample.status.node);
    let mut stuck =
        Vec::from_iter(own.flat_map(|it| &it.problem_records).filter(|it| it.is(DiskFull) || is_lasting(it)));

    let is_held = sample.nodes.iter().any(|it| matches!(it.mode(), Some(Mode::Stopped | Mode::Throttled)));
    for pipeline in &sample.status.pipelines {
        let problems = &pipeline.problem_records;
        let waits = |it: &Problem| it.is(LinkDown) || it.is(LinkStalled) || it.is(MarkerOverdue);
        let is_explained = is_held
            || problems.iter().any(|it| waits(it) || it.is(Silent) && !runs_here(sample, pipeline, it));
        stuck.extend(problems.iter().filter(|it| {
            let is_backed_up = it.is(NotReading) || it.is(OutputRefused) || it.is(Crashing);
            it.is(NotStoring)
                || is_lasting(it) && runs_here(sample, pipeline, it)
                || is_backed_up && !is_explained
        }));
    }
    stuck.into_iter().cloned().collect()
}

/// Whether the process that a problem concerns is this node's to run. A policy can stop it, or move it away.
fn runs_here(sample: &Sample, pipeline: &PipelineStatus, problem: &Problem) -> bool {
    let mut placements = sample.nodes.iter().flat_map(|it| &it.placements);
    let is_away = placements.any(|it| {
        (&it.pipeline, &it.operator, &it.home) == (&pipeline.name, &problem.operator, &problem.node)
            && it.host != it.home
    });
    // The gateway, which is no operator, is among the node's own problems.
    !is_away && !problem.operator.is_empty()
}

#[cfg(test)]
mod tests {
    use garoa_proto::ProblemKind::{self, *};
    use garoa_proto::{NodeStatus, Placement, StatusReport};

    use super::*;

    /// The kinds that make a device stuck, if its rule has had these problems for ten seconds.
    fn verdict(kinds: &[ProblemKind], mode: &str, host: &str) -> Vec<String> {
        let mut pipeline = PipelineStatus { name: "p".into(), ..PipelineStatus::default() };
        pipeline.add_problems(
            "bed",
            kinds
                .iter()
                .map(|it| Problem::new(*it, "").by("rule", garoa_plan::VersionNo(1)).at("bed").since(1)),
        );
        let (name, operator) = (String::from("bed"), "rule".into());
        let placement = Placement {
            pipeline: "p".into(),
            operator,
            home: name.clone(),
            host: host.into(),
            response: None,
        };
        let status =
            StatusReport { pipelines: vec![pipeline], node: name.clone(), ..StatusReport::default() };
        let node =
            NodeStatus { name, mode: mode.into(), placements: vec![placement], ..NodeStatus::default() };
        stuck(&Sample { time: 10_000, status, nodes: vec![node] }).into_iter().map(|it| it.kind).collect()
    }

    #[test]
    fn symptoms_count_unless_a_link_a_host_or_a_policy_explains_them() {
        assert_eq!(verdict(&[NotReading, LogFull, SetAside], "normal", "bed"), ["not_reading"]);
        assert_eq!(verdict(&[Silent, NotStoring, LinkDown], "normal", "bed"), ["silent", "not_storing"]);
        for (kinds, mode, host) in [
            (&[NotReading, OutputRefused, LogFull, LinkStalled][..], "normal", "bed"),
            (&[NotReading, Silent], "stopped", ""),
            (&[OutputRefused, Silent], "normal", "fog"),
            (&[BridgeFailing, SetAside, Lost, PollFailing], "normal", "bed"),
        ] {
            assert_eq!(verdict(kinds, mode, host), [""; 0], "{kinds:?}");
        }
    }
}

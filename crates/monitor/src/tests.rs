use garoa_proto::{Counts, NodeStatus, OperatorStatus, PipelineStatus, Placement, Span, StatusReport};

use crate::{Meter, Operator, Sample};

/// A version of the source `s`, with a backlog of 5.
fn version(node: &str, version: u32, lineage: u32, received: u64) -> OperatorStatus {
    OperatorStatus {
        name: "s".into(),
        kind: "source".into(),
        node: node.into(),
        version,
        lineage,
        backlog: 5,
        counts: Some(Counts { received, ..Counts::default() }),
        ..OperatorStatus::default()
    }
}

fn sample(seconds: i64, operators: impl Into<Vec<OperatorStatus>>) -> Sample {
    let pipeline = PipelineStatus { name: "p".into(), operators: operators.into(), ..Default::default() };
    let status = StatusReport { pipelines: vec![pipeline], ..StatusReport::default() };
    Sample { time: seconds * 1000, status, nodes: Vec::new() }
}

fn only_operator(sample: &Sample) -> Operator {
    Meter::default().read(sample).pipelines.remove(0).operators.remove(0)
}

/// The rate into the pipeline at each sample.
fn rates<const N: usize>(samples: [Sample; N]) -> [Option<f64>; N] {
    let mut meter = Meter::default();
    samples.map(|sample| meter.read(&sample).pipelines[0].rates.map(|it| it.received))
}

#[test]
fn a_rate_needs_two_samples_that_are_close_and_is_never_negative() {
    let at = |seconds, received| sample(seconds, [version("cloud", 1, 1, received)]);
    assert_eq!(
        rates([at(0, 100), at(2, 300), at(2, 300), at(3, 50), at(1000, 900)]),
        [None, Some(100.0), None, Some(0.0), None]
    );
}

#[test]
fn a_node_that_comes_back_does_not_bring_its_whole_count_as_a_rate() {
    let before = sample(0, [version("a", 1, 1, 0)]);
    let back = sample(1, [version("a", 1, 1, 10), version("b", 1, 1, 9000)]);
    let both = sample(2, [version("a", 1, 1, 20), version("b", 1, 1, 9005)]);
    assert_eq!(rates([before, back, both]), [None, Some(10.0), Some(15.0)]);
}

#[test]
fn versions_that_share_a_log_count_once_and_others_add_up() {
    let upgrading = sample(1, [version("cloud", 1, 1, 110), version("cloud", 2, 1, 110)]);
    let Operator { versions, counts, backlog, .. } = only_operator(&upgrading);
    assert_eq!((versions, counts.received, backlog), ([1, 2].into(), 110, 5));
    assert_eq!(rates([sample(0, [version("cloud", 1, 1, 100)]), upgrading]), [None, Some(10.0)]);

    let unrelated = only_operator(&sample(0, [version("cloud", 1, 1, 110), version("cloud", 2, 2, 7)]));
    assert_eq!((unrelated.counts.received, unrelated.backlog), (117, 10));
}

#[test]
fn an_heir_that_has_not_started_is_not_silence() {
    let starting = OperatorStatus { counts: None, ..version("cloud", 2, 1, 0) };
    assert!(only_operator(&sample(0, [starting.clone()])).is_silent);
    assert!(!only_operator(&sample(0, [starting, version("cloud", 1, 1, 3)])).is_silent);
}

#[test]
fn work_is_offloaded_from_a_device_but_not_among_the_clouds_members() {
    let on = |node, host: &str| {
        let member = NodeStatus { name: "cloud-1".into(), layer: "cloud".into(), ..NodeStatus::default() };
        let version = OperatorStatus { host: host.into(), ..version(node, 1, 1, 0) };
        let found = only_operator(&Sample { nodes: vec![member], ..sample(0, [version]) });
        [found.hosts, found.offloaded_to].map(|names| Vec::from_iter(names).join(" "))
    };
    assert_eq!(on("taxi", ""), ["taxi", ""]);
    assert_eq!(on("taxi", "east"), ["east", "east"]);
    assert_eq!(on("cloud-1", "cloud-2,cloud-3"), ["cloud-2 cloud-3", ""]);
}

#[test]
fn the_response_time_is_that_of_the_worst_node() {
    let node = |pipeline: &str, mean| {
        let response = Some(Span { mean, max: mean });
        let placement =
            Placement { pipeline: pipeline.into(), operator: "s".into(), response, ..Placement::default() };
        NodeStatus { placements: vec![placement], ..NodeStatus::default() }
    };
    let nodes = vec![node("p", 3.0), node("p", 80.0), node("other", 900.0)];
    let found = only_operator(&Sample { nodes, ..sample(0, [version("a", 1, 1, 0)]) });
    assert_eq!(found.response.map(|it| it.mean), Some(80.0));
}

#[test]
fn events_set_aside_are_a_problem_until_five_minutes_pass_with_none() {
    const MINUTE: i64 = 60_000;
    let mut asides = garoa_proto::Asides::default();
    let mut set_aside_at = |minute: i64, reason| {
        asides.note(reason);
        asides.date(minute * MINUTE);
        asides.clone()
    };
    set_aside_at(1, "first");
    let run = set_aside_at(5, "second");
    let problem = run.problem(None, 10 * MINUTE - 1).unwrap();
    assert_eq!((problem.since, &*problem.cause), (MINUTE, "2 events were set aside; the latest: second"));
    assert_eq!(run.problem(None, 10 * MINUTE), None);
    assert_eq!(run.problem(Some(60 * MINUTE), 61 * MINUTE), Some(problem.clone()), "a backlog, read late");

    let next = set_aside_at(10, "third: odd").problem(None, 10 * MINUTE).unwrap();
    assert_eq!((next.since, next.count), (10 * MINUTE, 1));
    let [both] = &garoa_proto::Problem::merge([problem, next])[..] else { panic!("they are one") };
    assert_eq!((both.since, &*both.cause), (MINUTE, "3 events were set aside; the latest: third: odd"));
}

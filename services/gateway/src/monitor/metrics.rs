//! A sample in Prometheus's text format. What is unknown is left out, rather than given as 0.

use std::collections::BTreeMap;

use garoa_monitor::{Sample, lineages};
use garoa_plan::Phase;
use garoa_proto::{Mode, NodeStatus, PipelineStatus, Problem};
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

type Labels<'a> = [(&'static str, &'a str)];

/// By name.
#[derive(Default)]
struct Families(BTreeMap<&'static str, MetricFamily>);

pub fn write(sample: &Sample) -> prometheus::Result<String> {
    let mut families = Families::default();
    for pipeline in &sample.status.pipelines {
        families.pipeline(pipeline);
        families.operators(pipeline);
    }
    sample.nodes.iter().for_each(|node| families.node(node));
    sample.problems().for_each(|problem| families.problem(problem));
    TextEncoder::new().encode_to_string(&Vec::from_iter(families.0.into_values()))
}

fn flag(holds: bool) -> f64 {
    u8::from(holds).into()
}

impl Families {
    /// A name that ends in `_total` is a counter's.
    fn add(&mut self, labels: &Labels, name: &'static str, help: &str, value: impl Into<Option<f64>>) {
        let Some(value) = value.into() else { return };
        let label = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(label).collect());
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("garoa_{name}"));
            family.set_help(help.into());
            family
        });
        if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            family.set_field_type(MetricType::COUNTER);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            family.set_field_type(MetricType::GAUGE);
        }
        family.mut_metric().push(metric);
    }

    fn pipeline(&mut self, pipeline: &PipelineStatus) {
        let labels = [("pipeline", &*pipeline.name)];
        let late = pipeline.backlogs.values().sum::<u64>() as f64;
        for (name, help, value) in [
            ("pipeline_release", "The number of its newest release.", pipeline.release.into()),
            (
                "pipeline_changing",
                "1 while it is deployed, upgraded or removed.",
                flag(pipeline.phase() != Some(Phase::Running)),
            ),
            ("pipeline_problems", "The problems that `garoa status` lists.", pipeline.problems.len() as f64),
            (
                "pipeline_holders",
                "Nodes that are pinned or hold an old release.",
                pipeline.holders.len() as f64,
            ),
            ("pipeline_late_batches", "Batches that wait for `garoa replay`.", late),
        ] {
            self.add(&labels, name, help, value);
        }
    }

    fn operators(&mut self, pipeline: &PipelineStatus) {
        for (lineage, operator) in lineages(pipeline) {
            let lineage = lineage.to_string();
            let labels = [
                ("pipeline", &*pipeline.name),
                ("operator", &operator.name),
                ("kind", &operator.kind),
                ("node", &operator.node),
                ("lineage", &lineage),
            ];
            let counts = operator.counts;
            let is_here = counts.is_some() && operator.pid != 0;
            for (name, help, value) in [
                ("events_received_total", "Processed, set aside or waiting.", counts.map(|it| it.received)),
                ("events_processed_total", "Events that have taken effect.", counts.map(|it| it.processed)),
                ("events_set_aside_total", "Events that became dead letters.", counts.map(|it| it.set_aside)),
                ("events_waiting", "Events that were read and are held back.", counts.map(|it| it.waiting)),
                ("events_emitted_total", "Events that it has sent on.", counts.map(|it| it.emitted)),
                ("events_repeated_total", "Copies that it has dropped.", counts.map(|it| it.repeated)),
                ("operator_up", "1 if its process answers.", Some(counts.is_some().into())),
                ("operator_version", "Its newest version that answers.", Some(operator.version.into())),
                ("operator_backlog_messages", "Its lag: what its logs hold unread.", Some(operator.backlog)),
                ("operator_expired_messages_total", "What retention has removed.", Some(operator.expired)),
                (
                    "operator_storage_losses_total",
                    "Logs that lost records.",
                    counts.map(|it| it.storage_losses),
                ),
                ("operator_restarts_total", "Restarts of its process.", Some(operator.restarts.into())),
                (
                    "operator_memory_bytes",
                    "Of its process, at home.",
                    is_here.then_some(operator.memory_bytes),
                ),
            ] {
                self.add(&labels, name, help, value.map(|value| value as f64));
            }
        }
    }

    /// Its cause is no label, since that changes while it lasts, and may quote an event.
    fn problem(&mut self, problem: &Problem) {
        let version = if problem.version == 0 { String::new() } else { problem.version.to_string() };
        let labels = [
            ("kind", &*problem.kind),
            ("node", &problem.node),
            ("pipeline", &problem.pipeline),
            ("operator", &problem.operator),
            ("version", &version),
            ("part", &problem.part),
        ];
        let since = (problem.since != 0).then(|| problem.since as f64 / 1000.0);
        self.add(&labels, "problem_since_seconds", "When it began, since 1970.", since);
        self.add(
            &labels,
            "problem_occurrences",
            "The events or attempts that it stands for.",
            problem.count as f64,
        );
    }

    fn node(&mut self, node: &NodeStatus) {
        let labels = [("node", &*node.name), ("layer", &node.layer)];
        self.add(&labels, "node_present", "1 if it answers.", flag(node.is_present));
        if !node.is_present {
            return;
        }
        let context = node.context.as_ref();
        let is_restrained = matches!(node.mode(), Some(Mode::Throttled | Mode::Stopped));
        for (name, help, value) in [
            ("node_problems", "The problems that `garoa nodes` lists.", Some(node.problems.len() as f64)),
            ("node_restrained", "1 while a policy throttles or stops it.", Some(flag(is_restrained))),
            ("node_drained", "1 while it is drained.", Some(flag(node.mode() == Some(Mode::Drained)))),
            ("node_cpu_ratio", "The share of its cores in use.", context.map(|it| it.cpu)),
            ("node_memory_bytes", "Its memory in use.", context.map(|it| it.memory_bytes as f64)),
            ("node_battery_ratio", "Its battery's charge.", context.and_then(|it| it.battery)),
        ] {
            self.add(&labels, name, help, value);
        }
        // A guest is listed by its home as well.
        for rule in node.placements.iter().filter(|it| it.home == node.name) {
            let labels = [("pipeline", &*rule.pipeline), ("operator", &rule.operator), ("node", &node.name)];
            let (mean, max) = rule.response.map(|it| (it.mean / 1000.0, it.max / 1000.0)).unzip();
            let is_away = !rule.host.is_empty() && rule.host != rule.home;
            for (name, help, value) in [
                (
                    "rule_response_mean_seconds",
                    "From publication until dealt with, in the last sample.",
                    mean,
                ),
                ("rule_response_max_seconds", "The longest of those times.", max),
                ("rule_offloaded", "1 while another node runs it.", Some(flag(is_away))),
            ] {
                self.add(&labels, name, help, value);
            }
        }
    }
}

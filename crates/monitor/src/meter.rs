use std::collections::BTreeMap;
use std::ops::Add;

use garoa_plan::Kind;
use garoa_proto::{Counts, OperatorStatus, PipelineStatus, Span};

use crate::{Operator, Overview, Pipeline, Rates, Sample, lineages};

/// In milliseconds. A mean over any longer would pass for the present.
const LONGEST_PERIOD: i64 = 90_000;

/// The pipeline, the node, the operator and its lineage.
type Key = (String, String, String, u32);

/// Remembers the counts of the last sample, and nothing else.
#[derive(Default)]
pub struct Meter {
    time: i64,
    counts: BTreeMap<Key, Counts>,
}

impl Meter {
    pub fn read(&mut self, sample: &Sample) -> Overview {
        let before = std::mem::replace(self, Meter { time: sample.time, counts: BTreeMap::new() });
        let describe = |status: &PipelineStatus| {
            let mut operators = operators(sample, status);
            for (lineage, version) in lineages(status) {
                let Some(operator) = operators.iter_mut().find(|it| it.name == version.name) else {
                    continue;
                };
                operator.backlog += version.backlog;
                operator.memory_bytes += version.memory_bytes;
                operator.restarts += u64::from(version.restarts);
                operator.is_silent |= version.counts.is_none();
                let Some(counts) = version.counts else { continue };
                operator.counts = [operator.counts, counts].into_iter().sum();
                let key = (status.name.clone(), version.node.clone(), version.name.clone(), lineage);
                let rates = before.rates(&key, counts, sample.time);
                operator.rates = operator.rates.into_iter().chain(rates).reduce(Rates::add);
                self.counts.insert(key, counts);
            }
            pipeline(status, operators)
        };
        Overview {
            time: sample.time,
            node: sample.status.node.clone(),
            pipelines: sample.status.pipelines.iter().map(describe).collect(),
            nodes: sample.nodes.clone(),
        }
    }

    fn rates(&self, key: &Key, counts: Counts, now: i64) -> Option<Rates> {
        let period = now - self.time;
        let before = self.counts.get(key).filter(|_| (1..=LONGEST_PERIOD).contains(&period))?;
        // Counts fall back to the checkpoint when a process restarts.
        let rate = |now: u64, before| now.saturating_sub(before) as f64 * 1000.0 / period as f64;
        Some(Rates {
            received: rate(counts.received, before.received),
            emitted: rate(counts.emitted, before.emitted),
            set_aside: rate(counts.set_aside, before.set_aside),
        })
    }
}

/// In the manager's order, with all that needs no adding up.
fn operators(sample: &Sample, status: &PipelineStatus) -> Vec<Operator> {
    let mut operators = Vec::<Operator>::new();
    for OperatorStatus { name, kind, version, node, host, .. } in &status.operators {
        let place = operators.iter().position(|it| it.name == *name).unwrap_or_else(|| {
            let placements = sample.nodes.iter().flat_map(|node| &node.placements);
            let own = placements.filter(|it| it.pipeline == status.name && it.operator == *name);
            let response = Span::worst(own.map(|it| it.response));
            operators.push(Operator {
                name: name.clone(),
                kind: kind.clone(),
                response,
                ..Operator::default()
            });
            operators.len() - 1
        });
        let operator = &mut operators[place];
        operator.versions.insert(*version);
        let hosts = || host.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned);
        operator.hosts.extend(hosts().chain(host.is_empty().then(|| node.clone())));
        // The cloud's members share its work as a matter of course.
        operator.offloaded_to.extend(hosts().filter(|_| !sample.is_cloud(node)));
    }
    operators
}

fn pipeline(status: &PipelineStatus, operators: Vec<Operator>) -> Pipeline {
    let share = |operator: &Operator| {
        let Rates { received, set_aside, .. } = operator.rates?;
        let if_kind = |kind| if operator.kind.parse() == Ok(kind) { received } else { 0.0 };
        Some(Rates { received: if_kind(Kind::Source), emitted: if_kind(Kind::Sink), set_aside })
    };
    Pipeline {
        name: status.name.clone(),
        release: status.release,
        phase: status.phase.clone(),
        rates: operators.iter().filter_map(share).reduce(Rates::add),
        response: Span::worst(operators.iter().map(|it| it.response)),
        backlog: operators.iter().map(|it| it.backlog).sum(),
        holders: status.holders.clone(),
        problems: status.problems.clone(),
        problem_records: status.problem_records.clone(),
        operators,
    }
}

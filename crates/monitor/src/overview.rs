use std::collections::{BTreeMap, BTreeSet};
use std::ops::Add;

use garoa_proto::{Counts, Hold, NodeStatus, Problem, Span};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    /// Milliseconds since 1970.
    pub time: i64,
    /// The node that answered.
    pub node: String,
    pub pipelines: Vec<Pipeline>,
    pub nodes: Vec<NodeStatus>,
}

impl Overview {
    /// For someone who may not read events, which the reason for a dead letter can quote.
    pub fn without_reasons(mut self) -> Overview {
        for pipeline in &mut self.pipelines {
            pipeline.problem_records =
                pipeline.problem_records.drain(..).map(Problem::without_reason).collect();
            pipeline.problems = pipeline.problem_records.iter().map(|it| it.text(&self.node)).collect();
        }
        self
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Pipeline {
    pub name: String,
    pub release: u32,
    pub phase: String,
    /// Into its sources, into its sinks, and set aside anywhere.
    pub rates: Option<Rates>,
    /// That of its slowest rule.
    pub response: Option<Span>,
    pub backlog: u64,
    pub operators: Vec<Operator>,
    pub holders: BTreeMap<String, Hold>,
    /// A line of text for each record.
    pub problems: Vec<String>,
    pub problem_records: Vec<Problem>,
}

/// Summed over its live versions, and over the nodes that have it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Operator {
    pub name: String,
    pub kind: String,
    pub versions: BTreeSet<u32>,
    /// Of those that answer.
    pub counts: Counts,
    /// Whether one does not.
    pub is_silent: bool,
    pub rates: Option<Rates>,
    /// Unread messages in its logs.
    pub backlog: u64,
    /// On the node where it is worst. Only rules have one, and only while events come.
    pub response: Option<Span>,
    pub restarts: u64,
    pub memory_bytes: u64,
    /// The nodes that run it.
    pub hosts: BTreeSet<String>,
    /// Those of them that do so for another node.
    pub offloaded_to: BTreeSet<String>,
}

/// In events a second. They are unknown until there are two samples to compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rates {
    pub received: f64,
    pub emitted: f64,
    pub set_aside: f64,
}

impl Add for Rates {
    type Output = Rates;

    fn add(self, other: Rates) -> Rates {
        Rates {
            received: self.received + other.received,
            emitted: self.emitted + other.emitted,
            set_aside: self.set_aside + other.set_aside,
        }
    }
}

//! A release: a checked pipeline whose versions are numbered. It never changes once stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use garoa_event::Schema;
use serde::{Deserialize, Serialize};

use crate::{PipelineText, subject};

/// The operator that writes a pipeline's dead letters. Users' names start with a letter.
pub const DEAD_LETTERS: &str = "_dead";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub pipeline: String,
    pub number: u32,
    pub paths: Paths,
    /// Each comes after all that it reads from.
    pub operators: Vec<Operator>,
    /// The highest version that each name has had, so that a name that returns counts on.
    pub(crate) last_versions: BTreeMap<String, u32>,
    pub(crate) text: PipelineText,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Paths {
    /// A path lists every version passed.
    #[default]
    Static,
    /// A path lists only the versions that something further down depends on.
    Dynamic,
}

/// One version of a source, a rule or a sink, as a release wires it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    pub name: String,
    pub version: u32,
    /// The release that introduced this version.
    pub since: u32,
    /// The version whose logs and state this one carries on, and that version's first release.
    pub lineage: u32,
    pub lineage_since: u32,
    pub partitions: u32,
    pub from: BTreeSet<String>,
    pub depends_on: BTreeSet<String>,
    /// The sources whose tuples can reach it.
    pub origins: BTreeSet<String>,
    pub output: Schema,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Source(Source),
    Rule(Rule),
    Sink(Retain),
    DeadLetters(Retain),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The field that is filled from the subject.
    pub sender: Option<String>,
    /// The field that holds an event's time. Without one, its time is its arrival.
    pub time: Option<String>,
    pub lateness: Duration,
    /// With `time`: the field whose values each have a clock of their own.
    pub clock_key: Option<String>,
    pub retain: Retain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub epl: String,
    pub key: Option<String>,
    /// What the rule is compiled against. A stateful version keeps the schemas that it began with,
    /// since its windows hold rows of that shape.
    pub inputs: Vec<(String, Schema)>,
    pub stateful: bool,
    pub has_timers: bool,
    pub(crate) says_reset: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retain {
    pub age: Duration,
    pub bytes: u64,
}

/// One subject mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub from: String,
    pub to: String,
}

impl Release {
    pub fn operator(&self, name: &str) -> Option<&Operator> {
        self.operators.iter().find(|operator| operator.name == name)
    }

    /// The version here that has the same logs and state as `operator` of another release.
    pub fn heir(&self, operator: &Operator) -> Option<&Operator> {
        self.operator(&operator.name).filter(|own| own.lineage == operator.lineage)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Operator> {
        self.operators.iter().filter(|operator| operator.source().is_some())
    }

    /// The operators that read from `name`.
    pub fn readers<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Operator> {
        self.operators.iter().filter(move |operator| operator.from.contains(name))
    }

    /// Everything that `name`'s tuples can reach.
    pub fn downstream(&self, name: &str) -> Vec<&Operator> {
        crate::graph::downstream(&self.operators, name)
    }

    /// For each edge, the mapping from what the producer publishes to the version that receives it.
    pub fn routes(&self) -> Vec<Route> {
        let mut routes = Vec::new();
        for producer in &self.operators {
            for reader in self.readers(&producer.name) {
                routes.push(Route {
                    from: format!("{}.*.*", subject::edge(self, producer, &reader.name)),
                    to: format!("{}.$1.$2", subject::logs(&self.pipeline, reader)),
                });
            }
        }
        routes
    }
}

impl Operator {
    pub fn kind(&self) -> &'static str {
        match self.work {
            Work::Source(_) => "source",
            Work::Rule(_) => "operator",
            Work::Sink(_) => "sink",
            Work::DeadLetters(_) => "dead letters",
        }
    }

    pub fn source(&self) -> Option<&Source> {
        match &self.work {
            Work::Source(source) => Some(source),
            _ => None,
        }
    }

    pub fn rule(&self) -> Option<&Rule> {
        match &self.work {
            Work::Rule(rule) => Some(rule),
            _ => None,
        }
    }

    pub fn is_stateful(&self) -> bool {
        self.rule().is_some_and(|rule| rule.stateful)
    }
}

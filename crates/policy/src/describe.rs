//! Plain words for how a file was read, and for why a rule is violated.

use std::fmt;

use garoa_proto::Context;

use crate::policy::{Form, Policies, Policy};
use crate::rule::{Fact, Gauge, Rule, Side, Statistic, Test, Timing};

impl fmt::Display for Policies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.form {
            _ if self.triggers.is_empty() => "No policies.",
            Form::Dnf => "DNF: a policy needs all of its rules, and acts alone. By priority:",
            Form::Cnf => {
                "CNF: a policy needs one of its rules, and an action all of its policies. By priority:"
            }
        })?;
        for (number, trigger) in (1..).zip(&self.triggers) {
            let conditions: Vec<_> =
                trigger.policies.iter().map(|policy| condition(policy, self.form)).collect();
            write!(f, "\n{number}. {} when {}", trigger.action, conditions.join("\n   and when "))?;
        }
        Ok(())
    }
}

fn condition(policy: &Policy, form: Form) -> String {
    let sequence: Vec<_> =
        policy.sequence().into_iter().map(|place| policy.rules[place].violation()).collect();
    let mut parts = Vec::from_iter((!sequence.is_empty()).then(|| sequence.join(" and then ")));
    parts.extend(policy.rules.iter().filter(|rule| rule.order.is_none()).map(Rule::violation));
    let rules = parts.join(if form == Form::Dnf { " and " } else { " or " });
    match policy.repetitions {
        1 => format!("{rules} (line {})", policy.line),
        count => format!("{rules}, for {count} samples in a row (line {})", policy.line),
    }
}

impl Rule {
    /// Such as "CPU use is over 60%".
    fn violation(&self) -> String {
        match &self.test {
            Test::Limit { gauge, side, limit, unit } => {
                format!("{} is {side} {}", subject(gauge), unit.show(*limit))
            }
            Test::Match { fact, among, values } => {
                let (subject, joint) = match (fact, among) {
                    (Fact::Connection, _) => ("the link to the layer above is", " or "),
                    (Fact::Region, true) => ("the node is inside", " or "),
                    (Fact::Region, false) => ("the node is outside", " and "),
                    (Fact::Name, _) => ("the node is called", " or "),
                    (Fact::Layer, _) => ("the node's layer is", " or "),
                };
                format!("{subject} {}", values.join(joint))
            }
        }
    }

    /// Such as "max_cpu: 91% is over 60%", for a context that violates the rule.
    pub(crate) fn reason(&self, context: &Context) -> Option<String> {
        let finding = match &self.test {
            Test::Limit { gauge, side, limit, unit } => {
                let value = unit.show_beside(gauge.read(context)?, *limit);
                let value = match gauge {
                    Gauge::Time(_, Statistic::Max) => format!("a maximum of {value}"),
                    Gauge::EventRate(Some(event)) => format!("{value} of {event}"),
                    _ => value,
                };
                format!("{value} is {side} {}", unit.show(*limit))
            }
            Test::Match { fact: Fact::Region, among, values } => {
                let (place, side) = (Fact::Region.read(context)?, if *among { "inside" } else { "outside" });
                let regions = values.iter().filter(|region| place.starts_with(*region) == *among);
                let regions: Vec<&str> = regions.map(String::as_str).collect();
                let shown = regions.iter().map(|region| region.len()).fold(7, usize::max);
                format!("{place:.shown$} is {side} {}", regions.join(" and "))
            }
            Test::Match { fact: Fact::Connection, .. } => {
                format!("the link is {}", Fact::Connection.read(context)?)
            }
            Test::Match { fact, .. } => format!("it is {}", fact.read(context)?),
        };
        Some(format!("{}: {finding}", self.name))
    }
}

fn subject(gauge: &Gauge) -> String {
    match gauge {
        Gauge::Cpu => "CPU use".into(),
        Gauge::MemoryShare | Gauge::MemoryBytes => "memory use".into(),
        Gauge::Time(timing, statistic) => {
            let timing = match timing {
                Timing::Response => "response time",
                Timing::RoundTrip => "round trip",
                Timing::Latency => "network latency",
            };
            format!("the {} {timing}", if *statistic == Statistic::Max { "maximum" } else { "mean" })
        }
        Gauge::EventRate(None) => "the event rate".into(),
        Gauge::EventRate(Some(event)) => format!("the rate of {event} events"),
        Gauge::Quality => "the connection's quality".into(),
        Gauge::Battery => "the battery".into(),
        Gauge::Speed => "the speed".into(),
        Gauge::Cores => "the number of cores".into(),
        Gauge::MemoryCapacity => "the memory capacity".into(),
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Side::Over { "over" } else { "under" })
    }
}

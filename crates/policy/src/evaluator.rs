//! Turns samples of context into advice, remembering what repetitions and orders need.
//!
//! A rule is violated, kept, or does not apply. One that does not apply never brings an action about, so
//! an AND that has it cannot hold, and an OR goes by its other rules. Nor does it clear anything: a
//! sample that leaves a policy undecided neither counts as a repetition nor breaks the run. Otherwise a
//! source with an event every other sample could never be too slow three times in a row.

use std::collections::BTreeMap;

use garoa_proto::{Action, Advice, Context, Demand};

use crate::limits;
use crate::policy::{Form, Policies, Policy, Trigger};
use crate::rule::{Gauge, Rule, Test};

/// The most undecided samples through which a node stays strained, so that a stopped one resumes.
const LONGEST_DOUBT: u64 = 600;

#[derive(Debug, Default)]
pub struct Evaluator {
    policies: Policies,
    /// For each policy of each trigger.
    histories: Vec<Vec<History>>,
    samples: u64,
}

#[derive(Debug, Default)]
struct History {
    /// For each rule, the sample at which its present violation began.
    since: Vec<Option<u64>>,
    /// How many samples in a row have met the policy's condition.
    run: u64,
    /// The last of those, and the most samples from one of them to the next.
    last_met: u64,
    longest_wait: u64,
    holds: bool,
}

impl Evaluator {
    pub fn new(policies: Policies) -> Evaluator {
        let fresh = |policy: &Policy| History { since: vec![None; policy.rules.len()], ..History::default() };
        let histories = policies.triggers.iter().map(|trigger| trigger.policies.iter().map(fresh).collect());
        Evaluator { histories: histories.collect(), policies, samples: 0 }
    }

    /// Forgets the samples so far, so that repetitions and orders start again.
    pub fn restart(&mut self) {
        *self = Evaluator::new(std::mem::take(&mut self.policies));
    }

    /// Takes the next sample. A demand is in every advice for as long as it holds.
    pub fn advise(&mut self, context: Context) -> Advice {
        self.samples += 1;
        let form = self.policies.form;
        for (trigger, histories) in self.policies.triggers.iter().zip(&mut self.histories) {
            for (policy, history) in trigger.policies.iter().zip(histories) {
                history.record(policy, form, &context, self.samples);
            }
        }
        let (binding, histories): (Vec<&Trigger>, Vec<_>) =
            (self.policies.triggers.iter().zip(&self.histories))
                .filter(|(trigger, _)| trigger.action != Action::Alert && concerns(trigger, form, &context))
                .unzip();
        let (limits, joint_limits) = limits::of(&binding, form, &context);
        Advice {
            demands: self
                .holding()
                .map(|(number, (trigger, histories))| demand(number, trigger, histories, &context))
                .collect(),
            is_strained: histories.iter().any(|all| all.iter().all(|history| history.is_met(self.samples))),
            limits: Some(limits),
            joint_limits,
            blind_spots: self.unknown_sources(&context),
            context: Some(context),
        }
    }

    /// Why the demand with this number is not made in `context`: the rules that it lacks.
    pub fn why_not(&self, number: usize, context: &Context) -> String {
        let trigger = self.policies.triggers.get(number.wrapping_sub(1));
        let rules = trigger.iter().flat_map(|trigger| &trigger.policies).flat_map(|policy| &policy.rules);
        let lacking = rules.filter_map(|rule| match rule.is_violated(context) {
            Some(true) => None,
            Some(false) => Some(format!("{} is not violated", rule.name)),
            None => Some(format!("{} does not apply", rule.name)),
        });
        lacking.collect::<Vec<_>>().join(" and ")
    }

    /// A misspelt source would leave its rule undecided for ever. A node that has no events yet is not judged.
    fn unknown_sources(&self, context: &Context) -> BTreeMap<String, String> {
        let has_sources = context.measures.as_ref().is_some_and(|it| !it.event_rates.is_empty());
        let triggers = self
            .policies
            .triggers
            .iter()
            .filter(|it| has_sources && concerns(it, self.policies.form, context));
        let rules = triggers.flat_map(|trigger| &trigger.policies).flat_map(|policy| &policy.rules);
        let unknown = |rule: &Rule| match &rule.test {
            Test::Limit { gauge: Gauge::EventRate(Some(name)), .. }
                if rule.is_violated(context).is_none() =>
            {
                Some((
                    name.clone(),
                    format!("{} does not apply: no events here are called `{name}`", rule.name),
                ))
            }
            _ => None,
        };
        rules.filter_map(unknown).collect()
    }

    fn holding(&self) -> impl Iterator<Item = (usize, (&Trigger, &Vec<History>))> {
        (1..)
            .zip(self.policies.triggers.iter().zip(&self.histories))
            .filter(|(_, (_, histories))| all_hold(histories))
    }
}

fn all_hold(histories: &[History]) -> bool {
    histories.iter().all(|history| history.holds)
}

impl History {
    /// A source that is sparse and slow is still slow between its events, until the next is long overdue.
    fn is_met(&self, sample: u64) -> bool {
        self.run > 0 && sample - self.last_met <= (2 * self.longest_wait).min(LONGEST_DOUBT)
    }

    fn record(&mut self, policy: &Policy, form: Form, context: &Context, sample: u64) {
        let verdicts: Vec<Option<bool>> = policy.rules.iter().map(|rule| rule.is_violated(context)).collect();
        for (since, verdict) in self.since.iter_mut().zip(&verdicts) {
            if let Some(is_violated) = verdict {
                *since = is_violated.then(|| since.unwrap_or(sample));
            }
        }
        let is_met = match form {
            Form::Dnf if verdicts.contains(&Some(false)) => Some(false),
            Form::Dnf if verdicts.contains(&None) => None,
            // Rules that broke between the same two samples may have done so in order, so they count.
            Form::Dnf => Some(policy.sequence().into_iter().map(|place| self.since[place]).is_sorted()),
            Form::Cnf => verdicts.into_iter().flatten().reduce(|either, other| either || other),
        };
        match is_met {
            Some(true) => {
                let wait = if self.run > 0 { sample - self.last_met } else { 0 };
                (self.run, self.last_met, self.longest_wait) =
                    (self.run + 1, sample, self.longest_wait.max(wait));
            }
            Some(false) => (self.run, self.longest_wait) = (0, 0),
            None => {}
        }
        self.holds = is_met == Some(true) && self.run >= u64::from(policy.repetitions);
    }
}

/// False if the node's name, layer or capacity alone keeps the trigger from ever holding.
fn concerns(trigger: &Trigger, form: Form, context: &Context) -> bool {
    let is_possible = |rule: &Rule| !rule.is_fixed() || rule.is_violated(context) == Some(true);
    trigger.clauses(form).all(|rules| rules.iter().any(is_possible))
}

fn demand(number: usize, trigger: &Trigger, histories: &[History], context: &Context) -> Demand {
    let (mut first, mut reasons) = (None, Vec::new());
    for (policy, history) in trigger.policies.iter().zip(histories) {
        let violated = policy.rules.iter().filter(|rule| rule.is_violated(context) == Some(true));
        first = first.or(violated.clone().next());
        let reason = violated.filter_map(|rule| rule.reason(context)).collect::<Vec<_>>().join(" and ");
        reasons.push(if history.run > 1 { format!("{reason} for {} samples", history.run) } else { reason });
    }
    Demand {
        action: trigger.action.to_string(),
        rule: first.map_or("", |rule| rule.name).to_owned(),
        reason: reasons.join("; "),
        number: number as u32,
    }
}

//! How an operator's events reach it, and so how long it must wait before it can trust their order.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Operator, Release, Spec};

pub(crate) const DEFAULT_IDLE: Duration = Duration::from_secs(30);

/// How many milliseconds longer a timer waits on a quiet key whose events bring their own time, since the next
/// one may be a little slower to arrive than the last.
pub const GRACE: i64 = 1000;

/// Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    /// How long a key is quiet before its clock runs on.
    pub idle: i64,
    /// The longest `lateness` of its sources.
    pub lateness: i64,
    /// Whether all of a key's events go by one of a source's clocks, and so never go back in time.
    pub has_one_clock: bool,
    /// If a key's events can overtake each other on the way: how long each waits, once all routes have passed it.
    pub hold: Option<i64>,
    /// Whether a rule on the way, or `lateness`, may keep a key's events from it. It must then be told who is quiet.
    pub follows_clocks: bool,
    /// Whether something further down does.
    pub passes_clocks: bool,
    /// Whether something further down puts its events in order with those of other clocks, and so needs them promptly.
    pub is_merged_downstream: bool,
}

/// What reaches an operator, other than by broadcast.
#[derive(Default)]
struct Flow<'a> {
    sources: BTreeMap<&'a str, &'a Operator>,
    /// How many ways one key's events have. Only whether that is more than one matters.
    routes: u8,
    /// The field that its partitions are divided by, if it has several.
    divided_by: Option<&'a String>,
    mixes_clocks: bool,
    has_passed_a_rule: bool,
}

impl Release {
    /// Gives any operator's, after one walk of the graph.
    pub fn timings(&self) -> impl Fn(&Operator) -> Timing {
        let walked = walk(&self.operators);
        move |operator| self.timing(&walked, operator)
    }

    fn timing(&self, walked: &BTreeMap<&str, (Timing, Flow)>, operator: &Operator) -> Timing {
        let of = |operator: &Operator| walked[operator.name.as_str()].0;
        let downstream = self.downstream(&operator.name);
        let passes_clocks = downstream.iter().any(|it| of(it).follows_clocks);
        let merges = |it: &&Operator| {
            let has_broadcasts = it.rule().is_some_and(|rule| !rule.broadcast.is_empty());
            it.is_stateful() && (has_broadcasts || !of(it).has_one_clock)
        };
        // Only a rule with timers is sent progress, which is what ends a hold.
        let hold = of(operator).hold.filter(|_| operator.rule().is_some_and(|rule| rule.has_timers));
        Timing { hold, passes_clocks, is_merged_downstream: downstream.iter().any(merges), ..of(operator) }
    }

    /// For input that arrives at its own times, as a file's does: no key is ever held up.
    pub fn without_idle(mut self) -> Release {
        for operator in &mut self.operators {
            if let Spec::Source(source) = &mut operator.spec {
                source.idle = Some(Duration::ZERO);
            }
        }
        self
    }
}

/// The longest among those that are sources.
pub(crate) fn idle<'a>(operators: impl Iterator<Item = &'a Operator>) -> i64 {
    millis(operators.filter_map(Operator::source).map(|source| source.idle.unwrap_or(DEFAULT_IDLE)))
}

fn millis(durations: impl Iterator<Item = Duration>) -> i64 {
    durations.max().unwrap_or_default().as_millis() as i64
}

/// A rule that holds events needs progress, as one with timers does.
pub(crate) fn note_holds(operators: &mut [Operator]) {
    let walked = walk(operators);
    let holds = |(timing, flow): &(Timing, Flow)| {
        timing.hold.is_some() && flow.sources.values().any(|it| is_timed(it))
    };
    let holding = Vec::from_iter(operators.iter().map(|it| holds(&walked[it.name.as_str()])));
    for (operator, holds) in operators.iter_mut().zip(holding) {
        if let Spec::Rule(rule) = &mut operator.spec {
            rule.has_timers |= holds;
        }
    }
}

fn is_timed(operator: &Operator) -> bool {
    operator.source().is_some_and(|source| source.time.is_some())
}

/// Each operator comes after all that it reads from.
fn walk(operators: &[Operator]) -> BTreeMap<&str, (Timing, Flow<'_>)> {
    let mut walked = BTreeMap::<&str, (Timing, Flow)>::new();
    for operator in operators {
        let inputs = operators.iter().filter(|it| operator.from.contains(&it.name));
        let inputs = inputs.map(|it| (operator.broadcasts(it.stream()), &walked[it.name.as_str()].1));
        let (broadcasts, own): (Vec<_>, Vec<_>) = inputs.partition(|(is_broadcast, _)| *is_broadcast);
        let mut flow = Flow::reaching(operator, own.into_iter().map(|(_, flow)| flow));
        let timing = flow.timing(operator, broadcasts.into_iter().map(|(_, flow)| flow));
        if let Some(rule) = operator.rule() {
            flow.divided_by = rule.key.as_ref().filter(|_| operator.partitions > 1);
            flow.has_passed_a_rule = true;
        }
        walked.insert(&operator.name, (timing, flow));
    }
    walked
}

impl<'a> Flow<'a> {
    fn reaching<'i>(operator: &'a Operator, inputs: impl Iterator<Item = &'i Flow<'a>>) -> Flow<'a>
    where
        'a: 'i,
    {
        let mut flow = Flow::default();
        if operator.source().is_some() {
            (flow.sources, flow.routes) = ([(operator.name.as_str(), operator)].into(), 1);
        }
        let key = operator.rule().map(|rule| rule.key.as_ref());
        for input in inputs {
            let is_regrouped = key.is_some_and(|key| input.divided_by.is_some_and(|by| Some(by) != key));
            flow.sources.extend(&input.sources);
            flow.routes = flow.routes.saturating_add(input.routes).saturating_add(is_regrouped.into());
            flow.divided_by = input.divided_by;
            flow.mixes_clocks |= input.mixes_clocks;
            flow.has_passed_a_rule |= input.has_passed_a_rule;
        }
        let has_other_key = |source: &&Operator| {
            let clock_key = source.source().and_then(|source| source.clock_key.as_ref());
            operator.is_stateful() && clock_key.is_some_and(|it| Some(Some(it)) != key)
        };
        flow.mixes_clocks |= flow.sources.len() > 1 || flow.sources.values().any(has_other_key);
        flow
    }

    fn timing<'i>(&self, operator: &Operator, broadcasts: impl Iterator<Item = &'i Flow<'a>>) -> Timing
    where
        'a: 'i,
    {
        let timed = || self.sources.values().copied().filter(|it| is_timed(it));
        // Progress says nothing of a broadcast from another node.
        let is_beside = |it: &&Operator| is_timed(it) && timed().any(|own| own.layer == it.layer);
        let beside = Vec::from_iter(broadcasts.flat_map(|it| it.sources.values().copied()).filter(is_beside));
        let lateness =
            millis(timed().chain(beside.iter().copied()).flat_map(Operator::source).map(|it| it.lateness));
        let hold = match self.mixes_clocks || !beside.is_empty() {
            true => (self.routes > 1 || lateness > 0 || !beside.is_empty()).then_some(lateness),
            false => (self.routes > 1).then_some(0),
        };
        let rule = operator.rule().filter(|rule| rule.stateful);
        let has_its_keys =
            |key: &Option<String>| timed().flat_map(Operator::source).any(|source| source.clock_key == *key);
        Timing {
            idle: idle(timed()),
            lateness,
            has_one_clock: !self.mixes_clocks,
            hold: hold.filter(|_| rule.is_some()),
            follows_clocks: (self.has_passed_a_rule || lateness > 0)
                && !self.mixes_clocks
                && rule.is_some_and(|rule| rule.has_timers && has_its_keys(&rule.key)),
            ..Timing::default()
        }
    }
}

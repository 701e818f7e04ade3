//! Acts on what the policies demand: the first, by priority, about which something can be done.

use garoa_proto::{Action, Advice, Demand};

use crate::job::Job;
use crate::moves::Cause;
use crate::{Placer, Time, Work};

/// What a violated rule is about, which decides what is worth moving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strain {
    Cpu,
    Memory,
    Response,
    /// The link to a host, which only leaving that host can mend.
    Link,
    Other,
}

impl Strain {
    fn of(rule: &str) -> Strain {
        let words = [
            ("cpu", Strain::Cpu),
            ("memory", Strain::Memory),
            ("response", Strain::Response),
            ("latency", Strain::Link),
            ("round_trip", Strain::Link),
            ("quality", Strain::Link),
        ];
        words.into_iter().find(|(word, _)| rule.contains(word)).map_or(Strain::Other, |(_, strain)| strain)
    }

    pub fn weigh(self, cores: f64, state_bytes: u64) -> f64 {
        if self == Strain::Memory { state_bytes as f64 } else { cores }
    }
}

/// An alert asks for no relief, so it must not keep a throttle on or work away.
pub fn is_strained(advice: &Advice) -> bool {
    advice.is_strained || advice.demands.iter().any(|demand| demand.action() != Some(Action::Alert))
}

impl Placer {
    pub(crate) fn advise(&mut self, advice: Advice) {
        if is_strained(&advice) {
            self.node.strained_at = self.node.now;
        }
        let demands = advice.demands.clone();
        self.node.advice = advice;
        self.alert(&demands);
        // Why the demands before this one came to nothing.
        let mut otherwise = String::new();
        for demand in &demands {
            let reason = format!("{}{otherwise}", demand.reason);
            let is_in_hand = match demand.action() {
                Some(Action::Offloading) => self.offload(demand),
                Some(Action::Throttle) => self.node.throttle(reason),
                Some(Action::Stop) => self.node.stop(reason),
                _ => false,
            };
            if is_in_hand {
                break;
            }
            if demand.action() == Some(Action::Offloading) {
                let failure = self.jobs.values().find_map(|job| job.failure.as_deref());
                otherwise = match self.changing_since() {
                    Some(_) => ", and a move is taking too long".to_owned(),
                    None => format!(", and no work can move ({})", failure.unwrap_or("none is left")),
                };
            }
        }
    }

    fn alert(&mut self, demands: &[Demand]) {
        let node = &mut self.node;
        // A move restarts the repetitions, so a demand can lapse while its episode goes on.
        self.alerts.retain(|_, (seen, _)| node.now - *seen < node.settings.times.calm);
        for demand in demands.iter().filter(|demand| demand.action() == Some(Action::Alert)) {
            let policy = format!("#{} {}", demand.number, demand.rule);
            if self.alerts.insert(policy, (node.now, demand.reason.clone())).is_none() {
                node.record("alert", demand.reason.clone());
            }
        }
    }

    fn changing_since(&self) -> Option<Time> {
        self.jobs.values().filter_map(Job::moving_since).chain(self.guests.leaving_since()).min()
    }

    /// Says whether this is in hand. If not, it is the next demand's turn.
    fn offload(&mut self, demand: &Demand) -> bool {
        // A slow move goes on, but memory may run out before it ends.
        if let Some(since) = self.changing_since() {
            return self.node.now - since < self.node.settings.times.settle;
        }
        let strain = Strain::of(&demand.rule);
        let mut suspects = self.suspects(strain);
        if strain == Strain::Cpu {
            // One that has just started will be measured by the next sample, unless it is too busy to answer.
            let settle = self.node.settings.times.settle;
            let is_new = |job: &Job| {
                job.cost.bargain.is_none() && job.copy.as_ref().is_some_and(|it| it.meters.silence() < settle)
            };
            if suspects.iter().any(|work| is_new(&self.jobs[work])) {
                return true;
            }
            suspects.retain(|work| {
                self.jobs.get_mut(work).is_some_and(|it| it.is_worth_shipping(&mut self.node, &demand.reason))
            });
        }
        let is_stuck =
            |work: &Work| self.jobs[work].failure.is_some() && !self.jobs[work].retry.is_over(self.node.now);
        let next = suspects.iter().find(|work| !is_stuck(work)).cloned();

        let is_recovering =
            |work: &Work| self.jobs[work].copy.as_ref().is_some_and(|copy| copy.recovery.is_some());
        if strain == Strain::Response && next.as_ref().is_some_and(is_recovering) {
            return true;
        }
        if self.node.now < self.node.settled_at {
            // A throttle unsettles the node too, and must be free to go on if still nothing can move.
            return next.is_some() || !self.node.restraint.is_throttled();
        }

        let is_elsewhere =
            strain == Strain::Link || suspects.first().is_some_and(|work| self.jobs[work].host().is_some());
        if !is_elsewhere && self.guests.hand_back_costliest(&mut self.node, strain, &demand.reason) {
            return true;
        }
        let Some(job) = next.and_then(|work| self.jobs.get_mut(&work)) else { return false };
        let mut candidates = job.candidates(&self.node);
        let mut reason = demand.reason.clone();
        if let Some(host) = job.host() {
            reason = format!("{} answers too slowly: {reason}", host.name);
            candidates.extend(job.would_fit(&self.node).then_some(None));
        }
        job.search(&mut self.node, Cause::Policy(strain), reason, candidates);
        // With nobody to ask, this job is now stuck, and the next one has its turn.
        job.moving.is_some() || !job.retry.is_over(self.node.now) && self.offload(demand)
    }

    /// The jobs whose move could help, costliest first.
    fn suspects(&self, strain: Strain) -> Vec<Work> {
        let limit = self.node.limits().response_ms;
        // Operators below a slow one are slow too. The costliest of them is the likeliest cause.
        let is_slow =
            |job: &Job| job.response().is_some_and(|span| limit.is_none_or(|limit| span.max > limit));
        let mut suspects: Vec<_> = (self.jobs.values())
            .filter(|job| match strain {
                Strain::Response => is_slow(job),
                Strain::Link => job.host().is_some(),
                _ => job.host().is_none(),
            })
            .collect();
        let weight = |job: &Job| match (strain, &job.copy) {
            (Strain::Link, Some(copy)) => copy.round_trip.map_or(f64::INFINITY, |span| span.mean),
            _ => strain.weigh(job.cost.cores, job.cost.state_bytes),
        };
        suspects.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        suspects.into_iter().map(|job| job.work.clone()).collect()
    }
}

//! What the node tells its policy service and its users.

use std::collections::BTreeMap;

use garoa_plan::VersionNo;
use garoa_proto::{Measures, Mode, NodeStatus, Placement, Problem, ProblemKind, Span, Version};

use crate::job::{Copy, Job};
use crate::meter::Rates;
use crate::{Effect, Host, Placer, Work};

impl Placer {
    pub(crate) fn jobs_here(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| job.copy.is_some() && job.host().is_none())
    }

    pub(crate) fn response_here(&self) -> Option<Span> {
        Span::worst(
            self.jobs_here()
                .map(Job::response)
                .chain(self.guests.iter().map(|guest| guest.workload.response)),
        )
    }

    pub(crate) fn sample(&mut self) {
        let mut by_pipeline = BTreeMap::<String, Rates>::new();
        for (source, meters) in &mut self.sources {
            by_pipeline.entry(source.pipeline.clone()).or_default().extend(meters.take().rates);
        }
        for job in self.jobs.values_mut() {
            job.sample(&mut self.node, by_pipeline.entry(job.work.pipeline.clone()).or_default());
        }
        // What comes from other nodes is known only to the operators that read it.
        for job in self.jobs.values().filter(|job| job.copy.is_some()) {
            let pipeline = &job.work.pipeline;
            for (input, rate) in &job.cost.rates {
                if !self.jobs.contains_key(&Work { pipeline: pipeline.clone(), operator: input.clone() }) {
                    by_pipeline.entry(pipeline.clone()).or_default().entry(input.clone()).or_insert(*rate);
                }
            }
        }
        let mut event_rates = Rates::new();
        let of_guests = self.guests.iter().map(|guest| &guest.workload.event_rates);
        for (input, rate) in by_pipeline.values().chain(of_guests).flatten() {
            *event_rates.entry(input.clone()).or_default() += rate;
        }

        let response = Span::worst(self.jobs.values().map(Job::response).chain([self.response_here()]));
        let mut away: Vec<_> = self
            .jobs
            .values_mut()
            .filter_map(|job| job.copy.as_mut())
            .filter(|it| it.away.is_some())
            .collect();
        let measures = Measures {
            response,
            round_trip: Span::worst(away.iter().map(|copy| copy.round_trip)),
            latency: Span::worst(away.iter_mut().map(|copy| copy.latency.take())),
            quality: away.iter().filter_map(|copy| quality(copy)).reduce(f64::min),
            connected: self.node.link.is_connected(),
            event_rates,
        };
        let restart = std::mem::take(&mut self.node.has_moved);
        self.node.effects.push(Effect::Observe { measures, restart });
    }

    /// The node that the broker is linked to, while that link is up.
    pub fn upstream(&self) -> Option<Host> {
        self.node.link.upstream()
    }

    /// A pipeline's versions that do not run here, each with its host if it has one.
    pub fn elsewhere(&self, pipeline: &str) -> Vec<(Version, Option<String>)> {
        let jobs = self.jobs.values().filter(|job| job.work.pipeline == pipeline);
        jobs.filter(|job| job.copy.is_none() || job.host().is_some())
            .flat_map(|job| {
                job.versions.iter().map(|it| (it.clone(), job.host().map(|host| host.name.clone())))
            })
            .collect()
    }

    /// The caller dates them.
    pub fn problems(&self) -> Vec<Problem> {
        let (node, mut problems) = (&self.node, Vec::new());
        if node.link.is_connected() == Some(false) {
            problems.push(Problem::new(ProblemKind::LinkDown, "its link to the layer above is down"));
        }
        for Job { work, copy, failure, retry, .. } in self.jobs.values() {
            let (kind, cause) = match (copy, failure) {
                (None, Some(failure)) => (ProblemKind::NotRunning, format!("nothing runs {work}: {failure}")),
                (Some(_), Some(failure)) if !retry.is_over(node.now) => {
                    (ProblemKind::NotMoving, format!("{work} should move, and cannot: {failure}"))
                }
                _ => continue,
            };
            problems.push(Problem::new(kind, cause).by(&work.operator, VersionNo::NONE).of(&work.pipeline));
        }
        let blind_spots = node.advice.blind_spots.iter();
        problems
            .extend(blind_spots.map(|(what, why)| Problem::new(ProblemKind::PolicyBlind, why).about(what)));
        let alerts = self.alerts.iter();
        problems.extend(
            alerts.map(|(policy, (_, reason))| Problem::new(ProblemKind::Alert, reason).about(policy)),
        );
        problems
    }

    /// Lacks what the caller stores or dates: the journal, the policies, the last fog and the problems.
    pub fn status(&self) -> NodeStatus {
        let (node, name) = (&self.node, &self.node.settings.name);
        let placement = |work: &Work, home: &str, host: &str| {
            let Work { pipeline, operator } = work.clone();
            Placement { pipeline, operator, home: home.into(), host: host.into(), response: None }
        };
        let own = self.jobs.values().map(|job| Placement {
            response: job.response(),
            ..placement(&job.work, name, job.copy.as_ref().map_or("", |it| it.name(node)))
        });
        let guests = self.guests.iter().map(|guest| placement(&guest.work, &guest.home, name));

        let modes = [
            (node.restraint.is_stopped, Mode::Stopped),
            (node.restraint.is_throttled(), Mode::Throttled),
            (node.is_drained, Mode::Drained),
        ];
        NodeStatus {
            name: name.clone(),
            layer: node.settings.layer.to_string(),
            is_present: true,
            upstream: self.upstream().map(|host| host.name).unwrap_or_default(),
            mode: modes
                .into_iter()
                .find(|(holds, _)| *holds)
                .map_or(Mode::Normal, |(_, mode)| mode)
                .to_string(),
            context: node.advice.context.clone(),
            placements: own.chain(guests).collect(),
            ..NodeStatus::default()
        }
    }
}

fn quality(copy: &Copy) -> Option<f64> {
    let answered = copy.pings.iter().filter(|in_time| **in_time).count();
    (!copy.pings.is_empty()).then(|| answered as f64 / copy.pings.len() as f64)
}

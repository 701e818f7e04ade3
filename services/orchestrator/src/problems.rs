//! The node's own problems, as `garoa nodes` lists them.

use std::collections::BTreeMap;

use garoa_proto::{Onsets, Problem, ProblemKind};

use crate::child::Health;

#[derive(Default)]
pub struct Problems {
    pub disk: Option<Problem>,
    /// Why the node above does not let this one link.
    pub link_refusal: Option<Problem>,
    /// Each names its pipeline.
    pub buffers: Vec<Problem>,
    /// The manager, the gateway and the policy service, by name.
    pub services: BTreeMap<String, Health>,
    /// Of those that are started alone.
    pub alone: Vec<Problem>,
    onsets: Onsets,
}

impl Problems {
    /// These and the placer's. A problem is dated by the first call that lists it, so there is one each second.
    pub fn with(&mut self, mut all: Vec<Problem>) -> Vec<Problem> {
        all.extend(
            self.disk.iter().chain(&self.link_refusal).chain(&self.buffers).chain(&self.alone).cloned(),
        );
        all.extend(self.services.iter().filter_map(|(name, health)| {
            let problem = Problem::new(ProblemKind::Silent, format!("its {name} does not answer"));
            Some(problem.about(name).since(health.silent_since()?))
        }));
        self.onsets.date(all, garoa_nats::now())
    }
}

//! Moves that a person asks for.

use crate::moves::Cause;
use crate::{Effect, Layer, Placer, Time, Work};

impl Placer {
    /// Begins a move to a node or a layer. [`Placer::outcome`] says how it ends.
    pub fn move_by_hand(&mut self, now: Time, work: &Work, to: &str) -> Result<Vec<Effect>, String> {
        let node = &mut self.node;
        node.now = node.now.max(now);
        let (name, own_layer, hosts) = (node.settings.name.clone(), node.settings.layer, node.hosts());
        let job = self.jobs.get_mut(work).ok_or_else(|| match self.sources.contains_key(work) {
            true => format!("{work} is a source, and only operators move"),
            false => format!("{name} is not home to an operator {work}"),
        })?;
        let is_meant = |name: &str, layer: Layer| to == name || to.parse() == Ok(layer);

        let layer =
            to.parse::<Layer>().ok().or(hosts.iter().find(|host| host.name == to).map(|host| host.layer));
        if layer.is_some_and(|layer| layer > job.highest().max(own_layer)) {
            return Err(format!("{work} may not go above the {} layer", job.highest()));
        }
        let mut candidates = Vec::new();
        match is_meant(&name, own_layer) {
            true if node.can_run_rules() && !node.is_drained => candidates.push(None),
            true if to == name => {
                return Err(format!("{name} runs no rules: it is drained, stopped or has no engine"));
            }
            _ => {}
        }
        candidates.extend(hosts.iter().filter(|host| is_meant(&host.name, host.layer)).cloned().map(Some));

        let is_there = match job.host() {
            Some(host) => is_meant(&host.name, host.layer) && job.must_move.is_none(),
            None => candidates.contains(&None),
        };
        if is_there {
            job.abandon(node);
            (job.is_placed_by_hand, job.failure) = (true, None);
        } else if candidates.is_empty() {
            let names: Vec<_> =
                [name.as_str()].into_iter().chain(hosts.iter().map(|host| host.name.as_str())).collect();
            return Err(format!("`{to}` is not within reach of {name}; these are: {}", names.join(", ")));
        } else {
            node.forget_refusals(work);
            job.search(node, Cause::Hand, "it was moved by hand".into(), candidates);
        }
        Ok(self.finish())
    }

    /// How an operator's latest move ended, or `None` while it is under way.
    pub fn outcome(&self, work: &Work) -> Option<Result<(), String>> {
        match self.jobs.get(work) {
            None => Some(Err(format!("{work} has been removed"))),
            Some(job) if job.moving.is_some() => None,
            Some(job) => Some(job.failure.clone().map_or(Ok(()), Err)),
        }
    }

    /// Whether all that can leave a drained node has left.
    pub fn has_emptied(&self) -> bool {
        self.guests.iter().next().is_none() && !self.is_moving()
    }

    pub(crate) fn drain(&mut self, is_drained: bool) {
        self.node.is_drained = is_drained;
        for job in self.jobs.values_mut().filter(|_| is_drained) {
            job.retry = Default::default();
            self.node.forget_refusals(&job.work);
        }
        self.guests.check(&mut self.node);
    }
}

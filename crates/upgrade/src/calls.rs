//! The cloud's callers. Changes take turns until each is committed, and then wait side by side for the old versions.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use garoa_plan::{Layer, Link, MAX_LIVE, NodeId, NodeIdRef, Phase, Release, ReleaseNo, Rollout};
use garoa_proto::Deployed;

use crate::{Controller, Effect, Hold, Time};

const FOLLOW_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// How a change went.
#[derive(Debug, Default)]
pub struct Report {
    /// From when the new versions were ready until markers had gone through the old ones.
    pub switching: Duration,
    /// From then until those were gone from every node that follows at once.
    pub retiring: Duration,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Calls {
    queue: VecDeque<CallId>,
    changes: Vec<Change>,
    removals: Vec<CallId>,
    /// Those that wait for the record of a node to be stored.
    amendments: Vec<(CallId, NodeId)>,
    pub answers: Vec<Effect>,
}

struct Change {
    call: CallId,
    release: Release,
    /// Whether it, or a release that is live beside it, runs on other nodes, and has devices send to fogs.
    is_layered: bool,
    needs_fogs: bool,
    committed_at: Option<Time>,
    drained_at: Option<Time>,
    /// Since when it has waited only for other nodes.
    followed_since: Option<Time>,
    failure: Option<String>,
}

impl Calls {
    pub fn queue(&mut self, call: CallId) {
        self.queue.push_back(call);
    }

    pub fn remove(&mut self, call: CallId) {
        self.removals.push(call);
    }

    pub fn await_holder(&mut self, call: CallId, node: &NodeIdRef) {
        self.amendments.push((call, node.to_owned()));
    }

    pub fn refuse(&mut self, call: CallId, cause: String) {
        self.answers.push(Effect::Answer(call, Err(cause)));
    }

    pub fn refuse_all(&mut self, cause: &str) {
        std::mem::take(&mut self.queue).into_iter().for_each(|call| self.refuse(call, cause.to_owned()));
    }

    /// It has nothing to wait for, as when its plan has made no release.
    pub fn dismiss(&mut self, call: CallId) {
        self.queue.retain(|own| *own != call);
        self.answers.push(Effect::Answer(call, Ok(Report::default())));
    }

    pub fn next(&self) -> Option<CallId> {
        self.queue.front().copied()
    }

    pub fn is_removing(&self) -> bool {
        !self.removals.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.changes.is_empty()
    }

    /// The next caller's release starts, beside the `live` ones.
    pub fn begin(&mut self, release: &Release, live: &[&Release]) {
        let Some(call) = self.queue.pop_front() else { return };
        let mut operators = live.iter().chain([&release]).flat_map(|it| &it.operators);
        self.changes.push(Change {
            call,
            release: release.clone(),
            is_layered: operators.clone().any(|it| it.layer != Layer::Cloud),
            needs_fogs: operators.any(|it| it.outlet().is_some_and(Link::is_up_to_fog)),
            committed_at: None,
            drained_at: None,
            followed_since: None,
            failure: None,
        });
    }

    /// False if nobody waits for that release.
    pub fn fail(&mut self, release: ReleaseNo, cause: &str) -> bool {
        let change = self.changes.iter_mut().find(|it| it.release.number == release);
        change.map(|it| it.failure = Some(cause.to_owned())).is_some()
    }

    /// A failure is told once it has been undone.
    pub fn enter(&mut self, rollout: Option<Rollout>, now: Time) {
        let is_over = |it: &mut Change| {
            rollout.is_none_or(|own| own.phase == Phase::Removing || own.release < it.release.number)
        };
        for Change { call, release, failure, .. } in Vec::from_iter(self.changes.extract_if(.., is_over)) {
            self.refuse(call, failure.unwrap_or_else(|| format!("{} is being removed", release.pipeline)));
        }
        for Change { release, committed_at, drained_at, .. } in &mut self.changes {
            *committed_at = committed_at
                .or((rollout.and_then(Rollout::committed) >= Some(release.number)).then_some(now));
            *drained_at = drained_at
                .or(committed_at.and(rollout).filter(|it| it.oldest >= release.number).map(|_| now));
        }
    }
}

impl Controller {
    pub(crate) fn answer_calls(&mut self, now: Time) {
        let done = |call| Effect::Answer(call, Ok(Report::default()));
        let Calls { removals, amendments, answers, .. } = &mut self.calls;
        answers
            .extend(amendments.extract_if(.., |(_, node)| self.fleet.is_stored(node)).map(|it| done(it.0)));
        answers.extend(removals.extract_if(.., |_| self.rollout.is_none() && self.next.is_none()).map(done));

        let mut changes = std::mem::take(&mut self.calls.changes);
        changes.retain_mut(|change| {
            let Some(warnings) = self.conclude(change, now) else { return true };
            let committed_at = change.committed_at.unwrap_or(now);
            let drained_at = change.drained_at.unwrap_or(now);
            let report =
                Report { switching: drained_at - committed_at, retiring: now - drained_at, warnings };
            self.calls.answers.push(Effect::Answer(change.call, Ok(report)));
            false
        });
        self.calls.changes = changes;
    }

    /// Gives warnings once the old versions have retired everywhere, or only nodes that stay behind hold them.
    fn conclude(&mut self, change: &mut Change, now: Time) -> Option<Vec<String>> {
        let Change { release, needs_fogs, .. } = &*change;
        let rollout = self.rollout.filter(|it| it.taken_over() >= release.number)?;
        let has_retired = rollout.oldest >= release.number + u32::from(rollout.phase == Phase::Retiring);
        if !change.is_layered {
            return has_retired.then(Vec::new);
        }
        // A later canary may leave out a node that has yet to take this one.
        let later = self.committed().filter(|it| it.stable.is_some_and(|stable| stable < release.number));
        let reason =
            |node: &NodeIdRef| self.fleet.reason(node, release).or_else(|| self.fleet.reason(node, later?));
        let mut holds = self.fleet.holds(release, &self.releases);
        holds.iter_mut().for_each(|(node, hold)| hold.reason = reason(node));
        let missing_fogs = self.fleet.missing_fogs().filter(|_| *needs_fogs);
        let forks = self.forks();
        let is_held = holds.values().any(Hold::is_lasting) || !forks.is_empty();
        let lacks_fog = missing_fogs.is_some() && holds.values().any(|it| it.keeps_versions_above);
        if !has_retired && !is_held && !lacks_fog && change.followed_since.is_none() {
            return None;
        }

        // A node cannot drain a release while it has some of it for an absent fog, or while what it hears from above or
        // from below is held by those that stay behind.
        let hears = release.operators.iter().any(|it| it.inlet().is_some_and(Link::is_broadcast));
        let is_there = |own: &Deployed| {
            let is_lowest = own.delivered_by(release.lowest_layer()).is_some();
            match missing_fogs.is_some() || (is_held && (hears || !is_lowest)) {
                true => own.release() >= release.number.min(own.oldest() + MAX_LIVE - 1),
                false => own.oldest() >= release.number,
            }
        };
        let is_awaited = |node: &NodeIdRef| reason(node).is_none() && !forks.contains_key(node);
        let slow =
            self.fleet.present().filter(|(node, said)| is_awaited(node) && !said.is_some_and(is_there));
        let mut warnings = Vec::from_iter(
            slow.map(|(node, _)| format!("warning: {node} is still at it; see `garoa status`")),
        );
        let since = *change.followed_since.get_or_insert(now);
        if !warnings.is_empty() && !self.agenda.wait_until(since + FOLLOW_WITHIN, now) {
            return None;
        }
        warnings.extend(forks.keys().map(|node| format!("warning: {node} has forked; see `garoa status`")));
        warnings.extend(Hold::warning(&change.release, &holds));
        warnings.extend(missing_fogs.filter(|it| !it.is_empty()).map(|fogs| {
            let fogs = fogs.join(", ");
            format!("warning: what devices have for {fogs} (absent) waits, and keeps their old releases live; one that has {MAX_LIVE} takes no more")
        }));
        Some(warnings)
    }
}

impl Hold {
    /// Whether it keeps old versions running above it, and will go on doing so.
    fn is_lasting(&self) -> bool {
        self.keeps_versions_above && self.reason.is_some()
    }

    /// Of the nodes whose tuples a release does not reach.
    pub fn warning(release: &Release, holds: &BTreeMap<NodeId, Hold>) -> Option<String> {
        let lasting =
            holds.iter().filter_map(|(node, it)| Some((node, it.reason.filter(|_| it.is_lasting())?)));
        let nodes = Vec::from_iter(lasting.map(|(node, reason)| format!("{node} ({reason})")));
        let timeout = release.terms.timeout.map(humantime::format_duration);
        let timeout = timeout
            .map(|it| format!("; one that stays absent is written off after {it}"))
            .unwrap_or_default();
        (!nodes.is_empty())
            .then(|| format!("warning: old versions stay for the tuples of {}{timeout}", nodes.join(", ")))
    }
}

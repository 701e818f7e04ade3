//! A move: ask each candidate in turn, let the one that accepts catch up, then stop the old copy.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use garoa_plan::VersionNo;
use garoa_proto::Offer;

use crate::demands::Strain;
use crate::job::{Copy, Job};
use crate::node::Node;
use crate::{Effect, Host, Layer, SessionId, Time};

/// A new copy that gets no closer to the old one for this long is given up.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(15);
/// It has a second more for each this many bytes of state, which it must fetch before it can answer.
const SLOWEST_FETCH: u64 = 500_000;
/// It asks its home some thirty things before it answers, which is this many times a link's slack.
const SLACKS: u32 = 4;
/// The most time that a congested link adds: while the copy fetches its code and state, and once it has them.
const LONGEST_FETCH: Duration = Duration::from_secs(3600);
const LONGEST_EXCUSE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Policy(Strain),
    Hand,
    /// The link has gone to another fog.
    Handover,
    HandedBack,
    /// The home has no engine, or is drained.
    CannotStay,
    Homecoming,
}

/// A host, or `None` for the home.
pub type Candidate = Option<Host>;

struct Search {
    cause: Cause,
    reason: String,
    began: Time,
    candidates: VecDeque<Candidate>,
    refusals: Vec<String>,
}

pub struct Move {
    search: Search,
    pub copy: Copy,
    pub is_accepted: bool,
    /// Where the old copy was a moment ago. It never stands still, so this is what the new one must reach.
    marks: Option<BTreeMap<VersionNo, Option<u64>>>,
    /// The least that the new copy has been behind, and when.
    closest: (u64, Time),
    /// For how long since then the link has been congested.
    excused: Duration,
}

impl Job {
    /// The hosts that it may go to now, nearest first, with any that it avoids last.
    pub fn candidates(&self, node: &Node) -> Vec<Candidate> {
        let is_avoided =
            |host: &Host| self.avoided.get(&host.name).is_some_and(|wait| !wait.is_over(node.now));
        let is_present = |host: &Host| self.host().is_some_and(|present| present.name == host.name);
        let hosts = node.hosts().into_iter().filter(|host| host.layer <= self.highest() && !is_present(host));
        let (avoided, mut hosts): (Vec<_>, Vec<_>) = hosts.partition(is_avoided);
        // A host that was slow is still better than none.
        if self.copy.is_none() {
            hosts.extend(avoided);
        }
        hosts.into_iter().map(Some).collect()
    }

    pub fn avoid(&mut self, node: &Node, host: &str, first: Duration) {
        self.avoided.entry(host.to_owned()).or_default().begin(node.now, first, 10);
    }

    pub fn search(&mut self, node: &mut Node, cause: Cause, reason: String, candidates: Vec<Candidate>) {
        self.abandon(node);
        self.failure = None;
        let (began, candidates) = (node.now, candidates.into());
        self.ask_next(node, Search { cause, reason, began, candidates, refusals: Vec::new() });
    }

    pub fn moving_since(&self) -> Option<Time> {
        self.moving.as_ref().map(|moving| moving.search.began)
    }

    pub fn abandon(&mut self, node: &mut Node) {
        self.moving.take().into_iter().for_each(|moving| moving.copy.close(node));
    }

    fn ask_next(&mut self, node: &mut Node, mut search: Search) {
        let is_allowed = |candidate: &Candidate| match candidate {
            Some(host) => host.layer <= self.highest(),
            None => node.can_run_rules() && self.host().is_some(),
        };
        search.candidates.retain(is_allowed);
        let Some(candidate) = search.candidates.pop_front() else { return self.give_up(node, search) };
        let away = candidate.map(|host| (host, node.new_session()));
        if let Some((host, session)) = &away {
            let offer = Offer {
                home: node.settings.name.clone(),
                home_layer: node.settings.layer.to_string(),
                host: host.name.clone(),
                pipeline: self.work.pipeline.clone(),
                operator: self.work.operator.clone(),
                workload: Some(self.workload()),
                response_ms: node.limits().response_ms,
                ..Offer::default()
            };
            node.effects.push(Effect::Open(*session, host.clone(), Box::new(offer)));
        }
        let (is_accepted, copy) = (away.is_none(), Copy::new(node.now, away, &self.versions));
        let (closest, excused) = ((u64::MAX, node.now), Duration::ZERO);
        self.moving = Some(Move { search, copy, is_accepted, marks: None, closest, excused });
    }

    fn give_up(&mut self, node: &mut Node, Search { cause, reason, refusals, .. }: Search) {
        let mut failure = refusals.join("; ");
        if refusals.is_empty() {
            failure = match self.highest() {
                Layer::Cloud => "no other host is within reach".to_owned(),
                highest => format!("no other host is within reach, up to the {highest} layer"),
            };
            let from = self.place(node);
            node.record_work("refused", &self.work, &from, "", format!("{failure} ({reason})"));
        }
        self.failure = Some(failure);
        match cause {
            Cause::Hand => {}
            Cause::Homecoming => self.stay.begin(node.now, node.settings.times.stay, 10),
            _ => self.retry.begin(node.now, node.settings.times.retry, 3),
        }
    }

    /// The name of the node that runs it, or else of its home.
    pub fn place(&self, node: &Node) -> String {
        self.host().map_or(&node.settings.name, |host| &host.name).clone()
    }

    /// The candidate of the move under way will not do.
    pub fn pass_over(&mut self, node: &mut Node, why: &str) {
        let Some(Move { mut search, copy, is_accepted, .. }) = self.moving.take() else { return };
        let (from, name) = (self.place(node), copy.name(node).to_owned());
        if is_accepted {
            self.avoid(node, &name, node.settings.times.retry);
        }
        copy.close(node);
        node.record_work(
            "refused",
            &self.work,
            &from,
            &name,
            format!("{why} (asked because {})", search.reason),
        );
        search.refusals.push(format!("{name}: {why}"));
        self.ask_next(node, search);
    }

    pub fn is_candidate(&self, session: SessionId) -> bool {
        self.moving.as_ref().is_some_and(|moving| moving.copy.session() == Some(session))
    }

    pub fn accepted(&mut self, session: SessionId) {
        if let Some(moving) = self.moving.as_mut().filter(|moving| moving.copy.session() == Some(session)) {
            moving.is_accepted = true;
        }
    }

    /// After both copies have been asked for their load.
    pub fn compare_copies(&mut self, node: &mut Node) {
        let Some(moving) = self.moving.as_mut().filter(|moving| moving.is_accepted) else { return };
        let old = self.copy.as_ref().map(|copy| copy.meters.positions()).unwrap_or_default();
        let marks = moving.marks.replace(old.clone()).unwrap_or(old);
        let behind = moving.copy.meters.positions().into_iter().try_fold(0u64, |sum, (version, position)| {
            let mark = marks.get(&version).copied().flatten().unwrap_or(0);
            Some(sum.saturating_add(mark.saturating_sub(position?)))
        });
        match behind {
            Some(0) => self.take_over(node),
            Some(behind) if behind < moving.closest.0 => {
                (moving.closest, moving.excused) = ((behind, node.now), Duration::ZERO)
            }
            _ => {}
        }
    }

    fn take_over(&mut self, node: &mut Node) {
        let Some(Move { search: Search { cause, reason, .. }, mut copy, .. }) = self.moving.take() else {
            return;
        };
        let (from, to) = (self.place(node), copy.name(node).to_owned());
        match (cause, self.host().is_some()) {
            (Cause::Policy(_), true) => self.avoid(node, &from, node.settings.times.avoid),
            (_, true) => {}
            (_, false) => self.depart(node, cause),
        }
        if copy.away.is_none() {
            self.departure = None;
            self.returned_at = (cause == Cause::Homecoming).then_some(node.now);
        }
        // What it reread says nothing about how quick it is.
        copy.meters.take();
        copy.recovery = Some((f64::INFINITY, node.now));
        self.copy.replace(copy).into_iter().for_each(|old| old.close(node));
        self.is_placed_by_hand = cause == Cause::Hand || cause == Cause::Handover && self.is_placed_by_hand;
        (self.must_move, self.lost_fog, self.retry) = (None, None, Default::default());
        self.cost.slowness = None;
        node.forget_refusals(&self.work);
        node.record_work("moved", &self.work, &from, &to, reason);
        node.unsettle();
    }

    /// A copy above gets its code, its state and its log by the link.
    pub fn excuse(&mut self, node: &Node, time: Duration) {
        let is_above =
            |moving: &&mut Move| moving.copy.host().is_some_and(|host| host.layer > node.settings.layer);
        if let Some(moving) = self.moving.as_mut().filter(is_above) {
            let most = if moving.closest.0 == u64::MAX { LONGEST_FETCH } else { LONGEST_EXCUSE };
            moving.excused = most.min(moving.excused + time);
        }
    }

    pub fn check_patience(&mut self, node: &mut Node) {
        let patience = CATCH_UP_PATIENCE + Duration::from_secs(self.cost.state_bytes / SLOWEST_FETCH);
        let is_late = |it: &Move| node.now - it.closest.1 > patience + SLACKS * it.copy.slack + it.excused;
        if self.moving.as_ref().is_some_and(is_late) {
            self.pass_over(node, "its copy did not catch up");
        }
    }
}

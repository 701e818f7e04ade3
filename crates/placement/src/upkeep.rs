//! The moves that no policy asks for: from a host that is lost, has handed work back or is no longer
//! the linked fog, and from a home that cannot run it.

use std::time::Duration;

use crate::job::{Copy, Job};
use crate::moves::Cause;
use crate::node::Node;
use crate::{Layer, SessionId};

/// A host whose copy does not answer for this long is lost, even if its session lives.
const SILENCE: Duration = Duration::from_secs(5);

impl Job {
    pub fn handed_back(&mut self, node: &mut Node, session: SessionId, why: &str) {
        if self.is_candidate(session) {
            self.pass_over(node, why);
        } else if self.copy.as_ref().and_then(Copy::session) == Some(session) {
            let host = self.place(node);
            self.avoid(node, &host, node.settings.times.avoid);
            self.must_move = Some((Cause::HandedBack, format!("{host} handed it back: {why}")));
            self.retry = Default::default();
        }
    }

    pub fn end_session(&mut self, node: &mut Node, session: SessionId, why: &str) {
        if self.is_candidate(session) {
            return self.pass_over(node, why);
        }
        let Some(copy) = self.copy.take_if(|copy| copy.session() == Some(session)) else { return };
        let Some(host) = copy.host().cloned() else { return };
        copy.close(node);
        self.avoid(node, &host.name, node.settings.times.retry);
        self.lost_fog =
            (host.layer == Layer::Fog && node.settings.layer == Layer::Device).then(|| host.name.clone());
        (self.must_move, self.departure, self.retry) = (None, None, Default::default());
        self.cost.slowness = None;
        // A copy that was on its way home is the one to keep.
        self.copy = self.moving.take_if(|moving| moving.copy.away.is_none()).map(|moving| moving.copy);
        let to = if node.can_run_rules() { node.settings.name.clone() } else { String::new() };
        node.forget_refusals(&self.work);
        node.record_work("moved", &self.work, &host.name, &to, format!("left {}: {why}", host.name));
        node.unsettle();
    }

    pub fn check_silence(&mut self, node: &mut Node) {
        // A host that is only overloaded is for the policy to leave, which need not bring the work home first.
        let limit = node.limits().response_ms.and_then(|ms| Duration::try_from_secs_f64(ms / 1e3).ok());
        let slack = self.copy.as_ref().map_or(Duration::ZERO, |copy| copy.slack);
        let patience = SILENCE + slack + 2 * limit.unwrap_or_default().min(2 * SILENCE);
        let silent = self.copy.as_ref().filter(|copy| copy.meters.silence() > patience);
        if let Some(session) = silent.and_then(Copy::session) {
            self.end_session(
                node,
                session,
                &format!("its copy has not answered for {} s", patience.as_secs()),
            );
        }
    }

    /// Makes sure that something runs it or is being sought, and begins a move that is owed.
    pub fn keep_running(&mut self, node: &mut Node) {
        if !node.can_run_rules() {
            self.copy.take_if(|copy| copy.away.is_none());
            if self.moving.as_ref().is_some_and(|moving| moving.copy.away.is_none()) {
                self.pass_over(node, "it is stopped");
            }
        } else if self.copy.is_none() {
            self.copy = Some(Copy::new(node.now, None, &self.versions));
        }
        if self.moving.is_some() || !self.retry.is_over(node.now) {
            return;
        }
        let (cause, reason) = match (self.must_move.clone(), self.host()) {
            (Some(owed), _) => owed,
            (None, None) if node.settings.engine.is_none() => {
                (Cause::CannotStay, "its home has no engine".into())
            }
            (None, None) if node.is_drained => (Cause::CannotStay, "its home is drained".into()),
            _ => return,
        };
        let mut candidates = self.candidates(node);
        match cause {
            Cause::Handover => {
                candidates.sort_by_key(|it| it.as_ref().is_some_and(|host| host.layer == node.settings.layer))
            }
            Cause::HandedBack if self.fits_at_home(node) => candidates.insert(0, None),
            _ => {}
        }
        if !candidates.contains(&None) {
            candidates.push(None);
        }
        // Work that is at home has a copy, so it follows a handover only if that works at once.
        if self.host().is_none() {
            self.must_move = None;
        }
        self.search(node, cause, reason, candidates);
    }

    /// The broker is now linked to `upstream`.
    pub fn follow_link(&mut self, node: &Node, upstream: &str) {
        let fog = self.host().filter(|host| host.layer == Layer::Fog && node.settings.layer == Layer::Device);
        let fog = fog.map(|host| host.name.clone()).or(self.lost_fog.take());
        self.must_move.take_if(|(cause, _)| *cause == Cause::Handover);
        if let Some(fog) = fog.filter(|fog| fog != upstream) {
            let reason = format!("the link has gone from {fog} to {upstream}");
            self.must_move.get_or_insert((Cause::Handover, reason));
        }
        self.retry = Default::default();
    }
}

//! The phases of a rollout. Each is stored before its steps are taken.

use std::time::Duration;

use garoa_plan::{Layer, NodeId, Operator, Phase, Release, ReleaseNo, Rollout, processes, versions};

use crate::{Controller, Lineage, Task, Time, Version};

/// After this, an old version stops even if its heir has not caught up.
const TAKE_OVER_WITHIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Course {
    /// The newest release whose sources are open and switched, which is the one that other nodes are told of.
    pub in_force: Option<ReleaseNo>,
    pub fog: Option<NodeId>,
    pub entered_at: Time,
    pub is_mended: bool,
    pub has_resumed: bool,
    /// How far it is with [rejoining](crate::rejoining).
    pub is_closing: bool,
    pub is_clearing: bool,
    /// The oldest live release when the manager started. An older store may lack the markers that led to it.
    pub resumed_in: ReleaseNo,
}

impl Course {
    pub fn resuming(rollout: Option<Rollout>) -> Course {
        Course {
            in_force: rollout.and_then(Rollout::committed),
            is_mended: rollout.is_none(),
            has_resumed: rollout.is_none(),
            resumed_in: rollout.map_or(ReleaseNo::NONE, |it| it.oldest),
            ..Course::default()
        }
    }
}

impl Controller {
    pub(crate) fn take_steps(&mut self, now: Time) {
        let Some(rollout) = self.rollout else { return };
        if rollout.phase == Phase::Abandoning && rollout.is_first() {
            return self.erase();
        }
        if !self.course.is_mended && !self.agenda.attempt(Task::Mend(rollout)) {
            return;
        }
        // A release that is starting has no logs until it is prepared, and takes no tuples until it is open.
        let is_prepared = rollout.phase != Phase::Starting || self.agenda.want(Task::Prepare(rollout));
        let is_open = rollout.phase != Phase::Switching
            || (!rollout.is_first() || self.agenda.want(Task::HearBroadcasts(rollout.release)))
                && self.agenda.want(Task::Open(rollout));

        let releases = self.releases.clone();
        // Rules wait for their logs, so if only those are new, they start meanwhile.
        let mut new = releases.get(rollout.release).into_iter().flat_map(|it| it.on(self.layer));
        let may_start = is_prepared || new.all(|it| it.since < rollout.release || it.rule().is_some());
        let running =
            releases.range(if may_start { rollout.live() } else { rollout.oldest..rollout.release });
        let committed = releases.range(rollout.oldest..=rollout.committed().unwrap_or(ReleaseNo::NONE));
        let has_drained = self.follow_drain(&committed);
        let is_switched = is_open && self.switch_origins(&committed);
        let is_pointed = self.point_outlets(&running);
        let assignment = self.assignment(&running, rollout);
        let is_assigned = self.agenda.want(assignment.clone());
        self.course.has_resumed |= is_assigned || self.agenda.failure(&assignment).is_some();

        let next = match rollout.phase {
            Phase::Starting => {
                let failed_start = self.agenda.failure(&assignment).filter(|_| is_prepared);
                match self.agenda.failure(&Task::Prepare(rollout)).or(failed_start) {
                    Some(cause) => self.abandon(rollout, cause.to_owned(), now),
                    None => (is_prepared && is_assigned && is_pointed).then(|| rollout.to(Phase::Switching)),
                }
            }
            Phase::Abandoning => (is_assigned && self.undo(rollout)).then(|| rollout.at_rest()),
            Phase::Switching if !is_switched => None,
            Phase::Switching => {
                self.course.in_force = Some(rollout.release);
                // Versions that have passed the markers have also caught up.
                let is_over =
                    has_drained && rollout.oldest + 1 == rollout.release && self.close_inlets(&committed);
                is_over
                    .then(|| rollout.drained())
                    .or_else(|| self.take_over(rollout, now).then(|| rollout.at_rest()))
            }
            Phase::Draining => (has_drained && self.close_inlets(&committed)).then(|| rollout.drained()),
            Phase::Retiring => {
                (is_assigned && self.delete(rollout.oldest - 1, rollout.oldest)).then(|| rollout.at_rest())
            }
            Phase::Running | Phase::Removing => None,
        };
        self.next = self.next.or(next.map(Some));
    }

    /// Whatever else is under way, since an upgrade may be waiting for ever.
    pub(crate) fn remove(&mut self) {
        match self.rollout.filter(|it| it.phase != Phase::Removing) {
            Some(rollout) => {
                self.next.get_or_insert(Some(rollout.to(Phase::Removing)));
            }
            None => self.erase(),
        }
    }

    fn erase(&mut self) {
        self.course.has_resumed = true;
        let are_stopped = self.agenda.want(Task::Assign(Vec::new()));
        if self.next.is_none()
            && are_stopped
            && self.agenda.is_running_only(&Task::Erase)
            && self.agenda.want(Task::Erase)
        {
            self.next = Some(None);
        }
    }

    fn assignment(&self, running: &[&Release], rollout: Rollout) -> Task {
        let mut versions = versions(running.iter().copied(), self.layer);
        versions.retain(|it| !self.drain.is_spent(it));
        Task::Assign(processes(versions, rollout.taken_over()).into_iter().map(Version::from).collect())
    }

    fn point_outlets(&mut self, running: &[&Release]) -> bool {
        let point = |outlet: &Operator| {
            let target = outlet.outlet()?.target(&self.node, self.course.fog.as_deref())?;
            Some(Task::Point(outlet.into(), target.to_owned()))
        };
        self.agenda.want_all(running.iter().flat_map(|it| it.on(self.layer)).filter_map(point))
    }

    /// The sources of a node that is on its way to a later release send nothing under this one.
    fn switch_origins(&mut self, committed: &[&Release]) -> bool {
        let Some(newest) = committed.last().map(|it| it.number) else { return true };
        let is_passing =
            self.succession.setback.is_none() && self.release_to_reach().is_some_and(|it| it > newest);
        let origins = committed.iter().flat_map(|it| it.on(self.layer)).filter(|it| {
            it.lineage_since < newest && (it.inlet().is_some() || (it.is_origin() && !is_passing))
        });
        self.agenda.want_all(origins.map(|origin| Task::Switch(Lineage::from(origin), newest)))
    }

    /// Until a version that inherits a log has caught up, the old one runs both versions' code.
    fn take_over(&mut self, rollout: Rollout, now: Time) -> bool {
        let [previous, newest] = self.releases.range(rollout.release - 1..=rollout.release)[..] else {
            return true;
        };
        let heirs = newest.on(self.layer).filter(|it| it.since == rollout.release);
        let catch_up = |new| Some(Task::CatchUp { old: previous.heir(new)?.into(), new: new.into() });
        self.agenda.want_all(heirs.filter_map(catch_up))
            || self.agenda.wait_until(self.course.entered_at + TAKE_OVER_WITHIN, now)
    }

    /// A node that was written off, or that an older store lacks, may yet deliver to an inlet that goes with the oldest release.
    fn close_inlets(&mut self, committed: &[&Release]) -> bool {
        let [old, kept, ..] = committed else { return true };
        let ended = old.on(self.layer).filter(|it| it.is_way_up() && kept.heir(it).is_none());
        let closing = Vec::from_iter(ended.map(|inlet| Task::CloseInlet(inlet.into())));
        // Before they go, since the cloud may yet lose its record of the write-off.
        let must_divert = !closing.is_empty() && self.has_written_off();
        self.agenda.want_all(closing) && (!must_divert || self.agenda.want(Task::Divert(kept.number)))
    }

    /// Devices may have delivered to a fog's first logs already, so it does not give those up.
    fn abandon(&mut self, rollout: Rollout, cause: String, now: Time) -> Option<Rollout> {
        if self.next.is_some() || (self.layer == Layer::Fog && rollout.is_first()) {
            return None;
        }
        let cause = format!("release {} did not start, and nothing has changed: {cause}", rollout.release);
        if !self.calls.fail(rollout.release, &cause) {
            self.succession.fail(cause, now);
        }
        Some(rollout.to(Phase::Abandoning))
    }

    /// For the same reason, only the cloud deletes what it has abandoned. The others try again with all that they have.
    fn undo(&mut self, Rollout { release, .. }: Rollout) -> bool {
        self.layer != Layer::Cloud
            || (self.delete(release, release - 1) && self.agenda.want(Task::Discard(release)))
    }

    /// A release that is no longer stored has been through this already.
    fn delete(&mut self, old: ReleaseNo, kept: ReleaseNo) -> bool {
        let Some(release) = self.releases.get(old) else { return true };
        self.upkeep.has_old_broadcasts |= release.on(self.layer).any(|it| it.outlet().is_some());
        self.agenda.want(Task::Delete { old, kept })
    }
}

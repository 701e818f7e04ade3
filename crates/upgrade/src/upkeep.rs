//! What outlasts its versions: releases and broadcasts, until no node can need them, and the subjects of inlets.

use std::collections::BTreeSet;

use garoa_plan::{Layer, Pruning, ReleaseNo, Rollout};

use crate::{Controller, Outcome, Task, Time};

const CHECKPOINTS_WITHIN: Time = Time::from_secs(6);

#[derive(Default)]
pub(crate) struct Upkeep {
    pub has_old_broadcasts: bool,
    last_pruning: Option<Pruning>,
    /// The pruning that is under way, with its floor, and then what the checkpoints need.
    pruning: Option<(Pruning, ReleaseNo)>,
    needs: Option<(ReleaseNo, BTreeSet<ReleaseNo>)>,
    /// The floor that the last one fell short of, for a checkpoint that was behind, and when to try again.
    owed: Option<(ReleaseNo, Time)>,
}

impl Upkeep {
    pub fn resuming(last_pruning: Option<Pruning>) -> Upkeep {
        Upkeep { has_old_broadcasts: true, last_pruning, ..Upkeep::default() }
    }

    pub fn note(&mut self, time: Time, task: &Task, outcome: Outcome) {
        match (task, outcome) {
            (Task::DeleteBroadcasts(_), _) => self.has_old_broadcasts = false,
            (Task::Survey, Outcome::Needs(reread_from, named)) => self.needs = Some((reread_from, named)),
            (Task::Prune { floor, now, .. }, _) => {
                let short_of = self.pruning.map(|(_, wanted)| wanted).filter(|wanted| wanted > floor);
                self.owed = short_of.map(|wanted| (wanted, time + CHECKPOINTS_WITHIN));
                (self.last_pruning, self.pruning, self.needs) = (Some(*now), None, None)
            }
            _ => {}
        }
    }
}

impl Controller {
    pub(crate) fn keep_up(&mut self, time: Time) {
        let Some(rollout) = self.rollout else { return };
        let delivered_by = |layer: Layer| Some(self.said_by_cloud()?.delivered_by(layer)?.oldest());
        let below = [Layer::Device, Layer::Fog].into_iter().filter(|layer| *layer < self.layer);
        // Nothing can be said until the cloud has.
        let Some(oldest_below) = below.map(delivered_by).min().unwrap_or(Some(ReleaseNo::MAX)) else {
            return;
        };

        let is_at_rest = rollout.is_at_rest() && self.next.is_none();
        if self.upkeep.has_old_broadcasts
            && is_at_rest
            && self.layer != Layer::Device
            && oldest_below >= rollout.oldest
        {
            self.agenda.want(Task::DeleteBroadcasts(rollout));
        }
        if is_at_rest && self.layer != Layer::Device && self.has_written_off() {
            self.agenda.want(Task::Divert(rollout.oldest));
        }
        let in_use = if self.layer == Layer::Cloud { self.fleet.oldest() } else { Some(oldest_below) };
        self.prune(time, rollout, in_use.map_or(rollout.oldest, |it| it.min(rollout.oldest)), is_at_rest);
    }

    fn prune(
        &mut self,
        time: Time,
        Rollout { first, release, .. }: Rollout,
        in_use: ReleaseNo,
        is_at_rest: bool,
    ) {
        let Upkeep { last_pruning, pruning, needs, owed, .. } = &mut self.upkeep;
        let (now, last) = (
            Pruning { in_use, newest: release },
            last_pruning.unwrap_or(Pruning { in_use: first, newest: first }),
        );
        if pruning.is_none() && is_at_rest && self.calls.is_idle() {
            *pruning = now.floor_since(last, self.layer).map(|floor| (now, floor));
            let due = owed.filter(|(_, at)| self.agenda.wait_until(*at, time));
            *pruning = pruning.or(due.map(|(floor, _)| (last, floor)));
        }
        // An absent fog may have a late backlog, which is replayed with the cloud's releases, however old.
        let may_have_late_backlog =
            self.fleet.on(Layer::Fog).any(|(fog, _)| self.fleet.present().all(|it| it.0 != fog));
        match (*pruning, needs.clone()) {
            (Some(_), None) if !may_have_late_backlog => self.agenda.want(Task::Survey),
            (Some((now, floor)), Some((reread_from, named))) => {
                self.agenda.want(Task::Prune { floor: floor.min(reread_from), named, now })
            }
            _ => false,
        };
    }
}

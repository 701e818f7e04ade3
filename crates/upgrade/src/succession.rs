//! Where the next release comes from.
//!
//! A node below fetches it from the cloud. The cloud plans it for a caller, unless a node shows that the cloud has gone
//! back to an older store. It then **recovers** the releases that it has lost, which it signed itself. If it cannot, or has
//! given their numbers to others meanwhile, that node has **forked**: the cloud copies its releases, so that its tuples can
//! be replayed, and moves on past their numbers, so that it can deliver them.

use std::collections::BTreeMap;
use std::time::Duration;

use garoa_clock::Backoff;
use garoa_plan::{Layer, Phase, Release, ReleaseNo, Rollout, are_forked};

use crate::{Controller, Intent, Task, Time, Trouble};

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));

#[derive(Default)]
pub(crate) struct Succession {
    /// Why the node is not getting to a release that it should have.
    pub setback: Option<Trouble>,
    /// In the cloud: the forked nodes whose releases have been copied, each with the digest of its newest.
    pub salvaged: BTreeMap<String, u64>,
    failed_starts: u32,
    retry_at: Time,
}

impl Succession {
    pub fn fail(&mut self, cause: String, now: Time) {
        self.set_back(cause, now);
        self.retry_at = now + BACKOFF.pause(self.failed_starts);
        self.failed_starts = self.failed_starts.saturating_add(1);
    }

    fn succeed(&mut self) {
        (self.setback, self.failed_starts, self.retry_at) = Default::default();
    }

    fn set_back(&mut self, cause: String, now: Time) {
        self.setback = Some(Trouble::after(self.setback.as_ref(), cause, now));
    }
}

impl Controller {
    /// By what the cloud says to a node below.
    pub(crate) fn release_to_reach(&self) -> Option<ReleaseNo> {
        let own = self.rollout.filter(|_| self.layer != Layer::Cloud)?.release;
        Some(self.said_by_cloud()?.goal(&self.node, self.layer, own))
    }

    /// Whether a node below has yet to hear from the cloud, or is getting on towards what that wants.
    pub fn is_catching_up(&self) -> bool {
        let is_behind = self.release_to_reach() > self.course.in_force && self.succession.setback.is_none();
        self.rollout.is_some() && (matches!(self.intent, Intent::Unknown) || is_behind)
    }

    /// The releases that a new one must be able to run beside: those that are live here, and on the fogs that must take
    /// it. Otherwise the devices that took it would find no fog to take their tuples.
    pub fn to_run_beside(&self) -> Vec<&Release> {
        let live = self.rollout.map(Rollout::live).unwrap_or_default();
        let on_fogs = self.committed().and_then(|newest| self.fleet.oldest_on_fogs(newest));
        self.releases.range(on_fogs.map_or(live.start, |it| it.min(live.start))..live.end)
    }

    pub(crate) fn look_for_release(&mut self, now: Time) {
        // It may begin while the end of a phase is being stored, but not take a number that is still being cleared.
        match self
            .rollout
            .filter(|it| it.phase == Phase::Abandoning)
            .or(self.next.flatten())
            .or(self.rollout)
            .map(|it| it.phase)
        {
            Some(Phase::Starting | Phase::Abandoning | Phase::Removing) => return,
            Some(Phase::Switching) => return self.succession.succeed(),
            _ => {}
        }
        let number = self.rollout.map_or(ReleaseNo::FIRST, |it| it.release + 1);
        let may_retry = self.agenda.wait_until(self.succession.retry_at, now);
        let source =
            if self.layer == Layer::Cloud { self.source_in_cloud(number) } else { self.fetch(number) };
        let Some(task) = source else { return self.succession.succeed() };

        let caller = if let Task::Plan(caller) = task { caller } else { None };
        if let Some(cause) = self.agenda.failure(&task) {
            self.succession.set_back(cause.to_owned(), now);
        }
        let (deployment, number) = match task {
            Task::Fetch { deployment, release, .. } => (Some(deployment), release),
            _ => (None, number),
        };
        let is_here = self.agenda.want(task.clone()) && (may_retry || caller.is_some());
        let Some(release) = self.releases.get(number).filter(|_| is_here) else { return };

        if self.committed().is_some_and(|own| are_forked(own.digest, release.parent)) {
            if let Task::Recover { node, .. } = &task {
                self.fleet.cannot_recover(node, number);
                self.look_for_release(now);
            } else {
                self.succession.set_back(format!("release {number} follows another than this node has"), now);
            }
        } else if let Some(overlap) = release.overlap(&self.live()) {
            self.succession.set_back(format!("release {number} has to wait: {}", overlap.message), now);
        } else if self.next.is_none() && self.rollout.is_none_or(Rollout::is_at_rest) {
            if caller.is_some() {
                self.calls.begin(
                    release,
                    &self.releases.range(self.rollout.map(Rollout::live).unwrap_or_default()),
                );
            }
            let deploy = Rollout::deploy(deployment.unwrap_or(release.digest), number);
            self.next = Some(Some(self.rollout.map_or(deploy, Rollout::upgrade)));
        }
    }

    fn fetch(&self, next: ReleaseNo) -> Option<Task> {
        let Intent::Deployed(wanted) = &self.intent else { return None };
        let is_joining = self.rollout.is_none();
        let release = if is_joining { wanted.first_for(self.layer) } else { next };
        (is_joining || Some(next) <= self.release_to_reach()).then_some(Task::Fetch {
            deployment: wanted.deployment,
            release,
            is_joining,
        })
    }

    /// A caller waits for a recovery, unless that is failing. One whose change has been planned goes first.
    fn source_in_cloud(&mut self, next: ReleaseNo) -> Option<Task> {
        let plan = self.calls.next().map(|call| Task::Plan(Some(call)));
        let (recovery, mut moving_on) = (self.fleet.to_recover_from(next), None);
        self.succession.salvaged.clear();
        for (node, (release, digest)) in self.forks().into_iter().filter(|_| recovery.is_none()) {
            if self.agenda.want(Task::Salvage { node: node.clone(), release }) {
                self.succession.salvaged.extend((release < next).then_some((node.take(), digest)));
                moving_on = moving_on.or((release >= next).then_some(Task::Plan(None)));
            }
        }
        match plan {
            Some(plan) if self.agenda.has_begun(&plan) || self.succession.setback.is_some() => Some(plan),
            plan => recovery.map(|node| Task::Recover { node, release: next }).or(plan).or(moving_on),
        }
    }
}

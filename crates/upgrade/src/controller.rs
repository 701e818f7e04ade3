//! One pipeline on one node: what its manager knows, and the round that follows each input.

use std::collections::{BTreeMap, BTreeSet};

use garoa_plan::{
    Layer, MAX_LIVE_WITH_ROLLBACK, NodeId, NodeIdRef, Numbers, Operator, Phase, Pruning, Release, ReleaseNo,
    Rollout,
};
use garoa_proto::{Canary, Delivered, Deployed, Holder};

use crate::agenda::Agenda;
use crate::calls::Calls;
use crate::course::Course;
use crate::drain::Drain;
use crate::succession::Succession;
use crate::upkeep::Upkeep;
use crate::{CallId, Fleet, Outcome, Releases, Report, Task, Time, Trouble};

/// What a manager finds in its store when it starts, besides releases.
#[derive(Clone, Default)]
pub struct Stored {
    pub rollout: Option<Rollout>,
    pub holders: BTreeMap<NodeId, Holder>,
    pub pruning: Option<Pruning>,
}

/// What the cloud wants of a node below it.
#[derive(Clone, Debug, Default)]
pub enum Intent {
    /// To go on with what it has.
    #[default]
    Unknown,
    Removed,
    Deployed(Box<Deployed>),
}

#[derive(Debug)]
pub enum Input {
    Finished(Task, Result<Outcome, String>),
    /// A deployment, an upgrade or a rollback. It is [planned](Task::Plan) when its turn comes.
    Change(CallId),
    Remove(CallId),
    /// In the cloud: a node has begun a session, or no longer has one.
    Present(NodeId, Layer),
    Absent(NodeId),
    /// What it says of itself in that session.
    Heard(NodeId, Option<Deployed>),
    /// Answered behind what the inputs before it have led it to [tell](Effect::Tell). A node is told nothing until it has
    /// been heard in this way, since floors that leave it out would have it give up what it has yet to deliver.
    Ping(CallId),
    /// It is to begin with this release.
    Join(CallId, NodeId, ReleaseNo),
    Pin(CallId, NodeId, bool),
    WriteOff(CallId, NodeId),
    /// Below the cloud.
    Intent(Intent),
    /// On a device: the fog that it sends to.
    Fog(NodeId),
}

#[derive(Debug)]
pub enum Effect {
    /// Answer it with [`Input::Finished`].
    Start(Task),
    Cancel(Task),
    /// What this node has, for the cloud or, being the cloud, for its followers.
    Tell(Option<Deployed>),
    Answer(CallId, Result<Report, String>),
    /// Call again at this time, unless an input comes before.
    WakeAt(Time),
}

pub struct Controller {
    pub(crate) node: NodeId,
    pub(crate) layer: Layer,
    /// As it is stored, and what is being stored in its place.
    pub(crate) rollout: Option<Rollout>,
    pub(crate) next: Option<Option<Rollout>>,
    pub(crate) releases: Releases,
    pub(crate) agenda: Agenda,
    pub(crate) course: Course,
    pub(crate) drain: Drain,
    pub(crate) succession: Succession,
    pub(crate) upkeep: Upkeep,
    pub(crate) calls: Calls,
    pub(crate) fleet: Fleet,
    pub(crate) intent: Intent,
    told: Option<Deployed>,
}

impl Controller {
    pub fn new(
        node: &NodeIdRef,
        layer: Layer,
        Stored { rollout, mut holders, pruning }: Stored,
    ) -> Controller {
        holders.retain(|_, holder| Some(holder.deployment) == rollout.map(|it| it.deployment));
        Controller {
            node: node.to_owned(),
            layer,
            rollout,
            next: None,
            releases: Releases::default(),
            agenda: Agenda::default(),
            course: Course::resuming(rollout),
            drain: Drain::default(),
            succession: Succession::default(),
            upkeep: Upkeep::resuming(pruning),
            calls: Calls::default(),
            fleet: Fleet::new(holders),
            intent: Intent::Unknown,
            told: None,
        }
    }

    /// Takes all the inputs that are ready, since a round looks at every node.
    pub fn handle(&mut self, now: Time, inputs: impl IntoIterator<Item = Input>) -> Vec<Effect> {
        inputs.into_iter().for_each(|input| self.note(now, input));
        let told = self.told.clone();
        // What one part decides may matter to another that has had its turn.
        let mut before = None;
        loop {
            self.decide(now);
            let after = Some((self.agenda.end_round(), self.told.clone(), self.next, self.calls.is_idle()));
            if std::mem::replace(&mut before, after) == before {
                break;
            }
        }
        let mut effects = Vec::from_iter((self.told != told).then(|| Effect::Tell(self.told.clone())));
        effects.append(&mut self.calls.answers);
        self.agenda.carry_out(before.map(|it| it.0).unwrap_or_default(), now, &mut effects);
        effects
    }

    fn decide(&mut self, now: Time) {
        let is_running = !self.is_to_be_removed()
            && self.load_releases()
            && !self.rollout.is_some_and(|it| self.rejoin(it));
        if is_running {
            self.take_steps(now);
            self.enforce_timeout(now);
            self.store_holders();
            self.look_for_release(now);
            self.keep_up(now);
        } else if self.is_to_be_removed() {
            self.remove();
        } else if let Some(trouble) = self.agenda.trouble(now) {
            self.calls.refuse_all(&trouble.cause);
        }
        self.agenda.want_all(self.next.map(Task::Store));
        self.told = self.describe(is_running);
        self.answer_calls(now);
    }

    fn note(&mut self, now: Time, input: Input) {
        match input {
            Input::Finished(task, result) => {
                if self.agenda.finish(&task, result.as_ref().err().cloned(), now) {
                    result.into_iter().for_each(|it| self.note_outcome(now, &task, it));
                }
            }
            Input::Change(call) => self.calls.queue(call),
            Input::Remove(call) => self.calls.remove(call),
            Input::Present(node, layer) => self.fleet.arrive(node, layer),
            Input::Absent(node) => self.fleet.leave(&node),
            Input::Heard(node, own) => self.hear(&node, own),
            Input::Ping(call) => self.calls.dismiss(call),
            Input::Join(call, node, release) => self.join(call, &node, release),
            Input::Pin(call, node, is_pinned) => self.amend(call, &node, |it| it.is_pinned = is_pinned),
            Input::WriteOff(call, node) => {
                self.amend(call, &node, |it| (it.is_written_off, it.is_pinned) = (true, false))
            }
            Input::Intent(intent) => self.intent = intent,
            Input::Fog(fog) => self.course.fog = Some(fog),
        }
    }

    fn note_outcome(&mut self, now: Time, task: &Task, outcome: Outcome) {
        match (task, outcome) {
            (Task::Store(rollout), _) => self.enter(now, *rollout),
            (Task::StoreHolder(node, revision), _) => self.fleet.stored(node, *revision),
            (Task::Mend(_), _) => self.course.is_mended = true,
            (Task::Watch(version, release), Outcome::Frontier(frontier)) => {
                if let Some(operator) = self.releases.version(version) {
                    self.drain.note(operator, *release, frontier);
                }
            }
            (Task::Plan(Some(call)), Outcome::Nothing) => self.calls.dismiss(*call),
            (Task::Recover { node, release }, Outcome::Nothing) => self.fleet.cannot_recover(node, *release),
            (_, Outcome::Release(release)) => self.releases.insert(*release),
            (task, outcome) => self.upkeep.note(now, task, outcome),
        }
    }

    /// The rollout has been stored.
    fn enter(&mut self, now: Time, rollout: Option<Rollout>) {
        self.rollout = rollout;
        self.next.take_if(|next| *next == rollout);
        self.course.entered_at = now;
        self.calls.enter(rollout, now);
        if rollout.is_none() {
            self.course = Course { fog: self.course.fog.take(), ..Course::resuming(None) };
            (self.releases, self.drain, self.upkeep) = Default::default();
            self.fleet.forget_holders();
        }
    }

    /// Keeps in memory the releases that decisions rest on. False until it has those that it cannot do without.
    fn load_releases(&mut self) -> bool {
        let Some(Rollout { first, oldest, release, .. }) = self.rollout else { return true };
        let recent = if self.layer == Layer::Cloud { release - MAX_LIVE_WITH_ROLLBACK } else { oldest };
        let essential = first.max(recent.min(oldest - 1))..=release;
        let mut needed = BTreeSet::from_iter(essential.clone().each().chain(self.fleet.releases()));
        needed.retain(|number| (first..=release).contains(number));
        self.releases.retain(|number| number == release + 1 || needed.contains(&number));
        needed.retain(|number| self.releases.get(*number).is_none());

        let (mut is_loaded, mut is_tried) = (true, true);
        for number in needed {
            let is_done = self.agenda.want(Task::Load(number));
            is_tried &= is_done || self.agenda.failure(&Task::Load(number)).is_some();
            is_loaded &= is_done || !essential.contains(&number);
        }
        let is_whole =
            is_loaded && self.live().len() == self.rollout.map_or(0, |it| it.live().each().count());
        self.course.has_resumed |= is_tried && !is_whole;
        is_whole
    }

    fn is_to_be_removed(&self) -> bool {
        self.rollout.is_some_and(|own| {
            let is_unwanted = match &self.intent {
                Intent::Unknown => self.calls.is_removing(),
                Intent::Removed => true,
                Intent::Deployed(wanted) => wanted.deployment != own.deployment,
            };
            is_unwanted || own.phase == Phase::Removing
        })
    }

    /// A pipeline whose releases cannot be read must not be taken for one that has been removed.
    fn describe(&self, is_running: bool) -> Option<Deployed> {
        let rollout = self.rollout.filter(|it| it.phase != Phase::Removing)?;
        let mut own = Deployed {
            deployment: rollout.deployment,
            release: self.course.in_force?.0,
            ..Deployed::default()
        };
        if let Some(newest) = self.releases.get(own.release()) {
            own.digest = newest.digest;
            own.canary = newest.stable.map(|stable| Canary {
                layer: newest.lowest_layer().to_string(),
                nodes: newest.terms.canary.iter().cloned().collect(),
                stable: stable.0,
            });
        }
        if self.layer == Layer::Cloud {
            own.forked.clone_from(&self.succession.salvaged);
            self.fleet.sum_up(&mut own, is_running.then_some(&self.releases));
        } else {
            let outlets = self.drain.outlets_past(rollout.oldest, &self.live(), self.layer);
            own.delivered.insert(self.layer.to_string(), Delivered { oldest: rollout.oldest.0, outlets });
        }
        Some(own)
    }

    /// What the cloud says of the deployment that this node has.
    pub(crate) fn said_by_cloud(&self) -> Option<&Deployed> {
        match &self.intent {
            Intent::Deployed(said) => Some(&**said).filter(|it| Some(it.deployment) == self.deployment()),
            _ => self.told.as_ref().filter(|_| self.layer == Layer::Cloud),
        }
    }

    /// Whether the cloud has stopped waiting for some node.
    pub(crate) fn has_written_off(&self) -> bool {
        self.said_by_cloud().is_some_and(|it| !it.written_off.is_empty())
    }

    pub(crate) fn deployment(&self) -> Option<u64> {
        self.rollout.map(|it| it.deployment)
    }

    /// The newest release that tuples may travel under.
    pub(crate) fn committed(&self) -> Option<&Release> {
        self.releases.get(self.rollout?.committed()?)
    }

    pub fn rollout(&self) -> Option<Rollout> {
        self.rollout
    }

    pub fn releases(&self) -> &Releases {
        &self.releases
    }

    /// Oldest first.
    pub fn live(&self) -> Vec<&Release> {
        self.releases.range(self.rollout.map(Rollout::live).unwrap_or_default())
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// Whether an old version has nothing left to do, in a release that stays live for the sake of others.
    pub fn is_spent(&self, operator: &Operator) -> bool {
        self.drain.is_spent(operator)
    }

    /// Whether it has done what it can to get a stored pipeline running.
    pub fn has_resumed(&self) -> bool {
        self.course.has_resumed
    }

    /// Whether it has no pipeline, and none to come.
    pub fn is_empty(&self) -> bool {
        self.rollout.is_none() && self.agenda.is_empty() && !matches!(self.intent, Intent::Deployed(_))
    }

    pub fn trouble(&self, now: Time) -> Option<Trouble> {
        let phase = self.rollout.map_or(Phase::Starting, |it| it.phase);
        let failing = self.agenda.trouble(now);
        let failing = failing.map(|it| Trouble { cause: format!("while {phase}: {}", it.cause), ..*it });
        self.succession.setback.clone().or(failing)
    }
}

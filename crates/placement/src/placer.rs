//! Passes each input to the part that it concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use garoa_plan::Kind;
use garoa_proto::Version;

use crate::decision::Need;
use crate::guests::Guests;
use crate::job::Job;
use crate::meter::Meters;
use crate::node::Node;
use crate::{Effect, Input, Load, Question, Settings, Time, Work};

/// Anybody on the network can announce a peer.
const MOST_PEERS: usize = 64;

/// One node's decisions.
pub struct Placer {
    pub(crate) node: Node,
    pub(crate) jobs: BTreeMap<Work, Job>,
    pub(crate) sources: BTreeMap<Work, Meters>,
    pub(crate) guests: Guests,
    /// When each rule's alert was last demanded, and why, for as long as its episode lasts.
    pub(crate) alerts: BTreeMap<String, (Time, String)>,
}

impl Placer {
    pub fn new(settings: Settings) -> Placer {
        let (jobs, sources, alerts) = Default::default();
        Placer { node: Node::new(settings), jobs, sources, guests: Guests::default(), alerts }
    }

    pub fn handle(&mut self, now: Time, input: Input) -> Vec<Effect> {
        let (node, jobs) = (&mut self.node, self.jobs.values_mut());
        node.now = node.now.max(now);
        match input {
            Input::Tick => self.tick(),
            Input::Assigned { pipeline, versions } => self.assign(&pipeline, &versions),
            Input::Answers(answers) => self.hear(answers),
            Input::Sample => self.sample(),
            Input::Advice(advice) => self.advise(*advice),
            Input::Drain(is_drained) => self.drain(is_drained),

            Input::PeerFound(peer) => {
                let is_peer = peer.layer == node.settings.layer && peer.name != node.settings.name;
                let has_room = node.peers.len() < MOST_PEERS || node.peers.contains_key(&peer.name);
                if is_peer && has_room && node.peers.insert(peer.name.clone(), peer).is_none() {
                    jobs.for_each(|job| job.retry = Default::default());
                }
            }
            Input::PeerLost(name) => drop(node.peers.remove(&name)),
            Input::Surveyed(answers) => node.surveyed(answers),
            Input::Linked(index) => {
                if let Some(upstream) = node.linked(index) {
                    jobs.for_each(|job| job.follow_link(node, &upstream));
                }
            }
            Input::Unlinked => node.unlinked(),
            Input::Unreachable(index) => node.unreachable(index),
            Input::Congested(time) => jobs.for_each(|job| job.excuse(node, time)),

            Input::Accepted(session) => jobs.for_each(|job| job.accepted(session)),
            Input::HandedBack(session, why) => jobs.for_each(|job| job.handed_back(node, session, &why)),
            Input::Ended(session, why) => jobs.for_each(|job| job.end_session(node, session, &why)),
            Input::Pinged(session, round_trip) => (jobs.flat_map(Job::copies_mut))
                .filter(|copy| copy.session() == Some(session))
                .for_each(|copy| copy.pinged(round_trip)),
            Input::Slack(session, slack) => (jobs.flat_map(Job::copies_mut))
                .filter(|copy| copy.session() == Some(session))
                .for_each(|copy| copy.slack = slack),

            Input::Offered(id, offer) => {
                let own =
                    self.jobs_here().fold(Need::default(), |sum, job| sum.plus(Need::of(&job.workload())));
                let response = self.response_here();
                self.guests.consider(&mut self.node, id, *offer, own, response);
            }
            Input::Reported(id, workload) => self.guests.update(node, id, workload),
            Input::Left(id) => self.guests.evict(node, id),
        }
        self.finish()
    }

    /// Restores what must always hold, whatever the input was.
    pub(crate) fn finish(&mut self) -> Vec<Effect> {
        for job in self.jobs.values_mut() {
            job.keep_running(&mut self.node);
            job.run_here(&mut self.node);
        }
        self.node.check_link();
        self.node.pace(self.sources.keys());
        std::mem::take(&mut self.node.effects)
    }

    /// While this holds, the moving copies should be asked often: the old one stops once they are level.
    pub fn is_moving(&self) -> bool {
        self.jobs.values().any(|job| job.moving.is_some())
    }

    /// For how long the copies of some work should put off their checkpoints. One that is moving across a slow link
    /// would otherwise find, each time that it has fetched a checkpoint, that the log has been trimmed past it.
    pub fn checkpoint_pause(&self, work: &Work) -> Duration {
        let moving = self.jobs.get(work).and_then(|job| job.moving.as_ref()).filter(|it| it.is_accepted);
        moving.map_or(Duration::ZERO, |moving| 3 * moving.copy.slack)
    }

    /// Whether this is a source, and a rule of its pipeline is away.
    pub fn feeds_work_away(&self, source: &Work) -> bool {
        let is_away = |job: &Job| job.work.pipeline == source.pipeline && job.host().is_some();
        self.sources.contains_key(source) && self.jobs.values().any(is_away)
    }

    /// Whom to ask for their load: everything, or only the two copies of what is moving.
    pub fn questions(&self, only_moving: bool) -> Vec<Question> {
        let mut questions = Vec::new();
        let mut ask = |work: &Work, meters: &Meters, host: &str| {
            questions.extend(meters.versions().map(|version| Question {
                work: work.clone(),
                version,
                host: host.into(),
            }));
        };
        for job in self.jobs.values() {
            let incoming = job.moving.as_ref().filter(|moving| moving.is_accepted).map(|moving| &moving.copy);
            for copy in job.copy.iter().filter(|_| !only_moving || incoming.is_some()).chain(incoming) {
                ask(&job.work, &copy.meters, copy.name(&self.node));
            }
        }
        for (source, meters) in self.sources.iter().filter(|_| !only_moving) {
            ask(source, meters, &self.node.settings.name);
        }
        questions
    }

    fn hear(&mut self, answers: Vec<(Question, Option<Load>)>) {
        let (node, mut asked) = (&mut self.node, BTreeSet::new());
        for (Question { work, version, host }, load) in answers {
            if let Some(meters) = self.sources.get_mut(&work) {
                meters.record(node.now, version, load.clone());
            }
            let mut copies = self.jobs.get_mut(&work).into_iter().flat_map(Job::copies_mut);
            if let Some(copy) = copies.find(|copy| copy.name(node) == host) {
                copy.meters.record(node.now, version, load);
                asked.insert(work);
            }
        }
        self.jobs
            .values_mut()
            .filter(|job| asked.contains(&job.work))
            .for_each(|job| job.compare_copies(node));
    }

    fn assign(&mut self, pipeline: &str, versions: &[Version]) {
        let work =
            |version: &Version| Work { pipeline: pipeline.to_owned(), operator: version.operator.clone() };
        let versions_of = |work: &Work, kind| -> Vec<Version> {
            versions
                .iter()
                .filter(|it| it.operator == work.operator && it.kind() == Some(kind))
                .cloned()
                .collect()
        };
        for version in versions {
            match version.kind() {
                Some(Kind::Rule) => {
                    self.jobs.entry(work(version)).or_insert_with(|| Job::new(work(version)));
                }
                Some(Kind::Source) => drop(self.sources.entry(work(version)).or_default()),
                _ => {}
            }
        }
        for job in self.jobs.values_mut().filter(|job| job.work.pipeline == pipeline) {
            job.assign(&mut self.node, versions_of(&job.work, Kind::Rule));
            job.run_here(&mut self.node);
        }
        for (source, meters) in self.sources.iter_mut().filter(|(source, _)| source.pipeline == pipeline) {
            meters.follow(self.node.now, &versions_of(source, Kind::Source));
        }
        self.jobs.retain(|_, job| !job.versions.is_empty());
        self.sources.retain(|_, meters| meters.versions().next().is_some());
    }

    fn tick(&mut self) {
        for job in self.jobs.values_mut() {
            job.check_patience(&mut self.node);
            job.check_silence(&mut self.node);
        }
        self.guests.check(&mut self.node);
        self.node.ease();
        // One at a time, since each prediction assumes that the others stay where they are.
        if !self.is_moving() && self.node.now >= self.node.settled_at {
            self.jobs.values_mut().any(|job| job.come_home(&mut self.node));
        }
    }
}

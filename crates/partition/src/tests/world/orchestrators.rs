//! What each node's orchestrator does: a real [`Placer`] says where its rules run.

use std::collections::VecDeque;
use std::time::Duration;

use garoa_placement::{Effect, GuestId, Input, Load, Placer, Question, SessionId, Settings, Times, Work};
use garoa_plan::{CLOUD, Layer, Operator};
use garoa_proto::{Identity, Version};
use garoa_upgrade::assigned as version;

use super::World;
use super::processes::{Process, Slot};

const TICK: Duration = Duration::from_millis(250);

pub struct Orchestrator {
    placer: Placer,
    upstreams: Vec<String>,
    uptime: Duration,
    /// What others have said, which it hears in order and some time later.
    inputs: VecDeque<Input>,
}

pub struct Session {
    home: String,
    id: SessionId,
    host: String,
}

impl Orchestrator {
    pub fn new(name: &str, layer: Layer, fog: Option<&str>) -> Orchestrator {
        let upstreams =
            Vec::from_iter(fog.into_iter().chain((layer != Layer::Cloud).then_some(CLOUD)).map(String::from));
        let settings = Settings {
            name: name.into(),
            layer,
            engine: Some(String::new()),
            is_hosting: true,
            hosting_cpu: 1.0,
            cores: 1.0,
            upstreams: upstreams.clone(),
            times: Times::default(),
        };
        Orchestrator {
            placer: Placer::new(settings),
            upstreams,
            uptime: Duration::ZERO,
            inputs: VecDeque::new(),
        }
    }

    pub fn is_at_rest(&self) -> bool {
        !self.placer.is_moving()
    }
}

impl World {
    /// Asks for one of a node's rules to be moved. It may be refused.
    pub fn move_any(&mut self, name: &str) {
        let Some(node) = self.nodes.get(name).filter(|it| it.is_running()) else { return };
        let rules = Vec::from_iter(node.release().on(node.layer).filter(|it| it.rule().is_some()));
        let Some(rule) = self.rng.choice(rules) else { return };
        let work = Work { pipeline: "p".into(), operator: rule.name.clone() };
        let to = self.rng.choice([name, "fog", CLOUD]).unwrap();
        let Orchestrator { placer, uptime, .. } = &mut self.node(name).orchestrator;
        let effects = placer.move_by_hand(*uptime, &work, to).unwrap_or_default();
        self.carry_out(name, effects);
    }

    pub fn drain(&mut self, name: &str, is_drained: bool) {
        self.handle(name, Input::Drain(is_drained));
    }

    /// Makes a node run exactly these versions.
    pub(super) fn apply(&mut self, name: &str, running: &[Operator]) {
        let versions = Vec::from_iter(running.iter().map(version));
        self.processes
            .retain(|it| it.node != name || it.slot != Slot::Stray || running.contains(&it.operator));
        let fixed = Vec::from_iter(versions.iter().filter(|it| it.kind != "operator").cloned());
        self.run(name, name, Slot::Fixed, &fixed);
        self.handle(name, Input::Assigned { pipeline: "p".into(), versions });
    }

    fn run(&mut self, home: &str, on: &str, slot: Slot, versions: &[Version]) {
        let is_own = |it: &Process| it.node == home && it.slot == slot;
        self.processes.retain(|it| !is_own(it) || versions.contains(&version(&it.operator)));
        for wanted in versions {
            // A host may hear of a version after its release has been abandoned.
            let release = self.nodes[home].store.releases.get(&wanted.release());
            let Some(operator) = release.and_then(|it| it.operator(&wanted.operator)).cloned() else {
                continue;
            };
            if !self.processes.iter().any(|it| is_own(it) && version(&it.operator) == *wanted) {
                (0..operator.partitions)
                    .for_each(|index| self.start(home, on, slot.clone(), &operator, index));
            }
        }
    }

    pub(super) fn orchestrate(&mut self, name: &str) {
        if !self.nodes[name].is_online {
            self.end_sessions(name);
        }
        while let Some(input) = self.node(name).orchestrator.inputs.pop_front() {
            self.handle(name, input);
            if self.rng.bool() {
                return;
            }
        }
        let own = &mut self.node(name).orchestrator;
        own.uptime += TICK;
        let (upstream, questions) = (own.placer.upstream(), own.placer.questions(true));
        if upstream.is_some_and(|it| !self.are_linked(name, &it.name)) {
            self.handle(name, Input::Unlinked);
        }
        let answers = questions.into_iter().map(|it| (it.clone(), self.load(name, &it))).collect();
        self.handle(name, Input::Answers(answers));
        self.handle(name, Input::Tick);
    }

    fn load(&self, home: &str, Question { work, version, host }: &Question) -> Option<Load> {
        let is_it = |it: &&Process| (&it.operator.name, it.operator.version) == (&work.operator, *version);
        let own = self
            .processes
            .iter()
            .filter(|it| it.node == home && it.runs_on == *host && it.slot != Slot::Stray);
        let position = own.filter(is_it).map(|it| it.partition.position()).reduce(|sum, it| sum + it)?;
        self.are_linked(home, host).then(|| Load { position, ..Load::default() })
    }

    /// Each end hears of it in its own time, so a guest may run on beside the copy that replaces it.
    pub(super) fn end_sessions(&mut self, name: &str) {
        let ended = Vec::from_iter(self.sessions.extract_if(.., |_, it| it.home == name || it.host == name));
        for (guest, Session { home, id, host }) in ended {
            self.send(&home, Input::Ended(id, "it is silent".into()));
            self.send(&host, Input::Left(guest));
        }
    }

    fn send(&mut self, to: &str, input: Input) {
        self.node(to).orchestrator.inputs.push_back(input);
    }

    fn handle(&mut self, name: &str, input: Input) {
        let Orchestrator { placer, uptime, .. } = &mut self.node(name).orchestrator;
        let effects = placer.handle(*uptime, input);
        self.carry_out(name, effects);
    }

    fn carry_out(&mut self, name: &str, effects: Vec<Effect>) {
        for effect in effects {
            if let Some((to, input)) = self.perform(name, effect) {
                self.send(&to, input);
            }
        }
    }

    /// Gives who hears of it, and what.
    fn perform(&mut self, name: &str, effect: Effect) -> Option<(String, Input)> {
        let guest_of = |world: &World, id| {
            world
                .sessions
                .iter()
                .find(|(_, it)| it.home == name && it.id == id)
                .map(|(guest, it)| (*guest, it.host.clone()))
        };
        match effect {
            Effect::Run(work, versions) => self.run(name, name, Slot::Own(work.operator), &versions),
            Effect::RunGuest(guest, versions) => {
                let home = self.sessions.get(&guest)?.home.clone();
                self.run(&home, name, Slot::Guest(guest), &versions);
            }
            Effect::Record(entry) => self.moves += u32::from(entry.what == "moved"),
            Effect::Pace { .. } | Effect::Observe { .. } => {}
            Effect::Survey => {
                let identify = |it: &String| {
                    let layer = self.nodes.get(it).filter(|_| self.are_linked(name, it))?.layer.to_string();
                    Some(Identity { name: it.clone(), layer, ..Identity::default() })
                };
                let answers = self.nodes[name].orchestrator.upstreams.iter().map(identify).collect();
                return Some((name.into(), Input::Surveyed(answers)));
            }
            Effect::Link { upstream, .. } => return Some((name.into(), Input::Linked(upstream))),
            Effect::Open(id, host, offer) => {
                let guest = GuestId(self.rng.u64(..));
                self.sessions.insert(guest, Session { home: name.into(), id, host: host.name.clone() });
                return Some((host.name, Input::Offered(guest, offer)));
            }
            Effect::Report(id, workload) => {
                return guest_of(self, id).map(|(guest, host)| (host, Input::Reported(guest, workload)));
            }
            Effect::Close(id) => return guest_of(self, id).map(|(guest, host)| (host, Input::Left(guest))),
            Effect::Accept(guest) => {
                return self.sessions.get(&guest).map(|it| (it.home.clone(), Input::Accepted(it.id)));
            }
            Effect::HandBack(guest, why) => {
                return self.sessions.get(&guest).map(|it| (it.home.clone(), Input::HandedBack(it.id, why)));
            }
            Effect::Refuse(guest, _) | Effect::Evict(guest) => {
                self.processes.retain(|it| it.slot != Slot::Guest(guest));
                return self
                    .sessions
                    .remove(&guest)
                    .map(|it| (it.home, Input::Ended(it.id, "it is over".into())));
            }
        }
        None
    }
}

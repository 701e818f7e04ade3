//! Each node's manager: the [`Controller`] that ships, with its session to the cloud's.

use std::collections::VecDeque;
use std::time::Duration;

use garoa_plan::{CLOUD, Layer, NodeId, Release, Terms, subject};
use garoa_proto::Deployed;
use garoa_upgrade::{CallId, Controller, Effect, Input, Intent, Releases, Task};

use super::orchestrators::Orchestrator;
use super::{Fault, Node, World};

/// How long a manager's step takes.
const STEP: Duration = Duration::from_millis(5);

/// All that a crash takes from it.
pub struct Manager {
    pub controller: Controller,
    /// Those that are under way, each with the releases that it was started with.
    tasks: Vec<(Task, Releases)>,
    inputs: Vec<Input>,
    wake_at: Option<Duration>,
    pub told: Option<Deployed>,
    /// While it has a session: what is on its way up, and down.
    session: Option<[VecDeque<Option<Deployed>>; 2]>,
    /// Whether the cloud has heard it in that session, and so tells it things.
    is_heard: bool,
    /// The fog that it knows of.
    pub fog: Option<String>,
}

/// What a caller wants.
#[derive(Clone)]
pub enum Change {
    To(String, Terms),
    Back,
}

impl Manager {
    pub fn new(name: &str, layer: Layer, stored: garoa_upgrade::Stored) -> Manager {
        let controller = Controller::new(name.into(), layer, stored);
        Manager {
            controller,
            tasks: Vec::new(),
            inputs: Vec::new(),
            wake_at: Some(Duration::ZERO),
            told: None,
            session: None,
            is_heard: false,
            fog: None,
        }
    }

    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    pub fn is_preparing(&self) -> bool {
        self.tasks.iter().any(|(task, _)| matches!(task, Task::Prepare(_)))
    }

    /// Whether it only waits, for a drain or for a node that it cannot reach.
    pub fn is_at_rest(&self) -> bool {
        let is_waiting = |(task, _): &(Task, _)| matches!(task, Task::Watch(..) | Task::Flush { .. });
        self.inputs.is_empty()
            && self.tasks.iter().all(is_waiting)
            && self.session.iter().flatten().all(VecDeque::is_empty)
    }

    pub fn describe(&self, now: Duration) -> String {
        let tasks = Vec::from_iter(self.tasks.iter().map(|it| &it.0));
        format!("{:?} {:?} {tasks:?}", self.controller.trouble(now), self.told)
    }
}

impl World {
    /// Returns once it is committed. The other nodes follow in their own time.
    pub fn upgrade(&mut self, text: &str) {
        self.change(Change::To(text.into(), Terms::default()));
    }

    pub fn change(&mut self, change: Change) {
        let before = self.cloud().manager.told.as_ref().map(|it| it.release);
        self.ask_for(change);
        self.run_until(|world| {
            assert_eq!(world.refusal, None);
            world.cloud().manager.told.as_ref().map(|it| it.release) > before
        });
    }

    /// It may yet be refused or abandoned.
    pub fn ask_for(&mut self, change: Change) {
        let call = CallId(self.rng.u64(..));
        self.changes.insert(call, change);
        self.tell_manager(CLOUD, Input::Change(call));
    }

    pub fn pin(&mut self, node: &str, is_pinned: bool) {
        self.amend(node, |call, node| Input::Pin(call, node, is_pinned));
    }

    /// Only an absent node can be.
    pub fn write_off(&mut self, node: &str) {
        if !self.nodes[node].is_online {
            self.hang_up(node);
            self.amend(node, Input::WriteOff);
        }
    }

    fn amend(&mut self, node: &str, input: impl FnOnce(CallId, NodeId) -> Input) {
        if self.cloud().manager.controller.fleet().holder(node.into()).is_some() {
            self.tell_manager(CLOUD, input(CallId(0), node.into()));
        }
    }

    /// One that was there before has been wiped.
    pub fn join(&mut self, name: &str, layer: Layer, fog: Option<&str>) {
        if self.nodes.contains_key(name) {
            self.hang_up(name);
            self.end_sessions(name);
        }
        self.processes.retain(|host| host.node != name);
        self.logs.retain(|subject, _| !subject.starts_with(&subject::on_node(name.into(), "")));
        self.add_node(name, layer, fog);
        self.run_until(|world| world.nodes[name].manager.told.is_some());
    }

    pub(super) fn add_node(&mut self, name: &str, layer: Layer, fog: Option<&str>) {
        let node = Node {
            layer,
            is_online: true,
            can_follow: true,
            fog: fog.map(str::to_owned),
            store: Default::default(),
            routes: Default::default(),
            manager: Manager::new(name, layer, Default::default()),
            orchestrator: Orchestrator::new(name, layer, fog),
        };
        self.nodes.insert(name.to_owned(), node);
    }

    pub fn hand_over(&mut self, name: &str, fog: &str) {
        self.node(name).fog = Some(fog.to_owned());
    }

    pub(super) fn restart_manager(&mut self, name: &str) {
        let followers = Vec::from_iter(self.nodes.keys().filter(|it| name == CLOUD || *it == name).cloned());
        followers.iter().for_each(|follower| self.hang_up(follower));
        self.changes.retain(|_, _| name != CLOUD);
        let node = self.node(name);
        node.manager = Manager::new(name, node.layer, node.store.records.clone());
        self.tell_manager(name, None);
    }

    pub fn manage(&mut self, name: &str) {
        self.uptime += STEP;
        if self.is_unlucky() && self.rng.u8(..100) == 0 {
            return self.restart_manager(name);
        }
        let Node { manager, fog, .. } = self.node(name);
        if let Some(fog) = fog.clone().filter(|it| manager.fog.as_ref() != Some(it)) {
            manager.fog = Some(fog.clone());
            self.tell_manager(name, Input::Fog(fog.into()));
        }
        if self.nodes[name].manager.wake_at.is_some_and(|time| time <= self.uptime) {
            self.tell_manager(name, None);
        }
        if name != CLOUD {
            self.follow(name);
        }
        // As in the service, several may have ended by the time that the controller hears of any.
        if let Some(at) = self.rng.choice(0..self.nodes[name].manager.tasks.len()) {
            let (task, releases) = self.nodes[name].manager.tasks[at].clone();
            if let Some(result) = self.attempt(name, &task, &releases) {
                narrate!("{name}: {task:?} {}", result.as_ref().err().map_or("", String::as_str));
                let manager = &mut self.node(name).manager;
                manager.tasks.retain(|it| it.0 != task);
                manager.inputs.push(Input::Finished(task, result));
            }
        }
        if !self.nodes[name].manager.inputs.is_empty() && self.rng.u8(..10) == 0 {
            self.tell_manager(name, None);
        }
    }

    fn follow(&mut self, name: &str) {
        let Node { is_online, can_follow, layer, manager, .. } = &self.nodes[name];
        let told = &self.cloud().manager.told;
        if !is_online || !can_follow || told.is_none() {
            return self.hang_up(name);
        }
        let new = manager.session.is_none().then(|| [[manager.told.clone()].into(), VecDeque::new()]);
        let (layer, is_up) = (*layer, self.rng.bool());
        let manager = &mut self.node(name).manager;
        let Some([up, down]) = &mut manager.session else {
            (manager.session, manager.is_heard) = (new, false);
            return self.tell_manager(CLOUD, Input::Present(name.into(), layer));
        };
        let is_up = is_up || !manager.is_heard;
        match (is_up, if is_up { up } else { down }.pop_front()) {
            (_, None) => {}
            (true, Some(mut own)) => {
                if self.fault == Some(Fault::LostReleasesGoUnnoticed) {
                    let newest = self.cloud().release().number;
                    own.iter_mut().for_each(|it| (it.release, it.digest) = (it.release.min(newest.0), 0));
                }
                self.tell_manager(CLOUD, Input::Heard(name.into(), own));
                let (told, manager) = (self.cloud().manager.told.clone(), &mut self.node(name).manager);
                if !std::mem::replace(&mut manager.is_heard, true) {
                    manager.session.iter_mut().for_each(|[_, down]| *down = [told.clone()].into());
                }
            }
            (false, Some(mut wanted)) => {
                if self.fault == Some(Fault::FogsJoinAtTheNewest) {
                    wanted.iter_mut().for_each(|it| it.first_for_fogs = 0);
                }
                self.tell_manager(
                    name,
                    Input::Intent(wanted.map_or(Intent::Removed, |it| Intent::Deployed(it.into()))),
                )
            }
        }
    }

    fn hang_up(&mut self, name: &str) {
        if self.node(name).manager.session.take().is_some() {
            self.tell_manager(CLOUD, Input::Absent(name.into()));
        }
    }

    pub(super) fn tell_manager(&mut self, name: &str, input: impl Into<Option<Input>>) {
        let uptime = self.uptime;
        let manager = &mut self.node(name).manager;
        manager.wake_at = None;
        for effect in manager.controller.handle(uptime, manager.inputs.drain(..).chain(input.into())) {
            let manager = &mut self.node(name).manager;
            match effect {
                Effect::Start(task) => manager.tasks.push((task, manager.controller.releases().clone())),
                Effect::Cancel(task) => manager.tasks.retain(|it| it.0 != task),
                Effect::WakeAt(time) => manager.wake_at = Some(time),
                Effect::Answer(call, answer) => {
                    self.changes.remove(&call);
                    self.joins.entry(call).and_modify(|it| *it = Some(answer.map(drop)));
                }
                Effect::Tell(own) => {
                    manager.told.clone_from(&own);
                    self.written_off.extend(own.iter().flat_map(|it| it.written_off.clone()));
                    for (_, node) in self.nodes.iter_mut().filter(|(it, _)| name == CLOUD || *it == name) {
                        node.manager
                            .session
                            .iter_mut()
                            .for_each(|it| it[usize::from(name == CLOUD)].push_back(own.clone()));
                    }
                }
            }
        }
    }
}

impl Node {
    /// The newest that is committed, or else its first.
    pub fn release(&self) -> &Release {
        let rollout = self.rollout();
        &self.store.releases[&rollout.committed().unwrap_or(rollout.first)]
    }
}

//! The state that the loops share: they tell the state machine what has happened, and its effects
//! are carried out at once, in order. Whatever must wait becomes a task that reports back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use garoa_nats::{Bus, Clock};
use garoa_placement::{Effect, GuestId, Input, Layer, Member, Placer, SessionId};
use garoa_proto::from_host::Body;
use garoa_proto::{Accepted, Address, Identity, Problem};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::broker::Broker;
use crate::child::Child;
use crate::config::Config;
use crate::copies::{Copies, Launch, Slot};
use crate::directory::{load, store};
use crate::host::Guest;
use crate::journal::Journal;
use crate::members;
use crate::policies::Adviser;
use crate::ports::Ports;
use crate::problems::Problems;
use crate::relay::{Target, Uplink};
use crate::session::Session;

pub struct Orchestrator {
    pub config: Config,
    /// The node's own.
    pub dir: PathBuf,
    pub identity: Identity,
    pub ports: Ports,
    pub broker: Broker,
    /// This node's view.
    pub bus: Bus,
    pub clock: Clock,
    /// Where the relay leads.
    pub target: watch::Sender<Option<Target>>,
    /// As it is remembered.
    pub fog: watch::Sender<String>,
    /// In a replicated cloud.
    pub member: Option<members::Shared>,
    /// Wakes the measuring loop, which then asks more often.
    pub move_begun: Notify,
    started: Instant,
    memory_file: PathBuf,
    state: Mutex<State>,
}

pub struct State {
    pub placer: Placer,
    pub copies: Copies,
    pub journal: Journal,
    pub adviser: Adviser,
    pub guests: BTreeMap<GuestId, Guest>,
    pub memory: Memory,
    /// The URLs that have been warned of.
    pub wrong_upstreams: BTreeSet<String>,
    pub problems: Problems,
    pub uplink: Uplink,
    /// Of the cloud's member that last answered.
    pub cloud_url: Option<String>,
    sessions: BTreeMap<SessionId, Session>,
    is_stopping: bool,
}

/// `memory.json`: what must outlast a restart.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub is_drained: bool,
    /// The one that it was last linked to.
    pub fog: String,
    pub applied: Option<AppliedPolicies>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AppliedPolicies {
    pub text: String,
    /// What the node file's policies were then. If they are edited, they count again.
    pub instead_of: String,
}

impl Orchestrator {
    pub fn new(
        config: Config,
        dir: &Path,
        id: String,
        ports: Ports,
        broker: Broker,
        bus: Bus,
        clock: Clock,
    ) -> Result<Arc<Self>> {
        let memory_file = dir.join("memory.json");
        let mut memory: Memory = load(&memory_file)?;
        if memory.applied.take_if(|applied| applied.instead_of != config.policies).is_some() {
            store(&memory_file, &memory)?;
        }
        let mut adviser = Adviser::default();
        adviser.replace(memory.applied.as_ref().map_or(&config.policies, |applied| &applied.text).clone());
        let (is_drained, fog) = (memory.is_drained, watch::Sender::new(memory.fog.clone()));
        let state = Mutex::new(State {
            placer: Placer::new(config.settings()),
            copies: Copies::new(&config.guard),
            journal: Journal::open(dir)?,
            adviser,
            guests: BTreeMap::new(),
            memory,
            wrong_upstreams: BTreeSet::new(),
            problems: Problems::default(),
            uplink: Uplink::default(),
            cloud_url: None,
            sessions: BTreeMap::new(),
            is_stopping: false,
        });
        let identity = Identity {
            name: config.name.clone(),
            layer: config.layer.to_string(),
            id,
            regions: config.regions.clone(),
            grpc_port: ports.grpc.into(),
            leaf_port: if config.layer == Layer::Device { 0 } else { ports.leaf.into() },
            nats_port: ports.nats.into(),
            takes_heartbeats: true,
        };
        let (target, move_begun, started) = (watch::Sender::new(None), Notify::new(), Instant::now());
        let member = config.members.as_ref().map(|members| {
            let (grpc_port, node_port, nats_port) = (ports.grpc.into(), ports.node.into(), ports.nats.into());
            let address =
                Address { host: members.own_address().host.clone(), grpc_port, node_port, nats_port };
            let mut member = Member::new(&members.own, address, members.all.keys().cloned().collect());
            member.is_drained = is_drained;
            watch::Sender::new(member)
        });
        let this = Arc::new(Orchestrator {
            member,
            fog,
            config,
            dir: dir.to_owned(),
            identity,
            ports,
            broker,
            bus,
            clock,
            target,
            move_begun,
            started,
            memory_file,
            state,
        });
        this.tell(Input::Drain(is_drained));
        Ok(this)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whenever the broker may have started, or have made a stream. Members' brokers do so by themselves.
    pub fn stage_in_memory(&self) {
        if self.member.is_none() {
            crate::store::stage_in_memory(&self.dir);
        }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Changes what is remembered, unless that cannot be stored.
    pub fn remember(&self, state: &mut State, change: impl FnOnce(&mut Memory)) -> Result<()> {
        let mut memory = state.memory.clone();
        change(&mut memory);
        store(&self.memory_file, &memory)?;
        self.fog.send_replace(memory.fog.clone());
        state.memory = memory;
        Ok(())
    }

    /// Gives the processes that are no longer wanted, for a caller that waits until they have gone.
    pub fn tell(self: &Arc<Self>, input: Input) -> Vec<Child> {
        let mut state = self.state();
        let effects = state.placer.handle(self.now(), input);
        self.carry_out(&mut state, effects)
    }

    pub fn carry_out(self: &Arc<Self>, state: &mut State, effects: Vec<Effect>) -> Vec<Child> {
        let mut retired = Vec::new();
        if state.is_stopping {
            return retired;
        }
        for effect in effects {
            self.perform(state, effect, &mut retired);
        }
        if state.placer.is_moving() {
            self.move_begun.notify_waiters();
        }
        retired
    }

    fn perform(self: &Arc<Self>, state: &mut State, effect: Effect, retired: &mut Vec<Child>) {
        let Config { name, guard, .. } = &self.config;
        match effect {
            // A member runs shares instead.
            Effect::Run(..) if self.member.is_some() => {}
            Effect::Run(work, versions) => {
                let own = Launch::own(&self.config, &self.broker.url, &work.pipeline);
                let launch = Launch { allows_commands: false, ..own };
                retired.extend(state.copies.run(Slot::Own(work.clone()), &versions, &launch));
            }
            Effect::Pace { source, factor, lease } => {
                let bus = self.bus.clone();
                tokio::spawn(tokio::time::timeout(lease, async move {
                    bus.control(&source.pipeline).pace(&source.operator, factor, lease).await
                }));
            }
            Effect::Observe { measures, restart } => state.adviser.observe(measures, restart),
            Effect::Record(entry) => state.journal.record(entry),

            Effect::Survey => drop(tokio::spawn(crate::survey::run(self.clone()))),
            Effect::Link { upstream, leaf_port } => {
                let target = Target::new(&self.config, upstream, leaf_port, state.cloud_url.as_deref());
                self.target.send_if_modified(|old| std::mem::replace(old, target.clone()) != target);
            }

            Effect::Open(id, host, offer) => {
                drop(state.sessions.insert(id, Session::open(self, id, host, *offer)))
            }
            Effect::Report(id, workload) => {
                state.sessions.get(&id).into_iter().for_each(|it| it.report(workload.clone()))
            }
            Effect::Close(id) => drop(state.sessions.remove(&id)),

            Effect::Accept(id) => state.answer(id, Body::Accepted(Accepted {})),
            Effect::HandBack(id, why) => state.answer(id, Body::HandBack(why)),
            Effect::Refuse(id, why) => {
                state.answer(id, Body::Refused(why));
                state.guests.remove(&id);
            }
            Effect::RunGuest(id, versions) => {
                if let Some(Guest { pipeline, nats, home, .. }) = state.guests.get(&id) {
                    let launch = Launch { pipeline, nats, home, host: name, allows_commands: false, guard };
                    state.copies.run(Slot::Guest(id), &versions, &launch);
                }
            }
            Effect::Evict(id) => {
                state.guests.remove(&id);
                state.copies.stop(&Slot::Guest(id));
            }
        }
    }

    /// Ends its sessions first, so that other nodes need not wait for silence.
    pub async fn stop(&self) {
        let children = {
            let mut state = self.state();
            state.is_stopping = true;
            state.sessions.clear();
            state.guests.clear();
            state.copies.take_all()
        };
        join_all(children.iter().map(Child::stop)).await;
        self.broker.stop().await;
    }
}

impl State {
    pub fn list_problems(&mut self) -> Vec<Problem> {
        self.problems.with(self.placer.problems())
    }

    /// Whether an operator's work has been offered to a peer or, with none named, to a host above.
    pub fn has_handed(&self, pipeline: &str, operator: &str, peer: Option<&str>) -> bool {
        self.sessions.values().any(|it| {
            (&*it.work.pipeline, &*it.work.operator, it.peer.as_deref()) == (pipeline, operator, peer)
        })
    }

    pub fn answer(&self, id: GuestId, body: Body) {
        if let Some(guest) = self.guests.get(&id) {
            guest.answer(body);
        }
    }
}

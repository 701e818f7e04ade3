//! The loop around each pipeline's [`Controller`]: it passes inputs in, and performs the effects.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use futures_util::future::OptionFuture;
use garoa_plan::{Phase, Release};
use garoa_proto::{Problem, ProblemKind};
use garoa_upgrade::{CallId, Controller, Effect, Input, Report, Stored};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tonic::Status;
use tracing::{Instrument, Span, info_span};

use crate::Manager;
use crate::admin::unavailable;
use crate::tasks::Performer;

const QUEUE: usize = 1024;

/// Those that this node has, or is about to.
#[derive(Clone, Default)]
pub struct Pipelines(Arc<Mutex<BTreeMap<String, Pipeline>>>);

#[derive(Clone)]
pub struct Pipeline {
    pub name: String,
    inbox: mpsc::Sender<Input>,
    controller: watch::Sender<Controller>,
    callers: Arc<Mutex<BTreeMap<CallId, mpsc::Sender<Reply>>>>,
    started: Instant,
}

pub enum Reply {
    /// It is the caller's turn to plan a release that can run beside these, and to store it.
    Turn(Vec<Release>, oneshot::Sender<Release>),
    Answer(Result<Report, String>),
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pipelines {
    pub fn get(&self, name: &str) -> Option<Pipeline> {
        lock(&self.0).get(name).cloned()
    }

    pub fn all(&self) -> Vec<Pipeline> {
        lock(&self.0).values().cloned().collect()
    }

    pub async fn tell_all(&self, input: impl Fn(&str) -> Input) {
        for pipeline in self.all() {
            pipeline.inbox.send(input(&pipeline.name)).await.ok();
        }
    }
}

impl Manager {
    /// Starts a pipeline's loop from what is stored, unless that runs. It ends when there is no such pipeline.
    pub async fn open(&self, name: &str) -> Result<Pipeline> {
        if let Some(pipeline) = self.pipelines.get(name) {
            return Ok(pipeline);
        }
        let bus = &self.bus;
        let (rollout, holders, pruning) = tokio::try_join!(
            bus.records(name).rollout(),
            bus.records(name).holders(),
            bus.records(name).last_pruning()
        )?;
        let controller = Controller::new(bus.node(), self.layer, Stored { rollout, holders, pruning });
        let mut all = lock(&self.pipelines.0);
        let pipeline = all.entry(name.to_owned()).or_insert_with(|| {
            let (inbox, inputs) = mpsc::channel(QUEUE);
            let (controller, callers) = (watch::Sender::new(controller), Arc::default());
            let pipeline =
                Pipeline { name: name.to_owned(), inbox, controller, callers, started: Instant::now() };
            tokio::spawn(pipeline.clone().run(self.clone(), inputs));
            pipeline
        });
        Ok(pipeline.clone())
    }

    /// What it has begun goes on when the caller hangs up.
    pub async fn call(
        &self,
        name: &str,
        input: impl FnOnce(CallId) -> Input,
    ) -> Result<mpsc::Receiver<Reply>, Status> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let (call, (caller, replies)) = (CallId(CALLS.fetch_add(1, Ordering::Relaxed)), mpsc::channel(2));
        loop {
            let pipeline = self.open(name).await.map_err(unavailable)?;
            if let Ok(room) = pipeline.inbox.reserve().await {
                lock(&pipeline.callers).insert(call, caller);
                room.send(input(call));
                return Ok(replies);
            }
        }
    }

    /// For a call that plans nothing.
    pub async fn ask(&self, name: &str, input: impl FnOnce(CallId) -> Input) -> Result<(), Status> {
        match self.call(name, input).await?.recv().await {
            Some(Reply::Answer(answer)) => answer.map(drop).map_err(Status::aborted),
            _ => Err(Status::unavailable("the manager is stopping")),
        }
    }

    /// What a new controller has to know of other nodes.
    fn circumstances(&self, name: &str) -> Vec<Input> {
        let present = self.followers.present().into_iter().flat_map(|(node, follower)| {
            let own = follower.running.borrow().by_name.get(name).cloned();
            [Input::Present(node.as_str().into(), follower.layer), Input::Heard(node.into(), own)]
        });
        present
            .chain([Input::Intent(self.intent(name))])
            .chain(self.fog.borrow().clone().map(Input::Fog))
            .collect()
    }
}

impl Pipeline {
    /// `None` if the caller makes no release.
    pub async fn give_turn(&self, call: CallId) -> Option<Release> {
        let (caller, (done, planned)) = (lock(&self.callers).get(&call)?.clone(), oneshot::channel());
        caller.send(Reply::Turn(self.beside(), done)).await.ok()?;
        planned.await.ok()
    }

    pub fn beside(&self) -> Vec<Release> {
        self.look(|it| it.to_run_beside().into_iter().cloned().collect())
    }

    pub fn look<T>(&self, look: impl FnOnce(&Controller) -> T) -> T {
        look(&self.controller.borrow())
    }

    pub async fn until(&self, is_so: impl FnMut(&Controller) -> bool) {
        self.controller.subscribe().wait_for(is_so).await.ok();
    }

    pub fn problem(&self) -> Option<Problem> {
        let now = self.started.elapsed();
        let trouble = self.look(|it| it.trouble(now))?;
        let since = garoa_nats::now() - (now - trouble.since).as_millis() as i64;
        Some(Problem::new(ProblemKind::UpgradeFailing, trouble.cause).since(since))
    }

    async fn run(self, manager: Manager, mut inbox: mpsc::Receiver<Input>) {
        let (mut tasks, mut handles) = (JoinSet::new(), BTreeMap::new());
        let (mut inputs, mut trace) = (manager.circumstances(&self.name), None);
        loop {
            let (mut effects, mut wake_at) = (Vec::new(), None);
            self.controller.send_modify(|it| effects = it.handle(self.started.elapsed(), inputs.drain(..)));
            let changing =
                self.look(Controller::rollout).filter(|it| it.phase != Phase::Running).map(|it| it.release);
            if trace.as_ref().map(|(release, _)| *release) != changing {
                trace = changing.map(|release| {
                    (release, info_span!("rollout", pipeline = self.name, release = release.0))
                });
            }
            for effect in effects {
                match effect {
                    Effect::Start(task) => {
                        let rollout = trace.as_ref().filter(|_| task.must_succeed());
                        let span = rollout
                            .map_or(Span::none(), |(_, it)| info_span!(parent: it, "step", step = ?task));
                        let step = Performer::new(&manager, &self).finish(task.clone());
                        handles.insert(task, tasks.spawn(step.instrument(span)));
                    }
                    Effect::Cancel(task) => handles.remove(&task).iter().for_each(|it| it.abort()),
                    Effect::Tell(own) => manager.committed.send_modify(|all| {
                        all.by_name.remove(&self.name);
                        all.by_name.extend(own.map(|own| (self.name.clone(), own)));
                    }),
                    Effect::Answer(call, answer) => {
                        lock(&self.callers).remove(&call).map(|it| it.try_send(Reply::Answer(answer)));
                    }
                    Effect::WakeAt(time) => wake_at = self.started.checked_add(time),
                }
            }
            if self.look(Controller::is_empty) && inbox.is_empty() {
                return drop(lock(&manager.pipelines.0).remove(&self.name));
            }
            let mut ended = tokio::select! {
                _ = inbox.recv_many(&mut inputs, QUEUE) => None,
                Some(ended) = tasks.join_next() => Some(ended),
                Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => None,
            };
            while let Some(ended) = ended.take().or_else(|| tasks.try_join_next()) {
                if let Ok((task, result)) = ended {
                    handles.remove(&task);
                    inputs.push(Input::Finished(task, result));
                }
            }
        }
    }
}

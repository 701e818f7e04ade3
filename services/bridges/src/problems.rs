//! One bridge's problems. Its losses are stored, so that they outlast the gateway until they are acknowledged.

use std::collections::BTreeMap;

use anyhow::Result;
use garoa_nats::{BridgeState, Bus, now};
use garoa_plan::VersionNo;
use garoa_proto::{Asides, Problem, ProblemKind};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::environment::without_secrets;
use crate::job::Spec;

/// What a bridge can fail to do, for as long as it keeps trying.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// To use its MQTT broker, its webhook or its database.
    Reach,
    /// To get from its broker what its settings ask for.
    Agree,
    /// To append to a log.
    Store,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Losses {
    unacknowledged: Option<Problem>,
    /// How many results are known to have expired, acknowledged or not.
    expired: u64,
}

pub struct Problems {
    pipeline: String,
    operator: String,
    /// Such as "webhook", and the same with its address.
    kind: &'static str,
    bridge: String,
    failures: watch::Sender<BTreeMap<Task, Problem>>,
    asides: watch::Sender<Asides>,
    losses: watch::Sender<Losses>,
    stored: BridgeState<Losses>,
}

impl Problems {
    pub fn new(bus: &Bus, Spec { pipeline, operator, bridge, is_source, .. }: &Spec) -> Problems {
        let problems = Problems {
            pipeline: pipeline.clone(),
            operator: operator.clone(),
            kind: bridge.kind(),
            bridge: bridge.to_string(),
            failures: watch::Sender::default(),
            asides: watch::Sender::default(),
            losses: watch::Sender::default(),
            stored: BridgeState::new(bus, pipeline, operator, &format!("{}-losses", bridge.kind())),
        };
        let at_first = problems.make(ProblemKind::BridgeFailing, "it has yet to subscribe").counting(0);
        problems.failures.send_modify(|all| all.extend(is_source.then_some((Task::Reach, at_first))));
        problems
    }

    /// Takes up the losses of an earlier gateway.
    pub async fn recall(&self) -> Result<()> {
        self.losses.send_replace(self.stored.load().await?.unwrap_or_default());
        Ok(())
    }

    pub fn all(&self) -> Vec<Problem> {
        let mut all = Vec::from_iter(self.failures.borrow().values().cloned());
        all.extend(
            self.asides
                .borrow()
                .problem(None, now())
                .map(|it| it.by(&self.operator, VersionNo::NONE).about(self.kind)),
        );
        all.extend(self.losses.borrow().unacknowledged.clone());
        all
    }

    pub fn fail(&self, task: Task, cause: &str) {
        let kind = if task == Task::Store { ProblemKind::LogFull } else { ProblemKind::BridgeFailing };
        self.failures.send_modify(|all| {
            let problem = self.make(kind, cause).after(all.get(&task));
            if problem.count == 1 {
                self.warn(cause);
            }
            all.insert(task, problem);
        });
    }

    pub fn succeed(&self, task: Task) {
        self.failures.send_modify(|all| drop(all.remove(&task)));
    }

    pub fn set_aside(&self, reason: &str) {
        self.asides.send_modify(|asides| {
            asides.note(reason);
            asides.date(now());
        });
    }

    pub async fn lose(&self, cause: &str) -> Result<()> {
        self.warn(cause);
        self.change_losses(|Losses { unacknowledged, .. }| {
            *unacknowledged = Some(self.make(ProblemKind::Lost, cause).after(unacknowledged.as_ref()));
        })
        .await
    }

    /// `total` is how many results have ever expired before their turn.
    pub async fn note_expired(&self, total: u64) -> Result<()> {
        if total == self.losses.borrow().expired {
            return Ok(());
        }
        self.change_losses(|Losses { unacknowledged, expired }| {
            // The total starts again with a new stream.
            let more @ 1.. = total.saturating_sub(std::mem::replace(expired, total)) else { return };
            let count = more + unacknowledged.as_ref().map_or(0, |it| it.count);
            let cause = format!("{count} results expired before they could be delivered");
            if unacknowledged.is_none() {
                self.warn(&cause);
            }
            *unacknowledged =
                Some(self.make(ProblemKind::Lost, &cause).counting(more).after(unacknowledged.as_ref()));
        })
        .await
    }

    pub async fn acknowledge(&self) -> Result<()> {
        self.asides.send_replace(Asides::default());
        if self.losses.borrow().unacknowledged.is_none() {
            return Ok(());
        }
        self.change_losses(|losses| losses.unacknowledged = None).await
    }

    pub fn warn(&self, what: &str) {
        tracing::warn!("{}: {}: {}: {}", self.pipeline, self.operator, self.bridge, without_secrets(what));
    }

    fn make(&self, kind: ProblemKind, cause: &str) -> Problem {
        Problem::new(kind, format!("{}: {}", self.bridge, without_secrets(cause)))
            .by(&self.operator, VersionNo::NONE)
            .about(self.kind)
            .since(now())
    }

    async fn change_losses(&self, change: impl FnOnce(&mut Losses)) -> Result<()> {
        self.losses.send_modify(change);
        let losses = self.losses.borrow().clone();
        self.stored.save(Some(&losses)).await
    }
}

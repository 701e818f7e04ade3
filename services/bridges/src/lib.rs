//! Runs the bridges of a node's pipelines: MQTT into sources, and sinks out to MQTT, webhooks and databases.

mod deliver;
mod environment;
mod job;
mod mqtt;
mod pipeline;
mod problems;
mod sql;
mod webhook;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use garoa_nats::Bus;
use garoa_proto::{ResendOutcome, ResendRequest};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::job::{Job, Jobs};
use crate::pipeline::Pipeline;

const TRY_AGAIN: Duration = Duration::from_millis(500);
/// An upgrade goes through all its phases in less, and is quicker if nothing reads the store meanwhile.
const SETTLE: Duration = Duration::from_millis(100);
/// In case word of a change was lost with the broker.
const LOOK_ANYWAY: Duration = Duration::from_secs(10);

/// Never returns. The bridges stop when the future is dropped.
pub async fn run(bus: Bus) {
    bus.members().while_managing(|| run_here(bus.clone())).await
}

async fn run_here(bus: Bus) {
    let jobs = watch::Sender::new(BTreeMap::<String, Jobs>::new());
    let problems = |pipeline: &str, acknowledges| {
        let own = jobs.borrow().get(pipeline).cloned().unwrap_or_default();
        async move {
            let problems = own.iter().flat_map(|job| job.problems.all()).collect();
            for job in own.into_iter().filter(|_| acknowledges) {
                job.problems.acknowledge().await?;
            }
            Ok(problems)
        }
    };
    let resend = |pipeline: &str, ResendRequest { operator, bridge, resent, .. }| {
        let is_it = |job: &Arc<Job>| {
            !job.spec.is_source
                && job.spec.operator == operator
                && Some(job.spec.bridge.kind()) == bridge.as_deref()
        };
        let job = jobs.borrow().get(pipeline).cloned().unwrap_or_default().into_iter().find(is_it);
        async move {
            let mut outcome = ResendOutcome { is_current: true, is_here: job.is_some(), is_busy: false };
            if let Some((job, resent)) = job.zip(resent) {
                outcome.is_busy = !job.courier().resend(resent).await?;
                job.resent.notify_one();
            }
            Ok(outcome)
        }
    };
    let mut pipelines = BTreeMap::new();
    loop {
        let ended = tokio::select! {
            ended = follow(&bus, &mut pipelines, &jobs) => ended,
            ended = garoa_nats::answer_for_bridges(&bus, problems, resend) => ended,
        };
        if let Err(error) = ended {
            tracing::warn!("cannot follow the pipelines: {error:#}");
        }
        sleep(TRY_AGAIN).await;
    }
}

async fn follow(
    bus: &Bus,
    pipelines: &mut BTreeMap<String, Pipeline>,
    jobs: &watch::Sender<BTreeMap<String, Jobs>>,
) -> Result<()> {
    let mut changes = bus.store().rollout_changes().await?.ready_chunks(100);
    loop {
        let names =
            BTreeSet::from_iter(bus.store().pipelines().await?.into_iter().chain(pipelines.keys().cloned()));
        for name in names {
            let pipeline = pipelines.entry(name.clone()).or_insert_with(|| Pipeline::new(bus, &name));
            match pipeline.update().await {
                Ok(true) => {}
                Ok(false) => drop(pipelines.remove(&name)),
                Err(error) => tracing::warn!("cannot follow {name}: {error:#}"),
            }
        }
        jobs.send_replace(pipelines.iter().map(|(name, it)| (name.clone(), it.jobs())).collect());
        if let Ok(change) = timeout(LOOK_ANYWAY, changes.next()).await {
            change.context("the store is no longer watched")?;
            sleep(SETTLE).await;
        }
    }
}

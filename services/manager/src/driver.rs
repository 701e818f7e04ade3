//! Takes the steps of a rollout.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::{join_all, try_join_all};
use garoa_nats::{Log, retry};
use garoa_plan::{Operator, Phase, Release, Rollout, Step};
use garoa_proto::{Assignment, Route, Version};
use tokio::time::sleep;
use tracing::Instrument;

use crate::Manager;
use crate::turns::Turn;

const ASK_AGAIN: Duration = Duration::from_millis(10);
const TRY_AGAIN: Duration = Duration::from_millis(500);

/// One pipeline's rollout, with the releases that it involves.
pub struct Driver {
    manager: Manager,
    pipeline: String,
    releases: BTreeMap<u32, Release>,
}

impl Manager {
    /// Gets a stored pipeline running, and then finishes in the background whatever was under way.
    pub async fn resume(&self, pipeline: String) {
        let turn = self.turns.take(&pipeline).await;
        let opened = async {
            let rollout = self.bus.rollout(&pipeline).await?.context("it has no rollout")?;
            let releases =
                self.releases(&pipeline, rollout.release.saturating_sub(1)..rollout.release + 1).await?;
            anyhow::Ok((rollout, Driver::new(self, &pipeline, releases)))
        };
        match opened.await {
            Ok((rollout, driver)) => {
                // A release that is starting may have no logs yet, and its own steps will see to it.
                let running = if rollout.phase == Phase::Starting { rollout.failed() } else { rollout };
                if let Err(error) = driver.assign(running).await {
                    tracing::error!("{pipeline} has not started: {error:#}");
                }
                tokio::spawn(async move { driver.drive(rollout, turn).await.ok() });
            }
            Err(error) => tracing::error!("cannot resume {pipeline}: {error:#}"),
        }
    }

    /// Those of these releases that are stored.
    pub async fn releases(&self, pipeline: &str, numbers: std::ops::Range<u32>) -> Result<Vec<Release>> {
        let releases = try_join_all(numbers.map(|number| self.bus.release(pipeline, number))).await?;
        Ok(releases.into_iter().flatten().collect())
    }
}

/// Each version of these releases once, sinks first.
pub fn versions<'a>(releases: impl DoubleEndedIterator<Item = &'a Release>) -> Vec<&'a Operator> {
    let mut versions: Vec<&Operator> = Vec::new();
    for operator in releases.rev().flat_map(|release| release.operators.iter().rev()) {
        if !versions.iter().any(|seen| seen.name == operator.name && seen.version == operator.version) {
            versions.push(operator);
        }
    }
    versions
}

impl Driver {
    pub fn new(manager: &Manager, pipeline: &str, releases: impl IntoIterator<Item = Release>) -> Driver {
        let releases = releases.into_iter().map(|release| (release.number, release)).collect();
        Driver { manager: manager.clone(), pipeline: pipeline.to_owned(), releases }
    }

    /// Takes a stored rollout to its end, and says when the last old version retired.
    pub async fn drive(self, rollout: Rollout, turn: Turn) -> Result<Instant> {
        let span = tracing::info_span!("rollout", pipeline = self.pipeline, release = rollout.release);
        tokio::select! {
            outcome = self.finish(rollout, &turn).instrument(span) => outcome,
            () = turn.seized() => bail!("{} is being removed", self.pipeline),
        }
    }

    async fn finish(&self, mut rollout: Rollout, turn: &Turn) -> Result<Instant> {
        let (mut retired, mut failure) = (None, None);
        while rollout.phase != Phase::Running {
            let next = match self.take_steps(rollout).await {
                Ok(()) => rollout.succeeded(),
                Err(error) => {
                    let trouble = format!("while {}: {error:#}", rollout.phase.name());
                    tracing::warn!("{trouble}");
                    turn.set_trouble(Some(trouble));
                    if rollout.failed() == rollout {
                        sleep(TRY_AGAIN).await;
                        continue;
                    }
                    failure = Some(error.context(format!(
                        "release {} did not start, and nothing has changed",
                        rollout.release
                    )));
                    Some(rollout.failed())
                }
            };
            turn.set_trouble(None);
            if rollout.phase == Phase::Switching {
                retired = Some(Instant::now());
            }
            while let Err(error) = self.manager.bus.put_rollout(&self.pipeline, next).await {
                tracing::warn!("cannot store the rollout: {error:#}");
                sleep(TRY_AGAIN).await;
            }
            let Some(next) = next else { break };
            rollout = next;
        }
        failure.map_or(Ok(retired.unwrap_or_else(Instant::now)), Err)
    }

    async fn take_steps(&self, rollout: Rollout) -> Result<()> {
        for step in rollout.steps() {
            let began = Instant::now();
            self.take(step, rollout).instrument(tracing::info_span!("step", ?step)).await?;
            tracing::debug!("{step:?} took {:.1?}", began.elapsed());
        }
        Ok(())
    }

    async fn take(&self, step: Step, rollout: Rollout) -> Result<()> {
        let (bus, pipeline) = (&self.manager.bus, &self.pipeline);
        let previous = self.releases.get(&(rollout.release - 1));
        match step {
            Step::CreateStreams => bus.create_streams(self.release(rollout.release)?).await,
            Step::Assign => self.assign(rollout).await,
            Step::Switch => {
                bus.open_streams(self.release(rollout.release)?, previous).await?;
                let logs: Vec<_> = previous
                    .into_iter()
                    .flat_map(Release::sources)
                    .map(|source| Log::new(bus, pipeline, source, 0))
                    .collect();
                try_join_all(logs.iter().map(|log| retry(|| log.switch(rollout.release)))).await.map(drop)
            }
            Step::Drain => {
                if let Some(previous) = previous {
                    self.drain(previous).await;
                }
                Ok(())
            }
            // An abandoned release that is no longer stored has been swept already.
            Step::Sweep(old) => match self.releases.get(&old) {
                Some(old) => bus.sweep(old, self.release(rollout.live().start)?).await,
                None => Ok(()),
            },
            Step::Forget => bus.forget_releases(pipeline, Some(rollout.release)).await,
            Step::Erase => {
                bus.delete_streams(pipeline).await?;
                bus.forget_releases(pipeline, None).await
            }
        }
    }

    fn release(&self, number: u32) -> Result<&Release> {
        self.releases
            .get(&number)
            .with_context(|| format!("release {number} of {} is not stored", self.pipeline))
    }

    async fn assign(&self, rollout: Rollout) -> Result<()> {
        let live = rollout.live().map(|number| self.release(number)).collect::<Result<Vec<_>>>()?;
        let version = |operator: &Operator| Version {
            operator: operator.name.clone(),
            version: operator.version,
            release: operator.since,
        };
        let routes = live.iter().flat_map(|release| release.routes());
        let assignment = Assignment {
            pipeline: self.pipeline.clone(),
            versions: versions(live.iter().copied()).into_iter().map(version).collect(),
            routes: routes.map(|route| Route { from: route.from, to: route.to }).collect(),
        };
        // Only the node's own answer fails a start. A broken connection means that the node is going
        // down, and this manager with it, so the next one must find the upgrade still under way.
        let apply = || async {
            match self.manager.node.clone().apply(assignment.clone()).await {
                Ok(_) => Ok(Ok(())),
                Err(status) if status.code() == tonic::Code::Aborted => {
                    Ok(Err(anyhow!("{}", status.message())))
                }
                Err(status) => Err(status),
            }
        };
        retry(apply).await?
    }

    /// Also waits for versions that take over an old one's log, so that they have caught up before it stops.
    async fn drain(&self, old: &Release) {
        let mut waits = Vec::new();
        for operator in
            versions(self.releases.values()).into_iter().filter(|operator| old.heir(operator).is_some())
        {
            waits.push(async move {
                while !self.manager.bus.has_drained(&self.pipeline, operator, old.number).await {
                    sleep(ASK_AGAIN).await;
                }
            });
        }
        join_all(waits).await;
    }
}

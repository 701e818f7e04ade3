//! Takes the steps of a rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::{join_all, try_join_all};
use garoa_nats::{Log, Preview, Progress, Streams, retry};
use garoa_plan::{Operator, Phase, Release, Rollout, Step};
use garoa_proto::{Assignment, Version};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::Manager;
use crate::turns::Turn;

const ASK_AGAIN: Duration = Duration::from_millis(10);
const TRY_AGAIN: Duration = Duration::from_millis(500);
/// How often a drain looks whether the pipeline has changed meanwhile, and which versions are spent.
const LOOK_UP: Duration = Duration::from_secs(2);

/// After this, an old version stops even if its heir has not caught up.
const TAKE_OVER_WITHIN: Duration = Duration::from_secs(60);

/// One pipeline's rollout, with the releases that it involves.
pub struct Driver {
    manager: Manager,
    pipeline: String,
    releases: BTreeMap<u32, Release>,
    /// The node is on its way to a later release, and its sources send nothing under this one.
    pub is_passing: bool,
}

impl Manager {
    /// Gets a stored pipeline running, and then finishes in the background whatever was under way.
    pub async fn resume(&self, pipeline: String) {
        let turn = self.turns.take(&pipeline).await;
        let mut driver = Driver::new(self, &pipeline, []);
        match driver.look_up().await {
            Ok(rollout) => {
                if let Some(oldest) = driver.releases.get(&rollout.oldest) {
                    tokio::spawn(self.clone().tell_retired(rollout, oldest.clone()));
                    // An entry in the new epoch, so that the node above sees at once if this one has gone back.
                    let (manager, oldest) = (self.clone(), oldest.clone());
                    tokio::spawn(async move { manager.point_outlets(&oldest).await.ok() });
                }
                if let Err(error) = driver.mend(rollout).await {
                    tracing::error!("cannot mend the streams of {pipeline}: {error:#}");
                }
                // A release that is starting may have no logs yet, and its own steps will see to it.
                if let Err(error) = driver.assign(rollout.failed()).await {
                    tracing::error!("{pipeline} has not started: {error:#}");
                }
                tokio::spawn(async move { driver.drive(rollout, turn).await.ok() });
            }
            Err(error) => tracing::error!("cannot resume {pipeline}: {error:#}"),
        }
    }

    /// A power cut can take a marker from a log, and leave the record that its release has drained.
    async fn tell_retired(self, rollout: Rollout, oldest: Release) {
        let is_old_news = |now: Option<Rollout>| {
            now.is_none_or(|now| (now.deployment, now.oldest) != (rollout.deployment, rollout.oldest))
        };
        let mut telling = Vec::new();
        for operator in oldest.on(self.layer).filter(|it| it.lineage_since < oldest.number) {
            for partition in 0..operator.partitions {
                let (bus, pipeline) = (&self.bus, &oldest.pipeline);
                let log = Log::new(bus, pipeline, operator, partition);
                telling.push(async move {
                    while log.retired(rollout.oldest).await.is_err() {
                        sleep(TRY_AGAIN).await;
                        if bus.rollout(pipeline).await.is_ok_and(is_old_news) {
                            break;
                        }
                    }
                });
            }
        }
        join_all(telling).await;
    }

    /// Gives the driver that takes a stored release from there. `live` are the releases before it.
    pub async fn begin(&self, rollout: Rollout, release: Release, live: Vec<Release>) -> Result<Driver> {
        let pipeline = release.pipeline.clone();
        self.bus.put_rollout(&pipeline, Some(rollout)).await?;
        Ok(Driver::new(self, &pipeline, live.into_iter().chain([release])))
    }

    /// Takes the turn from whoever has it.
    pub async fn erase(&self, pipeline: &str) -> Result<()> {
        let turn = self.turns.seize(pipeline).await;
        let Some(rollout) = self.bus.rollout(pipeline).await? else { return Ok(()) };
        let (driver, rollout) =
            (Driver::new(self, pipeline, []), Rollout { phase: Phase::Removing, ..rollout });
        driver.store(Some(rollout)).await;
        driver.drive(rollout, turn).await?;
        tracing::info!("removed {pipeline}");
        Ok(())
    }

    /// Each version of these releases that this node is home to and that is not spent, once, sinks first.
    pub fn versions<'a>(&self, releases: impl DoubleEndedIterator<Item = &'a Release>) -> Vec<&'a Operator> {
        let live = Vec::from_iter(releases);
        let spent =
            live.first().map(|it| self.spent.with(&it.pipeline, |all| all.clone())).unwrap_or_default();
        let mut versions = garoa_plan::versions(live, self.layer);
        versions.retain(|it| !spent.contains(&it.id()));
        versions
    }

    /// Those of them that have a process: all but the ones whose logs have been taken over.
    pub fn processes<'a>(
        &self,
        releases: impl DoubleEndedIterator<Item = &'a Release>,
        taken_over: u32,
    ) -> Vec<&'a Operator> {
        garoa_plan::processes(self.versions(releases), taken_over)
    }

    /// Appends the newest release's marker to the logs of the earlier ones' origins. One that has it ignores it.
    pub async fn switch(&self, live: &[Release], which: impl Fn(&Operator) -> bool) -> Result<()> {
        let Some((newest, earlier)) = live.split_last() else { return Ok(()) };
        let origins = earlier.iter().flat_map(|it| it.on(self.layer)).filter(|it| which(it));
        let switch = async |origin: &Operator| {
            let log = Log::new(&self.bus, &newest.pipeline, origin, 0);
            match origin.inlet() {
                Some(_) => retry(|| log.switch_even_if_full(newest.number)).await,
                None => retry(|| log.switch(newest.number)).await,
            }
        };
        let mut switches = Vec::new();
        for origin in BTreeMap::from_iter(origins.map(|it| (it.id(), it))).into_values() {
            switches.push(switch(origin));
        }
        try_join_all(switches).await.map(drop)
    }
}

impl Driver {
    fn new(manager: &Manager, pipeline: &str, releases: impl IntoIterator<Item = Release>) -> Driver {
        let releases = releases.into_iter().map(|release| (release.number, release)).collect();
        Driver { manager: manager.clone(), pipeline: pipeline.to_owned(), releases, is_passing: false }
    }

    /// Takes a stored rollout on until all before its release have retired, and says when the last had drained.
    /// It has no turn while it waits for that, so later upgrades go ahead.
    pub async fn drive(mut self, mut rollout: Rollout, mut turn: Turn) -> Result<Instant> {
        let span = tracing::info_span!("rollout", pipeline = self.pipeline, release = rollout.release);
        let (own, mut drained_at, mut failure) = (rollout, None, None);
        loop {
            let stepped = tokio::select! {
                stepped = self.take_steps(rollout, &turn, &mut failure).instrument(span.clone()) => stepped,
                () = turn.seized() => bail!("{} is being removed", self.pipeline),
            };
            if let Some(failure) = failure.take() {
                if let Some(rollout) = stepped.filter(|rollout| rollout.phase == Phase::Draining) {
                    self.drain_in_background(rollout, turn);
                }
                return Err(failure);
            }
            let Some(waiting) = stepped.filter(|it| it.phase == Phase::Draining && it.oldest < own.release)
            else {
                return Ok(drained_at.unwrap_or_else(Instant::now));
            };

            drop(turn);
            let (has_drained, spent) = tokio::select! {
                () = self.drain(waiting.oldest).instrument(span.clone()) => (true, Vec::new()),
                spent = self.spent_by_then(waiting) => (false, spent),
            };
            drained_at = Some(Instant::now());
            turn = self.manager.turns.take(&self.pipeline).await;
            rollout = loop {
                match self.manager.bus.rollout(&self.pipeline).await {
                    Ok(Some(now)) if now == waiting => break now,
                    Ok(Some(now)) if now.deployment == own.deployment => {
                        if let Ok(now) = self.look_up().await {
                            break now;
                        }
                    }
                    Ok(_) => bail!("{} has been removed", self.pipeline),
                    Err(error) => tracing::warn!("cannot read the rollout: {error:#}"),
                }
                sleep(TRY_AGAIN).await;
            };
            if has_drained && rollout == waiting {
                rollout = rollout.drained();
                self.store(Some(rollout)).await;
            } else if rollout == waiting && !spent.is_empty() {
                self.manager.spent.with(&self.pipeline, |all| all.extend(spent));
                if let Err(error) = self.assign(rollout).await {
                    tracing::warn!("cannot stop the versions that are spent: {error:#}");
                }
            }
        }
    }

    async fn spent_by_then(&self, rollout: Rollout) -> Vec<String> {
        sleep(LOOK_UP).await;
        self.manager.find_spent(&self.live(rollout).unwrap_or_default()).await
    }

    /// After a restart, no other driver is left to see the earlier releases out.
    fn drain_in_background(self, rollout: Rollout, turn: Turn) {
        tokio::spawn(async move { self.drive(rollout, turn).await.ok() });
    }

    /// Reads the rollout, and every release that it may need.
    async fn look_up(&mut self) -> Result<Rollout> {
        let rollout = self.manager.bus.rollout(&self.pipeline).await?.context("it has no rollout")?;
        let releases =
            self.manager.bus.releases(&self.pipeline, rollout.oldest - 1..rollout.release + 1).await?;
        *self = Driver::new(&self.manager, &self.pipeline, releases);
        Ok(rollout)
    }

    async fn store(&self, rollout: Option<Rollout>) {
        while let Err(error) = self.manager.bus.put_rollout(&self.pipeline, rollout).await {
            tracing::warn!("cannot store the rollout: {error:#}");
            sleep(TRY_AGAIN).await;
        }
        // Those who wait for a release expect its sources to be open, which the switch sees to.
        if rollout.is_none_or(|rollout| rollout.phase != Phase::Switching) {
            self.note(rollout);
        }
    }

    fn note(&self, rollout: Option<Rollout>) {
        let committed = rollout.and_then(|rollout| self.releases.get(&rollout.committed()?));
        self.manager.note(&self.pipeline, rollout.zip(committed));
    }

    /// Goes through phases until there is only waiting left, or no pipeline.
    async fn take_steps(
        &self,
        mut rollout: Rollout,
        turn: &Turn,
        failure: &mut Option<anyhow::Error>,
    ) -> Option<Rollout> {
        while !rollout.steps().is_empty() {
            let taken = async {
                for step in rollout.steps_on(self.manager.layer) {
                    let began = Instant::now();
                    self.take(step, rollout).instrument(tracing::info_span!("step", ?step)).await?;
                    tracing::debug!("{step:?} took {:.1?}", began.elapsed());
                }
                anyhow::Ok(())
            };
            let next = match taken.await {
                Ok(()) => rollout.succeeded(),
                Err(error) => {
                    let trouble = format!("while {}: {error:#}", rollout.phase.name());
                    tracing::warn!("{trouble}");
                    turn.set_trouble(Some(trouble));
                    if rollout.failed_on(self.manager.layer) == rollout {
                        sleep(TRY_AGAIN).await;
                        continue;
                    }
                    let release = rollout.release;
                    *failure = Some(
                        error.context(format!("release {release} did not start, and nothing has changed")),
                    );
                    Some(rollout.failed())
                }
            };
            turn.set_trouble(None);
            self.store(next).await;
            rollout = next?;
        }
        Some(rollout)
    }

    async fn take(&self, step: Step, rollout: Rollout) -> Result<()> {
        let (bus, layer, pipeline) = (&self.manager.bus, self.manager.layer, &self.pipeline);
        match step {
            Step::CreateStreams => {
                Preview { bus, layer, live: &self.live(rollout)? }.offer().await;
                self.streams().prepare(&self.live(rollout)?).await?;
                self.manager.point_outlets(self.release(rollout.release)?).await
            }
            Step::Assign => self.assign(rollout).await,
            Step::Switch => {
                Preview { bus, layer, live: &self.live(rollout)? }.confirm().await;
                if rollout.is_first() {
                    self.manager.hear_broadcasts(self.release(rollout.release)?).await?;
                }
                self.streams().open(&self.live(rollout)?).await?;
                let is_switched =
                    |it: &Operator| it.inlet().is_some() || (it.is_origin() && !self.is_passing);
                self.manager.switch(&self.live(rollout)?, is_switched).await?;
                self.note(Some(rollout));
                Ok(())
            }
            Step::TakeOver => self.take_over(rollout).await,
            // An abandoned release that is no longer stored has been swept already.
            Step::Sweep { old, kept } => {
                let Some(old) = self.releases.get(&old) else { return Ok(()) };
                let word = self.manager.word_of_cloud(pipeline);
                let expects_more = old.number < kept && word.is_none_or(|it| !it.written_off.is_empty());
                let kept = self.release(kept)?;
                self.streams().delete(old, kept, expects_more).await?;
                let swept =
                    Vec::from_iter(old.on(layer).filter(|it| kept.heir(it).is_none()).map(Operator::id));
                self.manager.spent.with(pipeline, |all| all.retain(|id| !swept.contains(id)));
                if old.on(layer).any(|it| it.outlet().is_some()) {
                    self.manager.sweep_broadcasts(pipeline, &self.live(rollout)?).await?;
                }
                Ok(())
            }
            Step::Forget => bus.forget_releases(pipeline, Some(rollout.release)).await,
            Step::Erase => {
                bus.delete_streams(pipeline).await?;
                bus.forget_holders(pipeline).await?;
                bus.forget_modules(pipeline, &[]).await?;
                bus.put_pruning(pipeline, None).await?;
                self.manager.holders.with(pipeline, BTreeMap::clear);
                self.manager.spent.with(pipeline, BTreeSet::clear);
                bus.forget_releases(pipeline, None).await
            }
        }
    }

    fn streams(&self) -> Streams {
        Streams::new(&self.manager.bus, &self.pipeline, self.manager.layer)
    }

    async fn mend(&self, rollout: Rollout) -> Result<()> {
        // A node's first sources open only once it has heard the broadcasts.
        let committed =
            rollout.committed().filter(|_| !rollout.is_first() || rollout.phase != Phase::Switching);
        self.streams().mend(&self.live(rollout)?, committed).await
    }

    fn release(&self, number: u32) -> Result<&Release> {
        self.releases
            .get(&number)
            .with_context(|| format!("release {number} of {} is not stored", self.pipeline))
    }

    fn live(&self, rollout: Rollout) -> Result<Vec<Release>> {
        rollout.live().map(|number| self.release(number).cloned()).collect()
    }

    /// Until a version that inherits a log has caught up, the old one runs both versions' code.
    async fn take_over(&self, rollout: Rollout) -> Result<()> {
        let Some(previous) = self.releases.get(&(rollout.release - 1)) else { return Ok(()) };
        let new =
            self.release(rollout.release)?.on(self.manager.layer).filter(|it| it.since == rollout.release);
        let pairs = Vec::from_iter(new.filter_map(|new| Some((previous.heir(new)?, new))));
        if pairs.is_empty() {
            return Ok(());
        }
        let mut waits = Vec::new();
        for (old, new) in pairs {
            let heir = Progress { bus: &self.manager.bus, pipeline: &self.pipeline, operator: new };
            waits.push(async move { heir.until_caught_up_with(old).await });
        }
        timeout(TAKE_OVER_WITHIN, join_all(waits)).await.ok();
        self.assign(Rollout { phase: Phase::Draining, ..rollout }).await
    }

    async fn assign(&self, rollout: Rollout) -> Result<()> {
        let live = self.live(rollout)?;
        let version = |operator: &Operator| Version {
            operator: operator.name.clone(),
            version: operator.version,
            release: operator.since,
            kind: operator.kind().into(),
            rule: operator.rule().map(|rule| rule.code.to_string()).unwrap_or_default(),
            highest: operator.rule().map(|rule| rule.highest.to_string()).unwrap_or_default(),
            partitions: operator.partitions,
        };
        let assignment = Assignment {
            pipeline: self.pipeline.clone(),
            versions: self
                .manager
                .processes(live.iter(), rollout.taken_over())
                .into_iter()
                .map(version)
                .collect(),
        };
        // Only the node's own answer fails a start. A broken connection means that the node is going
        // down, and this manager with it, so the next one must find the upgrade still under way.
        let apply = || async {
            match self.manager.node.clone().apply(garoa_trace::request(assignment.clone())).await {
                Ok(_) => Ok(Ok(())),
                Err(status) if status.code() == tonic::Code::Aborted => {
                    Ok(Err(anyhow!("{}", status.message())))
                }
                Err(status) => Err(status),
            }
        };
        retry(apply).await?
    }

    async fn drain(&self, release: u32) {
        let Some(old) = self.releases.get(&release) else { return std::future::pending().await };
        let mut waits = Vec::new();
        for operator in self.manager.processes(self.releases.range(release..).map(|(_, it)| it), u32::MAX) {
            if old.heir(operator).is_some() {
                waits.push(async move {
                    while !self.manager.is_known_delivered(&self.pipeline, operator, release)
                        && !self.manager.bus.has_drained(&self.pipeline, operator, release).await
                    {
                        sleep(ASK_AGAIN).await;
                    }
                    // The rest of this node may be waiting for a broadcast that waits for this.
                    if operator.outlet().is_some() {
                        self.manager.update(&self.pipeline, |own| {
                            for delivered in own.delivered.values_mut().filter(|it| it.oldest == release) {
                                delivered.outlets.insert(operator.id(), release + 1);
                            }
                        });
                    }
                });
            }
        }
        join_all(waits).await;
    }
}

//! Performs a controller's tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::{join_all, try_join_all};
use garoa_nats::{Checkpoints, Log, Preview, Progress, Streams, retry};
use garoa_partition::Goal;
use garoa_plan::{Layer, Operator, Phase, Pruning, Release, ReleaseNo, Rollout};
use garoa_proto::Assignment;
use garoa_upgrade::{Controller, Lineage, Outcome, Releases, Task, Version};

use crate::Manager;
use crate::pipelines::Pipeline;
use crate::status::Detail;

const PATIENCE: Duration = Duration::from_secs(2);

/// For one task, with the releases that the controller had when it asked.
pub struct Performer {
    pub manager: Manager,
    pub pipeline: Pipeline,
    pub releases: Releases,
}

impl Performer {
    pub fn new(manager: &Manager, pipeline: &Pipeline) -> Performer {
        let releases = pipeline.look(|it| it.releases().clone());
        Performer { manager: manager.clone(), pipeline: pipeline.clone(), releases }
    }

    pub async fn finish(self, task: Task) -> (Task, Result<Outcome, String>) {
        let began = std::time::Instant::now();
        let result = self.perform(task.clone()).await.map_err(|error| format!("{error:#}"));
        match &result {
            Err(cause) if task.must_succeed() => tracing::warn!("{}: {cause}", self.pipeline.name),
            _ => tracing::debug!("it took {:.1?}", began.elapsed()),
        }
        (task, result)
    }

    async fn perform(&self, task: Task) -> Result<Outcome> {
        let (Manager { bus, layer, .. }, name) = (&self.manager, &self.pipeline.name);
        let streams = Streams::new(bus, name, *layer);
        let found =
            |release: Option<Release>| Ok(release.map(Box::new).map_or(Outcome::Nothing, Outcome::Release));
        match task {
            Task::Store(rollout) => bus.records(name).put_rollout(rollout).await?,
            Task::StoreHolder(node, _) => {
                let holder = self.pipeline.look(|it| it.fleet().holder(&node).cloned());
                bus.records(name).put_holder(&node, &holder.unwrap_or_default()).await?
            }

            Task::Load(number) => {
                let release = bus.records(name).release(number).await?;
                let is_live =
                    self.pipeline.look(Controller::rollout).is_some_and(|it| it.live().contains(&number));
                ensure!(release.is_some() || !is_live, "release {number} is not stored");
                return found(release);
            }
            Task::Plan(Some(call)) => return found(self.pipeline.give_turn(call).await),
            Task::Plan(None) => return found(Some(self.move_on().await?)),
            Task::Fetch { release, is_joining, .. } => {
                return found(Some(self.fetch(release, is_joining).await?));
            }
            Task::Recover { node, release } => return found(self.recover(&node, release).await?),
            Task::Salvage { node, release } => self.salvage(&node, release).await?,
            Task::Discard(number) => bus.records(name).forget_release(number).await?,
            Task::Survey => return self.survey().await,
            Task::Prune { floor, named, now } => self.prune(floor, &named, now).await?,

            Task::Mend(rollout) => {
                // A node's first sources open only once it has heard the broadcasts.
                let open =
                    rollout.committed().filter(|_| !rollout.is_first() || rollout.phase != Phase::Switching);
                streams.mend(&self.live(rollout), open).await?
            }
            Task::Prepare(rollout) => {
                let live = &self.live(rollout);
                let preview = Preview { bus, layer: *layer, live, newest: self.release(rollout.release)? };
                tokio::try_join!(streams.prepare(live), preview.offer()).map(drop)?
            }
            Task::Open(rollout) => {
                let live = &self.live(rollout);
                Preview { bus, layer: *layer, live, newest: self.release(rollout.release)? }.confirm().await;
                streams.open(live).await?
            }
            Task::CloseInlet(inlet) => {
                streams.close_inlet(self.version(&inlet)?).await?;
                self.flush(self.version(&inlet)?).await?
            }
            Task::Divert(oldest) => {
                let stored = bus.records(name).all_releases().await?;
                streams.divert(self.release(oldest)?.former_logs(*layer, &stored)).await?
            }
            Task::Delete { old, kept } => streams.delete(self.release(old)?, self.release(kept)?).await?,
            Task::DeleteBroadcasts(rollout) => streams.delete_broadcasts(&self.live(rollout)).await?,
            Task::Close(rollout) => streams.mend(&self.live(rollout), None).await?,
            Task::Clear => streams.delete_logs().await?,
            Task::Erase => {
                streams.delete_all().await?;
                bus.records(name).forget_all().await?
            }

            Task::Assign(versions) => self.assign(&versions).await?,
            Task::HearBroadcasts(number) => self.manager.hear_broadcasts(self.release(number)?).await?,
            Task::CatchUp { old, new } => {
                self.progress(self.version(&new)?).until_caught_up_with(self.version(&old)?).await
            }
            Task::Flush { .. } => {
                let live = self.live(self.pipeline.look(Controller::rollout).context("it has been removed")?);
                for operator in garoa_plan::lineages(&live).into_iter().filter(|it| it.layer == *layer) {
                    if !self.pipeline.look(|it| it.is_spent(operator)) {
                        self.flush(operator).await?;
                    }
                }
            }
            Task::Watch(version, release) => {
                let origins = self.pipeline.look(Controller::watched_origins);
                let frontier = bus.control(name).frontier(self.version(&version)?, release, &origins).await;
                return frontier.map(Outcome::Frontier).context("it does not answer");
            }

            Task::Switch(origin, release) => match (self.lineage(&origin)?.inlet(), self.log(&origin, 0)?) {
                (Some(_), log) => log.switch_even_if_full(release).await?,
                (None, log) => log.switch(release).await?,
            },
            Task::Floor { log, origins, release, .. } => {
                let append =
                    async |partition| anyhow::Ok(self.log(&log, partition)?.floor(release, &origins).await?);
                try_join_all((0..self.lineage(&log)?.partitions).map(append)).await?;
            }
            Task::Point(outlet, node) => self.log(&outlet, 0)?.point_at(&node).await?,
        }
        Ok(Outcome::Nothing)
    }

    pub fn release(&self, number: ReleaseNo) -> Result<&Release> {
        self.releases.get(number).with_context(|| format!("release {number} is not stored"))
    }

    fn live(&self, rollout: Rollout) -> Vec<Release> {
        self.releases.range(rollout.live()).into_iter().cloned().collect()
    }

    fn version(&self, version: &Version) -> Result<&Operator> {
        self.releases.version(version).with_context(|| format!("no release has {version:?}"))
    }

    fn progress<'a>(&'a self, operator: &'a Operator) -> Progress<'a> {
        Progress { bus: &self.manager.bus, pipeline: &self.pipeline.name, operator }
    }

    /// Waits until it has passed on all that its logs hold now.
    async fn flush(&self, operator: &Operator) -> Result<()> {
        let mut ends = BTreeMap::new();
        for partition in 0..operator.partitions {
            ends.insert(partition, self.log(&operator.into(), partition)?.extent().await?.last);
        }
        let is_through = self.progress(operator).until(&Goal::Flushed(ends), PATIENCE).await;
        is_through.then_some(()).with_context(|| format!("{} has more to pass on", operator.name))
    }

    fn lineage(&self, lineage: &Lineage) -> Result<&Operator> {
        self.releases.lineage(lineage).with_context(|| format!("no release has {lineage:?}"))
    }

    fn log(&self, lineage: &Lineage, partition: u32) -> Result<Log> {
        Ok(Log::new(&self.manager.bus, &self.pipeline.name, self.lineage(lineage)?, partition))
    }

    async fn assign(&self, versions: &[Version]) -> Result<()> {
        let versions = versions.iter().map(|it| self.version(it).map(garoa_upgrade::assigned));
        let assignment =
            Assignment { pipeline: self.pipeline.name.clone(), versions: versions.collect::<Result<_>>()? };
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

    async fn survey(&self) -> Result<Outcome> {
        let (Manager { bus, layer, .. }, name) = (&self.manager, &self.pipeline.name);
        let (fogs, rollout) = self
            .pipeline
            .look(|it| (Vec::from_iter(it.fleet().on(Layer::Fog).map(|it| it.0.clone())), it.rollout()));
        if *layer == Layer::Cloud {
            let answers = join_all(
                fogs.iter().map(|fog| self.manager.ask_status(fog.as_str(), name, Detail::Problems)),
            )
            .await;
            let has_none = answers.iter().all(|it| matches!(it, Some(Ok(own)) if own.backlogs.is_empty()));
            ensure!(has_none && bus.late_backlog(name).batches().await? == 0, "there may be a backlog");
        }
        let (mut oldest, mut named) = (ReleaseNo::MAX, BTreeSet::new());
        let live = self.live(rollout.context("it has been removed")?);
        for operator in garoa_plan::lineages(&live).into_iter().filter(|it| it.layer == *layer) {
            for partition in 0..operator.partitions {
                let stored = Checkpoints::new(bus, name, operator, partition).needs().await?;
                let (own, releases) = stored.unwrap_or((operator.lineage_since, Vec::new()));
                oldest = oldest.min(own);
                named.extend(releases);
            }
        }
        Ok(Outcome::Needs(oldest, named))
    }

    async fn prune(&self, floor: ReleaseNo, named: &BTreeSet<ReleaseNo>, now: Pruning) -> Result<()> {
        let (Manager { bus, layer, .. }, name) = (&self.manager, &self.pipeline.name);
        let mut stored = bus.records(name).all_releases().await?;
        let needed = garoa_plan::needed(&stored, *layer, floor, named);
        for old in Vec::from_iter(stored.extract_if(.., |it| !needed.contains(&it.number))) {
            bus.records(name).forget_release(old.number).await?;
        }
        bus.records(name).forget_modules(&stored).await?;
        bus.records(name).put_pruning(now).await
    }
}

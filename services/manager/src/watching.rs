//! Feeds the sources that watch problems. While this node has none, nothing is gathered.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use garoa_monitor::{Feed, Sample};
use garoa_nats::{BridgeState, Log};
use garoa_plan::{Operator, ReleaseNo, VersionNo};
use garoa_proto::{PipelineStatus, Problem, ProblemKind};
use tokio::time::sleep;

use crate::Manager;
use crate::status::Detail;

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// Each look crosses every link.
const LOOK_AT_FLEET_EVERY: Duration = Duration::from_secs(5);

/// A pipeline, its deployment, and one of its sources with its lineage.
type Key = (String, u64, String, VersionNo);

/// What the current releases say.
#[derive(Default)]
struct Wanted {
    /// Those of this node's layer.
    sources: BTreeMap<Key, Operator>,
    /// The pipelines and operators whose problems are [fed to none](garoa_plan::Release::reached_by_watching).
    left_out: BTreeSet<(String, String)>,
}

struct Feeder {
    feed: Feed,
    stored: BridgeState<Feed>,
    log: Log,
}

impl Manager {
    pub async fn feed_watching_sources(self) {
        let (mut committed, mut feeders) = (self.committed.subscribe(), BTreeMap::new());
        let (mut releases, mut wanted) = (Vec::new(), Wanted::default());
        loop {
            let current = committed.borrow_and_update().by_name.clone().into_iter();
            let current = Vec::from_iter(current.map(|(name, it)| (name, it.deployment, it.release())));
            if current != releases {
                let is_whole;
                (wanted, is_whole) = self.watching_sources(&current).await;
                releases = if is_whole { current.clone() } else { Vec::new() };
                feeders.retain(|key, _| wanted.sources.contains_key(key));
            }
            if wanted.sources.is_empty() && current == releases {
                committed.changed().await.ok();
                continue;
            }
            if let Err(error) = self.feed_all(&wanted, &mut feeders).await {
                tracing::warn!("cannot look for problems: {error:#}");
            }
            sleep(if self.followers.present().is_empty() { LOOK_EVERY } else { LOOK_AT_FLEET_EVERY }).await;
        }
    }

    /// Says too whether every release could be read.
    async fn watching_sources(&self, current: &[(String, u64, ReleaseNo)]) -> (Wanted, bool) {
        let (mut wanted, mut is_whole) = (Wanted::default(), true);
        for (pipeline, deployment, number) in current {
            let Ok(Some(release)) = self.bus.records(pipeline).release(*number).await else {
                is_whole = false;
                continue;
            };
            for source in release.watching().filter(|it| it.layer == self.layer) {
                wanted.sources.insert(
                    (pipeline.clone(), *deployment, source.name.clone(), source.lineage),
                    source.clone(),
                );
            }
            wanted
                .left_out
                .extend(release.reached_by_watching().into_iter().map(|it| (pipeline.clone(), it.into())));
        }
        (wanted, is_whole)
    }

    async fn feed_all(&self, wanted: &Wanted, feeders: &mut BTreeMap<Key, Feeder>) -> Result<()> {
        if wanted.sources.is_empty() {
            return Ok(());
        }
        let sample = self.sample_problems().await?;
        let is_fed = |it: &&Problem| !wanted.left_out.contains(&(it.pipeline.clone(), it.operator.clone()));
        for (key @ (pipeline, ..), source) in &wanted.sources {
            // After a failure, it goes on from what is stored.
            let known = feeders.remove(key);
            let feeding = async {
                let mut feeder = match known {
                    Some(feeder) => feeder,
                    None => Feeder::open(self, pipeline, source).await?,
                };
                feeder.feed.look(sample.problems().filter(is_fed), sample.time);
                feeder.send().await.map(|()| feeder)
            };
            match feeding.await {
                Ok(feeder) => feeders.extend([(key.clone(), feeder)]),
                Err(error) => tracing::warn!("cannot feed {pipeline}/{}: {error:#}", source.name),
            }
        }
        Ok(())
    }

    /// A pipeline that cannot be described does not hide the others' problems.
    async fn sample_problems(&self) -> Result<Sample> {
        let (names, here) = (self.bus.store().pipelines().await?, self.bus.node());
        let reports = join_all(names.iter().map(|name| self.report(name, Detail::Problems)));
        let (reports, nodes) = tokio::join!(reports, self.list_nodes("", Detail::Problems));
        let mut sample = Sample { time: garoa_nats::now(), nodes: nodes?.nodes, ..Sample::default() };
        for (name, report) in names.iter().zip(reports) {
            sample.status.pipelines.extend(report.map(|it| it.pipelines).unwrap_or_else(|refusal| {
                let cause = format!("its status cannot be read: {}", refusal.message());
                let problem = Problem::new(ProblemKind::Silent, cause).of(name).at(here.as_str());
                vec![PipelineStatus { problem_records: vec![problem], ..PipelineStatus::default() }]
            }));
        }
        Ok(sample)
    }
}

impl Feeder {
    async fn open(Manager { bus, .. }: &Manager, pipeline: &str, source: &Operator) -> Result<Feeder> {
        let stored = BridgeState::new(bus, pipeline, &source.name, &format!("watch-{}", source.lineage));
        Ok(Feeder {
            feed: stored.load().await?.unwrap_or_default(),
            stored,
            log: Log::new(bus, pipeline, source, 0),
        })
    }

    async fn send(&mut self) -> Result<()> {
        if self.feed.unsent.is_empty() {
            return Ok(());
        }
        self.stored.save(Some(&self.feed)).await?;
        for notice in std::mem::take(&mut self.feed.unsent) {
            let id = format!("{}-{:?}", notice.id, notice.change);
            self.log.publish_once(&id, &notice.node, notice.to_json().into()).await?;
        }
        self.stored.save(Some(&self.feed)).await
    }
}

//! Brings a pipeline's streams to what its live releases need, from whatever state they are in.
//!
//! Every call compares the streams with their [`layout`] and writes only what differs. So each is safe to repeat, and
//! the same code serves an upgrade, a store that a power cut has set back, and one that Garoa 0.1 wrote.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use async_nats::jetstream::stream::{Config, Info};
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use garoa_plan::{Layer, Operator, Release, ReleaseNo, Route, Routes, VersionNo, subject};

use super::layout::{self, Layout, Wanted};
use super::{broadcast, checkpoints, held, input_subjects, late_backlog, log, results, source_of};
use crate::{Bus, Extent, epochs};

const CALLS_AT_ONCE: usize = 32;

/// One pipeline's, on one node. Wherever live releases are given, they are oldest first.
#[derive(Clone)]
pub struct Streams {
    bus: Bus,
    pipeline: String,
    layer: Layer,
}

impl Streams {
    pub fn new(bus: &Bus, pipeline: &str, layer: Layer) -> Streams {
        Streams { bus: bus.clone(), pipeline: pipeline.to_owned(), layer }
    }

    /// Creates the logs and routes of the newest release, which is starting. Its new sources take no events yet.
    pub async fn prepare(&self, live: &[Release]) -> Result<()> {
        let Some((newest, earlier)) = live.split_last() else { return Ok(()) };
        for source in
            newest.sources().filter(|it| it.layer == self.layer && it.lineage_since == newest.number)
        {
            self.check_input_is_free(source).await?;
        }
        let committed = earlier.last().map(|it| it.number);
        match committed {
            Some(_) => {
                drop(self.change(&self.layout(earlier, committed), self.layout(live, committed)).await?)
            }
            None => self.arrange(live, None).await?,
        }
        crate::deliveries::begin_deliveries(&self.bus, newest, earlier.last(), self.layer).await
    }

    /// Puts the newest release's settings in force, once it is committed: its sources take events, those that it
    /// removes take no more, and everything retains what it says.
    pub async fn open(&self, live: &[Release]) -> Result<()> {
        let Some((newest, earlier)) = live.split_last() else { return Ok(()) };
        let before = self.layout(live, earlier.last().map(|it| it.number));
        let changed = self.change(&before, self.layout(live, Some(newest.number))).await?;
        if changed.keys().any(|name| source_of(name).is_some()) {
            crate::refresh_intake(&self.bus).await?;
        }
        Ok(())
    }

    /// Deletes the logs and checkpoints of `old` that `kept` does not carry on. Results stay, unless
    /// their stream never had any.
    pub async fn delete(&self, old: &Release, kept: &Release) -> Result<()> {
        let Streams { bus, pipeline, layer } = self;
        let mut deletions = Vec::new();
        for operator in old.on(*layer).filter(|operator| kept.heir(operator).is_none()) {
            deletions.push(async move {
                self.delete_checkpoints(&operator.name, operator.lineage).await?;
                self.delete_each((0..operator.partitions).map(|it| log(pipeline, operator, it))).await?;
                if let Some(name) = results(pipeline, operator)
                    && bus.stream(&name).info().await?.is_some_and(|info| info.state.last_sequence == 0)
                {
                    bus.stream(&name).delete().await?;
                }
                anyhow::Ok(())
            });
        }
        try_join_all(deletions).await.map(drop)
    }

    pub async fn close_inlet(&self, inlet: &Operator) -> Result<()> {
        let Streams { bus, pipeline, .. } = self;
        let Some(Info { config, .. }) = bus.stream(&log(pipeline, inlet, 0)).info().await? else {
            return Ok(());
        };
        // A stream must have some subject, and its own says whose log it is.
        let closed = bus.all_records_of(&subject::logs(pipeline, inlet).replacen("garoa", "closed", 1));
        bus.catalog().put_config(&Config { subjects: vec![closed], ..config }).await
    }

    /// From now on, the late backlog takes what is sent to these logs, which are gone.
    pub async fn divert(&self, logs: BTreeSet<String>) -> Result<()> {
        let Streams { bus, pipeline, .. } = self;
        let Some(Info { mut config, .. }) = bus.stream(&late_backlog(pipeline)).info().await? else {
            return Ok(());
        };
        let new = logs.iter().map(|it| bus.all_records_of(it)).filter(|it| !config.subjects.contains(it));
        let mut new = Vec::from_iter(new);
        if new.is_empty() {
            return Ok(());
        }
        config.subjects.append(&mut new);
        bus.catalog().put_config(&config).await
    }

    /// Deletes the broadcasts that are none of these releases'. They outlast their outlets, for nodes that are away.
    pub async fn delete_broadcasts(&self, live: &[Release]) -> Result<()> {
        let pipeline = &self.pipeline;
        let outlets = live.iter().flat_map(|release| &release.operators);
        let kept = BTreeSet::from_iter(outlets.flat_map(|it| [broadcast(pipeline, it), held(pipeline, it)]));
        self.delete_where(|name| name.split(':').nth(1) == Some("broadcast") && !kept.contains(name)).await
    }

    pub async fn delete_logs(&self) -> Result<()> {
        self.delete_where(|name| matches!(name.split(':').nth(1), Some("in" | "log"))).await?;
        self.delete_checkpoints_where(|_, _| true).await
    }

    pub async fn delete_all(&self) -> Result<()> {
        self.delete_where(|_| true).await?;
        crate::refresh_intake(&self.bus).await
    }

    async fn delete_where(&self, is_over: impl Fn(&String) -> bool) -> Result<()> {
        self.delete_each(self.bus.catalog().streams_of(&self.pipeline).await?.into_iter().filter(is_over))
            .await
    }

    async fn delete_each(&self, names: impl Iterator<Item = String>) -> Result<()> {
        at_once(names.collect(), |name| async move { self.bus.stream(&name).delete().await }).await.map(drop)
    }

    /// Creates what is missing, puts subjects and settings right, and deletes the logs and checkpoints of no live
    /// release. Only the sources of `committed` are then open. It writes nothing if all is well.
    pub async fn mend(&self, live: &[Release], committed: Option<ReleaseNo>) -> Result<()> {
        if live.is_empty() {
            return Ok(());
        }
        self.arrange(live, committed).await?;
        self.delete_checkpoints_where(|name, lineage| self.is_over(live, name, lineage)).await?;
        crate::refresh_intake(&self.bus).await
    }

    /// Those of the live releases' routes that the logs do take.
    pub async fn routes(&self, live: &[Release]) -> Result<Vec<Route>> {
        let Streams { bus, pipeline, layer } = self;
        let (existing, mut routes) =
            (self.describe(bus.catalog().streams_of(pipeline).await?).await?, Vec::new());
        for release in live {
            let takes = |reader: &Operator, partition| {
                let routes = Routes::new(bus.node(), std::slice::from_ref(release), reader, partition);
                existing
                    .get(&log(pipeline, reader, partition))
                    .is_some_and(|it| routes.are_met_by(&it.config.subjects))
            };
            let readers =
                release.on(*layer).filter(|it| (0..it.partitions).all(|partition| takes(it, partition)));
            let taken = readers.flat_map(|reader| release.routes_into(reader));
            routes.extend(taken.map(|Route { from, to }| Route { from: bus.own(&from), to: bus.own(&to) }));
        }
        Ok(routes)
    }

    fn layout(&self, live: &[Release], committed: Option<ReleaseNo>) -> Layout {
        layout::of(&self.bus, self.layer, live, committed)
    }

    async fn describe(&self, names: Vec<String>) -> Result<BTreeMap<String, Info>> {
        let infos = at_once(names, |name| async move { self.bus.stream(&name).info().await }).await?;
        Ok(infos.into_iter().flatten().map(|info| (info.config.name.clone(), info)).collect())
    }

    /// Looks only at the streams that differ between two layouts, and gives those.
    async fn change(&self, before: &Layout, mut after: Layout) -> Result<Layout> {
        after.retain(|name, wanted| before.get(name) != Some(wanted));
        self.apply(&after, &self.describe(after.keys().cloned().collect()).await?, false)
            .await
            .map(|()| after)
    }

    async fn arrange(&self, live: &[Release], committed: Option<ReleaseNo>) -> Result<()> {
        let layout = self.layout(live, committed);
        let existing = self.describe(self.bus.catalog().streams_of(&self.pipeline).await?).await?;
        for (name, info) in existing.iter().filter(|(name, _)| !layout.contains_key(*name)) {
            if matches!(name.split(':').nth(1), Some("in" | "log")) {
                self.clear_away(info, live).await?;
            }
        }
        self.apply(&layout, &existing, existing.is_empty()).await
    }

    /// Updates come first, since a new log may need subjects that an old one gives up.
    async fn apply(&self, layout: &Layout, existing: &BTreeMap<String, Info>, is_first: bool) -> Result<()> {
        let (mut updates, mut missing) = (Vec::new(), Vec::new());
        for (name, wanted) in layout {
            match existing.get(name) {
                Some(info) => updates.extend(wanted.correction(&info.config)),
                None => missing.push(new_config(wanted, is_first)),
            }
        }
        if !updates.is_empty() || !missing.is_empty() {
            self.check_term().await?;
        }
        at_once(updates, |config| async move { self.bus.catalog().put_config(&config).await }).await?;
        at_once(missing, |config| self.bus.catalog().create(config)).await.map(drop)
    }

    /// For a log of no live release. One that has to stay gives up its routes, and takes no more events.
    async fn clear_away(&self, Info { config, state, .. }: &Info, live: &[Release]) -> Result<()> {
        let is_offline_buffer = config.max_bytes < 0;
        let lineage = config.subjects.first().and_then(|it| subject::lineage_of(it));
        let Some((name, lineage)) = lineage else { return Ok(()) };
        self.check_term().await?;
        if self.is_over(live, name, lineage) && !(is_offline_buffer && state.messages > 0) {
            self.delete_checkpoints(name, lineage).await?;
            return self.bus.stream(&config.name).delete().await;
        }
        let mut closed = config.clone();
        closed.subjects.retain(|it| subject::lineage_of(it) == Some((name, lineage)));
        if closed == *config { Ok(()) } else { self.bus.catalog().put_config(&closed).await }
    }

    /// Whether nothing will ever read what a lineage has stored. The cloud may give the number of a release that it
    /// has forgotten to another. A node below gets that same release again, and others may have delivered to its logs.
    fn is_over(&self, live: &[Release], name: &str, lineage: VersionNo) -> bool {
        let lineages = Vec::from_iter(live.iter().filter_map(|it| Some(it.operator(name)?.lineage)));
        !lineages.contains(&lineage)
            && (self.layer == Layer::Cloud || lineages.iter().any(|it| *it > lineage))
    }

    async fn delete_checkpoints_where(&self, is_over: impl Fn(&str, VersionNo) -> bool) -> Result<()> {
        let stored = self.bus.stream(&checkpoints(&self.pipeline)).subjects(">").await?;
        let lineages = BTreeSet::from_iter(stored.iter().filter_map(|(it, _)| subject::lineage_of(it)));
        for (name, lineage) in Vec::from_iter(lineages.into_iter().filter(|(name, it)| is_over(name, *it))) {
            self.check_term().await?;
            self.delete_checkpoints(name, lineage).await?;
        }
        Ok(())
    }

    async fn delete_checkpoints(&self, name: &str, lineage: VersionNo) -> Result<()> {
        let Streams { bus, pipeline, .. } = self;
        let filter = bus.own(&format!("garoa.{pipeline}.checkpoint.{name}.v{lineage}.>"));
        // A purge costs several syncs, even if it finds nothing.
        if !bus.stream(&checkpoints(pipeline)).subjects(&filter).await?.is_empty() {
            bus.stream(&checkpoints(pipeline)).purge(Some(&filter), None).await?;
        }
        Ok(())
    }

    /// The broker fences no change to a stream. So a manager asks, between looking and writing, whether what it has
    /// seen could be a successor's work.
    async fn check_term(&self) -> Result<()> {
        if let Some(own) = self.bus.term {
            ensure!(
                self.bus.members().term().await?.is_some_and(|(term, _)| term == own),
                "this manager's term is over"
            );
        }
        Ok(())
    }

    /// A source's subjects are claimed after the commit, when it is too late to refuse the release.
    async fn check_input_is_free(&self, source: &Operator) -> Result<()> {
        for subject in input_subjects(&self.pipeline, &source.name) {
            if let Some(other) = self.bus.catalog().streams_on(&subject).await?.first() {
                bail!("the stream {other} already stores {subject}");
            }
        }
        Ok(())
    }
}

/// A log that joins a running pipeline begins an epoch, since its readers may have had its numbers from a namesake.
fn new_config(wanted: &Wanted, is_first: bool) -> Config {
    let mut config = wanted.config();
    if !is_first && matches!(config.name.split(':').nth(1), Some("in" | "log")) {
        epochs::begin(&mut config, Extent::default().kept(), Default::default());
    }
    config
}

async fn at_once<T, U, F: Future<Output = Result<U>>>(all: Vec<T>, call: impl Fn(T) -> F) -> Result<Vec<U>> {
    stream::iter(all).map(call).buffer_unordered(CALLS_AT_ONCE).try_collect().await
}

//! All that one partition has stored, as a take-over reads it.

use std::ops::RangeInclusive;

use anyhow::Result;
use garoa_partition::{End, History, Storage};
use garoa_plan::{Operator, Release, ReleaseNo, Rollout};

use crate::{Bus, Checkpoints, Log, Results, Sealed};

pub struct PartitionStorage {
    pub bus: Bus,
    pub pipeline: String,
    /// Any modules that it comes with are not fetched again.
    pub operator: Operator,
    pub log: Log,
    pub checkpoints: Checkpoints,
    /// For a sink or the dead letters.
    pub results: Option<Results>,
}

impl PartitionStorage {
    pub fn new(bus: &Bus, pipeline: &str, operator: &Operator, index: u32) -> PartitionStorage {
        PartitionStorage {
            bus: bus.clone(),
            pipeline: pipeline.to_owned(),
            operator: operator.clone(),
            log: Log::new(bus, pipeline, operator, index),
            checkpoints: Checkpoints::new(bus, pipeline, operator, index),
            results: Results::new(bus, pipeline, operator),
        }
    }

    /// Checks a release, and gives it the partition's modules.
    pub async fn open(&self, number: ReleaseNo, sealed: &Sealed) -> Result<Release> {
        let mut release = sealed.open(&self.pipeline, number, &self.bus.guard)?;
        let own = Vec::from_iter(self.operator.rule().into_iter().flat_map(|rule| rule.code.modules()));
        for module in Vec::from_iter(release.modules_mut(Some(&self.operator.name))) {
            let bytes = match own.iter().find(|it| it.hash() == module.hash() && !it.bytes().is_empty()) {
                Some(known) => known.bytes().clone(),
                None => self.bus.records(&self.pipeline).module(module.hash()).await?,
            };
            module.fill(bytes)?;
        }
        Ok(release)
    }
}

impl Storage for PartitionStorage {
    async fn log(&self) -> Result<(History, RangeInclusive<u64>)> {
        self.log.extent().await.map(|extent| (extent.history.clone(), extent.kept()))
    }

    async fn next_switch(&self, after: u64) -> Result<Option<(u64, ReleaseNo)>> {
        self.log.next_switch(after).await
    }

    async fn checkpoint(&self, ahead_of: (u32, u64)) -> Result<Option<Vec<u8>>> {
        self.checkpoints.load_ahead_of(ahead_of).await
    }

    async fn end_of_results(&self, known: End) -> Result<Option<End>> {
        let Some(results) = &self.results else { return Ok(None) };
        results.find_end(Some(known)).await.map(Some)
    }

    async fn rollout(&self) -> Result<Option<Rollout>> {
        self.bus.records(&self.pipeline).rollout().await
    }

    async fn release(&self, number: ReleaseNo) -> Result<Option<Release>> {
        let Some(sealed) = self.bus.records(&self.pipeline).sealed(number).await? else { return Ok(None) };
        self.open(number, &sealed).await.map(Some)
    }

    async fn has_release(&self, number: ReleaseNo) -> Result<bool> {
        Ok(self.bus.records(&self.pipeline).sealed(number).await?.is_some())
    }
}

//! What the [store](crate::Store) has of one pipeline.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::try_join_all;
use garoa_plan::{NodeId, NodeIdRef, Numbers, Pruning, Release, ReleaseNo, Rollout, are_forked};
use garoa_proto::Holder;

use crate::{Bus, Sealed};

#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub(crate) bus: &'a Bus,
    pub(crate) pipeline: &'a str,
}

impl Records<'_> {
    pub async fn rollout(self) -> Result<Option<Rollout>> {
        self.bus.store().get(format!("rollout.{}", self.pipeline)).await
    }

    pub async fn put_rollout(self, rollout: Option<Rollout>) -> Result<()> {
        match rollout {
            Some(rollout) => self.bus.store().put(format!("rollout.{}", self.pipeline), &rollout).await,
            None => self.bus.store().erase(&format!("rollout.{}", self.pipeline)).await,
        }
    }

    pub async fn release(self, number: ReleaseNo) -> Result<Option<Release>> {
        self.sealed(number).await?.map(|it| it.open(self.pipeline, number, &self.bus.guard)).transpose()
    }

    /// Those of these releases that are stored.
    pub async fn releases(self, numbers: impl Numbers) -> Result<Vec<Release>> {
        let releases = try_join_all(numbers.each().map(|number| self.release(number))).await?;
        Ok(releases.into_iter().flatten().collect())
    }

    /// With its live releases, oldest first.
    pub async fn live(self) -> Result<Option<(Rollout, Vec<Release>)>> {
        let Some(rollout) = self.rollout().await? else { return Ok(None) };
        Ok(Some((rollout, self.releases(rollout.live()).await?)))
    }

    /// With the newest release that tuples may travel under.
    pub async fn committed(self) -> Result<Option<(Rollout, Release)>> {
        let Some((rollout, number)) = self.rollout().await?.and_then(|it| Some((it, it.committed()?))) else {
            return Ok(None);
        };
        Ok(self.release(number).await?.map(|release| (rollout, release)))
    }

    /// In order.
    pub async fn all_releases(self) -> Result<Vec<Release>> {
        let names = self.bus.store().names(&format!("release.{}", self.pipeline)).await?;
        let numbers = BTreeSet::from_iter(names.iter().flat_map(|it| it.parse()));
        Ok(try_join_all(numbers.into_iter().map(|it| self.release(it)))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    pub async fn sealed(self, number: ReleaseNo) -> Result<Option<Sealed>> {
        self.bus.store().get(format!("release.{}.{number}", self.pipeline)).await
    }

    pub async fn put_sealed(self, number: ReleaseNo, sealed: &Sealed) -> Result<()> {
        self.bus.store().put(format!("release.{}.{number}", self.pipeline), sealed).await
    }

    /// In the cloud: keeps a release whose number another has taken.
    pub async fn put_forked(self, digest: u64, sealed: &Sealed) -> Result<()> {
        self.bus.store().put(format!("forked.{}.{digest:x}", self.pipeline), sealed).await
    }

    pub async fn release_by_digest(self, number: ReleaseNo, digest: u64) -> Result<Option<Release>> {
        match self.bus.store().get::<Sealed>(format!("forked.{}.{digest:x}", self.pipeline)).await? {
            Some(sealed) => sealed.open(self.pipeline, number, &self.bus.guard).map(Some),
            None => Ok(self.release(number).await?.filter(|it| !are_forked(it.digest, digest))),
        }
    }

    pub async fn forget_release(self, number: ReleaseNo) -> Result<()> {
        self.bus.store().erase(&format!("release.{}.{number}", self.pipeline)).await
    }

    /// In the cloud: the nodes that have a pipeline.
    pub async fn holders(self) -> Result<BTreeMap<NodeId, Holder>> {
        let names = self.bus.store().names(&format!("holder.{}", self.pipeline)).await?;
        let holders = try_join_all(names.iter().map(|name| self.holder(name.as_str().into()))).await?;
        Ok(names.into_iter().zip(holders).filter_map(|(name, holder)| Some((name.into(), holder?))).collect())
    }

    pub async fn holder(self, node: &NodeIdRef) -> Result<Option<Holder>> {
        self.bus.store().get(format!("holder.{}.{node}", self.pipeline)).await
    }

    pub async fn put_holder(self, node: &NodeIdRef, holder: &Holder) -> Result<()> {
        self.bus.store().put(format!("holder.{}.{node}", self.pipeline), holder).await
    }

    pub async fn last_pruning(self) -> Result<Option<Pruning>> {
        self.bus.store().get(format!("pruning.{}", self.pipeline)).await
    }

    pub async fn put_pruning(self, pruning: Pruning) -> Result<()> {
        self.bus.store().put(format!("pruning.{}", self.pipeline), &pruning).await
    }

    /// Deletes all of its records but the rollout.
    pub async fn forget_all(self) -> Result<()> {
        for kind in ["holder", "module", "forked", "release"] {
            self.bus.store().erase(&format!("{kind}.{}.>", self.pipeline)).await?;
        }
        self.bus.store().erase(&format!("pruning.{}", self.pipeline)).await
    }

    /// In the cloud: signs it, and stores it with its modules. Gives it without them.
    pub async fn put_release(self, release: &Release) -> Result<Release> {
        let (sealed, number) = (Sealed::new(release, &self.bus.guard)?, release.number);
        for (hash, module) in release.modules() {
            self.put_module(hash, module.bytes()).await?;
        }
        self.put_sealed(number, &sealed).await?;
        if release.modules().is_empty() {
            Ok(release.clone())
        } else {
            sealed.open(self.pipeline, number, &self.bus.guard)
        }
    }
}

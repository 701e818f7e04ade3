//! Spreads a process's partitions over its cores.

use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, try_join_all};
use garoa_nats::{Bus, PartitionStorage};
use garoa_plan::{Operator, Phase, Release};
use tokio::sync::{oneshot, watch};

use crate::driver::Driver;
use crate::requests::Handle;
use crate::throttle::Throttle;
use crate::worker::Worker;

/// What all drivers of a version have in common.
pub struct Crew {
    pub bus: Bus,
    pub release: Release,
    pub operator: Operator,
    pub is_guest: bool,
    pub throttle: Throttle,
    /// How many of them do not rest.
    pub awake: watch::Sender<usize>,
}

/// Ends only with a failure. Dropping it stops the drivers.
type Running = LocalBoxFuture<'static, Result<()>>;

impl Crew {
    /// Returns once each has taken over. The first core's share runs on the caller's thread.
    pub async fn start(self: &Arc<Crew>, partitions: &[u32]) -> Result<(Vec<Handle>, Running)> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut shares = partitions.chunks(partitions.len().div_ceil(cores).max(1));
        let own = self.open(shares.next().unwrap_or_default());
        let others = try_join_all(shares.map(|share| self.open_apart(share.to_vec())));
        let (own, others) = tokio::try_join!(own, others)?;
        let (handles, running): (Vec<_>, Vec<_>) = [own].into_iter().chain(others).unzip();
        Ok((
            handles.into_iter().flatten().collect(),
            try_join_all(running).map(|it| it.map(drop)).boxed_local(),
        ))
    }

    async fn open_apart(self: &Arc<Crew>, partitions: Vec<u32>) -> Result<(Vec<Handle>, Running)> {
        let (crew, (opened, handles)) = (self.clone(), oneshot::channel());
        let (worker, outcome) = Worker::start("partitions".into(), async move |stopped| {
            let (handles, running) = crew.open(&partitions).await?;
            opened.send(handles).ok();
            tokio::select! {
                failed = running => failed,
                _ = stopped => Ok(()),
            }
        })?;
        match handles.await {
            Ok(handles) => Ok((handles, outcome.inspect(move |_| drop(worker)).boxed_local())),
            Err(gone) => outcome.await.and(Err(gone.into())),
        }
    }

    async fn open(self: &Arc<Crew>, partitions: &[u32]) -> Result<(Vec<Handle>, Running)> {
        let Crew { bus, release, operator, .. } = &**self;
        let open = async |&index| {
            let storage = PartitionStorage::new(bus, &release.pipeline, operator, index);
            if !self.is_guest && operator.rule().is_some() {
                storage.log.until_made().await?;
            }
            let (mut driver, handle) = Driver::open(storage, index, self.clone()).await?;
            // The plan has checked a rule's conversion. A module's can only be tried.
            let is_module = operator.rule().is_some_and(|rule| rule.code.is_module());
            let rollout = handle.rollout.filter(|_| is_module && operator.version != operator.lineage);
            if rollout.is_some_and(|it| it.phase == Phase::Starting && it.release == operator.since) {
                driver.rehearse(release).await?;
            }
            anyhow::Ok((driver, handle))
        };
        let (drivers, handles): (Vec<_>, _) =
            try_join_all(partitions.iter().map(open)).await?.into_iter().unzip();
        Ok((handles, try_join_all(drivers.into_iter().map(Driver::run)).map(|it| it.map(drop)).boxed_local()))
    }
}

//! Sees a deployment or an upgrade through for its caller, across all nodes that are present.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use garoa_plan::{Layer, Release, Rollout};
use garoa_proto::{Deployed, Pipelines};
use tokio::time::{sleep, timeout};

use crate::Manager;
use crate::turns::Turn;

const LOOK_AGAIN: Duration = Duration::from_millis(250);
const FOLLOW_WITHIN: Duration = Duration::from_secs(30);

impl Manager {
    /// Returns when the old versions have retired, or only absent nodes hold them. Gives that time, and warnings.
    pub async fn roll_out(
        &self,
        rollout: Rollout,
        release: Release,
        live: Vec<Release>,
        turn: Turn,
    ) -> Result<(Instant, Vec<String>)> {
        let name = release.pipeline.clone();
        let all = Vec::from_iter(live.iter().chain([&release]));
        let is_layered = all.iter().flat_map(|it| &it.operators).any(|it| it.layer != Layer::Cloud);
        let awaited =
            all.windows(2).rev().find(|pair| pair[0].awaits_nodes(pair[1])).map(|pair| pair[0].number);
        // In a task of its own, which goes on when the caller hangs up.
        let (manager, pipeline) = (self.clone(), name.clone());
        let driving = tokio::spawn(async move {
            let retired = manager.begin(rollout, release, live).await?.drive(rollout, turn).await?;
            tracing::info!("{pipeline} runs release {}", rollout.release);
            anyhow::Ok(retired)
        });
        let retired = async {
            let retired = driving.await??;
            if !is_layered {
                return Ok((retired, Vec::new()));
            }
            let warnings = self.followed(&name, rollout, |own| own.oldest() >= rollout.release).await;
            Ok((Instant::now(), warnings))
        };
        tokio::select! {
            retired = retired => retired,
            absent = self.absent_holders(&name, rollout, awaited.unwrap_or(0)), if awaited.is_some() => {
                let mut warnings = self.followed(&name, rollout, |own| own.release >= rollout.release).await;
                warnings.push(format!("warning: old versions stay for these absent nodes: {}", absent.join(", ")));
                Ok((Instant::now(), warnings))
            }
        }
    }

    /// Waits until the upgrade is committed and there are absent nodes that have yet to deliver this release.
    async fn absent_holders(&self, name: &str, rollout: Rollout, release: u32) -> Vec<String> {
        loop {
            sleep(LOOK_AGAIN).await;
            let mut holders = self.holders.with(name, |all| {
                Vec::from_iter(
                    all.iter().filter(|(_, it)| it.oldest() <= release).map(|(node, _)| node.clone()),
                )
            });
            holders.retain(|node| self.followers.get(node).is_none());
            let committed = self.committed.borrow().by_name.get(name).map(|it| it.release);
            if committed >= Some(rollout.release) && !holders.is_empty() {
                return holders;
            }
        }
    }

    /// Waits for the nodes that are present to get there too, and warns of those that are slow to.
    async fn followed(
        &self,
        name: &str,
        rollout: Rollout,
        is_there: impl Fn(&Deployed) -> bool,
    ) -> Vec<String> {
        let is_there = |running: &Pipelines| {
            running.by_name.get(name).is_some_and(|own| own.deployment == rollout.deployment && is_there(own))
        };
        let mut waits = Vec::new();
        for (node, mut follower) in self.followers.present() {
            waits.push(async move {
                let is_slow = timeout(FOLLOW_WITHIN, follower.running.wait_for(is_there)).await.is_err();
                is_slow.then(|| format!("warning: {node} is still at it; see `garoa status`"))
            });
        }
        join_all(waits).await.into_iter().flatten().collect()
    }
}

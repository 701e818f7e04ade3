//! Sees a deployment or an upgrade through for its caller, across all nodes that are present.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use garoa_plan::{Layer, Release, Rollout};
use garoa_proto::Pipelines;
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
        let is_layered = live.iter().chain([&release]).flat_map(|it| &it.operators).any(|it| it.layer != Layer::Cloud);
        // In a task of its own, which goes on when the caller hangs up.
        let (manager, pipeline) = (self.clone(), name.clone());
        let driving = tokio::spawn(async move {
            let retired = manager.begin(rollout, release, live).await?.drive(rollout, turn).await?;
            tracing::info!("{pipeline} runs release {}", rollout.release);
            anyhow::Ok(retired)
        });
        let (ended, mut warnings) = tokio::select! {
            retired = driving => (retired??, Vec::new()),
            absent = self.held_by_absent(&name, rollout.release), if is_layered => {
                (Instant::now(), vec![format!("warning: old versions stay until these nodes are back: {absent}")])
            }
        };
        if is_layered {
            warnings.extend(self.followed(&name, rollout).await);
        }
        Ok((ended, warnings))
    }

    /// Waits until the nodes that hold old releases are all absent, or are fogs that wait for such nodes.
    async fn held_by_absent(&self, name: &str, release: u32) -> String {
        loop {
            sleep(LOOK_AGAIN).await;
            let Ok(Some(rollout)) = self.bus.rollout(name).await else { continue };
            let Ok(status) = self.describe(name.to_owned(), rollout).await else { continue };
            let held = || status.operators.iter().filter(|it| !it.holders.is_empty());
            let holders: BTreeSet<&str> = held().flat_map(|it| &it.holders).map(String::as_str).collect();
            let is_absent = |node: &&str| *node != self.bus.node() && self.followers.get(node).is_none();
            let (absent, present): (Vec<_>, Vec<_>) = holders.into_iter().partition(is_absent);
            let only_wait = present.iter().all(|node| held().any(|it| it.node == *node));
            if rollout.committed() >= Some(release) && !absent.is_empty() && only_wait {
                return absent.join(", ");
            }
        }
    }

    /// Waits for the nodes that are present to switch too, and warns of those that are slow to.
    async fn followed(&self, name: &str, rollout: Rollout) -> Vec<String> {
        let has_switched = |running: &Pipelines| {
            let own = running.by_name.get(name);
            own.is_some_and(|own| own.deployment == rollout.deployment && own.release >= rollout.release)
        };
        let mut waits = Vec::new();
        for (node, mut follower) in self.followers.present() {
            waits.push(async move {
                let is_slow = timeout(FOLLOW_WITHIN, follower.running.wait_for(has_switched)).await.is_err();
                is_slow.then(|| format!("warning: {node} has yet to start this release; see `garoa status`"))
            });
        }
        join_all(waits).await.into_iter().flatten().collect()
    }
}

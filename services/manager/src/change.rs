//! Sees a deployment or an upgrade through for its caller, across all nodes that are present.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use garoa_plan::{Layer, Link, MAX_LIVE, Operator, Release, Rollout};
use garoa_proto::{Deployed, Hold, Pipelines};
use tokio::time::{sleep, timeout};

use crate::Manager;
use crate::turns::Turn;

const LOOK_AGAIN: Duration = Duration::from_millis(250);
const FOLLOW_WITHIN: Duration = Duration::from_secs(30);

impl Manager {
    /// Returns when the old versions have retired, or only nodes that stay behind hold them. Gives that time,
    /// and warnings.
    pub async fn roll_out(
        &self,
        rollout: Rollout,
        release: Release,
        live: Vec<Release>,
        turn: Turn,
    ) -> Result<(Instant, Vec<String>)> {
        let is_layered = live.iter().chain([&release]).any(|it| it.lowest_layer() != Layer::Cloud);
        let is_to_fog = |it: &Operator| it.outlet().is_some_and(Link::is_up_to_fog);
        let needs_fogs = live.iter().chain([&release]).flat_map(|it| &it.operators).any(is_to_fog);
        // In a task of its own, which goes on when the caller hangs up.
        let (manager, own) = (self.clone(), release.clone());
        let driving = tokio::spawn(async move {
            let pipeline = own.pipeline.clone();
            manager.bus.put_release(&own).await?;
            let retired = manager.begin(rollout, own, live).await?.drive(rollout, turn).await?;
            tracing::info!("{pipeline} runs release {}", rollout.release);
            anyhow::Ok(retired)
        });
        if !is_layered {
            return Ok((driving.await??, Vec::new()));
        }
        tokio::select! {
            retired = driving => drop(retired??),
            () = self.held_back(&release, needs_fogs) => {}
        }
        // What a node hears from above, or from the nodes below it, may be held by those that stay behind.
        let holds = self.holds(&release).await?;
        let is_held = holds.values().any(Hold::is_lasting);
        let hears = release.operators.iter().any(|it| it.inlet().is_some_and(|link| link.is_broadcast()));
        // A device cannot drain a release while it has some of it for an absent fog, and the other fogs wait for it.
        let absent = self.absent_fogs(&release.pipeline).filter(|_| needs_fogs);
        let is_there = |own: &Deployed| {
            let is_lowest = own.delivered.contains_key(release.lowest_layer().name());
            let cannot_drain = absent.is_some() || (is_held && (hears || !is_lowest));
            match cannot_drain {
                true => own.release >= release.number.min(own.oldest() + MAX_LIVE - 1),
                false => own.oldest() >= release.number,
            }
        };
        let mut warnings = self.followed(&release.pipeline, rollout, &holds, is_there).await;
        warnings.extend(left_behind(&release, &holds));
        warnings.extend(absent.map(|fogs| {
            format!("warning: what devices have for {fogs} (absent) waits, and keeps their old releases live; one that has {MAX_LIVE} takes no more")
        }));
        Ok((Instant::now(), warnings))
    }

    /// Waits until the upgrade is committed, and old versions run for a node that may not deliver soon.
    async fn held_back(&self, release: &Release, needs_fogs: bool) {
        loop {
            sleep(LOOK_AGAIN).await;
            let is_committed =
                self.deployed(&release.pipeline).is_some_and(|it| it.release >= release.number)
                    && self
                        .bus
                        .rollout(&release.pipeline)
                        .await
                        .ok()
                        .flatten()
                        .is_some_and(|it| it.taken_over() >= release.number);
            let is_fog_absent = needs_fogs && self.absent_fogs(&release.pipeline).is_some();
            let is_lasting = |hold: &Hold| hold.is_lasting() || (hold.keeps_versions_above && is_fog_absent);
            if is_committed && self.holds(release).await.is_ok_and(|holds| holds.values().any(is_lasting)) {
                return;
            }
        }
    }

    /// Their names, if there are any.
    fn absent_fogs(&self, pipeline: &str) -> Option<String> {
        self.holders.with(pipeline, |all| {
            let fogs =
                all.iter().filter(|(node, it)| it.layer == Layer::Fog.name() && self.is_awaited(node, it));
            Some(Vec::from_iter(fogs.map(|(node, _)| node.as_str())).join(", ")).filter(|it| !it.is_empty())
        })
    }

    /// Waits for the nodes that follow it to get there too, and warns of those that are slow to.
    async fn followed(
        &self,
        name: &str,
        rollout: Rollout,
        holds: &BTreeMap<String, Hold>,
        is_there: impl Fn(&Deployed) -> bool,
    ) -> Vec<String> {
        let is_there = |running: &Pipelines| {
            running.by_name.get(name).is_some_and(|own| own.deployment == rollout.deployment && is_there(own))
        };
        let mut waits = Vec::new();
        for (node, mut follower) in self.followers.present() {
            if holds.get(&node).is_none_or(|hold| hold.reason.is_empty()) {
                waits.push(async move {
                    let is_slow = timeout(FOLLOW_WITHIN, follower.running.wait_for(is_there)).await.is_err();
                    is_slow.then(|| format!("warning: {node} is still at it; see `garoa status`"))
                });
            }
        }
        join_all(waits).await.into_iter().flatten().collect()
    }
}

/// A warning of the nodes whose tuples a release does not reach.
pub fn left_behind(release: &Release, holds: &BTreeMap<String, Hold>) -> Option<String> {
    let lasting = holds.iter().filter(|(_, hold)| hold.is_lasting());
    let nodes = Vec::from_iter(lasting.map(|(node, hold)| format!("{node} ({})", hold.reason)));
    let timeout = release.terms.timeout.map(humantime::format_duration);
    let timeout =
        timeout.map(|it| format!("; one that stays absent is written off after {it}")).unwrap_or_default();
    (!nodes.is_empty())
        .then(|| format!("warning: old versions stay for the tuples of {}{timeout}", nodes.join(", ")))
}

//! The cloud's record of the nodes that have each pipeline: how far they have got, and which stay behind.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use garoa_plan::{Layer, MAX_LIVE, Operator, Release};
use garoa_proto::{Delivered, Deployed, Hold, Holder};
use tokio::time::sleep;
use tonic::Status;

use crate::Manager;
use crate::admin::unavailable;
use crate::by_pipeline::ByPipeline;

const ABSENT: &str = "absent";
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// By pipeline and node, present or not.
pub type Holders = ByPipeline<BTreeMap<String, Holder>>;

impl Holders {
    /// Fills in what the nodes need to know of one another.
    pub fn sum_up(&self, pipeline: &str, deployed: &mut Deployed) {
        self.with(pipeline, |holders| {
            let of = |layer: Layer| {
                let everything = Delivered { oldest: deployed.release, ..Delivered::default() };
                let own = holders.values().filter(|it| it.layer == layer.name() && !it.is_written_off);
                (
                    layer.to_string(),
                    own.filter_map(|it| it.delivered.as_ref()).fold(everything, |all, one| all.meet(one)),
                )
            };
            let names = |is: fn(&Holder) -> bool| {
                holders.iter().filter(|it| is(it.1)).map(|it| it.0.clone()).collect()
            };
            deployed.delivered = [Layer::Device, Layer::Fog].map(of).into();
            (deployed.pinned, deployed.written_off) =
                (names(|it| it.is_pinned), names(|it| it.is_written_off));
        })
    }
}

impl Manager {
    /// The change counts at once, so that no floor is worked out from a record that is about to be replaced.
    pub async fn change_holder(
        &self,
        pipeline: &str,
        node: &str,
        change: impl FnOnce(&mut Holder),
    ) -> Result<()> {
        let Some(deployment) = self.deployed(pipeline).map(|it| it.deployment) else { return Ok(()) };
        let changed = self.holders.with(pipeline, |all| {
            let holder = all.entry(node.to_owned()).or_insert(Holder { deployment, ..Holder::default() });
            let before = holder.clone();
            change(holder);
            (*holder != before).then(|| holder.clone())
        });
        if let Some(holder) = changed {
            self.bus.put_holder(pipeline, node, &holder).await?;
            self.update(pipeline, |_| {});
        }
        Ok(())
    }

    /// Notes what a node says of itself.
    pub async fn hear(&self, pipeline: &str, node: &str, own: &Deployed) -> Result<()> {
        let Some(current) = self.deployed(pipeline).filter(|it| it.deployment == own.deployment) else {
            return Ok(());
        };
        let Some((layer, delivered)) = own.delivered.first_key_value() else { return Ok(()) };
        self.change_holder(pipeline, node, |holder| {
            (holder.layer, holder.release) = (layer.clone(), own.release);
            holder.delivered =
                Some(holder.delivered.as_ref().map_or(delivered.clone(), |it| it.join(delivered)));
            holder.is_written_off &= holder.oldest() < current.release;
        })
        .await
    }

    /// The nodes that may still have tuples of old releases.
    pub async fn holds(&self, newest: &Release) -> Result<BTreeMap<String, Hold>> {
        let pipeline = &newest.pipeline;
        let mut holders = self.holders.with(pipeline, |all| all.clone());
        holders.retain(|_, holder| holder.oldest() < newest.number || holder.is_pinned);
        let wanted = BTreeSet::from_iter(holders.values().flat_map(|it| [it.oldest(), it.oldest() + 1]));
        let mut releases =
            self.bus.releases(pipeline, wanted.into_iter().filter(|it| *it < newest.number)).await?;
        releases.push(newest.clone());
        let find = |number| releases.iter().find(|it| it.number == number).context("a release is missing");

        let mut holds = BTreeMap::new();
        for (node, holder) in holders {
            let layer = holder.layer.parse::<Layer>().unwrap_or_default();
            let has_delivered = has_delivered(&holder, layer, find(holder.oldest())?);
            let old = find(holder.oldest() + u32::from(has_delivered))?;
            let mut held = newest.held_by(layer, old);
            held.retain(|_| !holder.is_written_off);
            let keeps_versions_above = !held.is_empty();
            let release = old.number;
            let old = old.operators.iter().filter(|old| {
                let is_gone = newest.operator(&old.name).is_none_or(|new| new.version != old.version);
                is_gone && garoa_plan::is_name(&old.name) && (old.layer == layer || held.contains(&*old.name))
            });
            let reason = match () {
                _ if holder.is_written_off => "written off",
                _ if holder.is_pinned => "pinned",
                _ if newest.leaves_out(&node, layer) => "not in the canary",
                _ if self.followers.get(&node).is_none() => ABSENT,
                _ if has_delivered => continue,
                _ => "",
            };
            let versions = old.map(|old| format!("{}@{}", old.name, old.version)).collect();
            holds.insert(node, Hold { release, versions, keeps_versions_above, reason: reason.into() });
        }
        Ok(holds)
    }

    /// The releases before the cloud's `live` ones that are live on fogs that are present. A release that cannot run beside
    /// them must be refused, or the devices that took it would find no fog to take their tuples.
    pub async fn held_by_fogs(&self, live: &[Release]) -> Result<Vec<Release>> {
        let Some((oldest, newest)) = live.first().zip(live.last()) else { return Ok(Vec::new()) };
        let must_take_it = |(node, it): &(&String, &Holder)| {
            let stays_behind = it.is_pinned || it.is_written_off || newest.leaves_out(node, Layer::Fog);
            it.layer == Layer::Fog.name() && !stays_behind && self.followers.get(node).is_some()
        };
        let fogs = |all: &mut BTreeMap<_, _>| all.iter().filter(must_take_it).map(|it| it.1.oldest()).min();
        let held = self.holders.with(&newest.pipeline, fogs).unwrap_or(oldest.number);
        self.bus.releases(&newest.pipeline, (held..oldest.number).take(MAX_LIVE as usize)).await
    }

    /// Whether a node is absent, and has not been written off.
    pub fn is_awaited(&self, node: &str, holder: &Holder) -> bool {
        !holder.is_written_off && self.followers.get(node).is_none()
    }

    pub async fn holder(&self, pipeline: &str, node: &str) -> Result<(Holder, Release), Status> {
        if node == garoa_plan::CLOUD {
            return Err(Status::failed_precondition("the cloud always has the newest release"));
        }
        let (rollout, _) = (self.rollout(pipeline).await?, self.known(node).await?);
        let release = self.bus.release(pipeline, rollout.release).await.map_err(unavailable)?;
        let found = self.holders.with(pipeline, |all| all.get(node).cloned()).zip(release);
        found.ok_or_else(|| Status::not_found(format!("`{node}` does not have `{pipeline}`")))
    }

    /// Writes off the absent nodes that keep old versions running for longer than the newest release allows.
    pub async fn enforce_timeouts(self) {
        let mut waiting: BTreeMap<(String, String), Instant> = BTreeMap::new();
        loop {
            sleep(LOOK_EVERY).await;
            let (pipelines, before) = (self.committed.borrow().by_name.clone(), std::mem::take(&mut waiting));
            for (pipeline, deployed) in pipelines.into_iter().filter(|(_, it)| it.timeout_ms.is_some()) {
                let mut behind = self.holders.with(&pipeline, |all| all.clone());
                behind.retain(|node, it| it.oldest() < deployed.release && self.is_awaited(node, it));
                let mut due = Vec::new();
                for node in behind.into_keys() {
                    let key = (pipeline.clone(), node);
                    let since = before.get(&key).copied().unwrap_or_else(Instant::now);
                    if since.elapsed().as_millis() >= deployed.timeout_ms().into() {
                        due.push(key.1.clone());
                    }
                    waiting.insert(key, since);
                }
                if due.is_empty() {
                    continue;
                }
                match self.time_out(&pipeline, &due, deployed.release).await {
                    Ok(()) => {
                        waiting.extend(due.into_iter().map(|node| ((pipeline.clone(), node), Instant::now())))
                    }
                    Err(error) => tracing::warn!("cannot write {} off: {error:#}", due.join(", ")),
                }
            }
        }
    }

    /// All together, since working out the holds goes through every node.
    async fn time_out(&self, pipeline: &str, nodes: &[String], release: u32) -> Result<()> {
        let release = self.bus.release(pipeline, release).await?.context("a release is missing")?;
        let holds = self.holds(&release).await?;
        for node in nodes {
            let is_in_the_way =
                holds.get(node).is_some_and(|it| it.keeps_versions_above && it.reason == ABSENT);
            // It may have come back while others were written off.
            if is_in_the_way && self.followers.get(node).is_none() {
                tracing::warn!("{node} has been absent for too long, and is written off from {pipeline}");
                self.change_holder(pipeline, node, |holder| holder.is_written_off = true).await?;
            }
        }
        Ok(())
    }
}

/// Whether a node keeps its `oldest` release only to hear what others still send under that.
fn has_delivered(holder: &Holder, layer: Layer, oldest: &Release) -> bool {
    let is_way_up =
        |it: &&Operator| !it.takes_letters() && it.outlet().is_some_and(|link| !link.is_broadcast());
    let floor = |outlet: &Operator| holder.delivered.as_ref().map_or(0, |all| all.floor(&outlet.id()));
    oldest.on(layer).filter(is_way_up).map(floor).fold(holder.release, u32::min) > oldest.number
}

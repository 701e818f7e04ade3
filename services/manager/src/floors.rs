//! When an inlet may close an old release: once every node that has the pipeline has delivered all of it.
//!
//! Only the cloud can know that. A fog cannot, since a device with old tuples may come to it from another.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use garoa_nats::{Log, retry};
use garoa_plan::{Layer, Operator};
use garoa_proto::{Delivered, Deployed, Holder};

use crate::Manager;

const TRY_AGAIN: Duration = Duration::from_millis(500);

/// In the cloud: the nodes that have each pipeline, present or not.
#[derive(Clone, Default)]
pub struct Holders(Arc<Mutex<BTreeMap<String, BTreeMap<String, Holder>>>>);

impl Holders {
    pub fn with<T>(&self, pipeline: &str, work: impl FnOnce(&mut BTreeMap<String, Holder>) -> T) -> T {
        work(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(pipeline.to_owned()).or_default())
    }

    /// For each layer below the cloud, what all of its nodes have delivered.
    pub fn delivered(&self, pipeline: &str, newest: u32) -> BTreeMap<String, Delivered> {
        let of = |layer: Layer| {
            let everything = Delivered { oldest: newest, ..Delivered::default() };
            let all = self.with(pipeline, |holders| {
                let own = holders.values().filter(|holder| holder.layer == layer.name());
                own.filter_map(|holder| holder.delivered.as_ref()).fold(everything, |all, one| all.meet(one))
            });
            (layer.to_string(), all)
        };
        [Layer::Device, Layer::Fog].map(of).into()
    }
}

impl Manager {
    pub async fn put_holder(&self, pipeline: &str, node: &str, mut holder: Holder) -> Result<()> {
        let known = self.holders.with(pipeline, |all| all.get(node).cloned());
        if let (Some(now), Some(before)) =
            (&mut holder.delivered, known.as_ref().and_then(|it| it.delivered.as_ref()))
        {
            *now = now.join(before);
        }
        if known.as_ref() == Some(&holder) {
            return Ok(());
        }
        self.bus.put_holder(pipeline, node, &holder).await?;
        self.holders.with(pipeline, |all| all.insert(node.to_owned(), holder));
        self.update(pipeline, |_| {});
        Ok(())
    }

    /// Whether the cloud knows that an outlet has delivered a release. Its inlet may then be gone, and an
    /// outlet that has restarted since would wait for ever for its copies to be acknowledged.
    pub fn is_known_delivered(&self, pipeline: &str, outlet: &Operator, release: u32) -> bool {
        let (own, cloud) = (self.committed.borrow(), self.wanted.borrow());
        let both = own.by_name.get(pipeline).zip(cloud.by_name.get(pipeline));
        let wanted =
            both.filter(|(own, wanted)| own.deployment == wanted.deployment).map(|(_, wanted)| wanted);
        let delivered = wanted.and_then(|wanted| wanted.delivered.get(self.layer.name()));
        outlet.outlet().is_some() && delivered.is_some_and(|all| all.floor(&outlet.id()) > release)
    }

    /// Changes what this node says of a pipeline, to the cloud or, being the cloud, to its followers.
    pub fn update(&self, pipeline: &str, change: impl FnOnce(&mut Deployed)) {
        self.committed.send_if_modified(|all| {
            let Some(deployed) = all.by_name.get_mut(pipeline) else { return false };
            let was = deployed.clone();
            change(deployed);
            if self.layer == Layer::Cloud {
                deployed.delivered = self.holders.delivered(pipeline, deployed.release);
            }
            *deployed != was
        });
    }

    /// Tells this node's inlets whenever their floors rise.
    pub async fn raise_floors(self) {
        let mut own = self.committed.subscribe();
        let mut cloud = if self.layer == Layer::Cloud { own.clone() } else { self.wanted.subscribe() };
        let mut told = BTreeMap::new();
        loop {
            let (pipelines, running) =
                (cloud.borrow_and_update().by_name.clone(), own.borrow_and_update().clone());
            let mut has_failed = false;
            for (name, wanted) in pipelines {
                let Some(own) = running.by_name.get(&name).filter(|own| own.deployment == wanted.deployment)
                else {
                    continue;
                };
                let news = (wanted, own.release);
                if told.get(&name) != Some(&news) {
                    match self.tell_inlets(&name, &news.0).await {
                        Ok(()) => drop(told.insert(name, news)),
                        Err(error) => {
                            tracing::warn!("cannot tell the inlets of {name}: {error:#}");
                            has_failed = true;
                        }
                    }
                }
            }
            tokio::select! {
                _ = own.changed() => {}
                _ = cloud.changed() => {}
                () = tokio::time::sleep(TRY_AGAIN), if has_failed => {}
            }
        }
    }

    async fn tell_inlets(&self, pipeline: &str, wanted: &Deployed) -> Result<()> {
        let Some(rollout) = self.bus.rollout(pipeline).await? else { return Ok(()) };
        for release in self.releases(pipeline, rollout.oldest..rollout.release).await? {
            for inlet in release.on(self.layer) {
                let link = inlet.inlet().filter(|link| !link.is_broadcast());
                let delivered = link.and_then(|link| wanted.delivered.get(link.from.name()));
                let floor = delivered
                    .zip(release.outlet_of(inlet))
                    .map_or(0, |(all, outlet)| all.floor(&outlet.id()));
                if floor > release.number {
                    let log = Log::new(&self.bus, pipeline, inlet, 0);
                    match log.floor(floor).await {
                        // It has just retired.
                        Err(_) if self.bus.rollout(pipeline).await? != Some(rollout) => {}
                        Err(_) => retry(|| log.floor(floor)).await?,
                        Ok(()) => {}
                    }
                }
            }
        }
        Ok(())
    }
}

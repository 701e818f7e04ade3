//! When an inlet may close an old release: once every node that has the pipeline has delivered all of it.
//!
//! Only the cloud can know that. A fog cannot, since a device with old tuples may come to it from another.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use garoa_nats::{Log, retry};
use garoa_plan::{Layer, Operator, Release, Rollout};
use garoa_proto::Deployed;

use crate::Manager;

const TRY_AGAIN: Duration = Duration::from_millis(500);

impl Manager {
    /// Whether the cloud knows that an outlet has delivered a release. Its inlet may then be gone, and an
    /// outlet that has restarted since would wait for ever for its copies to be acknowledged.
    pub fn is_known_delivered(&self, pipeline: &str, outlet: &Operator, release: u32) -> bool {
        let word =
            self.word_of_cloud(pipeline).filter(|it| !it.written_off.iter().any(|it| it == self.bus.node()));
        let delivered = word.and_then(|mut word| word.delivered.remove(self.layer.name()));
        outlet.outlet().is_some() && delivered.is_some_and(|all| all.floor(&outlet.id()) > release)
    }

    /// Deletes the broadcasts of releases that have retired here, once no node below can need them.
    pub async fn sweep_broadcasts(&self, pipeline: &str, live: &[Release]) -> Result<()> {
        let Some((word, oldest)) = self.word_of_cloud(pipeline).zip(live.first()) else { return Ok(()) };
        let mut below =
            word.delivered.iter().filter(|(layer, _)| layer.parse().is_ok_and(|it: Layer| it < self.layer));
        if below.all(|(_, delivered)| delivered.oldest >= oldest.number) {
            self.bus.sweep_broadcasts(pipeline, live).await?;
        }
        Ok(())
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
                    let told_all =
                        async { self.tell_inlets(&name, &news.0).await.and(self.tidy(&name).await) };
                    match told_all.await {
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
        let live =
            self.bus.releases(pipeline, rollout.oldest..rollout.committed().map_or(0, |it| it + 1)).await?;
        let mut floors = BTreeMap::new();
        for release in &live {
            for inlet in release.on(self.layer) {
                let link = inlet.inlet().filter(|link| !link.is_broadcast());
                let delivered = link.and_then(|link| wanted.delivered.get(link.from.name()));
                if let Some((all, outlet)) = delivered.zip(release.outlet_of(inlet)) {
                    floors.insert(
                        inlet.id(),
                        (Log::new(&self.bus, pipeline, inlet, 0), all.floor(&outlet.id())),
                    );
                }
            }
        }
        for (log, floor) in floors.into_values() {
            match log.floor(floor, Vec::new()).await {
                // It has just retired.
                Err(_) if self.bus.rollout(pipeline).await? != Some(rollout) => {}
                Err(_) => retry(|| log.floor(floor, Vec::new())).await?,
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Sweeps broadcasts as the nodes below catch up, unless the pipeline is being changed: that sweeps them too.
    pub async fn tidy(&self, pipeline: &str) -> Result<()> {
        let Some(_turn) = self.turns.try_take(pipeline) else { return Ok(()) };
        let live = self.bus.rollout(pipeline).await?.map(Rollout::live).unwrap_or_default();
        self.sweep_broadcasts(pipeline, &self.bus.releases(pipeline, live).await?).await
    }
}

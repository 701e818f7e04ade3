//! Brings a device's or a fog's pipelines to what the cloud wants, one release after another.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use garoa_logic::ModuleFile;
use garoa_nats::Sealed;
use garoa_plan::{Layer, Operator, Release, Rollout};
use garoa_proto::fleet_client::FleetClient;
use garoa_proto::{Deployed, ModuleName, NodeName, Pipelines, ReleaseName};
use tokio::sync::watch;
use tokio::time::sleep;
use tonic::transport::Channel;

use crate::Manager;
use crate::turns::failure;

const TRY_AGAIN: Duration = Duration::from_secs(2);
const WATCH_FOG: Duration = Duration::from_secs(1);

impl Manager {
    /// Ends the attempts at what the cloud said before.
    pub async fn want(&self, pipelines: Pipelines, fleet: &FleetClient<Channel>) -> Result<()> {
        self.wanted.send_replace(pipelines.clone());
        let names: BTreeSet<_> =
            self.bus.pipelines().await?.into_iter().chain(pipelines.by_name.keys().cloned()).collect();
        for name in names.into_iter().filter(|name| garoa_plan::is_name(name)) {
            let (manager, mut fleet, wanted) = (self.clone(), fleet.clone(), self.wanted.subscribe());
            let goal = pipelines.by_name.get(&name).cloned();
            tokio::spawn(async move {
                while !wanted.has_changed().unwrap_or(true) {
                    let stepped = manager.step_towards(&name, goal.as_ref(), &mut fleet, &wanted).await;
                    manager.setbacks.with(&name, |it| {
                        *it = stepped.as_ref().err().map(|error| failure(format!("{error:#}"), it))
                    });
                    match stepped {
                        Ok(true) => return,
                        Ok(false) => {}
                        Err(error) => {
                            tracing::warn!("{name} is behind the cloud: {error:#}");
                            sleep(TRY_AGAIN).await;
                        }
                    }
                }
            });
        }
        Ok(())
    }

    /// True once it is there.
    async fn step_towards(
        &self,
        name: &str,
        goal: Option<&Deployed>,
        fleet: &mut FleetClient<Channel>,
        wanted: &watch::Receiver<Pipelines>,
    ) -> Result<bool> {
        if self.is_orphan(name) {
            return Ok(true);
        }
        let is_unwanted = |rollout: Rollout| goal.is_none_or(|goal| goal.deployment != rollout.deployment);
        if self.bus.rollout(name).await?.is_some_and(is_unwanted) {
            if !wanted.has_changed()? {
                self.erase(name).await?;
            }
            return Ok(false);
        }
        let Some(goal) = goal else { return Ok(true) };
        let turn = self.turns.take(name).await;
        let stored = self.bus.rollout(name).await?;
        if wanted.has_changed()? || stored.is_some_and(is_unwanted) {
            return Ok(false);
        }
        let live = self.bus.releases(name, stored.map(Rollout::live).unwrap_or_default()).await?;
        let last =
            stored.map_or(goal.release, |it| goal.goal(self.bus.node(), self.layer.name(), it.release));
        let rollout = stored.map_or(Rollout::deploy(goal.deployment, last), Rollout::upgrade);
        let fetched = match rollout.release <= last {
            true => self.fetch_release(name, rollout, &live, fleet).await.map(Some),
            false => Ok(None),
        };
        let Ok(Some(release)) = fetched else {
            // It goes no further for now, so sources that were to pass this release by must enter it.
            self.switch(&live, Operator::is_origin).await?;
            return fetched.map(|_| true);
        };
        let mut driver = self.begin(rollout, release, live).await?;
        driver.is_passing = rollout.release < last;
        let mut committed = self.committed.subscribe();
        let has_switched =
            committed.wait_for(|all| all.by_name.get(name).is_some_and(|it| it.release >= rollout.release));
        tokio::select! {
            driven = tokio::spawn(driver.drive(rollout, turn)) => drop(driven??),
            _ = has_switched => {}
        }
        Ok(false)
    }

    /// Also stores it, with the modules that this node will run.
    async fn fetch_release(
        &self,
        name: &str,
        rollout: Rollout,
        live: &[Release],
        fleet: &mut FleetClient<Channel>,
    ) -> Result<Release> {
        let joining_node = if rollout.is_first() { self.bus.node().to_owned() } else { String::new() };
        let stored = fleet
            .fetch(ReleaseName { pipeline: name.to_owned(), release: rollout.release, joining_node })
            .await?;
        let mut sealed: Sealed = garoa_nats::decode(&stored.into_inner().json)?;
        sealed.fit = Some((rollout.first, self.buffer));
        let release = sealed.open(name, rollout.release, &self.guard)?;
        if let Some(overlap) = release.overlap(&Vec::from_iter(live)) {
            bail!("release {} has to wait: {}", release.number, overlap.message);
        }
        let known = live.last().map(|it| it.modules_on(self.layer)).unwrap_or_default();
        for hash in release.modules_on(self.layer).difference(&known) {
            let wasm =
                fleet.fetch_module(ModuleName { pipeline: name.to_owned(), hash: hash.clone() }).await?;
            let module = ModuleFile::new(wasm.into_inner().wasm);
            ensure!(module.hash() == hash, "it sent a module that does not have the hash {hash}");
            self.bus.put_module(name, hash, module.bytes()).await?;
        }
        self.bus.put_sealed(name, rollout.release, &sealed).await.map(|()| release)
    }

    /// Tells a release's outlets where to send.
    pub async fn point_outlets(&self, release: &Release) -> Result<()> {
        for outlet in release.on(self.layer) {
            self.bus.point_outlet(&release.pipeline, outlet).await?;
        }
        Ok(())
    }

    /// After a handover, a device's outlets follow its link to the next fog.
    pub async fn follow_fog(self) {
        let mut pointed_at = String::new();
        loop {
            let followed = async {
                let fog = self.node.clone().describe(NodeName::default()).await?.into_inner().fog;
                if fog != pointed_at && garoa_plan::is_name(&fog) {
                    self.bus.put_above(Layer::Fog, &fog).await?;
                    for name in self.bus.pipelines().await? {
                        let _turn = self.turns.take(&name).await;
                        let live = self.bus.rollout(&name).await?.map(Rollout::live).unwrap_or_default();
                        for release in self.bus.releases(&name, live).await? {
                            self.point_outlets(&release).await?;
                        }
                    }
                    pointed_at = fog;
                }
                anyhow::Ok(())
            };
            if let Err(error) = followed.await {
                tracing::warn!("cannot send to the new fog yet: {error:#}");
            }
            sleep(WATCH_FOG).await;
        }
    }
}

//! Brings releases from other nodes: from the cloud to a follower, and back to a cloud that has lost them.

use anyhow::{Context, Result, ensure};
use garoa_logic::ModuleFile;
use garoa_nats::{Bus, Sealed, Streams};
use garoa_plan::{NodeIdRef, Numbers, Release, ReleaseNo, Terms, are_forked, plan};
use garoa_proto::{ModuleName, ReleaseName};
use garoa_upgrade::Controller;

use crate::Manager;
use crate::tasks::Performer;

impl Performer {
    /// Also stores it, with the modules that this node will run.
    pub async fn fetch(&self, number: ReleaseNo, is_joining: bool) -> Result<Release> {
        let (Manager { bus, guard, layer, buffer, cloud, .. }, name) = (&self.manager, &self.pipeline.name);
        let mut cloud = cloud.borrow().clone().context("it has no session with the cloud")?;
        let joining_node = if is_joining { bus.node().to_string() } else { String::new() };
        let stored =
            cloud.fetch(ReleaseName { pipeline: name.clone(), release: number.0, joining_node }).await?;
        let mut sealed: Sealed = garoa_nats::decode(&stored.into_inner().json)?;
        sealed.fit = Some((self.pipeline.look(Controller::rollout).map_or(number, |it| it.first), *buffer));
        let release = sealed.open(name, number, guard)?;
        let previous = self.releases.get(number - 1).filter(|_| !is_joining);
        let namesake = bus.records(name).release(number).await.ok().flatten();
        if let Some((old, kept)) = namesake.filter(|it| are_forked(it.digest, release.digest)).zip(previous) {
            Streams::new(bus, name, *layer).delete(&old, kept).await?;
        }
        let known = previous.map(|it| it.modules_on(*layer));
        for hash in release.modules_on(*layer).difference(&known.unwrap_or_default()) {
            let wasm = cloud.fetch_module(ModuleName { pipeline: name.clone(), hash: hash.clone() }).await?;
            let module = ModuleFile::new(wasm.into_inner().wasm);
            ensure!(module.hash() == hash, "it sent a module that does not have the hash {hash}");
            bus.records(name).put_module(hash, module.bytes()).await?;
        }
        bus.records(name).put_sealed(number, &sealed).await.map(|()| release)
    }

    /// `None` if the node lacks it or one of its modules, or has altered it.
    pub async fn recover(&self, node: &NodeIdRef, number: ReleaseNo) -> Result<Option<Release>> {
        let Some((sealed, release, true)) = self.copy(&self.visit(node).await?, number).await? else {
            return Ok(None);
        };
        tracing::warn!("release {number} of {} was lost, and {node} still has it", release.pipeline);
        self.manager.bus.records(&release.pipeline).put_sealed(number, &sealed).await.map(|()| Some(release))
    }

    /// It fails unless the node has `newest`, or one that only claimed to would have the cloud move on for ever.
    pub async fn salvage(&self, node: &NodeIdRef, newest: ReleaseNo) -> Result<()> {
        let (Manager { bus, .. }, name) = (&self.manager, &self.pipeline.name);
        let holder = self.visit(node).await?;
        for number in (ReleaseNo::FIRST..=newest).each().rev() {
            let Some((sealed, release, _)) = self.copy(&holder, number).await? else {
                ensure!(number < newest, "{node} says that it runs release {number}, and cannot show it");
                break;
            };
            if bus
                .records(name)
                .release(number)
                .await?
                .is_some_and(|own| !are_forked(own.digest, release.digest))
            {
                break;
            }
            bus.records(name).put_forked(release.digest, &sealed).await?;
        }
        Ok(())
    }

    pub async fn move_on(&self) -> Result<Release> {
        let (bus, name) = (&self.manager.bus, &self.pipeline.name);
        let newest = self.pipeline.look(Controller::rollout).context("it has been removed")?.release;
        let newest =
            bus.records(name).release_with_modules(newest, None).await?.context("it has no release")?;
        let terms = Terms {
            author: "garoa".into(),
            time: garoa_nats::now(),
            rollback_to: None,
            ..newest.terms.clone()
        };
        bus.records(name).put_release(&plan(newest.text(), [&newest], terms)?.release).await
    }

    async fn visit(&self, node: &NodeIdRef) -> Result<Bus> {
        Bus::visit(&self.manager.broker, "manager", node).await
    }

    /// Reads a release as the cloud signed it, and stores the modules that the cloud lacks. Says whether it then has all.
    async fn copy(&self, holder: &Bus, number: ReleaseNo) -> Result<Option<(Sealed, Release, bool)>> {
        let (Manager { bus, guard, .. }, name) = (&self.manager, &self.pipeline.name);
        let Some(mut sealed) = holder.records(name).sealed(number).await? else { return Ok(None) };
        sealed.fit = None;
        let Ok(release) = sealed.open(name, number, guard) else { return Ok(None) };
        let mut is_whole = true;
        for hash in release.modules().into_keys() {
            if bus.records(name).module(hash).await?.is_empty() {
                let module = ModuleFile::new(holder.records(name).module(hash).await?);
                match module.hash() == hash {
                    true => bus.records(name).put_module(hash, module.bytes()).await?,
                    false => is_whole = false,
                }
            }
        }
        Ok(Some((sealed, release, is_whole)))
    }
}

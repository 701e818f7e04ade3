//! Takes up what `garoa restore` has put in the store, as a manager that starts would.

use anyhow::Result;
use garoa_nats::Sealed;
use garoa_plan::ReleaseNo;
use garoa_proto::{CopiedRelease, Restored};

use crate::Manager;

impl Manager {
    /// Only a node has the key that tells whose a release is.
    pub fn check_copy(&self, CopiedRelease { pipeline, release, json }: &CopiedRelease) -> Result<()> {
        garoa_nats::decode::<Sealed>(json)?.open(pipeline, ReleaseNo(*release), &self.guard).map(drop)
    }

    /// Gives the names of the pipelines that it started.
    pub async fn take_up_restored(&self) -> Result<Vec<String>> {
        self.note_revoked(&self.bus.store().revoked().await?).await?;
        let mut pipelines = self.bus.store().pipelines().await?;
        pipelines.retain(|name| self.pipelines.get(name).is_none());
        self.resume(&pipelines).await?;
        self.note_restored(Restored::default()).await?;
        // Only now do the nodes of the old cloud get in. Any sooner, they would hear that their pipelines are gone.
        let id = self.bus.store().id().await?;
        self.committed.send_modify(|all| all.cloud = id);
        Ok(pipelines)
    }
}

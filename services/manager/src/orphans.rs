//! A node deletes the pipelines that the cloud lacks. But a restored cloud also lacks those that are newer than its backup,
//! whose rules may be ringing sirens. So a node keeps these **orphans** until someone removes them, or deploys them again.

use anyhow::Result;
use garoa_proto::{Problem, ProblemKind, Restored};

use crate::Manager;
use crate::onsets::Scope;

impl Manager {
    /// In the cloud, before any node hears which pipelines it has.
    pub async fn note_restored(&self, restored: Restored) -> Result<()> {
        self.bus.store().put_restored(&restored).await?;
        self.committed.send_modify(|all| all.restored = Some(restored));
        Ok(())
    }

    /// In the cloud: has every node delete the pipeline, even if it is an orphan.
    pub async fn note_removed(&self, pipeline: &str) -> Result<()> {
        let mut restored = None;
        self.committed.send_if_modified(|all| {
            let Some(own) = all.restored.as_mut() else { return false };
            own.removed.retain(|it| it != pipeline);
            own.removed.push(pipeline.to_owned());
            restored = Some(own.clone());
            true
        });
        match restored {
            Some(restored) => self.bus.store().put_restored(&restored).await,
            None => Ok(()),
        }
    }

    /// In the cloud.
    pub fn runs_below(&self, pipeline: &str) -> bool {
        self.followers.present().values().any(|it| it.running.borrow().by_name.contains_key(pipeline))
    }

    /// Below the cloud.
    pub fn is_orphan(&self, pipeline: &str) -> bool {
        let wanted = self.wanted.borrow();
        let is_kept = wanted.restored.as_ref().is_some_and(|it| !it.removed.iter().any(|it| it == pipeline));
        is_kept && !wanted.by_name.contains_key(pipeline)
    }

    pub fn orphan_problems(&self) -> Vec<Problem> {
        let own = Vec::from_iter(self.committed.borrow().by_name.keys().cloned());
        let problems = own.iter().filter(|it| self.is_orphan(it)).map(|pipeline| {
            let cause = format!(
                "it still runs {pipeline}, which the restored cloud lacks, and can deliver none of its output"
            );
            Problem::new(ProblemKind::Orphaned, cause).of(pipeline)
        });
        self.onsets.date(Scope::Orphans, problems.collect())
    }
}

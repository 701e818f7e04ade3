//! A node that is new to a pipeline takes no events until its rules have the broadcasts. They would find no limits, and
//! raise no alarm.

use std::time::Duration;

use anyhow::Result;
use garoa_nats::{Log, Progress};
use garoa_partition::{Goal, needs_behind};
use garoa_plan::{Layer, Operator, Release};

use crate::Manager;

/// A broadcast can wait for a later release, which this node takes only once it has this one.
const PATIENCE: Duration = Duration::from_secs(60);

impl Manager {
    pub async fn hear_broadcasts(&self, release: &Release) -> Result<()> {
        let is_needed = |inlet: &&Operator| {
            inlet.inlet().is_some_and(|link| link.is_broadcast()) && !needs_behind(release, inlet).is_empty()
        };
        for inlet in Vec::from_iter(release.on(self.layer).filter(is_needed)) {
            let Some(outlet) = release.outlet_of(inlet) else { continue };
            let Some(sender) = self.bus.store().above(outlet.layer).await? else { continue };
            let broadcast = Log::broadcast(&self.bus.at(&sender), &release.pipeline, outlet);
            match broadcast.exists().await {
                Ok(true) => {
                    let goal = Goal::PassedOn(sender, broadcast.extent().await?.last);
                    let progress = Progress { bus: &self.bus, pipeline: &release.pipeline, operator: inlet };
                    progress.until(&goal, PATIENCE).await;
                }
                Ok(false) => {}
                // A fog may never come back, and the device then has another's.
                Err(_) if outlet.layer == Layer::Fog => {}
                Err(error) => return Err(error.context(format!("it waits for `{}`", inlet.stream()))),
            }
        }
        Ok(())
    }
}

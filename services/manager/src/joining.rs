//! A node that is new to a pipeline takes no events until its rules have the broadcasts. They would find no limits, and
//! raise no alarm.

use std::time::Duration;

use anyhow::Result;
use garoa_nats::Log;
use garoa_partition::needs_behind;
use garoa_plan::{CLOUD, Layer, Operator, Release};
use tokio::time::{Instant, sleep};

use crate::Manager;

const ASK_AGAIN: Duration = Duration::from_millis(20);
/// A broadcast can wait for a later release, which this node takes only once it has this one.
const PATIENCE: Duration = Duration::from_secs(60);

impl Manager {
    pub async fn hear_broadcasts(&self, release: &Release) -> Result<()> {
        let is_needed = |inlet: &&Operator| {
            inlet.inlet().is_some_and(|link| link.is_broadcast()) && !needs_behind(release, inlet).is_empty()
        };
        for inlet in Vec::from_iter(release.on(self.layer).filter(is_needed)) {
            let Some(outlet) = release.outlet_of(inlet) else { continue };
            let sender = match outlet.layer {
                Layer::Cloud => Some(CLOUD.to_owned()),
                layer => self.bus.above(layer).await?,
            };
            let Some(sender) = sender else { continue };
            let broadcast = Log::broadcast(&self.bus.at(&sender), &release.pipeline, outlet);
            match broadcast.exists().await {
                Ok(true) => self.hear_up_to(release, inlet, &sender, broadcast.extent().await?.last).await,
                Ok(false) => {}
                // A fog may never come back, and the device then has another's.
                Err(_) if outlet.layer == Layer::Fog => {}
                Err(error) => return Err(error.context(format!("it waits for `{}`", inlet.stream()))),
            }
        }
        Ok(())
    }

    async fn hear_up_to(&self, release: &Release, inlet: &Operator, sender: &str, last: u64) {
        let (mut positions, mut advanced) = (Vec::new(), Instant::now());
        while last > 0 && advanced.elapsed() < PATIENCE {
            if let Some(tally) = self.bus.tally(&release.pipeline, inlet).await {
                if tally.passed_on.get(sender).is_some_and(|sequence| *sequence >= last) {
                    return;
                }
                if tally.positions != positions {
                    (positions, advanced) = (tally.positions, Instant::now());
                }
            }
            sleep(ASK_AGAIN).await;
        }
    }
}

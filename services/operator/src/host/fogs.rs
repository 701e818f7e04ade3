//! A device may hear of a release before its fog does. What it has for that fog then waits in its own buffer.
//!
//! In the inlet's log it would stand before the other devices' tuples and the floor. A fog that may only take the
//! release once an old one has drained would then wait for ever.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use garoa_nats::Bus;
use garoa_plan::Rollout;
use tokio::time::sleep;

use super::effects::RETRY_LINK;

const FIRST_PAUSE: Duration = Duration::from_millis(5);

/// The newest release that each is known to have.
#[derive(Default)]
pub struct Fogs(RefCell<BTreeMap<String, u32>>);

impl Fogs {
    pub async fn until_it_has(&self, bus: &Bus, fog: &str, pipeline: &str, release: u32) {
        let mut pause = FIRST_PAUSE;
        while self.0.borrow().get(fog).is_none_or(|known| *known < release) {
            match committed(bus, fog, pipeline).await {
                Ok(Some(known)) if known >= release => {
                    self.0.borrow_mut().insert(fog.to_owned(), known);
                }
                answer => {
                    tracing::debug!("waiting for {fog} to have release {release}; it has {answer:?}");
                    sleep(pause).await
                }
            }
            pause = RETRY_LINK.min(pause * 2);
        }
    }
}

/// `None` also while one of the two has an earlier pipeline of this name.
async fn committed(bus: &Bus, fog: &str, pipeline: &str) -> Result<Option<u32>> {
    let (above, own) = (bus.at(fog).rollout(pipeline).await?, bus.rollout(pipeline).await?);
    Ok(above.filter(|it| Some(it.deployment) == own.map(|own| own.deployment)).and_then(Rollout::committed))
}

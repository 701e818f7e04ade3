//! A node may have a release before the node above does: a fog can be behind, and a cloud can go back to an older store.
//! What it has for that node then waits in its own buffer, since an inlet has little room for what comes early.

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
pub struct Above(RefCell<BTreeMap<String, u32>>);

impl Above {
    pub async fn until_it_has(&self, bus: &Bus, node: &str, pipeline: &str, release: u32) {
        let mut pause = FIRST_PAUSE;
        while self.0.borrow().get(node).is_none_or(|known| *known < release) {
            match committed(bus, node, pipeline).await {
                Ok(Some(known)) if known >= release => {
                    self.0.borrow_mut().insert(node.to_owned(), known);
                }
                answer => {
                    tracing::debug!("waiting for {node} to have release {release}; it has {answer:?}");
                    sleep(pause).await
                }
            }
            pause = RETRY_LINK.min(pause * 2);
        }
    }

    /// It has not answered, and may come back with an older store.
    pub fn forget(&self, node: &str) {
        self.0.borrow_mut().remove(node);
    }
}

/// `None` also while one of the two has an earlier pipeline of this name.
async fn committed(bus: &Bus, node: &str, pipeline: &str) -> Result<Option<u32>> {
    let (above, own) = (bus.at(node).rollout(pipeline).await?, bus.rollout(pipeline).await?);
    Ok(above.filter(|it| Some(it.deployment) == own.map(|own| own.deployment)).and_then(Rollout::committed))
}

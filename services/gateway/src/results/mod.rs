//! Reads sinks. Subscribers that keep up share one reader for each, and the others fetch pages at their own pace.

mod batch;
mod page;
mod recent;
mod subscription;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use garoa_nats::{Bus, Extent, streams};
use tokio::sync::{Mutex, Semaphore};

pub use self::batch::{Batch, Position, Start};
use self::recent::Recent;
pub use self::subscription::Subscription;
use crate::failure::{Failure, Result, from_broker};

/// Each is a consumer, and many of those slow a stream's writes.
const PAGES_AT_ONCE: usize = 4;

pub struct Sinks {
    bus: Bus,
    pages: Semaphore,
    /// By stream.
    followed: Mutex<HashMap<String, Weak<Recent>>>,
}

/// The results that someone wants.
pub struct Selection {
    pub pipeline: String,
    pub sink: String,
    /// `None` for all.
    pub key: Option<String>,
}

impl Selection {
    fn stream(&self) -> String {
        streams::sink(&self.pipeline, &self.sink)
    }
}

impl Sinks {
    pub fn new(bus: Bus) -> Sinks {
        Sinks { bus, pages: Semaphore::new(PAGES_AT_ONCE), followed: Mutex::default() }
    }

    async fn extent(&self, selection: &Selection) -> Result<Extent> {
        let extent = from_broker(self.bus.stream(&selection.stream()).extent()).await?;
        extent.ok_or_else(|| Failure::not_found(format!("the sink {:?} has been removed", selection.sink)))
    }

    pub async fn locate(&self, selection: &Selection, start: Start) -> Result<Position> {
        Ok(match start {
            Start::After(position) => position,
            Start::Oldest => Position::at(&self.extent(selection).await?, None),
            Start::New => Position::end(&self.extent(selection).await?),
        })
    }

    async fn recent(&self, selection: &Selection) -> Arc<Recent> {
        let mut followed = self.followed.lock().await;
        followed.retain(|_, recent| recent.strong_count() > 0);
        followed.get(&selection.stream()).and_then(Weak::upgrade).unwrap_or_else(|| {
            let recent = Recent::follow(self.bus.clone(), selection.stream(), selection.sink.clone());
            followed.insert(selection.stream(), Arc::downgrade(&recent));
            recent
        })
    }
}

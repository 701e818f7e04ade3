//! One subscriber's way through a sink. It has a position and no queue, so being slow costs it only time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::recent::Recent;
use super::{Batch, Position, Selection, Start};
use crate::door::Visit;
use crate::failure::Result;

const HEARTBEAT: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);
const PAGE_BYTES: usize = 64 << 10;
/// Less than a connection's own, so that many subscribers need none of the shared bytes.
const LIVE_BYTES: usize = 4 << 10;

pub struct Subscription {
    visit: Visit,
    selection: Selection,
    position: Position,
    recent: Arc<Recent>,
    /// The window's, when a page last showed that the position is good.
    reading: Option<u64>,
    wake: watch::Receiver<()>,
}

impl Subscription {
    /// With no `start`, it gets what is stored from now on.
    pub async fn new(visit: Visit, selection: Selection, start: Option<Start>) -> Result<Subscription> {
        let position = visit.gateway.sinks.locate(&selection, start.unwrap_or(Start::New)).await?;
        let recent = visit.gateway.sinks.recent(&selection).await;
        let wake = recent.window().join(selection.key.clone());
        Ok(Subscription { visit, selection, position, recent, reading: None, wake })
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// After a quiet while, an empty batch. A failure is for good.
    pub async fn next(&mut self) -> Result<Batch> {
        let heartbeat = Instant::now() + HEARTBEAT;
        let visit = self.visit.clone();
        tokio::select! {
            biased;
            revoked = visit.revoked() => Err(revoked),
            batch = self.wait(heartbeat) => batch,
        }
    }

    async fn wait(&mut self, heartbeat: Instant) -> Result<Batch> {
        loop {
            self.wake.mark_unchanged();
            match self.read().await {
                Ok(batch) if !batch.is_empty() || Instant::now() >= heartbeat => return Ok(batch),
                Ok(batch) if batch.has_more => {}
                Ok(_) => drop(timeout_at(heartbeat, self.wake.changed()).await),
                Err(failure) if failure.is_passing() => sleep(PAUSE).await,
                Err(failure) => return Err(failure),
            }
        }
    }

    async fn read(&mut self) -> Result<Batch> {
        let (reading, live) = {
            let window = self.recent.window();
            (Some(window.reading), window.after(&self.selection.key, self.position, LIVE_BYTES))
        };
        let batch = match live.filter(|_| reading == self.reading) {
            Some(batch) => batch,
            None => {
                Box::pin(self.visit.gateway.sinks.page(&self.selection, self.position, 1000, PAGE_BYTES))
                    .await?
            }
        };
        (self.reading, self.position) = (reading, batch.end);
        Ok(batch)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.recent.window().leave(&self.selection.key);
    }
}

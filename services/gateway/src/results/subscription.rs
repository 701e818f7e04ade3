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
/// A page costs several round trips, so they grow for a subscriber that is through with each within [`QUICK`].
const PAGE_BYTES: (usize, usize) = (64 << 10, 1 << 20);
const QUICK: Duration = Duration::from_millis(50);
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
    /// The size of the last page, and when it was given, if there was more.
    behind: Option<(usize, Instant)>,
}

impl Subscription {
    /// With no `start`, it gets what is stored from now on.
    pub async fn new(visit: Visit, selection: Selection, start: Option<Start>) -> Result<Subscription> {
        let position = visit.gateway.sinks.locate(&selection, start.unwrap_or(Start::New)).await?;
        let recent = visit.gateway.sinks.recent(&selection).await;
        let wake = recent.window().join(selection.key.clone());
        Ok(Subscription { visit, selection, position, recent, reading: None, wake, behind: None })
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
                let quick = self.behind.filter(|(_, given)| given.elapsed() < QUICK);
                let bytes = quick.map_or(PAGE_BYTES.0, |(bytes, _)| PAGE_BYTES.1.min(2 * bytes));
                let page = self.visit.gateway.sinks.page(&self.selection, self.position, bytes / 64, bytes);
                let page = Box::pin(page).await?;
                self.behind = page.has_more.then(|| (bytes, Instant::now()));
                page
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

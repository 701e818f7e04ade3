//! How fast a source may go. A policy's word holds for a lease, so a lost "go on" cannot leave it stopped.

use std::time::Instant;

use garoa_nats::Pace;
use tokio::sync::watch;

/// Shared by a process's pollers and drivers.
#[derive(Default)]
pub struct Throttle(watch::Sender<Option<(Instant, Option<u32>)>>);

impl Throttle {
    pub fn set(&self, Pace { factor, lease }: Pace) {
        self.0.send_replace(Instant::now().checked_add(lease).map(|until| (until, factor)));
    }

    /// How many times more slowly. `None` for not at all.
    pub fn factor(&self) -> Option<u32> {
        match *self.0.borrow() {
            Some((until, factor)) if Instant::now() < until => factor.map(|factor| factor.max(1)),
            _ => Some(1),
        }
    }
}

//! A host's part in ticks: it asks sources for them and, if it runs a source, logs them.

use std::collections::BTreeMap;

use garoa_clock::{Alarms, Asked};
use garoa_nats::uptime;
use garoa_partition::Time;
use tokio::time::sleep;

use super::effects::Done;
use super::{Host, IDLE, RETRY};

/// The least time between requests to origins, and so the resolution of timers on a quiet stream.
pub(super) const ASK_EVERY: Time = 10;
/// After this, a request may have been lost.
const ASK_AGAIN: Time = 200;
/// The same two for origins on other nodes, where each request crosses a link.
const ASK_REMOTE_EVERY: Time = 200;
const ASK_REMOTE_AGAIN: Time = 3000;
/// How often a source asks its node what time it is. Only among members can that drift from its own count.
const SYNC_EVERY: Time = 5000;

/// Its own times are the machine's uptime.
#[derive(Default)]
pub(super) struct Ticks {
    pub alarms: Alarms,
    /// For a source: its node's elapsed time less the uptime, once that is known.
    origin: Option<Time>,
    sync_at: Time,
    /// By clock.
    asked: BTreeMap<String, Asked>,
    asked_remote_at: Time,
}

impl Ticks {
    pub fn sync(&mut self, node_time: Time) {
        (self.origin, self.sync_at) = (Some(node_time - uptime()), uptime() + SYNC_EVERY);
    }

    pub fn node_time(&self) -> Option<Time> {
        Some(self.origin? + uptime())
    }

    pub fn until_alarm(&self) -> Option<Time> {
        Some(self.alarms.next()?.saturating_sub(self.node_time()?))
    }
}

impl Host {
    /// For a source: logs a tick if one is due.
    pub(super) fn tick(&mut self) {
        if self.operator.source().is_some() && uptime() >= self.ticks.sync_at {
            self.ticks.sync_at = uptime() + IDLE;
            let bus = self.bus.clone();
            self.spawn(async move { Ok(Done::Synced(bus.stamp().await.ok().map(|it| it.time))) });
        }
        if !self.is_ticking && self.ticks.until_alarm().is_some_and(|wait| wait <= 0) {
            self.is_ticking = true;
            let log = self.log.clone();
            self.spawn(async move {
                match log.tick().await {
                    Ok(time) => Ok(Done::Synced(Some(time))),
                    Err(_) => {
                        sleep(RETRY).await;
                        Ok(Done::Ticked { is_logged: false })
                    }
                }
            });
        }
    }

    /// Says whether it has asked anything of its own node's sources.
    pub(super) async fn ask_for_ticks(&mut self) -> bool {
        let (Host { ticks, partition, bus, pipeline, .. }, now) = (self, uptime());
        let is_remote_due = now - ticks.asked_remote_at >= ASK_REMOTE_EVERY;
        if is_remote_due {
            ticks.asked_remote_at = now;
            ticks.asked.retain(|clock, asked| partition.progress_of(clock) < asked.due);
        }
        let mut has_asked = false;
        for clock in
            [""].into_iter().chain(is_remote_due.then(|| partition.remote_clocks()).into_iter().flatten())
        {
            let Some(due) = partition.due_by(clock) else { continue };
            let patience = if clock.is_empty() { ASK_AGAIN } else { ASK_REMOTE_AGAIN };
            let last = ticks.asked.get(clock).copied();
            let Some(asked) = Asked::next(last, due, partition.progress_of(clock), now, patience) else {
                continue;
            };
            ticks.asked.insert(clock.to_owned(), asked);
            has_asked |= clock.is_empty();
            for source in partition.sources(clock) {
                bus.ask_for_tick(pipeline, source, asked.due).await;
            }
        }
        has_asked
    }
}

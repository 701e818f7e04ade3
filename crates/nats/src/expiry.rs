//! Removes messages that are past their stream's age, by elapsed time. The broker would go by the wall clock, and so
//! remove all of them when a device that has booted in 1970 learns the time.
//!
//! A sink that has bridges also has its size kept here, since nothing may go that they have yet to deliver.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::{Config, Info};
use garoa_clock::{Ages, Time};
use garoa_proto::Cursor;

use crate::{Bus, Courier, Extent, encode, uptime};

/// In a stream's metadata: for how many milliseconds it retains a message.
const AGE: &str = "garoa.age";
/// There too, for such a sink: the kinds of its bridges, and the bytes that it retains.
pub(crate) const BRIDGES: &str = "garoa.bridges";
pub(crate) const BYTES: &str = "garoa.bytes";
const SHORTEST_PAUSE: Time = 200;
/// Also how often a stream's ages are stored at most. Those that a crash takes only keep messages for longer.
const LONGEST_PAUSE: Time = 2000;
/// For a stream that has taken nothing since the last look, if its age allows. New streams are found as often.
const QUIET_PAUSE: Time = 30_000;

/// Takes a stream's `max_age` out of the broker's hands.
pub(crate) fn take_over(config: &mut Config) {
    if !config.max_age.is_zero() {
        config.metadata.insert(AGE.into(), std::mem::take(&mut config.max_age).as_millis().to_string());
    }
}

/// About the last message that must go for such a sink to be within its size.
fn excess(Info { config, state, .. }: &Info) -> Option<u64> {
    let over = state.bytes.checked_sub(config.metadata.get(BYTES)?.parse().ok()?).filter(|over| *over > 0)?;
    Some(state.first_sequence + over.div_ceil((state.bytes / state.messages.max(1)).max(1)) - 1)
}

/// The last message that all of a stream's bridges are done with.
async fn delivered(bus: &Bus, info: &Info) -> Result<u64> {
    let (mut delivered, kinds) = (u64::MAX, info.config.metadata.get(BRIDGES));
    if let Some((kinds, (pipeline, sink))) = kinds.zip(info.config.name.split_once(":out:")) {
        for kind in kinds.split(',') {
            delivered =
                delivered.min(Courier { bus, pipeline, sink, kind }.delivered(&Extent::of(info)).await?);
        }
    }
    Ok(delivered)
}

/// For a disk that is nearly full: cuts each sink down to its size, whether its bridges have delivered that or not.
pub async fn give_up_results(bus: &Bus) -> Result<()> {
    for name in bus.catalog().streams_on("garoa.*.out.*.*").await? {
        if let Some(last) = bus.stream(&name).info().await?.as_ref().and_then(excess) {
            bus.stream(&name).purge(None, Some(last + 1)).await?;
        }
    }
    Ok(())
}

fn key(stream: &str) -> String {
    format!("ages.{}", stream.replace(':', "."))
}

/// For all of a node's streams.
pub struct Expiry {
    bus: Bus,
    streams: BTreeMap<String, Watched>,
    /// When each is next looked at, by the machine's uptime, and its last sequence.
    looks: BTreeMap<String, (Time, u64)>,
    list_at: Time,
}

struct Watched {
    ages: Ages<Cursor>,
    /// All up to here is too old. It is kept, in case it cannot be removed at once.
    expired: Option<Cursor>,
    stored_at: Option<Time>,
    is_stored: bool,
}

impl Expiry {
    pub fn new(bus: &Bus) -> Expiry {
        Expiry { bus: bus.clone(), streams: BTreeMap::new(), looks: BTreeMap::new(), list_at: 0 }
    }

    /// The streams or their settings may have changed.
    pub fn look_anew(&mut self) {
        self.list_at = 0;
        self.looks.clear();
    }

    /// Removes what is due, and says when to call again. A stream that fails holds up no other.
    pub async fn expire(&mut self) -> Result<Duration> {
        let now = uptime();
        if now >= self.list_at {
            self.list().await?;
            self.list_at = now + QUIET_PAUSE;
        }
        for (name, (_, last)) in Vec::from_iter(self.looks.clone().into_iter().filter(|(_, it)| it.0 <= now))
        {
            let looked = self.look_at(&name, last).await;
            let looked =
                looked.inspect_err(|error| tracing::warn!("cannot remove old messages of {name}: {error:#}"));
            let (pause, last) = looked.unwrap_or((LONGEST_PAUSE, last));
            self.looks.insert(name, (now + pause, last));
        }
        let next = self.looks.values().fold(self.list_at, |next, (due, _)| next.min(*due));
        Ok(Duration::from_millis((next - uptime()).max(SHORTEST_PAUSE) as u64))
    }

    async fn list(&mut self) -> Result<()> {
        let mut names = self.bus.catalog().streams_on(">").await?;
        // Logs are trimmed by their readers.
        names.retain(|name| {
            name.split(':').nth(1).is_some_and(|it| !matches!(it, "in" | "log" | "checkpoints"))
        });
        for (gone, _) in Vec::from_iter(self.streams.extract_if(.., |name, _| !names.contains(name))) {
            self.bus.store().erase(&key(&gone)).await?;
        }
        let look = |name: String| (name.clone(), self.looks.get(&name).copied().unwrap_or_default());
        self.looks = names.into_iter().map(look).collect();
        Ok(())
    }

    /// Gives the pause until the next look, and the stream's last sequence, which was `last` at the one before.
    async fn look_at(&mut self, name: &str, last: u64) -> Result<(Time, u64)> {
        let Some(info) = self.bus.stream(name).info().await? else { return Ok((QUIET_PAUSE, 0)) };
        let Some(age) = info.config.metadata.get(AGE).and_then(|it| it.parse().ok()) else {
            return Ok((QUIET_PAUSE, 0));
        };
        if info.state.messages > 0 {
            self.expire_in(&info, age).await?;
        }
        // A broadcast must be held before its stream is full, and a sink that is over its size waits for its bridges.
        let is_quiet = info.state.last_sequence == last
            && !name.contains(":broadcast:")
            && excess(&info).is_none()
            && self.streams.get(name).is_none_or(|it| it.is_stored);
        let longest = if is_quiet { QUIET_PAUSE } else { LONGEST_PAUSE };
        Ok((longest.min(Ages::<Cursor>::step(age)), info.state.last_sequence))
    }

    async fn expire_in(&mut self, info: &Info, age: Time) -> Result<()> {
        let (Expiry { bus, streams, .. }, name) = (self, info.config.name.as_str());
        if !streams.contains_key(name) {
            let stored = bus.store().get_bytes(&key(name)).await?;
            let ages = stored.and_then(|it| crate::decode(&it).ok()).unwrap_or_default();
            streams
                .insert(name.to_owned(), Watched { ages, expired: None, stored_at: None, is_stored: true });
        }
        let Some(Watched { ages, expired, stored_at, is_stored }) = streams.get_mut(name) else {
            return Ok(());
        };

        // Read after the stream's end, so that nothing is taken for older than it is.
        let (extent, now) = (Extent::of(info), bus.time().stamp().await?.time);
        *is_stored &= !ages.note(now, age, extent.end());
        *expired = ages.expire(now, age).or(*expired);
        let mut due = expired.and_then(|it| extent.resume(it)).max(excess(info));
        if let Some(last) = due.as_mut().filter(|last| **last > extent.expired) {
            *last = delivered(bus, info).await?.min(*last);
        }
        let due = due.filter(|it| *it > extent.expired);
        crate::held::hold(bus, info, due).await?;
        if let Some(last) = due {
            bus.stream(name).purge(None, Some(last + 1)).await?;
        }
        if !*is_stored && stored_at.is_none_or(|at| now.abs_diff(at) >= LONGEST_PAUSE as u64) {
            bus.store().put_bytes(key(name), encode(ages)?).await?;
            (*stored_at, *is_stored) = (Some(now), true);
        }
        Ok(())
    }
}

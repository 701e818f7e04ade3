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

use crate::{Bus, Courier, Extent, encode};

/// In a stream's metadata: for how many milliseconds it retains a message.
const AGE: &str = "garoa.age";
/// There too, for such a sink: the kinds of its bridges, and the bytes that it retains.
pub(crate) const BRIDGES: &str = "garoa.bridges";
pub(crate) const BYTES: &str = "garoa.bytes";
const SHORTEST_PAUSE: Time = 200;
/// Also how often a stream's ages are stored at most. Those that a crash takes only keep messages for longer.
const LONGEST_PAUSE: Time = 2000;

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
        Expiry { bus: bus.clone(), streams: BTreeMap::new() }
    }

    /// Removes what is due, and says when to call again. A stream that fails holds up no other.
    pub async fn expire(&mut self) -> Result<Duration> {
        let mut names = self.bus.catalog().streams_on(">").await?;
        // Logs are trimmed by their readers.
        names.retain(|name| {
            name.split(':').nth(1).is_some_and(|it| !matches!(it, "in" | "log" | "checkpoints"))
        });
        for (gone, _) in Vec::from_iter(self.streams.extract_if(.., |name, _| !names.contains(name))) {
            self.bus.store().erase(&key(&gone)).await?;
        }
        let mut pause = LONGEST_PAUSE;
        for name in names {
            match self.expire_in(&name).await {
                Ok(age) => pause = age.map_or(pause, |age| pause.min(Ages::<Cursor>::step(age))),
                Err(error) => tracing::warn!("cannot remove old messages of {name}: {error:#}"),
            }
        }
        Ok(Duration::from_millis(pause.max(SHORTEST_PAUSE) as u64))
    }

    /// Gives its age, if it has one and holds anything.
    async fn expire_in(&mut self, name: &str) -> Result<Option<Time>> {
        let Expiry { bus, streams } = self;
        let Some(info) = bus.stream(name).info().await?.filter(|it| it.state.messages > 0) else {
            return Ok(None);
        };
        let Some(age) = info.config.metadata.get(AGE).and_then(|it| it.parse().ok()) else { return Ok(None) };
        if !streams.contains_key(name) {
            let stored = bus.store().get_bytes(&key(name)).await?;
            let ages = stored.and_then(|it| crate::decode(&it).ok()).unwrap_or_default();
            streams
                .insert(name.to_owned(), Watched { ages, expired: None, stored_at: None, is_stored: true });
        }
        let Some(Watched { ages, expired, stored_at, is_stored }) = streams.get_mut(name) else {
            return Ok(None);
        };

        // Read after the stream's end, so that nothing is taken for older than it is.
        let (extent, now) = (Extent::of(&info), bus.time().stamp().await?.time);
        *is_stored &= !ages.note(now, age, extent.end());
        *expired = ages.expire(now, age).or(*expired);
        let mut due = expired.and_then(|it| extent.resume(it)).max(excess(&info));
        if let Some(last) = due.as_mut().filter(|last| **last > extent.expired) {
            *last = delivered(bus, &info).await?.min(*last);
        }
        let due = due.filter(|it| *it > extent.expired);
        crate::held::hold(bus, &info, due).await?;
        if let Some(last) = due {
            bus.stream(name).purge(None, Some(last + 1)).await?;
        }
        if !*is_stored && stored_at.is_none_or(|at| now.abs_diff(at) >= LONGEST_PAUSE as u64) {
            bus.store().put_bytes(key(name), encode(ages)?).await?;
            (*stored_at, *is_stored) = (Some(now), true);
        }
        Ok(Some(age))
    }
}

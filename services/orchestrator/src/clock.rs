//! Keeps the node's [elapsed time](garoa_clock) in `clock.json`, so that it goes on through restarts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use garoa_clock::{Machine, SAVE_EVERY, Saved, Stamp};
use garoa_nats::{Bus, Clock, uptime};
use garoa_proto::{Elapsed, Presence};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::directory::{load, store};

fn file(dir: &Path) -> PathBuf {
    dir.join("clock.json")
}

fn machine() -> Machine {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Machine { boot: boot.trim().to_owned(), uptime: uptime(), wall: garoa_nats::now() }
}

/// With no file, as in a directory of Garoa 0.1, it goes on from the last timestamp in the `store`.
pub async fn resume(dir: &Path, store: Option<&Bus>) -> Result<Clock> {
    let saved = load::<Option<Saved>>(&file(dir)).inspect_err(|error| tracing::warn!("{error:#}"));
    let clock = Clock::starting_at(garoa_nats::now());
    if let Ok(Some(saved)) = saved {
        clock.setting.send_replace(saved.resume(&machine()));
    } else if let Some(bus) = store
        && let Some(last) = bus.catalog().last_stored_at().await?
    {
        clock.set(Stamp { time: last, wall: last }.at(garoa_nats::now()));
    }
    save(dir, &clock).await;
    Ok(clock)
}

pub async fn keep(dir: &Path, clock: &Clock) {
    let mut changes = clock.setting.subscribe();
    loop {
        timeout(Duration::from_millis(SAVE_EVERY as u64), changes.changed()).await.ok();
        save(dir, clock).await;
    }
}

/// It may fail on a full disk, where nothing is stamped either.
async fn save(dir: &Path, clock: &Clock) {
    let (file, saved) = (file(dir), Saved { setting: *clock.setting.borrow(), machine: machine() });
    if let Ok(Err(error)) = spawn_blocking(move || store(&file, &saved)).await {
        tracing::debug!("{error:#}");
    }
}

/// For a member's presence.
pub fn tell(clock: &Clock) -> Elapsed {
    let generation = clock.setting.borrow().generation;
    Elapsed { time: clock.now(), generation }
}

/// Before the member itself hears it, and so learns of the other's epoch.
pub fn hear(clock: &Clock, has_epoch: bool, other: &Presence) {
    let Some(Elapsed { time, generation }) = other.elapsed else { return };
    clock.setting.send_if_modified(|setting| {
        let before = *setting;
        setting.hear(uptime(), has_epoch, (other.has_epoch, generation), time);
        *setting != before
    });
}

//! When a checkpoint is due, and whether it writes all keys or only those that have changed.

use bytes::Bytes;

use super::Partition;
use crate::checkpoint::{self, NEXT_LAYER, Saved};
use crate::keyed::Changes;
use crate::{Checkpoint, Fault, Time};

/// Keys that take less are simply written each time, with the rest. Tests have layers too.
const LEAST_LAYER_BYTES: usize = if cfg!(test) { 40 } else { 256 << 10 };
/// Each costs a take-over a round trip.
const MOST_LAYERS: usize = if cfg!(test) { 5 } else { 100 };

/// What this host has saved.
#[derive(Default)]
pub(super) struct Saves {
    /// A checkpoint whose layer is being written.
    unfinished: Option<Checkpoint>,
    rank: (u32, u64),
    front_bytes: usize,
    /// Of the last layer that had all keys, and of those over it.
    base_bytes: usize,
    upper_bytes: usize,
    layers: usize,
}

impl Partition {
    /// Puts a new partition at a checkpoint, once it has learnt that one's releases.
    pub fn restore(&mut self, Saved { format, state, keys, .. }: Saved) -> Result<(), Fault> {
        self.state = state;
        self.state.migrate(format, self.operator.outlet().is_some());
        self.state.trail.renew();
        let restored = match self.operator.source() {
            // Before there were layers, a source's clocks were with the rest of its state.
            Some(_) if keys.first() != Some(&NEXT_LAYER) => Ok(()),
            Some(_) => self.state.arrivals.clocks.restore(keys),
            None => self.keys.restore(keys),
        };
        restored.map_err(checkpoint::unreadable)
    }

    fn changes(&mut self) -> &mut Changes {
        match self.operator.source() {
            Some(_) => self.state.arrivals.clocks.changes(),
            None => self.keys.changes(),
        }
    }

    /// About what the keys of a checkpoint would take now.
    fn layer_bytes(&mut self) -> usize {
        (self.changes().share().unwrap_or(1.0) * self.saves.base_bytes as f64) as usize
    }

    pub fn put_checkpoint_off(&mut self, pause: Time) {
        self.state.trail.put_off(pause);
    }

    /// The last one could not be stored over what was there, so the next has all keys.
    pub fn checkpoint_failed(&mut self) {
        self.changes().forget();
        self.state.trail.renew();
    }

    pub fn checkpoint_due(&mut self, now: Time) -> bool {
        self.finish_forgetting();
        let bytes = self.saves.front_bytes + self.layer_bytes();
        self.saves.unfinished.is_some()
            || self.state.trail.checkpoint_due(now, bytes as u64, self.operator.room)
    }

    /// Begins a checkpoint, or writes some more of it, and gives it once it is whole. Entries may be applied
    /// between the calls, and it is still of the moment when it began.
    pub fn checkpoint(&mut self, now: Time) -> Option<Checkpoint> {
        if self.saves.unfinished.is_none() {
            self.saves.unfinished = Some(self.begin_checkpoint(now));
        }
        let layer = match self.operator.source() {
            Some(_) => self.state.arrivals.clocks.go_on_saving(),
            None => self.keys.go_on_saving(),
        }?;
        let (mut whole, saves) = (self.saves.unfinished.take()?, &mut self.saves);
        (saves.rank, saves.front_bytes) = (whole.rank, whole.bytes.len());
        match whole.since {
            Some(_) => {
                (saves.upper_bytes, saves.layers) = (saves.upper_bytes + layer.len(), saves.layers + 1)
            }
            None => (saves.base_bytes, saves.upper_bytes, saves.layers) = (layer.len(), 0, 0),
        }
        if saves.base_bytes < LEAST_LAYER_BYTES {
            whole.bytes = [&whole.bytes[..], &layer].concat().into();
            self.changes().forget();
        } else {
            whole.layer = Some(layer.into());
        }
        self.state.trail.saved(now);
        Some(whole)
    }

    fn begin_checkpoint(&mut self, now: Time) -> Checkpoint {
        let Saves { rank: last, base_bytes, upper_bytes, layers, .. } = self.saves;
        let rank = self.rank();
        // What has been forgotten must not live on in a layer below.
        if self.state.trail.is_hurried()
            || last.0 != rank.0
            || layers >= MOST_LAYERS
            || upper_bytes > base_bytes / 2
        {
            self.changes().forget();
        }
        let (trim, since) = (self.state.trail.expire(now), self.changes().share().map(|_| last));
        // A release that the log has not mentioned may yet be abandoned.
        let releases = Vec::from_iter(self.keys.releases().filter(|it| *it <= self.state.horizon));
        let mut front = checkpoint::encode(&releases, &self.state);
        // It can be most of a device's memory, so it must not be copied as it grows. Room that it leaves is never touched.
        let mut layer = Vec::new();
        layer
            .try_reserve((2 * self.layer_bytes()).max(if since.is_some() { 0 } else { self.keys.bytes() }))
            .ok();
        layer.push(NEXT_LAYER);
        match self.operator.source() {
            Some(_) => self.state.arrivals.clocks.begin_saving(layer),
            None => self.keys.begin_saving(&mut front, layer),
        }
        self.state.trail.begin_saving();
        Checkpoint { bytes: front.into(), layer: None, since, rank, trim }
    }

    /// With all keys, in its `bytes`.
    pub fn whole_checkpoint(&mut self, now: Time) -> Checkpoint {
        loop {
            let whole = self.checkpoint(now).filter(|it| it.since.is_none());
            self.changes().forget();
            if let Some(whole) = whole {
                return Checkpoint { bytes: Bytes::from(whole.joined()), layer: None, ..whole };
            }
        }
    }
}

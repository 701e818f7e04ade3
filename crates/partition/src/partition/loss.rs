//! Going on when storage was lost: with the state that is left, and without the markers that are not.

use std::mem::take;
use std::ops::RangeInclusive;

use garoa_plan::Release;
use garoa_proto::{Item, Marker, item};

use super::Partition;
use crate::checkpoint::State;
use crate::inbox::Producer;
use crate::{Fault, Time};

impl Partition {
    /// Tells the partition which entries its log has. If that is not the log that it was reading, or
    /// entries are missing, storage was lost, and it keeps its state. True in that case.
    pub fn attach(&mut self, log_id: i64, entries: RangeInclusive<u64>, now: Time) -> bool {
        let State { log_id: known, trail, .. } = &mut self.state;
        let before_first = entries.start().saturating_sub(1);
        let is_same = known.replace(log_id).is_none_or(|known| known == log_id);
        if is_same && (before_first..=*entries.end()).contains(&trail.position) {
            return false;
        }
        trail.restart_at(if is_same {
            trail.position.min(*entries.end()).max(before_first)
        } else {
            before_first
        });
        self.note_loss(now);
        true
    }

    /// For one that has lost its checkpoint, and goes on behind `position` in the oldest live release. Markers of that
    /// and later ones, up to the `newest`, may have come already.
    pub fn begin_in(&mut self, oldest: &Release, newest: u32, position: u64, now: Time) -> Result<(), Fault> {
        self.learn(oldest)?;
        self.state = State {
            horizon: oldest.number - 1,
            doubts_below: newest,
            writer: take(&mut self.state.writer),
            ..State::default()
        };
        self.state.senders.switched_to = oldest.number;
        self.open_gates_up_to(oldest.number).expect("it has just been learnt");
        self.state.trail.restart_at(position);
        self.note_loss(now);
        Ok(())
    }

    /// The manager has seen the releases before this one drain from this log. So a marker that has not come is lost.
    pub(super) fn retire_below(&mut self, release: u32, now: Time) {
        if self.oldest_release() >= release {
            return;
        }
        self.note_loss(now);
        let State { inbox, senders, .. } = &mut self.state;
        senders.switched_to = senders.switched_to.max(release);
        let origins = inbox.close_below(release);
        self.sweep_after(release - 1);
        origins.iter().for_each(|origin| self.open_gate(origin));
    }

    /// Something of a later `release` has come, and must not wait for markers that may never come again.
    pub(super) fn assume_markers(&mut self, origin: &str, producer: &Producer, release: u32) {
        let below = release.min(self.state.doubts_below);
        let Some(open) = self.state.inbox.release_of(origin) else { return };
        for doubtful in open..below {
            if self.state.inbox.waive_markers(origin, doubtful) {
                let marker = Item { origin: origin.to_owned(), body: Some(item::Body::Marker(Marker {})) };
                self.admit(doubtful, producer.clone(), marker);
                self.open_gate(origin);
            }
        }
    }

    /// It goes on in a new generation, so that what it sends is not taken for copies.
    fn note_loss(&mut self, now: Time) {
        let State { generation, counts, writer, .. } = &mut self.state;
        writer.skip_stored();
        // By the clock, since the checkpoint that knew the last generation may be what was lost.
        *generation = generation.saturating_add(1).max(u32::try_from(now / 1000).unwrap_or(0));
        counts.storage_losses += 1;
    }
}

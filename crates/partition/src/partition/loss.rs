//! Going on when storage was lost: in another epoch, with the state that is left, and without the markers that are not.

use std::mem::take;
use std::ops::RangeInclusive;

use garoa_plan::{Release, ReleaseNo};
use garoa_proto::{Cursor, first_epoch};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Partition;
use crate::checkpoint::State;
use crate::losses::Loss;
use crate::{End, Epoch, Fault, History, Time};

impl Partition {
    /// Tells the partition which entries its log has. If that is not the log that it was reading, or
    /// entries are missing, storage was lost, and it keeps its state. True in that case.
    pub fn attach(&mut self, history: &History, entries: RangeInclusive<u64>, now: Time) -> bool {
        self.history.clone_from(history);
        let State { log_id, trail, outbox, .. } = &mut self.state;
        if log_id.is_none() && self.operator.outlet().is_some() {
            outbox.begin_in(first_epoch(history.stream, 0));
        }
        let log_id = log_id.replace(history.stream).unwrap_or(history.stream);
        let (read, before_first) = (trail.position, entries.start().saturating_sub(1));
        let cursor = Cursor { log_id, sequence: read, epoch: Some(trail.epoch) };
        let (loss, position) = match history.shared_with(cursor, *entries.end()) {
            None => (Loss::Log, before_first),
            Some(shared) if shared < read => (Loss::Read(read - shared), shared.max(before_first)),
            Some(_) if read < before_first => (Loss::Unread(before_first - read), before_first),
            Some(_) => return false,
        };
        self.restart_at(history.cursor(position), loss, now);
        true
    }

    /// Tells a writer where its stream ends, before it goes on from a checkpoint.
    pub fn attach_stream(&mut self, end: End) {
        let State { writer, counts, losses, trail, .. } = &mut self.state;
        if let gone @ 1.. = writer.stored.sequence.saturating_sub(end.sequence) {
            losses.note(Loss::Stored(gone), counts);
            trail.hurry();
        }
        writer.stored_up_to(end);
    }

    /// For one that has lost its checkpoint, and goes on behind `cursor` in the oldest live release. Markers of that
    /// and later ones, up to the `newest`, may have come already.
    pub fn begin_in(
        &mut self,
        oldest: &Release,
        newest: ReleaseNo,
        cursor: Cursor,
        now: Time,
    ) -> Result<(), Fault> {
        self.learn(oldest)?;
        self.state = State {
            log_id: Some(cursor.log_id),
            horizon: oldest.number - 1,
            unsure_before: newest,
            writer: take(&mut self.state.writer),
            ..State::default()
        };
        self.state.senders.switched_to = oldest.number;
        self.open_valves_up_to(oldest.number).expect("it has just been learnt");
        self.branch(&[oldest.number.0.into(), newest.0.into()]);
        self.restart_at(cursor, Loss::Checkpoint, now);
        Ok(())
    }

    /// Before the first entry of an epoch.
    pub(super) fn enter(&mut self, epoch: Epoch) {
        self.branch(&[epoch.id]);
        let State { trail, writer, counts, losses, .. } = &mut self.state;
        trail.epoch = epoch.id;
        if let skipped @ 1.. = writer.skip_to(epoch.stored) {
            counts.received += skipped;
            losses.note(Loss::Causes(skipped), counts);
        }
        // So a fork shows there at once, even if nothing more is sent.
        self.introduce();
        self.doubt_copies();
    }

    /// Numbers its output in a new epoch, so that none is taken for a copy. That follows from the epoch before and
    /// the `cause` alone: every copy and every restart comes to the same, and no other history does.
    fn branch(&mut self, cause: &[u64]) {
        let State { outbox, writer, .. } = &mut self.state;
        let epoch = cause.iter().fold(outbox.epoch, |seed, it| xxh3_64_with_seed(&it.to_le_bytes(), seed));
        (outbox.epoch, writer.epoch) = (epoch, epoch);
    }

    fn restart_at(&mut self, cursor: Cursor, loss: Loss, now: Time) {
        self.branch(&[cursor.log_id.cast_unsigned(), cursor.epoch(), cursor.sequence]);
        let State { generation, trail, counts, writer, losses, .. } = &mut self.state;
        trail.restart_at(cursor);
        counts.received += writer.skip_to(writer.stored.number);
        // By the clock, since the checkpoint that knew the last generation may be what was lost.
        *generation = generation.saturating_add(1).max(u32::try_from(now / 1000).unwrap_or(0));
        losses.note(loss, counts);
        losses.date(now);
    }
}

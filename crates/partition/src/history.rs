//! Which epoch each message of a stream was stored in.
//!
//! An older store is consistent in itself, and so uses its sequences again. But each start of a node, and each
//! restore, begins an **epoch** at the end of every stream. A reader keeps the epoch with its place. If that lies past
//! where the epoch now ends, history has forked:
//!
//! ```text
//! what the reader saw    a a a a a a b b     its cursor is (b, 8)
//! what the stream has    a a a a c c c       they share 4, and all of c is new
//! ```

use std::ops::RangeInclusive;

use garoa_plan::ReleaseNo;
use garoa_proto::Cursor;
use serde::{Deserialize, Serialize};

use crate::Time;

/// Past this, the oldest count as one. A stream's metadata has little room.
const MOST_EPOCHS: usize = 256;

/// The default stands for all that came before a stream's first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    /// Random, and higher than those before it.
    pub id: u64,
    /// The stream's last sequence when it began.
    pub after: u64,
    /// In a writer's log: its number for the last result that was stored by then.
    pub stored: u64,
    /// The newest release that the node's store had committed by then. `None` unless it began as the node started.
    pub newest: Option<ReleaseNo>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Tells the stream from an earlier one of the same name.
    pub stream: i64,
    /// Oldest first.
    pub epochs: Vec<Epoch>,
}

impl History {
    /// Begins an epoch behind the sequences that the stream has `kept`, with what the node has `found`.
    pub fn begin(&mut self, kept: RangeInclusive<u64>, found: Epoch, now: Time, random: u32) {
        // The time orders it among epochs that were lost, of which nothing else is known.
        let floor = self.epochs.last().map_or(0, |last| last.id).max((now.max(0) as u64 >> 10) << 32);
        let id = floor.saturating_add(1 + u64::from(random));
        let empty = self.epochs.extract_if(.., |epoch| epoch.after >= *kept.end());
        let newest = empty.filter_map(|epoch| epoch.newest).chain(found.newest).min();
        self.epochs.push(Epoch { id, after: *kept.end(), newest, ..found });
        // A reader that has had all that expired still stands in the epoch of the last.
        let expired = self.epochs.partition_point(|epoch| epoch.after + 1 < *kept.start()).saturating_sub(1);
        self.epochs.drain(..expired.max(self.epochs.len().saturating_sub(MOST_EPOCHS)));
    }

    pub fn epoch_of(&self, sequence: u64) -> Epoch {
        self.epochs.iter().rfind(|epoch| epoch.after < sequence).copied().unwrap_or_default()
    }

    /// Whether a store has since been found without a release that was in use in this epoch. Its number may have gone
    /// to another by now, so only this can tell.
    pub fn has_lost(&self, release: ReleaseNo, epoch: u64) -> bool {
        let mut later = self.epochs.iter().rev().take_while(|it| it.id > epoch);
        later.any(|it| it.newest.is_some_and(|newest| newest < release))
    }

    pub fn cursor(&self, sequence: u64) -> Cursor {
        Cursor { log_id: self.stream, sequence, epoch: Some(self.epoch_of(sequence).id) }
    }

    /// How far a reader has read the stream as it is now, which ends at `last`. That is short of its cursor if
    /// history has forked, and `None` if it was reading another stream.
    pub fn shared_with(&self, cursor: Cursor, last: u64) -> Option<u64> {
        let next = cursor.epoch.and_then(|own| {
            // An epoch that was lost may seem to be the latest, since clocks go back too.
            let latest = self.epochs.last().filter(|latest| latest.id != own);
            self.epochs.iter().find(|epoch| epoch.id > own).or(latest)
        });
        let end = next.map_or(last, |next| next.after.min(last));
        (cursor.log_id == self.stream).then_some(cursor.sequence.min(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each message is a number that no other has.
    #[derive(Clone, Default)]
    struct Stream(History, Vec<u64>);

    impl Stream {
        fn last(&self) -> u64 {
            self.1.len() as u64
        }

        fn start(&mut self, now: Time, random: u32) {
            self.0.begin(1..=self.last(), Epoch::default(), now, random);
        }
    }

    #[test]
    fn a_reader_resumes_where_the_stream_and_what_it_has_read_part() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut stream, mut copy, mut readers) = (Stream::default(), Stream::default(), Vec::new());
            for step in 1..40 {
                match rng.u8(..8) {
                    0 => copy = stream.clone(),
                    action @ (1 | 2) => {
                        if action == 1 {
                            stream = copy.clone();
                        }
                        stream.start(step as Time * 60_000, rng.u32(..));
                    }
                    _ => stream.1.push(step),
                }
                readers.push((stream.0.cursor(stream.last()), stream.1.clone()));
            }
            for (cursor, read) in readers {
                let common = read.iter().zip(&stream.1).take_while(|(read, kept)| read == kept).count();
                assert_eq!(stream.0.shared_with(cursor, stream.last()), Some(common as u64), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_fork_shows_when_the_clock_has_gone_back() {
        let mut stream = Stream(History::default(), vec![1, 2]);
        let mut older = stream.clone();
        stream.start(1_800_000_000_000, 7);
        older.start(0, 7);
        assert_eq!(older.0.shared_with(stream.0.cursor(4), 9), Some(2));
    }

    #[test]
    fn epochs_that_have_expired_are_dropped_and_their_readers_see_no_fork() {
        let mut history = History::default();
        history.begin(1..=10, Epoch::default(), 0, 0);
        let early = history.cursor(15);
        history.begin(1..=20, Epoch::default(), 0, 0);
        let level = history.cursor(30);
        history.begin(RangeInclusive::new(31, 30), Epoch::default(), 0, 0);
        assert_eq!((history.epochs.len(), history.cursor(30)), (2, level));
        assert_eq!([early, level].map(|it| history.shared_with(it, 30)), [Some(15), Some(30)]);
        (31..1000).for_each(|last| history.begin(1..=last, Epoch::default(), 0, 0));
        assert_eq!(history.epochs.len(), MOST_EPOCHS);
    }
}

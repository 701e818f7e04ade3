//! The `Nats-Msg-Id`s that a source has stored lately.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use garoa_proto::{EntryIds, Message};

/// How long an id makes a retry safe.
pub const RETRY_WINDOW: Duration = Duration::from_secs(120);

/// Hashed, since a sender's own may be of any length.
pub(crate) type Id = [u8; 16];

pub(crate) fn hash(id: &[u8]) -> Id {
    xxhash_rust::xxh3::xxh3_128(id).to_be_bytes()
}

/// Those of one entry of a log. `None` if its messages have none.
pub fn ids_of<'a>(
    sequence: u64,
    time: i64,
    messages: impl IntoIterator<Item = &'a Message>,
) -> Option<EntryIds> {
    let ids = Vec::from_iter(messages.into_iter().flat_map(|message| &message.id).copied());
    (!ids.is_empty()).then(|| EntryIds { sequence, time, ids: ids.into() })
}

#[derive(Default)]
pub(crate) struct Ids {
    sequences: HashMap<Id, u64>,
    /// Oldest first.
    entries: VecDeque<EntryIds>,
}

impl Ids {
    /// Of the entry that has it.
    pub fn sequence(&self, id: &Id) -> Option<u64> {
        self.sequences.get(id).copied()
    }

    pub fn add(&mut self, entry: EntryIds) {
        self.sequences.extend(entry.ids.as_chunks().0.iter().map(|id| (*id, entry.sequence)));
        self.entries.insert(self.entries.partition_point(|it| it.time <= entry.time), entry);
    }

    pub fn expire(&mut self, now: i64) {
        let is_over = |it: &mut EntryIds| now.saturating_sub(it.time) > RETRY_WINDOW.as_millis() as i64;
        while let Some(entry) = self.entries.pop_front_if(is_over) {
            for id in entry.ids.as_chunks().0 {
                // It may have been used again since.
                if self.sequence(id) == Some(entry.sequence) {
                    self.sequences.remove(id);
                }
            }
        }
        if self.entries.is_empty() {
            *self = Ids::default();
        }
    }
}

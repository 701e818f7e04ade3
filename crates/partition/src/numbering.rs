//! The receiver's half of exactly once: the next number that it expects on a channel, in each of the sender's epochs.
//!
//! Numbers run on from one epoch to the next, so a first number that does not follow shows that a store has gone back.

use std::collections::VecDeque;

use garoa_proto::{Batch, Counts, Item, item};
use serde::{Deserialize, Serialize};

use crate::Safeguard;

/// A replay, a copy of the node or an older store can bring an earlier epoch back. Past this many, it counts as new.
const EARLIER_EPOCHS: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Expected {
    /// The last to bring something new.
    #[serde(alias = "generation")]
    pub epoch: u64,
    pub number: u64,
    /// Epochs with their numbers, oldest first.
    #[serde(default)]
    earlier: VecDeque<(u64, u64)>,
}

/// By how many numbers a batch does not follow the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Break {
    Forked(u64),
    Missed(u64),
}

impl Expected {
    /// For a receiver that joins a channel where this batch is.
    pub fn at(batch: &Batch) -> Expected {
        Expected { epoch: batch.numbering(), number: batch.first, earlier: VecDeque::new() }
    }

    /// Leaves in the batch only what has not come before.
    pub fn take(&mut self, batch: &mut Batch, counts: &mut Counts) -> Option<Break> {
        let (epoch, first) = (batch.numbering(), batch.first);
        let end = first.saturating_add(batch.items.iter().map(Item::numbers).sum());
        let earlier = || self.earlier.iter().find(|(it, _)| *it == epoch).map(|(_, number)| *number);
        let known = if epoch == self.epoch { Some(self.number) } else { earlier() };
        let next = known.unwrap_or(self.number);
        if Safeguard::DroppingCopies.is_on() {
            drop_copies(batch, known.map_or(0, |next| next.saturating_sub(first)), counts);
        }
        if known.is_none_or(|next| end > next) {
            self.earlier.retain(|(it, _)| *it != epoch);
            if epoch != self.epoch && self.number > 0 {
                self.earlier.push_back((self.epoch, self.number));
                self.earlier.drain(..self.earlier.len().saturating_sub(EARLIER_EPOCHS));
            }
            (self.epoch, self.number) = (epoch, end);
        }
        match first > next {
            true => Some(Break::Missed(first - next)),
            false => (known.is_none() && first < next).then(|| Break::Forked(next - first)),
        }
    }

    /// Empty batches, which leave another receiver of an outlet's channel expecting the same.
    pub fn bookmarks(&self, node: &str, outlet: &str) -> Vec<Batch> {
        let bookmark = |(epoch, first)| {
            let (node, operator) = (node.to_owned(), outlet.to_owned());
            Batch { node, operator, epoch: Some(epoch), first, ..Batch::default() }
        };
        self.earlier.iter().copied().chain([(self.epoch, self.number)]).map(bookmark).collect()
    }
}

/// Removes what takes the batch's first numbers.
pub(crate) fn drop_copies(batch: &mut Batch, mut copies: u64, counts: &mut Counts) {
    batch.items.retain_mut(|item| {
        let dropped = copies.min(item.numbers());
        copies -= dropped;
        batch.first = batch.first.saturating_add(dropped);
        counts.repeated += dropped.min(tuples_in(item));
        if let Some(item::Body::Tuples(run)) = &mut item.body {
            run.tuples.drain(..dropped as usize);
            return !run.tuples.is_empty();
        }
        dropped == 0
    });
}

/// What an item adds to the counts. Markers and progress add nothing.
pub(crate) fn tuples_in(item: &Item) -> u64 {
    match item.body {
        Some(item::Body::Tuples(_) | item::Body::Letter(_)) => item.numbers(),
        _ => 0,
    }
}

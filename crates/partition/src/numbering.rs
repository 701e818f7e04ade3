//! The receiver's half of exactly once: the next number that it expects on a channel.

use garoa_proto::{Batch, Counts, Item, item};
use serde::{Deserialize, Serialize};

use crate::Safeguard;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Expected {
    pub generation: u32,
    pub number: u64,
}

impl Expected {
    /// Leaves in the batch only what has not come before. True if the batch shows that something was lost.
    pub fn take(&mut self, batch: &mut Batch, counts: &mut Counts) -> bool {
        if batch.generation < self.generation {
            drop_copies(batch, u64::MAX, counts);
            return false;
        }
        let is_loss = batch.generation > self.generation || batch.first > self.number;
        if is_loss {
            *self = Expected { generation: batch.generation, number: batch.first };
        }
        let copies = if Safeguard::DroppingCopies.is_on() { self.number - batch.first } else { 0 };
        self.number =
            self.number.max(batch.first.saturating_add(batch.items.iter().map(Item::numbers).sum()));
        drop_copies(batch, copies, counts);
        is_loss
    }

    /// An empty batch, which leaves another receiver of an outlet's channel expecting the same.
    pub fn bookmark(&self, node: &str, outlet: &str, log_id: i64) -> Batch {
        let (node, operator) = (node.to_owned(), outlet.to_owned());
        Batch { node, operator, log_id, generation: self.generation, first: self.number, ..Batch::default() }
    }
}

/// Removes what takes the batch's first numbers.
pub(crate) fn drop_copies(batch: &mut Batch, mut copies: u64, counts: &mut Counts) {
    batch.items.retain_mut(|item| {
        let dropped = copies.min(item.numbers());
        copies -= dropped;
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

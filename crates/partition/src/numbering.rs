//! The receiver's half of exactly once: the next number that it expects on a channel, in each of the sender's epochs.
//!
//! Numbers run on from one epoch to the next, so a first number that does not follow shows that a store has gone back.

use std::collections::VecDeque;

use garoa_plan::NodeIdRef;
use garoa_proto::{Batch, Counts, Item, item};
use serde::{Deserialize, Serialize};

use crate::Safeguard;

/// A restart, a copy of the node or an older store can bring an earlier epoch back. Past this many, it counts as new.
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
        let (epoch, first, end) = (batch.numbering(), batch.first, batch.end());
        let earlier = || self.earlier.iter().find(|(it, _)| *it == epoch).map(|(_, number)| *number);
        let known = if epoch == self.epoch { Some(self.number) } else { earlier() };
        let next = known.unwrap_or(self.number);
        if Safeguard::DroppingCopies.is_on() {
            drop_copies(batch, known.map_or(0, |next| next.saturating_sub(first)), counts);
        }
        if known.is_none_or(|next| end > next) {
            self.go_on_in(epoch);
            self.number = end;
        }
        match first > next {
            true => Some(Break::Missed(first - next)),
            false => (known.is_none() && first < next).then(|| Break::Forked(next - first)),
        }
    }

    pub fn go_on_in(&mut self, epoch: u64) {
        self.earlier.retain(|(it, _)| *it != epoch);
        if epoch != self.epoch && self.number > 0 {
            self.earlier.push_back((self.epoch, self.number));
            self.earlier.drain(..self.earlier.len().saturating_sub(EARLIER_EPOCHS));
        }
        self.epoch = epoch;
    }

    /// Empty batches, which leave another receiver of an outlet's channel expecting the same.
    pub fn bookmarks(&self, node: &NodeIdRef, outlet: &str) -> Vec<Batch> {
        let bookmark = |(epoch, first)| {
            let (node, operator) = (node.to_string(), outlet.to_owned());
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

#[cfg(test)]
mod tests {
    use garoa_proto::Progress;

    use super::*;

    /// A sender's store: each thing that it has made, which no other is like, with its epoch.
    type Store = Vec<(u64, i64)>;

    #[test]
    fn everything_counts_once_through_replays_and_older_stores_and_only_those_are_reported() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut store, mut copy, mut epoch) = (Store::new(), Store::new(), 0);
            let (mut expected, mut got, mut made) = (Expected::default(), Vec::new(), Vec::new());
            let (mut delivered, mut has_gone_back) = (0, false);
            for step in 1..60 {
                match rng.u8(..10) {
                    0 => copy = store.clone(),
                    1 if seed % 2 == 0 => (store, epoch, has_gone_back) = (copy.clone(), step as u64, true),
                    1 | 2 => epoch = step as u64,
                    _ => {
                        store.push((epoch, step));
                        made.push(step);
                    }
                }
                // A restart starts anywhere before, and cuts its batches differently.
                let mut first = rng.usize(..=delivered.min(store.len().saturating_sub(1)));
                for run in store[first..].chunk_by(|one, next| one.0 == next.0 && next.1 % (step % 4 + 1) > 0)
                {
                    let item = |&(_, time): &(u64, i64)| Item {
                        body: Some(item::Body::Progress(Progress { time, skew: 0 })),
                        ..Item::default()
                    };
                    let items = run.iter().map(item).collect();
                    let mut batch =
                        Batch { epoch: Some(run[0].0), first: first as u64, items, ..Batch::default() };
                    let broken = expected.take(&mut batch, &mut Counts::default());
                    assert!(broken.is_none() || has_gone_back, "seed {seed}: {broken:?}");
                    got.extend(batch.items.into_iter().map(|item| item.body));
                    first += run.len();
                }
                delivered = store.len();
            }
            let made = made.into_iter().map(|time| Some(item::Body::Progress(Progress { time, skew: 0 })));
            assert_eq!(got, Vec::from_iter(made), "seed {seed}");
        }
    }
}

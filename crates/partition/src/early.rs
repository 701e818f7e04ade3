//! Batches that reach an inlet before its node has their release.
//!
//! Senders hold those back. But they cannot know at once that the node has gone back to an older store, and the
//! inlet must neither lose what they send meanwhile nor stop for it.

use std::collections::VecDeque;

use garoa_proto::Batch;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::numbering::tuples_in;
use crate::stalls::Wait;

/// Past either, the oldest go to the late backlog.
const MOST_BYTES: usize = 32 << 20;
const LONGEST: Time = 60 * 60 * 1000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Early {
    /// Each with its arrival.
    batches: VecDeque<(Time, Batch)>,
    bytes: usize,
    pub tuples: u64,
}

impl Early {
    pub fn keep(&mut self, batch: Batch, arrival: Time) {
        self.bytes += batch.encoded_len();
        self.tuples += batch.items.iter().map(tuples_in).sum::<u64>();
        self.batches.push_back((arrival, batch));
    }

    pub fn give_up_one(&mut self, now: Time) -> Option<Batch> {
        let is_over = self.bytes > MOST_BYTES;
        let (_, batch) = self.batches.pop_front_if(|(arrival, _)| is_over || now - *arrival > LONGEST)?;
        self.bytes -= batch.encoded_len();
        self.tuples -= batch.items.iter().map(tuples_in).sum::<u64>();
        Some(batch)
    }

    /// In the order that they came.
    pub fn take_all(&mut self) -> VecDeque<(Time, Batch)> {
        std::mem::take(self).batches
    }

    pub fn wait(&self) -> Option<(Wait, u64)> {
        self.batches
            .front()
            .map(|(_, batch)| (Wait::Release(batch.node().to_owned(), batch.newest_release()), 0))
    }
}

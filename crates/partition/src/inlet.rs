//! What an inlet knows of the nodes that send to it.

use std::collections::BTreeMap;

use garoa_plan::Link;
use garoa_proto::{Batch, Counts};
use serde::{Deserialize, Serialize};

use crate::numbering::Expected;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Senders {
    nodes: BTreeMap<String, Sender>,
    /// The newest release that this node's manager has switched the inlet to.
    pub switched_to: u32,
    /// No node has anything more of an earlier release.
    pub floor: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sender {
    log_id: i64,
    expected: Expected,
    /// It has nothing more of any earlier release.
    pub release: u32,
    /// For a broadcast: how far it has been fetched.
    cursor: u64,
}

impl Senders {
    /// Leaves in the batch only what has not come before, and gives its sender.
    pub fn take(&mut self, batch: &mut Batch, link: &Link, counts: &mut Counts) -> &mut Sender {
        // A node hears a broadcast from wherever that now starts.
        let number = if link.is_broadcast() { batch.first } else { 0 };
        let new = || {
            let expected = Expected { generation: batch.generation, number };
            Sender { log_id: batch.log_id, expected, ..Sender::default() }
        };
        let sender = self.nodes.entry(batch.node.clone()).or_insert_with(new);
        if sender.log_id != batch.log_id {
            counts.storage_losses += 1;
            *sender = Sender { release: sender.release, ..new() };
        }
        sender.cursor = batch.cursor;
        let is_same_generation = sender.expected.generation == batch.generation;
        if sender.expected.take(batch, counts) {
            let is_overrun = link.is_broadcast() && is_same_generation;
            *(if is_overrun { &mut counts.overruns } else { &mut counts.storage_losses }) += 1;
            if is_overrun {
                // Its markers may have expired too.
                sender.release = sender.release.max(batch.release);
            }
        }
        sender
    }

    pub fn cursors(&self) -> BTreeMap<String, u64> {
        self.nodes.iter().map(|(node, sender)| (node.clone(), sender.cursor)).collect()
    }
}

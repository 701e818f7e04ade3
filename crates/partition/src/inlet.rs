//! What an inlet knows of the nodes that send to it.

use std::collections::BTreeMap;

use garoa_plan::Link;
use garoa_proto::{Batch, Counts, Cursor};
use serde::{Deserialize, Serialize};

use crate::losses::{Loss, Losses};
use crate::numbering::{Break, Expected};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Senders {
    pub nodes: BTreeMap<String, Sender>,
    /// The newest release that this node's manager has switched the inlet to.
    pub switched_to: u32,
    /// No node has anything more of an earlier release.
    pub floor: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sender {
    /// Only in a checkpoint of format 1.
    #[serde(default, skip_serializing)]
    log_id: i64,
    expected: Expected,
    /// It has nothing more of any earlier release.
    pub oldest: u32,
    /// The oldest release that its tuples go on under. It is later than `oldest` if the inlet has moved them.
    pub release: u32,
    /// For a broadcast: how far it has been fetched.
    cursor: Cursor,
    /// For a broadcast: the markers of releases that this node has yet to leave, each with its origin.
    pub early_markers: Vec<(u32, String)>,
}

impl Senders {
    /// Leaves in the batch only what has not come before, and gives its sender.
    pub fn take(
        &mut self,
        batch: &mut Batch,
        link: &Link,
        counts: &mut Counts,
        losses: &mut Losses,
    ) -> &mut Sender {
        // A node hears a broadcast from wherever that now starts.
        let expected = || if link.is_broadcast() { Expected::at(batch) } else { Expected::default() };
        let new = || Sender { expected: expected(), ..Sender::default() };
        let sender = self.nodes.entry(batch.node.clone()).or_insert_with(new);
        sender.cursor = batch.cursor.unwrap_or_default();
        match sender.expected.take(batch, counts) {
            Some(Break::Missed(_)) if link.is_broadcast() => {
                losses.note(Loss::Broadcast, counts);
                // Its markers may have expired too.
                sender.oldest = sender.oldest.max(batch.release);
            }
            Some(broken) => losses.note(Loss::Channel(&batch.node, broken), counts),
            None => {}
        }
        sender
    }

    /// A checkpoint of format 1 has each [first epoch](garoa_proto::first_epoch) in two parts.
    pub fn join_epochs(&mut self) {
        for Sender { log_id, expected, .. } in self.nodes.values_mut() {
            expected.epoch = garoa_proto::first_epoch(*log_id, expected.epoch as u32);
        }
    }

    pub fn cursors(&self) -> BTreeMap<String, Cursor> {
        self.nodes.iter().map(|(node, sender)| (node.clone(), sender.cursor)).collect()
    }

    /// For each node that has more of `release` to come: empty batches that say what it has delivered.
    pub fn bookmarks(&self, outlet: &str, release: u32) -> impl Iterator<Item = Batch> {
        let behind = self.nodes.iter().filter(move |(_, sender)| sender.oldest <= release);
        behind.flat_map(move |(node, sender)| sender.expected.bookmarks(node, outlet))
    }
}

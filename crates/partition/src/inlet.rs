//! What an inlet knows of the nodes that send to it.

use std::collections::BTreeMap;

use garoa_plan::{Link, NodeId, ReleaseNo};
use garoa_proto::{Batch, Counts, Cursor, Expired, Origin, OriginRef, first_epoch};
use serde::{Deserialize, Serialize};

use crate::early::Early;
use crate::losses::{Loss, Losses};
use crate::numbering::{Break, Expected};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Senders {
    pub nodes: BTreeMap<NodeId, Sender>,
    /// The newest release that this node's manager has switched the inlet to.
    pub switched_to: ReleaseNo,
    /// No node has anything more of an earlier release.
    pub floor: ReleaseNo,
    /// Those of the releases from the floor on.
    #[serde(default)]
    pub digests: BTreeMap<ReleaseNo, u64>,
    #[serde(default)]
    pub early: Early,
    /// For a table: the newest release that its rows have gone on under.
    #[serde(default)]
    pub table_release: ReleaseNo,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sender {
    /// Only in a checkpoint of format 1.
    #[serde(default, skip_serializing)]
    log_id: i64,
    expected: Expected,
    /// What it has sent was counted by Garoa 0.1, which passed over its epochs.
    #[serde(default)]
    lacks_epoch: bool,
    /// It has nothing more of any earlier release.
    pub oldest: ReleaseNo,
    /// The oldest release that its tuples go on under. It is later than `oldest` if the inlet has moved them.
    pub release: ReleaseNo,
    /// The same for those of its origins that are further.
    #[serde(default)]
    pub origins: BTreeMap<Origin, ReleaseNo>,
    /// For a broadcast: how far it has been fetched.
    cursor: Cursor,
    /// For a broadcast: the next numbers to be missing have expired, and that has been dealt with.
    #[serde(default)]
    has_passed_expired: bool,
    /// For a broadcast: the markers of releases that this node has yet to leave, each with its origin.
    pub early_markers: Vec<(ReleaseNo, Origin)>,
}

impl Sender {
    /// The oldest release that the tuples of one of its origins go on under.
    pub fn release_of(&self, origin: &OriginRef) -> ReleaseNo {
        let known = origin.line().filter_map(|it| self.origins.get(it));
        known.copied().fold(self.release, ReleaseNo::max)
    }

    /// Numbers run on through epochs, so they alone tell copies until something new shows which epoch it is in.
    fn find_epoch(&mut self, batch: &mut Batch) {
        let is_same_log = first_epoch(batch.log_id, batch.generation) == self.expected.epoch;
        match batch.epoch.filter(|_| self.lacks_epoch && is_same_log) {
            None => self.lacks_epoch = batch.cursor.is_some_and(|fetched| fetched.epoch.is_none()),
            Some(_) if batch.end() <= self.expected.number => batch.epoch = None,
            Some(epoch) => {
                self.expected.go_on_in(epoch);
                self.lacks_epoch = false;
            }
        }
    }
}

impl Senders {
    /// For an origin as it is called past the inlet: the release that the markers sent for it have led to.
    pub fn passed(&self, origin: &OriginRef) -> ReleaseNo {
        let own = origin.before_inlet().and_then(|(node, own)| Some((self.nodes.get(node)?, own)));
        own.map_or(ReleaseNo::NONE, |(sender, origin)| sender.release_of(origin))
    }

    /// Whether it was sent under another release than the one that has its number here.
    pub fn is_forked(&self, batch: &Batch) -> bool {
        self.digests.get(&batch.release()).is_some_and(|own| garoa_plan::are_forked(*own, batch.digest))
    }

    /// Leaves in the batch only what has not come before.
    pub fn take(&mut self, batch: &mut Batch, link: &Link, counts: &mut Counts, losses: &mut Losses) {
        // A node hears a broadcast from wherever that now starts.
        let expected = || if link.is_broadcast() { Expected::at(batch) } else { Expected::default() };
        let new = || Sender { expected: expected(), ..Sender::default() };
        let sender = self.nodes.entry(batch.node().to_owned()).or_insert_with(new);
        if !batch.is_held {
            sender.cursor = batch.cursor.unwrap_or_default();
        }
        sender.find_epoch(batch);
        match sender.expected.take(batch, counts) {
            // The sender has counted those.
            Some(Break::Missed(count)) if count <= batch.given_up => {}
            Some(Break::Missed(_)) if link.is_broadcast() => {
                if !batch.is_held && !sender.has_passed_expired {
                    losses.note(Loss::Broadcast, counts);
                }
                // Its markers may have expired too.
                sender.oldest = sender.oldest.max(batch.release());
            }
            Some(broken) => losses.note(Loss::Channel(&batch.node, broken), counts),
            None => {}
        }
        sender.has_passed_expired &= batch.is_held || batch.items.is_empty();
    }

    /// A broadcast has expired up to the batch's cursor, and what is held of that has come. A node that was absent has
    /// missed events, unless they were a table's. One that is new has all that it needs, unless something is lacking.
    pub fn pass_expired(
        &mut self,
        batch: &Batch,
        (expired, link): (Expired, &Link),
        counts: &mut Counts,
        losses: &mut Losses,
    ) {
        let (sender, cursor) =
            (self.nodes.entry(batch.node().to_owned()).or_default(), batch.cursor.unwrap_or_default());
        let was_here = sender.cursor.log_id == cursor.log_id;
        if was_here && sender.cursor.sequence >= cursor.sequence {
            return;
        }
        if (was_here && link.table_key.is_none()) || expired.is_lacking {
            losses.note(Loss::Broadcast, counts);
        }
        (sender.cursor, sender.has_passed_expired) = (cursor, true);
    }

    /// A checkpoint of format 1 has each [first epoch](first_epoch) in two parts.
    pub fn join_epochs(&mut self) {
        for Sender { log_id, expected, lacks_epoch, .. } in self.nodes.values_mut() {
            *lacks_epoch = true;
            expected.epoch = first_epoch(*log_id, expected.epoch as u32);
        }
    }

    pub fn cursors(&self) -> BTreeMap<NodeId, Cursor> {
        self.nodes.iter().map(|(node, sender)| (node.clone(), sender.cursor)).collect()
    }

    /// Empty batches that say what each node has delivered. Even one that has no more sends copies if it restarts.
    pub fn bookmarks(&self, outlet: &str) -> impl Iterator<Item = Batch> {
        self.nodes.iter().flat_map(move |(node, sender)| sender.expected.bookmarks(node, outlet))
    }
}

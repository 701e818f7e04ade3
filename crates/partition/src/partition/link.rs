//! What the entries of an outlet's and an inlet's log do.

use garoa_proto::{Batch, Item, Marker, item};

use super::{Partition, wiring};
use crate::checkpoint::State;
use crate::numbering::tuples_in;
use crate::output::Output;
use crate::{Time, origin};

/// An outlet's first reader is its inlet.
const INLET: usize = 0;

impl Partition {
    /// Points an outlet at a node. The marker introduces it there, with the release that it is in.
    pub(super) fn retarget(&mut self, node: &str) {
        let State { inbox, outbox, .. } = &mut self.state;
        let Some(wiring) = wiring(&self.wirings, inbox.oldest_release()) else { return };
        if outbox.target() == Some(node) {
            return;
        }
        outbox.set_target(node);
        outbox.push_under(wiring.release - 1, wiring, INLET, 0, "", item::Body::Marker(Marker {}));
    }

    /// After an origin's marker for `release`. If that was the last, an outlet says so for its whole node.
    pub(super) fn mark_node(&mut self, release: u32) {
        let is_last = self.operator.outlet().is_some() && self.oldest_release() > release;
        if let Some(wiring) = wiring(&self.wirings, Some(release)).filter(|_| is_last) {
            self.state.outbox.push(wiring, INLET, 0, "", item::Body::Marker(Marker {}));
        }
    }

    /// Takes a batch from another node. What was sent under a release that has closed here goes on under
    /// the oldest that is open: either the inlet was a switch point, or the tuples' paths will not fit.
    pub(super) fn take_in(&mut self, mut batch: Batch, arrival: Time) {
        let State { inbox, outbox, counts, senders, .. } = &mut self.state;
        let (Some(link), Some(open)) = (self.operator.inlet(), inbox.oldest_release()) else {
            counts.repeated += batch.items.iter().map(tuples_in).sum::<u64>();
            return;
        };
        let sender = senders.take(&mut batch, link, counts);
        for item in batch.items {
            let (tuples, oldest) = (tuples_in(&item), sender.release.max(open));
            let (is_whole_node, Item { origin, body }) = (item.origin.is_empty(), item);
            let origin = origin::behind(&self.operator.name, &batch.node, &origin);
            match body {
                Some(item::Body::Marker(_)) => {
                    let first = if is_whole_node { oldest } else { oldest.max(batch.release) };
                    for wiring in (first..=batch.release).filter_map(|it| wiring(&self.wirings, Some(it))) {
                        Output::new(wiring, outbox, counts, &origin, &[]).marker();
                    }
                    if is_whole_node {
                        sender.release = sender.release.max(batch.release + 1);
                    }
                }
                Some(mut body) => {
                    let Some(wiring) = wiring(&self.wirings, Some(batch.release.max(oldest))) else {
                        continue;
                    };
                    if let (item::Body::Tuples(run), true) = (&mut body, link.is_broadcast()) {
                        // The clock above may be ahead, and must not hurry this node's.
                        run.tuples.iter_mut().for_each(|tuple| tuple.time = tuple.time.min(arrival));
                    }
                    counts.received += tuples;
                    Output::new(wiring, outbox, counts, &origin, &[]).pass_on(body);
                }
                None => {}
            }
        }
        // A broadcast has one sender at a time, whose own word will do.
        if link.is_broadcast() {
            senders.floor = sender.release.max(senders.floor);
        }
        self.close_inlet();
    }

    /// Sends the inlet's own marker, for each release that it has been switched from and no node still holds.
    pub(super) fn close_inlet(&mut self) {
        while let Some(release) = self.state.inbox.oldest_release()
            && self.state.senders.switched_to > release
            && (self.state.senders.floor > release
                || wiring(&self.wirings, Some(release + 1)).is_some_and(|next| next.is_switch_point))
            && let Some(wiring) = wiring(&self.wirings, Some(release))
        {
            let State { inbox, outbox, counts, .. } = &mut self.state;
            let name = &self.operator.name;
            Output::new(wiring, outbox, counts, name, &[]).marker();
            inbox.mark(name, (name.clone(), 0));
        }
    }
}

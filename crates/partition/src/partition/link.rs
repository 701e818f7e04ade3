//! What the entries of an outlet's and an inlet's log do.

use garoa_plan::{NodeIdRef, Numbers, ReleaseNo};
use garoa_proto::{Batch, Item, Marker, Origin, OriginRef, Tuple, WHOLE_NODE, item};

use super::{Partition, wiring};
use crate::checkpoint::State;
use crate::losses::Loss;
use crate::numbering::tuples_in;
use crate::outliers::is_unset;
use crate::output::{Output, Stamp};
use crate::table::Shape;
use crate::{Entry, Time};

/// An outlet's first reader is its inlet.
const INLET: usize = 0;

impl Partition {
    /// Points an outlet at a node.
    pub(super) fn retarget(&mut self, node: &NodeIdRef) {
        if self.state.outbox.target() != Some(node) && self.state.inbox.oldest_release().is_some() {
            self.state.outbox.set_target(node);
            self.introduce();
        }
    }

    /// Tells an outlet's target the release that it is in and, by the marker's number, how much it has sent.
    pub(super) fn introduce(&mut self) {
        let State { inbox, outbox, .. } = &mut self.state;
        if let Some(wiring) =
            wiring(&self.wirings, inbox.oldest_release()).filter(|_| outbox.target().is_some())
        {
            outbox.push_under(
                wiring.release - 1,
                wiring,
                INLET,
                0,
                WHOLE_NODE,
                item::Body::Marker(Marker {}),
            );
        }
    }

    /// After an origin's marker for `release`. If that was the last, an outlet says so for its whole node.
    pub(super) fn mark_node(&mut self, release: ReleaseNo) {
        let is_last = self.operator.outlet().is_some() && self.oldest_release() > release;
        if let Some(wiring) = wiring(&self.wirings, Some(release)).filter(|_| is_last) {
            self.state.outbox.push(wiring, INLET, 0, WHOLE_NODE, item::Body::Marker(Marker {}));
        }
    }

    /// For an offline buffer that has no room: gives up its oldest output whenever that keeps it from reading on. True
    /// once it has read up to `position`, and a checkpoint is due that will free the log.
    pub fn give_up_until(&mut self, position: u64, now: Time) -> bool {
        if self.position() >= position {
            self.state.trail.hurry();
            return true;
        }
        if self.is_backed_up() {
            let State { outbox, counts, losses, .. } = &mut self.state;
            losses.give_up(outbox.give_up_oldest(), counts, now);
        }
        false
    }

    /// The newest release that this node's manager has put the inlet in.
    pub fn switched_to(&self) -> ReleaseNo {
        self.state.senders.switched_to.max(self.operator.lineage_since)
    }

    pub(super) fn is_broadcast_inlet(&self) -> bool {
        self.operator.inlet().is_some_and(|link| link.is_broadcast())
    }

    /// The newest release that may go on here. A node that is pinned still hears the broadcasts of later ones.
    pub(super) fn ceiling(&self) -> ReleaseNo {
        if self.is_broadcast_inlet() { self.switched_to() } else { ReleaseNo::MAX }
    }

    /// Whether what was sent under one release may go on under a later one.
    fn fits(&self, sent: ReleaseNo, under: ReleaseNo) -> bool {
        sent >= under || wiring(&self.wirings, Some(under)).is_some_and(|it| it.switches_since <= sent)
    }

    /// The newest release that takes what was sent under this one.
    fn reach(&self, sent: ReleaseNo) -> ReleaseNo {
        (self.oldest_release()..=self.switched_to())
            .each()
            .rfind(|it| self.fits(sent, *it))
            .unwrap_or(ReleaseNo::NONE)
            .max(sent)
    }

    /// Whether an entry's batch must wait until the inlet has been switched to its release. What Garoa 0.1 logged did not.
    pub(super) fn waits_for_releases(&self, entry: &Entry) -> bool {
        let is_as_logged = || self.wirings.values().flatten().next().is_some_and(|it| it.is_as_logged);
        self.operator.is_way_up() && (entry.epoch.id > 0 || !is_as_logged())
    }

    /// Takes a batch from another node.
    pub(super) fn take_in(&mut self, mut batch: Batch, entry: &Entry) {
        let State { counts, senders, losses, arrivals, .. } = &mut self.state;
        let Some(link) = self.operator.inlet() else { return };
        if let Some(expired) = batch.expired.filter(|_| link.is_broadcast()) {
            Shape::of(&self.operator).iter().for_each(|shape| arrivals.keeper.pass_expired(shape));
            return senders.pass_expired(&batch, (expired, link), counts, losses);
        }
        senders.take(&mut batch, link, counts, losses);
        if link.is_broadcast() && senders.is_forked(&batch) && batch.items.iter().any(|it| tuples_in(it) > 0)
        {
            batch.items.retain(Item::is_marker);
            losses.note(Loss::Namesake, counts);
        }
        match self.waits_for_releases(entry) {
            true => self.take_in_turn(batch, entry.date()),
            false => self.pass_on(batch, entry.date()),
        }
        while let Some(batch) = self.state.senders.early.give_up_one(entry.date()) {
            self.keep_for_replay(batch);
        }
        self.close_inlet();
    }

    /// No batch depends on one of a later release, so those that are early hold no other up.
    fn take_in_turn(&mut self, batch: Batch, arrival: Time) {
        if batch.newest_release() > self.switched_to() {
            return self.state.senders.early.keep(batch, arrival);
        }
        if self.state.senders.is_forked(&batch) {
            return self.keep_for_replay(batch);
        }
        // A link keeps its order through all releases, so each item stands for its origin's earlier markers too.
        let (moved, node) = (self.move_sender(&batch), batch.node());
        for origin in batch.items.iter().map(Item::origin).filter(|it| *it != WHOLE_NODE) {
            let known =
                self.state.senders.nodes.get(node).map_or(ReleaseNo::NONE, |it| it.release_of(origin));
            (known.max(moved)..batch.release()).each().for_each(|lost| self.pass_marker(node, origin, lost));
        }
        self.pass_on(batch, arrival);
    }

    /// Takes a batch's sender as far as its tuples fit, and gives the oldest release that is left open for it.
    fn move_sender(&mut self, batch: &Batch) -> ReleaseNo {
        let oldest = self.state.senders.nodes.get(batch.node()).map_or(ReleaseNo::NONE, |it| it.oldest);
        // A checkpoint that is lost may have known it to be further, and readers drop what comes under a release that it has left.
        let is_forgotten = oldest == ReleaseNo::NONE && self.state.unsure_before > ReleaseNo::NONE;
        let oldest = if is_forgotten { batch.release() } else { oldest };
        // The oldest tuples of a node that was written off may fit nothing, and its later ones still do.
        let reach = Some(self.reach(oldest)).filter(|it| *it >= self.oldest_release());
        self.move_node(batch.node(), reach.unwrap_or(self.reach(batch.release())).min(self.switched_to()))
    }

    /// `arrival` is by the wall clock.
    fn pass_on(&mut self, mut batch: Batch, arrival: Time) {
        if self.state.inbox.oldest_release().is_none() {
            return self.keep_for_replay(batch);
        }
        let is_broadcast = self.is_broadcast_inlet();
        let under = batch.release().max(self.move_sender(&batch)).min(self.ceiling());
        if !is_broadcast && !self.fits(batch.release(), under) && !batch.items.iter().any(Item::is_marker) {
            return self.keep_for_replay(batch);
        }

        for item in std::mem::take(&mut batch.items) {
            let (tuples, origin, body) = (tuples_in(&item), Origin::new(item.origin), item.body);
            match body {
                Some(item::Body::Marker(_)) => self.pass_marker(batch.node(), &origin, batch.release()),
                Some(item::Body::Follows(_)) if is_broadcast => {}
                Some(item::Body::Tuples(run)) if self.operator.table_key().is_some() => {
                    self.state.counts.received += tuples;
                    self.serve_table(batch.node(), under, |it, output| {
                        it.pass_on(&run.tuples, batch.is_held, output)
                    });
                }
                Some(mut body) => {
                    let Some(wiring) = wiring(&self.wirings, Some(under)) else { continue };
                    if let (item::Body::Tuples(run), true) = (&mut body, is_broadcast) {
                        run.tuples.iter_mut().for_each(|tuple| hold_back(tuple, arrival));
                    }
                    let State { outbox, counts, .. } = &mut self.state;
                    counts.received += tuples;
                    let origin = origin.behind(&self.operator.name, batch.node());
                    let mut output = Output::new(wiring, outbox, counts, &origin, &[]);
                    // What is held of a broadcast is news to nobody.
                    output.only(|reader| reader.remembers || !(is_broadcast && batch.is_held));
                    output.pass_on(body);
                }
                None => {}
            }
        }
        // A broadcast has one sender at a time, whose own word will do.
        if let Some(sender) = self.state.senders.nodes.get(batch.node()).filter(|_| is_broadcast) {
            self.state.senders.floor = sender.oldest.max(self.state.senders.floor);
        }
    }

    /// No live release can take it, so it goes to the late backlog as it came.
    fn keep_for_replay(&mut self, batch: Batch) {
        let State { outbox, counts, .. } = &mut self.state;
        let tuples: u64 = batch.items.iter().map(tuples_in).sum();
        if tuples > 0 && self.operator.is_way_up() {
            counts.received += tuples;
            counts.set_aside += tuples;
            outbox.push_late_backlog(batch);
        }
    }

    fn pass_marker(&mut self, node: &NodeIdRef, origin: &OriginRef, release: ReleaseNo) {
        let (open, ceiling) = (self.oldest_release(), self.ceiling());
        let Some(sender) = self.state.senders.nodes.get_mut(node) else { return };
        if origin == WHOLE_NODE {
            sender.oldest = sender.oldest.max(release + 1);
        }
        if release >= ceiling {
            sender.early_markers.push((release, origin.to_owned()));
        }
        if origin == WHOLE_NODE {
            self.move_node(node, ceiling.min(release + 1));
        } else if (sender.release.max(open)..ceiling).contains(&release) {
            sender.origins.insert(origin.to_owned(), sender.release_of(origin).max(release + 1));
            self.send_marker(&origin.behind(&self.operator.name, node), release);
        }
    }

    /// Closes a node's releases before `release`, and gives the oldest that is left open.
    fn move_node(&mut self, node: &NodeIdRef, release: ReleaseNo) -> ReleaseNo {
        let open = self.oldest_release();
        let Some(sender) = self.state.senders.nodes.get_mut(node) else { return open };
        let before = sender.release.max(open);
        sender.release = sender.release.max(release);
        if release > before {
            sender.origins.retain(|_, own| *own > release);
        }
        for closed in (before..release).each() {
            self.send_marker(&WHOLE_NODE.behind(&self.operator.name, node), closed);
        }
        before.max(release)
    }

    fn send_marker(&mut self, origin: &OriginRef, release: ReleaseNo) {
        if let Some(wiring) = wiring(&self.wirings, Some(release)) {
            Output::new(wiring, &mut self.state.outbox, &mut self.state.counts, origin, &[]).marker();
        }
    }

    pub(super) fn switch_inlet(&mut self, release: ReleaseNo) {
        let senders = &mut self.state.senders;
        senders.switched_to = senders.switched_to.max(release);
        let early =
            senders.nodes.iter_mut().map(|(node, it)| (node.clone(), std::mem::take(&mut it.early_markers)));
        for (node, markers) in Vec::from_iter(early) {
            markers.into_iter().for_each(|(release, origin)| self.pass_marker(&node, &origin, release));
        }
        for (arrival, batch) in self.state.senders.early.take_all() {
            self.take_in_turn(batch, arrival);
        }
        self.close_inlet();
    }

    pub(super) fn raise_floor(&mut self, release: ReleaseNo) {
        // A broadcast's sender says so itself, unless its log is gone.
        let is_overrun = self.is_broadcast_inlet() && self.state.senders.floor < release;
        if is_overrun {
            self.state.losses.note(Loss::Broadcast, &mut self.state.counts);
        }
        self.state.senders.floor = self.state.senders.floor.max(release);
        self.close_inlet();
    }

    /// Sends the inlet's own marker, for each release that it has been switched from and no node still needs.
    fn close_inlet(&mut self) {
        let senders = &mut self.state.senders;
        senders.digests.retain(|own, _| *own >= senders.floor);
        let (name, outlet) =
            (self.operator.origin().to_owned(), self.operator.from.first().cloned().unwrap_or_default());
        while let Some(release) = self.state.inbox.oldest_release()
            && release < self.switched_to().min(self.reach(self.state.senders.floor))
        {
            self.send_marker(&name, release);
            let is_last = wiring(&self.wirings, Some(release + 1)).is_none() && !self.is_broadcast_inlet();
            let State { inbox, outbox, senders, .. } = &mut self.state;
            inbox.mark(&name, (name.to_string(), 0));
            if is_last {
                // What nodes that were written off still send will go straight to the late backlog.
                senders.bookmarks(&outlet).for_each(|bookmark| outbox.push_late_backlog(bookmark));
            }
        }
    }
}

/// The clock above may be ahead, and must not hurry this node's. One that has not been set is nothing to go by.
fn hold_back(tuple: &mut Tuple, arrival: Time) {
    let time = Stamp::of(tuple).time;
    if time > arrival && !is_unset(arrival) {
        tuple.time = tuple.time.saturating_sub(time - arrival);
    }
}

//! Where a partition's work on [tables](crate::table) falls among its entries.

use garoa_plan::{NodeIdRef, Numbers, ReleaseNo};
use garoa_proto::{OriginRef, Tuples};

use super::{Partition, wiring};
use crate::checkpoint::State;
use crate::inbox::{Inbox, Producer};
use crate::keeper::Keeper;
use crate::output::Output;
use crate::rule::Keys;
use crate::wiring::{Input, Wiring};

/// A table that a release's events must wait for. One that an upgrade has taken away will never come.
pub(super) fn awaited<'a>(wiring: &'a Wiring, keys: &Keys, inbox: &Inbox) -> Option<&'a Input> {
    let may_come = |input: &Input| inbox.release_of(input.name.as_str().into()).is_some();
    wiring.tables().find(|input| !keys.has_table(input, wiring.release) && may_come(input))
}

impl Partition {
    /// Whether it is a table's source, which needs an entry in its log to start.
    pub(super) fn has_table_to_start(&self) -> bool {
        let is_table = self.operator.source().is_some_and(|source| source.table.is_some());
        let has_ended = || self.position() > 0 && self.state.inbox.oldest_release().is_none();
        is_table && !self.state.arrivals.keeper.is_whole() && !has_ended()
    }

    /// After each entry, and before the releases that it has closed are forgotten.
    pub(super) fn tend_tables(&mut self) {
        let (oldest, horizon) = (self.oldest_release(), self.state.horizon);
        self.keys.keep_tables_of(
            self.wirings.values().flatten().filter(|it| (oldest..=horizon).contains(&it.release)),
        );
        if self.operator.inlet().is_some_and(|link| link.table_key.is_some())
            && let Some((node, sender)) = self.state.senders.nodes.first_key_value()
        {
            let (node, release) = (node.clone(), sender.release.max(oldest));
            self.serve_table(&node, release, |keeper, output| keeper.serve(output));
        }
    }

    /// For an inlet, whose readers get all of a table as if its source had sent that, so that it keeps its order.
    pub(super) fn serve_table(
        &mut self,
        node: &NodeIdRef,
        release: ReleaseNo,
        work: impl FnOnce(&mut Keeper, &mut Output),
    ) {
        let State { arrivals, outbox, counts, senders, .. } = &mut self.state;
        let (keeper, last) = (&mut arrivals.keeper, senders.table_release);
        senders.table_release = release.max(last);
        for passed in (last + 1..release).each().filter_map(|it| wiring(&self.wirings, Some(it))) {
            keeper.count_on(passed, |_| true);
        }
        if let Some(wiring) = wiring(&self.wirings, Some(senders.table_release)) {
            let origin = <&OriginRef>::from(self.operator.stream()).behind(&self.operator.name, node);
            work(keeper, &mut Output::new(wiring, outbox, counts, &origin, &[]));
        }
    }

    /// For a rule. False if the tuples are no table's.
    pub(super) fn take_rows(
        &mut self,
        release: ReleaseNo,
        (from, _): &Producer,
        origin: &OriginRef,
        run: &Tuples,
    ) -> bool {
        let Some(wiring) = wiring(&self.wirings, Some(release)) else { return false };
        let input = wiring.tables().find(|input| input.name == *from);
        let Some(table) = input.and_then(|input| Some((input, input.table.as_ref()?))) else { return false };
        let State { outbox, counts, .. } = &mut self.state;
        if self.keys.take_rows(table, &run.tuples, &mut Output::new(wiring, outbox, counts, origin, &[])) {
            self.state.inbox.take_stalled().iter().for_each(|origin| self.open_valve(origin));
        }
        true
    }

    /// As a node starts, its rules may have older stores than its tables have.
    pub(super) fn doubt_copies(&mut self) {
        if let Some(wiring) = wiring(&self.wirings, Some(self.state.horizon)) {
            self.state.arrivals.keeper.count_on(wiring, |reader| !reader.is_rule);
        }
    }
}

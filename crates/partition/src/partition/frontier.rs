//! What a partition says of old releases, and what it does when it is told that one is over.

use garoa_plan::ReleaseNo;
use garoa_proto::{Frontier, MOST_HELD, Origin, OriginRef, WHOLE_NODE};

use super::Partition;
use crate::checkpoint::State;
use crate::losses::Loss;

impl Partition {
    pub fn frontier<'a>(&self, origins: impl IntoIterator<Item = &'a Origin>) -> Frontier {
        Frontier {
            oldest: self.oldest_unfinished(),
            origins: origins.into_iter().map(|it| (it.clone(), self.oldest_of(it))).collect(),
            held: self.state.inbox.held_back().take(MOST_HELD).cloned().collect(),
            generation: self.state.generation,
        }
    }

    /// Whether every marker of `release` has come, and everything that it caused here has left.
    pub fn has_drained(&self, release: ReleaseNo) -> bool {
        self.oldest_unfinished() > release
    }

    pub fn is_flushed(&self) -> bool {
        self.state.outbox.bytes() == 0 && self.counts().waiting == 0
    }

    fn oldest_unfinished(&self) -> ReleaseNo {
        let State { horizon, outbox, writer, .. } = &self.state;
        let unsent = outbox.oldest(|_| true).into_iter().chain(writer.oldest());
        unsent.fold(self.oldest_release().min(*horizon), ReleaseNo::min)
    }

    fn oldest_of(&self, origin: &OriginRef) -> ReleaseNo {
        let State { horizon, inbox, outbox, senders, .. } = &self.state;
        let nearest = origin.line().find_map(|it| inbox.release_of(it));
        let open = nearest.unwrap_or(*horizon).max(senders.passed(origin));
        let is_kin = |other: &OriginRef| origin.is_under(other) || other.is_under(origin);
        outbox.oldest(is_kin).map_or(open, |unsent| unsent.min(open))
    }

    /// All that these origins had before `release` is before this place in the log. So a marker that has not come is lost.
    pub(super) fn end_before(&mut self, origins: &[Origin], release: ReleaseNo) {
        let State { inbox, senders, counts, losses, .. } = &mut self.state;
        let local =
            inbox.open().map(|(origin, _)| origin).filter(|_| origins.iter().any(|it| *it == WHOLE_NODE));
        let mut mended = Vec::from_iter(local.map(OriginRef::to_owned).chain(origins.iter().cloned()));
        mended.retain(|origin| inbox.supply_markers(origin, release));
        if !mended.is_empty() {
            losses.note(Loss::Markers, counts);
            senders.switched_to = senders.switched_to.max(release);
        }
        mended.iter().for_each(|origin| self.open_valve(origin));
    }
}

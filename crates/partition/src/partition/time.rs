//! Progress: timers fire when a clock's sources have all passed them, and the word is then passed on.

use garoa_proto::Progress;

use super::{Partition, wiring};
use crate::checkpoint::State;
use crate::inbox::Producer;
use crate::output::Output;
use crate::{Time, origin};

/// Bounds the output of one entry. Timers that are left over are still due, and bring another tick.
const TIMERS_AT_ONCE: usize = 20_000;

/// How many keys a marker or a tick sweeps.
const SWEEP_AT_ONCE: usize = if cfg!(test) { 1 } else { 1000 };

/// A source, and its node unless that is the partition's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceAt<'a> {
    pub source: &'a str,
    pub node: Option<&'a str>,
}

impl<'a> SourceAt<'a> {
    fn of(origin: &'a str) -> Option<SourceAt<'a>> {
        Some(SourceAt { source: origin::source(origin)?, node: origin::node(origin) })
    }
}

impl Partition {
    pub(super) fn progress(&mut self, origin: &str, producer: Producer, Progress { time }: Progress) {
        self.sweep(SWEEP_AT_ONCE);
        let State { inbox, outbox, counts, progress, .. } = &mut self.state;
        let exists = |origin: &str, release| {
            let source = origin::source(origin).zip(wiring(&self.wirings, Some(release)));
            source.is_some_and(|(source, wiring)| wiring.upstream.contains(source))
        };
        let Some(time) = inbox.progress(origin, producer, time, exists) else { return };
        let clock = origin::clock(origin);
        let reached = progress.entry(clock.clone()).or_default();
        if time <= *reached {
            return;
        }
        *reached = time;

        for fired in 0.. {
            let Some(cause) = self.keys.first_due(&clock, time) else { break };
            if fired == TIMERS_AT_ONCE {
                return;
            }
            // Its own origin may have moved on to a later release, or have been removed.
            let own = inbox.release_of(&cause.origin).map(|release| (cause.origin.as_str(), release));
            let Some((origin, release)) = own.or(inbox.sources(&clock).next()) else { return };
            let Some(wiring) = wiring(&self.wirings, Some(release)) else { return };
            let path = wiring.successor(&cause.path);
            self.keys.fire_first(&clock, &mut Output::new(wiring, outbox, counts, origin, &path));
        }
        for (origin, release) in inbox.sources(&clock) {
            if let Some(wiring) = wiring(&self.wirings, Some(release)) {
                Output::new(wiring, outbox, counts, origin, &[]).progress(time);
            }
        }
    }

    /// An origin has left `release`.
    pub(super) fn sweep_after(&mut self, release: u32) {
        if let Some(next) = wiring(&self.wirings, Some(release + 1)) {
            self.keys.begin_sweep(next.operator.version);
            self.sweep(SWEEP_AT_ONCE);
        }
    }

    pub(super) fn sweep(&mut self, count: usize) {
        let inbox = &self.state.inbox;
        self.keys.sweep(count, |cause| {
            let release =
                cause.and_then(|cause| inbox.release_of(&cause.origin)).or_else(|| inbox.oldest_release());
            Some(wiring(&self.wirings, release)?.operator.version)
        });
    }

    /// A key that has yet to be converted may have a timer that is due sooner than it seems.
    fn needs_sweeping(&self) -> bool {
        let newest = || wiring(&self.wirings, Some(self.state.horizon))?.operator.rule();
        self.keys.is_sweeping() && newest().is_some_and(|rule| rule.has_timers)
    }

    /// When something is next due by this node's clock. From then on, ask [`Self::local_sources`] for ticks.
    pub fn next_due(&self) -> Option<Time> {
        self.needs_sweeping().then_some(0).or(self.keys.next_due("")).or(self
            .state
            .arrivals
            .clocks
            .next_due())
    }

    pub fn local_sources(&self) -> impl Iterator<Item = SourceAt<'_>> {
        self.state.inbox.sources("").filter_map(|(origin, _)| SourceAt::of(origin))
    }

    /// The sources on other nodes whose keys have a timer due, if their clocks read `now`.
    pub fn overdue_sources(&self, now: Time) -> impl Iterator<Item = SourceAt<'_>> {
        let is_sweeping = self.needs_sweeping();
        let is_due =
            move |clock: &&str| is_sweeping || self.keys.next_due(clock).is_some_and(|due| due <= now);
        let clocks = self.state.inbox.clocks().filter(|clock| !clock.is_empty()).filter(is_due);
        clocks
            .flat_map(|clock| self.state.inbox.sources(clock))
            .filter_map(|(origin, _)| SourceAt::of(origin))
    }

    /// Sources to slow down, each with the release whose tuples are piling up behind its marker.
    pub fn crowding(&self) -> impl Iterator<Item = (SourceAt<'_>, u32)> {
        self.state.inbox.crowding().filter_map(|(origin, release)| Some((SourceAt::of(origin)?, release)))
    }
}

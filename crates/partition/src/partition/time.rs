//! Progress: timers fire when a clock's sources have all passed them, and the word is then passed on.

use std::collections::BTreeMap;

use garoa_plan::{NodeIdRef, ReleaseNo};
use garoa_proto::{KeyClock, KeyClocks, OriginRef, Progress};

use super::{Partition, wiring};
use crate::checkpoint::State;
use crate::inbox::Producer;
use crate::output::Output;
use crate::rule::{Cause, Circumstances};
use crate::wiring::{Key, Wiring};
use crate::{Time, partition_of};

/// Bounds the output of one entry. Timers that are left over are still due, and bring another tick.
const TIMERS_AT_ONCE: usize = 20_000;

/// A device's progress by way of its new fog also counts for what it sent by the old one, which has this long to bring the rest.
const HANDOVER: Time = 5000;

/// How many keys a marker or a tick sweeps.
const SWEEP_AT_ONCE: usize = if cfg!(test) { 1 } else { 1000 };

/// A source, and its node unless that is the partition's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceAt<'a> {
    pub source: &'a str,
    pub node: Option<&'a NodeIdRef>,
}

impl<'a> SourceAt<'a> {
    fn of(origin: &'a OriginRef) -> Option<SourceAt<'a>> {
        Some(SourceAt { source: origin.source()?, node: origin.node() })
    }
}

impl Partition {
    pub(super) fn progress(
        &mut self,
        origin: &OriginRef,
        producer: Producer,
        Progress { time, skew }: Progress,
    ) {
        self.note_skew(origin, skew);
        self.sweep(SWEEP_AT_ONCE);
        let exists = |origin: &OriginRef, release| {
            let source = origin.source().zip(wiring(&self.wirings, Some(release)));
            source.is_some_and(|(source, wiring)| wiring.upstream.contains(source))
        };
        let Some(time) = self.state.inbox.progress(origin, producer, time, exists) else { return };
        let clock = origin.clock();
        if self.state.progress.get(&clock).is_some_and(|reached| time <= *reached) {
            return;
        }
        while let Some((_, key)) = self.keys.holds().first_due(&clock).filter(|(due, _)| *due <= time) {
            if self.keys.is_spent() {
                return;
            }
            self.release_first(&key.clone());
        }
        let heard = self.hear_clocks(&clock, time);
        let by_other_fogs = self.keys.by_other_fogs(&clock);
        if !by_other_fogs.iter().all(|other| self.fire(other, time.saturating_sub(HANDOVER), skew))
            || !self.fire(&clock, time, skew)
        {
            return self
                .state
                .announced
                .entry(clock)
                .or_default()
                .insert(0, KeyClocks { progress: time, keys: heard });
        }
        let State { inbox, outbox, counts, progress, .. } = &mut self.state;
        let is_own = |it: &KeyClock| partition_of(it.key.as_deref(), self.operator.partitions) == self.index;
        let heard = Vec::from_iter(heard.into_iter().filter(is_own));
        for (origin, release) in inbox.sources(&clock) {
            if let Some(wiring) = wiring(&self.wirings, Some(release)) {
                let mut output = Output::new(wiring, outbox, counts, origin, &[]);
                output.clocks(time, &heard);
                output.progress(Progress { time, skew });
            }
        }
        progress.insert(clock, time);
    }

    pub(super) fn note_skew(&mut self, origin: &OriginRef, skew: Time) {
        if !origin.is_local() && (skew != 0 || !self.state.skews.is_empty()) {
            self.state.skews.insert(origin.clock(), skew);
        }
    }

    /// Fires a clock's timers that are due by `time`. False if some are left.
    fn fire(&mut self, clock: &str, time: Time, skew: Time) -> bool {
        let State { inbox, outbox, counts, .. } = &mut self.state;
        for _ in 0..TIMERS_AT_ONCE {
            let Some(cause) = self.keys.first_due(clock, time) else { return true };
            // Its own origin may have moved on to a later release, or have been removed.
            let own = inbox.release_of(&cause.origin).map(|release| (cause.origin.as_ref(), release));
            let Some((origin, release)) = own.or(inbox.sources(clock).next()) else { return true };
            let Some(wiring) = wiring(&self.wirings, Some(release)).filter(|_| !self.keys.is_spent()) else {
                break;
            };
            let path = wiring.successor(&cause.path);
            self.keys.fire_first(
                clock,
                Progress { time, skew },
                &mut Output::new(wiring, outbox, counts, origin, &path),
            );
        }
        false
    }

    /// That the keys are not quiet counts at once. How far they have got waits for as long as their events would.
    pub(super) fn note_clocks(&mut self, release: ReleaseNo, clock: String, mut clocks: KeyClocks) {
        let timing = wiring(&self.wirings, Some(release)).map(|wiring| wiring.timing).unwrap_or_default();
        if let Some(hold @ 1..) = timing.hold.filter(|_| timing.follows_clocks) {
            clocks.keys.iter().for_each(|news| self.keys.keep_waiting(news, &clock, &timing));
            clocks.progress = clocks.progress.saturating_add(timing.lateness + hold + 1);
        }
        self.state.announced.entry(clock).or_default().push(clocks);
    }

    /// Takes what has been announced of a clock's keys up to `time`, and gives it to be passed on.
    fn hear_clocks(&mut self, clock: &str, time: Time) -> Vec<KeyClock> {
        let Some(announced) = self.state.announced.get_mut(clock) else { return Vec::new() };
        let due = announced.extract_if(.., |clocks| clocks.progress <= time).flat_map(|clocks| clocks.keys);
        let latest = BTreeMap::from_iter(due.map(|it| (it.key.clone(), it)));
        // What is said of a key must not overtake its events.
        let (held, heard): (Vec<_>, _) =
            latest.into_values().partition(|it| self.keys.holds().clock_of(&it.key).is_some());
        if !held.is_empty() {
            announced.insert(0, KeyClocks { progress: time, keys: held });
        } else if announced.is_empty() {
            self.state.announced.remove(clock);
        }
        let release = self.state.inbox.sources(clock).next().map(|(_, release)| release);
        if let Some(wiring) = wiring(&self.wirings, release).filter(|it| it.timing.follows_clocks) {
            heard.iter().for_each(|news| self.keys.hear_of(news, clock, &wiring.timing));
        }
        heard
    }

    pub(super) fn circumstances(&self, release: ReleaseNo, origin: &OriginRef) -> Circumstances {
        let version = |release| Some(wiring(&self.wirings, Some(release))?.operator.version);
        let newest = version(self.state.horizon);
        Circumstances {
            progress: self.state.progress.get(&origin.clock()).copied().unwrap_or(Time::MIN),
            is_replaced: version(release) != newest,
            is_upgrading: version(self.oldest_release()) != newest,
        }
    }

    /// Lets the first of a key's events that are held go on.
    fn release_first(&mut self, key: &Key) {
        let Some(held) = self.keys.unhold(key) else { return };
        let Cause { origin, path, .. } = &*held.cause;
        let circumstances = self.circumstances(held.release, origin);
        if let Some(wiring) = wiring(&self.wirings, Some(held.release)) {
            let State { outbox, counts, .. } = &mut self.state;
            self.keys.take_held(&held, circumstances, &mut Output::new(wiring, outbox, counts, origin, path));
        }
    }

    pub(super) fn release_impatient(&mut self) {
        while let Some(key) =
            self.keys.holds().impatient(self.keys.logged_at).filter(|_| !self.keys.is_spent())
        {
            self.release_first(&key.clone());
        }
    }

    /// Before an origin leaves `release`, whose tuples and whose version must then be done with.
    pub(super) fn clear_out(&mut self, release: ReleaseNo, origin: Option<&OriginRef>) {
        while let Some(key) = self.keys.holds().impatient(Time::MAX) {
            self.release_first(&key.clone());
        }
        let State { inbox, outbox, counts, .. } = &mut self.state;
        let version = |wiring: &Wiring| wiring.operator.version;
        let next = wiring(&self.wirings, Some(release + 1)).map(version);
        let origin = origin.or(inbox.open().find(|(_, open)| *open == release).map(|(origin, _)| origin));
        if let Some((wiring, origin)) =
            wiring(&self.wirings, Some(release)).filter(|it| Some(version(it)) != next).zip(origin)
        {
            self.keys.flush_broadcasts(&mut Output::new(wiring, outbox, counts, origin, &[]));
        }
    }

    /// Whether it has tuples that only another entry in its own log will let it go on with, or a table to start.
    pub fn needs_tick(&self, now: Time) -> bool {
        !self.state.put_off.is_empty()
            || self.keys.holds().impatient(now).is_some()
            || self.has_table_to_start()
    }

    /// The bytes of state that it takes before it refuses any key.
    pub fn room(&self) -> usize {
        self.keys.room()
    }

    /// Whether an event has yet to reach a rule, though all that was sent has come.
    pub(crate) fn has_waiting(&self) -> bool {
        self.state.arrivals.clocks.next_due().is_some() || self.keys.has_waiting()
    }

    /// An origin has left `release`.
    pub(super) fn sweep_after(&mut self, release: ReleaseNo) {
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

    /// When something is next due by this node's clock.
    pub fn next_due(&self) -> Option<Time> {
        self.due_by("")
    }

    /// When a clock's [sources](Self::sources) are next to tick, by the elapsed time of their node. This node's clock is
    /// the empty one.
    pub fn due_by(&self, clock: &str) -> Option<Time> {
        let waiting = self.state.arrivals.clocks.next_due().filter(|_| clock.is_empty());
        let announced = self.state.announced.get(clock).filter(|_| self.operator.is_stateful());
        let announced = announced.and_then(|all| all.first()).map(|clocks| clocks.progress);
        let due = [waiting, announced, self.keys.next_due(clock)].into_iter().flatten().min();
        self.needs_sweeping().then_some(Time::MIN).or(due)
    }

    /// How far a clock is known to have got.
    pub fn progress_of(&self, clock: &str) -> Time {
        match self.operator.source() {
            Some(_) => self.state.arrivals.now,
            None => self.state.progress.get(clock).copied().unwrap_or(Time::MIN),
        }
    }

    pub fn remote_clocks(&self) -> impl Iterator<Item = &str> {
        self.state.inbox.clocks().filter(|clock| !clock.is_empty())
    }

    pub fn sources(&self, clock: &str) -> impl Iterator<Item = SourceAt<'_>> {
        self.state.inbox.sources(clock).filter_map(|(origin, _)| SourceAt::of(origin))
    }

    /// Sources to slow down, each with the release whose tuples are piling up behind its marker.
    pub fn crowding(&self) -> impl Iterator<Item = (SourceAt<'_>, ReleaseNo)> {
        self.state.inbox.crowding().filter_map(|(origin, release)| Some((SourceAt::of(origin)?, release)))
    }
}

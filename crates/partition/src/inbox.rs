//! The receiving end of channels: drops copies, counts markers and holds new tuples back.
//!
//! Each origin has a valve for each release in which it reaches this operator. Only its oldest valve
//! is open. That one closes when the origin's marker has come by every channel, and then whatever
//! waited at the next goes through. So an origin's new tuples never overtake its old ones.
//!
//! Origins on other nodes are not known in advance. Each starts with the valves of its nearest known ancestor.
//! If a release sends a source's tuples by other links, they have another origin, and its valve stalls until the
//! source's marker has come by each of the old ways.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use garoa_plan::{NodeId, ReleaseNo};
use garoa_proto::{Batch, Counts, Follows, Item, Marker, Origin, OriginRef, item};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::numbering::{Break, Expected, drop_copies, tuples_in};
use crate::stalls::Wait;
use crate::wiring::{Wiring, Wirings};
use crate::{Safeguard, Time};

/// Past this, origins are asked to slow down.
const HELD_BYTES: usize = 32 << 20;

/// A producing operator and its partition.
pub(crate) type Producer = (String, u32);

/// By origin, oldest first. An origin without valves has no entry.
type Valves = BTreeMap<Origin, VecDeque<Valve>>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Inbox {
    channels: BTreeMap<(ReleaseNo, Producer), Expected>,
    local: Valves,
    /// None of these is behind the local origin that it comes by.
    remote: Valves,
    /// The sources among all those, by clock.
    clocks: BTreeMap<String, BTreeSet<Origin>>,
    held_bytes: usize,
    /// The markers that have come from other nodes: their release, their node and their way.
    passed: BTreeSet<(ReleaseNo, NodeId, Vec<String>)>,
    /// Origins whose open valves wait for markers of others.
    stalled: BTreeSet<Origin>,
    /// Origins on other nodes that have passed their last valve, with its release. A later one may bring them back.
    #[serde(default)]
    ended: BTreeMap<Origin, ReleaseNo>,
}

#[derive(Default, Serialize, Deserialize)]
struct Valve {
    release: ReleaseNo,
    channels: usize,
    markers: BTreeSet<Producer>,
    /// Every channel brings a `Follows`, and one is enough.
    followed: Option<ReleaseNo>,
    progress: BTreeMap<Producer, Time>,
    held: VecDeque<(Producer, Item)>,
}

impl Valve {
    fn new(release: ReleaseNo, channels: usize) -> Valve {
        Valve { release, channels, ..Valve::default() }
    }

    fn lacking_markers(&self) -> usize {
        let held = self.held.iter().filter(|(_, item)| item.is_marker()).map(|(producer, _)| producer);
        self.channels.saturating_sub(BTreeSet::from_iter(held.chain(&self.markers)).len())
    }

    /// The time that every channel has brought.
    fn reached(&self) -> Option<Time> {
        self.progress.values().min().copied().filter(|_| self.progress.len() >= self.channels)
    }
}

impl Inbox {
    pub fn add_valves(&mut self, wiring: &Wiring) {
        for (origin, &channels) in &wiring.channels {
            self.register(origin.as_str().into()).push_back(Valve::new(wiring.release, channels));
        }
        for (origin, valves) in &mut self.remote {
            let channels = wiring.channels.get(origin.root());
            valves.extend(channels.map(|&channels| Valve::new(wiring.release, channels)));
        }
    }

    fn register(&mut self, origin: &OriginRef) -> &mut VecDeque<Valve> {
        if origin.source().is_some() {
            self.clocks.entry(origin.clock()).or_default().insert(origin.to_owned());
        }
        self.side(origin).entry(origin.to_owned()).or_default()
    }

    fn side(&mut self, origin: &OriginRef) -> &mut Valves {
        if origin.is_local() { &mut self.local } else { &mut self.remote }
    }

    fn valves(&self, origin: &OriginRef) -> Option<&VecDeque<Valve>> {
        self.local.get(origin).or_else(|| self.remote.get(origin))
    }

    /// Leaves in the batch only what has not come before.
    pub fn drop_copies(&mut self, batch: &mut Batch, counts: &mut Counts) -> Option<Break> {
        if self.oldest_release().is_none_or(|oldest| oldest > batch.release()) {
            drop_copies(batch, u64::MAX, counts);
            return None;
        }
        let channel = (batch.release(), (batch.operator.clone(), batch.partition));
        self.channels.entry(channel).or_default().take(batch, counts)
    }

    /// Gives an origin its valves, when it is first heard from. So too the other sources of its node that come by
    /// one of `ways`, or a timer would not wait for one that has yet to be heard from.
    pub fn meet(&mut self, origin: &OriginRef, ways: &BTreeSet<Vec<String>>) {
        if self.valves(origin).is_some() {
            return;
        }
        let siblings = ways.iter().filter_map(|way| origin.source().and(origin.sibling(way)));
        for origin in siblings.chain([origin.to_owned()]) {
            let Some(nearest) = origin.line().skip(1).find_map(|it| self.valves(it)) else { continue };
            let ended = origin.line().filter_map(|it| self.ended.get(it)).max();
            let valves = nearest.iter().filter(|valve| Some(&valve.release) > ended);
            let valves = VecDeque::from_iter(valves.map(|valve| Valve::new(valve.release, valve.channels)));
            if self.valves(&origin).is_none() && !valves.is_empty() {
                *self.register(&origin) = valves;
            }
        }
    }

    /// Queues an item at its valve. False if that has closed.
    pub fn queue(&mut self, release: ReleaseNo, producer: &Producer, item: Item) -> bool {
        let size = item.encoded_len();
        let valves = self.side(item.origin()).get_mut(item.origin());
        let Some(valve) = valves.and_then(|valves| valves.iter_mut().find(|valve| valve.release == release))
        else {
            return false;
        };
        valve.held.push_back((producer.clone(), item));
        self.held_bytes += size;
        true
    }

    /// Puts what is left of an item that was admitted back at the front.
    pub fn put_back(&mut self, producer: Producer, item: Item) {
        self.held_bytes += item.encoded_len();
        if let Some(valves) = self.side(item.origin()).get_mut(item.origin()) {
            valves[0].held.push_front((producer, item));
        }
    }

    /// The next item at the origin's open valve, with its release. Events and time wait while that `awaits` a table.
    pub fn admit(
        &mut self,
        origin: &OriginRef,
        wirings: &Wirings,
        awaits: impl Fn(&Inbox, &Wiring) -> bool,
    ) -> Option<(ReleaseNo, Producer, Item)> {
        loop {
            if self.must_wait(origin, wirings, &awaits) {
                self.stalled.insert(origin.to_owned());
                return None;
            }
            let valves = self.side(origin).get_mut(origin)?;
            let has_tuples = |valve: &Valve| valve.held.front().is_some_and(|(_, item)| tuples_in(item) > 0);
            let open = if Safeguard::HoldingBack.is_on() { None } else { valves.iter().position(has_tuples) };
            let valve = valves.get_mut(open.unwrap_or(0))?;
            let (release, (producer, item)) = (valve.release, valve.held.pop_front()?);
            let is_copy = matches!(item.body, Some(item::Body::Follows(it)) if valve.followed.replace(it.release()) >= Some(it.release()));
            self.held_bytes -= item.encoded_len();
            if !is_copy {
                return Some((release, producer, item));
            }
        }
    }

    fn must_wait(
        &self,
        origin: &OriginRef,
        wirings: &Wirings,
        awaits: impl Fn(&Inbox, &Wiring) -> bool,
    ) -> bool {
        let Some(valve) = self.valves(origin).and_then(VecDeque::front) else { return false };
        match valve.held.front().and_then(|(_, item)| item.body.as_ref()) {
            Some(item::Body::Follows(follows)) => self.has_more_by_old_ways(origin, follows, wirings),
            // It would close the valves under it, with what is stalled there.
            Some(item::Body::Marker(_)) => self
                .under(origin)
                .any(|(_, valves)| valves[0].release <= valve.release && !valves[0].held.is_empty()),
            Some(_) => wirings.get(&valve.release).and_then(Option::as_ref).is_some_and(|wiring| {
                awaits(self, wiring) && wiring.tables().all(|it| origin.source() != Some(&it.stream))
            }),
            None => false,
        }
    }

    fn has_more_by_old_ways(&self, origin: &OriginRef, follows: &Follows, wirings: &Wirings) -> bool {
        let Some((node, source)) = origin.node().zip(origin.source()) else { return false };
        let followed = wirings
            .values()
            .flatten()
            .filter(|it| (follows.since()..=follows.release()).contains(&it.release));
        let last_used =
            BTreeMap::from_iter(followed.flat_map(|it| it.ways.iter().map(|way| (way, it.release))));
        last_used.into_iter().any(|(way, release)| {
            let Some((_, inlets)) = way.split_last().filter(|(last, _)| *last == source) else {
                return false;
            };
            // The marker of its whole node will do.
            let has_passed = |way: &[String]| self.passed.contains(&(release, node.to_owned(), way.to_vec()));
            self.release_of(way[0].as_str().into()).is_some_and(|open| open <= release)
                && !has_passed(way)
                && !has_passed(inlets)
        })
    }

    /// A valve has closed, so these may go on.
    pub fn take_stalled(&mut self) -> Vec<Origin> {
        std::mem::take(&mut self.stalled).into_iter().rev().collect()
    }

    fn under(
        &self,
        origin: &OriginRef,
    ) -> impl DoubleEndedIterator<Item = (&Origin, &VecDeque<Valve>)> + use<'_> {
        self.remote.range(origin.descendants())
    }

    /// Notes a marker at the origin's open valve. If that closes it, gives the origins under it whose valves
    /// close too. Each comes before its ancestors, whose next markers must not overtake what it has waiting.
    pub fn mark(&mut self, origin: &OriginRef, producer: Producer) -> Option<Vec<Origin>> {
        let valve = self.side(origin).get_mut(origin)?.front_mut()?;
        valve.markers.insert(producer);
        // A marker is the last thing on its channel, so nothing waits behind the last marker.
        if (valve.markers.len() < valve.channels && Safeguard::WaitingForMarkers.is_on())
            || !valve.held.is_empty()
        {
            return None;
        }
        let release = valve.release;
        let under = self.under(origin).rev();
        let under: Vec<_> =
            under.filter(|(_, valves)| valves[0].release == release).map(|it| it.0.clone()).collect();
        under.iter().map(|it| &**it).chain([origin]).for_each(|closed| self.close(closed, release));

        let oldest = self.oldest_release();
        self.channels.retain(|(release, _), _| oldest.is_some_and(|oldest| oldest <= *release));
        self.ended.retain(|_, release| oldest.is_some_and(|oldest| oldest <= *release));
        self.passed = self.passed.split_off(&(oldest.unwrap_or(ReleaseNo::MAX), "".into(), Vec::new()));
        Some(under)
    }

    /// Queues the markers that the origin's valves before `release` lack. False if it has them all.
    pub fn supply_markers(&mut self, origin: &OriginRef, release: ReleaseNo) -> bool {
        let lacks_none = |valve: &&Valve| valve.lacking_markers() == 0;
        let ancestors = origin.line().skip(1).filter_map(|it| self.valves(it)).flatten();
        let spoken_for = BTreeSet::from_iter(ancestors.filter(lacks_none).map(|valve| valve.release));
        let marker = Item { origin: origin.to_string(), body: Some(item::Body::Marker(Marker {})) };
        let mut supplied = 0;
        for valve in self.side(origin).get_mut(origin).into_iter().flatten() {
            if valve.release < release && !spoken_for.contains(&valve.release) {
                let lacking = valve.lacking_markers();
                valve.held.extend((0..lacking).map(|it| ((String::new(), it as u32), marker.clone())));
                supplied += lacking;
            }
        }
        self.held_bytes += supplied * marker.encoded_len();
        supplied > 0
    }

    fn close(&mut self, origin: &OriginRef, release: ReleaseNo) {
        if let Some(node) = origin.node() {
            self.passed.insert((release, node.to_owned(), origin.way()));
        }
        let side = self.side(origin);
        if side.get_mut(origin).is_some_and(|valves| valves.pop_front().is_some() && valves.is_empty()) {
            side.remove(origin);
            self.ended.extend((!origin.is_local()).then(|| (origin.to_owned(), release)));
            let clock = origin.clock();
            if self.clocks.get_mut(&clock).is_some_and(|sources| sources.remove(origin) && sources.is_empty())
            {
                self.clocks.remove(&clock);
            }
        }
    }

    /// Notes progress at the origin's open valve, and gives the time that its clock has reached on every
    /// channel. Only sources that `exist` in the release that they are in have a say.
    pub fn progress(
        &mut self,
        origin: &OriginRef,
        producer: Producer,
        time: Time,
        exists: impl Fn(&OriginRef, ReleaseNo) -> bool,
    ) -> Option<Time> {
        self.side(origin).get_mut(origin)?[0].progress.insert(producer, time);
        let clock = origin.clock();
        let sources = self.sources(&clock).filter(|(source, release)| exists(source, *release));
        // `None` is the least, so one silent channel holds the rest.
        sources.map(|(source, _)| self.valves(source)?[0].reached()).min()?
    }

    pub fn clocks(&self) -> impl Iterator<Item = &str> {
        self.clocks.keys().map(String::as_str)
    }

    /// The sources of a clock, each with the release of its open valve.
    pub fn sources<'a>(&'a self, clock: &str) -> impl Iterator<Item = (&'a OriginRef, ReleaseNo)> + use<'a> {
        let sources = self.clocks.get(clock).into_iter().flatten();
        sources.filter_map(|source| Some((&**source, self.release_of(source)?)))
    }

    /// The release of the origin's open valve.
    pub fn release_of(&self, origin: &OriginRef) -> Option<ReleaseNo> {
        Some(self.valves(origin)?[0].release)
    }

    /// Each of this node's origins with the release of its open valve.
    pub fn open(&self) -> impl Iterator<Item = (&OriginRef, ReleaseNo)> {
        self.local.iter().map(|(origin, valves)| (&**origin, valves[0].release))
    }

    pub fn oldest_release(&self) -> Option<ReleaseNo> {
        self.open().map(|(_, release)| release).min()
    }

    /// If too much is held back: each origin that has tuples waiting, with their release.
    pub fn crowding(&self) -> impl Iterator<Item = (&OriginRef, ReleaseNo)> {
        let all = (self.held_bytes > HELD_BYTES).then(|| self.local.iter().chain(&self.remote));
        all.into_iter().flatten().filter_map(|(origin, valves)| {
            // Only a valve that is stalled holds anything while it is open.
            let first = valves.iter().position(|valve| !valve.held.is_empty())?;
            Some((&**origin, valves[first.min(1)].release))
        })
    }

    /// The origins that have something waiting behind their open valves.
    pub fn held_back(&self) -> impl Iterator<Item = &Origin> {
        let all = self.local.iter().chain(&self.remote);
        all.filter(|(_, valves)| valves.iter().skip(1).any(|it| !it.held.is_empty())).map(|it| it.0)
    }

    /// The releases whose markers hold tuples back, each with how much its channels have brought.
    pub fn waits(&self) -> impl Iterator<Item = (Wait, u64)> {
        let all = (self.held_bytes > 0).then(|| self.local.values().chain(self.remote.values()));
        let holding = all.into_iter().flatten().filter_map(|valves| {
            let valve = valves.iter().find(|valve| valve.held.iter().any(|(_, item)| tuples_in(item) > 0))?;
            // At the open valve, they wait for a marker that comes by another way.
            Some(valves[0].release.min(valve.release - 1))
        });
        BTreeSet::from_iter(holding).into_iter().map(|release| {
            let channels = self.channels.iter().filter(|((own, _), _)| *own == release);
            (Wait::Marker(release), channels.fold(0, |sum: u64, (_, it)| sum.wrapping_add(it.number)))
        })
    }

    pub fn waiting(&self) -> u64 {
        let valves = self.local.values().chain(self.remote.values()).flatten();
        valves.flat_map(|valve| &valve.held).map(|(_, item)| tuples_in(item)).sum()
    }
}

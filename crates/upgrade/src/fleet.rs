//! The cloud's record of the nodes that have a pipeline: how far they have got, and which stay behind.
//!
//! Only the cloud can know when an inlet has had all of a release. A fog cannot, since a device with old tuples may come
//! to it from another.

use std::collections::{BTreeMap, BTreeSet};

use garoa_plan::{
    Layer, Link, NodeId, NodeIdRef, Operator, Release, ReleaseNo, Rollout, are_forked, is_name,
};
use garoa_proto::{Delivered, Deployed, Holder};

use crate::{CallId, Controller, Releases, Task, Time};

#[derive(Default)]
pub struct Fleet {
    /// Present or not.
    holders: BTreeMap<NodeId, Holder>,
    /// Those that have changed since they were stored, each with the number of its last change.
    unstored: BTreeMap<NodeId, u64>,
    changes: u64,
    sessions: BTreeMap<NodeId, Session>,
    /// The absent nodes that keep old versions running, and since when.
    in_the_way: BTreeMap<NodeId, Time>,
}

struct Session {
    layer: Layer,
    said: Option<Deployed>,
    /// A release that the cloud has tried in vain to recover from it.
    lacks: Option<ReleaseNo>,
}

/// What a node that has an old release keeps running.
pub struct Hold {
    /// The oldest that it may still send tuples under.
    pub release: ReleaseNo,
    pub versions: Vec<String>,
    /// If not, the layers above take its tuples into the newest release.
    pub keeps_versions_above: bool,
    /// `None` while it is on its way.
    pub reason: Option<Reason>,
}

/// Why a node stays behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Reason {
    #[strum(serialize = "written off")]
    WrittenOff,
    Pinned,
    #[strum(serialize = "not in the canary")]
    NotInCanary,
    Absent,
}

impl From<Hold> for garoa_proto::Hold {
    fn from(Hold { release, versions, keeps_versions_above, reason }: Hold) -> garoa_proto::Hold {
        let reason = reason.map(|it| it.to_string()).unwrap_or_default();
        garoa_proto::Hold { release: release.0, versions, keeps_versions_above, reason }
    }
}

fn layer_of(holder: &Holder) -> Layer {
    holder.layer().unwrap_or_default()
}

impl Fleet {
    pub(crate) fn new(holders: BTreeMap<NodeId, Holder>) -> Fleet {
        Fleet { holders, ..Fleet::default() }
    }

    pub fn holder(&self, node: &NodeIdRef) -> Option<&Holder> {
        self.holders.get(node)
    }

    pub fn on(&self, layer: Layer) -> impl Iterator<Item = (&NodeId, &Holder)> {
        self.holders.iter().filter(move |(_, holder)| layer_of(holder) == layer)
    }

    pub(crate) fn arrive(&mut self, node: NodeId, layer: Layer) {
        self.sessions.insert(node, Session { layer, said: None, lacks: None });
    }

    pub(crate) fn leave(&mut self, node: &NodeIdRef) {
        self.sessions.remove(node);
    }

    /// Each with what it last said.
    pub(crate) fn present(&self) -> impl Iterator<Item = (&NodeId, Option<&Deployed>)> {
        self.sessions.iter().map(|(node, session)| (node, session.said.as_ref()))
    }

    pub(crate) fn forget_holders(&mut self) {
        self.sessions.values_mut().for_each(|session| session.said = None);
        *self =
            Fleet { sessions: std::mem::take(&mut self.sessions), changes: self.changes, ..Fleet::default() };
    }

    /// The change counts at once. A floor that a crash takes back only keeps old versions for longer.
    fn change(&mut self, node: &NodeIdRef, deployment: u64, change: impl FnOnce(&mut Holder)) {
        let holder =
            self.holders.entry(node.to_owned()).or_insert(Holder { deployment, ..Holder::default() });
        let before = holder.clone();
        change(holder);
        if *holder != before {
            self.changes += 1;
            self.unstored.insert(node.to_owned(), self.changes);
        }
    }

    pub(crate) fn stored(&mut self, node: &NodeIdRef, change: u64) {
        if self.unstored.get(node) == Some(&change) {
            self.unstored.remove(node);
        }
    }

    pub(crate) fn is_stored(&self, node: &NodeIdRef) -> bool {
        !self.unstored.contains_key(node)
    }

    /// The releases that it takes to judge the nodes.
    pub(crate) fn releases(&self) -> impl Iterator<Item = ReleaseNo> {
        self.holders.values().flat_map(|it| [it.oldest(), it.oldest() + 1, it.release()])
    }

    /// Even a node that was written off may return, and take every release from its own on.
    pub(crate) fn oldest(&self) -> Option<ReleaseNo> {
        self.holders.values().map(Holder::oldest).min()
    }

    pub(crate) fn oldest_on_fogs(&self, newest: &Release) -> Option<ReleaseNo> {
        self.on(Layer::Fog)
            .filter(|(node, _)| self.reason(node, newest).is_none())
            .map(|it| it.1.oldest())
            .min()
    }

    /// The fogs that are absent and not written off. `None` if some fog takes all that devices have.
    pub(crate) fn missing_fogs(&self) -> Option<Vec<&str>> {
        let awaited =
            Vec::from_iter(self.on(Layer::Fog).filter(|(_, it)| !it.is_written_off).map(|it| it.0.as_str()));
        let absent =
            Vec::from_iter(awaited.iter().copied().filter(|node| !self.sessions.contains_key(*node)));
        (awaited.is_empty() || !absent.is_empty()).then_some(absent)
    }

    /// Fills in what the nodes need to know of one another. Without the releases, it says nothing of floors.
    pub(crate) fn sum_up(&self, own: &mut Deployed, releases: Option<&Releases>) {
        let names = |is: fn(&Holder) -> bool| {
            self.holders.iter().filter(|it| is(it.1)).map(|it| it.0.to_string()).collect()
        };
        (own.pinned, own.written_off) = (names(|it| it.is_pinned), names(|it| it.is_written_off));
        let Some(releases) = releases else { return };
        let all = |layer, oldest| {
            let awaited = self.on(layer).filter(|(_, it)| !it.is_written_off);
            let delivered = awaited.filter_map(|(_, it)| it.delivered.as_ref());
            delivered.fold(Delivered::below(oldest), |all, one| all.meet(one))
        };
        let devices = all(Layer::Device, own.release());
        // A fog may join at any time, and must find the cloud open to whatever devices will bring it.
        let open = oldest_open_on_fogs(&releases.range(devices.oldest()..=own.release()), &devices);
        own.first_for_fogs = open.unwrap_or(own.release()).0;
        let fogs = all(Layer::Fog, own.first_for(Layer::Fog));
        own.delivered = [(Layer::Device.to_string(), devices), (Layer::Fog.to_string(), fogs)].into();
    }

    /// Why a node does not follow `newest` at once.
    pub fn reason(&self, node: &NodeIdRef, newest: &Release) -> Option<Reason> {
        match self.holders.get(node)? {
            holder if holder.is_written_off => Some(Reason::WrittenOff),
            holder if holder.is_pinned => Some(Reason::Pinned),
            holder if newest.leaves_out(node, layer_of(holder)) => Some(Reason::NotInCanary),
            _ => (!self.sessions.contains_key(node)).then_some(Reason::Absent),
        }
    }

    /// The nodes that may still have tuples of releases before `newest`, which may be only planned.
    pub fn holds(&self, newest: &Release, releases: &Releases) -> BTreeMap<NodeId, Hold> {
        let find = |number| if number >= newest.number { Some(newest) } else { releases.get(number) };
        let mut kept_above = BTreeMap::new();
        let behind = self.holders.iter().filter(|(_, it)| it.oldest() < newest.number || it.is_pinned);
        let hold = |(node, holder): (&NodeId, &Holder)| {
            let (layer, reason) = (layer_of(holder), self.reason(node, newest));
            let has_delivered = has_delivered(holder, find(holder.oldest())?);
            let old = find(holder.oldest() + u32::from(has_delivered))
                .filter(|_| reason.is_some() || !has_delivered)?;
            let above = kept_above.entry((layer, old.number)).or_insert_with(|| {
                // It passes through every release on its way, and may send under any.
                let ahead = releases.range(old.number..newest.number).into_iter();
                BTreeSet::from_iter(ahead.flat_map(|it| newest.held_by(layer, it)))
            });
            let keeps_versions_above = !above.is_empty() && !holder.is_written_off;
            let versions = old.operators.iter().filter(|old| {
                let is_gone = newest.operator(&old.name).is_none_or(|new| new.version != old.version);
                let is_kept = old.layer == layer || (keeps_versions_above && above.contains(&*old.name));
                is_gone && is_kept && is_name(&old.name)
            });
            let versions = versions.map(|old| format!("{}@{}", old.name, old.version)).collect();
            Some((node.clone(), Hold { release: old.number, versions, keeps_versions_above, reason }))
        };
        behind.filter_map(hold).collect()
    }

    /// A node that may have the release that the cloud would number `next`.
    pub(crate) fn to_recover_from(&self, next: ReleaseNo) -> Option<NodeId> {
        let is_ahead =
            |it: &Session| it.lacks != Some(next) && it.said.as_ref().is_some_and(|it| it.release() >= next);
        self.sessions.iter().find(|(_, session)| is_ahead(session)).map(|(node, _)| node.clone())
    }

    pub(crate) fn cannot_recover(&mut self, node: &NodeIdRef, release: ReleaseNo) {
        self.sessions.entry(node.to_owned()).and_modify(|it| it.lacks = Some(release));
    }
}

impl Controller {
    /// The nodes that are present and run a release that the cloud has lost for good, each with its number and digest.
    pub fn forks(&self) -> BTreeMap<NodeId, (ReleaseNo, u64)> {
        let newest = self.rollout.and_then(Rollout::committed).unwrap_or(ReleaseNo::NONE);
        let fork = |(node, session): (&NodeId, &Session)| {
            let said = session.said.as_ref()?;
            let is_forked = match said.release() > newest {
                true => session.lacks == Some(newest + 1),
                false => are_forked(self.releases.get(said.release())?.digest, said.digest),
            };
            is_forked.then(|| (node.clone(), (said.release(), said.digest)))
        };
        self.fleet.sessions.iter().filter_map(fork).collect()
    }

    /// What a node has once delivered stays so, though it forgets that when it restarts.
    pub(crate) fn hear(&mut self, node: &NodeIdRef, own: Option<Deployed>) {
        let (own, newest) = (own.filter(|it| Some(it.deployment) == self.deployment()), self.course.in_force);
        let Some(session) = self.fleet.sessions.get_mut(node) else { return };
        session.said.clone_from(&own);
        let layer = session.layer;
        let Some((own, delivered)) = own.as_ref().and_then(|it| Some((it, it.delivered_by(layer)?))) else {
            return;
        };
        // An older store may lack a node, and have let go of releases that this still has tuples of.
        let floor =
            self.said_by_cloud().and_then(|it| it.delivered_by(layer)).map(Delivered::oldest).or(newest);
        let was_passed_over = self.fleet.holder(node).is_none() && Some(delivered.oldest()) < floor;
        self.fleet.change(node, own.deployment, |holder| {
            holder.is_written_off |= was_passed_over;
            (holder.layer, holder.release) = (layer.to_string(), own.release);
            holder.delivered =
                Some(holder.delivered.as_ref().map_or(delivered.clone(), |it| it.join(delivered)));
            holder.is_written_off &= Some(holder.oldest()) < newest;
        });
    }

    /// A node is on record before it has anything to send, and before its first release can drain without it.
    pub(crate) fn join(&mut self, call: CallId, node: &NodeIdRef, release: ReleaseNo) {
        let layer = self.fleet.sessions.get(node).map(|it| it.layer);
        let is_open = |&layer: &Layer| {
            self.said_by_cloud().is_some_and(|it| (it.first_for(layer)..=it.release()).contains(&release))
        };
        let Some(layer) = layer.filter(is_open) else {
            return self.calls.refuse(call, format!("it is too late to begin with release {release}"));
        };
        self.amend(call, node, |holder| {
            (holder.layer, holder.release, holder.is_written_off) = (layer.to_string(), release.0, false);
            holder.delivered = Some(Delivered::below(release));
        });
    }

    pub(crate) fn amend(&mut self, call: CallId, node: &NodeIdRef, change: impl FnOnce(&mut Holder)) {
        if let Some(deployment) = self.deployment() {
            self.fleet.change(node, deployment, change);
        }
        self.calls.await_holder(call, node);
    }

    pub(crate) fn store_holders(&mut self) {
        let unstored = self.fleet.unstored.iter();
        self.agenda.want_all(unstored.map(|(node, change)| Task::StoreHolder(node.clone(), *change)));
    }

    /// Writes off the absent nodes that keep old versions running for longer than the newest release allows.
    pub(crate) fn enforce_timeout(&mut self, now: Time) {
        let before = std::mem::take(&mut self.fleet.in_the_way);
        let Some((newest, deployment)) = self.committed().zip(self.deployment()) else { return };
        let Some(timeout) = newest.terms.timeout else { return };
        for (node, hold) in self.fleet.holds(newest, &self.releases) {
            if hold.keeps_versions_above && hold.reason == Some(Reason::Absent) {
                let since = before.get(&node).copied().unwrap_or(now);
                if self.agenda.wait_until(since.saturating_add(timeout), now) {
                    self.fleet.change(&node, deployment, |holder| holder.is_written_off = true);
                }
                self.fleet.in_the_way.insert(node, since);
            }
        }
    }
}

/// The first of these releases that a fog's inlet cannot close, since no later one takes all that devices still have.
fn oldest_open_on_fogs(releases: &[&Release], devices: &Delivered) -> Option<ReleaseNo> {
    let is_open = |(at, old): &(usize, &&Release)| {
        old.on(Layer::Fog).filter(|it| it.inlet().is_some_and(Link::is_up_to_fog)).any(|inlet| {
            let floor = old.outlet_of(inlet).map_or(ReleaseNo::NONE, |outlet| devices.floor(&outlet.id()));
            floor <= old.number && !releases[at + 1..].iter().any(|later| later.reaches_back(inlet, floor))
        })
    };
    releases.iter().enumerate().find(is_open).map(|(_, old)| old.number)
}

/// Whether a node keeps its `oldest` release only to hear what others still send under that.
fn has_delivered(holder: &Holder, oldest: &Release) -> bool {
    let sends_tuples = |it: &&Operator| !it.takes_letters() && it.is_offline_buffer();
    let floor =
        |outlet: &Operator| holder.delivered.as_ref().map_or(ReleaseNo::NONE, |all| all.floor(&outlet.id()));
    oldest.on(layer_of(holder)).filter(sends_tuples).map(floor).fold(holder.release(), ReleaseNo::min)
        > oldest.number
}

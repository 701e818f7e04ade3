//! One member of a replicated cloud: whom it hears, which partitions it runs, and whether it has the manager.
//!
//! Members need not agree. Each works its share out from those that it hears, and gives a partition up only
//! when another says that it has caught up. Where their views differ, a partition runs twice, which is safe.

mod shares;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use garoa_plan::CLOUD;
use garoa_proto::{Address, NodeStatus, Presence, Standing, Version};

use self::shares::Running;
use crate::Time;

/// Shorter than the brokers' quickest election, so that new copies are waiting when the logs are back.
const ABSENT_AFTER: Duration = Duration::from_secs(3);
/// A member that has just found a majority listens for this long, so as to hear of the rest too.
const LISTEN_FOR: Duration = Duration::from_millis(750);
/// Members with different ones would read a log differently, so those that are a majority do all the work.
const FORMAT: u32 = 2;
const MOST_MEMBERS: usize = 64;

pub struct Member {
    name: String,
    address: Address,
    /// Those of its node file, and any other that it has heard.
    names: BTreeSet<String>,
    majority: usize,
    now: Time,
    others: BTreeMap<String, (Presence, Time)>,
    /// The members that it hears, and that run another version of the program.
    strangers: BTreeMap<String, (Presence, Time)>,
    /// Until the cloud is known to have begun an epoch, nothing may be written to its logs.
    pub has_epoch: bool,
    /// Since when it has heard a majority, itself included.
    joined_at: Option<Time>,
    pub is_drained: bool,
    pub is_stopping: bool,
    term: u64,
    announced: u64,
    /// `None` until it has read the assignments, and again once it has been cut off.
    applied: Option<u64>,
    assignments: BTreeMap<String, Vec<Version>>,
    running: Vec<Running>,
    /// Those among whom it last spread the work.
    hosts: Vec<String>,
}

impl Member {
    pub fn new(name: &str, address: Address, names: BTreeSet<String>) -> Member {
        Member {
            name: name.to_owned(),
            address,
            majority: names.len() / 2 + 1,
            names,
            now: Time::ZERO,
            others: BTreeMap::new(),
            strangers: BTreeMap::new(),
            has_epoch: false,
            joined_at: None,
            is_drained: false,
            is_stopping: false,
            term: 0,
            announced: 0,
            applied: None,
            assignments: BTreeMap::new(),
            running: Vec::new(),
            hosts: Vec::new(),
        }
    }

    pub fn hear(&mut self, now: Time, presence: Presence) {
        self.forget_the_silent(now);
        if self.names.len() < MOST_MEMBERS && garoa_plan::is_name(&presence.name) {
            self.names.insert(presence.name.clone());
        }
        if self.names.contains(&presence.name) && presence.format != FORMAT {
            self.others.remove(&presence.name);
            self.strangers.insert(presence.name.clone(), (presence, self.now));
        } else if self.names.contains(&presence.name) {
            self.strangers.remove(&presence.name);
            self.has_epoch |= presence.has_epoch;
            self.announce(presence.announced);
            self.others.insert(presence.name.clone(), (presence, self.now));
        }
        if self.others.len() + 1 >= self.majority {
            self.joined_at.get_or_insert(self.now);
        }
    }

    /// One that is cut off, or was itself held up, starts afresh: what it runs may have been retired meanwhile.
    fn forget_the_silent(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.others.retain(|_, (_, heard)| self.now - *heard < ABSENT_AFTER);
        self.strangers.retain(|_, (_, heard)| self.now - *heard < ABSENT_AFTER);
        if self.others.len() + 1 < self.majority {
            (self.joined_at, self.applied, self.announced, self.term) = (None, None, 0, 0);
            self.assignments.clear();
            self.running.clear();
            self.hosts.clear();
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn names(&self) -> &BTreeSet<String> {
        &self.names
    }

    /// The others that it hears.
    pub fn others(&self) -> impl Iterator<Item = &Presence> {
        self.others.values().map(|(presence, _)| presence)
    }

    /// Those that it hears, and that run another version of the program.
    pub fn strangers(&self) -> impl Iterator<Item = &Presence> {
        self.strangers.values().map(|(presence, _)| presence)
    }

    /// The one of those that runs the manager.
    pub fn strange_manager(&self) -> Option<&Presence> {
        self.strangers().find(|it| it.term > 0)
    }

    /// Its own, and those of the others that it hears.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        [&self.address].into_iter().chain(self.others().flat_map(|it| &it.address))
    }

    /// Whether it knows what to run, and who has the manager.
    pub fn has_joined(&self) -> bool {
        self.applied.is_some() && self.has_epoch && (self.term > 0 || self.manager().is_some())
    }

    pub fn presence(&self) -> Presence {
        Presence {
            format: FORMAT,
            name: self.name.clone(),
            standing: self.standing().into(),
            address: Some(self.address.clone()),
            term: self.term,
            has_manager: self.term > 0 || self.manager().is_some(),
            announced: self.announced,
            applied: self.applied.unwrap_or(0),
            shares: self.shares().cloned().collect(),
            has_epoch: self.has_epoch,
            elapsed: None,
        }
    }

    /// To other nodes it is the cloud, and to people itself.
    pub fn describe(&self, status: &mut NodeStatus) {
        let places = status.placements.iter_mut().flat_map(|it| [&mut it.home, &mut it.host]);
        places.chain([&mut status.name]).filter(|it| *it == CLOUD).for_each(|it| it.clone_from(&self.name));
        status.has_manager = self.term > 0;
    }

    fn standing(&self) -> Standing {
        match self.applied {
            None => Standing::Joining,
            _ if self.is_stopping => Standing::Stopping,
            _ if self.is_drained => Standing::Drained,
            _ => Standing::Serving,
        }
    }

    /// Those that work goes to, by name. Work that nobody else can take stays on a drained member.
    fn best(&self) -> Vec<String> {
        let others = self.others().map(|it| (&it.name, it.standing()));
        let all = BTreeMap::from_iter(others.chain([(&self.name, self.standing())]));
        let best = all.values().max().filter(|it| **it > Standing::Joining);
        all.iter().filter(|(_, standing)| Some(*standing) == best).map(|(name, _)| (*name).clone()).collect()
    }

    /// Whether work goes to it, from other nodes too.
    pub fn takes_work(&self) -> bool {
        self.best().contains(&self.name)
    }

    /// Whether it has handed over all that anybody will take.
    pub fn has_emptied(&self) -> bool {
        self.running.is_empty() || self.takes_work()
    }

    /// Notes that the stored assignments have changed.
    pub fn announce(&mut self, revision: u64) {
        self.announced = self.announced.max(revision);
    }

    /// The revision for which the assignments must be read, if they must.
    pub fn unread(&self) -> Option<u64> {
        let has_listened = self.joined_at.is_some_and(|at| self.now - at >= LISTEN_FOR);
        let is_free = self.strangers().all(|it| it.term == 0 && it.shares.is_empty());
        (has_listened && is_free && self.applied < Some(self.announced)).then_some(self.announced)
    }

    /// Takes what was read for [`Self::unread`], with its routes in force.
    pub fn assign(&mut self, revision: u64, assignments: BTreeMap<String, Vec<Version>>) {
        // Nobody waits for a member that is joining, so what it read first may have been swept since.
        let is_fresh = |unread| revision == unread || (revision < unread && self.applied.is_some());
        if self.unread().is_some_and(is_fresh) {
            (self.applied, self.assignments) = (Some(revision), assignments);
        }
    }

    /// Of the manager that it should run.
    pub fn term(&self) -> Option<u64> {
        (self.term > 0).then_some(self.term)
    }

    /// The other member that runs the manager.
    pub fn manager(&self) -> Option<&Presence> {
        self.others().filter(|it| it.term > self.term).max_by_key(|it| it.term)
    }

    /// Two may think so at once. The later term then stands.
    pub fn should_begin_term(&self) -> bool {
        self.term == 0
            && !self.is_stopping
            && self.best().first() == Some(&self.name)
            && !self.others().any(|it| it.has_manager)
    }

    pub fn begin_term(&mut self, term: u64) {
        self.term = self.applied.map_or(0, |_| term);
    }

    pub fn end_term(&mut self) {
        self.term = 0;
    }
}

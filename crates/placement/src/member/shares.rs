//! Spreads partitions over the members. A **share** is those of one version that one process runs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use garoa_proto::{JournalEntry, Presence, Readiness, Share, Standing, Version};
use xxhash_rust::xxh3::xxh3_64;

use super::Member;
use crate::Time;

/// After this, a share stops even if those that replace it have not caught up.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(60);

pub(super) struct Running {
    share: Share,
    wanted_at: Time,
}

/// Each operator deals its partitions out in an order of its own, so those with one are spread too.
fn host_of<'a>(hosts: &'a [String], pipeline: &str, operator: &str, partition: u32) -> Option<&'a String> {
    let mut order = Vec::from_iter(hosts);
    order.sort_by_cached_key(|host| Reverse(xxh3_64(format!("{pipeline}/{operator}/{host}").as_bytes())));
    order.into_iter().cycle().nth(partition as usize)
}

fn is_of(share: &Share, pipeline: &str, version: &Version) -> bool {
    (&*share.pipeline, &share.operator, share.version, share.release)
        == (pipeline, &version.operator, version.version, version.release)
}

fn readiness(share: &Share) -> Readiness {
    share.readiness.clone().unwrap_or_default()
}

impl Member {
    /// Those that it should run now.
    pub fn shares(&self) -> impl Iterator<Item = &Share> {
        self.running.iter().map(|it| &it.share)
    }

    /// Notes how far their processes have come.
    pub fn report(&mut self, of: impl Fn(&Share) -> Readiness) {
        self.running.iter_mut().for_each(|it| it.share.readiness = Some(of(&it.share)));
    }

    pub fn version_of(&self, share: &Share) -> Option<&Version> {
        self.assignments.get(&share.pipeline)?.iter().find(|it| is_of(share, &share.pipeline, it))
    }

    fn versions(&self) -> impl Iterator<Item = (&String, &Version)> {
        self.assignments.iter().flat_map(|(pipeline, all)| all.iter().map(move |it| (pipeline, it)))
    }

    /// Brings its shares and its term up to date with all that it has been told. Gives the moves to record.
    pub fn step(&mut self, now: Time) -> Vec<JournalEntry> {
        self.forget_the_silent(now);
        if self.is_stopping || self.manager().is_some() {
            self.end_term();
        }
        let hosts = self.best();
        let moves = if hosts == self.hosts { Vec::new() } else { self.moves(&hosts) };
        self.hosts = hosts;

        let mut old = std::mem::take(&mut self.running);
        let mut running = Vec::new();
        for (pipeline, version) in self.versions().filter(|_| self.has_epoch) {
            let is_own =
                |it: &u32| host_of(&self.hosts, pipeline, &version.operator, *it) == Some(&self.name);
            let partitions = Vec::from_iter((0..version.partitions).filter(is_own));
            if partitions.is_empty() {
                continue;
            }
            let is_same =
                |it: &Running| is_of(&it.share, pipeline, version) && it.share.partitions == partitions;
            let readiness = old.iter().position(is_same).and_then(|it| old.remove(it).share.readiness);
            let Version { operator, version, release, .. } = version.clone();
            let pipeline = pipeline.clone();
            let share =
                Share { pipeline, operator, version, release, partitions, is_leaving: false, readiness };
            running.push(Running { share, wanted_at: self.now });
        }
        self.running = running;
        old.retain(|it| self.now - it.wanted_at < HAND_OVER_WITHIN && self.is_needed(&it.share));
        old.iter_mut().for_each(|it| it.share.is_leaving = true);
        self.running.extend(old);
        moves
    }

    fn all_shares(&self) -> impl Iterator<Item = &Share> {
        self.shares().chain(self.others().flat_map(|it| &it.shares))
    }

    /// Whether it is still assigned, and has a partition that no share which is staying has caught up on.
    fn is_needed(&self, share: &Share) -> bool {
        let Some(version) = self.version_of(share) else { return false };
        let heirs = self.all_shares().filter(|it| is_of(it, &share.pipeline, version) && !it.is_leaving);
        let taken =
            Vec::from_iter(heirs.filter(|it| readiness(it).has_caught_up).flat_map(|it| &it.partitions));
        share.partitions.iter().any(|partition| !taken.contains(&partition))
    }

    /// A move is on record where it begins or, if that member is absent, where it ends.
    fn moves(&self, hosts: &[String]) -> Vec<JournalEntry> {
        let mut moves = BTreeMap::<_, Vec<u32>>::new();
        for (pipeline, Version { operator, partitions, .. }) in self.versions() {
            for partition in 0..*partitions {
                let [from, to] = [&self.hosts, hosts].map(|it| host_of(it, pipeline, operator, partition));
                let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) else { continue };
                if *from == self.name || (*to == self.name && !self.others.contains_key(from)) {
                    let moved = moves.entry((pipeline, operator, from, to)).or_default();
                    moved.extend(Some(partition).filter(|it| !moved.contains(it)));
                }
            }
        }
        let why = self.explain(hosts);
        let entry = |((pipeline, operator, from, to), partitions): (_, Vec<u32>)| {
            let [pipeline, operator, from, to] = [pipeline, operator, from, to].map(String::clone);
            let partitions = Vec::from_iter(partitions.iter().map(u32::to_string)).join(", ");
            let reason = format!("{why} (partition {partitions})");
            JournalEntry { time: 0, what: "moved".into(), pipeline, operator, from, to, reason }
        };
        moves.into_iter().map(entry).collect()
    }

    fn explain(&self, hosts: &[String]) -> String {
        let changed = self.names.iter().filter(|it| hosts.contains(it) != self.hosts.contains(it));
        let explain = |name: &String| {
            let standing = self.others.get(name).map(|(it, _)| it.standing());
            let news = match standing.or((*name == self.name).then(|| self.standing())) {
                _ if hosts.contains(name) => "takes work",
                Some(Standing::Drained) => "is drained",
                Some(Standing::Stopping) => "is stopping",
                _ => "is absent",
            };
            format!("{name} {news}")
        };
        Vec::from_iter(changed.map(explain)).join(", ")
    }

    /// Whether a pipeline runs as it was assigned at this revision, or why it cannot. `None` until that is known.
    pub fn outcome(&self, pipeline: &str, revision: u64) -> Option<Result<(), String>> {
        let has_applied = |it: &Presence| it.standing() == Standing::Joining || it.applied >= revision;
        if self.applied < Some(revision) || !self.others().all(has_applied) {
            return None;
        }
        let mut is_ready = true;
        for version in self.assignments.get(pipeline).into_iter().flatten() {
            for partition in 0..version.partitions {
                let copies = self.all_shares().filter(|it| is_of(it, pipeline, version));
                let copies =
                    Vec::from_iter(copies.filter(|it| it.partitions.contains(&partition)).map(readiness));
                if !copies.iter().any(|it| it.has_been_ready) {
                    is_ready = false;
                    if let Some(failed) = copies.into_iter().find(|it| !it.failure.is_empty()) {
                        return Some(Err(failed.failure));
                    }
                }
            }
        }
        is_ready.then_some(Ok(()))
    }
}

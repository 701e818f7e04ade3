//! Three members that hear one another late, and that die, freeze and drain at random.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use garoa_proto::{Address, Presence, Readiness, Share, Version};

use crate::{Member, Time};

const NAMES: [&str; 3] = ["a", "b", "c"];
const STEP: Duration = Duration::from_millis(250);

struct Cloud {
    random: fastrand::Rng,
    now: Time,
    members: [Option<Member>; 3],
    frozen: Option<usize>,
    /// The store's sequence, and the latest term and assignment in it.
    sequence: u64,
    term: u64,
    versions: Vec<Version>,
}

fn member(name: &str) -> Option<Member> {
    Some(Member::new(name, Address::default(), NAMES.map(String::from).into()))
}

fn versions(release: u32) -> Vec<Version> {
    let version = |(operator, version, partitions): (&str, u32, u32)| Version {
        operator: operator.into(),
        version,
        release: version,
        partitions,
        ..Version::default()
    };
    [("source", 1, 1), ("tally", 1, 4), ("rule", release, 3), ("sink", 1, 1)].map(version).into()
}

fn has_caught_up(share: &&Share) -> bool {
    share.readiness.as_ref().is_some_and(|it| it.has_caught_up)
}

impl Cloud {
    fn new(seed: u64) -> Cloud {
        let (random, members, versions) = (fastrand::Rng::with_seed(seed), NAMES.map(member), versions(1));
        let mut cloud =
            Cloud { random, now: Time::ZERO, members, frozen: None, sequence: 0, term: 0, versions };
        cloud.settle();
        cloud
    }

    fn awake(&mut self) -> impl Iterator<Item = &mut Member> {
        let frozen = self.frozen;
        self.members.iter_mut().enumerate().filter(move |(it, _)| Some(*it) != frozen).flat_map(|(_, it)| it)
    }

    fn step(&mut self) {
        self.now += STEP;
        let presences = Vec::from_iter(self.awake().map(|it| it.presence()));
        let (now, random) = (self.now, std::cell::RefCell::new(self.random.fork()));
        let (mut sequence, mut term, versions) = (self.sequence, self.term, self.versions.clone());
        let chance = |share: f64| random.borrow_mut().f64() < share;
        for member in self.awake() {
            let own = member.name().to_owned();
            for presence in presences.iter().filter(|it| it.name != own && chance(0.8)) {
                member.hear(now, presence.clone());
            }
            if let Some(revision) = member.unread().filter(|_| chance(0.7)) {
                member.assign(revision, [("p".to_owned(), versions.clone())].into());
            }
            if member.should_begin_term() {
                sequence += 1;
                term = sequence;
                member.begin_term(term);
                member.has_epoch = true;
            } else if member.term().is_some_and(|own| own != term) && chance(0.25) {
                member.end_term();
            }
            member.report(|share| {
                let has_caught_up = has_caught_up(&share) || chance(0.3);
                Readiness { has_been_ready: has_caught_up, has_caught_up, ..Readiness::default() }
            });
            member.step(now);
        }
        (self.sequence, self.term) = (sequence, term);
    }

    /// How many copies of each partition are level with its log.
    fn copies(&self) -> BTreeMap<(String, u32, u32), usize> {
        let all = self
            .versions
            .iter()
            .flat_map(|it| (0..it.partitions).map(|index| (it.operator.clone(), it.version, index)));
        let mut copies = BTreeMap::from_iter(all.map(|it| (it, 0)));
        for share in self.members.iter().flatten().flat_map(Member::shares).filter(has_caught_up) {
            for index in &share.partitions {
                *copies.entry((share.operator.clone(), share.version, *index)).or_insert(100) += 1;
            }
        }
        copies
    }

    fn is_settled(&self) -> bool {
        let terms = Vec::from_iter(self.members.iter().flatten().filter_map(Member::term));
        let is_at_rest = self
            .members
            .iter()
            .flatten()
            .flat_map(Member::shares)
            .all(|it| !it.is_leaving && has_caught_up(&it));
        self.copies().values().all(|it| *it == 1) && terms == [self.term] && is_at_rest
    }

    fn settle(&mut self) {
        (0..200).for_each(|_| self.step());
        assert!(self.is_settled(), "{:?}", self.copies());
    }

    fn upgrade(&mut self, release: u32) -> u64 {
        (self.versions, self.sequence) = (versions(release), self.sequence + 1);
        let revision = self.sequence;
        self.awake().for_each(|it| it.announce(revision));
        revision
    }
}

#[test]
fn after_any_faults_each_partition_runs_once_and_there_is_one_manager() {
    for seed in 0..25 {
        println!("seed {seed}");
        let mut cloud = Cloud::new(seed);
        for release in 2..30 {
            let which = cloud.random.usize(..3);
            match (cloud.random.u8(..6), &mut cloud.members[which]) {
                (0, member) => *member = None,
                (1, it) => *it = member(NAMES[which]),
                (2, Some(member)) => member.is_drained ^= true,
                (3, _) => cloud.frozen = Some(which).filter(|_| cloud.frozen.is_none()),
                _ => drop(cloud.upgrade(release)),
            }
            (0..cloud.random.u8(..20)).for_each(|_| cloud.step());
        }
        // One may stay dead.
        let spared = cloud.random.usize(..4);
        for index in (0..3).filter(|it| *it != spared) {
            cloud.members[index] = cloud.members[index].take().or(member(NAMES[index]));
        }
        cloud.frozen = None;
        cloud.settle();
    }
}

#[test]
fn no_partition_pauses_for_a_drain_and_each_operator_is_spread() {
    for seed in 0..25 {
        let mut cloud = Cloud::new(seed);
        for _ in 0..6 {
            let which = cloud.random.usize(..3);
            cloud.members[which].iter_mut().for_each(|it| it.is_drained ^= true);
            for _ in 0..80 {
                cloud.step();
                assert!(cloud.copies().values().all(|it| *it > 0), "seed {seed}: {:?}", cloud.copies());
            }
            let all = Vec::from_iter(cloud.members.iter().flatten());
            let serving = BTreeSet::from_iter(all.iter().filter(|it| !it.is_drained).map(|it| it.name()));
            let running =
                all.iter().filter(|it| it.shares().any(|it| it.operator == "tally")).map(|it| it.name());
            let expected = if serving.is_empty() { NAMES.into() } else { serving };
            assert_eq!(BTreeSet::from_iter(running), expected, "seed {seed}");
        }
    }
}

#[test]
fn an_assignment_is_in_force_only_when_all_its_partitions_are_ready_and_the_old_ones_have_stopped() {
    for seed in 0..25 {
        let mut cloud = Cloud::new(seed);
        let revision = cloud.upgrade(2);
        while cloud.members[0].as_ref().and_then(|it| it.outcome("p", revision)) != Some(Ok(())) {
            cloud.step();
            assert!(cloud.now < STEP * 400, "seed {seed}");
        }
        assert!(cloud.copies().values().all(|it| *it == 1), "seed {seed}: {:?}", cloud.copies());
    }
}

#[test]
fn members_run_nothing_while_one_of_another_version_does_or_before_an_epoch() {
    let mut cloud = Cloud::new(0);
    let stranger = Presence { format: 1, ..cloud.members[2].take().unwrap().presence() };
    assert!(!stranger.shares.is_empty());
    cloud.members = [member(NAMES[0]), member(NAMES[1]), None];
    for _ in 0..40 {
        let now = cloud.now;
        cloud.awake().for_each(|it| it.hear(now, stranger.clone()));
        cloud.step();
        assert!(cloud.awake().all(|it| it.shares().count() == 0 && it.term().is_none()));
    }
    while cloud.copies().is_empty() {
        cloud.step();
        assert!(cloud.awake().all(|it| it.has_epoch || it.shares().count() == 0));
        assert!(cloud.now < STEP * 400);
    }
}

#[test]
fn a_member_that_is_alone_runs_nothing() {
    let mut cloud = Cloud::new(0);
    cloud.members[1..].fill_with(|| None);
    (0..13).for_each(|_| cloud.step());
    assert!(cloud.awake().all(|it| it.shares().count() == 0 && it.term().is_none() && !it.takes_work()));
}

//! When a release is over, by the [frontiers](garoa_proto::Frontier) of the versions that run it.
//!
//! Markers carry that news through a node, and the manager only listens. But it also says it itself, as a floor, where no
//! marker can: to an inlet, which cannot know what other nodes still have, and to a log whose producers have passed a
//! release while its reader still waits, since an older store has taken the marker.

use std::collections::{BTreeMap, BTreeSet};

use garoa_plan::{Layer, Operator, Release, ReleaseNo, processes, versions};
use garoa_proto::{Deployed, Frontier, Origin, WHOLE_NODE};

use crate::{Controller, Lineage, Task};

#[derive(Default)]
pub(crate) struct Drain {
    heard: BTreeMap<Lineage, Heard>,
    /// Their processes stop, and their logs stay until the release retires. After a restart they run once more, and what
    /// they send again is dropped as copies.
    spent: BTreeSet<Lineage>,
}

#[derive(Default)]
struct Heard {
    /// A process that restarts reads its log again, but what it had delivered stays delivered.
    frontier: Frontier,
    /// The oldest release in its latest answer.
    latest: ReleaseNo,
    /// It has waited a while for a release, in vain.
    is_stuck: bool,
}

impl Drain {
    pub fn note(&mut self, operator: &Operator, asked: ReleaseNo, frontier: Frontier) {
        let heard = self.heard.entry(operator.into()).or_default();
        let (latest, oldest) = (frontier.oldest, frontier.oldest.max(heard.frontier.oldest));
        *heard = Heard { frontier: Frontier { oldest, ..frontier }, latest, is_stuck: oldest <= asked };
    }

    pub fn is_spent(&self, operator: &Operator) -> bool {
        self.spent.contains(&operator.into())
    }

    pub fn outlets_past(&self, oldest: ReleaseNo, live: &[&Release], layer: Layer) -> BTreeMap<String, u32> {
        let outlets = live.iter().flat_map(|it| it.on(layer)).filter(|it| it.outlet().is_some());
        outlets.map(|it| (it.id(), self.frontier(it).oldest.0)).filter(|(_, own)| *own > oldest.0).collect()
    }

    fn frontier(&self, operator: &Operator) -> &Frontier {
        static UNHEARD: Frontier = Frontier::UNKNOWN;
        self.heard.get(&operator.into()).map_or(&UNHEARD, |it| &it.frontier)
    }

    fn floor(&self, log: &Operator, origins: Vec<Origin>, release: ReleaseNo) -> Task {
        Task::Floor { log: log.into(), origins, release, generation: self.frontier(log).generation }
    }

    /// Floors for the markers that a reader lacks, though all of its producers have delivered theirs.
    fn lost_markers(&self, reader: &Operator, open: &[&Release]) -> Vec<Task> {
        let heard = self.heard.get(&reader.into()).filter(|it| it.is_stuck && !reader.is_origin());
        let floor = |origin: &Origin| {
            let is_delivered = |release: &&&Release| {
                let mut producers =
                    producers(release, reader).filter(|it| it.origins.contains(origin.root()));
                producers.all(|it| self.frontier(it).of(origin) > release.number)
            };
            let floor = open.iter().take_while(is_delivered).last()?.number + 1;
            (floor > self.frontier(reader).of(origin))
                .then(|| self.floor(reader, vec![origin.clone()], floor))
        };
        let reaches = |origin: &&Origin| {
            open.iter().filter_map(|it| it.heir(reader)).any(|it| it.origins.contains(origin.root()))
        };
        heard
            .into_iter()
            .flat_map(|it| it.frontier.origins.keys())
            .filter(reaches)
            .filter_map(floor)
            .collect()
    }

    /// A producer that rereads its log would fill the log of a version that no longer runs, and then stand still.
    fn may_get_copies(&self, reader: &Operator, releases: &[&Release]) -> bool {
        let is_behind = |producer: &Operator, release: ReleaseNo| {
            self.heard.get(&producer.into()).is_none_or(|it| it.latest <= release)
        };
        releases.iter().any(|release| producers(release, reader).any(|it| is_behind(it, release.number)))
    }
}

fn producers<'a>(release: &'a Release, reader: &Operator) -> impl Iterator<Item = &'a Operator> {
    release.heir(reader).into_iter().flat_map(|own| &own.from).filter_map(|name| release.operator(name))
}

impl Controller {
    /// The origins that a [`Task::Watch`] asks about.
    pub fn watched_origins(&self) -> BTreeSet<Origin> {
        let local = self.live().into_iter().flat_map(|it| it.on(self.layer)).filter(|it| it.is_origin());
        let held = self.drain.heard.values().flat_map(|it| &it.frontier.held);
        local.map(|it| it.origin().to_owned()).chain(held.cloned()).collect()
    }

    /// True once the oldest of several releases has drained.
    pub(crate) fn follow_drain(&mut self, committed: &[&Release]) -> bool {
        let Some((newest, earlier)) = committed.split_last() else { return false };
        let operators = processes(versions(committed.iter().copied(), self.layer), ReleaseNo::MAX);
        let live = BTreeSet::from_iter(operators.iter().map(|it| Lineage::from(*it)));
        self.drain.heard.retain(|lineage, _| live.contains(lineage));
        let is_slow = self.drain.heard.values().any(|it| it.is_stuck);
        self.drain.spent.clear();
        let said = self.said_by_cloud().cloned();

        let mut has_drained = !earlier.is_empty();
        for operator in operators {
            self.tell_floors(operator, committed, said.as_ref());
            let reached = self.drain.frontier(operator).oldest;
            let open = earlier.iter().filter(|it| it.number >= reached && it.heir(operator).is_some());
            let mut open = Vec::from_iter(open.copied());
            // Also for what an outlet is known to have delivered, since the dead letters wait for its marker.
            self.agenda.want_all(self.drain.lost_markers(operator, &open));
            let delivered = self.known_delivered(operator, said.as_ref());
            open.retain(|it| it.number >= delivered);
            has_drained &= open.first().is_none_or(|it| it.number > earlier[0].number);

            let has_ended = open.is_empty() && operator.rule().is_some() && newest.heir(operator).is_none();
            if is_slow && has_ended && !self.drain.may_get_copies(operator, earlier) {
                self.drain.spent.insert(operator.into());
            } else if let Some(release) = open.first().or(Some(newest).filter(|_| is_slow)) {
                self.agenda.want(Task::Watch(operator.into(), release.number));
            }
        }
        if earlier.is_empty() {
            self.drain.heard.values_mut().for_each(|it| it.is_stuck = false);
        }
        has_drained
    }

    fn tell_floors(&mut self, operator: &Operator, committed: &[&Release], said: Option<&Deployed>) {
        let resumed_in = self.course.resumed_in;
        if operator.lineage_since < resumed_in {
            let (log, origins) = (operator.into(), vec![WHOLE_NODE.into()]);
            self.agenda.want(Task::Floor { log, origins, release: resumed_in, generation: 0 });
        }
        let outlet = committed.iter().find_map(|it| it.outlet_of(it.heir(operator)?));
        let link = operator.inlet().filter(|link| !link.is_broadcast());
        let delivered = said.zip(link).and_then(|(said, link)| said.delivered_by(link.from));
        if let Some((all, outlet)) = delivered.zip(outlet) {
            self.agenda.want(self.drain.floor(operator, Vec::new(), all.floor(&outlet.id())));
        }
    }

    /// An inlet goes once the cloud knows that all have delivered to it. An outlet that has restarted since would wait for
    /// ever for its copies to be acknowledged, so the cloud's word counts as its own.
    fn known_delivered(&self, outlet: &Operator, said: Option<&Deployed>) -> ReleaseNo {
        let said =
            said.filter(|it| outlet.outlet().is_some() && !it.written_off.contains(&self.node.to_string()));
        said.and_then(|it| it.delivered_by(self.layer)).map_or(ReleaseNo::NONE, |all| all.floor(&outlet.id()))
    }
}

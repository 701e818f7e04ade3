//! Performs a controller's tasks on the logs and the store in memory.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use garoa_plan::{
    CLOUD, MAX_LIVE, Numbers, Operator, PipelineText, Release, ReleaseNo, Routes, are_forked, lineages,
    subject,
};
use garoa_proto::{Floor, Frontier, Origin, Switch, Target, record};
use garoa_upgrade::{CallId, Input, Lineage, Outcome, Releases, Task, Version};

use super::managers::Change;
use super::processes::broadcast_of;
use super::{Fault, Log, World, backlog_of, log_of};
use crate::{Content, Epoch, History, Saved};

/// `None` while it is under way.
type Attempt = Option<Result<Outcome, String>>;

fn found(release: Option<Release>) -> Attempt {
    Some(Ok(release.map(Box::new).map_or(Outcome::Nothing, Outcome::Release)))
}

fn done_if(is_done: bool, cause: &str) -> Attempt {
    Some(is_done.then_some(Outcome::Nothing).ok_or_else(|| cause.to_owned()))
}

impl World {
    /// One that fails may have taken effect all the same.
    pub(super) fn attempt(&mut self, name: &str, task: &Task, releases: &Releases) -> Attempt {
        let fails = !matches!(task, Task::Plan(_)) && self.is_unlucky() && self.rng.u8(..3) == 0;
        if fails && self.rng.bool() {
            return done_if(false, "it is unlucky");
        }
        let result = self.perform_task(name, task, releases)?;
        if fails { done_if(false, "its answer is lost") } else { Some(result) }
    }

    fn perform_task(&mut self, name: &str, task: &Task, releases: &Releases) -> Attempt {
        let version = |version: &Version| releases.version(version).unwrap();
        let lineage = |lineage: &Lineage| releases.lineage(lineage).unwrap();
        let live = |rollout: garoa_plan::Rollout| {
            Vec::from_iter(releases.range(rollout.live()).into_iter().cloned())
        };
        if matches!(task, Task::Recover { node, .. } | Task::Salvage { node, .. } if !self.are_linked(name, node.as_str()))
        {
            return done_if(false, "it is out of reach");
        }
        let node = self.nodes.get_mut(name).unwrap();
        match task.clone() {
            Task::Store(rollout) => node.store.records.rollout = rollout,
            Task::StoreHolder(holder, _) => {
                let record = node.manager.controller.fleet().holder(&holder).cloned().unwrap();
                node.store.records.holders.insert(holder, record);
            }

            Task::Load(number) => return found(node.store.releases.get(&number).cloned()),
            Task::Plan(call) => return self.plan(call),
            Task::Fetch { release, is_joining, .. } => return self.fetch(name, release, is_joining),
            Task::Recover { node, release } => {
                self.recoveries += 1;
                let lost = self.signed(node.as_str(), release);
                self.node(name).store.releases.extend(lost.clone().map(|it| (release, it)));
                return found(lost);
            }
            Task::Salvage { node, release } => {
                self.has_salvaged = true;
                let lost = Vec::from_iter(
                    (ReleaseNo::FIRST..=release)
                        .each()
                        .rev()
                        .map_while(|number| self.signed(node.as_str(), number)),
                );
                let store = &mut self.node(name).store;
                let is_lost = |it: &Release| {
                    store.releases.get(&it.number).is_none_or(|own| are_forked(own.digest, it.digest))
                };
                store.forked.extend(Vec::from_iter(lost.into_iter().take_while(is_lost)));
            }
            Task::Discard(number) => drop(node.store.releases.remove(&number)),
            Task::Survey => return self.survey(name),
            Task::Prune { floor, named, now } => {
                let stored = Vec::from_iter(node.store.releases.values().cloned());
                let needed = garoa_plan::needed(&stored, node.layer, floor, &named);
                node.store.releases.retain(|number, _| needed.contains(number));
                node.store.records.pruning = Some(now);
                self.pruned += (stored.len() - needed.len().min(stored.len())) as u32;
            }

            Task::Mend(_) if self.fault == Some(Fault::StreamsAreNotMended) => {}
            Task::Mend(rollout) | Task::Prepare(rollout) => self.arrange(name, &live(rollout)),
            Task::CloseInlet(inlet) => {
                node.routes.insert(format!("{}.*", log_of(name, version(&inlet), 0)), "closed".into());
                return done_if(self.is_flushed(name, version(&inlet)), "it has more");
            }
            Task::Divert(oldest) => {
                let former =
                    releases.get(oldest).unwrap().former_logs(node.layer, node.store.releases.values());
                let divert = |logs| (subject::on_node(name.into(), &format!("{logs}.0.*")), backlog_of(name));
                node.routes.extend(former.into_iter().map(divert));
            }
            Task::Flush { .. } => {
                let live = live(node.rollout());
                let mut own = lineages(&live).into_iter().filter(|it| it.layer == self.nodes[name].layer);
                let is_spent = |it: &Operator| self.nodes[name].manager.controller.is_spent(it);
                let is_flushed = own.all(|it| is_spent(it) || self.is_flushed(name, it));
                return (is_flushed || self.rng.u8(..50) == 0).then(|| done_if(is_flushed, "it has more"))?;
            }
            Task::Close(_) => node.store.is_closed = true,
            Task::Clear => {
                node.routes.clear();
                self.logs.retain(|log, _| !log.starts_with(&subject::on_node(name.into(), "garoa.p.op.")));
            }
            Task::Delete { old, kept } => {
                self.delete(name, releases.get(old).unwrap(), releases.get(kept).unwrap())
            }
            Task::DeleteBroadcasts(rollout) => {
                let kept = BTreeSet::from_iter(
                    live(rollout).iter().flat_map(|it| &it.operators).map(|it| broadcast_of(name, it)),
                );
                let own = subject::on_node(name.into(), "garoa.p.broadcast.");
                self.logs.retain(|log, _| !log.starts_with(&own) || kept.contains(log));
            }
            Task::Erase => {
                (node.store.releases, node.store.records.holders, node.routes) = Default::default();
                self.logs.retain(|log, _| !log.starts_with(&subject::on_node(name.into(), "garoa.")));
            }

            Task::Assign(versions) => {
                if versions.iter().any(|it| !self.logs.contains_key(&log_of(name, version(it), 0))) {
                    return (!self.nodes[name].manager.is_preparing())
                        .then(|| done_if(false, "it has no log"))?;
                }
                self.apply(name, &Vec::from_iter(versions.iter().map(version).cloned()))
            }
            // These only make it smoother, and the promises must not rest on them.
            Task::Open(_) | Task::HearBroadcasts(_) | Task::CatchUp { .. } => {}
            Task::Watch(watched, release) => return self.watch(name, version(&watched), release),

            Task::Switch(origin, release) => {
                let (log, switch) =
                    (log_of(name, lineage(&origin), 0), record::Body::Switch(Switch { release: release.0 }));
                return match lineage(&origin).inlet() {
                    Some(_) => done_if(self.append_even_if_full(&log, switch), "it is gone"),
                    None => done_if(self.append(&log, Content::Record(switch)), "it is full"),
                };
            }
            Task::Floor { origins, .. }
                if !origins.is_empty() && self.fault == Some(Fault::LostMarkersStayLost) => {}
            Task::Floor { log, origins, release, .. } => {
                let (operator, floor) = (
                    lineage(&log),
                    record::Body::Floor(Floor {
                        release: release.0,
                        origins: origins.iter().map(Origin::to_string).collect(),
                    }),
                );
                let mut logs = (0..operator.partitions).map(|index| log_of(name, operator, index));
                return done_if(
                    logs.all(|log| self.append(&log, Content::Record(floor.clone()))),
                    "it is full",
                );
            }
            Task::Point(outlet, node) => {
                let target = record::Body::Target(Target { node: node.take() });
                return done_if(
                    self.append_even_if_full(&log_of(name, lineage(&outlet), 0), target),
                    "it is gone",
                );
            }
        }
        done_if(true, "")
    }

    fn plan(&mut self, call: Option<CallId>) -> Attempt {
        let cloud = self.cloud();
        let beside = cloud.manager.controller.to_run_beside();
        let plan = match call.map(|call| self.changes.get(&call)) {
            // It has been refused meanwhile.
            Some(None) => return found(None),
            Some(Some(Change::To(text, terms))) => garoa_plan::plan(
                &PipelineText { text: text.clone(), ..PipelineText::default() },
                beside,
                terms.clone(),
            ),
            Some(Some(Change::Back)) => {
                let Some(earlier) = cloud.store.releases.get(&(cloud.release().number - 1)) else {
                    return found(None);
                };
                let is_crowded = beside.len() == MAX_LIVE as usize;
                let plan = match self.fault {
                    Some(Fault::RollbacksHaveNoRoom) => {
                        garoa_plan::plan(earlier.text(), beside, Default::default())
                    }
                    _ => garoa_plan::plan_rollback(earlier, beside, Default::default()),
                };
                self.has_had_no_way_back |=
                    is_crowded && plan.as_ref().is_err_and(|it| it.to_string().contains("releases are live"));
                plan
            }
            None => {
                garoa_plan::plan(cloud.release().text(), [cloud.release()], cloud.release().terms.clone())
            }
        };
        self.refusal = plan.as_ref().err().map(ToString::to_string);
        let release = plan.ok().filter(|it| !it.unchanged || call.is_none()).map(|it| it.release);
        release.iter().for_each(|it| narrate!("release {} {:?}\n{}", it.number, it.terms, it.text().text));
        self.planned.extend(release.clone());
        self.node(CLOUD).store.releases.extend(release.clone().map(|it| (it.number, it)));
        found(release)
    }

    /// A release that a node has, as the cloud made it.
    fn signed(&self, node: &str, number: ReleaseNo) -> Option<Release> {
        let own = self.nodes[node].store.releases.get(&number)?;
        self.planned.iter().rfind(|it| it.digest == own.digest).cloned()
    }

    fn fetch(&mut self, name: &str, number: ReleaseNo, is_joining: bool) -> Attempt {
        if !self.nodes[name].manager.has_session() {
            return done_if(false, "it has no session");
        }
        if is_joining {
            let call = CallId(
                self.nodes.keys().position(|it| it == name).unwrap() as u64 + (u64::from(number.0) << 8),
            );
            if self.joins.insert(call, self.joins.get(&call).cloned().flatten()).is_none()
                || self.rng.u8(..20) == 0
            {
                self.tell_manager(CLOUD, Input::Join(call, name.into(), number));
            }
            self.joins[&call].as_ref()?;
            if let Some(Err(refusal)) = self.joins.remove(&call).flatten() {
                return done_if(false, &refusal);
            }
        }
        let committed =
            self.cloud().store.releases.get(&number).filter(|_| number <= self.cloud().release().number);
        let Some(release) = committed.cloned() else { return done_if(false, "there is no such release") };
        let store = &mut self.node(name).store;
        let release = release.for_node(store.records.rollout.map_or(number, |it| it.first), 0);
        let namesake = store.releases.insert(number, release.clone());
        let previous = store.releases.get(&(number - 1)).filter(|_| !is_joining).cloned();
        if let Some((old, kept)) = namesake.filter(|it| are_forked(it.digest, release.digest)).zip(previous) {
            self.delete(name, &old, &kept);
        }
        found(Some(release))
    }

    fn survey(&self, name: &str) -> Attempt {
        if name == CLOUD
            && self.nodes.keys().flat_map(|node| self.late_backlog(node)).any(|it| !it.items.is_empty())
        {
            return done_if(false, "there is a backlog");
        }
        let (node, mut oldest, mut named) = (&self.nodes[name], ReleaseNo::MAX, BTreeSet::new());
        for operator in node.manager.controller.live().into_iter().flat_map(|it| it.on(node.layer)) {
            for index in 0..operator.partitions {
                let stored =
                    self.logs.get(&log_of(name, operator, index)).and_then(|it| it.checkpoint.as_ref());
                let needs = stored.map(|it| Saved::read(&it.bytes).unwrap().needs());
                let (own, releases) = needs.unwrap_or((operator.lineage_since, Vec::new()));
                oldest = oldest.min(own);
                named.extend(releases);
            }
        }
        Some(Ok(Outcome::Needs(oldest, named)))
    }

    /// Makes the logs and the routes what these releases need.
    fn arrange(&mut self, name: &str, live: &[Release]) {
        let (layer, mut wanted) = (self.nodes[name].layer, BTreeSet::new());
        let backlog = backlog_of(name);
        let is_first = !self.logs.contains_key(&backlog);
        self.node(name).store.is_closed = false;
        self.node(name).routes.retain(|_, log| *log == backlog);
        let former = live.iter().take(1).flat_map(|it| it.former_logs(layer, []));
        if is_first {
            self.node(name).routes.extend(
                former.map(|it| (subject::on_node(name.into(), &format!("{it}.0.*")), backlog.clone())),
            );
        }
        self.logs.entry(backlog).or_default();
        for operator in lineages(live).into_iter().filter(|it| it.layer == layer) {
            for index in 0..operator.partitions {
                let log = log_of(name, operator, index);
                let subjects = Routes::new(name.into(), live, operator, index).subjects();
                let routes = &mut self.node(name).routes;
                routes.remove(&format!("{log}.*"));
                routes.extend(subjects.into_iter().map(|subject| (subject, log.clone())));
                let mut history = History { stream: self.rng.i64(..), epochs: Vec::new() };
                if !is_first {
                    history.begin(
                        RangeInclusive::new(1, 0),
                        Epoch::default(),
                        self.wall_time(),
                        self.rng.u32(..),
                    );
                }
                let new = Log { history, room: self.room, release: operator.lineage_since, ..Log::default() };
                self.logs.entry(log.clone()).or_insert(new);
                wanted.insert(log);
            }
            if operator.outlet().is_some_and(|link| link.is_broadcast()) {
                self.logs.entry(broadcast_of(name, operator)).or_default();
            }
        }
        // A node below gets the release of any other log again, and others may have delivered to that.
        let own = subject::on_node(name.into(), "garoa.p.op.");
        self.logs.retain(|log, _| !log.starts_with(&own) || wanted.contains(log) || name != CLOUD);
    }

    fn delete(&mut self, name: &str, old: &Release, kept: &Release) {
        for operator in old.on(self.nodes[name].layer).filter(|it| kept.heir(it).is_none()) {
            for log in (0..operator.partitions).map(|index| log_of(name, operator, index)) {
                self.logs.remove(&log);
                self.node(name).routes.retain(|_, own| *own != log);
            }
        }
    }

    /// Believes any one copy of each partition.
    fn watch(&mut self, name: &str, operator: &Operator, release: ReleaseNo) -> Attempt {
        let (is_patient, pick) = (self.rng.u8(..24) > 0, self.rng.usize(..));
        let origins =
            if is_patient { BTreeSet::new() } else { self.nodes[name].manager.controller.watched_origins() };
        let answers = (0..operator.partitions).map(|index| {
            let copies = Vec::from_iter(self.copies(name, operator, index));
            Some(copies.get(pick.checked_rem(copies.len())?)?.partition.frontier(&origins))
        });
        match Option::<Vec<_>>::from_iter(answers).and_then(|all| all.into_iter().reduce(Frontier::meet)) {
            Some(frontier) if is_patient && frontier.oldest <= release => None,
            frontier => Some(frontier.map(Outcome::Frontier).ok_or_else(|| "it does not answer".into())),
        }
    }

    fn is_flushed(&self, name: &str, operator: &Operator) -> bool {
        (0..operator.partitions).all(|index| {
            let end = self.logs.get(&log_of(name, operator, index)).map(|it| it.last);
            self.copies(name, operator, index)
                .any(|it| Some(it.partition.position()) == end && it.partition.is_flushed())
        })
    }

    fn copies(&self, name: &str, operator: &Operator, index: u32) -> impl Iterator<Item = &super::Process> {
        self.processes.iter().filter(move |it| {
            (it.index == index && it.operator.version == operator.version)
                && (it.operator.name == operator.name && it.node == name)
                && self.are_linked(name, &it.runs_on)
        })
    }
}

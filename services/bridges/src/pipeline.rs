//! Keeps one pipeline's bridges as its releases want them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use garoa_event::Field;
use garoa_nats::{Bus, Log};
use garoa_plan::{Bridge, Kind, Layer, Numbers, Operator, Phase, Release, ReleaseNo, Rollout, topic};

use crate::job::{Job, Jobs, Running, Spec};

pub struct Pipeline {
    bus: Bus,
    name: String,
    deployment: u64,
    /// The last release that has been read.
    read: ReleaseNo,
    /// Each source and sink that this node has had, by name.
    ends: BTreeMap<String, End>,
    running: Vec<Running>,
}

/// A source or a sink, as the last release that had it.
struct End {
    release: ReleaseNo,
    operator: Operator,
    /// For a sink: the fields of all that it stores.
    columns: Vec<Field>,
    letters: Log,
}

impl Pipeline {
    pub fn new(bus: &Bus, name: &str) -> Pipeline {
        let (bus, name) = (bus.clone(), name.to_owned());
        Pipeline {
            bus,
            name,
            deployment: 0,
            read: ReleaseNo::NONE,
            ends: BTreeMap::new(),
            running: Vec::new(),
        }
    }

    pub fn jobs(&self) -> Jobs {
        self.running.iter().map(|it| it.job.clone()).collect()
    }

    /// False once the pipeline is no more.
    pub async fn update(&mut self) -> Result<bool> {
        let rollout = self.bus.records(&self.name).rollout().await?.filter(|it| !it.live().is_empty());
        if rollout.is_none_or(|it| it.deployment != self.deployment) {
            self.converge(Vec::new()).await;
            (self.read, self.ends) = (ReleaseNo::NONE, BTreeMap::new());
        }
        let Some(rollout) = rollout else { return Ok(false) };
        self.deployment = rollout.deployment;

        // Before the first commit there is nothing to disturb, and so sources have subscribed when `deploy` returns.
        let newest = rollout.committed().unwrap_or(rollout.release);
        for number in (rollout.first.max(self.read + 1)..=newest).each() {
            let Some(release) = self.bus.records(&self.name).release(number).await? else {
                ensure!(number < rollout.oldest, "release {number} is not stored");
                continue;
            };
            if let Some(letters) = self.letters(&release).await? {
                self.learn(&release, letters);
            } else if rollout.committed().is_none() {
                return Ok(true);
            }
            self.read = number;
        }
        self.converge(self.wanted(rollout)).await;
        Ok(true)
    }

    /// What takes this node's dead letters, and so tells its layer. `None` if the release leaves the node out.
    async fn letters<'a>(&self, release: &'a Release) -> Result<Option<&'a Operator>> {
        for operator in &release.operators {
            let is_own = match operator.layer {
                _ if !operator.takes_letters() || operator.inlet().is_some() => false,
                Layer::Cloud => self.bus.node().is_cloud(),
                _ => Log::new(&self.bus, &self.name, operator, 0).exists().await?,
            };
            if is_own {
                return Ok(Some(operator));
            }
        }
        Ok(None)
    }

    fn learn(&mut self, release: &Release, letters: &Operator) {
        for operator in release.on(letters.layer).filter(|it| matches!(it.kind(), Kind::Source | Kind::Sink))
        {
            let letters = Log::new(&self.bus, &self.name, letters, 0);
            let inputs = operator.from.iter().filter_map(|name| release.operator(name));
            let columns = inputs.flat_map(|input| input.output.fields()).cloned().collect();
            let end = End { release: release.number, operator: operator.clone(), columns, letters };
            self.ends.insert(operator.name.clone(), end);
        }
    }

    /// A source closes as soon as it is removed, but a sink still delivers what it has stored.
    fn wanted(&self, rollout: Rollout) -> Vec<Job> {
        let mut jobs = Vec::new();
        for End { release, operator, columns, letters } in self.ends.values() {
            let input = operator.source().map(|_| Log::new(&self.bus, &self.name, operator, 0));
            let is_wanted = match input {
                Some(_) => *release == self.read,
                None => !(rollout.is_first() && rollout.phase == Phase::Starting),
            };
            for bridge in operator.bridges.iter().filter(|_| is_wanted) {
                let fills = matches!(bridge, Bridge::Mqtt(it) if it.field.is_some() || topic::fields(&it.topic).next().is_some());
                let spec = Spec {
                    decoder: operator.decoder().filter(|_| fills),
                    columns: if let Bridge::Sql(_) = bridge { columns.clone() } else { Vec::new() },
                    pipeline: self.name.clone(),
                    deployment: self.deployment,
                    operator: operator.name.clone(),
                    layer: operator.layer,
                    is_source: input.is_some(),
                    bridge: bridge.clone(),
                    is_retired: *release < rollout.oldest,
                };
                jobs.push(Job::new(&self.bus, spec, input.clone(), letters.clone()));
            }
        }
        jobs
    }

    /// A bridge whose settings are the same is left alone.
    async fn converge(&mut self, mut wanted: Vec<Job>) {
        let is_stale = |it: &mut Running| wanted.iter().all(|job| job.spec != it.job.spec);
        let stale = Vec::from_iter(self.running.extract_if(.., is_stale));
        let mut stopping = Vec::new();
        for running in stale {
            stopping.push(running.stop(&wanted));
        }
        join_all(stopping).await;
        wanted.retain(|job| self.running.iter().all(|it| it.job.spec != job.spec));
        self.running.extend(wanted.into_iter().map(Running::start));
    }
}

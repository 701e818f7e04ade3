//! Measures the disk and the offline buffers, and carries out what [`Room`] makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use garoa_intake_service::Intake;
use garoa_nats::streams;
use garoa_placement::{Buffer, Room, Verdict};
use garoa_plan::{MIN_BUFFER, Operator, Release, Rollout, subject};
use garoa_proto::{Problem, ProblemKind};
use tokio::time::sleep;

use crate::config::Config;
use crate::orchestrator::Orchestrator;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Looks between two readings of the pipelines.
const LOOKS_FOR_A_READING: u32 = 4;
const LOG_BYTES: u64 = 64_000_000;

fn room(config: &Config, dir: &Path) -> Result<Room> {
    let disk = rustix::fs::statvfs(dir.join("store"))?;
    Ok(Room {
        disk_bytes: disk.f_blocks * disk.f_frsize,
        free_bytes: disk.f_bavail * disk.f_frsize,
        limit: config.buffer.map(|limit| limit.max(MIN_BUFFER)),
        when_full: config.when_full,
    })
}

/// What each of the node's other logs holds, and so the most that it retains.
pub fn log_bytes(config: &Config, dir: &Path) -> u64 {
    let fitting = || room(config, dir).map_or(LOG_BYTES, |room| LOG_BYTES.min(room.disk_bytes / 32));
    config.buffer.unwrap_or_else(fitting)
}

struct Keeper<'a> {
    orchestrator: &'a Orchestrator,
    intake: &'a Intake,
    /// Each pipeline's live ones.
    releases: BTreeMap<String, (Rollout, Vec<Release>)>,
    /// The logs of the buffers that take no more.
    closed: BTreeSet<String>,
}

/// Results wait for their receivers past a sink's size, until the disk is needed.
pub async fn bound_results(Orchestrator { config, dir, bus, .. }: &Orchestrator) {
    loop {
        if room(config, dir).is_ok_and(|room| !Room { limit: None, ..room }.is_ample())
            && let Err(error) = garoa_nats::give_up_results(bus).await
        {
            tracing::warn!("cannot make room among the results: {error:#}");
        }
        sleep(LOOK_EVERY * LOOKS_FOR_A_READING).await;
    }
}

/// For a device or a fog.
pub async fn keep(orchestrator: &Orchestrator, intake: &Intake) {
    let (releases, closed) = Default::default();
    let mut keeper = Keeper { orchestrator, intake, releases, closed };
    for look in (0..LOOKS_FOR_A_READING).cycle() {
        if let Err(error) = keeper.look(look == 0).await {
            tracing::warn!("cannot measure the offline buffers: {error:#}");
        }
        sleep(LOOK_EVERY).await;
    }
}

impl Keeper<'_> {
    async fn look(&mut self, is_reading: bool) -> Result<()> {
        let Orchestrator { config, dir, bus, broker, .. } = self.orchestrator;
        let room = room(config, dir)?;
        if room.is_ample() {
            self.releases.clear();
        } else if is_reading || self.releases.is_empty() {
            self.read_releases().await?;
        }
        let outlets = || {
            let all = self.releases.values().flat_map(|(_, live)| live);
            let all = all.flat_map(|release| release.on(config.layer).map(move |it| (release, it)));
            all.filter(|(_, it)| it.is_offline_buffer())
                .map(|(release, outlet)| (streams::log(&release.pipeline, outlet, 0), (release, outlet)))
        };
        let (mut measured, mut buffers) = (Vec::new(), Vec::new());
        for (name, (release, outlet)) in BTreeMap::from_iter(outlets()) {
            let Some(log) = bus.stream(&name).info().await? else { continue };
            let (takes_letters, was_closed) = (outlet.takes_letters(), self.closed.contains(&name));
            buffers.push(Buffer { bytes: log.state.bytes, takes_letters, was_closed });
            measured.push((name, &release.pipeline, outlet, log.state));
        }

        let (mut closed, mut problems) = (BTreeSet::new(), Vec::new());
        for ((name, pipeline, outlet, log), verdict) in measured.into_iter().zip(room.judge(&buffers)) {
            if let Verdict::GiveUp(bytes) = verdict {
                let entries = bytes.div_ceil((log.bytes / log.messages.max(1)).max(1)).min(log.messages);
                bus.control(pipeline).ask_to_give_up(outlet, log.first_sequence + entries - 1).await;
            }
            // Every source feeds the dead letters.
            if verdict == Verdict::Closed || (room.is_exhausted() && outlet.takes_letters()) {
                problems.push(problem(outlet).of(pipeline));
                closed.insert(name);
            }
        }

        let (mut sources, mut inlets) = (BTreeSet::new(), BTreeSet::new());
        for (_, (release, outlet)) in outlets().filter(|(name, _)| closed.contains(name)) {
            for origin in outlet.origins.iter().filter_map(|name| release.operator(name)) {
                match origin.inlet() {
                    None => drop(sources.insert((release.pipeline.clone(), origin.name.clone()))),
                    Some(link) if link.is_broadcast() => {}
                    Some(_) => drop(inlets.insert(subject::logs(&release.pipeline, origin))),
                }
            }
        }
        self.intake.refuse(sources);
        self.orchestrator.state().problems.buffers = problems;
        self.closed = closed;
        // The nodes below then keep what they have for this fog.
        let data = |logs| subject::on_node(config.name.as_str().into(), &format!("{logs}.*.data"));
        broker.close(inlets.into_iter().map(data).collect()).await
    }

    async fn read_releases(&mut self) -> Result<()> {
        let (bus, mut known) = (&self.orchestrator.bus, std::mem::take(&mut self.releases));
        for pipeline in bus.store().pipelines().await? {
            let Some(rollout) = bus.records(&pipeline).rollout().await? else { continue };
            let live = match known.remove(&pipeline).filter(|(then, _)| *then == rollout) {
                Some((_, live)) => live,
                // The manager reports one that cannot be read, and runs none of it.
                None => bus.records(&pipeline).releases(rollout.live()).await.unwrap_or_default(),
            };
            self.releases.insert(pipeline, (rollout, live));
        }
        Ok(())
    }
}

fn problem(outlet: &Operator) -> Problem {
    let cause = match outlet.takes_letters() {
        true => "its disk is full, so all senders are refused".to_owned(),
        false => format!("the offline buffer of `{}` is full, so its senders are refused", outlet.stream()),
    };
    Problem::new(ProblemKind::BufferFull, cause).about(outlet.id())
}

//! The streams that a pipeline's live releases need on one node, and their settings.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, Republish, SubjectTransform};
use garoa_intake::RETRY_WINDOW;
use garoa_partition::log_capacity;
use garoa_plan::{Bridge, Layer, MIN_BUFFER, Operator, Release, ReleaseNo, Retain, Routes, Spec, subject};

use super::{broadcast, checkpoints, log, results};
use crate::Bus;
use crate::expiry::{BRIDGES, BYTES};

/// The records that a node appends to a log under the log's own name. Markers are republished under that name, so
/// the log cannot also listen for them there.
const OWN_KINDS: [&str; 4] = ["data", "tick", "room", "forget"];

/// By name.
pub(super) type Layout = BTreeMap<String, Wanted>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Wanted {
    /// With these settings.
    Settled(Config),
    /// If it exists, with whatever settings it has: its own are not in force until their release is committed.
    Present(Config),
    /// A log that is fed by edges, which the config lacks.
    Routed(Config, Routes),
    /// It may have taken over the subjects of any inlet's log, but not these, which are the live inlets'.
    LateBacklog(Config, Vec<String>),
}

impl Wanted {
    pub fn config(&self) -> Config {
        match self {
            Wanted::Settled(config) | Wanted::Present(config) | Wanted::LateBacklog(config, _) => {
                config.clone()
            }
            Wanted::Routed(config, routes) => {
                Config { subjects: [config.subjects.clone(), routes.subjects()].concat(), ..config.clone() }
            }
        }
    }

    /// What a stream's settings must become, unless they will do.
    pub fn correction(&self, actual: &Config) -> Option<Config> {
        let (wanted, mut new) = (self.config(), actual.clone());
        match self {
            Wanted::Present(_) => {}
            Wanted::LateBacklog(_, inlets) => new.subjects.retain(|it| !inlets.contains(it)),
            Wanted::Settled(_) => new = settle(new, wanted),
            Wanted::Routed(own, routes) => {
                let will_do =
                    routes.are_met_by(&actual.subjects) && actual.subjects.starts_with(&own.subjects);
                let subjects = if will_do { new.subjects.clone() } else { wanted.subjects.clone() };
                (new.subject_transform, new.republish) =
                    (own.subject_transform.clone(), own.republish.clone());
                new = settle(new, Config { subjects, ..wanted });
            }
        }
        (new != *actual).then_some(new)
    }
}

fn settle(actual: Config, wanted: Config) -> Config {
    // Shrinking a log could drop unprocessed input, or leave no room for the marker that tells its reader to retain less.
    let max_bytes = match wanted.discard {
        _ if wanted.max_bytes <= 0 => -1,
        DiscardPolicy::New => wanted.max_bytes.max(actual.max_bytes),
        DiscardPolicy::Old => wanted.max_bytes,
    };
    let mut settled = Config { subjects: wanted.subjects, max_bytes, max_age: wanted.max_age, ..actual };
    settled.metadata.retain(|key, _| ![BRIDGES, BYTES].contains(&&**key));
    settled.metadata.extend(wanted.metadata);
    crate::expiry::take_over(&mut settled);
    settled
}

/// `live` is oldest first, and those up to `committed` are in force.
pub(super) fn of(bus: &Bus, layer: Layer, live: &[Release], committed: Option<ReleaseNo>) -> Layout {
    let (mut layout, mut inlets) = (Layout::new(), Vec::new());
    let Some(oldest @ Release { pipeline, .. }) = live.first() else { return layout };
    let mut add = |config: Config, is_in_force, wanted: &dyn Fn(Config) -> Wanted| {
        if is_in_force || !layout.contains_key(&config.name) {
            layout.insert(config.name.clone(), wanted(config));
        }
    };
    for release in live {
        let is_in_force = Some(release.number) <= committed;
        for operator in release.on(layer) {
            let mut config = log_config(bus, pipeline, operator, 0);
            if !operator.is_origin() {
                for partition in 0..operator.partitions {
                    let routed =
                        |config| Wanted::Routed(config, routes(bus, live, committed, operator, partition));
                    add(routed_config(bus, pipeline, operator, partition), false, &routed);
                }
            } else {
                if operator.is_way_up() {
                    inlets.extend(config.subjects.clone());
                } else if operator.source().is_some() && Some(release.number) == committed {
                    config.subjects.push(bus.own(&subject::intake(pipeline, &operator.name)));
                }
                add(config, is_in_force, &Wanted::Settled);
            }
            if let Some(config) =
                results_config(pipeline, operator).or(broadcast_config(bus, pipeline, operator))
            {
                add(config, is_in_force, if is_in_force { &Wanted::Settled } else { &Wanted::Present });
            }
        }
    }
    add(checkpoints_config(bus, pipeline), true, &Wanted::Present);
    // This fog may stand in for one that is gone, and get what waited for that.
    let former = oldest.former_logs(layer, []);
    if !former.is_empty() || !inlets.is_empty() {
        add(crate::late_backlog::config(bus, pipeline, &former), true, &|it| {
            Wanted::LateBacklog(it, inlets.clone())
        });
    }
    layout
}

/// A member that catches up creates streams before it updates any, and for good refuses one whose subjects another still
/// has. So a replicated log never has what a successor may need: no wildcard, and no release that could be abandoned.
fn routes(
    bus: &Bus,
    live: &[Release],
    committed: Option<ReleaseNo>,
    reader: &Operator,
    partition: u32,
) -> Routes {
    if bus.replicas() == 1 {
        return Routes::new(bus.node(), live, reader, partition);
    }
    let last = committed.max(Some(reader.lineage_since));
    let sure = &live[..live.partition_point(|release| Some(release.number) <= last)];
    Routes::new(bus.node(), sure, reader, partition).without_wildcards()
}

/// A full log refuses, so that nothing unprocessed is ever dropped. Only its reader trims it. An offline buffer never
/// refuses, since the orchestrator keeps it within bounds.
fn log_config(bus: &Bus, pipeline: &str, operator: &Operator, partition: u32) -> Config {
    let from = if operator.is_way_up() { "*".to_owned() } else { partition.to_string() };
    Config {
        name: log(pipeline, operator, partition),
        subjects: vec![bus.own(&format!("{}.{from}.*", subject::logs(pipeline, operator)))],
        max_bytes: if operator.is_offline_buffer() { -1 } else { log_capacity(operator) as i64 },
        duplicate_window: RETRY_WINDOW,
        discard: DiscardPolicy::New,
        deny_delete: true,
        ..Config::default()
    }
}

/// The transform never changes, since each replica applies it for itself, whenever it gets to a message.
fn routed_config(bus: &Bus, pipeline: &str, operator: &Operator, partition: u32) -> Config {
    let own = |kind| bus.own(&format!("{}.{partition}.{kind}", subject::logs(pipeline, operator)));
    let markers = bus.own(&subject::markers(pipeline, operator, partition));
    Config {
        subjects: OWN_KINDS.map(own).into_iter().chain([markers]).collect(),
        subject_transform: Some(SubjectTransform {
            source: bus.own(&format!("garoa.{pipeline}.op.*.*.*.*.{partition}.*")),
            destination: own("{{wildcard(5)}}"),
        }),
        republish: Some(Republish { source: own("marker"), destination: own("marker"), headers_only: false }),
        ..log_config(bus, pipeline, operator, partition)
    }
}

fn checkpoints_config(bus: &Bus, pipeline: &str) -> Config {
    Config {
        name: checkpoints(pipeline),
        subjects: vec![bus.own(&format!("garoa.{pipeline}.checkpoint.>"))],
        max_messages_per_subject: 1,
        ..Config::default()
    }
}

fn results_config(pipeline: &str, writer: &Operator) -> Option<Config> {
    let (prefix, Retain { age, bytes }) = match writer.spec {
        Spec::Sink(retain) => (subject::results(pipeline, &writer.name), retain),
        Spec::DeadLetters(retain) => (subject::dead_letters(pipeline), retain),
        _ => return None,
    };
    let kinds = Vec::from_iter(writer.bridges.iter().map(Bridge::kind)).join(",");
    let waits = [(BRIDGES.into(), kinds), (BYTES.into(), bytes.to_string())];
    Some(Config {
        name: results(pipeline, writer)?,
        metadata: waits.into_iter().filter(|_| !writer.bridges.is_empty()).collect(),
        subjects: vec![format!("{prefix}.*")],
        max_age: age,
        max_bytes: if writer.bridges.is_empty() { bytes as i64 } else { -1 },
        // Ids only chain one write to the next, so there is no need to remember them for long.
        duplicate_window: Duration::from_millis(500),
        ..Config::default()
    })
}

/// It forgets its oldest batches, so that no absent node can block it.
fn broadcast_config(bus: &Bus, pipeline: &str, outlet: &Operator) -> Option<Config> {
    let Retain { age, bytes } = outlet.outlet().filter(|link| link.is_broadcast())?.retain;
    Some(Config {
        name: broadcast(pipeline, outlet),
        subjects: vec![bus.all_records_of(&subject::broadcast(pipeline, outlet))],
        max_age: age,
        max_bytes: bytes.max(MIN_BUFFER) as i64,
        duplicate_window: age.min(RETRY_WINDOW),
        ..Config::default()
    })
}

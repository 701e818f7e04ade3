//! Restarts a broker that lives and does not work.

use std::time::Duration;

use async_nats::connection::State;
use garoa_proto::{Problem, ProblemKind};
use tokio::time::{sleep, timeout};

use crate::orchestrator::Orchestrator;
use crate::room;

const LOOK_EVERY: Duration = Duration::from_secs(3);
/// About 30 seconds. They are counted, since the clock also runs while the whole node is stopped.
const SILENT_LOOKS: u32 = 5;
/// The broker goes through all its streams to answer, so while nothing happens it is asked only at one look in so many.
const LOOKS_AT_REST: u32 = 5;

/// One that could not write, as on a full disk, refuses that stream until it is restarted.
pub async fn disk(orchestrator: &Orchestrator) {
    for look in (0..LOOKS_AT_REST).cycle() {
        sleep(LOOK_EVERY).await;
        orchestrator.stage_in_memory();
        let is_quiet = {
            let state = orchestrator.state();
            state.copies.all_rest() && state.problems.disk.is_none()
        };
        if look > 0 && is_quiet && room::free(&orchestrator.dir) >= room::AMPLE {
            continue;
        }
        let error = orchestrator.broker.health_error().await;
        let error = error.filter(|it| it.contains("write error") || it.contains("not enabled"));
        if let Some(error) = error.as_ref().filter(|_| room::free(&orchestrator.dir) >= room::AMPLE) {
            tracing::warn!("restarting the broker, which could not write: {error}");
            orchestrator.broker.restart();
        }
        orchestrator.state().problems.disk = error.map(|error| {
            let cause = format!("its broker cannot write, and goes on once 16 MiB are free: {error}");
            Problem::new(ProblemKind::DiskFull, cause)
        });
    }
}

/// A full disk can also leave it hanging. One that is still opening its store takes no connections, and is left to that.
pub async fn silence(Orchestrator { broker, bus, member, .. }: &Orchestrator) {
    let mut silent = 0;
    loop {
        sleep(LOOK_EVERY).await;
        // A member's store is also silent while the others are down.
        let is_silent = match member {
            Some(_) => !broker.answers().await,
            None => timeout(LOOK_EVERY, bus.store().revoked()).await.is_err(),
        };
        silent =
            if is_silent && bus.client().connection_state() == State::Connected { silent + 1 } else { 0 };
        if silent == SILENT_LOOKS {
            tracing::warn!("restarting the broker, which does not answer");
            broker.restart();
            silent = 0;
        }
    }
}

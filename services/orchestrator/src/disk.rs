//! A broker that could not write, as on a full disk, refuses that stream until it is restarted.

use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

use crate::orchestrator::Orchestrator;

const LOOK_EVERY: Duration = Duration::from_secs(3);
/// With less, it would only fail again.
const ROOM: u64 = 16 << 20;

/// Restarts it once there is room. `dir` is the node's.
pub async fn watch(orchestrator: &Orchestrator, dir: &Path) {
    loop {
        sleep(LOOK_EVERY).await;
        let error = orchestrator.broker.health_error().await;
        let error = error.filter(|it| it.contains("write error") || it.contains("not enabled"));
        let has_room =
            || rustix::fs::statvfs(dir.join("store")).is_ok_and(|it| it.f_bavail * it.f_frsize >= ROOM);
        if let Some(error) = error.as_ref().filter(|_| has_room()) {
            tracing::warn!("restarting the broker, which could not write: {error}");
            orchestrator.broker.restart();
        }
        orchestrator.state().disk_problem =
            error.map(|error| format!("its broker cannot write, and goes on once 16 MiB are free: {error}"));
    }
}

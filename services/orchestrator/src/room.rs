//! A node that is started on a full disk waits for room. If it exited, whatever started it would soon give up.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

/// With less, a start is not tried.
pub const LEAST: u64 = 2 << 20;
/// With less, a broker that could not write would only fail again.
pub const AMPLE: u64 = 16 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// It says why it waits about once a minute, since a log on that disk loses the first times.
const LOOKS_BETWEEN_WARNINGS: u32 = 60;

/// The bytes that a node can still write in its directory. Its store may be a disk of its own.
pub fn free(dir: &Path) -> u64 {
    let on_disk_of = |path: &Path| {
        let disk = std::path::absolute(path).ok()?.ancestors().find_map(|it| rustix::fs::statvfs(it).ok())?;
        let is_root = rustix::process::geteuid().is_root();
        let (blocks, files) =
            if is_root { (disk.f_bfree, disk.f_ffree) } else { (disk.f_bavail, disk.f_favail) };
        // Some file systems do not count files.
        Some(if disk.f_files > 0 && files == 0 { 0 } else { blocks.saturating_mul(disk.f_frsize) })
    };
    [dir, &dir.join("store")].into_iter().filter_map(on_disk_of).min().unwrap_or(u64::MAX)
}

/// A quota shows only in this way.
pub fn was_refused(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|it| matches!(it.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

pub async fn wait_for(bytes: u64, dir: &Path) {
    for look in (0..LOOKS_BETWEEN_WARNINGS).cycle().take_while(|_| free(dir) < bytes) {
        if look == 0 {
            let (dir, needed) = (dir.display(), bytes >> 20);
            tracing::warn!(
                "the disk of {dir} is full; the node waits, and starts once {needed} MiB are free"
            );
        }
        sleep(LOOK_EVERY).await;
    }
}

/// For a start that has failed, probably for want of room.
pub async fn wait_after(error: &anyhow::Error, dir: &Path) {
    tracing::warn!("cannot start yet: {error:#}");
    sleep(3 * LOOK_EVERY).await;
    wait_for(AMPLE, dir).await;
}

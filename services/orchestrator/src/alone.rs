//! Services that are left out of a node, and started by `garoa service` instead.
//!
//! The node lists each one's arguments in `endpoints.json`. `garoa service` runs it with those, and restarts it as the
//! node would. It holds `NAME.lock` meanwhile, and says in that file whether the service works.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use garoa_credentials::{Credentials, Guard};
use garoa_proto::{Problem, ProblemKind};
use serde_json::Value;
use tokio::time::sleep;

use crate::child::Child;
use crate::directory::{ENDPOINTS, LOCK, SECRET, is_locked, load, soon};
use crate::orchestrator::Orchestrator;
use crate::services::Service;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const WATCH_EVERY: Duration = Duration::from_secs(1);
const WORKS: &str = "up";

#[derive(clap::Args)]
pub struct ServiceArgs {
    service: Service,
    /// The node's directory, which has its endpoints.json
    #[arg(long)]
    dir: PathBuf,
    /// More flags for the service, such as `-- --connections 100`
    #[arg(last = true)]
    flags: Vec<String>,
}

fn lock_file(dir: &Path, service: Service) -> PathBuf {
    dir.join(format!("{}.lock", service.name()))
}

/// Runs the service whenever its node runs, and anew for each of the node's starts.
pub async fn run_service(ServiceArgs { service, dir, flags }: ServiceArgs) -> Result<()> {
    let lock = File::options().write(true).create(true).truncate(false).open(lock_file(&dir, service));
    let lock = lock.with_context(|| format!("cannot use the directory {}", dir.display()))?;
    ensure!(soon(|| lock.try_lock()).await.is_ok(), "the {service} of {} runs already", dir.display());
    // A node that is killed leaves its endpoints behind.
    let node_start =
        || fs::metadata(dir.join(ENDPOINTS)).ok().filter(|_| is_locked(&dir.join(LOCK)))?.modified().ok();
    loop {
        lock.set_len(0)?;
        tracing::info!("waiting for the node in {}", dir.display());
        while node_start().is_none() {
            sleep(LOOK_EVERY).await;
        }
        let (started, endpoints) = (node_start(), load::<Value>(&dir.join(ENDPOINTS))?);
        if started.is_none() || endpoints.is_null() {
            continue;
        }
        let (child, mut worked) = (start(service, &dir, &endpoints, &flags)?, false);
        child.health().ready().await?;
        tracing::info!("ready");
        while node_start() == started {
            let works = child.health().silent_since().is_none();
            if std::mem::replace(&mut worked, works) != works {
                // On a full disk, the node goes by what the file last said.
                if works { lock.write_all_at(WORKS.as_bytes(), 0) } else { lock.set_len(0) }.ok();
            }
            sleep(LOOK_EVERY).await;
        }
        child.stop().await;
    }
}

fn start(service: Service, dir: &Path, endpoints: &Value, flags: &[String]) -> Result<Child> {
    let name = service.name();
    let args = endpoints["services"][name].as_array().with_context(|| {
        format!("the node does not leave its {service} to be started alone; see `switches` in its node file")
    })?;
    let guard = match endpoints["credentials"].as_str() {
        Some(folder) => {
            let secret = fs::read_to_string(dir.join(SECRET)).context("cannot read the node's secret")?;
            Guard::with_secret(Credentials::read(folder.as_ref())?, &secret)
        }
        None => Guard::default(),
    };
    let args = args.iter().filter_map(Value::as_str).chain(flags.iter().map(String::as_str));
    Child::service(&format!("the {service}"), args, &guard)
}

/// Makes a problem of each one that does not work. It also warns, since only a manager can list problems.
pub async fn watch(orchestrator: &Orchestrator) {
    loop {
        sleep(WATCH_EVERY).await;
        let missing = orchestrator.config.switches.alone().filter(|service| {
            let file = lock_file(&orchestrator.dir, *service);
            !(is_locked(&file) && fs::read_to_string(file).is_ok_and(|it| it == WORKS))
        });
        let problems = Vec::from_iter(missing.map(|service| {
            let cause =
                format!("its {service} is left to `garoa service {}`, and does not run", service.name());
            Problem::new(ProblemKind::Silent, cause).about(service.to_string())
        }));
        let known = std::mem::replace(&mut orchestrator.state().problems.alone, problems.clone());
        problems.iter().filter(|it| !known.contains(it)).for_each(|it| tracing::warn!("{}", it.cause));
    }
}

//! The node's directory: its lock, its id, its last ports and `endpoints.json`.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use garoa_placement::Layer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::{Config, Switch};
use crate::orchestrator::Orchestrator;
use crate::ports::{Ports, Reservation, check_members_port};

pub const LOCK: &str = "lock";
pub const ENDPOINTS: &str = "endpoints.json";
/// For services that are started alone. The node's own get it in their environment.
pub const SECRET: &str = "secret";
const FORMAT: u32 = 1;
/// A node that has just been killed takes a moment to let go of its lock and ports.
const LINGER: Duration = Duration::from_secs(2);

pub struct Directory {
    path: PathBuf,
    _lock: File,
}

/// `node.json`.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    id: Option<String>,
    /// Such as "the device taxi-7".
    owner: Option<String>,
    ports: Option<Ports>,
}

impl Directory {
    pub async fn lock(path: &Path) -> Result<Directory> {
        let open = || {
            // It has the users' events, and the broker's passwords.
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            garoa_credentials::sync_folder_of(path).ok();
            anyhow::Ok((path.canonicalize()?, File::create(path.join(LOCK))?))
        };
        let (path, lock) = open().with_context(|| format!("cannot use the directory {}", path.display()))?;
        ensure!(soon(|| lock.try_lock()).await.is_ok(), "another node is running in {}", path.display());
        let directory = Directory { path, _lock: lock };
        directory.withdraw_endpoints();
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The node's id and ports. Free ports are those of last time if possible, so that clients and
    /// other nodes can reconnect.
    pub async fn identify(&self, config: &Config) -> Result<(String, Ports, Vec<Reservation>)> {
        let file = self.path.join("node.json");
        let saved: Saved = load(&file)?;
        // Its streams have the name in their subjects, and are those of one layer.
        let owner = match &config.members {
            Some(members) => format!("the cloud's member {}", members.own),
            None => format!("the {} {}", config.layer, config.name),
        };
        if let Some(other) = saved.owner.filter(|other| *other != owner) {
            bail!("{} belongs to {other}; give {owner} a `dir` of its own", self.path.display());
        }
        let (ports, reserved) = match config.ports.or(saved.ports) {
            Some(ports) => match soon(|| ports.reserve(config)).await {
                Err(_) if config.ports.is_none() => Ports::free(config)?,
                reserved => (ports, reserved?),
            },
            None => Ports::free(config)?,
        };
        soon(|| check_members_port(config, ports)).await?;
        let id = match saved.id {
            Some(id) => id,
            None => format!("{:016x}", getrandom::u64()?),
        };
        let kept = config.ports.is_none().then_some(ports);
        store(&file, &Saved { id: Some(id.clone()), owner: Some(owner), ports: kept })?;
        Ok((id, ports, reserved))
    }

    /// `node` is the URL of the `Node` service.
    pub fn publish_endpoints(&self, orchestrator: &Orchestrator, node: &str) -> Result<()> {
        let Orchestrator { config, ports, .. } = orchestrator;
        let mut endpoints = json!({
            "format": FORMAT,
            "nats": config.url("nats", ports.nats),
            "grpc": config.url("http", ports.grpc),
            "node": config.url("http", ports.node),
        });
        if config.switches.gateway != Switch::Off {
            endpoints["http"] = config.url("http", ports.http).into();
        }
        if config.layer != Layer::Device {
            endpoints["leaf"] = config.url("nats-leaf", ports.leaf).into();
        }
        for service in config.switches.alone() {
            let args = service.args(orchestrator, node)?;
            endpoints["services"][service.name()] = args.iter().map(|it| it.to_string_lossy()).collect();
            if let Some((credentials, secret)) = config.guard.credentials().zip(config.guard.secret()) {
                endpoints["credentials"] = credentials.folder.to_string_lossy().into();
                replace(&self.path.join(SECRET), secret, 0o600)?;
            }
        }
        replace(&self.path.join(ENDPOINTS), &format!("{endpoints:#}\n"), 0o644)
    }

    pub fn withdraw_endpoints(&self) {
        fs::remove_file(self.path.join(ENDPOINTS)).ok();
    }
}

/// Reads a stored JSON object, or gives the default if there is none.
pub fn load<T: DeserializeOwned + Default>(file: &Path) -> Result<T> {
    let read = || {
        let bytes = match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
            bytes => bytes?,
        };
        let value: Value = serde_json::from_slice(&bytes)?;
        ensure!(
            value["format"] == FORMAT,
            "it is in format {}, and this program reads format {FORMAT}",
            value["format"]
        );
        Ok(serde_json::from_value(value)?)
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

pub fn store(file: &Path, object: &impl Serialize) -> Result<()> {
    let mut value = serde_json::to_value(object)?;
    value["format"] = FORMAT.into();
    commit(file, &value.to_string())
}

/// Replaces a file so that a power cut leaves the old text or, once this has returned, the new.
pub fn commit(file: &Path, text: &str) -> Result<()> {
    let write = || {
        if fs::read(file).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        let draft = file.with_extension("new");
        fs::write(&draft, text)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, file)?;
        garoa_credentials::sync_folder_of(file)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

/// For a file that each start writes anew. A reader never sees a part of it. The old one is deleted first, because renaming over it
/// makes ext4 write the new one out, in the middle of an upgrade.
pub fn replace(path: &Path, text: &str, mode: u32) -> Result<()> {
    let draft = path.with_extension("new");
    let write = || {
        OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(&draft)?
            .write_all(text.as_bytes())?;
        fs::remove_file(path).ok();
        fs::rename(&draft, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

pub async fn soon<T, E>(attempt: impl Fn() -> Result<T, E>) -> Result<T, E> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < LINGER => tokio::time::sleep(Duration::from_millis(10)).await,
            last => return last,
        }
    }
}

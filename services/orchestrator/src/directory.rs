//! The node's directory: its lock, its id, its ports and `endpoints.json`.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use garoa_placement::Layer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::Config;

const FORMAT: u32 = 1;
/// Below the ports that systems give to outgoing connections, one of which could take a port over
/// while its server restarts.
const FREE: std::ops::Range<u16> = 10_000..32_000;
/// A node that has just been killed takes a moment to let go of its lock and ports.
const LINGER: Duration = Duration::from_secs(2);

pub struct Directory {
    path: PathBuf,
    _lock: File,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ports {
    pub nats: u16,
    /// The manager's admin API.
    pub grpc: u16,
    pub http: u16,
    /// The `Host` service, for other nodes.
    pub node: u16,
    /// For the brokers of the nodes below.
    pub leaf: u16,
}

/// `node.json`.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    id: Option<String>,
    /// Such as "the device taxi-7".
    owner: Option<String>,
    ports: Option<Ports>,
}

impl Default for Ports {
    fn default() -> Ports {
        Ports { nats: 4222, grpc: 7400, http: 7480, node: 7401, leaf: 7422 }
    }
}

impl Ports {
    /// The first that the node needs and cannot have.
    fn taken(self, config: &Config) -> Option<(u16, std::io::Error)> {
        let http = config.switches.gateway.then_some(self.http);
        let leaf = (config.layer != Layer::Device).then_some(self.leaf);
        let needed = [self.nats, self.grpc, self.node].into_iter().chain(http).chain(leaf);
        let needed = needed.chain(config.members.as_ref().map(|members| members.own_address().port));
        let bound: Vec<_> =
            needed.map(|port| TcpListener::bind(config.bound(port)).map_err(|error| (port, error))).collect();
        bound.into_iter().find_map(Result::err)
    }
}

impl Directory {
    pub async fn lock(path: &Path) -> Result<Directory> {
        let open = || {
            // It has the users' events, and the broker's passwords.
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            anyhow::Ok((path.canonicalize()?, File::create(path.join("lock"))?))
        };
        let (path, lock) = open().with_context(|| format!("cannot use the directory {}", path.display()))?;
        ensure!(soon(|| lock.try_lock().is_ok()).await, "another node is running in {}", path.display());
        let directory = Directory { path, _lock: lock };
        directory.withdraw_endpoints();
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The node's id and ports. Free ports are those of last time if possible, so that clients and
    /// other nodes can reconnect.
    pub async fn identify(&self, config: &Config) -> Result<(String, Ports)> {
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
        let ports = match config.ports.or(saved.ports) {
            Some(ports) if soon(|| ports.taken(config).is_none()).await => ports,
            _ => choose(config)?,
        };
        let id = match saved.id {
            Some(id) => id,
            None => format!("{:016x}", getrandom::u64()?),
        };
        let kept = config.ports.is_none().then_some(ports);
        store(&file, &Saved { id: Some(id.clone()), owner: Some(owner), ports: kept })?;
        Ok((id, ports))
    }

    pub fn publish_endpoints(&self, config: &Config, ports: Ports) -> Result<()> {
        let mut endpoints = json!({
            "format": FORMAT,
            "nats": config.url("nats", ports.nats),
            "grpc": config.url("http", ports.grpc),
            "node": config.url("http", ports.node),
        });
        if config.switches.gateway {
            endpoints["http"] = config.url("http", ports.http).into();
        }
        if config.layer != Layer::Device {
            endpoints["leaf"] = config.url("nats-leaf", ports.leaf).into();
        }
        replace(&self.path.join("endpoints.json"), &format!("{endpoints:#}\n"), 0o644)
    }

    pub fn withdraw_endpoints(&self) {
        fs::remove_file(self.path.join("endpoints.json")).ok();
    }
}

/// For a broker that only this node's processes need to find. The node has not yet taken its `own` ports.
pub fn private_addresses(own: Ports) -> Result<[SocketAddr; 2]> {
    let own = [own.nats, own.grpc, own.http, own.node, own.leaf];
    let tries = std::iter::repeat_with(|| fastrand::u16(FREE)).take(100).filter(|port| !own.contains(port));
    let mut free = tries.flat_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)));
    let (first, second) = free.next().zip(free.next()).context("cannot find free ports on loopback")?;
    Ok([first.local_addr()?, second.local_addr()?])
}

fn choose(config: &Config) -> Result<Ports> {
    let port = || fastrand::u16(FREE);
    let mut failure = None;
    for _ in 0..100 {
        let any = || Ports { nats: port(), grpc: port(), http: port(), node: port(), leaf: port() };
        let ports = config.ports.unwrap_or_else(any);
        match ports.taken(config) {
            None => return Ok(ports),
            taken => failure = taken,
        }
    }
    match failure {
        Some((port, error)) if error.kind() != ErrorKind::AddrInUse => {
            bail!("cannot listen on {}: {error}", config.bound(port))
        }
        Some((port, _)) if config.members.as_ref().is_some_and(|it| it.own_address().port == port) => {
            bail!("port {port}, which `members` gives this node, is in use")
        }
        Some((port, _)) if config.ports.is_some() => {
            bail!(
                "port {port} is in use; stop what has it, or pass --free-ports (`free_ports` in a node file)"
            )
        }
        _ => bail!("cannot find free ports at {}", config.listen),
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

/// Writes a JSON object so that a power cut leaves either it or the one before.
pub fn store(file: &Path, object: &impl Serialize) -> Result<()> {
    let write = || {
        let mut value = serde_json::to_value(object)?;
        value["format"] = FORMAT.into();
        let (text, draft) = (value.to_string(), file.with_extension("new"));
        if fs::read(file).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        fs::write(&draft, text)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, file)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

/// A reader never sees a part of the file. The old one is deleted first, because renaming over it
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

async fn soon(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > LINGER {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    true
}

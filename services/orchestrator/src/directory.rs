//! The node's directory: its lock, its ports and `endpoints.json`.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const USUAL: Ports = Ports { nats: 4222, grpc: 7400, http: 7480 };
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
pub struct Ports {
    pub nats: u16,
    pub grpc: u16,
    pub http: u16,
}

/// `node.json`.
#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    ports: Option<Ports>,
}

impl Ports {
    pub fn nats_url(self) -> String {
        format!("nats://127.0.0.1:{}", self.nats)
    }

    fn taken(self) -> Option<u16> {
        let bound = [self.nats, self.grpc, self.http]
            .map(|port| TcpListener::bind(("127.0.0.1", port)).map_err(|_| port));
        bound.into_iter().find_map(Result::err)
    }
}

impl Directory {
    pub async fn lock(path: &Path) -> Result<Directory> {
        let open = || {
            fs::create_dir_all(path)?;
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

    /// With `any`, the ports of last time if they are free, so that clients can reconnect.
    pub async fn choose_ports(&self, any: bool) -> Result<Ports> {
        let file = self.path.join("node.json");
        let saved = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Saved>(&bytes).ok());
        if let Some(Saved { format, .. }) = saved.as_ref().filter(|saved| saved.format != FORMAT) {
            bail!("{} is in format {format}, and this program reads format {FORMAT}", file.display());
        }

        let wanted = if any { saved.and_then(|saved| saved.ports) } else { Some(USUAL) };
        let ports = match wanted {
            Some(ports) if soon(|| ports.taken().is_none()).await => ports,
            _ if any => {
                let port = || fastrand::u16(FREE);
                let mut tries = (0..100).map(|_| Ports { nats: port(), grpc: port(), http: port() });
                tries.find(|ports| ports.taken().is_none()).context("cannot find free ports on loopback")?
            }
            _ => bail!(
                "port {} is in use; stop what has it, or pass --free-ports",
                USUAL.taken().unwrap_or(USUAL.nats)
            ),
        };
        replace(
            &file,
            &serde_json::to_string(&Saved { format: FORMAT, ports: any.then_some(ports) })?,
            0o644,
        )?;
        Ok(ports)
    }

    pub fn publish_endpoints(&self, ports: Ports) -> Result<()> {
        let http = |port| format!("http://127.0.0.1:{port}");
        let endpoints = serde_json::json!({ "format": FORMAT, "nats": ports.nats_url(), "grpc": http(ports.grpc), "http": http(ports.http) });
        replace(&self.path.join("endpoints.json"), &format!("{endpoints:#}\n"), 0o644)
    }

    pub fn withdraw_endpoints(&self) {
        fs::remove_file(self.path.join("endpoints.json")).ok();
    }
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

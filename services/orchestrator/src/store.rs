//! What the broker's files need, beside what the broker does with them. `dir` is the node's.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use highway::{HighwayHash, HighwayHasher, Key};
use sha2::{Digest, Sha256};

use crate::directory::commit;

fn streams(dir: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(dir.join("store/jetstream/$G/streams")).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

/// Before each start of the broker.
pub fn prepare_store(dir: &Path) -> Result<()> {
    clear_staging(dir);
    for (name, stream) in streams(dir) {
        mend_checksum(&name, &stream).with_context(|| format!("cannot mend the stream {name}"))?;
    }
    // A broker that was killed, or synced periodically, may have written what the next would take for stored.
    sync_tree(&dir.join("store/jetstream")).context("cannot sync the store")
}

/// The broker replaces a stream's settings and then their checksum. If it is stopped between the two, the next one
/// leaves the whole stream out.
fn mend_checksum(name: &str, stream: &Path) -> Result<()> {
    let settings = fs::read(stream.join("meta.inf")).unwrap_or_default();
    if !serde_json::from_slice::<serde_json::Value>(&settings).is_ok_and(|it| it["name"] == name) {
        return Ok(());
    }
    let key = Sha256::digest(name);
    let key = Key(std::array::from_fn(|index| u64::from_le_bytes(key.as_chunks().0[index])));
    let sum = HighwayHasher::new(key).hash64(&settings);
    commit(&stream.join("meta.sum"), &format!("{:016x}", sum.swap_bytes()))
}

fn sync_tree(path: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => sync_tree(&entry.path())?,
            kind if kind.is_file() => File::open(entry.path())?.sync_data()?,
            _ => {}
        }
    }
    File::open(path)?.sync_all()
}

/// Has the broker stage batches of results in memory.
///
/// It gathers each batch in a store of its own, which on a disk takes several syncs before the one that counts. That
/// store only lets it finish a batch after a crash, and a sink does so itself. A broker that starts removes the links.
pub fn stage_in_memory(dir: &Path) {
    let staging = staging(dir);
    let is_linked = |batches: &PathBuf| fs::read_link(batches).is_ok_and(|target| target == staging);
    let results = streams(dir).filter(|(name, _)| garoa_nats::streams::has_results(name));
    for batches in results.map(|(_, stream)| stream.join("batches")) {
        DirBuilder::new().mode(0o700).create(&staging).ok();
        let own = (true, rustix::process::geteuid().as_raw(), 0);
        if !fs::symlink_metadata(&staging).is_ok_and(|it| (it.is_dir(), it.uid(), it.mode() & 0o077) == own) {
            fs::remove_file(&batches).ok();
        } else if !is_linked(&batches) {
            // A batch that is being staged just now fails, and is sent again.
            fs::remove_dir_all(&batches).ok();
            symlink(&staging, &batches).ok();
        }
    }
}

pub fn clear_staging(dir: &Path) {
    fs::remove_dir_all(staging(dir)).ok();
}

fn staging(dir: &Path) -> PathBuf {
    let hash = Sha256::digest(dir.as_os_str().as_encoded_bytes());
    format!("/dev/shm/garoa-{:016x}", u64::from_le_bytes(hash.as_chunks().0[0])).into()
}

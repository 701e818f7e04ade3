//! Every file of a node, each against the limit that follows from the broker's source and our settings.

use std::path::Path;

use anyhow::{Result, ensure};
use async_nats::jetstream::stream::{Config, Info};
use futures_util::TryStreamExt;
use garoa_harness::Node;

const MIB: u64 = 1 << 20;
/// A stream's settings, its index, and the broker's notes of what it has deleted.
const BOOKKEEPING: u64 = MIB;
/// The journal, of 1,000 lines at most, and the small files.
const OTHER_FILES: u64 = MIB;
/// The ledger needs them all.
const RESULTS: &str = "p:out:out";
const INPUT: &str = "p:in:events";
/// The input's `retain`, and as much again for what it has yet to trim.
const RETAINED: u64 = 2_000_000;
const BUCKET: &str = "KV_garoa";
/// The cloud's history of 50 releases, two batches of 10 that wait to be pruned, and the other keys.
const KEYS: u64 = 50 + 2 * 10 + 15;
/// A release of this pipeline takes about 12 kB.
const KEY_BYTES: u64 = 20_000;
/// A log has the events since its last checkpoint, and the checkpoints are those of a few keys.
const ANY_OTHER_STREAM: u64 = 250_000;

pub struct Footprint {
    streams: Vec<Info>,
    parts: Vec<Part>,
}

struct Part {
    name: String,
    bytes: u64,
    limit: u64,
}

fn bytes_in(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|it| bytes_in(&it.path())).sum(),
        Err(_) => path.metadata().map_or(0, |it| it.len()),
    }
}

/// The size at which the broker begins a stream's next file: `autoTuneFileStorageBlockSize` in its source, rounded up.
fn file_size(config: &Config) -> u64 {
    match config.max_bytes {
        1..32_000_000 => 4 * MIB,
        ..=0 if config.max_messages_per_subject > 0 => 4 * MIB,
        _ => 8 * MIB,
    }
}

impl Footprint {
    pub fn of(node: &Node) -> Result<Footprint> {
        let streams: Vec<_> = node.block_on(node.jetstream().streams().try_collect())?;
        let mut parts = Vec::new();
        for stream in &streams {
            let (name, held) = (stream.config.name.clone(), stream.state.bytes);
            // The broker compacts a file that is more than half deleted, unless it is still writing to it.
            let limit = 2 * held + file_size(&stream.config) + BOOKKEEPING;
            parts.push(Part { bytes: bytes_in(&node.streams_folder().join(&name)), name, limit });
        }

        let dir = node.folder().join("node");
        let is_log = |file: &std::fs::DirEntry| file.file_name().to_string_lossy().starts_with("broker.log");
        let logs = std::fs::read_dir(&dir)?.flatten().filter(is_log).map(|it| bytes_in(&it.path())).sum();
        // Three files, each of which may pass its size by a line. Only a device has no port for leaves.
        let limit = 3 * (if node.endpoint("leaf").is_empty() { MIB } else { 16 * MIB } + 4096);
        parts.push(Part { name: "the broker's logs".into(), bytes: logs, limit });
        // A folder that a deleted stream has left behind counts here.
        let bytes = bytes_in(&dir).saturating_sub(parts.iter().map(|it| it.bytes).sum());
        parts.push(Part { name: "the other files".into(), bytes, limit: OTHER_FILES });
        Ok(Footprint { streams, parts })
    }

    /// The bytes of the messages and of the files, less the results.
    pub fn totals(&self) -> [u64; 2] {
        let held = self.streams.iter().filter(|it| it.config.name != RESULTS).map(|it| it.state.bytes);
        [held.sum(), self.parts.iter().filter(|it| it.name != RESULTS).map(|it| it.bytes).sum()]
    }

    /// `unpruned` releases may have been made too quickly to be pruned yet.
    pub fn check(&self, unpruned: u64) -> Result<()> {
        for Info { config: Config { name, .. }, state, .. } in &self.streams {
            let (count, bytes) = (state.messages, state.bytes);
            let is_explained = match name.as_str() {
                RESULTS => true,
                INPUT => bytes <= RETAINED,
                BUCKET => count <= KEYS + unpruned && bytes <= count * KEY_BYTES,
                _ => bytes <= ANY_OTHER_STREAM,
            };
            ensure!(is_explained, "{name}: {count} messages of {bytes} bytes are more than can be explained");
        }
        for Part { name, bytes, limit } in &self.parts {
            ensure!(bytes <= limit, "{name}: {bytes} bytes, where {limit} can be explained");
        }
        Ok(())
    }
}

#[test]
fn a_file_that_nothing_explains_shows() -> Result<()> {
    let node = crate::deployed("name = 'p'\nsource.events.schema = 'n long'\nsink.out.from = ['events']")?;
    for (file, mebibytes, blamed) in
        [("gone", 2, "the other files"), ("p:checkpoints/msgs/0.tmp", 6, "p:checkpoints")]
    {
        Footprint::of(&node)?.check(0)?;
        let file = node.streams_folder().join(file);
        std::fs::File::create(&file)?.set_len(mebibytes * MIB)?;
        assert!(Footprint::of(&node)?.check(0).is_err_and(|it| it.to_string().starts_with(blamed)));
        std::fs::remove_file(file)?;
    }
    Ok(())
}

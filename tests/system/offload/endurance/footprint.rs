//! Every file of a node, each against the limit that follows from the broker's source and our settings.

use std::path::Path;

use anyhow::{Result, ensure};
use async_nats::jetstream::stream::Config;
use futures_util::TryStreamExt;
use garoa_harness::Node;

const MIB: u64 = 1 << 20;
/// A stream's settings, its index, and the broker's notes of what it has deleted.
const BOOKKEEPING: u64 = MIB;
/// The journal, of 1,000 lines at most, and the small files.
const OTHER_FILES: u64 = MIB;
/// The ledger needs them all.
const RESULTS: &str = "p:out:out";
/// It fills up to its `retain`, however long that takes.
const INPUT: &str = "p:in:events";
/// With the batches that it has yet to trim.
const RETAINED: u64 = 2_000_000;

pub struct Footprint {
    /// The bytes of the messages that the streams still have, less the input and the results.
    pub kept: u64,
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
        let (mut kept, mut parts) = (0, Vec::new());
        for stream in &streams {
            let (name, held) = (stream.config.name.clone(), stream.state.bytes);
            kept += if name == INPUT || name == RESULTS { 0 } else { held };
            let held = if name == INPUT { held.min(RETAINED) } else { held };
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
        Ok(Footprint { kept, parts })
    }

    /// Less the results.
    pub fn total(&self) -> u64 {
        self.parts.iter().filter(|it| it.name != RESULTS).map(|it| it.bytes).sum()
    }

    pub fn check(&self) -> Result<()> {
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
        Footprint::of(&node)?.check()?;
        let file = node.streams_folder().join(file);
        std::fs::File::create(&file)?.set_len(mebibytes * MIB)?;
        assert!(Footprint::of(&node)?.check().is_err_and(|it| it.to_string().starts_with(blamed)));
        std::fs::remove_file(file)?;
    }
    Ok(())
}

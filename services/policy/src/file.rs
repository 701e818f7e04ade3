//! Reads a policy file from disk.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use garoa_policy::MAX_TEXT_BYTES;

/// The text of a policy file, unchecked. No more is read than one may hold.
pub fn read(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= MAX_TEXT_BYTES, "{name} is over the limit of {} KiB", MAX_TEXT_BYTES / 1024);
    String::from_utf8(bytes).map_err(|_| anyhow!("{name} is not UTF-8 text; save it as UTF-8"))
}

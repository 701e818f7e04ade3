//! `journal.jsonl`: the latest moves, refusals and actions, after a line that gives the format.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use garoa_proto::JournalEntry;

use crate::directory::commit;

const HEADING: &str = r#"{"format":1}"#;
const KEPT: usize = 500;
/// Another node's words end up in reasons, and must not make the file large.
const LONGEST_REASON: usize = 1000;

pub struct Journal {
    path: PathBuf,
    entries: VecDeque<JournalEntry>,
    /// Since the orchestrator started.
    count: usize,
}

impl Journal {
    pub fn open(dir: &Path) -> Result<Journal> {
        let path = dir.join("journal.jsonl");
        let bytes = fs::read(&path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines();
        let is_foreign =
            lines.next().is_some_and(|line| line.starts_with(r#"{"format":"#) && line != HEADING);
        ensure!(!is_foreign, "{} is in a format that this program does not read", path.display());
        // A power cut can leave half a line.
        let mut entries: VecDeque<_> = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
        entries.drain(..entries.len().saturating_sub(KEPT));
        let journal = Journal { path, entries, count: 0 };
        journal.rewrite()?;
        Ok(journal)
    }

    /// A full disk is no reason to leave work where it is, so a failure is only logged.
    pub fn record(&mut self, mut entry: JournalEntry) {
        entry.time = garoa_nats::now();
        entry.reason.truncate(entry.reason.floor_char_boundary(LONGEST_REASON));
        let JournalEntry { what, pipeline, operator, from, to, reason, .. } = &entry;
        let fields =
            [pipeline, operator, from, to].map(|field| (!field.is_empty()).then_some(field.as_str()));
        let [pipeline, operator, from, to] = fields;
        tracing::info!(pipeline, operator, from, to, "{what}: {reason}");

        if self.entries.len() == KEPT {
            self.entries.pop_front();
        }
        let line = line(&entry);
        self.entries.push_back(entry);
        self.count += 1;
        let append = || {
            let mut file = File::options().append(true).open(&self.path)?;
            Ok(file.write_all(line.as_bytes()).and_then(|()| file.sync_data())?)
        };
        if let Err(error) = if self.count.is_multiple_of(KEPT) { self.rewrite() } else { append() } {
            tracing::warn!("cannot write the journal: {error:#}");
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn all(&self) -> Vec<JournalEntry> {
        self.entries.iter().cloned().collect()
    }

    /// What has been recorded since [`Self::count`] gave this.
    pub fn since(&self, count: usize) -> impl Iterator<Item = &JournalEntry> {
        self.entries.iter().skip(self.entries.len().saturating_sub(self.count - count))
    }

    fn rewrite(&self) -> Result<()> {
        commit(&self.path, &format!("{HEADING}\n{}", self.entries.iter().map(line).collect::<String>()))
    }
}

fn line(entry: &JournalEntry) -> String {
    serde_json::to_string(entry).unwrap_or_default() + "\n"
}

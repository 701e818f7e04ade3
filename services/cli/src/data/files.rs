//! The data files named on a command line.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use garoa_input::{Event, FileError, Layout, read_file};
use indicatif::ProgressBar;

/// How many rows that will be set aside are named, and how many other warnings are given.
const MENTIONS: usize = 20;

/// The files at these paths. A folder stands for the files in it, by name, and `-` for standard input.
pub fn list(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let unreadable = || format!("cannot read {}", path.display());
        if is_stdin(path) || !fs::metadata(path).with_context(unreadable)?.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut inside: Vec<PathBuf> = entries.with_context(unreadable)?;
        inside.retain(|file| {
            file.is_file() && !is_hidden(&file.file_name().unwrap_or_default().to_string_lossy())
        });
        ensure!(!inside.is_empty(), "there are no files in {}", path.display());
        inside.sort();
        files.extend(inside);
    }
    Ok(files)
}

/// Windows and its spreadsheets leave files of their own in a folder.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$") || ["desktop.ini", "Thumbs.db"].contains(&name)
}

/// Less the extension of what it holds too, if it is in gzip.
fn stem(path: &Path) -> Option<String> {
    let inner = if path.extension().is_some_and(|it| it == "gz") { &path.with_extension("") } else { path };
    Some(inner.file_stem()?.to_string_lossy().into_owned())
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// `None` for standard input or a pipe, which may never end.
pub fn size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(|metadata| metadata.is_file() && !is_stdin(path)).map(|it| it.len())
}

/// Reads files one at a time, and tells the user what is odd about them, but not again for each file.
pub struct Reader {
    /// Counts bytes.
    progress: ProgressBar,
    said: BTreeSet<String>,
    problems: usize,
}

impl Reader {
    pub fn new(progress: ProgressBar) -> Reader {
        Reader { progress, said: BTreeSet::new(), problems: 0 }
    }

    pub fn read(
        &mut self,
        path: &Path,
        layout: &Layout,
        mut each: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let name = || if is_stdin(path) { "standard input".into() } else { path.display().to_string() };
        let (file, stem): (Box<dyn Read>, _) = match is_stdin(path) {
            true => (Box::new(io::stdin().lock()), None),
            false => (Box::new(File::open(path).with_context(name)?), stem(path)),
        };
        ensure!(stem.is_some() || layout.from_name.is_none(), "standard input has no name for --from-name");
        let outcome = read_file(self.progress.wrap_read(file), stem.as_deref(), layout, |event| {
            let warn = |text: &str| self.progress.suspend(|| eprintln!("warning: {}: {text}", name()));
            for note in &event.notes {
                if self.said.len() < MENTIONS && self.said.insert(note.clone()) {
                    warn(note);
                }
            }
            self.problems += usize::from(event.problem.is_some());
            if let Some(problem) = event.problem.as_ref().filter(|_| self.problems <= MENTIONS) {
                warn(&format!("line {}: {problem}; it goes to the dead letters", event.line));
            }
            each(event)
        });
        outcome.map_err(|error| if error.is::<FileError>() { error.context(name()) } else { error })
    }

    pub fn finish(self) {
        self.progress.finish_and_clear();
        if self.problems > MENTIONS {
            eprintln!("warning: {} more go to the dead letters", self.problems - MENTIONS);
        }
    }
}

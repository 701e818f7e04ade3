//! Turns the data files named on a command line into events with their senders.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use garoa_event::{Field, Schema};
use garoa_input::{Event, FileError, read_file};

/// The files at these paths. A folder stands for the files in it, by name, and `-` for standard input.
pub fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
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
            file.is_file() && !file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        });
        ensure!(!inside.is_empty(), "there are no files in {}", path.display());
        inside.sort();
        files.extend(inside);
    }
    Ok(files)
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Gives `each` the files' events, with their senders. An event's sender is its value for the source's
/// `sender` field or, if it has no such field, the file's name less its extension.
pub fn read(
    files: &[PathBuf],
    schema: &Schema,
    sender_field: Option<&str>,
    mut each: impl FnMut(Option<String>, Event) -> Result<()>,
) -> Result<()> {
    let mut mentioned = BTreeSet::from_iter(sender_field.map(str::to_owned));
    for path in files {
        let name = || path.display().to_string();
        let (reader, stem): (Box<dyn BufRead>, _) = match is_stdin(path) {
            true => (Box::new(io::stdin().lock()), None),
            false => (Box::new(BufReader::new(File::open(path).with_context(name)?)), path.file_stem()),
        };
        let no_column = |field: &Field| {
            if mentioned.insert(field.name.clone()) {
                eprintln!("warning: {} has no column `{}`, so that field is null", name(), field.name);
            }
        };
        for event in read_file(reader, schema, no_column).with_context(name)? {
            let event = match event {
                Err(FileError::Row { line, problem, text }) => {
                    eprintln!(
                        "warning: {}: line {line}: {problem}; the row goes to the dead letters",
                        name()
                    );
                    text
                }
                event => event.with_context(name)?,
            };
            let own = sender_field.and_then(|field| event.field(field));
            each(own.unwrap_or_else(|| Some(stem?.to_string_lossy().into_owned())), event)?;
        }
    }
    Ok(())
}

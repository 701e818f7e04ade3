//! A data file holds JSON, as a message would, or a table with a header.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use garoa_event::{Field, Schema};
use serde_json::value::RawValue;

use crate::message::BOM;
use crate::{MAX_MESSAGE_BYTES, Piece, split, table};

/// JSON that is not one event to a line is read whole.
const MAX_DOCUMENT_BYTES: u64 = 256 << 20;

/// An event as it would be published. It may well be malformed: the source is the judge of that.
#[derive(Debug, PartialEq, Eq)]
pub struct Event(pub Vec<u8>);

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {line}: {problem}")]
    Line { line: u64, problem: String },
    /// The rows after it can still be read.
    #[error("line {line}: {problem}")]
    Row { line: u64, problem: String, text: Event },
    #[error("{0}")]
    Whole(String),
}

impl Event {
    /// If the event has the field: its value as text, unless that is neither a string nor a number.
    pub fn field(&self, name: &str) -> Option<Option<String>> {
        let fields: HashMap<String, &RawValue> = serde_json::from_slice(&self.0).ok()?;
        let json = fields.get(name)?.get();
        let is_number = json.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        Some(if is_number { Some(json.to_owned()) } else { serde_json::from_str(json).ok() })
    }
}

pub(crate) type Events<'a> = Box<dyn Iterator<Item = Result<Event, FileError>> + 'a>;

/// The events in a file, as they are read. The schema gives a table's columns their types, and
/// `no_column` hears of each field that the table lacks.
pub fn read_file<'a>(
    mut file: impl BufRead + 'a,
    schema: &Schema,
    no_column: impl FnMut(&Field),
) -> Result<Events<'a>, FileError> {
    let mut number = 0;
    let Some(first) = next_line(&mut file, &mut number)? else { return Ok(Box::new(std::iter::empty())) };
    let start = first.trim_ascii();
    if first.contains(&0) {
        return Err(FileError::Whole("this is not UTF-8 text; save it as UTF-8".into()));
    }
    if !matches!(start[0], b'{' | b'[') {
        return table::read(first, number, file, schema, no_column);
    }

    // A value that goes on past the first line.
    if serde_json::from_slice::<&RawValue>(start).is_err_and(|error| error.is_eof()) {
        let mut text = first;
        if file.take(MAX_DOCUMENT_BYTES).read_to_end(&mut text)? as u64 == MAX_DOCUMENT_BYTES {
            return Err(FileError::Whole("a JSON document is limited to 256 MiB; use JSON lines".into()));
        }
        let pieces = split(&text);
        if let [Piece::Malformed { reason, .. }] = pieces.as_slice() {
            return Err(FileError::Whole(reason.clone()));
        }
        return Ok(Box::new(events(pieces, number).into_iter()));
    }

    let head = events(split(&first), number);
    let lines = std::iter::from_fn(move || match next_line(&mut file, &mut number) {
        Ok(line) => Some(events(split(&line?), number)),
        Err(error) => Some(vec![Err(error)]),
    });
    Ok(Box::new(head.into_iter().chain(lines.flatten())))
}

/// The next line that is not blank, with its line break.
fn next_line(file: &mut impl BufRead, number: &mut u64) -> Result<Option<Vec<u8>>, FileError> {
    loop {
        let mut line = Vec::new();
        *number += 1;
        match file.take(MAX_DOCUMENT_BYTES).read_until(b'\n', &mut line)? as u64 {
            0 => return Ok(None),
            MAX_DOCUMENT_BYTES => {
                return Err(FileError::Line { line: *number, problem: "over 256 MiB".into() });
            }
            _ if line.starts_with(BOM) => drop(line.drain(..BOM.len())),
            _ => {}
        }
        if !line.trim_ascii().is_empty() {
            return Ok(Some(line));
        }
    }
}

fn events(pieces: Vec<Piece>, line: u64) -> Vec<Result<Event, FileError>> {
    let event = |piece| match piece {
        // Well-formed JSON has line breaks only as spacing, and events are sent one to a line.
        Piece::Json(json) => sized(json.replace(['\r', '\n'], " ").into_bytes(), line),
        Piece::Malformed { text, .. } => sized(text.trim_ascii().to_vec(), line),
    };
    pieces.into_iter().map(event).collect()
}

pub(crate) fn sized(json: Vec<u8>, line: u64) -> Result<Event, FileError> {
    if json.len() > MAX_MESSAGE_BYTES {
        return Err(FileError::Line { line, problem: "an event is over the limit of 1 MiB".into() });
    }
    Ok(Event(json))
}

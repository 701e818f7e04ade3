//! A data file holds JSON, as a message would, or a table. It may be in gzip.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::rc::Rc;

use flate2::bufread::MultiGzDecoder;
use garoa_event::Place;

use crate::convert::Converter;
use crate::head::{Head, Kind};
use crate::{Layout, MAX_MESSAGE_BYTES, is_gzip, json, table, text};

/// How far a file is read on, for a value that settles an ambiguous one.
const AHEAD_ROWS: usize = 20_000;
const AHEAD_BYTES: usize = 32 << 20;

/// An event as it would be published. It may well be malformed: the source is the judge of that.
#[derive(Debug, Default)]
pub struct Event {
    pub line: u64,
    pub payload: Vec<u8>,
    pub sender: Option<String>,
    /// Milliseconds since 1970.
    pub time: Option<i64>,
    /// Why the source will set it aside.
    pub problem: Option<String>,
    /// What the user should know of how it was read. Other events and files may have the same to say.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {line}: {problem}")]
    Line { line: u64, problem: String },
}

impl FileError {
    pub(crate) fn at(line: u64, problem: impl Into<String>) -> FileError {
        FileError::Line { line, problem: problem.into() }
    }
}

/// An event as its file has it.
pub(crate) struct Row {
    pub line: u64,
    pub note: Option<&'static str>,
    pub content: Content,
}

pub(crate) enum Content {
    /// Each with its field.
    Cells(Vec<(Rc<Place>, String)>),
    Json(String),
    Broken {
        text: Vec<u8>,
        problem: String,
    },
}

pub(crate) type Rows<'a> = Box<dyn Iterator<Item = Result<Row, FileError>> + 'a>;

/// The events in a file, as they are read. `name` is the file's, less its extension.
pub fn read_file<'a>(
    file: impl Read + 'a,
    name: Option<&'a str>,
    layout: &'a Layout,
) -> Result<impl Iterator<Item = Result<Event, FileError>> + 'a, FileError> {
    let mut file = BufReader::new(file);
    let file: Box<dyn Read> =
        if is_gzip(file.fill_buf()?) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let (mut file, mut notes) = (text(file), Vec::new());
    let Head { lines, start, kind } = Head::read(&mut file, layout, &mut notes)?;
    let (rest, line) = (Cursor::new(lines[start..].concat()).chain(file), start as u64 + 1);
    let (rows, separator) = match kind {
        Kind::Json => (json::rows(&lines[..start], rest, layout.source.spelling.format), None),
        Kind::Table(table) => {
            let separator = Some(table.separator);
            (table::rows(table, line, rest, layout, &mut notes)?, separator)
        }
    };
    Ok(Events { rows, ahead: VecDeque::new(), converter: Converter::new(layout, name, separator), notes })
}

struct Events<'a> {
    rows: Rows<'a>,
    ahead: VecDeque<Row>,
    converter: Converter<'a>,
    /// Of the whole file, for its first event to carry.
    notes: Vec<String>,
}

impl Iterator for Events<'_> {
    type Item = Result<Event, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = self.ahead.pop_front().map(Ok).or_else(|| self.rows.next())?;
        Some(row.and_then(|row| {
            let mut event = self.converter.event(&row).or_else(|_| self.settle(&row))?;
            if event.payload.len() > MAX_MESSAGE_BYTES {
                return Err(FileError::at(row.line, "an event is over the limit of 1 MiB"));
            }
            event.notes.append(&mut self.notes);
            Ok(event)
        }))
    }
}

impl Events<'_> {
    /// Reads on until the file shows how an ambiguous row is meant.
    fn settle(&mut self, row: &Row) -> Result<Event, FileError> {
        let mut bytes: usize = self.ahead.iter().map(Row::bytes).sum();
        while !self.converter.study(row) && self.ahead.len() < AHEAD_ROWS && bytes < AHEAD_BYTES {
            let Some(next) = self.rows.next().transpose()? else { break };
            self.converter.study(&next);
            bytes += next.bytes();
            self.ahead.push_back(next);
        }
        // With no decimal comma in sight, a point is what it usually is.
        self.converter.learnt.numbers.doubts_points = false;
        self.converter.event(row).map_err(|doubt| FileError::at(row.line, doubt))
    }
}

impl Row {
    fn bytes(&self) -> usize {
        match &self.content {
            Content::Cells(cells) => {
                cells.iter().map(|(_, cell)| size_of::<(Rc<Place>, String)>() + cell.len()).sum()
            }
            Content::Json(json) => json.len(),
            Content::Broken { text, .. } => text.len(),
        }
    }
}

//! A data file holds JSON, as a message would, or a table. It may be in gzip.
//!
//! Its rows are cut out one after another, and converted in batches on all cores. What one row shows can change how later
//! ones are read, so a core's share counts only if it began with all that was known by then. The rest goes again, in turn.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::thread;

use csv::ByteRecord;
use flate2::bufread::MultiGzDecoder;

use crate::convert::Converter;
use crate::events::{Event, Events};
use crate::head::{Head, Kind};
use crate::{Layout, is_gzip, json, table, text};

/// How far a file is read on, for a value that settles an ambiguous one.
const AHEAD_ROWS: usize = 20_000;
const AHEAD_BYTES: usize = 32 << 20;
/// So many go in turn first. They settle most that there is to settle, and a small file needs no threads.
const FIRST_ROWS: usize = if cfg!(test) { 1 } else { 1000 };
const BATCH_ROWS: usize = if cfg!(test) { 5 } else { 8000 };
const BATCH_BYTES: usize = 2 << 20;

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

/// What a file has at one place.
pub(crate) struct Row {
    pub line: u64,
    pub content: Content,
}

pub(crate) enum Content {
    Cells(ByteRecord),
    /// Most often one event, but it has yet to be looked at.
    Line(Vec<u8>),
    Json(String),
    Broken {
        text: Vec<u8>,
        problem: String,
    },
}

/// Gives the next row, in the memory of one that is spent.
pub(crate) type Rows<'a> = Box<dyn FnMut(Option<Content>) -> Result<Option<Row>, FileError> + 'a>;

/// Gives `each` the events in a file, in order. `name` is the file's, less its extension.
pub fn read_file<E: From<FileError>>(
    file: impl Read,
    name: Option<&str>,
    layout: &Layout,
    mut each: impl FnMut(Event) -> Result<(), E>,
) -> Result<(), E> {
    let mut file = BufReader::new(file);
    let is_packed = is_gzip(file.fill_buf().map_err(FileError::from)?);
    let file: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let (mut file, mut notes) = (text(file), Vec::new());
    let Head { lines, start, mut kind } = Head::read(&mut file, layout, &mut notes)?;
    let rest = Cursor::new(lines[start..].concat()).chain(file);
    let rows = match &mut kind {
        Kind::Table(table) => table::rows(table, start as u64 + 1, rest, layout, &mut notes)?,
        kind => json::rows(&lines[..start], rest, layout.source.spelling.format, matches!(kind, Kind::Json)),
    };
    let mut file = File {
        rows: Ahead { rows, read: VecDeque::new(), spent: Vec::new(), end: None },
        converter: Converter::new(layout, name, &kind),
        each: |mut event: Event| {
            event.notes.append(&mut notes);
            each(event)
        },
    };
    // The hour that comes twice is settled by the order of all rows.
    let is_parallel = layout.is_parallel && layout.all_spelling().time_zone.is_none();
    let mut in_turn = if is_parallel { FIRST_ROWS } else { usize::MAX };
    while file.take_in_turn(in_turn)? {
        in_turn = file.take_in_batches()?;
    }
    file.rows.end.into_iter().try_for_each(|end| Ok(end?))
}

/// A file's rows, of which some may have been read before their turn.
struct Ahead<'a> {
    rows: Rows<'a>,
    read: VecDeque<Row>,
    spent: Vec<Content>,
    /// How it has ended, which counts only after the rows before.
    end: Option<Result<(), FileError>>,
}

impl Ahead<'_> {
    /// The first that has not been read.
    fn unread(&mut self) -> Option<Row> {
        match self.end.is_none().then(|| (self.rows)(self.spent.pop()))? {
            Ok(Some(row)) => return Some(row),
            end => self.end = Some(end.map(drop)),
        }
        None
    }

    fn next(&mut self) -> Option<Row> {
        self.read.pop_front().or_else(|| self.unread())
    }

    fn batch(&mut self) -> Vec<Row> {
        let (mut batch, mut bytes) = (Vec::with_capacity(BATCH_ROWS), 0);
        while batch.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(row) = self.next()
        {
            bytes += row.bytes();
            batch.push(row);
        }
        batch
    }

    fn recycle(&mut self, rows: impl IntoIterator<Item = Row>) {
        let is_small =
            |row: &Row| matches!(row.content, Content::Cells(_) | Content::Line(_)) && row.bytes() < 1024;
        self.spent.extend(rows.into_iter().filter(is_small).map(|row| row.content));
    }
}

struct File<'a, F> {
    rows: Ahead<'a>,
    converter: Converter<'a>,
    each: F,
}

impl<E: From<FileError>, F: FnMut(Event) -> Result<(), E>> File<'_, F> {
    /// False at the file's end.
    fn take_in_turn(&mut self, count: usize) -> Result<bool, E> {
        let mut events = Events::default();
        for _ in 0..count {
            let Some(row) = self.rows.next() else { return Ok(false) };
            if self.converter.convert(std::slice::from_ref(&row), &mut events).is_err() {
                self.settle(&row, &mut events)?;
            }
            events.drain(&mut self.each)?;
            self.rows.recycle([row]);
        }
        Ok(true)
    }

    /// Reads on until the file shows how an ambiguous row is meant.
    fn settle(&mut self, row: &Row, events: &mut Events) -> Result<(), FileError> {
        let File { rows, converter, .. } = self;
        let (mut count, mut bytes) = (0, 0);
        while !converter.study(row) && count < AHEAD_ROWS && bytes < AHEAD_BYTES {
            if count == rows.read.len() {
                let Some(next) = rows.unread() else { break };
                rows.read.push_back(next);
            }
            converter.study(&rows.read[count]);
            (count, bytes) = (count + 1, bytes + rows.read[count].bytes());
        }
        // With no decimal comma in sight, a point is what it usually is.
        converter.learnt.numbers.doubts_points = false;
        converter.convert(std::slice::from_ref(row), events)
    }

    /// Until the file ends, or something is to be learnt or settled. Says how many rows must then go in turn.
    fn take_in_batches(&mut self) -> Result<usize, E> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (mut batch, mut done) = (self.rows.batch(), Vec::<Events>::new());
        while !batch.is_empty() {
            let (known, share) = (self.converter.clone(), batch.len().div_ceil(cores));
            let convert = |rows| {
                let (mut converter, mut events) = (known.clone(), Events::default());
                let is_sure =
                    converter.convert(rows, &mut events).is_ok() && converter.learnt == known.learnt;
                is_sure.then_some(events)
            };
            let next;
            (next, done) = thread::scope(|scope| {
                let shares =
                    Vec::from_iter(batch.chunks(share).map(|rows| scope.spawn(move || convert(rows))));
                done.iter_mut().try_for_each(|events| events.drain(&mut self.each))?;
                let next = self.rows.batch();
                Ok::<_, E>((next, Vec::from_iter(shares.into_iter().map_while(|it| it.join().ok()?))))
            })?;
            let unsure = batch.split_off(batch.len().min(done.len() * share));
            self.rows.recycle(std::mem::replace(&mut batch, next));
            if !unsure.is_empty() {
                let again = unsure.into_iter().chain(batch.drain(..));
                again.rev().for_each(|row| self.rows.read.push_front(row));
            }
        }
        done.iter_mut().try_for_each(|events| events.drain(&mut self.each))?;
        Ok(BATCH_ROWS)
    }
}

impl Row {
    fn bytes(&self) -> usize {
        match &self.content {
            Content::Cells(cells) => cells.as_slice().len() + size_of::<usize>() * cells.len(),
            Content::Json(json) => json.len(),
            Content::Line(text) | Content::Broken { text, .. } => text.len(),
        }
    }
}

//! The rows of a file of separated values.

use std::borrow::Cow;
use std::io::Read;

use csv::{ByteRecord, ReaderBuilder};
use garoa_event::Place;
use smallvec::SmallVec;

use crate::file::{Content, FileError, Row, Rows};
use crate::layout::Columns;
use crate::text::NOT_TEXT;
use crate::{Layout, MAX_MESSAGE_BYTES, are_alike};

/// Columns that are skipped may make a row longer than its event.
const MAX_ROW_BYTES: u64 = 8 * MAX_MESSAGE_BYTES as u64;

type Cell<'a> = Cow<'a, [u8]>;

pub(crate) struct Table {
    pub separator: u8,
    has_header: bool,
    header: Option<ByteRecord>,
    /// The field of each, unless the header has yet to say.
    columns: Option<Columns>,
    /// The time, if two columns make it.
    joined: Option<Place>,
}

/// A row's values, each with its field.
pub(crate) struct Cells<'a> {
    pub values: SmallVec<[(&'a Place, Cow<'a, str>); 12]>,
    pub is_total: bool,
}

/// `file` starts at `first_line`, with the header if there is one.
pub(crate) fn rows<'a>(
    table: &mut Table,
    first_line: u64,
    file: impl Read + 'a,
    layout: &Layout,
    notes: &mut Vec<String>,
) -> Result<Rows<'a>, FileError> {
    let Table { separator, has_header, header, columns, joined } = table;
    let mut records = records(file, *separator, first_line);
    *header = if *has_header { records(ByteRecord::new())?.map(|(_, header)| header) } else { None };
    let titles = header.iter().flat_map(|header| trimmed(header, *separator));
    let titles = Vec::from_iter(titles.map(|title| String::from_utf8_lossy(&title).into_owned()));
    let columns = columns.get_or_insert_with(|| named(&titles, layout));
    for field in layout.schema().leaves() {
        let (name, is_time) = (&field.name, layout.time() == Some(&field));
        match columns.iter().flatten().filter(|column| field.path.starts_with(&column.path)).count() {
            0 if layout.is_in_name(&field) || name == crate::DELETED => {}
            0 if is_time => {
                let problem =
                    format!("there is no column `{name}` for the time; `--columns` renames columns");
                return Err(FileError::at(first_line, problem));
            }
            0 => notes.push(format!("there is no column `{name}`, so that field is null")),
            1 => {}
            2 if is_time => *joined = Some(field.clone()),
            _ => return Err(FileError::at(first_line, format!("the header has `{name}` twice"))),
        }
    }
    Ok(Box::new(move |spent| {
        let spent = if let Some(Content::Cells(record)) = spent { record } else { ByteRecord::new() };
        Ok(records(spent)?.map(|(line, record)| Row { line, content: Content::Cells(record) }))
    }))
}

impl Table {
    pub fn new(separator: u8, has_header: bool, columns: Option<Columns>) -> Table {
        Table { separator, has_header, header: None, columns, joined: None }
    }

    /// `None` if the row is empty, or the header again, as in files that were joined.
    pub fn cells<'a>(&'a self, record: &'a ByteRecord) -> Option<Result<Cells<'a>, String>> {
        let cells = trimmed(record, self.separator);
        let first =
            cells.iter().find(|cell| !cell.is_empty()).filter(|_| Some(record) != self.header.as_ref())?;
        let is_total = ["total", "totals", "grand total", "sum"]
            .iter()
            .any(|it| first.eq_ignore_ascii_case(it.as_bytes()));
        let columns = self.columns.as_deref().unwrap_or_default();
        let (count, width) = (cells.len(), columns.len());
        if cells.iter().skip(width).any(|cell| !cell.is_empty()) || (count == 1 && width > 2) {
            return Some(Err(format!("the row has {count} value(s), and the table has {width} columns")));
        }
        let mut values = SmallVec::<[(&Place, Cow<str>); 12]>::new();
        for (cell, field) in
            cells.into_iter().zip(columns).filter_map(|(cell, field)| Some((cell, field.as_ref()?)))
        {
            let text = match cell {
                Cow::Borrowed(cell) => str::from_utf8(cell).map(|text| Cow::from(text.trim())),
                Cow::Owned(cell) => str::from_utf8(&cell).map(|text| text.trim().to_owned().into()),
            };
            let Ok(text) = text else { return Some(Err(format!("`{}`: {NOT_TEXT}", field.name))) };
            let joined = self.joined.as_ref().filter(|it| it.path == field.path);
            match joined.and_then(|_| values.iter_mut().find(|(other, _)| other.path == field.path)) {
                Some((_, first)) => *first = date_and_time(first, &text).into(),
                None => values.push((field, text)),
            }
        }
        Some(Ok(Cells { values, is_total }))
    }

    pub fn text(&self, record: &ByteRecord) -> Vec<u8> {
        Vec::from_iter(record).join(&self.separator)
    }
}

/// The field of each title. Columns called `date` and `time` go to the time together, unless another field has one of them.
pub(crate) fn named(titles: &[String], layout: &Layout) -> Columns {
    let mut columns = Vec::from_iter(titles.iter().map(|title| layout.field(title)));
    let parts = ["date", "time"].map(|name| titles.iter().position(|title| are_alike(name, title)));
    if let ([Some(date), Some(clock)], Some(time)) = (parts, layout.time()) {
        let fits = |(at, field): (usize, &Option<Place>)| match at == date || at == clock {
            true => field.as_ref().is_none_or(|field| field == time),
            false => field.as_ref() != Some(time),
        };
        if columns.iter().enumerate().all(fits) {
            (columns[date], columns[clock]) = (Some(time.clone()), Some(time.clone()));
        }
    }
    columns
}

/// The cells of one line.
pub(crate) fn cells(line: &[u8], separator: u8) -> Vec<String> {
    // Setting up a reader costs more than a small file does.
    if !line.contains(&b'"') {
        return String::from_utf8_lossy(line)
            .split(char::from(separator))
            .map(|it| it.trim().into())
            .collect();
    }
    let record =
        dialect(separator).from_reader(line).into_byte_records().flatten().next().unwrap_or_default();
    trimmed(&record, separator).iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect()
}

fn dialect(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).flexible(true).has_headers(false);
    builder
}

/// Gives the next with its line, in the memory of the one that it is given.
fn records(
    file: impl Read,
    separator: u8,
    first_line: u64,
) -> impl FnMut(ByteRecord) -> Result<Option<(u64, ByteRecord)>, FileError> {
    // One more line break ends the last record. Only an open quote reads on to a second.
    let file = file.chain(&b"\n"[..]).chain(&b"\n"[..]).take(0);
    let mut reader = dialect(separator).from_reader(file);
    move |mut record| {
        reader.get_mut().set_limit(MAX_ROW_BYTES);
        let is_read = reader.read_byte_record(&mut record);
        // Counted from its end, since the position of its start is before any blank lines.
        let breaks = record.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        let line = first_line + reader.position().line() - 1 - breaks;
        let has_ended = reader.get_ref().get_ref().get_ref().1.is_empty();
        match is_read {
            _ if reader.get_ref().limit() == 0 => {
                Err(FileError::at(line, "a row is over the limit of 8 MiB, or a quote is not closed"))
            }
            Ok(false) => Ok(None),
            _ if has_ended => Err(FileError::at(line, "a quote is not closed")),
            Ok(true) => Ok(Some((line - 1, record))),
            Err(error) => Err(FileError::Io(error.into())),
        }
    }
}

/// The cells without the spaces around them. A quote that follows a space is plain text to the library, so
/// such a cell is put together again here.
fn trimmed(record: &ByteRecord, separator: u8) -> SmallVec<[Cell<'_>; 16]> {
    let is_closed = |cell: &[u8]| cell.iter().filter(|byte| **byte == b'"').count() % 2 == 0;
    let (mut cells, mut parts) = (SmallVec::new(), record.iter());
    while let Some(part) = parts.next() {
        if !matches!((part, part.trim_ascii()), ([b' ', ..], [b'"', ..])) {
            cells.push(part.trim_ascii().into());
            continue;
        }
        let (mut cell, mut is_open) = (part.to_vec(), !is_closed(part));
        while is_open && let Some(more) = parts.next() {
            cell.push(separator);
            cell.extend(more);
            is_open = is_closed(more);
        }
        let inside = str::from_utf8(&cell).ok().and_then(|it| it.trim().strip_prefix('"')?.strip_suffix('"'));
        cells.push(inside.map_or(cell.trim_ascii().to_vec(), |it| it.replace("\"\"", "\"").into()).into());
    }
    cells
}

/// From two cells, in either order. If neither is just a time of day, the longer has both.
fn date_and_time(first: &str, second: &str) -> String {
    let is_clock = |cell: &str| cell.find(':').is_some_and(|at| at <= 2);
    let is_whole = |cell: &str| {
        cell.len() > 12 && (cell.contains(':') || cell.parse::<f64>().is_ok()) && !is_clock(cell)
    };
    match (first, second) {
        ("", _) | (_, "") => String::new(),
        _ if is_whole(first) || is_whole(second) => {
            if first.len() > second.len() { first } else { second }.into()
        }
        _ if is_clock(first) => format!("{second} {first}"),
        _ => format!("{first} {second}"),
    }
}

//! Reads a file's first lines, to find what kind it is and where its data starts.

use std::io::{BufRead, Read};

use garoa_event::{Place, Type};

use crate::layout::Columns;
use crate::number::Numbers;
use crate::table::{Table, cells, named};
use crate::text::NOT_TEXT;
use crate::{Decimal, FileError, Layout, MAX_MESSAGE_BYTES, time};

/// A line may hold a whole JSON document.
pub(crate) const MAX_LINE_BYTES: u64 = 256 << 20;

/// How far down a header may be.
const LINES: usize = 100;
/// The same with blank lines, each of which takes far more room here than in its file.
const ALL_LINES: usize = 100_000;
/// After this many rows of data, no header is looked for.
const ROWS: usize = 3;
/// The comma is last, since the others' files may have it in their numbers.
const SEPARATORS: &[u8] = b"\t|;,";

pub(crate) struct Head {
    /// All that has been read, with line breaks.
    pub lines: Vec<Vec<u8>>,
    /// The index of the header, or of the first line of data.
    pub start: usize,
    pub kind: Kind,
}

pub(crate) enum Kind {
    Json,
    /// Lines of forms or bare values.
    Messages,
    Table(Table),
}

impl Head {
    /// Reads no further than it must, since more may be hours in coming.
    pub fn read(
        file: &mut impl BufRead,
        layout: &Layout,
        notes: &mut Vec<String>,
    ) -> Result<Head, FileError> {
        let mut separators = layout.separator.map_or(SEPARATORS.to_vec(), |given| vec![given]);
        let (mut lines, mut seen) = (Vec::new(), Vec::new());
        // The line that names the most fields, and the lines that could be data with no header.
        let (mut header, mut rows) = (None::<(usize, usize, u8)>, Vec::new());
        let mut line = Vec::new();
        while seen.len() < LINES && read_line(file, lines.len() as u64 + 1, &mut line)? {
            let at = lines.len();
            if at == ALL_LINES {
                return Err(FileError::at(1, format!("no data starts in the first {ALL_LINES} lines")));
            }
            lines.push(std::mem::take(&mut line));
            let line = lines[at].trim_ascii();
            if line.is_empty() {
                lines[at] = Vec::from(b"\n");
                continue;
            } else if header.is_none() && is_json(line) {
                return Ok(Head { lines, start: at, kind: Kind::Json });
            } else if seen.is_empty() && is_bare(line, layout) {
                return Ok(Head { lines, start: at, kind: Kind::Messages });
            } else if (seen.is_empty() && line.contains(&0)) || line.starts_with(b"PK\x03") {
                return Err(FileError::at(at as u64 + 1, format!("{NOT_TEXT}, in CSV or JSON")));
            } else if let Some(separator) = sep_line(&lines[at]) {
                separators = vec![layout.separator.unwrap_or(separator)];
                continue;
            }
            seen.push(at);
            if line.len() > MAX_MESSAGE_BYTES {
                break;
            }

            let readings = Vec::from_iter(separators.iter().map(|it| (*it, cells(&lines[at], *it))));
            let (row, is_in_doubt) = as_row(&readings, layout);
            let is_data =
                row.as_ref().is_some_and(|(_, columns)| columns.iter().any(|it| is_typed(it, layout)));
            for (separator, cells) in &readings {
                let named = named(cells, layout).iter().flatten().count();
                if named > header.map_or(0, |(most, ..)| most) && (named > 1 || !is_data) {
                    header = Some((named, at, *separator));
                }
            }
            rows.extend(row.map(|(separator, columns)| (at, separator, columns, is_in_doubt)));
            let is_header = header.is_some_and(|(named, ..)| named >= layout.schema().fields().len().min(2));
            if is_header || (is_data && (rows.len() >= ROWS || layout.columns.is_some())) {
                break;
            }
        }

        let (start, table) = match (header, rows.into_iter().next(), seen.first()) {
            (_, _, None) => return Ok(Head { start: 0, lines: Vec::new(), kind: Kind::Json }),
            (Some((_, at, separator)), ..) => (at, Table::new(separator, true, layout.columns.clone())),
            (None, Some((at, .., true)), _) => {
                let problem = "with no header, this may be two values or one; `--decimal point` or `--decimal comma` says which";
                return Err(FileError::at(at as u64 + 1, problem));
            }
            (None, Some((at, separator, columns, _)), _) => {
                let start = first_row(&lines[..at], separator, columns.len(), layout)?;
                if layout.columns.is_none() {
                    let names = Vec::from_iter(columns.iter().flatten().map(|field| &*field.name));
                    notes.push(format!(
                        "there is no header, so the columns are taken to be {}",
                        names.join(", ")
                    ));
                }
                (start, Table::new(separator, false, Some(columns)))
            }
            (None, None, Some(&start))
                if layout.source.is_form(String::from_utf8_lossy(&lines[start]).trim()) =>
            {
                return Ok(Head { lines, start, kind: Kind::Messages });
            }
            (None, None, Some(first)) => return Err(FileError::at(*first as u64 + 1, no_layout(layout))),
        };
        if let Some(title) = seen.first().filter(|first| **first < start) {
            let title = String::from_utf8_lossy(lines[*title].trim_ascii());
            notes.push(format!(
                "the table starts at line {}; what is above it is skipped: {title:.40}",
                start + 1
            ));
        }
        Ok(Head { lines, start, kind: Kind::Table(table) })
    }
}

/// In place of what `line` had, with its line break. False at the end of the file.
pub(crate) fn read_line(file: &mut impl BufRead, number: u64, line: &mut Vec<u8>) -> Result<bool, FileError> {
    line.clear();
    match file.take(MAX_LINE_BYTES).read_until(b'\n', line)? as u64 {
        MAX_LINE_BYTES => Err(FileError::at(number, "the line is over the limit of 256 MiB")),
        length => Ok(length > 0),
    }
}

/// As a device would send it, and as no table has it.
fn is_bare(line: &[u8], layout: &Layout) -> bool {
    let is_array = || line.starts_with(b"[") && crate::decoder::is_json(line);
    let is_ended = matches!(line.iter().position(|byte| *byte == 0), Some(at @ 1..) if line[at..].iter().all(|it| *it == 0));
    layout.source.bare.is_some() && (is_ended || is_array())
}

/// The first way in which a line could be a row. `101,4` may be two values, or one with a decimal comma.
fn as_row(readings: &[(u8, Vec<String>)], layout: &Layout) -> (Option<(u8, Columns)>, bool) {
    let mut fitting =
        readings.iter().filter_map(|(separator, cells)| Some((*separator, columns(cells, layout)?)));
    let first = fitting.next();
    let is_one_number = |columns: &Columns| matches!(&columns[..], [only] if is_typed(only, layout));
    let wider = fitting.find(|(separator, columns)| *separator == b',' && columns.len() == 2);
    match wider.filter(|_| first.as_ref().is_some_and(|(_, columns)| is_one_number(columns))) {
        None => (first, false),
        Some(wider) => {
            match (layout.all_spelling().decimal, Numbers::new(Some(Decimal::Comma)).read(&readings[0].1[0]))
            {
                (Some(Decimal::Point), _) | (_, Err(_)) => (Some(wider), false),
                (decimal, _) => (first, decimal.is_none()),
            }
        }
    }
}

/// Not a title in brackets, nor a row that starts with an id in braces.
fn is_json(line: &[u8]) -> bool {
    let second = line[1..].trim_ascii_start().first();
    matches!((line[0], second), (b'{', None | Some(b'"' | b'\'' | b'}')) | (b'[', None | Some(b'{' | b']')))
}

/// Excel's `sep=;`.
fn sep_line(line: &[u8]) -> Option<u8> {
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    let (start, separator) = (line.get(..4)?, *line.get(4)?);
    (start.eq_ignore_ascii_case(b"sep=") && separator.is_ascii() && separator != b'\n').then_some(separator)
}

/// The columns under which these cells could be a row of data.
fn columns(cells: &[String], layout: &Layout) -> Option<Columns> {
    let all = (0..layout.schema().fields().len()).map(|at| layout.schema().place_at(at));
    let all = all.filter(|it| it.name != crate::DELETED);
    let fields = |keep: &dyn Fn(&Place) -> bool| all.clone().filter(keep).map(Some).collect();
    let choices: Vec<Vec<_>> = match &layout.columns {
        Some(given) => vec![given.clone()],
        None => vec![
            fields(&|_| true),
            fields(&|it| Some(it) != layout.from_name.as_ref()),
            fields(&|it| !layout.is_in_name(it)),
        ],
    };
    choices.into_iter().find(|columns| {
        let mut typed = cells.iter().zip(columns).filter(|(_, field)| is_typed(field, layout)).peekable();
        let fits = cells.get(columns.len()..).is_some_and(|more| more.iter().all(String::is_empty));
        fits && (typed.peek().is_none() || typed.any(|(cell, _)| is_value(cell, layout)))
    })
}

/// Whether a column's values can be told from its title.
fn is_typed(field: &Option<Place>, layout: &Layout) -> bool {
    field.as_ref().is_some_and(|it| it.ty != Type::String || layout.time() == Some(it))
}

fn is_value(cell: &str, layout: &Layout) -> bool {
    let spelling = &layout.all_spelling();
    cell.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit())
        || ["true", "false", "nan"].iter().any(|word| cell.eq_ignore_ascii_case(word))
        || spelling.missing.iter().any(|marker| marker == cell)
        || (cell.contains(':') && time::read(cell, spelling, &mut None).is_ok())
}

/// Where a table with no header starts, given the lines above its first good row. Damaged rows are not titles.
fn first_row(above: &[Vec<u8>], separator: u8, width: usize, layout: &Layout) -> Result<usize, FileError> {
    for (at, cells) in above.iter().map(|line| cells(line, separator)).enumerate() {
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        if filled > 1 && cells.iter().any(|cell| is_value(cell, layout)) {
            return Ok(at);
        } else if filled == width && layout.columns.is_none() {
            return Err(FileError::at(at as u64 + 1, no_layout(layout)));
        }
    }
    Ok(above.len())
}

fn no_layout(layout: &Layout) -> String {
    match &layout.columns {
        Some(given) => format!(
            "no row has the {} values that `--columns` names; give it `_` for each column to skip, or try `--separator`",
            given.len()
        ),
        None => format!(
            "expected JSON, a header that names some of the source's fields ({}), or rows of just those; \
             `--columns` and `--separator` describe other tables",
            layout.schema()
        ),
    }
}

//! Separated values with a header, turned into JSON events.

use std::io::{BufRead, Cursor, Read};

use csv::{ByteRecord, ReaderBuilder, Trim};
use garoa_event::{Field, Schema, Type};
use serde_json::value::RawValue;

use crate::file::{Events, FileError, sized};

const SEPARATORS: [u8; 4] = *b",;|\t";

/// `header` is line `first_line` of the file, and `rest` is what follows it.
pub(crate) fn read<'a>(
    header: Vec<u8>,
    first_line: u64,
    rest: impl BufRead + 'a,
    schema: &Schema,
    no_column: impl FnMut(&Field),
) -> Result<Events<'a>, FileError> {
    let (separator, columns) =
        columns(&header, schema).map_err(|problem| FileError::Line { line: first_line, problem })?;
    schema
        .fields()
        .iter()
        .filter(|field| !columns.iter().flatten().any(|column| column == *field))
        .for_each(no_column);
    let records =
        dialect(separator).has_headers(true).from_reader(Cursor::new(header).chain(rest)).into_byte_records();
    Ok(Box::new(records.filter_map(move |record| {
        let record = match record {
            Ok(record) if record.iter().all(<[u8]>::is_empty) => return None,
            Ok(record) => record,
            Err(error) => return Some(Err(FileError::Io(error.into()))),
        };
        let line = first_line - 1 + record.position().map_or(0, csv::Position::line);
        Some(match object(&record, &columns) {
            Ok(json) => sized(json.into_bytes(), line),
            Err(problem) => sized(Vec::from_iter(&record).join(&separator), line)
                .and_then(|text| Err(FileError::Row { line, problem, text })),
        })
    })))
}

fn dialect(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).trim(Trim::All).flexible(true).has_headers(false);
    builder
}

/// The separator under which the header names the most fields, and the field of each column.
fn columns(header: &[u8], schema: &Schema) -> Result<(u8, Vec<Option<Field>>), String> {
    let field = |title: &str| {
        let any_case = || schema.fields().iter().position(|field| field.name.eq_ignore_ascii_case(title));
        Some(schema.fields()[schema.index_of(title).or_else(any_case)?].clone())
    };
    let reading = |separator| {
        let titles = dialect(separator).from_reader(header).into_byte_records().next()?.ok()?;
        Some((
            separator,
            titles.iter().map(|title| field(str::from_utf8(title).ok()?.trim())).collect::<Vec<_>>(),
        ))
    };
    let named = |(_, columns): &(u8, Vec<Option<Field>>)| columns.iter().flatten().count();
    let Some((separator, columns)) =
        SEPARATORS.into_iter().rev().filter_map(reading).max_by_key(named).filter(|best| named(best) > 0)
    else {
        return Err(format!("expected JSON, or a header that names some of the source's fields ({schema})"));
    };
    for (index, field) in columns.iter().enumerate() {
        if let Some(field) = field.as_ref().filter(|_| columns[..index].contains(field)) {
            return Err(format!("the header has `{}` twice", field.name));
        }
    }
    Ok((separator, columns))
}

fn object(record: &ByteRecord, columns: &[Option<Field>]) -> Result<String, String> {
    if record.iter().skip(columns.len()).any(|cell| !cell.is_empty()) {
        return Err(format!("there are {} values, and the header has {}", record.len(), columns.len()));
    }
    if record.len() < columns.len() && record.iter().next_back().is_some_and(|cell| cell.contains(&b'\n')) {
        return Err("a quote is not closed".into());
    }
    let mut members = Vec::new();
    for (cell, field) in record.iter().zip(columns) {
        let Some(Field { name, ty }) = field else { continue };
        let cell = str::from_utf8(cell)
            .map_err(|_| format!("`{name}` is not UTF-8 text; save the file as UTF-8"))?;
        members.push(format!("{}:{}", quoted(name), value(cell.trim(), ty)));
    }
    Ok(format!("{{{}}}", members.join(",")))
}

/// A cell as JSON. One that is not of its type goes as a string, for the source to set aside.
fn value(cell: &str, ty: &Type) -> String {
    if cell.is_empty() || (*ty != Type::String && cell.eq_ignore_ascii_case("nan")) {
        return "null".into();
    }
    let typed = match ty {
        Type::String => None,
        Type::Bool => cell.to_ascii_lowercase().parse::<bool>().ok().map(|truth| truth.to_string()),
        Type::Int | Type::Long | Type::Double => match cell.parse::<i64>() {
            Ok(whole) => Some(whole.to_string()),
            Err(_) => cell
                .parse::<f64>()
                .ok()
                .filter(|number| number.is_finite())
                .map(|number| format!("{number:?}")),
        },
        Type::Array(_) | Type::Record(_) => {
            serde_json::from_str::<&RawValue>(cell).ok().map(|json| json.get().replace(['\r', '\n'], " "))
        }
    };
    typed.unwrap_or_else(|| quoted(cell))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

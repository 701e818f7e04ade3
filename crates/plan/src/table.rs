//! Tables. One is a source in the cloud that keeps the latest row for each key, and rules look rows up in copies of it.

use garoa_event::{Field, Row, Schema, Type, encode_row};
use garoa_input::{DELETED, Decoder, FileError, Layout, read_file};
use garoa_logic::{MAX_MODULE_BYTES, ModuleFile};
use serde::{Deserialize, Serialize};
use toml::{Spanned, Value};

use crate::file::{TableTable, Word};
use crate::report::Report;
use crate::settings::{self, Role};
use crate::{Link, Operator, Source, Spec};

/// Of a table's rows, as they are encoded.
pub const MAX_TABLE_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub key: Vec<String>,
    /// Stored and fetched by its hash, as a module is.
    pub file: Option<ModuleFile>,
}

impl Operator {
    /// If it is a table, or an end of a link that carries one.
    pub fn table_key(&self) -> Option<&[String]> {
        match &self.spec {
            Spec::Source(Source { table: Some(table), .. }) => Some(&table.key),
            Spec::Outlet(Link { table_key, .. }) | Spec::Inlet(Link { table_key, .. }) => {
                table_key.as_deref()
            }
            _ => None,
        }
    }
}

impl Table {
    /// Gives `each` the rows of its file, as the table's `decoder` reads them.
    pub fn read_file(
        &self,
        decoder: &Decoder,
        mut each: impl FnMut(Row) -> Result<(), String>,
    ) -> Result<(), String> {
        let (Some(file), layout) = (&self.file, Layout::new(decoder.clone())) else { return Ok(()) };
        let outcome = read_file(&file.bytes()[..], None, &layout, |event| {
            let read = || decoder.read(&String::from_utf8_lossy(event.payload), None);
            let reading = event.problem.map_or_else(|| read().map_err(|it| it.to_string()), Err);
            reading
                .and_then(|it| each(it.values.into()))
                .map_err(|problem| FileError::Line { line: event.line, problem })
        });
        outcome.map_err(|error| error.to_string())
    }
}

/// What is published to a table has one more field than its rows.
pub(crate) fn with_deleted(report: &mut Report, heading: &Word, schema: &Schema) -> Schema {
    if schema.index_of(DELETED).is_some() {
        report.error(heading.span(), format!("every table has the field `{DELETED}` already"), None);
        return schema.clone();
    }
    Schema::new([schema.fields(), &[Field { name: DELETED.into(), ty: Type::Bool }]].concat())
}

/// A table's fields, as rules see them.
pub fn without_deleted(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().filter(|field| field.name != DELETED).cloned().collect())
}

pub(crate) fn check(report: &mut Report, name: &str, table: &TableTable, decoder: &Decoder) -> Table {
    let (given, schema) = (table.key.get_ref(), without_deleted(decoder.schema()));
    let names = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
    let key: Option<Vec<String>> = names.iter().map(|it| Value::as_str(it).map(str::to_owned)).collect();
    let key = key.filter(|key| !key.is_empty()).unwrap_or_else(|| {
        report.error(table.key.span(), r#"a key is a field, or a list such as ["site", "bed"]"#, None);
        Vec::new()
    });
    for field in &key {
        settings::field(report, &Spanned::new(table.key.span(), field.clone()), Role::Key, name, &schema);
        if schema.index_of(field).is_none() && schema.place(field).is_some() {
            report.error(table.key.span(), "a table's key cannot be inside a record", None);
        }
    }
    let file = table.file.as_ref().and_then(|word| report.text.modules.get(word.get_ref())).cloned();
    let checked = Table { key, file };
    if let Some(word) = &table.file {
        check_file(report, word, &checked, decoder);
    }
    checked
}

/// A row that is set aside as the pipeline starts could be a limit that nobody misses.
fn check_file(report: &mut Report, word: &Word, table: &Table, decoder: &Decoder) {
    let key =
        Vec::from_iter(table.key.iter().filter_map(|name| Some((name, decoder.schema().index_of(name)?))));
    let (mut bytes, mut filled) = (Vec::new(), vec![false; decoder.schema().fields().len()]);
    let check_row = |row: Row| {
        encode_row(&row, &mut bytes);
        filled.iter_mut().zip(row.iter()).for_each(|(filled, value)| *filled |= !value.is_null());
        match key.iter().find(|(_, at)| row[*at].is_null()) {
            Some((name, _)) => Err(format!("its key, `{name}`, is missing")),
            None if bytes.len() > MAX_TABLE_BYTES => Err("the table is over the limit of 32 MiB".into()),
            None => Ok(()),
        }
    };
    let outcome = match &table.file {
        None => Err("there is no such file".into()),
        Some(file) if file.bytes().len() > MAX_MODULE_BYTES => {
            Err("it is over the limit of 4 MiB; pack it with gzip, or send it with `garoa feed`".into())
        }
        Some(_) => table.read_file(decoder, check_row),
    };
    if let Err(problem) = outcome {
        return report.error(word.span(), format!("cannot read `{word}`: {problem}"), None);
    }
    let fields = decoder.schema().fields().iter().zip(filled);
    for (field, _) in fields.filter(|(field, filled)| !filled && !bytes.is_empty() && field.name != DELETED) {
        report.warning(word.span(), format!("no row of `{word}` has a value for `{}`", field.name), None);
    }
}

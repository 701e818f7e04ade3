//! Checks the settings that say how a source's events are written.

use std::str::FromStr;

use garoa_input::{Spelling, check_format};
use toml::Value;

use crate::file::{SourceTable, Word};
use crate::report::Report;

pub(crate) fn check(report: &mut Report, table: &SourceTable) -> Spelling {
    if let (Some(word), None) = (&table.time_unit, &table.time) {
        report.error(
            word.span(),
            "`time_unit` needs events that bring their own time",
            Some(r#"add `time = "FIELD"`"#.into()),
        );
    }
    if let Some((word, Err(problem))) =
        table.time_format.as_ref().map(|word| (word, check_format(word.get_ref())))
    {
        let help = r#"write it as for strptime, such as "%d.%m.%Y %H:%M""#.to_owned();
        report.error(word.span(), format!("this format cannot give a time: {problem}"), Some(help));
    }
    Spelling {
        format: table.format,
        missing: markers(report, table),
        decimal: parsed(report, &table.decimal),
        dates: parsed(report, &table.dates),
        time_format: table.time_format.as_ref().map(|word| word.get_ref().clone()),
        time_unit: parsed(report, &table.time_unit),
        time_zone: parsed(report, &table.time_zone),
    }
}

fn parsed<T: FromStr<Err = &'static str>>(report: &mut Report, word: &Option<Word>) -> Option<T> {
    let word = word.as_ref()?;
    word.get_ref().parse().map_err(|problem| report.error(word.span(), problem, None)).ok()
}

fn markers(report: &mut Report, table: &SourceTable) -> Vec<String> {
    let Some(given) = &table.missing else { return Vec::new() };
    let marker = |value: &Value| match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        _ => None,
    };
    let values = given.get_ref().as_array().map_or(std::slice::from_ref(given.get_ref()), Vec::as_slice);
    values.iter().map(marker).collect::<Option<_>>().unwrap_or_else(|| {
        report.error(given.span(), r#"`missing` lists strings or numbers, such as ["NA", -999]"#, None);
        Vec::new()
    })
}

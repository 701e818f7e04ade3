use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use garoa_epl::Diagnostic;
use serde_json::Value;

use crate::cases::{self, Action, Case, CaseStep, Expected};
use crate::rules::File;
use crate::subject::{Actual, Subject};

pub fn run(paths: &[PathBuf], out: &mut dyn Write, log: &mut dyn Write) -> anyhow::Result<()> {
    let (mut passed, mut failed) = (0, 0);
    for path in files(paths)? {
        let file = File::read(&path)?;
        let cases = cases::parse(&file)?;
        ensure!(!cases.is_empty(), "{} has no `case`", file.name);
        for case in cases {
            let refused = |error| Diagnostic::error(case.span.clone(), format!("{error:#}"));
            // The clock starts at 0, unless the first step is an `at`.
            let start = if let Some(CaseStep { action: Action::At(start), .. }) = case.steps.first() {
                *start
            } else {
                0
            };
            match Subject::start(&case, start, log).map_err(refused).and_then(|subject| check(&case, subject))
            {
                Ok(()) => {
                    passed += 1;
                    writeln!(out, "ok      {}: {}", file.name, case.name)?;
                }
                Err(failure) => {
                    failed += 1;
                    writeln!(
                        out,
                        "FAILED  {}: {}\n{}",
                        file.name,
                        case.name,
                        failure.render(&file.name, &file.text)
                    )?;
                }
            }
        }
    }
    writeln!(out, "{passed} passed, {failed} failed")?;
    ensure!(failed == 0, "{failed} of {} cases failed", passed + failed);
    Ok(())
}

fn files(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut found: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
        found.retain(|file| file.extension().is_some_and(|extension| extension == "cases"));
        ensure!(!found.is_empty(), "{} has no `.cases` files", path.display());
        found.sort();
        files.extend(found);
    }
    Ok(files)
}

impl Actual {
    fn satisfies(&self, expected: &Expected) -> bool {
        self.removed == expected.removed
            && expected.statement.as_ref().is_none_or(|statement| *statement == self.statement)
            && serde_json::from_str(&self.json)
                .is_ok_and(|row| fits(&Value::Object(expected.fields.clone()), &row))
    }
}

/// As it would be written after `expect`.
impl std::fmt::Display for Actual {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{} {}", if self.removed { "removed " } else { "" }, self.statement, self.json)
    }
}

/// Doubles need agree only to nine digits.
fn fits(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            expected.iter().all(|(name, value)| actual.get(name).is_some_and(|actual| fits(value, actual)))
        }
        (Value::Array(expected), Value::Array(actual)) => {
            expected.len() == actual.len() && expected.iter().zip(actual).all(|(a, b)| fits(a, b))
        }
        (Value::Number(a), Value::Number(b)) if b.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-9 * a.abs().max(b.abs()))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() => a.as_f64() == b.as_f64(),
        _ => expected == actual,
    }
}

fn check(case: &Case, mut subject: Subject) -> Result<(), Diagnostic> {
    if case.steps.is_empty() {
        return Err(Diagnostic::error(case.span.clone(), "this case has no steps"));
    }
    for (number, step) in (1..).zip(&case.steps) {
        let rows = subject
            .take(step, number == case.steps.len())
            .map_err(|cause| Diagnostic::error(step.span.clone(), cause.to_string()))?;
        for (i, expected) in step.expected.iter().enumerate() {
            let message = match rows.get(i) {
                Some(row) if row.satisfies(expected) => continue,
                Some(row) => format!("the row is {row}"),
                None => "this row did not come".into(),
            };
            return Err(Diagnostic::error(expected.span.clone(), message));
        }
        if let Some(extra) = rows.get(step.expected.len()) {
            return Err(Diagnostic::error(
                step.span.clone(),
                format!("this gave a row that was not expected: {extra}"),
            ));
        }
    }
    Ok(())
}

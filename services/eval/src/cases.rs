//! Reads the files that `garoa test` runs. Each line begins with a word that says what it is, and a line that
//! is indented continues the one before. What comes before the first `case` begins every case.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use anyhow::anyhow;
use garoa_epl::{Diagnostic, closest};
use garoa_plan::{Release, plan_in_one_process};
use serde_json::{Map, Value};

use crate::rules::{File, Rules};

const WORDS: [&str; 8] = ["case", "pipeline", "rules", "rule", "at", "wait", "send", "expect"];
const UNITS: [(&str, f64); 5] = [("msec", 1.0), ("sec", 1e3), ("min", 6e4), ("hour", 36e5), ("day", 864e5)];

#[derive(Clone, Default)]
pub struct Case {
    pub name: String,
    pub span: Range<usize>,
    pub rules: Rules,
    /// In place of rules.
    pub pipeline: Option<Rc<Release>>,
    pub steps: Vec<CaseStep>,
}

#[derive(Clone)]
pub struct CaseStep {
    pub span: Range<usize>,
    pub action: Action,
    /// All the rows that it gives, in order.
    pub expected: Vec<Expected>,
}

#[derive(Clone)]
pub enum Action {
    At(i64),
    Wait(i64),
    Send { stream: String, json: String },
}

#[derive(Clone)]
pub struct Expected {
    pub span: Range<usize>,
    pub removed: bool,
    pub statement: Option<String>,
    /// Fields that are left out are not compared.
    pub fields: Map<String, Value>,
}

pub fn refusal(file: &File, error: &Diagnostic) -> anyhow::Error {
    anyhow!("{}", error.render(&file.name, &file.text).trim_start_matches("error: "))
}

/// Where each line is, with its continuations, leaving out blank lines and comments.
fn entries(text: &str) -> Vec<Range<usize>> {
    let mut entries: Vec<Range<usize>> = Vec::new();
    let (mut start, mut margin) = (0, None);
    for line in text.split_inclusive('\n') {
        let indent = line.len() - line.trim_start().len();
        let content = start + indent..start + line.trim_end().len();
        if !content.is_empty() && !line[indent..].starts_with('#') {
            match entries.last_mut() {
                Some(entry) if Some(indent) > margin => entry.end = content.end,
                _ => entries.push(content),
            }
            margin = margin.or(Some(indent));
        }
        start += line.len();
    }
    entries
}

pub fn parse(file: &Rc<File>) -> anyhow::Result<Vec<Case>> {
    // The first is the preamble.
    let mut cases = vec![Case::default()];
    for span in entries(&file.text) {
        add(file, span, &mut cases).map_err(|error| refusal(file, &error))?;
    }
    Ok(cases.split_off(1))
}

fn add(file: &Rc<File>, span: Range<usize>, cases: &mut Vec<Case>) -> Result<(), Diagnostic> {
    let line = &file.text[span.clone()];
    let (word, rest) =
        line.split_once(char::is_whitespace).map_or((line, ""), |(word, rest)| (word, rest.trim_start()));
    let rest_span = span.end - rest.len()..span.end;
    let error = |message: &str| Diagnostic::error(rest_span.clone(), message);
    let (head, json) = rest.find('{').map_or((rest, ""), |brace| (rest[..brace].trim_end(), &rest[brace..]));
    let current = cases.len() - 1;
    let mut step =
        |action| cases[current].steps.push(CaseStep { span: span.clone(), action, expected: Vec::new() });
    match word {
        "at" => step(Action::At(rest.parse().map_err(|_| error("expected a time in milliseconds"))?)),
        "wait" => {
            step(Action::Wait(millis(rest).ok_or_else(|| error("expected a period").help("as in `30 sec`"))?))
        }
        "send" if head.is_empty() || json.is_empty() => {
            return Err(error("expected a schema's name and a JSON object"));
        }
        "send" => step(Action::Send { stream: head.into(), json: json.into() }),
        "case" if rest.contains('\n') => {
            return Err(error("a case's name is one line").help("do not indent its steps"));
        }
        "case" => cases.push(Case { name: rest.into(), span, ..cases[0].clone() }),
        "pipeline" => {
            let text = crate::pipeline_file::read(&Path::new(&file.name).with_file_name(rest));
            let plan = text
                .and_then(|text| Ok(plan_in_one_process(&text)?))
                .map_err(|cause| error(&format!("{cause:#}")))?;
            cases[current].pipeline = Some(plan.release.without_idle().into());
        }
        "rule" => cases[current].rules.add(file, rest_span),
        "rules" => {
            let path = Path::new(&file.name).with_file_name(rest);
            cases[current].rules.add_file(&path).map_err(|cause| error(&format!("{cause:#}")))?;
        }
        "expect" => {
            let fields = serde_json::from_str(json)
                .map_err(|cause| error(&format!("expected a JSON object: {cause}")))?;
            let removed = head.split_whitespace().next() == Some("removed");
            let statement = if removed { head["removed".len()..].trim_start() } else { head };
            let expected = Expected {
                span,
                removed,
                statement: (!statement.is_empty()).then(|| statement.into()),
                fields,
            };
            let cause = cases[current]
                .steps
                .last_mut()
                .ok_or_else(|| error("`expect` follows a `send`, a `wait` or an `at`"))?;
            cause.expected.push(expected);
        }
        _ => {
            let help = closest(word, WORDS)
                .map_or(format!("use `{}`", WORDS.join("`, `")), |it| format!("did you mean `{it}`?"));
            return Err(Diagnostic::error(
                span.start..span.start + word.len(),
                "a line cannot begin with this",
            )
            .help(help));
        }
    }
    Ok(())
}

fn millis(period: &str) -> Option<i64> {
    let (amount, unit) = period.split_at(period.find(char::is_alphabetic)?);
    let unit = unit
        .trim_end_matches('s')
        .replace("millisecond", "msec")
        .replace("second", "sec")
        .replace("minute", "min");
    let millis = amount.trim().parse::<f64>().ok()? * UNITS.iter().find(|known| known.0 == unit)?.1;
    (millis >= 0.0).then_some(millis.round() as i64)
}

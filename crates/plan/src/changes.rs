//! What a release does to each operator, in words.

use std::time::Duration;

use garoa_logic::{Fate, Part};
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

use crate::succession::Succession;
use crate::{Bridge, Layer, Operator, Release, Spec, VersionNo};

/// Of an operator's code, since a release is stored as one message.
const MAX_LINES: usize = 20;
const MAX_LINE_CHARS: usize = 200;
const DIFF_WITHIN: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub operator: String,
    pub kind: String,
    pub layer: Layer,
    pub old_version: Option<VersionNo>,
    pub new_version: Option<VersionNo>,
    pub note: String,
    /// The lines of its code that differ, and then what becomes of each piece of its state.
    pub details: Vec<String>,
}

pub(crate) fn change(
    old: Option<&Operator>,
    new: &Operator,
    succession: Option<Succession>,
    release: &Release,
) -> Change {
    let is_new = |name: &&String| release.operator(name).is_some_and(|input| input.since == release.number);
    let fed = match list(new.depends_on.iter().filter(is_new).map(String::as_str)) {
        changed if changed.is_empty() => changed,
        changed => format!(", and now fed by a new {changed}"),
    };
    let mut details = Vec::new();
    let note = match (old, succession) {
        (None, _) => String::new(),
        (Some(old), Some(Succession { cause, parts, remarks })) => {
            details.extend(edits(old, new));
            details.extend(parts.iter().flatten().map(describe).chain(remarks));
            let is_transformed = new.rule().is_some_and(|rule| rule.assignments.transform.is_some());
            let has = |fate| parts.iter().flatten().any(|part| part.fate == fate);
            let state = match parts {
                Some(_) if is_transformed => "converted".to_owned(),
                Some(_) if has(Fate::Converted) => format!("converted{fed}"),
                Some(_) if has(Fate::Dropped) && has(Fate::Kept) => format!("partly kept{fed}"),
                Some(_) if !has(Fate::Dropped) => format!("kept{fed}"),
                None if old.is_stateful() && new.is_stateful() => "reset".to_owned(),
                _ => "dropped".to_owned(),
            };
            if old.is_stateful() { format!("{cause}; state is {state}") } else { cause.to_owned() }
        }
        (Some(old), None) if old.is_stateful() => format!("state is kept{fed}"),
        (Some(old), None) if old.from != new.from => {
            let streams = new.from.iter().filter_map(|name| release.operator(name)).map(Operator::stream);
            format!("now reads from {}", list(streams))
        }
        (Some(_), None) => String::new(),
    };
    details.extend(bridges(old.map_or(&[], |old| &old.bridges), &new.bridges));
    Change {
        old_version: old.map(|old| old.version),
        new_version: Some(new.version),
        details,
        ..of(new, note)
    }
}

pub(crate) fn removal(old: &Operator) -> Change {
    let note = match old.spec {
        _ if old.table_key().is_some() => "its rows are deleted",
        Spec::Source(_) => "its retained input is deleted once processed",
        Spec::Sink(_) => "its results stay",
        _ if old.is_stateful() => "state is dropped",
        _ => "",
    };
    Change { old_version: Some(old.version), ..of(old, note.into()) }
}

fn of(operator: &Operator, note: String) -> Change {
    Change {
        operator: operator.name.clone(),
        kind: operator.table_key().map_or(operator.kind().to_string(), |_| "table".into()),
        layer: operator.layer,
        old_version: None,
        new_version: None,
        note,
        details: Vec::new(),
    }
}

fn edits(old: &Operator, new: &Operator) -> Vec<String> {
    let text = |operator: &Operator| -> Vec<String> {
        let text = operator.rule().map_or_else(|| operator.output.to_string(), |rule| rule.code.to_string());
        text.lines().map(|line| format!("{:.MAX_LINE_CHARS$}", line.trim())).collect()
    };
    let (old, new) = (text(old).join("\n") + "\n", text(new).join("\n") + "\n");
    let diff = TextDiff::configure().timeout(DIFF_WITHIN).diff_lines(&old, &new);
    let edits = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
    let mut lines: Vec<_> =
        edits.map(|change| format!("{} {}", change.tag(), change.value().trim_end())).collect();
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("… and {more} more lines"));
    }
    lines
}

fn bridges(old: &[Bridge], new: &[Bridge]) -> Vec<String> {
    let has_kind = |all: &[Bridge], bridge: &Bridge| all.iter().any(|it| it.kind() == bridge.kind());
    let removed = old.iter().filter(|it| !has_kind(new, it)).map(|it| format!("- {it}"));
    let sign = |bridge| if has_kind(old, bridge) { '~' } else { '+' };
    removed.chain(new.iter().filter(|it| !old.contains(it)).map(|it| format!("{} {it}", sign(it)))).collect()
}

fn describe(Part { what, fate, why }: &Part) -> String {
    let fate = match fate {
        Fate::Kept => "kept",
        Fate::Converted => "converted",
        Fate::New => "new",
        Fate::Dropped => "dropped",
        Fate::Reset => "reset",
    };
    if why.is_empty() { format!("{fate}: {what}") } else { format!("{fate}: {what} ({why})") }
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.collect::<Vec<_>>().join(", ")
}

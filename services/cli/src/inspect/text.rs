//! How values and holdings are shown.

use garoa_epl::{Held, Holding};
use serde_json::{Value, json};

use crate::print::{escaped, moment};

/// The JSON that it is, or else the text.
pub fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

pub fn suggestion(near: &[String]) -> String {
    match Vec::from_iter(near.iter().map(|name| format!("`{name}`"))).join(" or ") {
        names if names.is_empty() => names,
        names => format!("; did you mean {names}?"),
    }
}

pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

pub fn holdings_json(holdings: &[Holding]) -> Value {
    let entry = |Held { time, due, values }: &Held| json!({ "time": time.map(moment), "due": due.map(moment), "values": value(values) });
    let holding = |it: &Holding| json!({ "what": it.what, "count": it.count, "entries": Value::from_iter(it.entries.iter().map(entry)) });
    holdings.iter().map(holding).collect()
}

pub fn holdings_lines(holdings: &[Holding], indent: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for Holding { what, count, entries, .. } in holdings {
        let shown = if (1..*count).contains(&entries.len()) {
            format!(", showing {}", entries.len())
        } else {
            String::new()
        };
        lines.push(format!("{indent}{what}: {count}{shown}"));
        for Held { time, due, values } in entries {
            let values = Some(values.clone()).filter(|values| values != "{}");
            let parts = [time.map(moment), values, due.map(|due| format!("until {}", moment(due)))];
            let line = Vec::from_iter(parts.into_iter().flatten()).join("  ");
            lines.extend((!line.is_empty()).then(|| format!("{indent}  {line}")));
        }
    }
    lines
}

/// Prints the JSON or the lines.
pub fn print(is_json: bool, json: Value, lines: Vec<String>) -> anyhow::Result<()> {
    let text = match is_json {
        true => format!("{json:#}\n"),
        false => lines.iter().map(|line| escaped(line) + "\n").collect(),
    };
    Ok(std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes())?)
}

//! `${NAME}` in a pipeline file's settings.
//!
//! The client fills these in from its own environment, so one file serves staging and production. It leaves
//! `${GAROA_SECRET_…}`, which a node fills in only as it connects, so that no release holds a secret.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::PipelineText;
use crate::report::{Refusal, Report};

/// A pipeline may read no other variables of a node.
pub const SECRET_PREFIX: &str = "GAROA_SECRET_";

/// These hold code, in which `${` has a meaning of its own.
const CODE: [&str; 4] = ["epl", "transform", "adapter", "command"];
/// These, and each of `headers`, may name a secret.
const ON_THE_NODE: [&str; 5] = ["url", "username", "body", "http", "headers"];

/// Looks a variable up in the node's environment.
pub type Secrets<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

pub fn secret(name: &str, secrets: Secrets) -> Result<String, String> {
    let value = secrets(name).filter(|value| !value.is_empty());
    value.ok_or_else(|| format!("{name} is not set in the node's environment"))
}

/// The name in `${NAME}` or `${NAME:-default}` at the start of `text`, the default, and their length.
fn variable_at(text: &str) -> Option<(&str, Option<&str>, usize)> {
    let rest = text.strip_prefix("${")?;
    let (name, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    let (default, rest) = match rest.strip_prefix(":-") {
        Some(rest) => rest.split_once('}').map(|(default, rest)| (Some(default), rest))?,
        None => (None, rest.strip_prefix('}')?),
    };
    (!name.is_empty()).then_some((name, default, text.len() - rest.len()))
}

pub(crate) fn secret_at(text: &str) -> Option<(&str, usize)> {
    variable_at(text).filter(|it| it.0.starts_with(SECRET_PREFIX)).map(|(name, _, length)| (name, length))
}

pub(crate) fn has_secret(text: &str) -> bool {
    text.match_indices('$').any(|(at, _)| secret_at(&text[at..]).is_some())
}

/// `write` is told where in `text` each one stands.
pub fn fill_secrets(
    text: &str,
    secrets: Secrets,
    write: impl Fn(usize, &str) -> String,
) -> Result<String, String> {
    let (mut filled, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices('$') {
        if let Some((name, length)) = secret_at(&text[at..]).filter(|_| at >= copied) {
            // One that was read from a file often ends with its line break.
            filled.extend([
                &text[copied..at],
                &write(at, secret(name, secrets)?.trim_end_matches(['\r', '\n'])),
            ]);
            copied = at + length;
        }
    }
    Ok(filled + &text[copied..])
}

/// A string that is not code.
struct Setting {
    /// The key that it stands under, or `headers`.
    key: String,
    value: String,
    span: Range<usize>,
}

/// In the file's order. A file that does not parse has none.
fn settings(text: &str) -> Vec<Setting> {
    /// `depth` counts the tables around it, of which the second has a name that the user chose.
    fn add(key: &str, value: &Spanned<DeValue>, depth: usize, all: &mut Vec<Setting>) {
        match value.get_ref() {
            DeValue::String(text) if !CODE.contains(&key) => {
                all.push(Setting { key: key.into(), value: text.to_string(), span: value.span() })
            }
            DeValue::Array(items) => items.iter().for_each(|item| add(key, item, depth, all)),
            DeValue::Table(table) => table.iter().for_each(|(own, value)| {
                add(if key == "headers" && depth > 2 { key } else { own.get_ref() }, value, depth + 1, all)
            }),
            _ => {}
        }
    }
    let mut all = Vec::new();
    for (key, value) in DeTable::parse(text).iter().flat_map(|file| file.get_ref().iter()) {
        add(key.get_ref(), value, 1, &mut all);
    }
    all.sort_by_key(|it| it.span.start);
    all
}

/// As a TOML string with as many lines as it was `written` on, so that messages still name the right ones.
fn quoted(value: &str, written: &str) -> String {
    let json = serde_json::Value::from(value).to_string().replace('\u{7f}', "\\u007f");
    match written.matches('\n').count() {
        0 => json,
        breaks => format!("\"\"{}{}\"\"\"", &json[..json.len() - 1], "\\\n".repeat(breaks)),
    }
}

impl PipelineText {
    /// Fills in the client's variables. `$${` stands for `${`.
    pub fn with_variables(
        mut self,
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<PipelineText, Refusal> {
        let (mut report, mut text, mut copied) = (Report::new(&self), String::new(), 0);
        for Setting { value, span, .. } in
            settings(&self.text).into_iter().filter(|it| it.value.contains("${"))
        {
            let (mut filled, mut rest) = (String::new(), value.as_str());
            while let Some(c) = rest.chars().next() {
                let (piece, length) = match variable_at(rest).filter(|it| !it.0.starts_with(SECRET_PREFIX)) {
                    _ if rest.starts_with("$${") => ("${".into(), 3),
                    Some((name, default, length)) => {
                        let value = lookup(name)
                            .filter(|it| !it.is_empty() || default.is_none())
                            .or(default.map(str::to_owned));
                        if value.is_none() {
                            let help = format!("set it, or write `${{{name}:-DEFAULT}}`");
                            report.error(
                                span.clone(),
                                format!("the variable `{name}` is not set"),
                                Some(help),
                            );
                        }
                        (value.unwrap_or_default(), length)
                    }
                    None => (c.to_string(), c.len_utf8()),
                };
                (filled, rest) = (filled + &piece, &rest[length..]);
            }
            if filled != value {
                text.extend([&self.text[copied..span.start], &quoted(&filled, &self.text[span.clone()])]);
                copied = span.end;
            }
        }
        report.verdict()?;
        self.text = text + &self.text[copied..];
        Ok(self)
    }
}

/// Anywhere else, a secret would be taken for its name, or would show.
pub(crate) fn check_secrets(report: &mut Report) {
    for Setting { key, value, span } in settings(&report.text.text) {
        if has_secret(&value) && !ON_THE_NODE.contains(&&*key) {
            let help = match key.ends_with("_env") {
                true => "write only the variable's name",
                false => "one can stand in a URL, a `username`, a header or a `body`",
            };
            report.error(span, format!("`{key}` cannot hold a secret"), Some(help.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> Result<toml::Table, String> {
        let text = PipelineText { text: text.into(), ..PipelineText::default() };
        let filled = text
            .clone()
            .with_variables(|name| (name == "A").then(|| "x\"\n${B}\\".into()))
            .map_err(|it| it.to_string())?;
        assert_eq!(filled.text.lines().count(), text.text.lines().count());
        Ok(toml::from_str(&filled.text).unwrap())
    }

    #[test]
    fn a_value_stays_within_its_setting_and_code_and_secrets_are_left() {
        let file = "a = '<${A}>' # ${B}\nb = ['${B:-c}', '$${A}$']\nepl = '${B}'\nurl = \"\"\"\n${GAROA_SECRET_A}\n${B:-}\"\"\"";
        let expected =
            "a = \"<x\\\"\\n${B}\\\\>\"\nb = ['c', '${A}$']\nepl = '${B}'\nurl = \"${GAROA_SECRET_A}\\n\"";
        assert_eq!(filled(file).unwrap(), toml::from_str(expected).unwrap());
        assert!(filled("\na = '${B}'").is_err_and(|it| it.contains("`B` is not set") && it.contains(":2:")));
    }
}

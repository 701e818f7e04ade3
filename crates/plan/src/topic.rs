//! MQTT topics, whose levels may stand for a sender, a key, a field or the node.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{Subject, subject};

/// In a source's topic, a `+` that is the sender, or part of it.
const SENDER: &str = "{sender}";
pub(crate) const KEY: &str = "{key}";
const KEY_WITH_LEVELS: &str = "key...";
const NODE: &str = "{node}";
const MAX_BYTES: usize = 1024;

/// What a message's topic says.
#[derive(Debug, Default, PartialEq)]
pub struct Levels<'a> {
    pub sender: Option<String>,
    /// Each with its value.
    pub fields: Vec<(&'a str, &'a str)>,
}

pub fn on_node(pattern: &str, node: &str) -> String {
    pattern.replace(NODE, node)
}

fn name_in(level: &str) -> Option<&str> {
    level.strip_prefix('{')?.strip_suffix('}').filter(|name| !name.contains(['{', '}']) && level != NODE)
}

/// What a source with this topic subscribes to.
pub fn filter(pattern: &str) -> String {
    Vec::from_iter(pattern.split('/').map(|level| name_in(level).map_or(level, |_| "+"))).join("/")
}

/// Less what says that the subscription is shared.
fn unshared(pattern: &str) -> &str {
    let shared = pattern.strip_prefix("$share/").and_then(|rest| Some(rest.split_once('/')?.1));
    shared.or(pattern.strip_prefix("$queue/")).unwrap_or(pattern)
}

/// `None` unless `topic` matches. The sender is what stands at each `{sender}`, or else at the first wildcard.
pub fn read<'a>(pattern: &'a str, topic: &'a str) -> Option<Levels<'a>> {
    let (mut rest, mut senders, mut first, mut fields) = (Some(topic), Vec::new(), None, Vec::new());
    for wanted in unshared(pattern).split('/') {
        if wanted == "#" {
            first = first.or(rest.take());
            rest = None;
            break;
        }
        let level;
        (level, rest) = rest?.split_once('/').map_or((rest?, None), |(level, rest)| (level, Some(rest)));
        match (wanted, name_in(wanted)) {
            (SENDER, _) => senders.push(level),
            (_, Some(field)) => fields.push((field, level)),
            ("+", _) => first = first.or(Some(level)),
            _ if wanted != level => return None,
            _ => {}
        }
    }
    let sender = if senders.is_empty() { first.map(str::to_owned) } else { Some(senders.join("/")) };
    rest.is_none().then_some(Levels { sender, fields })
}

/// Marks the levels that are the sender, if the file has not: one that names its `field`, or else each `+` that is
/// not the last level, which usually names a reading. Also says if two devices might still be taken for one.
pub(crate) fn name_sender(pattern: &str, field: Option<&str>) -> (String, Option<&'static str>) {
    let own = |level| if field.is_some() && name_in(level) == field { SENDER } else { level };
    let mut levels = Vec::from_iter(pattern.split('/').map(own));
    let is_wild = |level: &&str| ["+", "#"].contains(level) || name_in(level).is_some();
    let (last, is_chosen) = (levels.len() - 1, levels.contains(&SENDER));
    if !is_chosen && levels[..last].iter().filter(|level| **level == "+").count() > 1 {
        levels[..last].iter_mut().filter(|level| **level == "+").for_each(|level| *level = SENDER);
    }
    let first = levels
        .iter()
        .position(|level| *level == SENDER)
        .or(levels.iter().position(|it| ["+", "#"].contains(it)));
    let doubt = match first {
        Some(first) if levels[..first].iter().any(is_wild) => {
            Some("devices that differ only in an earlier level are one sender")
        }
        Some(first) if !is_chosen && first < last && ["+", "#"].contains(&levels[last]) => {
            Some("devices that differ only in the last level are one sender")
        }
        _ => None,
    };
    (levels.join("/"), doubt)
}

pub(crate) fn sender_spans_levels(pattern: &str) -> bool {
    let (pattern, _) = name_sender(pattern, None);
    pattern.matches(SENDER).count() > 1
        || (pattern.ends_with('#') && !pattern.contains('+') && !pattern.contains(SENDER))
}

/// The names in braces, each with the text before it, and then the rest.
fn parts(pattern: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    pattern.split_inclusive('}').map(|part| match part.strip_suffix('}').and_then(|it| it.split_once('{')) {
        Some((text, name)) => (text, Some(name)),
        None => (part, None),
    })
}

/// The names in braces that can only be fields.
pub fn fields(pattern: &str) -> impl Iterator<Item = &str> {
    parts(pattern)
        .filter_map(|(_, name)| name)
        .filter(|name| !["sender", "key", KEY_WITH_LEVELS, "node"].contains(name))
}

/// Where a sink with this topic publishes a result. A value stays within one level, and no two values share one.
pub fn of_result(pattern: &str, result: &Subject) -> String {
    let level = |value: Option<&str>, reserved: &str| match value {
        None | Some("" | "_" | "~") => subject::token(value),
        Some(value) => {
            String::from_iter(value.chars().map(|c| match reserved.contains(c) || is_forbidden(c) {
                true => utf8_percent_encode(&c.to_string(), NON_ALPHANUMERIC).to_string(),
                false => c.to_string(),
            }))
        }
    };
    let values = std::cell::LazyCell::new(|| result.values());
    let fill = |name| match name {
        "key" => level(result.key, "/+#%$"),
        KEY_WITH_LEVELS => level(result.key, "+#%$"),
        "node" => result.node.into(),
        field => match values(field) {
            Value::Null => level(None, ""),
            Value::String(text) => level(Some(&text), "/+#%$"),
            other => level(Some(&other.to_string()), "/+#%$"),
        },
    };
    parts(pattern).map(|(text, name)| text.to_owned() + &name.map(&fill).unwrap_or_default()).collect()
}

/// A broker may hang up on a string with control characters or Unicode's non-characters.
pub(crate) fn is_forbidden(c: char) -> bool {
    c.is_control() || ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe
}

pub(crate) fn check_source(pattern: &str) -> Result<(), &'static str> {
    let filter = filter(&on_node(pattern, "node"));
    let is_partly_wild = |level: &str| level.len() > 1 && level.contains(['+', '#']);
    let names = Vec::from_iter(pattern.split('/').filter_map(name_in).filter(|name| *name != "sender"));
    if filter.contains(['{', '}']) || filter.split('/').any(is_partly_wild) || filter.contains("#/") {
        Err("`+`, `{sender}` and `{FIELD}` each stand for a whole level, and `#` for all the last ones")
    } else if names
        .iter()
        .enumerate()
        .any(|(at, name)| names[..at].contains(name) || ["key", KEY_WITH_LEVELS].contains(name))
    {
        Err("a source's topic names each field once, and has no `{key}`")
    } else {
        check_length(pattern)
    }
}

pub(crate) fn check_sink(pattern: &str) -> Result<(), &'static str> {
    if parts(pattern).any(|(text, name)| text.contains(['{', '}', '+', '#']) || name == Some("sender")) {
        return Err("a sink's topic may hold `{key}`, `{node}` and `{FIELD}`, but no wildcard");
    }
    check_length(pattern)
}

fn check_length(pattern: &str) -> Result<(), &'static str> {
    (1..=MAX_BYTES).contains(&pattern.len()).then_some(()).ok_or("a topic has from 1 to 1024 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sender_is_the_named_level_or_else_the_first_wildcard() {
        for (pattern, topic, expected) in [
            ("ward/+/+", "ward/bed 1/temp", Some(Some("bed 1"))),
            ("+/{sender}/#", "east/bed.1/a/b", Some(Some("bed.1"))),
            ("ward/#", "ward/east/bed1", Some(Some("east/bed1"))),
            ("ward/#", "ward", Some(None)),
            ("ward/+", "ward/", Some(Some(""))),
            ("ward", "ward", Some(None)),
            ("$share/all/ward/+", "ward/é", Some(Some("é"))),
            ("ward/+", "ward", None),
            ("ward/+", "ward/a/b", None),
            ("ward/+", "yard/a", None),
        ] {
            let found = read(pattern, topic).map(|it| it.sender);
            assert_eq!(found.as_ref().map(Option::as_deref), expected, "{pattern} on {topic}");
        }
    }

    #[test]
    fn levels_fill_fields_and_no_two_devices_are_one_sender_without_a_word() {
        for (pattern, sender, fields, has_doubt) in [
            ("site/+/+/temp", Some("north/s1"), &[][..], false),
            ("$queue/site/{sender}/{sender}/+", Some("north/s1"), &[], false),
            ("site/{dev}/s1/{kind}", Some("north"), &[("kind", "temp")], false),
            ("site/{site}/{sender}/temp", Some("s1"), &[("site", "north")], true),
            ("site/+/#", Some("north"), &[], true),
            ("site/{a}/{b}/temp", None, &[("a", "north"), ("b", "s1")], false),
        ] {
            let (named, doubt) = name_sender(pattern, Some("dev"));
            let expected = Levels { sender: sender.map(str::to_owned), fields: fields.into() };
            assert_eq!(
                (read(&named, "site/north/s1/temp"), doubt.is_some()),
                (Some(expected), has_doubt),
                "{pattern}"
            );
        }
    }

    #[test]
    fn a_sinks_topic_may_have_fields_the_node_and_a_keys_levels() {
        let result = Subject { json: br#"{"a":"{key}/#","n":7}"#, key: Some("up/+"), node: "taxi" };
        assert_eq!(of_result("{node}/{key...}/{a}/n{n}", &result), "taxi/up/%2B/{key}%2F%23/n7");
    }

    #[test]
    fn a_key_stays_one_level() {
        for (key, level) in [
            (Some("São Paulo.1"), "São Paulo.1"),
            (Some("$a/+#%\0\n\u{ffff}"), "%24a%2F%2B%23%25%00%0A%EF%BF%BF"),
            (None, "_"),
            (Some("_"), "%5F"),
            (Some(""), "~"),
            (Some("~"), "%7E"),
        ] {
            assert_eq!(
                of_result("to/{key}/now", &Subject { json: b"{}", key, node: "" }),
                format!("to/{level}/now")
            );
        }
    }
}

//! Strings as Java has them: positions count UTF-16 units, and a pattern must match the whole string.

use garoa_event::{Type, Value};
use regex_lite::{Regex, RegexBuilder};

use super::Env;
use crate::limit::{self, LimitReached};

/// A value as Java would print it.
pub fn java_string(value: &Value) -> String {
    match value {
        Value::Double(number) if number.is_normal() && !(1e-3..1e7).contains(&number.abs()) => {
            let text = format!("{number:E}");
            if text.contains('.') { text } else { text.replace('E', ".0E") }
        }
        other => other.to_string(),
    }
}

/// Reports a string that would be too long.
pub fn bounded(length: usize, env: &Env) -> Option<()> {
    if length > limit::STRING_BYTES {
        env.world.meter.report(LimitReached::String);
        return None;
    }
    Some(())
}

/// `like` or `regexp`. Both take time linear in the string.
#[derive(Clone, Debug)]
pub struct Matcher {
    /// The escape character for `like`, and none for `regexp`.
    pub like: Option<char>,
    /// Without one, the pattern is the second argument.
    pub constant: Option<Regex>,
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Matcher) -> bool {
        self.like == other.like
            && self.constant.as_ref().map(Regex::as_str) == other.constant.as_ref().map(Regex::as_str)
    }
}

impl Matcher {
    pub fn compile(&self, pattern: &str) -> Result<Regex, regex_lite::Error> {
        let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(1 << 20).build();
        let Some(escape) = self.like else {
            // Alone first, since `a)(b` would balance once wrapped.
            return build(pattern).and_then(|_| build(&format!(r"\A(?:{pattern})\z")));
        };
        let literal = |c: char| regex_lite::escape(c.encode_utf8(&mut [0; 4]));
        let (mut regex, mut characters) = (String::new(), pattern.chars().peekable());
        while let Some(c) = characters.next() {
            regex += &match c {
                _ if c == escape => {
                    literal(characters.next_if(|&next| ['%', '_', escape].contains(&next)).unwrap_or(c))
                }
                '%' => ".*".into(),
                '_' => ".".into(),
                _ => literal(c),
            };
        }
        build(&format!(r"(?s)\A{regex}\z"))
    }

    pub fn matches(&self, text: &str, pattern: Option<Value>) -> Option<bool> {
        match &self.constant {
            Some(regex) => Some(regex.is_match(text)),
            None => Some(self.compile(pattern?.as_str()?).ok()?.is_match(text)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Length,
    IsEmpty,
    Substring,
    IndexOf,
    LastIndexOf,
    Contains,
    StartsWith,
    EndsWith,
    Equals,
    EqualsIgnoreCase,
    Replace,
    Trim,
    ToUpperCase,
    ToLowerCase,
}

/// Each method's name, parameters and result.
pub const METHODS: &[(&str, Method, &[Type], Type)] = &[
    ("length", Method::Length, &[], Type::Int),
    ("isEmpty", Method::IsEmpty, &[], Type::Bool),
    ("substring", Method::Substring, &[Type::Int], Type::String),
    ("substring", Method::Substring, &[Type::Int, Type::Int], Type::String),
    ("indexOf", Method::IndexOf, &[Type::String], Type::Int),
    ("indexOf", Method::IndexOf, &[Type::String, Type::Int], Type::Int),
    ("lastIndexOf", Method::LastIndexOf, &[Type::String], Type::Int),
    ("contains", Method::Contains, &[Type::String], Type::Bool),
    ("startsWith", Method::StartsWith, &[Type::String], Type::Bool),
    ("endsWith", Method::EndsWith, &[Type::String], Type::Bool),
    ("equals", Method::Equals, &[Type::String], Type::Bool),
    ("equalsIgnoreCase", Method::EqualsIgnoreCase, &[Type::String], Type::Bool),
    ("replace", Method::Replace, &[Type::String, Type::String], Type::String),
    ("trim", Method::Trim, &[], Type::String),
    ("toUpperCase", Method::ToUpperCase, &[], Type::String),
    ("toLowerCase", Method::ToLowerCase, &[], Type::String),
];

fn units(text: &str) -> usize {
    text.encode_utf16().count()
}

impl Method {
    pub fn call(self, text: &str, arguments: &[Value], env: &Env) -> Option<Value> {
        let string = |i: usize| arguments[i].as_str();
        let position =
            |i: usize, default: usize| arguments.get(i).map_or(Some(default as i64), Value::as_i64);
        let found = |byte: Option<usize>| Value::Int(byte.map_or(-1, |byte| units(&text[..byte]) as i32));
        Some(match self {
            Method::Length => Value::Int(units(text) as i32),
            Method::IsEmpty => Value::Bool(text.is_empty()),
            Method::Substring => {
                let all: Vec<u16> = text.encode_utf16().collect();
                let range =
                    usize::try_from(position(0, 0)?).ok()?..usize::try_from(position(1, all.len())?).ok()?;
                String::from_utf16_lossy(all.get(range)?).as_str().into()
            }
            Method::IndexOf => {
                let (mut left, mut from) = (position(1, 0)?, 0);
                while let Some(c) = text[from..].chars().next().filter(|_| left > 0) {
                    (left, from) = (left - c.len_utf16() as i64, from + c.len_utf8());
                }
                found(text[from..].find(string(0)?).map(|byte| from + byte))
            }
            Method::LastIndexOf => found(text.rfind(string(0)?)),
            Method::Contains => Value::Bool(text.contains(string(0)?)),
            Method::StartsWith => Value::Bool(text.starts_with(string(0)?)),
            Method::EndsWith => Value::Bool(text.ends_with(string(0)?)),
            Method::Equals => Value::Bool(string(0) == Some(text)),
            Method::EqualsIgnoreCase => {
                Value::Bool(string(0).map(str::to_lowercase) == Some(text.to_lowercase()))
            }
            Method::Replace => {
                let (from, to) = (string(0)?, string(1)?);
                let growth = to.len().saturating_sub(from.len()).saturating_mul(text.matches(from).count());
                bounded(text.len().saturating_add(growth), env)?;
                text.replace(from, to).as_str().into()
            }
            Method::Trim => text.trim_matches(|c| c <= ' ').into(),
            Method::ToUpperCase => text.to_uppercase().as_str().into(),
            Method::ToLowerCase => text.to_lowercase().as_str().into(),
        })
    }
}

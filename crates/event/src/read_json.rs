//! JSON objects to rows, where names and types must be exact. Each value is taken as its text and then read as the
//! field's type, so a long keeps all of its digits and an error can quote what was sent.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{MAX_NESTING, Schema, Type, Value};

/// One JSON object, read against a schema.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub values: Vec<Value>,
    /// How many of the object's fields the schema lacks.
    pub ignored_fields: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("not valid JSON: {0}")]
    Syntax(String),
    #[error("expected a JSON object, found {0}")]
    NotAnObject(String),
    #[error("field `{field}`: expected {expected}, found {found}")]
    WrongType { field: String, found: String, expected: Type },
    #[error("field `{field}`: {found} is out of range for {expected}")]
    OutOfRange { field: String, found: String, expected: Type },
    #[error("field `{field}` is given twice")]
    Repeated { field: String },
    #[error("field `{field}` nests more than {MAX_NESTING} levels deep")]
    TooDeep { field: String },
    #[error("field `{field}`: {found} is not a time")]
    NotATime { field: String, found: String },
    #[error("field `{field}`: {found} is {choice}")]
    Ambiguous { field: String, found: String, choice: String },
    #[error("{0}")]
    Malformed(String),
}

impl ReadError {
    /// Puts the name of the enclosing field, or an index, in front of the field's path.
    pub fn inside(mut self, outer: &str) -> ReadError {
        if let ReadError::WrongType { field, .. }
        | ReadError::OutOfRange { field, .. }
        | ReadError::NotATime { field, .. }
        | ReadError::Ambiguous { field, .. }
        | ReadError::Repeated { field }
        | ReadError::TooDeep { field } = &mut self
        {
            let dot = if field.is_empty() || field.starts_with('[') { "" } else { "." };
            *field = format!("{}{dot}{field}", shortened(outer));
        }
        self
    }
}

impl From<serde_json::Error> for ReadError {
    fn from(error: serde_json::Error) -> ReadError {
        ReadError::Syntax(error.to_string())
    }
}

impl Schema {
    /// Reads one JSON object. A missing field is null, and a field that the schema lacks is counted.
    pub fn read_json(&self, object: &str) -> Result<Reading, ReadError> {
        if !object.trim_start().starts_with('{') {
            let other: &RawValue = serde_json::from_str(object)?;
            return Err(ReadError::NotAnObject(shortened(other.get())));
        }
        let mut ignored_fields = 0;
        let values = read_object(self, object, &mut ignored_fields)?;
        Ok(Reading { values, ignored_fields })
    }
}

fn read_object(schema: &Schema, text: &str, ignored: &mut u32) -> Result<Vec<Value>, ReadError> {
    let mut values = vec![None; schema.fields().len()];
    each_member(text, |name, json| {
        let outcome = match schema.index_of(&name) {
            Some(at) if values[at].is_some() => Err(ReadError::Repeated { field: String::new() }),
            Some(at) => schema.fields()[at].ty.read_json(json, ignored).map(|value| values[at] = Some(value)),
            None => check_nesting(json).map(|()| *ignored = ignored.saturating_add(1)),
        };
        outcome.map_err(|error| error.inside(&name))
    })?;
    Ok(values.into_iter().map(Option::unwrap_or_default).collect())
}

/// Gives `each` an object's keys, and their values as JSON, in order and with any repeats.
pub fn each_member<'a>(
    object: &'a str,
    each: impl FnMut(Cow<'a, str>, &'a str) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let (mut json, mut refusal) = (serde_json::Deserializer::from_str(object), None);
    let outcome = json.deserialize_map(Members { each, refusal: &mut refusal }).and_then(|()| json.end());
    refusal.map_or_else(|| Ok(outcome?), Err)
}

struct Members<'a, F> {
    each: F,
    /// Carries a typed error past serde, whose own errors are only text.
    refusal: &'a mut Option<ReadError>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, F: FnMut(Cow<'de, str>, &'de str) -> Result<(), ReadError>> Visitor<'de> for Members<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<(), A::Error> {
        while let Some((Name(name), json)) = object.next_entry::<Name, &RawValue>()? {
            if let Err(error) = (self.each)(name, json.get()) {
                *self.refusal = Some(error);
                return Err(serde::de::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

impl Type {
    /// `json` is one well-formed JSON value. Fields that a record's schema lacks are counted in `ignored`.
    pub fn read_json(&self, json: &str, ignored: &mut u32) -> Result<Value, ReadError> {
        let wrong_type =
            || ReadError::WrongType { field: String::new(), found: shortened(json), expected: self.clone() };
        let out_of_range =
            || ReadError::OutOfRange { field: String::new(), found: shortened(json), expected: self.clone() };
        Ok(match (self, json.as_bytes()) {
            (_, b"null") => Value::Null,
            (Type::Bool, b"true") => Value::Bool(true),
            (Type::Bool, b"false") => Value::Bool(false),
            (Type::Int, [b'-' | b'0'..=b'9', ..]) => {
                Value::Int(whole_number(json).ok_or_else(wrong_type)?.try_into().map_err(|_| out_of_range())?)
            }
            (Type::Long, [b'-' | b'0'..=b'9', ..]) => Value::Long(
                whole_number(json).ok_or_else(wrong_type)?.try_into().map_err(|_| out_of_range())?,
            ),
            (Type::Double, [b'-' | b'0'..=b'9', ..]) => Value::Double(
                json.parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(out_of_range)?,
            ),
            (Type::Double, b"\"NaN\"") => Value::Double(f64::NAN),
            (Type::Double, b"\"Infinity\"") => Value::Double(f64::INFINITY),
            (Type::Double, b"\"-Infinity\"") => Value::Double(f64::NEG_INFINITY),
            (Type::String, [b'"', inner @ .., b'"']) if memchr::memchr(b'\\', inner).is_none() => {
                json[1..json.len() - 1].into()
            }
            (Type::String, [b'"', ..]) => {
                Value::String(serde_json::from_str(json).map_err(|_| wrong_type())?)
            }
            (Type::Array(element), [b'[', ..]) => {
                let items = serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().enumerate();
                let values = items.map(|(i, item)| {
                    element.read_json(item.get(), ignored).map_err(|error| error.inside(&format!("[{i}]")))
                });
                Value::Array(values.collect::<Result<_, _>>()?)
            }
            (Type::Record(schema), [b'{', ..]) => Value::Record(read_object(schema, json, ignored)?.into()),
            _ => return Err(wrong_type()),
        })
    }
}

/// The exact value of a JSON number with no fractional part, such as `20`, `20.0` or `2e1`. One that is
/// too large saturates.
fn whole_number(json: &str) -> Option<i128> {
    if let Ok(number) = json.parse::<i64>() {
        return Some(number.into());
    }
    let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{}{fraction}", whole.trim_start_matches('-'));
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some(0);
    }
    let zeros =
        exponent.parse::<f64>().ok()? + (digits.len() - significant.len()) as f64 - fraction.len() as f64;
    let size = significant.parse().unwrap_or(i128::MAX).saturating_mul(10_i128.saturating_pow(zeros as u32));
    (zeros >= 0.0).then_some(if json.starts_with('-') { -size } else { size })
}

/// For a value that no field takes, and so no type bounds.
pub fn check_nesting(json: &str) -> Result<(), ReadError> {
    if !json.starts_with(['[', '{']) {
        return Ok(());
    }
    let (mut depth, mut quoted, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted && depth == MAX_NESTING => {
                return Err(ReadError::TooDeep { field: String::new() });
            }
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth -= 1,
            _ => {}
        }
    }
    Ok(())
}

/// At most 40 characters, on one line.
pub fn shortened(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(40).collect();
    if characters.next().is_some() { start + "…" } else { start }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Field;

    fn schema() -> Schema {
        let field = |name: &str, ty| Field { name: name.into(), ty };
        let point = Type::Record(Schema::new(vec![field("lat", Type::Double)]));
        Schema::new(vec![
            field("s", Type::String),
            field("b", Type::Bool),
            field("n", Type::Int),
            field("l", Type::Long),
            field("d", Type::Double),
            field("path", Type::Array(Box::new(point))),
        ])
    }

    fn rewritten(json: &str) -> String {
        let mut out = Vec::new();
        schema().write_json(&schema().read_json(json).unwrap().values, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn values_survive_reading_and_writing() {
        let json = r#"{"s":"a\"é\n","b":true,"n":-7,"l":9223372036854775807,"d":"-Infinity","path":[{"lat":0.1},null]}"#;
        assert_eq!(rewritten(json), json);
    }

    #[test]
    fn numbers_are_read_by_value_and_missing_fields_are_null() {
        assert_eq!(
            rewritten(r#" {"d":20, "n":20.0, "l":-9.223372036854775807e18} "#),
            r#"{"s":null,"b":null,"n":20,"l":-9223372036854775807,"d":20.0,"path":null}"#
        );
    }

    #[test]
    fn unknown_fields_are_counted() {
        let reading = schema().read_json(r#"{"x":["]\"["],"path":[{"lon":1}],"\u006e":1}"#).unwrap();
        assert_eq!((reading.ignored_fields, &reading.values[2]), (2, &Value::Int(1)));
    }

    #[test]
    fn a_refusal_names_the_field_the_value_and_the_type() {
        let deep = format!(r#"{{"x":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
        let long = format!(r#"{{"d":"{}"}}"#, "é".repeat(99));
        for (json, message) in [
            (r#"{"n":"7"}"#, r#"field `n`: expected int, found "7""#),
            (r#"{"n":7.5}"#, "field `n`: expected int, found 7.5"),
            (r#"{"n":2147483648}"#, "field `n`: 2147483648 is out of range for int"),
            (r#"{"l":1e400}"#, "field `l`: 1e400 is out of range for long"),
            (r#"{"d":1e999}"#, "field `d`: 1e999 is out of range for double"),
            (r#"{"path":[{},{"lat":true}]}"#, "field `path[1].lat`: expected double, found true"),
            (r#"{"n":null,"n":1}"#, "field `n` is given twice"),
            ("[1]", "expected a JSON object, found [1]"),
            ("{} x", "not valid JSON: trailing characters at line 1 column 4"),
            (&deep, "field `x` nests more than 32 levels deep"),
            (&long, &format!("field `d`: expected double, found \"{}…", "é".repeat(39))),
        ] {
            assert_eq!(schema().read_json(json).unwrap_err().to_string(), message);
        }
    }
}

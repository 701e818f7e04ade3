use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{MAX_NESTING, Text};

/// One value, in 16 bytes. `==` is structural: `Int(1)` differs from `Long(1)`, and NaN from itself.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i32),
    Long(i64),
    Double(#[serde(serialize_with = "one_nan")] f64),
    String(Text),
    Array(Nested),
    Record(Nested),
}

const _: () = assert!(size_of::<Value>() == 16);

/// Processors disagree on the bits of a computed NaN.
fn one_nan<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(if number.is_nan() { f64::from_bits(0x7ff8 << 48) } else { *number })
}

/// Written out for the sake of `clone_from`, which is how the engine moves values about. The derived one goes
/// through a jump table and copies piecemeal.
impl Clone for Value {
    fn clone(&self) -> Value {
        match self {
            Value::Null => Value::Null,
            Value::Bool(truth) => Value::Bool(*truth),
            Value::Int(number) => Value::Int(*number),
            Value::Long(number) => Value::Long(*number),
            Value::Double(number) => Value::Double(*number),
            Value::String(text) => Value::String(text.clone()),
            Value::Array(values) => Value::Array(values.clone()),
            Value::Record(values) => Value::Record(values.clone()),
        }
    }

    #[inline(always)]
    fn clone_from(&mut self, source: &Value) {
        #[inline(never)]
        fn slowly(place: &mut Value, source: &Value) {
            *place = source.clone();
        }
        // Forgetting a plain value loses nothing, and spares the code that would look for something to drop.
        if self.is_plain() {
            if let Value::Double(number) = source {
                return std::mem::forget(std::mem::replace(self, Value::Double(*number)));
            }
            if let Value::String(text) = source
                && let Some(text) = text.plain_copy()
            {
                return std::mem::forget(std::mem::replace(self, Value::String(text)));
            }
        }
        slowly(self, source);
    }
}

impl Value {
    /// Whether it holds nothing outside itself.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        match self {
            Value::String(text) => text.is_inline(),
            other => !matches!(other, Value::Array(_) | Value::Record(_)),
        }
    }

    /// Lets go of whatever it holds outside itself, and leaves some plain value in its place.
    #[inline(always)]
    pub fn discard(&mut self) {
        if !self.is_plain() {
            *self = Value::Null;
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Any number, as a double.
    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Value::Double(number) => Some(number),
            Value::Int(number) => Some(number.into()),
            Value::Long(number) => Some(number as f64),
            _ => None,
        }
    }

    /// An int or a long.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Value::Int(number) => Some(number.into()),
            Value::Long(number) => Some(number),
            _ => None,
        }
    }

    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    /// The bytes held outside the value itself, counted as if nothing were shared.
    #[inline(always)]
    pub fn heap_size(&self) -> usize {
        #[cold]
        fn outside(value: &Value) -> usize {
            match value {
                Value::String(text) => text.heap_size(),
                Value::Array(values) | Value::Record(values) => 32 + values.0.heap_size(),
                _ => 0,
            }
        }
        if self.is_plain() { 0 } else { outside(self) }
    }
}

impl From<&str> for Value {
    #[inline]
    fn from(text: &str) -> Value {
        Value::String(text.into())
    }
}

/// Plain text: a string has no quotes.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => f.write_str("null"),
            Value::Bool(value) => value.fmt(f),
            Value::Int(value) => value.fmt(f),
            Value::Long(value) => value.fmt(f),
            Value::Double(value) if value.is_infinite() => {
                f.write_str(if *value > 0.0 { "Infinity" } else { "-Infinity" })
            }
            Value::Double(value) => write!(f, "{value:?}"),
            Value::String(value) => value.fmt(f),
            Value::Array(values) | Value::Record(values) => {
                f.write_str("[")?;
                for (i, value) in values.iter().enumerate() {
                    write!(f, "{}{value}", if i == 0 { "" } else { ", " })?;
                }
                f.write_str("]")
            }
        }
    }
}

/// An event's values, in the order of its schema. Immutable and cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row(Rc<[Value]>);

/// Every tuple is decoded at every hop, so its values go straight to their place.
impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Row, D::Error> {
        /// A count above this may be damage, and is not trusted with an allocation.
        const USUAL_LEN: usize = 256;
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Row;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a row")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, mut values: A) -> Result<Row, A::Error> {
                let Some(len @ ..=USUAL_LEN) = values.size_hint() else {
                    return Vec::deserialize(de::value::SeqAccessDeserializer::new(values)).map(Row::from);
                };
                let mut row: Rc<[Value]> = (0..len).map(|_| Value::Null).collect();
                for place in Rc::get_mut(&mut row).unwrap_or_default() {
                    *place = values.next_element()?.unwrap_or_default();
                }
                Ok(Row(row))
            }
        }

        deserializer.deserialize_seq(Visitor)
    }
}

impl Row {
    /// The bytes that the row keeps alive, counted as if nothing were shared.
    #[inline]
    pub fn heap_size(&self) -> usize {
        16 + 16 * self.len() + self.iter().map(Value::heap_size).sum::<usize>()
    }
}

impl Deref for Row {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        &self.0
    }
}

impl From<Vec<Value>> for Row {
    #[inline]
    fn from(values: Vec<Value>) -> Row {
        Row(values.into())
    }
}

impl From<&[Value]> for Row {
    #[inline]
    fn from(values: &[Value]) -> Row {
        Row(values.into())
    }
}

impl FromIterator<Value> for Row {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Row {
        Row(values.into_iter().collect())
    }
}

/// The elements of an array or the fields of a record: a row behind a one-word pointer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Nested(Rc<Row>);

impl Deref for Nested {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        &self.0
    }
}

impl From<Row> for Nested {
    fn from(row: Row) -> Nested {
        Nested(Rc::new(row))
    }
}

impl From<Vec<Value>> for Nested {
    fn from(values: Vec<Value>) -> Nested {
        Row::from(values).into()
    }
}

impl FromIterator<Value> for Nested {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Nested {
        Row::from_iter(values).into()
    }
}

/// Counts its depth, so that damaged bytes cannot overflow the stack.
impl<'de> Deserialize<'de> for Nested {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Nested, D::Error> {
        thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
        let depth = DEPTH.get();
        if depth >= MAX_NESTING {
            return Err(de::Error::custom("values nest too deeply"));
        }
        DEPTH.set(depth + 1);
        let row = Row::deserialize(deserializer);
        DEPTH.set(depth);
        row.map(Nested::from)
    }
}

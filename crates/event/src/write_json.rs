use serde::{Serialize, Serializer};

use crate::{Schema, Type, Value};

impl Schema {
    /// Appends `row` to `out` as one JSON object. Doubles that JSON lacks become `"NaN"`, `"Infinity"`
    /// and `"-Infinity"`.
    pub fn write_json(&self, row: &[Value], out: &mut Vec<u8>) {
        serde_json::to_writer(out, &Object(self, row)).expect("writing to a vector cannot fail");
    }
}

impl Type {
    /// The same for one value.
    pub fn write_json(&self, value: &Value, out: &mut Vec<u8>) {
        serde_json::to_writer(out, &Typed(self, value)).expect("writing to a vector cannot fail");
    }
}

struct Object<'a>(&'a Schema, &'a [Value]);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = self.0.fields().iter().zip(self.1);
        serializer.collect_map(fields.map(|(field, value)| (&field.name, Typed(&field.ty, value))))
    }
}

struct Typed<'a>(&'a Type, &'a Value);

impl Serialize for Typed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.1) {
            (_, Value::Bool(value)) => value.serialize(serializer),
            (_, Value::Int(value)) => value.serialize(serializer),
            (_, Value::Long(value)) => value.serialize(serializer),
            (_, Value::Double(value)) if value.is_finite() => value.serialize(serializer),
            (_, Value::Double(_)) => serializer.collect_str(self.1),
            (_, Value::String(value)) => value.serialize(serializer),
            (Type::Array(ty), Value::Array(items)) => {
                serializer.collect_seq(items.iter().map(|v| Typed(ty, v)))
            }
            (Type::Record(schema), Value::Record(row)) => Object(schema, row).serialize(serializer),
            (_, Value::Null | Value::Array(_) | Value::Record(_)) => serializer.serialize_none(),
        }
    }
}

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Value;

/// The type of a field. Every type admits null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Int,
    Long,
    Double,
    String,
    Array(Box<Type>),
    Record(Schema),
}

impl Type {
    /// Whether `value` is null or of exactly this type.
    pub fn admits(&self, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Null)
            | (Type::Bool, Value::Bool(_))
            | (Type::Int, Value::Int(_))
            | (Type::Long, Value::Long(_))
            | (Type::Double, Value::Double(_))
            | (Type::String, Value::String(_)) => true,
            (Type::Array(element), Value::Array(items)) => items.iter().all(|item| element.admits(item)),
            (Type::Record(schema), Value::Record(row)) => schema.admits(row),
            _ => false,
        }
    }

    /// The number of arrays and records around the innermost value.
    pub fn nesting(&self) -> usize {
        match self {
            Type::Array(element) => 1 + element.nesting(),
            Type::Record(schema) => 1 + schema.fields().iter().map(|f| f.ty.nesting()).max().unwrap_or(0),
            _ => 0,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Bool => f.write_str("boolean"),
            Type::Int => f.write_str("int"),
            Type::Long => f.write_str("long"),
            Type::Double => f.write_str("double"),
            Type::String => f.write_str("string"),
            Type::Array(element) => write!(f, "{element}[]"),
            Type::Record(schema) => write!(f, "({schema})"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

/// The names and types of a row's values, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema(Arc<[Field]>);

impl Schema {
    pub fn new(fields: Vec<Field>) -> Schema {
        Schema(fields.into())
    }

    pub fn fields(&self) -> &[Field] {
        &self.0
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|field| field.name == name)
    }

    /// Whether `row` has one value of the right type for each field.
    pub fn admits(&self, row: &[Value]) -> bool {
        self.0.len() == row.len() && self.0.iter().zip(row).all(|(field, value)| field.ty.admits(value))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (i, Field { name, ty }) in self.0.iter().enumerate() {
            write!(f, "{}{name} {ty}", if i == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

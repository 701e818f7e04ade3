//! A copy of a table, and the changes that keep it in step with the one upstream.
//!
//! Changes travel as rows whose last value says whether they are deleted. Two rows with no key enclose a whole table, which
//! takes the place of the copy only once it has all come. So no rule ever sees part of one.

use std::collections::BTreeMap;

use bytes::Bytes;
use garoa_event::{Row, Schema, Value, decode_row, encode_row};
use garoa_plan::Operator;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub schema: Schema,
    pub key: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Put,
    Delete,
    Begin,
    End,
}

impl Shape {
    pub fn of(operator: &Operator) -> Option<Shape> {
        Some(Shape { key: operator.table_key()?.into(), schema: operator.output.clone() })
    }

    /// The error is the field that is missing.
    pub fn key_of(&self, row: &[Value]) -> Result<Bytes, &str> {
        let values = self.key.iter().map(|name| self.value(row, name).cloned().ok_or(name.as_str()));
        Ok(encoded(&values.collect::<Result<Vec<_>, _>>()?))
    }

    pub fn has_key(&self, row: &[Value]) -> bool {
        self.key.iter().all(|name| self.value(row, name).is_some())
    }

    fn value<'r>(&self, row: &'r [Value], name: &str) -> Option<&'r Value> {
        row.get(self.schema.index_of(name)?).filter(|it| !it.is_null())
    }

    pub fn change(&self, row: &[Value]) -> Change {
        match (self.has_key(row), row.last() == Some(&Value::Bool(true))) {
            (true, false) => Change::Put,
            (true, true) => Change::Delete,
            (false, true) => Change::Begin,
            (false, false) => Change::End,
        }
    }

    pub fn blank(&self) -> Vec<Value> {
        vec![Value::Null; self.schema.fields().len()]
    }
}

/// The row that deletes this one. Of a blank row, it is the one that begins a whole table.
pub(crate) fn deleting(row: &[Value]) -> Vec<Value> {
    [&row[..row.len().saturating_sub(1)], &[Value::Bool(true)]].concat()
}

fn encoded(values: &[Value]) -> Bytes {
    let mut bytes = Vec::new();
    encode_row(values, &mut bytes);
    bytes.into_boxed_slice().into()
}

/// By key, each with the number of its change.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Rows {
    by_key: BTreeMap<Bytes, (u64, Bytes)>,
    changes: u64,
    bytes: usize,
}

impl Rows {
    pub fn get(&self, key: &Bytes) -> Option<Row> {
        decode_row(&self.by_key.get(key)?.1).ok()
    }

    /// In the order that they were last put.
    pub fn iter(&self) -> impl Iterator<Item = Row> {
        let mut all = Vec::from_iter(self.by_key.values());
        all.sort_unstable_by_key(|(change, _)| change);
        all.into_iter().filter_map(|(_, row)| decode_row(row).ok())
    }

    /// How large it would be with this row.
    pub fn bytes_with(&self, key: &Bytes, row: &[Value]) -> usize {
        self.bytes + encoded(row).len() - self.by_key.get(key).map_or(0, |(_, old)| old.len())
    }

    /// Puts or deletes.
    pub fn apply(&mut self, shape: &Shape, row: &[Value]) {
        let Ok(key) = shape.key_of(row) else { return };
        self.bytes -= self.by_key.remove(&key).map_or(0, |(_, old)| old.len());
        if shape.change(row) == Change::Put {
            let row = encoded(row);
            (self.changes, self.bytes) = (self.changes + 1, self.bytes + row.len());
            self.by_key.insert(key, (self.changes, row));
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Replica {
    /// `None` until a whole table has come.
    pub whole: Option<(Shape, Rows)>,
    incoming: Option<Rows>,
}

impl Replica {
    /// Gives the change, if it has been made to the whole table.
    pub fn take(&mut self, shape: &Shape, row: &[Value]) -> Option<Change> {
        let change = shape.change(row);
        match (change, &mut self.whole) {
            (Change::Begin, _) => self.incoming = Some(Rows::default()),
            (Change::End, Some(_)) if self.incoming.is_none() => {}
            (Change::End, _) => {
                self.whole = Some((shape.clone(), self.incoming.take().unwrap_or_default()));
                return Some(change);
            }
            (_, Some((own, rows))) if self.incoming.is_none() && own == shape => {
                rows.apply(shape, row);
                return Some(change);
            }
            _ => self.incoming.get_or_insert_default().apply(shape, row),
        }
        None
    }
}

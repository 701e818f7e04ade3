use garoa_event::Value;
use serde::{Deserialize, Serialize};

use super::rank::weight;
use crate::store::{Index, Slab};

/// A value for each row of a window, in order of arrival: what `first`, `last` and `window` read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sequence {
    values: Slab<Value>,
    /// The values by their whole row, where any row may leave. Of equal rows, the oldest leaves first.
    by_row: Index,
}

/// What an entry in `by_row` is counted as.
fn row_weight(row: Option<&[Value]>) -> isize {
    row.map_or(0, |row| 80 + 16 * row.len() as isize)
}

impl Sequence {
    /// Takes the `row` unless rows leave in the order that they came. Returns the change in weight.
    pub fn enter(&mut self, value: Value, row: Option<&[Value]>) -> isize {
        let change = weight(&value) + row_weight(row);
        let handle = self.values.insert(value);
        if let Some(row) = row {
            self.by_row.insert(row, handle);
        }
        change
    }

    pub fn leave(&mut self, row: Option<&[Value]>) -> isize {
        let oldest = match row {
            Some(row) => self.by_row.bucket(row).first().inspect(|&handle| self.by_row.remove(handle)),
            None => self.values.first(),
        };
        oldest.map_or(0, |handle| -weight(&self.values.remove(handle)) - row_weight(row))
    }

    pub fn nth(&self, steps: usize, from_last: bool) -> Option<Value> {
        self.values.nth(steps, from_last).map(|handle| self.values[handle].clone())
    }

    pub fn all(&self) -> Option<Value> {
        let values = self.values.handles().map(|handle| self.values[handle].clone());
        (!self.values.is_empty()).then(|| Value::Array(values.collect()))
    }
}

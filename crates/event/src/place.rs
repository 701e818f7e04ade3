//! Fields by their names, where `a.b` reaches into a record.

use crate::{Field, Schema, Type, Value};

/// Where a field is in the rows of one schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// Its position in the row, and then in each record on the way.
    pub path: Vec<usize>,
    /// As the schema spells it, with dots.
    pub name: String,
    pub ty: Type,
}

impl Schema {
    /// A field whose own name has a dot comes before one in a record.
    pub fn place(&self, name: &str) -> Option<Place> {
        self.place_by(name, &|own, given| own == given)
    }

    /// The same, for names that need only be alike.
    pub fn place_by(&self, name: &str, are_alike: &impl Fn(&str, &str) -> bool) -> Option<Place> {
        let find = |name| {
            self.index_of(name).or_else(|| self.fields().iter().position(|it| are_alike(&it.name, name)))
        };
        let in_record = |(dot, _)| {
            let outer = self.place_at(find(&name[..dot])?);
            let Type::Record(schema) = &outer.ty else { return None };
            Some(schema.place_by(&name[dot + 1..], are_alike)?.inside(&outer))
        };
        find(name).map(|at| self.place_at(at)).or_else(|| name.match_indices('.').find_map(in_record))
    }

    pub fn place_at(&self, at: usize) -> Place {
        let field = &self.fields()[at];
        Place { path: vec![at], name: field.name.clone(), ty: field.ty.clone() }
    }

    /// The [`Place::name`] for a path.
    pub fn name_at(&self, path: &[usize]) -> String {
        let Some((at, rest)) = path.split_first() else { return String::new() };
        match &self.fields()[*at] {
            Field { name, ty: Type::Record(schema) } if !rest.is_empty() => {
                format!("{name}.{}", schema.name_at(rest))
            }
            Field { name, .. } => name.clone(),
        }
    }

    /// All the fields that are not records, also those within records.
    pub fn leaves(&self) -> Vec<Place> {
        let leaves = |place: Place| match &place.ty {
            Type::Record(schema) => schema.leaves().into_iter().map(|it| it.inside(&place)).collect(),
            _ => vec![place],
        };
        (0..self.fields().len()).map(|at| self.place_at(at)).flat_map(leaves).collect()
    }

    /// Puts a value at a [`Place::path`], and makes the records on its way.
    pub fn set(&self, row: &mut [Value], path: &[usize], value: Value) {
        let Some((&at, rest)) = path.split_first() else { return };
        row[at] = match &self.fields()[at].ty {
            Type::Record(schema) if !rest.is_empty() => {
                let mut record = match &row[at] {
                    Value::Record(record) => record.to_vec(),
                    _ => vec![Value::Null; schema.fields().len()],
                };
                schema.set(&mut record, rest, value);
                Value::Record(record.into())
            }
            _ => value,
        };
    }
}

impl Place {
    fn inside(self, outer: &Place) -> Place {
        Place {
            path: [&outer.path[..], &self.path].concat(),
            name: format!("{}.{}", outer.name, self.name),
            ..self
        }
    }

    /// `None` if it is null, or a record on its way is.
    #[inline]
    pub fn get<'a>(&self, row: &'a [Value]) -> Option<&'a Value> {
        let (first, rest) = self.path.split_first()?;
        let step = |value: &'a Value, at: &usize| match value {
            Value::Record(record) => record.get(*at),
            _ => None,
        };
        rest.iter().try_fold(row.get(*first)?, step).filter(|value| !value.is_null())
    }
}

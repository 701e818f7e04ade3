//! What has been declared so far.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use garoa_event::{Field, MAX_NESTING, Schema, Type};

use super::{Checked, error};
use crate::diagnostic::Span;
use crate::expr::{Expr, UserFunction};
use crate::syntax::ast::{BaseType, Declaration, Name, TypeName};

#[derive(Default)]
pub struct Catalog {
    pub streams: Vec<Stream>,
    numbers: BTreeMap<String, usize>,
    pub variables: BTreeMap<String, Variable>,
    pub expressions: BTreeMap<String, Rc<Declaration>>,
    pub functions: BTreeMap<String, Rc<UserFunction>>,
}

#[derive(Clone)]
pub struct Stream {
    pub number: usize,
    pub name: String,
    pub schema: Schema,
    /// For a named window: its scope, and its table there.
    pub table: Option<(usize, usize)>,
}

pub struct Variable {
    pub ty: Type,
    pub scope: usize,
    /// A constant, or the variable's address.
    pub value: Expr,
}

const SCALARS: [(&str, Type); 10] = [
    ("string", Type::String),
    ("boolean", Type::Bool),
    ("int", Type::Int),
    ("long", Type::Long),
    ("double", Type::Double),
    ("bool", Type::Bool),
    ("integer", Type::Int),
    ("short", Type::Int),
    ("byte", Type::Int),
    ("float", Type::Double),
];

/// The fields in a type, counting those of the records within it.
pub const MAX_FIELDS: usize = 10_000;

/// Records of records multiply, so a type's size is counted with a budget.
fn fits(ty: &Type, budget: &mut usize) -> bool {
    match ty {
        Type::Array(element) => fits(element, budget),
        Type::Record(schema) => schema.fields().iter().all(|field| {
            *budget = budget.saturating_sub(1);
            *budget > 0 && fits(&field.ty, budget)
        }),
        _ => true,
    }
}

pub fn check_size(ty: &Type, span: &Span) -> Checked<()> {
    if !fits(ty, &mut { MAX_FIELDS }) {
        return Err(error(span, format!("this has more than {MAX_FIELDS} fields")));
    }
    if ty.nesting() > MAX_NESTING {
        return Err(error(span, format!("this type nests more than {MAX_NESTING} levels deep")));
    }
    Ok(())
}

/// A schema from fields with distinct names.
pub fn schema_of<'a>(fields: impl IntoIterator<Item = (&'a Name, Type)>) -> Checked<Schema> {
    let (mut names, mut all, mut span) = (BTreeSet::new(), Vec::new(), 0..0);
    for (name, ty) in fields {
        if !names.insert(&name.text) {
            return Err(
                error(&name.span, format!("`{}` appears twice", name.text)).help("give one another name")
            );
        }
        span = name.span.clone();
        all.push(Field { name: name.text.clone(), ty });
    }
    let schema = Schema::new(all);
    check_size(&Type::Record(schema.clone()), &span)?;
    Ok(schema)
}

impl Stream {
    pub fn field(&self, name: &Name) -> Checked<usize> {
        self.schema.index_of(&name.text).ok_or_else(|| {
            error(&name.span, format!("`{}` has no field `{}`", self.name, name.text))
                .suggest(&name.text, self.schema.fields().iter().map(|field| field.name.as_str()))
        })
    }
}

impl Catalog {
    pub fn find(&self, name: &str) -> Option<&Stream> {
        self.numbers.get(name).map(|&number| &self.streams[number])
    }

    pub fn stream(&self, name: &Name) -> Checked<Stream> {
        self.find(&name.text).cloned().ok_or_else(|| {
            error(&name.span, format!("there is no stream `{}`", name.text))
                .help("declare it first, with `create schema` or `insert into`")
                .suggest(&name.text, self.numbers.keys().map(String::as_str))
        })
    }

    pub fn declare(&mut self, name: &Name, schema: Schema, table: Option<(usize, usize)>) -> Checked<usize> {
        let number = self.streams.len();
        if *self.numbers.entry(name.text.clone()).or_insert(number) != number {
            return Err(error(&name.span, format!("there is already a stream `{}`", name.text)));
        }
        self.streams.push(Stream { number, name: name.text.clone(), schema, table });
        Ok(number)
    }

    pub fn schema(&self, fields: &[(Name, TypeName)]) -> Checked<Schema> {
        schema_of(fields.iter().map(|(name, ty)| Ok((name, self.resolve(ty)?))).collect::<Checked<Vec<_>>>()?)
    }

    pub fn resolve(&self, ty: &TypeName) -> Checked<Type> {
        let base = match &ty.base {
            BaseType::Record(fields) => Type::Record(self.schema(fields)?),
            BaseType::Named(name) => {
                let scalar =
                    SCALARS.iter().find(|scalar| scalar.0.eq_ignore_ascii_case(name)).map(|it| it.1.clone());
                scalar.or_else(|| Some(Type::Record(self.find(name)?.schema.clone()))).ok_or_else(|| {
                    let known = SCALARS[..5]
                        .iter()
                        .map(|scalar| scalar.0)
                        .chain(self.numbers.keys().map(String::as_str));
                    let error = error(&ty.span, format!("there is no type `{name}`"));
                    match ["object", "record", "struct", "map", "json", "array", "list"].contains(&&*name.to_lowercase()) {
                        true => error.help("a record lists its fields, as in `gps (lat double, lon double)`, and an array is as in `int[]`"),
                        false => error.suggest(name, known),
                    }
                })?
            }
        };
        let resolved =
            (0..ty.dimensions.min(MAX_NESTING + 1)).fold(base, |element, _| Type::Array(Box::new(element)));
        check_size(&resolved, &ty.span)?;
        Ok(resolved)
    }
}

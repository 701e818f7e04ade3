//! Where a value that the new program holds comes from, in terms of what the old one held.

use std::cell::Cell;

use garoa_event::{Schema, Type, Value};

use super::algebra::alike;
use crate::compile::widens;
use crate::expr::{Expr, Function, Reshape};

/// The default is a value that the old program never had, and which is null in whatever is carried over.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub expr: Option<Expr>,
    /// Why it does not mean what it did, as in "`temp` is transformed". With no expression, the value is *lost*:
    /// the old program had it, and it must not be used.
    pub change: Option<String>,
}

impl Origin {
    pub fn of(expr: Expr) -> Origin {
        Origin { expr: Some(expr), change: None }
    }

    /// The field of the `old` schema with this name, as a `ty`.
    pub fn namesake(name: &str, ty: &Type, old: &Schema) -> Origin {
        let Some(index) = old.index_of(name) else { return Origin::default() };
        let was = &old.fields()[index].ty;
        let lost = || Origin { expr: None, change: Some(format!("`{name}` changes from {was} to {ty}")) };
        fitted(Expr::field(index), was, ty).map_or_else(lost, Origin::of)
    }

    pub fn is_absent(&self) -> bool {
        self.expr.is_none() && self.change.is_none()
    }

    pub fn is(&self, old: &Expr) -> bool {
        self.expr.as_ref().is_some_and(|expr| alike(expr, old))
    }

    /// With `place(index)` for each field that it reads.
    pub fn over(&self, place: impl Fn(usize) -> Expr) -> Origin {
        let field =
            |part: &Expr| if let Expr::Field { index, .. } = part { Some(place(*index)) } else { None };
        Origin { expr: self.expr.as_ref().map(|expr| expr.rewritten(&field)), change: self.change.clone() }
    }

    /// The same, where all that the old program kept is a row of the values of `held`.
    pub fn among(&self, held: &[Expr]) -> Origin {
        let Some(expr) = &self.expr else { return self.clone() };
        let is_missing = Cell::new(false);
        let rewritten = find(expr, held).unwrap_or_else(|| {
            expr.rewritten(&|part| {
                let found = part.constant().map_or_else(|| find(part, held), |_| Some(part.clone()));
                is_missing.update(|missing| missing || (found.is_none() && part.operands().is_empty()));
                found
            })
        });
        match is_missing.get() {
            false => Origin { expr: Some(rewritten), change: self.change.clone() },
            true => Origin { expr: None, change: self.change.as_deref().map(beyond_reach) },
        }
    }

    pub fn or_null(&self) -> Result<Expr, String> {
        match self {
            Origin { expr: None, change: Some(change) } => Err(change.clone()),
            _ => Ok(self.expr.clone().unwrap_or(Expr::Const(Value::Null))),
        }
    }
}

pub fn beyond_reach(change: &str) -> String {
    format!("{change}, and the events that this came from are gone")
}

/// How to read `wanted` from a row of the values of `held`, or from a record among them.
fn find(wanted: &Expr, held: &[Expr]) -> Option<Expr> {
    let within = |(column, record): (usize, &Expr)| {
        let member = match (record, wanted) {
            (Expr::Call(Function::Record, members), _) => members.iter().position(|it| alike(it, wanted))?,
            (Expr::Row { slot, width }, Expr::Field { slot: same, index })
                if slot == same && index < width =>
            {
                *index
            }
            _ => return None,
        };
        Some(Expr::Call(Function::Member(member), vec![Expr::field(column)]))
    };
    let whole = held.iter().position(|it| alike(it, wanted)).map(Expr::field);
    whole.or_else(|| held.iter().enumerate().find_map(within))
}

/// `value` as another type, if it needs no transform for that. The fields of records are matched by name.
fn fitted(value: Expr, from: &Type, to: &Type) -> Option<Expr> {
    match (from, to) {
        _ if from == to => Some(value),
        _ if widens(from, to) => Some(Expr::Call(Function::Widen(to.clone()), vec![value])),
        (Type::Array(from), Type::Array(to)) => fitted(value, from, to),
        (Type::Record(from), Type::Record(to)) => {
            Some(Expr::Call(Function::Reshape(Layout::by_name(from, to).reshape().ok()?), vec![value]))
        }
        _ => None,
    }
}

/// The origin of each value of a row. They read the old row in slot 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub origins: Vec<Origin>,
    pub old_width: usize,
    /// How much of the old row was its event, before the values of `prior` and `prev`.
    pub old_event_width: usize,
}

impl Layout {
    pub fn new(origins: impl IntoIterator<Item = Origin>, old_width: usize) -> Layout {
        Layout { origins: origins.into_iter().collect(), old_width, old_event_width: old_width }
    }

    pub fn by_name(old: &Schema, new: &Schema) -> Layout {
        Layout::new(new.fields().iter().map(|it| Origin::namesake(&it.name, &it.ty, old)), old.fields().len())
    }

    /// For rows that have nothing to do with the old ones.
    pub fn unrelated(width: usize, change: Option<&str>) -> Layout {
        Layout::new(vec![Origin { expr: None, change: change.map(beyond_reach) }; width], usize::MAX)
    }

    pub fn is_identity(&self) -> bool {
        self.origins.len() == self.old_width
            && self.origins.iter().enumerate().all(|(index, origin)| origin.is(&Expr::field(index)))
    }

    /// Why the first value that does not mean what it did does not.
    pub fn change(&self) -> Option<&str> {
        self.origins.iter().find_map(|origin| origin.change.as_deref())
    }

    /// What happens to the rows, if anything does.
    pub fn describe(&self) -> Option<String> {
        (!self.is_identity()).then(|| self.change().unwrap_or("its fields change").into())
    }

    /// Fails if a value is lost.
    pub fn reshape(&self) -> Result<Reshape, String> {
        match self.is_identity() {
            true => Ok(Reshape::default()),
            false => {
                self.origins.iter().map(Origin::or_null).collect::<Result<Vec<_>, _>>().map(Reshape::new)
            }
        }
    }

    /// The origin of the row's first `width` values as a record, where `old` gives the old event as one, or an
    /// array of them.
    pub fn record(&self, width: usize, old: Expr) -> Origin {
        let event = Layout::new(self.origins.iter().take(width).cloned(), self.old_event_width);
        let change = event.change().map(String::from);
        match event.reshape() {
            _ if self.old_width == usize::MAX => Origin { expr: None, change },
            Ok(reshape) if reshape.is_identity() => Origin::of(old),
            Ok(reshape) => Origin { expr: Some(Expr::Call(Function::Reshape(reshape), vec![old])), change },
            Err(why) => Origin { expr: None, change: Some(why) },
        }
    }
}

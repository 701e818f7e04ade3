use std::rc::Rc;

use garoa_event::{Type, Value};

use super::math::Math;
use super::text::{Matcher, Method, bounded, java_string};
use super::{Comparison, Env, Expr, Reshape, UserFunction, geo, identical, order};
use crate::store::Key;
use crate::trace::Probe;

/// Everything that takes arguments, but for the commonest operators.
#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    Not,
    Is,
    /// A value against each of the other arguments, or against each element of those that are arrays.
    Quantified {
        comparison: Comparison,
        all: bool,
    },
    Between {
        negated: bool,
        closed: [bool; 2],
    },
    Matches(Box<Matcher>),
    /// Each condition and its result, and then perhaps the result for none.
    Case,
    Coalesce,
    Least,
    Greatest,
    Cast(Type),
    /// A cast that gives the same number.
    Widen(Type),
    Reshape(Reshape),
    Concat,
    Member(usize),
    Element,
    Size,
    Array,
    Record,
    Math(Math),
    Method(Method),
    Distance,
    Geohash,
    User(Rc<UserFunction>),
    Probe(Rc<Probe>),
}

/// `all` or `any` in three-valued logic.
#[inline]
pub fn quantify(all: bool, truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut outcome = Some(all);
    for truth in truths {
        match truth {
            Some(truth) if truth != all => return Some(truth),
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}

/// Compares a value with `all` or `any` of some others.
pub struct Tally {
    comparison: Comparison,
    all: bool,
    /// Whether a comparison has been false, true or null.
    seen: [bool; 3],
}

impl Tally {
    pub fn new(comparison: Comparison, all: bool) -> Tally {
        Tally { comparison, all, seen: [false; 3] }
    }

    /// Says whether the outcome is now certain.
    pub fn add(&mut self, value: &Value, other: &Value) -> bool {
        self.seen[self.comparison.apply(value, other).map_or(2, usize::from)] = true;
        self.seen[usize::from(!self.all)]
    }

    /// A null leaves the outcome open, but Esper's `< any` and `> any` overlook it unless there is nothing else.
    pub fn outcome(&self) -> Option<bool> {
        let (decided, agreed) = (self.seen[usize::from(!self.all)], self.seen[usize::from(self.all)]);
        let is_open = self.seen[2] && (self.comparison.is_equality() || self.all || !agreed);
        (decided || !is_open).then_some(self.all != decided)
    }
}

impl Function {
    pub fn call(&self, arguments: &[Expr], env: &Env) -> Option<Value> {
        let mut values = arguments.iter().map(|argument| argument.eval(env));
        let number = |i: usize| arguments[i].number(env);
        Some(match self {
            Function::Not => Value::Bool(!arguments[0].truth(env)?),
            Function::Probe(probe) => Value::Bool(probe.call(arguments, env)?),
            Function::Is => Value::Bool(identical(&values.next()?, &values.next()?)),
            Function::Quantified { comparison, all } => {
                let value = values.next()?;
                let mut tally = Tally::new(*comparison, *all);
                for other in values {
                    match (&value, &other) {
                        (Value::Array(_), _) => _ = tally.add(&value, &other),
                        (_, Value::Array(items)) => items.iter().for_each(|item| _ = tally.add(&value, item)),
                        _ => _ = tally.add(&value, &other),
                    }
                }
                Value::Bool(tally.outcome()?)
            }
            Function::Between { negated, closed } => {
                let value = values.next()?;
                let within = between(&value, values.next()?, values.next()?, *closed) == Some(true);
                Value::Bool(!value.is_null() && within != *negated)
            }
            Function::Matches(matcher) => {
                Value::Bool(matcher.matches(values.next()?.as_str()?, values.next())?)
            }
            Function::Case => {
                arguments.chunks(2).find(|arm| arm.len() == 1 || arm[0].holds(env))?.last()?.eval(env)
            }
            Function::Coalesce => values.find(|value| !value.is_null())?,
            Function::Least | Function::Greatest => {
                let wanted = if *self == Function::Least { Comparison::Less } else { Comparison::Greater };
                // Starting from the second, as Esper does, decides what becomes of a NaN.
                let (first, second) = (values.next()?, values.next()?);
                [first].into_iter().chain(values).try_fold(second, |best, value| {
                    Some(if wanted.apply(&value, &best)? { value } else { best })
                })?
            }
            Function::Cast(ty) | Function::Widen(ty) => cast(values.next()?, ty)?,
            Function::Reshape(reshape) => reshape.nested(&values.next()?, env.world),
            Function::Concat => {
                let mut joined = String::new();
                for value in values {
                    joined += value.as_str()?;
                    bounded(joined.len(), env)?;
                }
                joined.as_str().into()
            }
            Function::Member(index) => {
                arguments[0].with(env, |record| nested(record)?.get(*index).cloned())?
            }
            Function::Element => {
                let index = usize::try_from(arguments[1].eval(env).as_i64()?).ok()?;
                arguments[0].with(env, |array| nested(array)?.get(index).cloned())?
            }
            Function::Size => Value::Int(nested(&values.next()?)?.len() as i32),
            Function::Array => Value::Array(values.collect()),
            Function::Record => Value::Record(values.collect()),
            Function::Math(function) => function.call(&values.collect::<Key>())?,
            Function::Method(method) => {
                method.call(values.next()?.as_str()?, &values.collect::<Key>(), env)?
            }
            Function::Distance => {
                Value::Double(geo::distance(number(0)?, number(1)?, number(2)?, number(3)?))
            }
            Function::Geohash => geo::geohash(number(0)?, number(1)?, number(2)? as usize)?.as_str().into(),
            Function::User(function) => function.apply(&values.collect::<Key>(), env.world.meter)?,
        })
    }
}

fn nested(value: &Value) -> Option<&[Value]> {
    match value {
        Value::Array(values) | Value::Record(values) => Some(values),
        _ => None,
    }
}

/// The ends may come in either order.
fn between(value: &Value, mut low: Value, mut high: Value, closed: [bool; 2]) -> Option<bool> {
    if order(&low, &high).is_gt() {
        std::mem::swap(&mut low, &mut high);
    }
    let [above, below] = closed.map(|closed| if closed { Comparison::AtMost } else { Comparison::Less });
    Some(above.apply(&low, value)? & below.apply(value, &high)?)
}

fn cast(value: Value, ty: &Type) -> Option<Value> {
    Some(match (ty, &value) {
        (_, Value::Null) => return None,
        (Type::String, Value::String(_)) => value,
        (Type::String, _) => java_string(&value).as_str().into(),
        (Type::Bool, Value::String(text)) => Value::Bool(text.trim().to_lowercase().parse().ok()?),
        (Type::Int, Value::String(text)) => Value::Int(text.trim().parse().ok()?),
        (Type::Long, Value::String(text)) => {
            Value::Long(text.trim().trim_end_matches(['l', 'L']).parse().ok()?)
        }
        (Type::Double, Value::String(text)) => Value::Double(text.trim().parse().ok()?),
        (Type::Int, Value::Double(number)) => Value::Int(*number as i32),
        (Type::Long, Value::Double(number)) => Value::Long(*number as i64),
        (Type::Int, _) => Value::Int(value.as_i64()? as i32),
        (Type::Long, _) => Value::Long(value.as_i64()?),
        (Type::Double, _) => Value::Double(value.as_f64()?),
        (Type::Array(element), Value::Array(items)) => {
            Value::Array(items.iter().map(|item| cast(item.clone(), element).unwrap_or_default()).collect())
        }
        _ => value,
    })
}

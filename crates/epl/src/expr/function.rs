use garoa_event::{Type, Value};

use super::math::Math;
use super::text::{Matcher, Method, bounded, java_string};
use super::{Comparison, Env, Expr, geo, identical, order};
use crate::store::Key;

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
    Matches(Matcher),
    /// Each condition and its result, and then perhaps the result for none.
    Case,
    Coalesce,
    Least,
    Greatest,
    Cast(Type),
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

impl Function {
    pub fn call(&self, arguments: &[Expr], env: &Env) -> Option<Value> {
        let mut values = arguments.iter().map(|argument| argument.eval(env));
        let number = |i: usize| arguments[i].number(env);
        Some(match self {
            Function::Not => Value::Bool(!arguments[0].truth(env)?),
            Function::Is => Value::Bool(identical(&values.next()?, &values.next()?)),
            Function::Quantified { comparison, all } => {
                let value = values.next()?;
                let truths = values.map(|other| match (&value, &other) {
                    (Value::Array(_), _) => comparison.apply(&value, &other),
                    (_, Value::Array(items)) => {
                        quantify(*all, items.iter().map(|item| comparison.apply(&value, item)))
                    }
                    _ => comparison.apply(&value, &other),
                });
                Value::Bool(quantify(*all, truths)?)
            }
            Function::Between { negated, closed } => {
                let within = between(&values.next()?, values.next()?, values.next()?, *closed);
                Value::Bool(within.is_some_and(|within| within != *negated))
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
                let first = values.next()?;
                values.try_fold(first, |best, value| {
                    Some(if wanted.apply(&value, &best)? { value } else { best })
                })?
            }
            Function::Cast(ty) => cast(values.next()?, ty)?,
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

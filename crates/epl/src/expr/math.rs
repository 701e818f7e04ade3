//! `java.lang.Math`, computed by `libm` so that every processor gives the same bits.

use garoa_event::Value;

use super::order;

/// A position in [`FUNCTIONS`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Math(usize);

#[derive(Clone, Copy)]
pub enum Form {
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
    Round,
    Abs,
    Min,
    Max,
}

const FUNCTIONS: &[(&str, Form)] = &[
    ("abs", Form::Abs),
    ("min", Form::Min),
    ("max", Form::Max),
    ("round", Form::Round),
    ("ceil", Form::Unary(libm::ceil)),
    ("floor", Form::Unary(libm::floor)),
    ("rint", Form::Unary(libm::rint)),
    ("signum", Form::Unary(|x| if x == 0.0 { x } else { x.signum() })),
    ("sqrt", Form::Unary(libm::sqrt)),
    ("cbrt", Form::Unary(libm::cbrt)),
    ("exp", Form::Unary(libm::exp)),
    ("log", Form::Unary(libm::log)),
    ("log10", Form::Unary(libm::log10)),
    ("sin", Form::Unary(libm::sin)),
    ("cos", Form::Unary(libm::cos)),
    ("tan", Form::Unary(libm::tan)),
    ("asin", Form::Unary(libm::asin)),
    ("acos", Form::Unary(libm::acos)),
    ("atan", Form::Unary(libm::atan)),
    ("sinh", Form::Unary(libm::sinh)),
    ("cosh", Form::Unary(libm::cosh)),
    ("tanh", Form::Unary(libm::tanh)),
    ("toRadians", Form::Unary(f64::to_radians)),
    ("toDegrees", Form::Unary(f64::to_degrees)),
    ("atan2", Form::Binary(libm::atan2)),
    ("hypot", Form::Binary(libm::hypot)),
    // Unlike C, Java has no answer for 1 to an infinite or unknown power.
    ("pow", Form::Binary(|x, y| if x.abs() == 1.0 && !y.is_finite() { f64::NAN } else { libm::pow(x, y) })),
];

impl Math {
    pub fn names<'a>() -> impl Iterator<Item = &'a str> {
        FUNCTIONS.iter().map(|function| function.0)
    }

    pub fn named(name: &str) -> Option<Math> {
        Math::names().position(|known| known == name).map(Math)
    }

    pub fn form(self) -> Form {
        FUNCTIONS[self.0].1
    }

    pub fn call(self, arguments: &[Value]) -> Option<Value> {
        Some(match (self.form(), arguments) {
            _ if arguments.iter().any(Value::is_null) => return None,
            (Form::Unary(function), [x]) => Value::Double(function(x.as_f64()?)),
            (Form::Binary(function), [x, y]) => Value::Double(function(x.as_f64()?, y.as_f64()?)),
            (Form::Abs, [Value::Int(x)]) => Value::Int(x.wrapping_abs()),
            (Form::Abs, [Value::Long(x)]) => Value::Long(x.wrapping_abs()),
            (Form::Abs, [Value::Double(x)]) => Value::Double(x.abs()),
            (Form::Round, [Value::Double(x)]) => {
                let below = libm::floor(*x);
                Value::Long(if x - below >= 0.5 { below + 1.0 } else { below } as i64)
            }
            (Form::Round, [whole]) => whole.clone(),
            (_, [Value::Double(x), Value::Double(y)]) if x.is_nan() || y.is_nan() => Value::Double(f64::NAN),
            (Form::Min, _) => arguments.iter().min_by(|a, b| order(a, b))?.clone(),
            (Form::Max, _) => arguments.iter().max_by(|a, b| order(a, b))?.clone(),
            _ => return None,
        })
    }
}

//! Comparison and arithmetic, by Java's rules. The compiler has already widened both sides to one type.

use std::cmp::Ordering;

use garoa_event::Value;

use super::{Env, Expr};

/// Equality as keys have it, and as `is` does: null equals null, NaN equals NaN, and 0.0 differs from -0.0.
#[inline(always)]
pub fn identical(a: &Value, b: &Value) -> bool {
    if let (Value::String(a), Value::String(b)) = (a, b) { a == b } else { identical_but_for_strings(a, b) }
}

#[inline(never)]
fn identical_but_for_strings(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => a == b,
        (Value::Long(a), Value::Long(b)) => a == b,
        (Value::Double(a), Value::Double(b)) => a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()),
        (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::Array(a), Value::Array(b)) | (Value::Record(a), Value::Record(b)) => identical_rows(a, b),
        (a, b) => a.is_null() && b.is_null(),
    }
}

#[inline(always)]
pub fn identical_rows(a: &[Value], b: &[Value]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| identical(a, b))
}

/// The total order of sorting, `min` and `max`: null is least, and NaN is the greatest double.
#[inline]
pub fn order(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Double(a), Value::Double(b)) if a.is_nan() || b.is_nan() => a.is_nan().cmp(&b.is_nan()),
        (Value::Double(a), Value::Double(b)) => a.total_cmp(b),
        (Value::Int(a), Value::Int(b)) => a.cmp(b),
        (Value::Long(a), Value::Long(b)) => a.cmp(b),
        (Value::String(a), Value::String(b)) => a.as_bytes().cmp(b.as_bytes()),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Array(a), Value::Array(b)) | (Value::Record(a), Value::Record(b)) => order_rows(a, b),
        (a, b) => b.is_null().cmp(&a.is_null()),
    }
}

#[inline(never)]
fn order_rows(a: &[Value], b: &[Value]) -> Ordering {
    a.iter()
        .zip(b.iter())
        .map(|(a, b)| order(a, b))
        .find(|order| order.is_ne())
        .unwrap_or(a.len().cmp(&b.len()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    pub const ALL: [Comparison; 6] =
        [Self::Equal, Self::NotEqual, Self::Less, Self::AtMost, Self::Greater, Self::AtLeast];

    pub fn symbol(self) -> &'static str {
        ["=", "!=", "<", "<=", ">", ">="][self as usize]
    }

    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    /// The same comparison with its sides exchanged.
    pub fn flipped(self) -> Comparison {
        [Self::Equal, Self::NotEqual, Self::Greater, Self::AtLeast, Self::Less, Self::AtMost][self as usize]
    }

    #[inline(always)]
    pub fn apply(self, a: &Value, b: &Value) -> Option<bool> {
        match (a, b) {
            (Value::Double(a), Value::Double(b)) if !self.is_equality() => Some(self.orders(*a, *b)),
            (Value::String(a), Value::String(b)) if self == Self::Equal => Some(a == b),
            _ => self.apply_to_others(a, b),
        }
    }

    /// For all but `=` and `!=`. It does not branch, as readings are unpredictable.
    #[inline(always)]
    pub fn orders(self, a: f64, b: f64) -> bool {
        let outcome = u8::from(a < b) | u8::from(a == b) << 1 | u8::from(a > b) << 2;
        outcome & [0, 0, 0b001, 0b011, 0b100, 0b110][self as usize] != 0
    }

    #[inline(never)]
    fn apply_to_others(self, a: &Value, b: &Value) -> Option<bool> {
        (!a.is_null() && !b.is_null()).then(|| match self {
            Self::Equal => identical(a, b),
            Self::NotEqual => !identical(a, b),
            Self::Less => order(a, b).is_lt(),
            Self::AtMost => order(a, b).is_le(),
            Self::Greater => order(a, b).is_gt(),
            Self::AtLeast => order(a, b).is_ge(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// Always of doubles.
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
}

impl Arithmetic {
    pub const ALL: [Arithmetic; 8] = [
        Self::Add,
        Self::Subtract,
        Self::Multiply,
        Self::Divide,
        Self::Remainder,
        Self::BitAnd,
        Self::BitOr,
        Self::BitXor,
    ];

    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%", "&", "|", "^"][self as usize]
    }

    #[inline(never)]
    pub fn eval(self, [left, right]: &[Expr; 2], env: &Env) -> Value {
        left.with(env, |left| right.with(env, |right| self.apply(left, right)))
    }

    #[inline]
    fn apply(self, a: &Value, b: &Value) -> Value {
        match (a, b) {
            (&Value::Double(a), &Value::Double(b)) => Value::Double(self.of_doubles(a, b)),
            (&Value::Int(a), &Value::Int(b)) => {
                self.whole(a.into(), b.into()).map_or(Value::Null, |n| Value::Int(n as i32))
            }
            (&Value::Long(a), &Value::Long(b)) => self.whole(a, b).map_or(Value::Null, Value::Long),
            (&Value::Bool(a), &Value::Bool(b)) => Value::Bool(self.whole(a.into(), b.into()) == Some(1)),
            _ => Value::Null,
        }
    }

    #[inline(always)]
    pub fn of_doubles(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            _ => libm::fmod(a, b),
        }
    }

    fn whole(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => Some(a.wrapping_add(b)),
            Self::Subtract => Some(a.wrapping_sub(b)),
            Self::Multiply => Some(a.wrapping_mul(b)),
            Self::Divide | Self::Remainder => (b != 0).then(|| a.wrapping_rem(b)),
            Self::BitAnd => Some(a & b),
            Self::BitOr => Some(a | b),
            Self::BitXor => Some(a ^ b),
        }
    }
}

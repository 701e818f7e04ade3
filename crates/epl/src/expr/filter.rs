//! Conditions on one event, which are tried far more often than any other expression.

use garoa_event::{Text, Value};

use super::{Comparison, Env, Expr};

/// A condition whose comparisons of a field with a constant have been taken out, to be made without the
/// interpreter. It reads the event in slot 0.
#[derive(Debug, Default)]
pub struct Filter {
    /// Each a field that must be a double from the first number to the second.
    ranges: Vec<(usize, f64, f64)>,
    /// Each a field that must be this string.
    strings: Vec<(usize, Text)>,
    rest: Option<Expr>,
}

impl Filter {
    pub fn new(condition: Option<&Expr>) -> Filter {
        let mut filter = Filter::default();
        let rest =
            condition.into_iter().flat_map(Expr::conjuncts).filter(|conjunct| !filter.absorb(conjunct));
        filter.rest = Expr::all(rest.cloned());
        filter
    }

    /// Says whether it could take the conjunct out.
    fn absorb(&mut self, conjunct: &Expr) -> bool {
        let (field, comparison, constant) = match (conjunct, conjunct.operands()) {
            (Expr::Compare(op, _), [Expr::Field { slot: 0, index }, Expr::Const(constant)]) => {
                (*index, *op, constant)
            }
            (Expr::Compare(op, _), [Expr::Const(constant), Expr::Field { slot: 0, index }]) => {
                (*index, op.flipped(), constant)
            }
            _ => return false,
        };
        match (comparison, constant) {
            (Comparison::Equal, Value::String(text)) => self.strings.push((field, text.clone())),
            (Comparison::Equal | Comparison::NotEqual, _) => return false,
            (_, &Value::Double(limit)) if limit.is_finite() => {
                if self.ranges.last().is_none_or(|range| range.0 != field) {
                    self.ranges.push((field, f64::NEG_INFINITY, f64::INFINITY));
                }
                let (_, low, high) = self.ranges.last_mut().expect("just made sure of");
                match comparison {
                    Comparison::Less => *high = high.min(limit.next_down()),
                    Comparison::AtMost => *high = high.min(limit),
                    Comparison::Greater => *low = low.max(limit.next_up()),
                    _ => *low = low.max(limit),
                }
            }
            _ => return false,
        }
        true
    }

    /// `env` has `row` in slot 0.
    #[inline(always)]
    pub fn passes(&self, row: &[Value], env: &Env) -> bool {
        for &(field, low, high) in &self.ranges {
            // One branch for both ends, as readings are unpredictable.
            if !matches!(row.get(field), Some(&Value::Double(number)) if (low <= number) & (number <= high)) {
                return false;
            }
        }
        for (field, text) in &self.strings {
            if !matches!(row.get(*field), Some(Value::String(other)) if other == text) {
                return false;
            }
        }
        env.passes(&self.rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::World;
    use crate::limit::Meter;

    #[test]
    fn it_agrees_with_the_interpreter_at_every_edge() {
        let edges =
            [f64::NEG_INFINITY, f64::MIN, -5e-324, -0.0, 0.0, 5e-324, 1.0, f64::MAX, f64::INFINITY, f64::NAN];
        let values: Vec<Value> = edges.into_iter().map(Value::Double).chain([Value::Null]).collect();
        let field = Expr::Field { slot: 0, index: 0 };
        let tests = || {
            Comparison::ALL
                .into_iter()
                .flat_map(|op| values.iter().map(move |it| (op, Expr::Const(it.clone()))))
        };
        let meter = Meter::default();
        let world = World::bare(0, &meter);
        for ((first, left), (second, right)) in tests().flat_map(|a| tests().map(move |b| (a.clone(), b))) {
            let both = Expr::And(vec![
                Expr::compare(first, left, field.clone()),
                Expr::compare(second, field.clone(), right),
            ]);
            let filter = Filter::new(Some(&both));
            for row in values.chunks(1) {
                let rows = [row];
                let env = Env::new(&rows, &world);
                assert_eq!(filter.passes(row, &env), both.truth(&env) == Some(true), "{both:?} on {row:?}");
            }
        }
    }
}

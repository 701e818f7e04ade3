//! Finds the indexes in a condition.

use garoa_event::Value;

use super::Compiler;
use super::expression::{Conjunct, conjunction};
use crate::engine::lookup::{Filing, Lookup, Place};
use crate::expr::{Comparison, Expr, Function};

/// The radius, in metres, that a grid is laid out for if each search brings its own.
const USUAL_RADIUS: f64 = 500.0;

/// The rows that are searched are in this slot, and all other slots are known.
#[derive(Clone, Copy)]
pub struct Searched(pub usize);

impl Searched {
    fn is_stored(self, expr: &Expr) -> bool {
        expr.slots() == 1 << self.0 && expr.is_pure()
    }

    fn is_known(self, expr: &Expr) -> bool {
        expr.slots() & 1 << self.0 == 0
    }

    /// The stored side and the known side of an equality.
    pub fn equality(self, condition: &Expr) -> Option<(&Expr, &Expr)> {
        let (Expr::Compare(Comparison::Equal, _) | Expr::Call(Function::Is, _), [a, b]) =
            (condition, condition.operands())
        else {
            return None;
        };
        [(a, b), (b, a)].into_iter().find(|(stored, known)| self.is_stored(stored) && self.is_known(known))
    }

    /// The stored field that `condition` holds within known bounds.
    pub fn bounded(self, condition: &Expr) -> Option<&Expr> {
        let is_field = |expr: &Expr| matches!(expr, Expr::Field { slot, .. } if *slot == self.0);
        match (condition, condition.operands()) {
            (Expr::Compare(op, _), [a, b]) if !op.is_equality() => [(a, b), (b, a)]
                .into_iter()
                .find(|(field, bound)| is_field(field) && self.is_known(bound))
                .map(|it| it.0),
            (Expr::Call(Function::Between { .. }, _), [field, low, high]) => {
                (is_field(field) && self.is_known(low) && self.is_known(high)).then_some(field)
            }
            _ => None,
        }
    }

    /// The stored place and the known place of `distance(…) < radius`.
    pub fn nearness(self, condition: &Expr) -> Option<(Place, Place)> {
        let (distance, radius) = match (condition, condition.operands()) {
            (Expr::Compare(Comparison::Less | Comparison::AtMost, _), [distance, radius])
            | (Expr::Compare(Comparison::Greater | Comparison::AtLeast, _), [radius, distance]) => {
                (distance, radius)
            }
            _ => return None,
        };
        let Expr::Call(Function::Distance, coordinates) = distance else { return None };
        let (a, b) = coordinates.split_at(2);
        let (stored, known) = [(a, b), (b, a)].into_iter().find(|(stored, known)| {
            stored.iter().all(|it| self.is_stored(it)) && known.iter().all(|it| self.is_known(it))
        })?;
        let (stored_radius, known_radius) = match radius {
            Expr::Const(_) => (radius.clone(), radius.clone()),
            _ if self.is_stored(radius) => (radius.in_first_slot(), Expr::Const(Value::Null)),
            _ if self.is_known(radius) => (Expr::Const(Value::Double(USUAL_RADIUS)), radius.clone()),
            _ => return None,
        };
        Some((
            Place { lat: stored[0].in_first_slot(), lon: stored[1].in_first_slot(), radius: stored_radius },
            Place { lat: known[0].clone(), lon: known[1].clone(), radius: known_radius },
        ))
    }
}

impl Compiler<'_> {
    /// Plans a search for the rows that satisfy `conjuncts`. The explanation begins with `what`.
    pub(super) fn lookup(
        &mut self,
        conjuncts: Vec<Conjunct>,
        searched: Searched,
        what: &str,
    ) -> (Filing, Lookup) {
        let (mut filing, mut lookup) = (Filing::default(), Lookup::default());
        let (mut hashed, mut near, mut rest) = (Vec::new(), None, Vec::new());
        for conjunct in &conjuncts {
            let text = self.excerpt(&conjunct.span);
            if let Some((stored, known)) = searched.equality(&conjunct.expr) {
                filing.keys.push(stored.in_first_slot());
                lookup.keys.push(known.clone());
                filing.files_nulls |= matches!(conjunct.expr, Expr::Call(Function::Is, _));
                hashed.push(text);
            } else if let Some(places) = searched.nearness(&conjunct.expr).filter(|_| near.is_none()) {
                (filing.place, lookup.place) = Some(places).unzip();
                near = Some(text);
            } else {
                rest.push(conjunct.clone());
            }
        }
        let list = |texts: Vec<String>| (!texts.is_empty()).then(|| texts.join("`, `"));
        let hash = list(hashed).map(|keys| match keys.is_empty() {
            // The equality behind an `in` is not in the text.
            true => "a hash index".to_owned(),
            false => format!("a hash index on `{keys}`"),
        });
        let indexes: Vec<String> =
            hash.into_iter().chain(near.map(|near| format!("a spatial index on `{near}`"))).collect();
        let how = if indexes.is_empty() { "a scan".into() } else { indexes.join(" and ") };
        let checks = list(rest.iter().map(|conjunct| self.excerpt(&conjunct.span)).collect());
        self.note(format!(
            "{what} by {how}{}",
            checks.map_or(String::new(), |checks| format!(", then checks `{checks}`"))
        ));
        // A grid only narrows the search, and an index with nulls would let `=` match them.
        let is_exact = lookup.place.is_none() && !filing.files_nulls;
        lookup.residual = conjunction(if is_exact { rest } else { conjuncts });
        (filing, lookup)
    }
}

use std::ops::ControlFlow::{self, Break, Continue};

use garoa_event::Value;
use smallvec::SmallVec;

use super::Address;
use super::aggregate::{Accumulator, Aggregate};
use super::lookup::Lookup;
use crate::expr::{Comparison, Env, Expr, Tally};

#[derive(Debug)]
pub struct Subquery {
    pub table: Address,
    /// The slot of its own rows, after those of the statement around it.
    pub slot: usize,
    pub search: Search,
    pub having: Option<Expr>,
    pub answer: Answer,
    /// How large it is, for the limit on a statement's terms.
    pub terms: usize,
    /// By which it is known again in an edited program.
    pub text: String,
}

/// The rows that a subquery yields.
#[derive(Debug)]
pub enum Search {
    Each(Lookup),
    /// One row, aggregated from those that are found.
    Aggregated(Lookup, Vec<Aggregate>),
    /// One row, from this one of the table's totals.
    Total(usize),
}

#[derive(Debug)]
pub enum Answer {
    Exists,
    /// Null unless there is exactly one row.
    Value(Expr),
    Quantified {
        left: Expr,
        comparison: Comparison,
        all: bool,
        right: Expr,
    },
}

/// Each is equal only to itself. Across programs, its `text` is what counts.
impl PartialEq for Subquery {
    fn eq(&self, other: &Subquery) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Subquery {
    pub fn eval(&self, outer: &Env) -> Value {
        match &self.answer {
            Answer::Exists => Value::Bool(self.each(outer, &mut |_| Break(())).is_break()),
            Answer::Value(value) => {
                let mut only = None;
                let several = self.each(outer, &mut |env| {
                    only.replace(value.eval(env)).map_or(Continue(()), |_| Break(()))
                });
                only.filter(|_| several.is_continue()).unwrap_or_default()
            }
            Answer::Quantified { left, comparison, all, right } => {
                let (left, mut tally) = (left.eval(outer), Tally::new(*comparison, *all));
                _ = self.each(outer, &mut |env| {
                    if tally.add(&left, &right.eval(env)) { Break(()) } else { Continue(()) }
                });
                tally.outcome().map_or(Value::Null, Value::Bool)
            }
        }
    }

    fn each(&self, outer: &Env, visit: &mut dyn FnMut(&Env) -> ControlFlow<()>) -> ControlFlow<()> {
        let mut wanted = |env: &Env| if env.passes(&self.having) { visit(env) } else { Continue(()) };
        let mut found: Vec<Accumulator>;
        let accumulators = match &self.search {
            Search::Each(lookup) => return self.scan(lookup, outer, &mut wanted),
            Search::Total(total) => outer.world.table(self.table).totals[*total].only(),
            Search::Aggregated(lookup, aggregates) => {
                found = aggregates.iter().map(Aggregate::start).collect();
                _ = self.scan(lookup, outer, &mut |env| {
                    aggregates
                        .iter()
                        .zip(&mut found)
                        .for_each(|(aggregate, so_far)| _ = aggregate.apply(so_far, 1, env));
                    Continue(())
                });
                &found
            }
        };
        wanted(&Env { accumulators, rows: &outer.rows[..self.slot.min(outer.rows.len())], ..*outer })
    }

    fn scan(
        &self,
        lookup: &Lookup,
        outer: &Env,
        visit: &mut dyn FnMut(&Env) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut rows: SmallVec<[&[Value]; 4]> = SmallVec::from_slice(outer.rows);
        rows.resize(self.slot + 1, &[]);
        let window = &outer.world.table(self.table).window;
        for handle in window.find(lookup, outer) {
            rows[self.slot] = window.row(handle);
            let env = Env::new(&rows, outer.world);
            if env.passes(&lookup.residual) {
                visit(&env)?;
            } else if !outer.world.meter.pass_over() {
                break;
            }
        }
        Continue(())
    }
}

use std::ops::ControlFlow::{self, Break, Continue};

use garoa_event::Value;
use smallvec::SmallVec;

use super::aggregate::{Aggregation, Groups};
use super::lookup::Lookup;
use super::{Address, World};
use crate::expr::{Comparison, Env, Expr};
use crate::limit::Meter;

#[derive(Debug)]
pub struct Subquery {
    pub table: Address,
    /// The slot of its own rows, after those of the statement around it.
    pub slot: usize,
    pub search: Search,
    pub having: Option<Expr>,
    pub answer: Answer,
}

/// The rows that a subquery yields.
#[derive(Debug)]
pub enum Search {
    Each(Lookup),
    /// One row, aggregated from those that are found.
    Aggregated(Lookup, Aggregation),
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

/// No two subqueries are the same one, as each has its own table.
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
                let (left, mut unknown) = (left.eval(outer), false);
                let decided = self.each(outer, &mut |env| {
                    let truth = comparison.apply(&left, &right.eval(env));
                    unknown |= truth.is_none();
                    if truth == Some(!all) { Break(()) } else { Continue(()) }
                });
                if decided.is_continue() && unknown {
                    Value::Null
                } else {
                    Value::Bool(*all == decided.is_continue())
                }
            }
        }
    }

    fn each(&self, outer: &Env, visit: &mut dyn FnMut(&Env) -> ControlFlow<()>) -> ControlFlow<()> {
        let mut wanted = |env: &Env| if env.passes(&self.having) { visit(env) } else { Continue(()) };
        let (groups, scratch_meter);
        let accumulators = match &self.search {
            Search::Each(lookup) => return self.scan(lookup, outer, outer.world, &mut wanted),
            Search::Total(total) => outer.world.table(self.table).totals[*total].only(),
            Search::Aggregated(lookup, aggregation) => {
                // These accumulators are gone in a moment, so they are no part of the state.
                scratch_meter = Meter::default();
                let mut scratch = Groups::default();
                _ = self.scan(lookup, outer, &World { meter: &scratch_meter, ..*outer.world }, &mut |env| {
                    let group = aggregation.group(&mut scratch, env);
                    aggregation.apply(&mut scratch, group, 1, env);
                    Continue(())
                });
                groups = scratch;
                groups.only()
            }
        };
        wanted(&Env { accumulators, rows: &outer.rows[..self.slot.min(outer.rows.len())], ..*outer })
    }

    fn scan(
        &self,
        lookup: &Lookup,
        outer: &Env,
        world: &World,
        visit: &mut dyn FnMut(&Env) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut rows: SmallVec<[&[Value]; 4]> = SmallVec::from_slice(outer.rows);
        rows.resize(self.slot + 1, &[]);
        for (_, row) in outer.world.table(self.table).window.find(lookup, outer) {
            rows[self.slot] = row;
            let env = Env::new(&rows, world);
            if env.passes(&lookup.residual) {
                visit(&env)?;
            }
        }
        Continue(())
    }
}

//! From a delta to the rows of a `select`, by Esper's rules for which rows come out.

use garoa_event::{Row, Value};
use smallvec::SmallVec;

use super::World;
use super::aggregate::{Accumulator, Aggregation, Groups};
use super::window::Delta;
use crate::expr::{Env, Expr, order};
use crate::store::{Handle, Keyed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// No aggregates: a row for each row.
    Plain,
    /// Aggregates beside other fields: a row for each row, with its group's aggregates after the whole step.
    PerEvent,
    /// Only aggregates and grouping keys: a row for each group that the step touched.
    PerGroup,
}

/// Its expressions read the row in slot 0.
#[derive(Debug)]
pub struct Results {
    pub condition: Option<Expr>,
    pub shape: Shape,
    pub aggregation: Aggregation,
    /// Whether aggregates start again at each step, as in a unidirectional join.
    pub forgets: bool,
    /// Whether rows never leave, there being no window.
    pub endless: bool,
    pub having: Option<Expr>,
    /// The columns, and after them the keys of `order by`.
    pub columns: Vec<Expr>,
    /// For each key of `order by`, whether it descends.
    pub descending: Vec<bool>,
    pub distinct: bool,
    pub offset: usize,
    pub limit: usize,
    pub wants_removed: bool,
}

pub type Values = SmallVec<[Value; 8]>;

/// A result, before ordering and limiting.
pub struct Produced<'a> {
    pub removed: bool,
    /// The row that it was computed from.
    pub from: &'a [Value],
    pub values: &'a [Value],
}

/// A row that passed `where`.
struct Change<'a> {
    row: &'a [Value],
    sign: i64,
    group: Handle,
}

impl Results {
    pub fn width(&self) -> usize {
        self.columns.len() - self.descending.len()
    }

    /// Whether the same rows always pass `where` and `having`.
    pub fn is_pure(&self) -> bool {
        let mut pure = true;
        for condition in self.condition.iter().chain(&self.having) {
            condition
                .walk(&mut |part| pure &= !matches!(part, Expr::Variable(_) | Expr::Now | Expr::Subquery(_)));
        }
        pure
    }

    /// Whether results must be gathered and arranged before any can go out.
    #[inline]
    pub fn arranges(&self) -> bool {
        self.distinct || !self.descending.is_empty() || self.offset > 0 || self.limit < usize::MAX
    }

    /// Computes the result for `row`, if it passes `having`.
    #[inline]
    pub fn project(
        &self,
        row: &[Value],
        accumulators: &[Accumulator],
        removed: bool,
        world: &World,
        produce: &mut impl FnMut(Produced),
    ) {
        let rows = [row];
        let env = Env { rows: &rows, accumulators, world };
        if env.passes(&self.having) {
            let mut values = Values::new();
            self.columns.iter().for_each(|column| values.push(column.eval(&env)));
            produce(Produced { removed, from: row, values: &values });
        }
    }

    /// The result for `row` as its group stands now.
    pub fn current(&self, groups: &Groups, row: &[Value], world: &World) -> Option<Row> {
        let mut result = None;
        let accumulators = self.aggregation.find(groups, &Env::new(&[row], world));
        self.project(row, accumulators, false, world, &mut |produced| result = Some(produced.values.into()));
        result
    }

    #[inline]
    pub fn passes(&self, row: &[Value], world: &World) -> bool {
        Env::new(&[row], world).passes(&self.condition)
    }

    /// Takes one step. `filtered` says that its rows have passed `where` already.
    #[inline]
    pub fn apply(
        &self,
        groups: &mut Groups,
        delta: &Delta,
        filtered: bool,
        world: &World,
        produce: &mut impl FnMut(Produced),
    ) {
        let passes = |row: &&Row| filtered || self.passes(row, world);
        if self.shape == Shape::Plain {
            delta.new.iter().filter(passes).for_each(|row| self.project(row, &[], false, world, produce));
            if self.wants_removed {
                delta.old.iter().filter(passes).for_each(|row| self.project(row, &[], true, world, produce));
            }
            return;
        }
        let aggregation = &self.aggregation;
        let mut changes: SmallVec<[Change; 24]> = SmallVec::new();
        for (rows, sign) in [(&delta.new, 1), (&delta.old, -1)] {
            for row in rows.iter().filter(passes) {
                changes.push(Change {
                    row,
                    sign,
                    group: aggregation.group(groups, &Env::new(&[row], world)),
                });
            }
        }
        if changes.is_empty() && delta.forced && self.shape == Shape::PerGroup && aggregation.keys.is_empty()
        {
            changes.push(Change {
                row: &[],
                sign: 0,
                group: aggregation.group(groups, &Env::new(&[], world)),
            });
        }
        let mut project = |groups: &Groups, change: &Change, removed| {
            self.project(change.row, aggregation.accumulators(groups, change.group), removed, world, produce);
        };
        let mut touched = SmallVec::<[&Change; 24]>::new();
        if self.shape == Shape::PerGroup {
            for change in &changes {
                match groups.mark(change.group, touched.len()).and_then(|seen| touched.get_mut(seen)) {
                    Some(seen) => *seen = change,
                    None => touched.push(change),
                }
            }
            touched.iter().for_each(|change| groups.unmark(change.group));
            if self.wants_removed {
                touched.iter().for_each(|change| project(groups, change, true));
            }
        }
        for change in changes.iter().filter(|change| change.sign != 0) {
            aggregation.apply(groups, change.group, change.sign, &Env::new(&[change.row], world));
        }
        if self.shape == Shape::PerGroup {
            touched.iter().for_each(|change| project(groups, change, false));
        } else {
            let wanted = changes.iter().filter(|change| change.sign > 0 || self.wants_removed);
            wanted.for_each(|change| project(groups, change, change.sign < 0));
        }
        for change in &changes {
            if self.forgets {
                aggregation.free(groups, change.group, world.meter);
            } else if change.sign <= 0 {
                aggregation.free_if_empty(groups, change.group, world.meter);
            }
        }
        aggregation.shrink(groups);
    }

    /// Applies `order by`, `distinct` and `limit`.
    pub fn arrange(&self, rows: &mut Vec<Row>) {
        let width = self.width();
        if !self.descending.is_empty() {
            rows.sort_by(|a, b| {
                let keys = a[width..].iter().zip(&b[width..]).zip(&self.descending);
                let mut orders =
                    keys.map(|((a, b), &descending)| if descending { order(b, a) } else { order(a, b) });
                orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
            });
        }
        if self.distinct {
            let mut seen = Keyed::default();
            rows.retain(|row| seen.is_new(&row[..width]));
        }
        rows.drain(..self.offset.min(rows.len()));
        rows.truncate(self.limit);
    }
}

//! From a delta to the rows of a `select`, by Esper's rules for which rows come out.

use garoa_event::{Row, Value};

use super::World;
use super::aggregate::{Accumulator, Aggregation, Groups};
use super::window::Delta;
use crate::expr::{Env, Expr, order};
use crate::store::{Handle, Keyed, Scratch, recycle};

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
    pub scratch: Scratch<Workspace>,
}

#[derive(Debug, Default)]
pub struct Workspace {
    values: Vec<Value>,
    /// The group of each row of the step, new rows first.
    groups: Vec<Handle>,
    /// Each group that the step touches, and the position of its last row.
    touched: Vec<(Handle, usize)>,
}

/// A result, before ordering and limiting.
pub struct Produced<'a> {
    pub removed: bool,
    /// The row that it was computed from.
    pub from: &'a [Value],
    pub values: &'a [Value],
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

    /// The result for `row`, if it passes `having`.
    #[inline]
    fn project<'v>(
        &self,
        row: &[Value],
        accumulators: &[Accumulator],
        world: &World,
        values: &'v mut Vec<Value>,
    ) -> Option<&'v [Value]> {
        let rows = [row];
        let env = Env { rows: &rows, accumulators, world };
        if !env.passes(&self.having) {
            return None;
        }
        if values.len() != self.columns.len() {
            values.resize(self.columns.len(), Value::Null);
        }
        values.iter_mut().zip(&self.columns).for_each(|(value, column)| column.eval_into(value, &env));
        Some(values)
    }

    /// The whole of a plain select, for one row that enters.
    #[inline]
    pub fn pass(&self, row: &[Value], world: &World, produce: impl FnOnce(&[Value])) {
        if self.passes(row, world) {
            self.scratch.with(|space| self.project(row, &[], world, &mut space.values).map(produce));
        }
    }

    /// The result for `row` as its group stands now.
    pub fn current(&self, groups: &Groups, row: &[Value], world: &World) -> Option<Row> {
        let accumulators = self.aggregation.find(groups, &Env::new(&[row], world));
        self.scratch.with(|space| self.project(row, accumulators, world, &mut space.values).map(Row::from))
    }

    #[inline]
    pub fn passes(&self, row: &[Value], world: &World) -> bool {
        Env::new(&[row], world).passes(&self.condition)
    }

    /// Takes one step, whose rows have passed `where`.
    #[inline]
    pub fn apply(
        &self,
        groups: &mut Groups,
        delta: &Delta,
        world: &World,
        produce: &mut impl FnMut(Produced),
    ) {
        self.scratch.with(|space| {
            let mut give = |row: &[Value], accumulators: &[Accumulator], removed| {
                if let Some(values) = self.project(row, accumulators, world, &mut space.values) {
                    produce(Produced { removed, from: row, values });
                }
            };
            if self.shape == Shape::Plain {
                delta.new.iter().for_each(|row| give(row, &[], false));
                delta.old.iter().take_while(|_| self.wants_removed).for_each(|row| give(row, &[], true));
            } else {
                self.aggregate(groups, delta, (&mut space.groups, &mut space.touched), world, &mut give);
            }
        });
    }

    #[inline]
    fn aggregate(
        &self,
        groups: &mut Groups,
        Delta { new, old, .. }: &Delta,
        (handles, touched): (&mut Vec<Handle>, &mut Vec<(Handle, usize)>),
        world: &World,
        give: &mut impl FnMut(&[Value], &[Accumulator], bool),
    ) {
        let (aggregation, per_group) = (&self.aggregation, self.shape == Shape::PerGroup);
        let count = new.len() + old.len();
        let change = |i: usize| {
            new.get(i).map_or_else(|| (old.get(i - new.len()).map_or(&[][..], |row| row), -1), |row| (row, 1))
        };
        // A forced step with no rows still touches the one group.
        for i in 0..count.max((per_group && aggregation.keys.is_empty()).into()) {
            let (row, sign) = change(i);
            let group = aggregation.group_for(groups, sign, &Env::new(&[row], world));
            handles.push(group);
            match groups.mark(group, touched.len()) {
                Some(seen) => touched[seen].1 = i,
                None => touched.push((group, i)),
            }
        }
        if per_group && self.wants_removed {
            touched
                .iter()
                .for_each(|&(group, i)| give(change(i).0, aggregation.accumulators(groups, group), true));
        }
        for (i, &group) in handles[..count].iter().enumerate() {
            let (row, sign) = change(i);
            aggregation.apply(groups, group, sign, &Env::new(&[row], world));
        }
        if !per_group {
            for (i, &group) in
                handles[..if self.wants_removed { count } else { new.len() }].iter().enumerate()
            {
                give(change(i).0, aggregation.accumulators(groups, group), i >= new.len());
            }
        }
        for &(group, i) in &*touched {
            if per_group {
                give(change(i).0, aggregation.accumulators(groups, group), false);
            }
            groups.unmark(group);
            if self.forgets {
                aggregation.free(groups, group, world.meter);
            } else {
                aggregation.free_if_empty(groups, group, world.meter);
            }
        }
        aggregation.shrink(groups);
        recycle(handles);
        recycle(touched);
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

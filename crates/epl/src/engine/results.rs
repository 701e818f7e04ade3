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
    touched: Vec<(Handle, u32)>,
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
    #[inline(always)]
    fn project<'v>(
        &self,
        row: &[Value],
        accumulators: &[Accumulator],
        world: &World,
        values: &'v mut Vec<Value>,
    ) -> Option<&'v [Value]> {
        let rows = [row];
        let env = Env { rows: &rows, accumulators, world };
        env.passes(&self.having).then(|| self.fill(&env, values))
    }

    #[inline(always)]
    fn fill<'v>(&self, env: &Env, values: &'v mut Vec<Value>) -> &'v [Value] {
        if values.len() != self.columns.len() {
            values.resize(self.columns.len(), Value::Null);
        }
        for (value, column) in values.iter_mut().zip(&self.columns) {
            column.eval_into(value, env);
        }
        values
    }

    /// Calls `produce` on the result for `row`, if it passes `having`.
    #[inline(always)]
    pub fn give(
        &self,
        row: &[Value],
        accumulators: &[Accumulator],
        world: &World,
        produce: impl FnOnce(&[Value]),
    ) {
        let rows = [row];
        let env = Env { rows: &rows, accumulators, world };
        if env.passes(&self.having) {
            self.scratch.with(|space| produce(self.fill(&env, &mut space.values)));
        }
    }

    #[inline(always)]
    pub fn give_each<'a>(
        &self,
        rows: impl Iterator<Item = (&'a [Value], &'a [Accumulator])>,
        world: &World,
        mut produce: impl FnMut(&[Value]),
    ) {
        self.scratch.with(|space| {
            for (row, accumulators) in rows {
                if let Some(values) = self.project(row, accumulators, world, &mut space.values) {
                    produce(values);
                }
            }
        });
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
                self.each_row(delta, |row, removed| give(row, &[], removed));
            } else if self.aggregation.keys.is_empty() {
                self.total(groups, delta, world, &mut give);
            } else {
                self.by_group(groups, delta, (&mut space.groups, &mut space.touched), world, &mut give);
            }
        });
    }

    #[inline]
    fn total(
        &self,
        groups: &mut Groups,
        delta: &Delta,
        world: &World,
        give: &mut impl FnMut(&[Value], &[Accumulator], bool),
    ) {
        let (aggregation, per_group) = (&self.aggregation, self.shape == Shape::PerGroup);
        let group = aggregation.group(groups, &Env::new(&[], world));
        if per_group && self.wants_removed {
            give(&[], groups.only(), true);
        }
        for row in &delta.new {
            aggregation.apply(groups, group, 1, &Env::new(&[row], world));
        }
        for row in &delta.old {
            aggregation.apply(groups, group, -1, &Env::new(&[row], world));
        }
        if per_group {
            give(&[], groups.only(), false);
        } else {
            self.each_row(delta, |row, removed| give(row, groups.only(), removed));
        }
        self.tidy(groups, group, world);
    }

    #[inline(never)]
    fn by_group(
        &self,
        groups: &mut Groups,
        delta: &Delta,
        (handles, touched): (&mut Vec<Handle>, &mut Vec<(Handle, u32)>),
        world: &World,
        give: &mut impl FnMut(&[Value], &[Accumulator], bool),
    ) {
        let (aggregation, per_group) = (&self.aggregation, self.shape == Shape::PerGroup);
        let mut position = 0;
        for (rows, sign) in [(&delta.new, 1), (&delta.old, -1)] {
            for row in rows {
                let rows = [&row[..]];
                let env = Env::new(&rows, world);
                let group = aggregation.group(groups, &env);
                match groups.mark(group, touched.len()) {
                    Some(seen) => touched[seen].1 = position,
                    None => {
                        touched.push((group, position));
                        if per_group && self.wants_removed {
                            give(row, aggregation.accumulators(groups, group), true);
                        }
                    }
                }
                aggregation.apply(groups, group, sign, &env);
                if !per_group {
                    handles.push(group);
                }
                position += 1;
            }
        }
        if !per_group {
            let mut groups_of_rows = handles.iter().map(|&group| aggregation.accumulators(groups, group));
            self.each_row(delta, |row, removed| give(row, groups_of_rows.next().unwrap_or(&[]), removed));
            recycle(handles);
        }
        for &(group, position) in &*touched {
            if per_group {
                let row = delta
                    .new
                    .get(position as usize)
                    .unwrap_or_else(|| &delta.old[position as usize - delta.new.len()]);
                give(row, aggregation.accumulators(groups, group), false);
            }
            groups.unmark(group);
            self.tidy(groups, group, world);
        }
        aggregation.shrink(groups);
        recycle(touched);
    }

    /// Each new row, and each removed one if those are wanted.
    #[inline(always)]
    fn each_row(&self, delta: &Delta, mut visit: impl FnMut(&[Value], bool)) {
        delta.new.iter().for_each(|row| visit(row, false));
        if self.wants_removed {
            delta.old.iter().for_each(|row| visit(row, true));
        }
    }

    #[inline(always)]
    fn tidy(&self, groups: &mut Groups, group: Handle, world: &World) {
        if self.forgets {
            self.aggregation.free(groups, group, world.meter);
        } else {
            self.aggregation.free_if_empty(groups, group, world.meter);
        }
    }

    /// Applies `order by`, `limit` and `distinct`, in that order, as Esper does.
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
        rows.drain(..self.offset.min(rows.len()));
        rows.truncate(self.limit);
        if self.distinct {
            let mut seen = Keyed::default();
            rows.retain(|row| seen.is_new(&row[..width]));
        }
    }
}

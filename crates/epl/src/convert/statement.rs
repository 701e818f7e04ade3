//! The state of one statement: its sources, its aggregates and its `output` clause.

use std::mem::take;

use super::diff::{Diff, Rule};
use super::groups::{self, Basis, GroupsCarry, Totals};
use super::lens::Lens;
use super::output::{self, Clause};
use super::pairing::unpaired;
use super::report::{Fate, Report};
use super::rows::{Rows, events};
use super::source::{Entry, SourceCarry};
use super::table::TableCarry;
use crate::engine::World;
use crate::engine::join::Join;
use crate::engine::output::RateCarry;
use crate::engine::results::Shape;
use crate::engine::select::Select;
use crate::engine::statement::{Statement, StatementState};
use crate::expr::Expr;
use crate::syntax::ast::OutputMode;

#[derive(Debug, Default)]
pub struct StatementCarry {
    /// Its predecessor, among the statements of the old scope.
    pub old: Option<usize>,
    /// Whether the predecessor must first take the steps that wait for `output every`.
    pub catches_up: bool,
    sources: Vec<SourceCarry>,
    groups: Option<GroupsCarry>,
    rate: Option<RateCarry>,
}

/// A `select` that forgets after each step holds no aggregates.
fn totals(select: Option<&Select>) -> Option<Totals<'_>> {
    let results = &select?.results;
    (results.shape != Shape::Plain && !results.forgets).then_some(Totals {
        aggregation: &results.aggregation,
        condition: results.condition.as_ref(),
        is_endless: results.endless,
    })
}

/// Reports on a statement that has no successor.
pub fn dropped(diff: &Diff, old: &Rule, report: &mut Report) {
    Entry::all(old)
        .into_iter()
        .for_each(|source| _ = SourceCarry::new(diff, 0, (Some(source), None), &[], report));
    groups::dropped(totals(old.plan.select()), report);
    output::carry(None, [Clause::of(old), None], false, report);
}

impl StatementCarry {
    /// `tables` are those of the new statement's scope.
    pub fn new(
        diff: &Diff,
        old: Option<&Rule>,
        new: &Rule,
        tables: &[TableCarry],
        report: &mut Report,
    ) -> StatementCarry {
        let rows = old.map(|old| Rows::new(diff, old, new));
        let (was, entries) = (old.map(Entry::all).unwrap_or_default(), Entry::all(new));
        let pairs = rows.as_ref().map_or(vec![None; entries.len()], |rows| rows.sources.clone());
        let (mut sources, mut fate, mut obstacle) = (Vec::new(), Fate::Kept, None);
        for (&entry, was) in entries.iter().zip(pairs.iter().map(|at| at.map(|at| was[at]))) {
            let is_unrelated = |was: &Entry| {
                events(diff, new.scope, *was, entry).is_none()
                    && (was.tree().is_none() || entry.tree().is_none())
            };
            let replaces = was.filter(is_unrelated).map(|was| format!("it was fed by {}", was.outline.text));
            obstacle = obstacle.or(replaces.clone());
            let (carry, rows) = report.behind(replaces, |report| {
                SourceCarry::new(diff, new.scope, (was, Some(entry)), tables, report)
            });
            sources.push(carry);
            fate = fate.max(rows);
        }
        unpaired(&pairs, was.len())
            .for_each(|at| _ = SourceCarry::new(diff, 0, (Some(was[at]), None), &[], report));

        let old_number =
            old.filter(|old| old.slot.is_some() && report.obstacle.is_none()).map(|old| old.number);
        let mut carry = StatementCarry { old: old_number, sources, ..StatementCarry::default() };
        report.behind(obstacle, |report| carry.select(diff, old.zip(rows.as_ref()), new, fate, report));
        carry
    }

    /// `fate` is that of the rows in the windows.
    fn select(
        &mut self,
        diff: &Diff,
        old: Option<(&Rule, &Rows)>,
        new: &Rule,
        fate: Fate,
        report: &mut Report,
    ) {
        let (rule, rows) = old.unzip();
        let was = totals(rule.and_then(|old| old.plan.select()));
        match totals(new.plan.select()) {
            Some(totals) => {
                let is_same_join = old.is_some_and(|(old, rows)| is_same_join(rows, old, new));
                let is_verbatim = rows.is_some_and(|rows| rows.layout.is_identity())
                    && (totals.is_endless || (is_same_join && self.sources.iter().all(|it| it.is_verbatim)));
                let basis =
                    Basis { fate: if is_same_join { fate } else { fate.max(Fate::Converted) }, is_verbatim };
                let lens = rows.map_or_else(|| Lens::new(diff, new.scope, []), |rows| rows.lens.clone());
                self.groups = Some(GroupsCarry::new(&lens, was, totals, basis, report));
            }
            None => groups::dropped(was, report),
        }
        let clauses = [rule.and_then(Clause::of), Clause::of(new)];
        let defers = self.old.is_some() && clauses[0].is_some_and(|old| old.rate.mode == OutputMode::Default);
        let has_window = totals(new.plan.select()).is_some_and(|totals| !totals.is_endless);
        let is_rebuilt = has_window && !matches!(self.groups, Some(GroupsCarry::Verbatim));
        // An earlier conversion may have caught up, even if this one does not.
        self.rate = output::carry(rows, clauses, defers && has_window, report);
        self.catches_up = defers && (is_rebuilt || self.rate.is_none());
    }

    /// Fills a `state` that has just started.
    pub fn apply(
        &self,
        mut old: Option<(&Statement, &mut StatementState)>,
        to: &Statement,
        state: &mut StatementState,
        world: &World,
    ) {
        for ((carry, source), state) in self.sources.iter().zip(&to.sources).zip(&mut state.sources) {
            let old = old
                .as_mut()
                .zip(carry.old)
                .map(|((from, old), at)| (&from.sources[at], &mut old.sources[at]));
            carry.apply(old, source, state, world);
        }
        let old = old.map(|(_, old)| take(&mut old.select)).unwrap_or_default();
        if let Some((carry, totals)) = self.groups.as_ref().zip(totals(to.select())) {
            let contents = |visit: &mut dyn FnMut(&_)| match &to.join {
                Some(join) => join.contents(&state.sources, world).iter().for_each(visit),
                None => self.sources[0].visit(&state.sources[0], world, visit),
            };
            state.select.groups = carry.apply((totals, 0), old.groups, contents, world);
        }
        if let (Some(carry), Some(Select { rate: Some(rate), results, .. }), Some(mut held)) =
            (&self.rate, to.select(), old.rate)
        {
            carry.apply(rate, results, &mut held, world);
            state.select.rate = Some(held);
        }
    }
}

/// Whether the same rows in the windows make the same joined rows.
fn is_same_join(rows: &Rows, old: &Rule, new: &Rule) -> bool {
    let [was, join] = [old, new].map(|rule| rule.plan.join.as_ref());
    let (Some(was), Some(join)) = (was, join) else { return was.is_none() && join.is_none() };
    let shape =
        |it: &Join| it.routes.iter().flatten().map(|step| (step.source, step.optional)).collect::<Vec<_>>();
    let conditions = |join: &Join| -> Vec<Expr> {
        let lookups = join.routes.iter().flatten().map(|step| &step.lookup);
        lookups.flat_map(|it| it.keys.iter().chain(&it.residual)).chain(&join.condition).cloned().collect()
    };
    shape(was) == shape(join) && rows.sides.all_same(&conditions(join), &conditions(was))
}

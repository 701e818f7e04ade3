//! Reads an expression of the new program in the terms of the old one. If the two then say the same, whatever
//! was computed by one holds for the other.

use std::cell::RefCell;

use super::aggregate::Link;
use super::algebra::{lossless, without_thresholds};
use super::diff::Diff;
use super::origin::{Layout, Origin, beyond_reach};
use crate::engine::subquery::{Answer, Search};
use crate::engine::{Address, Subquery};
use crate::expr::{Expr, Function};

#[derive(Clone)]
pub struct Lens<'a> {
    diff: &'a Diff<'a>,
    /// Of the new program.
    scope: usize,
    /// For each slot, the old program's slot and how their rows compare.
    slots: Vec<(usize, Layout)>,
    pub aggregates: Vec<Link>,
}

impl<'a> Lens<'a> {
    pub fn new(
        diff: &'a Diff<'a>,
        scope: usize,
        slots: impl IntoIterator<Item = (usize, Layout)>,
    ) -> Lens<'a> {
        Lens { diff, scope, slots: slots.into_iter().collect(), aggregates: Vec::new() }
    }

    /// In the same scope, for rows that are in the same slots in both programs.
    pub fn with(&self, layouts: impl IntoIterator<Item = Layout>) -> Lens<'a> {
        Lens::new(self.diff, self.scope, layouts.into_iter().enumerate())
    }

    pub fn read(&self, new: &Expr) -> Origin {
        let whole = RefCell::new(Origin::of(Expr::Now));
        let rewritten = new.rewritten(&|part| {
            let (origin, mut whole) = (self.part(part)?, whole.borrow_mut());
            match origin.expr {
                Some(_) => whole.change = whole.change.take().or(origin.change),
                None => *whole = Origin { expr: None, change: origin.change.or(whole.change.take()) },
            }
            origin.expr.or(Some(Expr::Now))
        });
        let Origin { expr, change } = whole.into_inner();
        Origin { expr: expr.and(Some(rewritten)), change }
    }

    /// Whether they say the same, or are both missing.
    pub fn same(&self, new: Option<&Expr>, old: Option<&Expr>) -> bool {
        new.zip(old).map_or(new.is_none() && old.is_none(), |(new, old)| self.read(new).is(old))
    }

    pub fn all_same(&self, new: &[Expr], old: &[Expr]) -> bool {
        new.len() == old.len() && new.iter().zip(old).all(|(new, old)| self.read(new).is(old))
    }

    /// How a row of the `new` values follows from a row of the `old` ones.
    pub fn layout(&self, new: &[Expr], old: &[Expr]) -> Layout {
        let origin = |(index, value): (usize, &Expr)| match self.read(value) {
            // Of equal values, it is the one in its own place.
            read if old.get(index).is_some_and(|old| read.is(old)) => {
                Origin { expr: Some(Expr::field(index)), ..read }
            }
            read => read.among(old),
        };
        Layout::new(new.iter().enumerate().map(origin), old.len())
    }

    /// The same for keys, if what was apart stays apart and what was together stays together.
    pub fn keys(&self, new: &[Expr], old: &[Expr], what: &str) -> Result<Layout, String> {
        let layout = self.layout(new, old);
        let mut sources: Vec<_> =
            layout.origins.iter().map(|it| it.expr.as_ref().and_then(lossless)).collect();
        sources.sort_unstable();
        match layout.change() {
            _ if sources.into_iter().eq((0..old.len()).map(Some)) => Ok(layout),
            Some(change) => Err(format!("{change}, so the keys of {what} may not be the same")),
            None => Err(format!("the keys of {what} change")),
        }
    }

    /// The origin of a column that has a name, and so perhaps a `namesake` among the `old` columns. That is taken
    /// however the column was edited, unless a transform has changed what the column is computed from.
    pub fn column(&self, new: &Expr, namesake: &Origin, old: &[Expr]) -> Origin {
        if namesake.expr.is_some() && self.read(&without_thresholds(new)).change.is_none() {
            return namesake.clone();
        }
        let read = self.read(new);
        let own = namesake.expr.as_ref().and_then(lossless).filter(|&own| own < old.len());
        let own = own.map(|own| read.among(&old[own..=own]).over(|_| Expr::field(own)));
        match own.filter(|origin| origin.expr.is_some()).unwrap_or_else(|| read.among(old)) {
            Origin { expr: None, .. } if namesake.expr.is_none() => namesake.clone(),
            origin => origin,
        }
    }

    /// For the parts of an expression that are not just the sum of their operands.
    fn part(&self, part: &Expr) -> Option<Origin> {
        let origin = match (part, part.operands()) {
            (&Expr::Field { slot, index }, _) => self.slots.get(slot).and_then(|&(slot, ref layout)| {
                Some(layout.origins.get(index)?.over(|index| Expr::Field { slot, index }))
            }),
            (&Expr::Row { slot, width }, _) => self.slots.get(slot).map(|&(slot, ref layout)| {
                layout.record(width, Expr::Row { slot, width: layout.old_event_width })
            }),
            (&Expr::Variable(address), _) => Some(self.variable(address)),
            (&Expr::ContextKey(index), _) => match &self.diff.keys[self.scope] {
                Ok(keys) => keys.origins.get(index).map(|origin| origin.over(Expr::ContextKey)),
                Err(_) => Some(self.diff.unrelated(1).origins.remove(0)),
            },
            (&Expr::Aggregate(index, reading), _) => {
                self.aggregates.get(index).map(|link| link.read(reading))
            }
            (Expr::Subquery(subquery), _) => Some(match self.subquery_change(subquery) {
                None => Origin::of(part.clone()),
                change => Origin { expr: None, change: change.map(beyond_reach) },
            }),
            // A field that has been widened may go on to be widened in the rule.
            (Expr::Call(widen @ Function::Widen(_), _), [inner]) => {
                let Origin { expr, change } = self.read(inner);
                let operands = expr.map(|inner| match inner {
                    Expr::Call(Function::Widen(_), operands) => operands,
                    inner => vec![inner],
                });
                Some(Origin { expr: operands.map(|operands| Expr::Call(widen.clone(), operands)), change })
            }
            _ => return None,
        };
        Some(origin.unwrap_or_default())
    }

    fn variable(&self, address: Address) -> Origin {
        let stream = self.diff.to.outline.home(self.scope, address).variables[address.index];
        let origin = &self.diff.layouts[stream].origins[0];
        match self.diff.old_variable(stream) {
            Some((scope, index)) => {
                origin.over(|_| Expr::Variable(Address { in_context: scope > 0, is_common: false, index }))
            }
            None => Origin { expr: None, change: origin.change.clone() },
        }
    }

    /// Errs on the side of a change. Only a subquery that gives a value can pass a unit on.
    fn subquery_change(&self, subquery: &Subquery) -> Option<&str> {
        let Answer::Value(value) = &subquery.answer else { return None };
        let aggregates = if let Search::Aggregated(_, all) = &subquery.search { &all[..] } else { &[] };
        let reads = aggregates.iter().fold(value.slots(), |slots, it| slots | it.value.slots());
        let outer =
            self.slots.iter().enumerate().filter(|(slot, _)| *slot < subquery.slot && reads >> slot & 1 == 1);
        let table = Some(subquery.table).filter(|it| !it.is_common);
        let table = table.map(|it| &self.diff.to.outline.home(self.scope, it).tables[it.index]);
        outer
            .map(|(_, (_, layout))| layout)
            .chain(table.map(|it| &self.diff.layouts[it.stream]))
            .find_map(Layout::change)
    }
}

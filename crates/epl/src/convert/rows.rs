//! How the rows of two statements compare, at each stage on their way from the streams to the `select`.

use super::diff::{Diff, Rule};
use super::lens::Lens;
use super::origin::{Layout, Origin};
use super::pairing::pair;
use super::source::Entry;
use super::{aggregate, pattern, recognize};
use crate::engine::source::Lookback;
use crate::engine::statement::Action;
use crate::expr::Expr;

/// As they come from a stream or a pattern, if the two sources have the same feed.
pub fn events(diff: &Diff, scope: usize, old: Entry, new: Entry) -> Option<Layout> {
    match new.outline.feed.stream() {
        Some(stream) => {
            (diff.streams[stream]? == old.outline.feed.stream()?).then(|| diff.layouts[stream].clone())
        }
        None => pattern::frame(diff, scope, old.tree()?, new.tree()?),
    }
}

/// As they are in the window, with the values of `prior` and `prev`.
pub fn retained(diff: &Diff, scope: usize, old: Entry, new: Entry) -> Option<Layout> {
    let events = events(diff, scope, old, new)?;
    let lens = Lens::new(diff, scope, [(0, events.clone())]);
    let origin = |new: &Lookback| {
        let each = old.plan.lookbacks.iter().enumerate();
        let mut found = each
            .filter_map(|(at, was)| Some(lookback(&lens, was, new)?.over(|_| Expr::field(old.width + at))));
        found.find(|origin| origin.expr.is_some()).unwrap_or_default()
    };
    let origins = events.origins.iter().cloned().chain(new.plan.lookbacks.iter().map(origin)).collect();
    Some(Layout { origins, old_width: old.width + old.plan.lookbacks.len(), old_event_width: old.width })
}

/// The origin of one value in the other, if they look back to the same row.
fn lookback(lens: &Lens, old: &Lookback, new: &Lookback) -> Option<Origin> {
    let (old, new) = match (old, new) {
        (Lookback::PrevCount, Lookback::PrevCount) => return Some(Origin::of(Expr::field(0))),
        (Lookback::Prior(was, old), Lookback::Prior(steps, new)) if was == steps => (old, new),
        (
            Lookback::Prev { steps: was, from_last: end, value: old },
            Lookback::Prev { steps, from_last, value },
        ) if end == from_last && lens.read(steps).is(was) => (old, value),
        _ => return None,
    };
    Some(lens.read(new).among(std::slice::from_ref(old)))
}

/// As they leave the source.
fn produced(diff: &Diff, scope: usize, old: Entry, new: Entry) -> Option<Layout> {
    let rows = retained(diff, scope, old, new)?;
    match (&old.plan.recognizer, &new.plan.recognizer) {
        (None, None) => Some(rows),
        (Some(old), Some(new)) => recognize::measures(&Lens::new(diff, scope, []), &rows, old, new),
        _ => None,
    }
}

fn produced_width(entry: &Entry) -> usize {
    entry.plan.recognizer.as_ref().map_or(entry.width + entry.plan.lookbacks.len(), |it| it.measures.len())
}

pub struct Rows<'a> {
    /// For each of the new statement's sources, one of the old statement's.
    pub sources: Vec<Option<usize>>,
    /// For expressions with a slot for each source.
    pub sides: Lens<'a>,
    /// Of the rows that the statement acts on.
    pub layout: Layout,
    /// For the expressions of its action.
    pub lens: Lens<'a>,
}

impl<'a> Rows<'a> {
    pub fn new(diff: &'a Diff<'a>, old: &Rule, new: &Rule) -> Rows<'a> {
        let (scope, was, entries) = (new.scope, Entry::all(old), Entry::all(new));
        // Even sources with nothing in common are paired, so that the loss of one for the other is reported.
        let sources = pair(&entries, &was, |new, old| {
            let (is_same_feed, new, old) =
                (events(diff, scope, *old, *new).is_some(), new.outline, old.outline);
            Some((
                is_same_feed,
                new.feed.stream().is_some() == old.feed.stream().is_some(),
                new.alias == old.alias,
                new.text == old.text,
            ))
        });
        let side = |(new, old): (&Entry, &Option<usize>)| {
            let layout = old.and_then(|old| produced(diff, scope, was[old], *new));
            (old.unwrap_or(0), layout.unwrap_or_else(|| diff.unrelated(produced_width(new))))
        };
        let slots: Vec<_> = entries.iter().zip(&sources).map(side).collect();
        let sides = Lens::new(diff, scope, slots.clone());
        let layout = match (projection(old), projection(new), slots.into_iter().next()) {
            (None, None, Some((_, only))) => only,
            (old, new, _) => {
                let whole =
                    |it: &[Entry]| it.iter().flat_map(|it| 0..produced_width(it)).map(Expr::field).collect();
                sides.layout(&new.unwrap_or_else(|| whole(&entries)), &old.unwrap_or_else(|| whole(&was)))
            }
        };
        let mut lens = match &new.plan.action {
            Action::Merge(merge) => {
                let table = &diff.to.outline.home(scope, merge.table).tables[merge.table.index];
                sides.with(
                    [&layout, &diff.layouts[table.stream], &diff.layouts[table.stream]].map(Layout::clone),
                )
            }
            _ => sides.with([layout.clone()]),
        };
        let [old, new] =
            [old, new].map(|it| it.plan.select().map_or(&[][..], |it| &it.results.aggregation.aggregates));
        lens.aggregates = aggregate::links(&lens, old, new);
        Rows { sources, sides, layout, lens }
    }
}

fn projection(rule: &Rule) -> Option<Vec<Expr>> {
    Some(rule.plan.join.as_ref()?.projection.clone())
}

//! The entries of a `from` clause: what is carried of what they hold.

use std::mem::take;

use garoa_event::Row;

use super::diff::{Diff, Rule};
use super::lens::Lens;
use super::pattern::{self, Tree};
use super::recognize;
use super::report::{Fate, Report};
use super::rows::{events, retained};
use super::table::TableCarry;
use super::window::{self, Retained};
use crate::engine::World;
use crate::engine::pattern::PatternCarry;
use crate::engine::recognize::RecognizerCarry;
use crate::engine::source::{Lookback, Source, SourceState, history_weight};
use crate::engine::window::{Delta, WindowCarry, WindowState};
use crate::expr::{Env, Expr, Reshape};
use crate::outline::{self, Feed};

/// A source of either program.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub number: usize,
    pub plan: &'a Source,
    pub outline: &'a outline::Source,
    /// Of an event, or of a pattern's frame.
    pub width: usize,
}

impl<'a> Entry<'a> {
    pub fn all(rule: &Rule<'a>) -> Vec<Entry<'a>> {
        let entry = |(number, (plan, outline)): (usize, (&'a Source, &'a outline::Source))| {
            let event =
                outline.feed.stream().map(|it| rule.program.outline.streams[it].schema.fields().len());
            let width = event.or(plan.pattern.as_ref().map(|pattern| pattern.width)).unwrap_or(0);
            Entry { number, plan, outline, width }
        };
        rule.plan.sources.iter().zip(&rule.outline.sources).enumerate().map(entry).collect()
    }

    pub fn tree(&self) -> Option<Tree<'a>> {
        let Feed::Pattern(steps) = &self.outline.feed else { return None };
        Some(Tree { pattern: self.plan.pattern.as_ref()?, steps })
    }

    /// The named window that it follows.
    pub fn table(&self) -> Option<usize> {
        if let Feed::Changes { table, .. } = self.outline.feed { Some(table) } else { None }
    }

    /// A follower's window is only a copy.
    fn retained(self) -> Option<Retained<'a>> {
        // `match_recognize` counts on rows leaving in the order that they came.
        let filter = self.outline.filter.as_ref().filter(|_| self.plan.recognizer.is_none());
        let window = self.plan.window.as_ref().filter(|_| self.table().is_none())?;
        Some(Retained { window, filter, text: &self.outline.text })
    }

    fn has_history(&self) -> bool {
        self.plan.lookbacks.iter().any(|lookback| matches!(lookback, Lookback::Prior(..)))
    }
}

#[derive(Debug, Default)]
pub struct SourceCarry {
    pub old: Option<usize>,
    pattern: Option<PatternCarry>,
    window: Option<WindowCarry>,
    /// The named window that the window is a copy of, if it has to be copied again, and the filter between them.
    copy: Option<(usize, Option<Expr>)>,
    recognizer: Option<RecognizerCarry>,
    history: Option<Reshape>,
    /// Whether the same rows are in its window as before.
    pub is_verbatim: bool,
}

impl SourceCarry {
    /// Also gives the fate of the rows that it holds or follows.
    pub fn new(
        diff: &Diff,
        scope: usize,
        (old, new): (Option<Entry>, Option<Entry>),
        tables: &[TableCarry],
        report: &mut Report,
    ) -> (SourceCarry, Fate) {
        let first = report.parts.len();
        let events = old.zip(new).and_then(|(old, new)| events(diff, scope, old, new)).unwrap_or_default();
        let lens = Lens::new(diff, scope, [(0, events.clone())]);
        let text = new.or(old).map_or("", |entry| &entry.outline.text);

        let matches = format!("the partial matches of {text}");
        let [was, tree] = [old, new].map(|entry| entry?.tree());
        let pattern =
            report.judge(was, tree, |_| matches.clone(), |old, new| pattern::carry(diff, scope, old, new));

        let before_window = report.parts.len();
        let rows = old.zip(new).and_then(|(old, new)| retained(diff, scope, old, new));
        let [was, window] = [old, new].map(|entry| entry?.retained());
        let window = report.judge(was, window, Retained::what, |old, new| {
            window::carry(diff, scope, &rows.ok_or("the steps of the pattern change")?, old, new)
        });
        let mut fate = report.worst_since(before_window);

        let [was, recognizer] = [old, new].map(|entry| entry?.plan.recognizer.as_ref());
        let what = |_: &_| format!("the partial matches of match_recognize on {text}");
        let recognizer =
            report.judge(was, recognizer, what, |old, new| recognize::carry(&lens, &events, old, new));

        let [was, history] = [old, new].map(|entry| entry.filter(Entry::has_history));
        let what = |_: &_| format!("the events of {text} that `prior` reads");
        let history = report.judge(was, history, what, |_, _| Ok((events.reshape()?, events.describe())));
        report.find_replacements(first);

        let is_verbatim = window.as_ref().is_some_and(|window| window.is_verbatim);
        let old_number = old.map(|old| old.number).filter(|_| report.obstacle.is_none());
        let mut carry =
            SourceCarry { old: old_number, pattern, window, copy: None, recognizer, history, is_verbatim };
        if let Some((new, table)) = new.and_then(|new| Some((new, new.table()?))) {
            let old = old.filter(|old| carry.old.is_some() && old.table().is_some());
            let is_same =
                old.is_some_and(|old| lens.same(new.outline.filter.as_ref(), old.outline.filter.as_ref()));
            fate = tables[table].fate.max(if is_same { Fate::Kept } else { Fate::Converted });
            carry.follow(
                new,
                table,
                is_same
                    && tables[table].is_verbatim()
                    && old.is_some_and(|old| old.plan.window == new.plan.window),
            );
        }
        (carry, fate)
    }

    fn follow(&mut self, new: Entry, table: usize, is_verbatim: bool) {
        self.is_verbatim = is_verbatim;
        match new.plan.window {
            Some(_) if is_verbatim => {
                self.window = Some(WindowCarry { is_verbatim, ..WindowCarry::default() })
            }
            _ => self.copy = Some((table, new.outline.filter.clone())),
        }
    }

    /// Fills a `state` that has just started.
    pub fn apply(
        &self,
        old: Option<(&Source, &mut SourceState)>,
        to: &Source,
        state: &mut SourceState,
        world: &World,
    ) {
        if let (Some((table, filter)), Some(window)) = (&self.copy, &to.window) {
            let mut delta = Delta::default();
            window.copy(&mut state.window, &followed(*table, world).as_delta(), filter, world, &mut delta);
            window.settle(&mut state.window, &delta, world);
        }
        let Some((from, old)) = old else { return };
        if let (Some(carry), Some(was), Some(pattern)) = (&self.pattern, &from.pattern, &to.pattern)
            && let (Some(mut old), Some(state)) = (old.pattern.take(), &mut state.pattern)
        {
            carry.apply(was, pattern, &mut old, world);
            world.meter.hold(pattern.weight(&old));
            world.meter.release(pattern.weight(&std::mem::replace(&mut **state, *old)));
        }
        let retained = old.window.len();
        if let (Some(carry), Some(was), Some(window)) = (&self.window, &from.window, &to.window) {
            carry.apply(was, window, take(&mut old.window), &mut state.window, world);
        }
        if let (Some(carry), Some(recognizer), Some(mut old)) =
            (&self.recognizer, &to.recognizer, old.recognizer.take())
        {
            let retained = if to.window.is_some() { retained } else { 0 };
            carry.apply(recognizer, &mut old, [retained, state.window.len()], world);
            state.recognizer = Some(old);
        }
        if let Some(reshape) = &self.history {
            state.history = old.history.iter().map(|row| reshape.row(row, world)).collect();
            world.meter.hold(state.history.iter().map(history_weight).sum());
        }
    }

    /// The rows that the aggregates of a statement with only this source are over.
    pub fn visit(&self, state: &SourceState, world: &World, visit: &mut dyn FnMut(&Row)) {
        match &self.copy {
            Some((table, filter)) => followed(*table, world)
                .entries()
                .filter(|(_, row)| Env::new(&[row], world).passes(filter))
                .for_each(|(_, row)| visit(row)),
            None => state.window.entries().for_each(|(_, row)| visit(row)),
        }
    }
}

fn followed<'a>(table: usize, world: &'a World) -> &'a WindowState {
    &world.table(world.here(table)).window
}

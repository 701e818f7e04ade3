//! Joins. A row that enters or leaves one source is completed from the others, one planned step at a time.

use garoa_event::{Row, Value};

use super::lookup::Lookup;
use super::source::{Source, SourceState};
use super::window::Delta;
use super::{Address, World};
use crate::expr::{Env, Expr};
use crate::limit;
use crate::store::Handle;

/// Its expressions read each source's row in that source's slot.
#[derive(Debug)]
pub struct Join {
    /// For each source, the steps that complete its rows, or none if its rows set nothing off.
    pub routes: Vec<Vec<Step>>,
    /// What no step could check: an outer join's `where`.
    pub condition: Option<Expr>,
    /// The values that the rest of the statement reads, which make up a joined row.
    pub projection: Vec<Expr>,
    pub unidirectional: bool,
    /// Whether a trigger that finds nothing is still a step, as in `on … select count(*)`.
    pub always_steps: bool,
}

#[derive(Debug)]
pub struct Step {
    pub source: usize,
    /// A named window that is read in place, if the source has no window of its own.
    pub table: Option<Address>,
    pub lookup: Lookup,
    /// Whether the lookup's residual reads the window's checked fields in place of its row.
    pub reads_checked: bool,
    /// For the optional side of an outer join: how many steps, from this one on, are null if it finds nothing.
    pub optional: Option<usize>,
}

impl Join {
    #[inline]
    pub fn apply(
        &self,
        sources: &[Source],
        states: &mut [SourceState],
        deltas: &[Delta],
        world: &World,
        joined: &mut Delta,
    ) {
        if !self.unidirectional && deltas.iter().any(|delta| !delta.old.is_empty()) {
            self.complete(states, deltas, |delta| (&delta.old, &delta.left), world, &mut joined.old);
        }
        for ((source, state), delta) in sources.iter().zip(&mut *states).zip(deltas) {
            if let Some(window) = source.window.as_ref().filter(|_| !delta.is_empty()) {
                window.settle(&mut state.window, delta, world);
            }
        }
        self.complete(states, deltas, |delta| (&delta.new, &delta.entered), world, &mut joined.new);
    }

    /// Completes one row of a source that has no window.
    #[inline]
    pub fn look_up(
        &self,
        source: usize,
        row: &Row,
        states: &[SourceState],
        world: &World,
        joined: &mut Vec<Row>,
    ) {
        let mut search =
            Search { join: self, states, world, joined, rows: [&[]; limit::STREAMS], done: Vec::new() };
        search.rows[source] = row;
        search.extend(&self.routes[source], false);
    }

    /// Every joined row that the windows hold.
    pub fn contents(&self, states: &[SourceState], world: &World) -> Vec<Row> {
        let mut joined = Vec::new();
        if !self.unidirectional {
            let deltas: Vec<Delta> = states.iter().map(|state| state.window.as_delta()).collect();
            self.complete(states, &deltas, |delta| (&delta.new, &delta.entered), world, &mut joined);
        }
        joined
    }

    #[inline]
    fn complete(
        &self,
        states: &[SourceState],
        deltas: &[Delta],
        side: impl Fn(&Delta) -> (&[Row], &[Handle]),
        world: &World,
        joined: &mut Vec<Row>,
    ) {
        let mut search =
            Search { join: self, states, world, joined, rows: [&[]; limit::STREAMS], done: Vec::new() };
        for (source, (steps, delta)) in self.routes.iter().zip(deltas).enumerate() {
            let (rows, handles) = side(delta);
            if steps.is_empty() || rows.is_empty() {
                continue;
            }
            for row in rows {
                search.rows[source] = row;
                search.extend(steps, false);
            }
            if !self.unidirectional && deltas[source + 1..].iter().any(|later| !side(later).0.is_empty()) {
                search.done.extend(handles.iter().map(|&handle| (source, handle)));
                search.done.sort_unstable();
            }
        }
    }
}

struct Search<'a> {
    join: &'a Join,
    states: &'a [SourceState],
    world: &'a World<'a>,
    rows: [&'a [Value]; limit::STREAMS],
    /// Rows of this same step whose combinations have all been found already, from their own side.
    done: Vec<(usize, Handle)>,
    joined: &'a mut Vec<Row>,
}

impl Search<'_> {
    /// Returns whether the rows so far can be completed at all.
    fn extend(&mut self, steps: &[Step], repeated: bool) -> bool {
        let Some(step) = steps.first() else {
            let env = Env::new(&self.rows, self.world);
            if !repeated && env.passes(&self.join.condition) {
                self.joined.push(self.join.projection.iter().map(|value| value.eval(&env)).collect());
            }
            return true;
        };
        let window = match step.table {
            Some(table) => &self.world.table(table).window,
            None => &self.states[step.source].window,
        };
        let mut found = false;
        for handle in window.find(&step.lookup, &Env::new(&self.rows, self.world)) {
            self.rows[step.source] =
                if step.reads_checked { window.checked(handle) } else { window.row(handle) };
            if Env::new(&self.rows, self.world).passes(&step.lookup.residual) {
                if !self.world.meter.step() {
                    return true;
                }
                self.rows[step.source] = window.row(handle);
                found |= self
                    .extend(&steps[1..], repeated || self.done.binary_search(&(step.source, handle)).is_ok());
            } else if !self.world.meter.pass_over() {
                return true;
            }
        }
        match step.optional {
            Some(count) if !found => {
                steps[..count].iter().for_each(|step| self.rows[step.source] = &[]);
                self.extend(&steps[count..], repeated)
            }
            _ => found,
        }
    }
}

//! What statements share: variables, and tables. A table is a named window, or the window of a subquery.

use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::World;
use super::aggregate::{Aggregation, Groups};
use super::window::{Delta, Window, WindowState};
use crate::expr::{Env, Expr};
use crate::store::{Agenda, Handle};

/// Where a variable or a table is: at the top, or in the current partition of a context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    pub in_context: bool,
    /// It is neither, but [common](super::common) to all instances.
    pub is_common: bool,
    pub index: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Shared {
    pub variables: Vec<Value>,
    pub tables: Vec<TableState>,
    pub agenda: Agenda,
}

#[derive(Debug, Default)]
pub struct Table {
    /// Without one, rows only add to the totals.
    pub window: Option<Window>,
    pub totals: Vec<Total>,
    /// For a named window, the stream of the rows that enter it, if anything reads that.
    pub stream: Option<usize>,
    pub followers: Vec<Follower>,
}

/// The aggregates of a subquery that does not depend on the row at hand, kept up to date.
#[derive(Debug)]
pub struct Total {
    pub slot: usize,
    pub condition: Option<Expr>,
    pub aggregation: Aggregation,
}

/// A statement's source that sees rows leave a named window as well as enter it.
#[derive(Debug)]
pub struct Follower {
    pub statement: usize,
    pub source: usize,
    pub filter: Option<Expr>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TableState {
    pub window: WindowState,
    pub totals: Vec<Groups>,
}

impl TableState {
    pub fn is_empty(&self) -> bool {
        self.window.is_empty() && self.totals.iter().all(Groups::is_empty)
    }
}

/// What is done to a table in one step.
pub enum Edit<'a> {
    Replace { remove: &'a [Handle], insert: &'a [Row] },
    Expire,
}

impl Table {
    pub fn start(&self, world: &World) -> TableState {
        let window = self.window.as_ref().map_or_else(WindowState::default, |window| window.start(world));
        TableState { window, totals: self.totals.iter().map(|_| Groups::default()).collect() }
    }

    pub fn edit(&self, shared: &mut Shared, index: usize, edit: Edit, world: &World) -> Delta {
        let state = &mut shared.tables[index];
        let mut delta = Delta::default();
        match (&self.window, edit) {
            (Some(window), Edit::Replace { remove, insert }) => {
                remove.iter().for_each(|&handle| window.evict(&mut state.window, handle, world, &mut delta));
                insert
                    .iter()
                    .for_each(|row| window.insert(&mut state.window, row.clone(), world, &mut delta));
            }
            (Some(window), Edit::Expire) => window.expire(&mut state.window, world, &mut delta),
            (None, Edit::Replace { insert, .. }) => delta.new.extend(insert.iter().cloned()),
            (None, Edit::Expire) => {}
        }
        if let Some(window) = &self.window {
            window.settle(&mut state.window, &delta, world);
            shared.agenda.set(index, window.due(&state.window));
        }
        self.totals
            .iter()
            .zip(&mut state.totals)
            .for_each(|(total, groups)| total.apply(groups, &delta, world));
        delta
    }
}

impl Total {
    fn apply(&self, groups: &mut Groups, delta: &Delta, world: &World) {
        for (row, sign) in delta.new.iter().map(|row| (row, 1)).chain(delta.old.iter().map(|row| (row, -1))) {
            let rows: SmallVec<[&[Value]; 4]> = smallvec![&row[..]; self.slot + 1];
            let env = Env::new(&rows, world);
            if env.passes(&self.condition) {
                let group = self.aggregation.group(groups, &env);
                self.aggregation.apply(groups, group, sign, &env);
                self.aggregation.free_if_empty(groups, group, world.meter);
            }
        }
    }
}

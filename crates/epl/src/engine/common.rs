//! Tables that are filled from outside, and that all the instances of a program look things up in.
//!
//! They are never saved with an instance. Whoever fills them does so again, with the rows in the order that they were last
//! put, and every search then finds them in the same order as before.

use std::cell::{Ref, RefCell};

use garoa_event::Row;

use super::World;
use super::table::{Edit, Shared, Table, TableState};
use crate::limit::Meter;

#[derive(Debug, Default)]
pub struct Common {
    /// Each has a window that is unique by its key.
    pub tables: Vec<Table>,
    contents: RefCell<Contents>,
}

#[derive(Debug, Default)]
pub struct Contents {
    shared: Shared,
    meter: Meter,
    /// Rises with each change.
    pub revision: u64,
}

impl Contents {
    pub fn tables(&self) -> &[TableState] {
        &self.shared.tables
    }
}

impl Common {
    /// Gives the table's index.
    pub fn add(&mut self, table: Table) -> usize {
        self.contents.get_mut().shared.tables.push(TableState::default());
        self.tables.push(table);
        self.tables.len() - 1
    }

    #[inline]
    pub fn contents(&self) -> Ref<'_, Contents> {
        self.contents.borrow()
    }

    /// Removes the row that has this one's key, and puts this one in its place if it `stays`.
    pub fn replace(&self, index: usize, row: Row, stays: bool) {
        let Contents { shared, meter, revision } = &mut *self.contents.borrow_mut();
        meter.begin(usize::MAX);
        let mut edit = |edit| self.tables[index].edit(shared, index, edit, &World::bare(0, meter));
        let rows = [row];
        let entered = edit(Edit::Replace { remove: &[], insert: &rows }).entered;
        if !stays {
            edit(Edit::Replace { remove: &entered, insert: &[] });
        }
        *revision += 1;
    }

    pub fn clear(&self, index: usize) {
        let Contents { shared, revision, .. } = &mut *self.contents.borrow_mut();
        (shared.tables[index], *revision) = (TableState::default(), *revision + 1);
    }
}

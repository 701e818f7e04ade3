//! `on … merge`, and so `on … delete` and `on … update`.

use garoa_event::{Row, Value};
use smallvec::SmallVec;

use super::effects::{Effects, Target};
use super::lookup::Lookup;
use super::table::Edit;
use super::{Address, World};
use crate::expr::{Env, Expr, order};
use crate::store::Handle;

/// Its expressions read the trigger in slot 0, the window's row in slot 1, and in slot 2 that row as it was
/// before any update.
#[derive(Debug)]
pub struct Merge {
    pub table: Address,
    pub lookup: Lookup,
    /// What the rows that are found are put in order of. Rows that are updated enter the window again in that order.
    pub order: Option<Expr>,
    pub clauses: Vec<Clause>,
}

#[derive(Debug)]
pub struct Clause {
    pub matched: bool,
    pub condition: Option<Expr>,
    pub actions: Vec<(Action, Option<Expr>)>,
}

#[derive(Debug)]
pub enum Action {
    Insert(Target, Vec<Expr>),
    /// Each field's position and new value.
    Update(Vec<(usize, Expr)>),
    Delete,
}

impl Merge {
    pub fn apply(&self, trigger: &Row, world: &mut World, effects: &mut Effects) {
        let (mut remove, mut insert) = (Vec::new(), Vec::new());
        let window = &world.table(self.table).window;
        let mut found: SmallVec<[Handle; 4]> = window
            .find(&self.lookup, &Env::new(&[trigger], world))
            .filter(|&handle| Env::new(&[trigger, window.row(handle)], world).passes(&self.lookup.residual))
            .collect();
        if let Some(key) = &self.order {
            let key = |handle| key.eval(&Env::new(&[trigger, window.row(handle)], world));
            found.sort_by(|&a, &b| order(&key(a), &key(b)));
        }
        for &handle in &found {
            if self.act(trigger, Some(window.row(handle)), &mut insert, world, effects) {
                remove.push(handle);
            }
        }
        if found.is_empty() {
            self.act(trigger, None, &mut insert, world, effects);
        }
        if !remove.is_empty() || !insert.is_empty() {
            world.edit(self.table, Edit::Replace { remove: &remove, insert: &insert }, effects);
        }
    }

    /// Carries out the first clause that applies, and says whether `row` is deleted or replaced.
    fn act(
        &self,
        trigger: &Row,
        row: Option<&Row>,
        insert: &mut Vec<Row>,
        world: &World,
        effects: &mut Effects,
    ) -> bool {
        let initial: &[Value] = row.map_or(&[], |row| row);
        let applies = |clause: &&Clause| {
            clause.matched == row.is_some()
                && Env::new(&[trigger, initial, initial], world).passes(&clause.condition)
        };
        let (mut updated, mut deleted) = (None::<Vec<Value>>, false);
        for (action, condition) in self.clauses.iter().find(applies).iter().flat_map(|clause| &clause.actions)
        {
            let rows = [trigger, updated.as_deref().unwrap_or(initial), initial];
            let env = Env::new(&rows, world);
            match action {
                _ if !env.passes(condition) => {}
                Action::Delete => deleted = true,
                Action::Insert(target, columns) => {
                    let row: Row = columns.iter().map(|column| column.eval(&env)).collect();
                    match *target == Target::Table(self.table) {
                        true => insert.push(row),
                        false => effects.send(*target, false, &row, world),
                    }
                }
                Action::Update(assignments) => {
                    let values = updated.get_or_insert_with(|| initial.to_vec());
                    for (field, value) in assignments {
                        values[*field] = value.eval(&Env::new(&[trigger, values, initial], world));
                    }
                }
            }
        }
        let replaced = deleted || updated.is_some();
        insert.extend(updated.filter(|_| !deleted).map(Row::from));
        replaced
    }
}

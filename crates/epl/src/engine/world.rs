use garoa_event::Value;

use super::Address;
use super::effects::Effects;
use super::table::{Edit, Shared, Table, TableState};
use crate::limit::Meter;

/// What a statement can see beyond its rows, and change beyond its own state.
pub struct World<'a> {
    pub now: i64,
    pub meter: &'a Meter,
    /// The key of the current partition. It is empty at the top.
    pub key: &'a [Value],
    /// What is shared at the top, and in the current partition.
    pub shared: [Option<&'a mut Shared>; 2],
    /// The plans of their tables.
    pub tables: [&'a [Table]; 2],
    pub common: &'a [TableState],
}

impl<'a> World<'a> {
    /// Enough for pure expressions.
    #[inline]
    pub fn bare(now: i64, meter: &'a Meter) -> World<'a> {
        World { now, meter, key: &[], shared: [None, None], tables: [&[]; 2], common: &[] }
    }

    /// The same, inside one of the top's partitions.
    #[inline]
    pub fn inside<'b>(
        &'b mut self,
        key: &'b [Value],
        shared: Option<&'b mut Shared>,
        tables: &'b [Table],
    ) -> World<'b> {
        let shared = [self.shared[0].as_deref_mut(), shared];
        let tables = [self.tables[0], tables];
        World { now: self.now, meter: self.meter, key, shared, tables, common: self.common }
    }

    /// The address of a table in the scope that is running.
    pub fn here(&self, index: usize) -> Address {
        Address { in_context: !self.key.is_empty(), is_common: false, index }
    }

    fn shared(&self, address: Address) -> &Shared {
        self.shared[usize::from(address.in_context)]
            .as_ref()
            .expect("the compiler keeps impure expressions out of here")
    }

    pub fn variable(&self, address: Address) -> &Value {
        &self.shared(address).variables[address.index]
    }

    pub fn table(&self, address: Address) -> &TableState {
        if address.is_common {
            &self.common[address.index]
        } else {
            &self.shared(address).tables[address.index]
        }
    }

    /// The first of this scope's tables that has something to expire.
    pub fn due_table(&self) -> Option<Address> {
        let shared = self.shared[usize::from(!self.key.is_empty())].as_ref()?;
        shared.agenda.first_due(self.now).map(|index| self.here(index))
    }

    pub fn assign(&mut self, variable: Address, value: Value) {
        if let Some(shared) = &mut self.shared[usize::from(variable.in_context)]
            && !self.meter.has_failed()
        {
            self.meter.hold(value.heap_size());
            self.meter.release(std::mem::replace(&mut shared.variables[variable.index], value).heap_size());
        }
    }

    #[inline(never)]
    pub fn edit(&mut self, address: Address, edit: Edit, effects: &mut Effects) {
        let level = usize::from(address.in_context);
        let (Some(shared), table) = (&mut self.shared[level], &self.tables[level][address.index]) else {
            return;
        };
        let delta = table.edit(shared, address.index, edit, &World::bare(self.now, self.meter));
        if (table.stream.is_some() || !table.followers.is_empty()) && !delta.is_empty() {
            effects.announce(address, delta, self);
        }
    }
}

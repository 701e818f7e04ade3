//! A rule's copies of the tables that it reads. All of a partition's keys share them, and so do the rule's versions.

use std::collections::BTreeMap;

use garoa_logic::Logic;
use garoa_plan::ReleaseNo;
use garoa_proto::Tuple;
use serde::{Deserialize, Serialize};

use super::Keys;
use crate::output::Output;
use crate::table::{Change, Replica, Shape};
use crate::wiring::{Input, Projection, Wiring};

/// By name, each with the release in which it last came whole.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tables(BTreeMap<String, (ReleaseNo, Replica)>);

impl Tables {
    /// Gives a version all their rows.
    pub fn fill(&self, logic: &Logic) {
        self.0.iter().for_each(|(name, (_, replica))| fill(logic, name, replica));
    }
}

fn fill(logic: &Logic, name: &str, replica: &Replica) {
    if let (Some(table), Some((shape, rows))) = (logic.table(name), &replica.whole) {
        table.clear();
        let projection = Projection::new(table.fields(), &shape.schema);
        rows.iter().for_each(|row| table.put(projection.apply(&row)));
    }
}

impl Keys {
    /// Says whether a whole table has come.
    pub fn take_rows(
        &mut self,
        (from, shape): (&Input, &Shape),
        tuples: &[Tuple],
        output: &mut Output,
    ) -> bool {
        let (since, replica) = self.common.tables.0.entry(from.stream.clone()).or_default();
        let tables = self.versions.all().filter_map(|logic| logic.table(&from.stream));
        let tables =
            Vec::from_iter(tables.map(|table| (Projection::new(table.fields(), &shape.schema), table)));
        let mut has_come = false;
        for tuple in tuples {
            let row = from.decode(&tuple.row).map_err(|reason| output.set_aside(reason, tuple.row.clone()));
            let Ok(row) = row else { continue };
            output.counts.processed += 1;
            match replica.take(shape, &row) {
                Some(Change::Put) => tables.iter().for_each(|(fit, table)| table.put(fit.apply(&row))),
                Some(Change::Delete) => tables.iter().for_each(|(fit, table)| table.delete(fit.apply(&row))),
                Some(Change::End) => {
                    self.versions.all().for_each(|logic| fill(logic, &from.stream, replica));
                    (*since, has_come) = (output.wiring.release, true);
                }
                Some(Change::Begin) | None => {}
            }
        }
        has_come
    }

    /// Whether it has this input's table, with the fields of that release or a later one.
    pub fn has_table(&self, input: &Input, release: ReleaseNo) -> bool {
        let Some((since, Replica { whole: Some((shape, _)), .. })) = self.common.tables.0.get(&input.stream)
        else {
            return false;
        };
        *since >= release || input.table.as_ref() == Some(shape)
    }

    pub fn keep_tables_of<'a>(&mut self, wirings: impl Iterator<Item = &'a Wiring> + Clone) {
        let is_read = |name: &str| wirings.clone().flat_map(Wiring::tables).any(|it| it.stream == name);
        self.common.tables.0.retain(|name, _| is_read(name));
    }
}

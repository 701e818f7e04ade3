//! Undoes an event on which a user function failed.
//!
//! The engine changes its state in place, so the way back is forwards: from a snapshot, through all that has
//! happened since. A journal is thrown away once it outweighs its snapshot, so each event pays for a constant
//! share of the next one.

use garoa_event::Row;

use crate::engine::effects::Emitted;
use crate::engine::machine::Machine;
use crate::program::Program;

#[derive(Debug)]
pub struct Journal {
    snapshot: Vec<u8>,
    entries: Vec<Entry>,
    weight: usize,
    /// That of the common tables. What happened with other rows there might not happen again.
    pub revision: u64,
}

#[derive(Debug)]
pub enum Entry {
    Event { now: i64, input: usize, row: Row },
    Timers { until: i64 },
}

/// A value takes about this many times as much room in memory as in a snapshot.
const PACKING: usize = 4;

impl Journal {
    pub fn new(machine: &Machine, revision: u64) -> Journal {
        Journal { snapshot: machine.snapshot(), entries: Vec::new(), weight: 0, revision }
    }

    /// Gives the journal back, unless it has outgrown its snapshot.
    pub fn record(mut self: Box<Self>, entry: Entry) -> Option<Box<Journal>> {
        self.weight += 32 + if let Entry::Event { row, .. } = &entry { row.heap_size() } else { 0 };
        self.entries.push(entry);
        (self.weight <= PACKING * self.snapshot.len()).then_some(self)
    }

    /// The machine as it was after the last entry, with its clock at `now`.
    pub fn replay(self, program: &Program, now: i64) -> Machine {
        let mut machine = Machine::from_snapshot(&self.snapshot);
        for entry in self.entries {
            // Its rows and its outcome were given the first time.
            _ = match entry {
                Entry::Event { now, input, row } => {
                    machine.now = now;
                    program.send(&mut machine, input, &row, &mut |_| {})
                }
                Entry::Timers { until } => program.fire_until(&mut machine, until, &mut |_| {}),
            };
        }
        machine.now = now;
        machine
    }
}

/// Rows that go out only once it is certain that no call has failed.
#[derive(Default)]
pub struct Withheld(Vec<(Emitted<'static>, Row)>);

impl Withheld {
    pub fn push(&mut self, row: Emitted) {
        self.0.push((Emitted { values: &[], ..row }, row.values.into()));
    }

    pub fn release(self, out: &mut dyn FnMut(Emitted)) {
        self.0.iter().for_each(|(row, values)| out(Emitted { values, ..*row }));
    }
}

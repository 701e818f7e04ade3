//! A partial match, and what `define` and `measures` see of it.

use std::collections::VecDeque;

use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::{Recognizer, Variable};
use crate::engine::World;
use crate::engine::aggregate::Aggregate;
use crate::expr::Env;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    /// The number of its first row, and when that came.
    pub first: u64,
    pub began: i64,
    pub len: u32,
    /// Each place that it has been at, and for how many rows.
    path: SmallVec<[(u32, u32); 3]>,
    frame: SmallVec<[Value; 2]>,
    /// What the frame is counted as.
    frame_weight: usize,
}

impl Thread {
    #[inline]
    pub fn new(first: u64, began: i64) -> Thread {
        Thread { first, began, len: 0, path: SmallVec::new(), frame: SmallVec::new(), frame_weight: 0 }
    }

    pub fn place(&self) -> usize {
        self.path.last().map_or(0, |&(place, _)| place as usize)
    }

    pub fn path(&self) -> impl Iterator<Item = (usize, u32)> {
        self.path.iter().map(|&(place, rows)| (place as usize, rows))
    }

    pub fn rows_at(&self, place: usize) -> u32 {
        self.path.iter().filter(|step| step.0 as usize == place).map(|step| step.1).sum()
    }

    pub fn weight(&self) -> usize {
        48 + 8 * self.path.len() + self.frame_weight
    }
}

impl Recognizer {
    /// Moves the thread to `place`, where it consumes `row`.
    #[inline(always)]
    pub(super) fn go(&self, thread: &mut Thread, place: usize, row: &[Value]) {
        thread.len += 1;
        match thread.path.last_mut() {
            Some((last, rows)) if *last as usize == place => *rows += 1,
            _ => thread.path.push((place as u32, 1)),
        }
        for &(field, column) in &self.variables[self.places[place].variable].captures {
            while thread.frame.len() <= column {
                thread.frame.push(Value::Null);
            }
            if let Some(value) = row.get(field) {
                thread.frame[column].clone_from(value);
                thread.frame_weight += 16 + value.heap_size();
            }
        }
    }

    #[inline(never)]
    pub(super) fn fork(&self, thread: &Thread, place: usize, row: &[Value]) -> Thread {
        let mut fork = thread.clone();
        self.go(&mut fork, place, row);
        fork
    }

    /// Each stretch of the thread's path: the variable, and where its rows are among the partition's.
    fn stretches(
        &self,
        thread: &Thread,
        rows: usize,
    ) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        thread.path.iter().scan(rows - thread.len as usize, |start, &(place, count)| {
            *start += count as usize;
            Some((self.places[place as usize].variable, *start - count as usize..*start))
        })
    }

    fn rows_of<'r>(
        &self,
        variable: usize,
        thread: &Thread,
        rows: &'r VecDeque<Row>,
    ) -> impl Iterator<Item = &'r Row> {
        let own = self.stretches(thread, rows.len()).filter(move |stretch| stretch.0 == variable);
        own.flat_map(|(_, range)| rows.range(range))
    }

    /// Calls `with` on the slots for `thread`, of which only those in `reads` need be right.
    #[inline(never)]
    fn with_slots<T>(
        &self,
        reads: u64,
        thread: &Thread,
        rows: &VecDeque<Row>,
        with: impl FnOnce(&[&[Value]]) -> T,
    ) -> T {
        let count = self.variables.len();
        let array = |variable| {
            let events: Vec<Value> =
                self.rows_of(variable, thread, rows).map(|row| Value::Record(row.clone().into())).collect();
            if events.is_empty() { Value::Null } else { Value::Array(events.into()) }
        };
        let arrays: Vec<Value> =
            if reads >> count & 1 == 1 { (0..count).map(array).collect() } else { Vec::new() };
        let mut slots: SmallVec<[&[Value]; 8]> = smallvec![&[][..]; count];
        self.stretches(thread, rows.len())
            .for_each(|(variable, range)| slots[variable] = &rows[range.end - 1]);
        slots.push(&arrays);
        for back in &self.lookbacks {
            slots.push(rows.len().checked_sub(*back).and_then(|at| rows.get(at)).map_or(&[], |row| row));
        }
        with(&slots)
    }

    /// Whether `row` can take the thread to `place`.
    #[inline(always)]
    pub(super) fn accepts(
        &self,
        place: usize,
        thread: &Thread,
        rows: &VecDeque<Row>,
        row: &Row,
        world: &World,
    ) -> bool {
        let variable = self.places[place].variable;
        match &self.variables[variable] {
            Variable { condition: None, filter, .. } => {
                filter.passes(row, &Env::new(&[row, &thread.frame], world))
            }
            Variable { condition: Some((condition, reads)), .. } => {
                self.with_slots(*reads, thread, rows, |slots| {
                    let mut slots = SmallVec::<[&[Value]; 8]>::from_slice(slots);
                    slots[variable] = row;
                    condition.holds(&Env::new(&slots, world))
                })
            }
        }
    }

    /// Whether `row` can start a thread at `place`.
    #[inline(always)]
    pub(super) fn accepts_first(&self, place: usize, rows: &VecDeque<Row>, row: &Row, world: &World) -> bool {
        match &self.variables[self.places[place].variable] {
            Variable { condition: None, filter, .. } => filter.passes(row, &Env::new(&[row], world)),
            _ => self.accepts(place, &Thread::new(0, world.now), rows, row, world),
        }
    }

    pub(super) fn measure(&self, thread: &Thread, rows: &VecDeque<Row>, world: &World) -> Row {
        if !self.keeps_rows {
            let slots = [&[], &thread.frame[..]];
            return self.measures.iter().map(|measure| measure.eval(&Env::new(&slots, world))).collect();
        }
        let reads = self.measures.iter().fold(0, |reads, measure| reads | measure.slots());
        self.with_slots(reads, thread, rows, |slots| {
            let accumulate = |(aggregate, variable): &(Aggregate, usize)| {
                let (mut accumulator, mut slots) =
                    (aggregate.start(), SmallVec::<[&[Value]; 8]>::from_slice(slots));
                for row in self.rows_of(*variable, thread, rows) {
                    slots[*variable] = row;
                    aggregate.apply(&mut accumulator, 1, &Env::new(&slots, world));
                }
                accumulator
            };
            let accumulators: Vec<_> = self.aggregates.iter().map(accumulate).collect();
            self.measures
                .iter()
                .map(|measure| measure.eval(&Env { rows: slots, accumulators: &accumulators, world }))
                .collect()
        })
    }
}

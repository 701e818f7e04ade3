//! `match_recognize`: a regular expression over each partition's rows.
//!
//! The expression is an automaton with a state for each place where a variable stands. A partial match is a
//! thread, which has consumed the partition's latest rows and knows how many at each place.

mod carry;
mod inspect;
mod thread;

use std::collections::{BTreeMap, VecDeque};

pub use carry::RecognizerCarry;
use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use thread::Thread;

use super::World;
use super::aggregate::Aggregate;
use super::window::Delta;
use crate::expr::{Env, Expr, Filter, Slots};
use crate::limit::Meter;
use crate::store::{Agenda, Handle, Keyed, NEVER, shift};
use crate::syntax::ast::Skip;

/// Its expressions read each variable's row in that variable's slot. The slot after those has an array for each
/// variable, and the ones after that have the rows for `prev`.
///
/// Most read only some fields of single rows. Then no rows are kept: each thread has a *frame* of those fields,
/// and the expressions read the new row in slot 0 and the frame in slot 1.
#[derive(Debug)]
pub struct Recognizer {
    /// These read the row in slot 0.
    pub keys: Vec<Expr>,
    /// A thread starts from the first, which stands for no variable.
    pub places: Vec<Place>,
    pub variables: Vec<Variable>,
    /// How many rows back each of the slots for `prev` looks.
    pub lookbacks: Vec<usize>,
    pub keeps_rows: bool,
    pub measures: Vec<Expr>,
    /// Each with the variable whose rows it takes.
    pub aggregates: Vec<(Aggregate, usize)>,
    pub all_matches: bool,
    pub skip: Skip,
    pub interval: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Place {
    pub variable: usize,
    pub next: Vec<usize>,
    pub is_final: bool,
    /// Whether more rows here make a better match.
    pub is_greedy: bool,
}

#[derive(Debug, Default)]
pub struct Variable {
    pub name: String,
    /// Its condition, if the new row and the frame are enough for that.
    pub filter: Filter,
    /// Otherwise its condition, and the slots that this reads.
    pub condition: Option<(Expr, Slots)>,
    /// The fields of its row that go into the frame, each with its place there.
    pub captures: Vec<(usize, usize)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RecognizerState {
    partitions: Keyed<Partition>,
    agenda: Agenda,
    /// Rows are numbered as they arrive, and leave the window in that order.
    arrived: u64,
    departed: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Partition {
    /// The latest rows, as far back as a thread or `prev` reaches.
    rows: VecDeque<Row>,
    threads: SmallVec<[Thread; 1]>,
    /// Matches that wait for the interval to pass, by when it does.
    waiting: BTreeMap<i64, Vec<Match>>,
    /// What the threads have added to the meter.
    weight: usize,
}

#[derive(Debug, Serialize, Deserialize)]
struct Match {
    thread: Thread,
    last: u64,
    measures: Row,
}

const PARTITION_WEIGHT: usize = 192;

fn row_weight(row: &Row) -> usize {
    24 + row.heap_size()
}

impl Match {
    fn weight(&self) -> usize {
        self.thread.weight() + row_weight(&self.measures)
    }
}

impl RecognizerState {
    pub fn due(&self) -> i64 {
        self.agenda.due()
    }

    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub fn shift(&mut self, by: i64) {
        self.agenda.shift(by);
        self.partitions.for_each_mut(|Partition { threads, waiting, .. }| {
            threads.iter_mut().for_each(|thread| shift(&mut thread.began, by));
            for (mut due, mut matches) in std::mem::take(waiting) {
                shift(&mut due, by);
                matches.iter_mut().for_each(|it| shift(&mut it.thread.began, by));
                waiting.entry(due).or_default().extend(matches);
            }
        });
    }
}

/// Puts each fork behind the thread that it was copied from, whose position it has.
#[inline(never)]
fn insert_forks(threads: &mut SmallVec<[Thread; 1]>, forks: Vec<(usize, Thread)>) {
    let mut forks = forks.into_iter().peekable();
    for (at, thread) in std::mem::take(threads).into_iter().enumerate() {
        threads.push(thread);
        threads.extend(std::iter::from_fn(|| Some(forks.next_if(|(from, _)| *from == at)?.1)));
    }
}

impl Recognizer {
    /// Gives the measures of the matches that `delta` completes.
    pub fn apply(&self, state: &mut RecognizerState, delta: &Delta, world: &World, out: &mut Vec<Row>) {
        for row in &delta.old {
            state.departed += 1;
            if let Some(handle) = Env::new(&[row], world).key(&self.keys, |key| state.partitions.find(key)) {
                let partition = &mut state.partitions[handle];
                partition.threads.retain(|thread| thread.first >= state.departed);
                self.tidy(state, handle, world.meter);
            }
        }
        delta.new.iter().for_each(|row| self.take(state, row, world, out));
    }

    #[inline(never)]
    pub fn take(&self, state: &mut RecognizerState, row: &Row, world: &World, out: &mut Vec<Row>) {
        Env::new(&[row], world).key(&self.keys, |key| self.take_in(state, key, row, world, out));
        state.arrived += 1;
    }

    #[inline(always)]
    fn take_in(
        &self,
        state: &mut RecognizerState,
        key: &[Value],
        row: &Row,
        world: &World,
        out: &mut Vec<Row>,
    ) {
        let handle = match state.partitions.find(key) {
            Some(handle) => handle,
            None if self.lookbacks.is_empty() && !self.may_start(row, world) => return,
            None => {
                world.meter.hold(PARTITION_WEIGHT);
                state.partitions.find_or_insert(key, Partition::default)
            }
        };
        let Partition { rows, threads, .. } = &mut state.partitions[handle];
        // Each thread moves in place. Only one that can go two ways is copied.
        let (mut kept, mut finished, mut forks) = (0, false, Vec::new());
        let live = &mut threads[..];
        for at in 0..live.len() {
            let (thread, mut first) = (&mut live[at], None);
            for &place in &self.places[thread.place()].next {
                if self.accepts(place, thread, rows, row, world) && world.meter.step() {
                    finished |= self.places[place].is_final;
                    match first {
                        None => first = Some(place),
                        Some(_) => forks.push((kept, self.fork(thread, place, row))),
                    }
                }
            }
            if let Some(place) = first {
                self.go(thread, place, row);
                if kept < at {
                    live.swap(kept, at);
                }
                kept += 1;
            }
        }
        threads.truncate(kept);
        if !forks.is_empty() {
            insert_forks(threads, forks);
        }
        for &place in &self.places[0].next {
            if self.accepts_first(place, rows, row, world) && world.meter.step() {
                finished |= self.places[place].is_final;
                threads.push(Thread::new(state.arrived, world.now));
                threads.last_mut().into_iter().for_each(|thread| self.go(thread, place, row));
            }
        }
        if self.keeps_rows && (!threads.is_empty() || !self.lookbacks.is_empty()) {
            world.meter.hold(row_weight(row));
            rows.push_back(row.clone());
        }
        if finished {
            self.conclude(&mut state.partitions[handle], state.arrived, world, out);
        }
        self.tidy(state, handle, world.meter);
    }

    /// Whether `row` could begin a match in a partition that has had no rows.
    #[inline(always)]
    fn may_start(&self, row: &Row, world: &World) -> bool {
        const NO_ROWS: &VecDeque<Row> = &VecDeque::new();
        self.places[0].next.iter().any(|&place| self.accepts_first(place, NO_ROWS, row, world))
    }

    fn is_final(&self, thread: &Thread) -> bool {
        self.places[thread.place()].is_final
    }

    /// Deals with the threads that have just become matches.
    #[inline(never)]
    fn conclude(&self, partition: &mut Partition, last: u64, world: &World, out: &mut Vec<Row>) {
        let finished = partition.threads.iter().filter(|thread| self.is_final(thread));
        let chosen = self.choose(finished.collect(), |thread| (thread, last));
        let measure = |thread: &Thread| Match {
            thread: thread.clone(),
            last,
            measures: self.measure(thread, &partition.rows, world),
        };
        let matches: SmallVec<[Match; 1]> = chosen.into_iter().map(measure).collect();
        partition.threads.retain(|thread| !self.places[thread.place()].next.is_empty());
        for found in matches {
            let Some(interval) = self.interval else {
                partition.threads.retain(|thread| !self.skips(&found, thread));
                out.push(found.measures);
                continue;
            };
            // As in Esper, a match waits only if it is complete within the first half of the interval.
            let (began, due) = (found.thread.began, found.thread.began.saturating_add(interval));
            if world.now.saturating_sub(began) < due.saturating_sub(world.now)
                || partition.waiting.contains_key(&due)
            {
                world.meter.hold(found.weight());
                partition.waiting.entry(due).or_default().push(found);
            } else {
                out.push(found.measures);
            }
        }
    }

    pub fn expire(&self, state: &mut RecognizerState, world: &World, out: &mut Vec<Row>) {
        while let Some(handle) = state.agenda.first_due(world.now) {
            let partition = &mut state.partitions[handle as Handle];
            let due = partition.waiting.pop_first().map_or_else(Vec::new, |(_, matches)| matches);
            world.meter.release(due.iter().map(Match::weight).sum());
            let latest_first = due.into_iter().rev().collect();
            out.extend(
                self.choose(latest_first, |found| (&found.thread, found.last))
                    .into_iter()
                    .map(|found| found.measures),
            );
            self.tidy(state, handle as Handle, world.meter);
        }
    }

    /// All of the matches, or else for each first row the one that the quantifiers like best. To skip past the
    /// last row is to drop those that overlap an earlier one. `parts` gives a match's thread and its last row.
    fn choose<T>(
        &self,
        mut matches: SmallVec<[T; 2]>,
        parts: impl Fn(&T) -> (&Thread, u64),
    ) -> SmallVec<[T; 2]> {
        if self.all_matches || matches.len() < 2 {
            return matches;
        }
        let is_better = |a: &Thread, b: &Thread| {
            self.places.iter().enumerate().any(|(i, place)| place.is_greedy && a.rows_at(i) > b.rows_at(i))
        };
        matches.sort_by_key(|found| parts(found).0.first);
        let mut chosen = SmallVec::<[T; 2]>::new();
        for found in matches {
            match chosen.last_mut() {
                Some(best) if parts(best).0.first == parts(&found).0.first => {
                    if is_better(parts(&found).0, parts(best).0) {
                        *best = found;
                    }
                }
                Some(earlier) if self.skip == Skip::PastLast && parts(&found).0.first <= parts(earlier).1 => {
                }
                _ => chosen.push(found),
            }
        }
        chosen
    }

    /// Whether `after match skip` rules `thread` out.
    fn skips(&self, found: &Match, thread: &Thread) -> bool {
        match self.skip {
            Skip::PastLast => thread.first <= found.last,
            Skip::ToNext => thread.first <= found.thread.first,
            Skip::ToCurrent => false,
        }
    }

    /// Drops the rows that nothing reaches, and the partition if that leaves it empty.
    #[inline]
    fn tidy(&self, state: &mut RecognizerState, handle: Handle, meter: &Meter) {
        let partition = &mut state.partitions[handle];
        let (mut reach, mut weight) = (self.lookbacks.iter().copied().max().unwrap_or(0), 0);
        for thread in &partition.threads {
            (reach, weight) = (reach.max(thread.len as usize), weight + thread.weight());
        }
        while partition.rows.len() > reach {
            meter.release(partition.rows.pop_front().map_or(0, |row| row_weight(&row)));
        }
        meter.hold(weight);
        meter.release(std::mem::replace(&mut partition.weight, weight));
        if self.interval.is_some() {
            state
                .agenda
                .set(handle as usize, partition.waiting.first_key_value().map_or(NEVER, |(due, _)| *due));
        }
        if partition.threads.is_empty() && partition.rows.is_empty() && partition.waiting.is_empty() {
            meter.release(PARTITION_WEIGHT);
            state.partitions.remove(handle);
        }
    }
}

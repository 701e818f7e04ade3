//! `output … every`: holding results back, and choosing which of them go out.

mod carry;

use std::collections::BTreeSet;

pub use carry::RateCarry;
use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};

use super::World;
use super::aggregate::Groups;
use super::batch::next_boundary;
use super::results::{Produced, Results, Shape};
use super::window::Delta;
use crate::expr::Env;
use crate::limit::Meter;
use crate::store::{Agenda, Handle, Keyed, NEVER, shift};
use crate::syntax::ast::OutputMode as Mode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Every {
    Millis(i64),
    Events(u64),
}

#[derive(Debug)]
pub struct Rate {
    pub mode: Mode,
    pub every: Every,
    /// Whether the statement gives only its remove stream.
    pub only_removed: bool,
    /// Whether a snapshot can change without a step, as a batch does while it fills.
    pub is_restless: bool,
}

/// New results, and removed ones.
pub type Outgoing = [Vec<Row>; 2];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RateState {
    /// When the first step came, which sets the beat.
    reference: Option<i64>,
    /// The end of the current period, if anything can come of it.
    end: Option<i64>,
    /// The rows that have entered and left in this period.
    counts: [u64; 2],
    /// For `first`: whether this period's results have gone out.
    spoken: bool,
    /// For plain `output every`: the steps, which are taken when the period ends.
    steps: Vec<[Vec<Row>; 2]>,
    held: Outgoing,
    groups: Keyed<Group>,
    /// For grouped `first`: when each group may be heard again.
    silences: Agenda,
    /// What all of this has added to the meter, but for the groups.
    weight: usize,
}

#[derive(Debug, Serialize, Deserialize)]
struct Group {
    /// The group's latest row, to compute its result from.
    row: Row,
    /// For `first`: its rows that have entered and left since it was last heard.
    counts: [u64; 2],
    /// For `all`: whether it has had its say in this period.
    spoken: bool,
    /// Its latest new result in this period, and a removed one.
    results: [Option<Row>; 2],
}

impl RateState {
    pub fn due(&self) -> i64 {
        self.end.unwrap_or(NEVER).min(self.silences.due())
    }

    pub fn is_fresh(&self) -> bool {
        self.reference.is_none() && self.counts == [0; 2] && !self.spoken && self.groups.is_empty()
    }

    pub fn shift(&mut self, by: i64) {
        self.reference.iter_mut().chain(&mut self.end).for_each(|time| shift(time, by));
        self.silences.shift(by);
    }

    /// How many rows and results wait for the end of the period.
    pub fn waiting(&self) -> usize {
        let of_groups = self.groups.handles().filter(|&group| self.groups[group].results[0].is_some());
        self.steps.iter().map(|[new, _]| new.len()).sum::<usize>() + self.held[0].len() + of_groups.count()
    }

    fn hold(&mut self, row: &Row, meter: &Meter) {
        self.weight += row_weight(row);
        meter.hold(row_weight(row));
    }

    fn hold_result(&mut self, result: Row, removed: bool, meter: &Meter) {
        self.hold(&result, meter);
        self.held[usize::from(removed)].push(result);
    }

    fn group(&mut self, results: &Results, row: &[Value], world: &World) -> Handle {
        Env::new(&[row], world).key(&results.aggregation.keys, |key| {
            self.groups.find_or_insert(key, || {
                world.meter.hold(group_weight(key, results));
                Group { row: row.into(), counts: [0; 2], spoken: false, results: [None, None] }
            })
        })
    }

    fn end_silences(&mut self, results: &Results, world: &World) {
        while let Some(group) = self.silences.first_due(world.now) {
            self.silences.set(group, NEVER);
            self.forget(results, group as Handle, world.meter);
        }
    }

    fn forget(&mut self, results: &Results, group: Handle, meter: &Meter) {
        meter.release(group_weight(self.groups.key(group), results));
        self.groups.remove(group);
    }
}

fn row_weight(row: &Row) -> usize {
    16 + row.heap_size()
}

fn group_weight(key: &[Value], results: &Results) -> usize {
    256 + 32 * results.columns.len() + key.iter().map(Value::heap_size).sum::<usize>()
}

/// What a rate works on.
pub struct Subject<'a> {
    pub results: &'a Results,
    pub groups: &'a mut Groups,
    /// The rows in the statement's window, for `snapshot`.
    pub contents: &'a dyn Fn() -> Vec<Row>,
    pub world: &'a World<'a>,
}

impl Subject<'_> {
    fn is_grouped(&self) -> bool {
        !self.results.aggregation.keys.is_empty()
    }

    /// Whether there is always exactly one current result.
    fn is_total(&self) -> bool {
        self.results.shape == Shape::PerGroup && !self.is_grouped()
    }

    fn apply(&mut self, delta: &Delta, mut produce: impl FnMut(Produced)) {
        self.results.apply(self.groups, delta, self.world, &mut produce);
    }

    fn apply_into(&mut self, delta: &Delta, out: &mut Outgoing) {
        self.apply(delta, |produced| out[usize::from(produced.removed)].push(produced.values.into()));
    }

    fn current(&self, row: &[Value]) -> Option<Row> {
        self.results.current(self.groups, row, self.world)
    }
}

impl Rate {
    /// Takes a step, and gives what goes out now.
    pub fn apply(&self, state: &mut RateState, subject: &mut Subject, delta: &Delta) -> Outgoing {
        let (results, world) = (subject.results, subject.world);
        let mut out = Outgoing::default();
        if self.mode == Mode::First && subject.is_grouped() {
            self.first_of_each_group(state, subject, delta, &mut out);
            return out;
        }
        match self.mode {
            Mode::Default => {
                delta.new.iter().chain(&delta.old).for_each(|row| state.hold(row, world.meter));
                state.steps.push([delta.new.clone(), delta.old.clone()]);
            }
            Mode::First if !state.spoken => {
                subject.apply_into(delta, &mut out);
                state.spoken = !out[1].is_empty() || (!out[0].is_empty() && !self.only_removed);
                if !state.spoken {
                    return out;
                }
            }
            Mode::First => subject.apply(delta, |_| {}),
            Mode::Snapshot => {
                if results.shape == Shape::PerGroup && subject.is_grouped() && results.endless {
                    delta.new.iter().for_each(|row| _ = state.group(results, row, world));
                }
                subject.apply(delta, |_| {});
            }
            Mode::All | Mode::Last => self.hold_back(state, subject, delta),
        }
        match self.every {
            Every::Millis(period) => {
                let reference = *state.reference.get_or_insert(world.now);
                state.end.get_or_insert_with(|| next_boundary(reference, period, world.now));
            }
            Every::Events(count) => {
                state.counts[0] += delta.new.len() as u64;
                state.counts[1] += delta.old.len() as u64;
                if state.counts.iter().any(|&seen| seen >= count) {
                    self.end_period(state, subject, &mut out);
                }
            }
        }
        out
    }

    /// Each group has periods of its own, which begin when it is heard.
    fn first_of_each_group(
        &self,
        state: &mut RateState,
        subject: &mut Subject,
        delta: &Delta,
        out: &mut Outgoing,
    ) {
        let (results, world) = (subject.results, subject.world);
        state.end_silences(results, world);
        let is_judged = results.having.is_some();
        if is_judged {
            subject.apply(delta, |_| {});
        }
        let mut speakers = Keyed::default();
        for (side, row) in delta.new.iter().map(|row| (0, row)).chain(delta.old.iter().map(|row| (1, row))) {
            if let Some(before) = subject.current(row)
                && self.may_speak(state, results, row, side, world)
            {
                let speaker = Env::new(&[row], world).key(&results.aggregation.keys, |key| {
                    speakers.find_or_insert(key, || {
                        out[1].extend((results.shape == Shape::PerGroup).then_some(before));
                        row
                    })
                });
                speakers[speaker] = row;
            }
            if !is_judged {
                let mut alone = Delta::default();
                if side == 0 { &mut alone.new } else { &mut alone.old }.push(row.clone());
                subject.apply(&alone, |_| {});
            }
        }
        out[0] = speakers.handles().filter_map(|speaker| subject.current(speakers[speaker])).collect();
    }

    /// Counts a row that enters, or with a `side` of 1 one that leaves.
    fn may_speak(
        &self,
        state: &mut RateState,
        results: &Results,
        row: &[Value],
        side: usize,
        world: &World,
    ) -> bool {
        let known = state.groups.len();
        let group = state.group(results, row, world);
        let is_first = state.groups.len() > known;
        match self.every {
            Every::Millis(period) if is_first => {
                state.silences.set(group as usize, world.now.saturating_add(period))
            }
            Every::Events(count) if !is_first => {
                let counts = &mut state.groups[group].counts;
                counts[side] += 1;
                let is_over = counts[side] >= count;
                *counts = if is_over { [0; 2] } else { *counts };
                return is_over;
            }
            _ => {}
        }
        is_first
    }

    fn hold_back(&self, state: &mut RateState, subject: &mut Subject, delta: &Delta) {
        let (results, world) = (subject.results, subject.world);
        let (per_group, repeats) =
            (results.shape == Shape::PerGroup, self.mode == Mode::All && subject.is_grouped());
        let by_group = self.mode == Mode::Last || (per_group && repeats);
        if (by_group && per_group) || repeats {
            for (position, row) in delta.new.iter().chain(&delta.old).enumerate() {
                let handle = state.group(results, row, world);
                let group = &mut state.groups[handle];
                // A group's removed result is what it was when the period began.
                if per_group && group.results[1].is_none() && (!group.spoken || subject.is_total() || repeats)
                {
                    group.results[1] = subject.current(row);
                }
                group.spoken = true;
                if position < delta.new.len() {
                    group.row = row.clone();
                }
            }
        }
        subject.apply(delta, |Produced { removed, from, values }| match (by_group, per_group) {
            (true, true) => {}
            (true, false) => {
                let group = state.group(results, from, world);
                state.groups[group].results[usize::from(removed)] = Some(values.into());
            }
            (false, _) => state.hold_result(values.into(), removed, world.meter),
        });
        // Under `all`, a group that loses a row gives its current result.
        let mut losers = BTreeSet::new();
        for row in delta.old.iter().filter(|_| repeats && !per_group) {
            let group = state.group(results, row, world);
            if losers.insert(group)
                && let Some(result) = subject.current(&state.groups[group].row)
            {
                state.hold_result(result, false, world.meter);
            }
        }
    }

    /// Before other timers fire: if a sleeping statement's period ends at this very moment, it takes in what they do.
    pub fn wake(&self, state: &mut RateState, now: i64) {
        if let (Every::Millis(period), Some(reference), None) = (self.every, state.reference, state.end)
            && reference < now
            && next_boundary(reference, period, now - 1) == now
        {
            state.end = Some(now);
        }
    }

    pub fn expire(&self, state: &mut RateState, subject: &mut Subject) -> Outgoing {
        let (mut out, now) = (Outgoing::default(), subject.world.now);
        state.end_silences(subject.results, subject.world);
        if let (Some(_), Every::Millis(period)) = (state.end.take_if(|end| *end <= now), self.every) {
            self.end_period(state, subject, &mut out);
            // An idle statement sleeps until its next step, unless it speaks when nothing has happened.
            let repeats = subject.is_total() || self.mode == Mode::Snapshot || !state.groups.is_empty();
            if self.mode != Mode::First
                && repeats
                && (!out[0].is_empty() || self.is_restless || !subject.results.is_pure())
            {
                state.end = Some(now.saturating_add(period));
            }
        }
        out
    }

    fn end_period(&self, state: &mut RateState, subject: &mut Subject, out: &mut Outgoing) {
        let (results, meter) = (subject.results, subject.world.meter);
        (state.counts, state.spoken) = ([0; 2], false);
        meter.release(std::mem::take(&mut state.weight));
        match self.mode {
            Mode::First => return,
            Mode::Snapshot => return self.snapshot(state, subject, &mut out[0]),
            Mode::Default => state.catch_up(subject),
            Mode::All | Mode::Last => {}
        }
        *out = std::mem::take(&mut state.held);
        for handle in state.groups.handles().collect::<Vec<_>>() {
            let group = &mut state.groups[handle];
            let ([mut new, mut old], quiet) =
                (std::mem::take(&mut group.results), !std::mem::take(&mut group.spoken));
            if results.shape == Shape::PerGroup || (self.mode == Mode::All && quiet) {
                new = subject.current(&group.row);
                if results.shape == Shape::PerGroup && (quiet || subject.is_total()) {
                    old = old.or(new.clone());
                }
            }
            out[0].extend(new);
            out[1].extend(old);
            if self.mode == Mode::Last {
                state.forget(results, handle, meter);
            }
        }
        if subject.is_total() && out.iter().all(Vec::is_empty) {
            out.iter_mut().for_each(|rows| rows.extend(subject.current(&[])));
        }
    }

    fn snapshot(&self, state: &RateState, subject: &Subject, out: &mut Vec<Row>) {
        if subject.is_total() {
            return out.extend(subject.current(&[]));
        }
        let mut rows = (subject.contents)();
        rows.extend(state.groups.handles().map(|group| state.groups[group].row.clone()));
        rows.retain(|row| subject.results.passes(row, subject.world));
        if subject.results.shape == Shape::PerGroup {
            let mut seen = Keyed::default();
            let keys = &subject.results.aggregation.keys;
            rows.retain(|row| Env::new(&[row], subject.world).key(keys, |key| seen.is_new(key)));
        }
        out.extend(rows.iter().filter_map(|row| subject.current(row)));
    }
}

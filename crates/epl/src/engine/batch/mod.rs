//! Batch windows. Rows wait here, unseen, and then replace their group's previous batch in the window.

mod carry;

use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};

use super::World;
use super::window::{Delta, Keep, Window, WindowState};
use crate::expr::{Env, Expr};
use crate::store::{Agenda, Handle, Keyed, NEVER, shift};

#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub length: Option<usize>,
    pub period: Option<i64>,
    /// `ext_timed_batch`: periods are measured in this timestamp, not by the clock.
    pub stamp: Option<Expr>,
    /// With a `stamp`: how long a group is quiet before the clock may end its period after all.
    pub idle: Option<i64>,
    /// A time at which a period begins. Without one, the first row sets it.
    pub reference: Option<i64>,
    /// Whether a period ends in a step even with no rows.
    pub forced: bool,
    /// Whether the first period begins with the statement.
    pub eager: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batches {
    groups: Keyed<Pending>,
    agenda: Agenda,
}

#[derive(Debug, Serialize, Deserialize)]
struct Pending {
    rows: Vec<Row>,
    /// Under `unique`, the keys of those rows. They are what a batch's length counts.
    keys: Option<Box<Keyed<()>>>,
    beat: Beat,
}

/// Where a batch window is among its periods.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Beat {
    reference: Option<i64>,
    /// When the current period ends, if one has begun.
    pub end: i64,
}

const GROUP_WEIGHT: usize = 128;

/// The first time after `now` that is a whole number of periods from `reference`.
pub fn next_boundary(reference: i64, period: i64, now: i64) -> i64 {
    let into_period = (i128::from(now) - i128::from(reference)).rem_euclid(period.into()) as i64;
    now.saturating_add(period - into_period)
}

impl Batches {
    pub fn due(&self) -> i64 {
        self.agenda.due()
    }

    pub fn pending(&self) -> impl Iterator<Item = &Row> {
        self.groups.handles().flat_map(|group| &self.groups[group].rows)
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }
}

impl Batch {
    pub fn is_timed(&self) -> bool {
        self.goes_by_the_clock() || self.idle.is_some()
    }

    fn goes_by_the_clock(&self) -> bool {
        self.period.is_some() && self.stamp.is_none()
    }

    /// When the clock ends a group's period.
    fn due(&self, pending: &Pending, world: &World) -> i64 {
        let Some(stamp) = &self.stamp else { return pending.beat.end };
        let Some((idle, newest)) = self.idle.zip(pending.rows.last()) else { return NEVER };
        let time = stamp.with(&Env::new(&[newest], world), Value::as_i64);
        let left = time.map_or(0, |time| pending.beat.end.saturating_sub(time));
        world.now.saturating_add(left.min(self.period.unwrap_or(0)).max(idle))
    }

    /// A period that has begun keeps what is left of it. The next is on a stated reference's beat again.
    pub fn shift(&self, batches: &mut Batches, by: i64) {
        batches.agenda.shift(by);
        if self.goes_by_the_clock() {
            batches.groups.for_each_mut(|Pending { beat, .. }| {
                shift(&mut beat.end, by);
                beat.reference.iter_mut().filter(|_| self.reference.is_none()).for_each(|it| shift(it, by));
            });
        }
    }

    /// After a shift by `step` to `now`: puts the end of each period back on a stated reference's beat. One that
    /// has been stepped over is overdue.
    pub fn realign(&self, Batches { groups, agenda }: &mut Batches, step: i64, now: i64) {
        let (Some(reference), Some(period), None) = (self.reference, self.period, &self.stamp) else {
            return;
        };
        for group in Vec::from_iter(groups.handles()) {
            let end = &mut groups[group].beat.end;
            if *end != NEVER {
                *end = end.saturating_sub(step).min(next_boundary(reference, period, now));
                agenda.set(group as usize, *end);
            }
        }
    }

    pub fn start(&self, state: &mut WindowState, world: &World) {
        if self.eager {
            let group = self.group(state.batches(), &[], world);
            self.begin_period(state.batches(), group, world.now);
        }
    }

    #[inline]
    fn group(&self, batches: &mut Batches, key: &[Value], world: &World) -> Handle {
        if let Some(only) = batches.groups.first().filter(|_| key.is_empty()) {
            return only;
        }
        batches.groups.find_or_insert(key, || {
            world.meter.hold(GROUP_WEIGHT);
            Pending { rows: Vec::new(), keys: None, beat: self.beat() }
        })
    }

    /// Before the first row.
    pub fn beat(&self) -> Beat {
        Beat { reference: self.reference, end: NEVER }
    }

    #[inline]
    pub fn begin(&self, beat: &mut Beat, now: i64) {
        if let Some(period) = self.period {
            // `time_length_batch` counts from its last batch, and the others keep to a fixed beat.
            let reference = if self.length.is_some() { now } else { *beat.reference.get_or_insert(now) };
            beat.end = next_boundary(reference, period, now);
        }
    }

    /// Whether another period follows at once on one in which rows `entered` or `left`.
    pub fn goes_on(&self, entered: bool, left: bool) -> bool {
        self.forced || entered || (left && self.length.is_some())
    }

    fn begin_period(&self, batches: &mut Batches, group: Handle, now: i64) {
        let beat = &mut batches.groups[group].beat;
        self.begin(beat, now);
        if self.goes_by_the_clock() {
            batches.agenda.set(group as usize, beat.end);
        }
    }

    #[inline]
    pub fn collect(
        &self,
        window: &Window,
        state: &mut WindowState,
        row: Row,
        world: &World,
        delta: &mut Delta,
    ) {
        let rows = [&row[..]];
        let env = Env::new(&rows, world);
        let group = env.key(&window.group, |key| self.group(state.batches(), key, world));
        let time = self.stamp.as_ref().map_or(Some(world.now), |stamp| stamp.with(&env, Value::as_i64));
        if let Some(time) = time.filter(|_| self.period.is_some()) {
            let end = state.batches().groups[group].beat.end;
            if self.stamp.is_some() && time >= end {
                self.release(window, state, group, world, delta);
                self.begin_period(state.batches(), group, time);
            } else if end == NEVER {
                self.begin_period(state.batches(), group, time);
            }
        }
        world.meter.hold(window.weight(&row));
        let pending = &mut state.batches().groups[group];
        if let Some((keys, _)) = &window.unique {
            env.key(keys, |key| pending.keys.get_or_insert_default().is_new(key));
        }
        pending.rows.push(row);
        // There can be more than a batch, if an edit has made it shorter.
        let count = pending.keys.as_ref().map_or(pending.rows.len(), |keys| keys.len());
        if self.idle.is_some() {
            let due = self.due(pending, world);
            state.batches().agenda.set(group as usize, due);
        }
        if self.length.is_some_and(|length| count >= length) {
            self.release(window, state, group, world, delta);
            self.begin_period(state.batches(), group, world.now);
        }
    }

    pub fn expire(&self, window: &Window, state: &mut WindowState, world: &World, delta: &mut Delta) {
        let Some(group) = state.batches().agenda.first_due(world.now).map(|group| group as Handle) else {
            return;
        };
        let (new, old) = (delta.new.len(), delta.old.len());
        self.release(window, state, group, world, delta);
        delta.forced |= self.forced;
        let batches = state.batches();
        if self.stamp.is_none() && self.goes_on(delta.new.len() > new, delta.old.len() > old) {
            return self.begin_period(batches, group, world.now);
        }
        batches.agenda.set(group as usize, NEVER);
        batches.groups[group].beat.end = NEVER;
        // A group that set its own beat has to remember it.
        if batches.groups[group].beat == self.beat() {
            batches.groups.remove(group);
            world.meter.release(GROUP_WEIGHT);
        }
    }

    fn release(
        &self,
        window: &Window,
        state: &mut WindowState,
        group: Handle,
        world: &World,
        delta: &mut Delta,
    ) {
        let (key, pending) = state.batches().groups.entry_mut(group);
        pending.keys = None;
        let (key, mut rows) = (key.to_vec(), std::mem::take(&mut pending.rows));
        while let Some(oldest) = window.oldest(state, &key) {
            window.evict(state, oldest, world, delta);
        }
        if let Some((keys, keep)) = &window.unique {
            world.meter.release(rows.iter().map(|row| window.weight(row)).sum());
            keep_unique(&mut rows, keys, *keep, world);
            world.meter.hold(rows.iter().map(|row| window.weight(row)).sum());
        }
        for row in rows.drain(..) {
            window.retain(state, row, world, delta);
        }
        state.batches().groups[group].rows = rows;
    }
}

fn keep_unique(rows: &mut Vec<Row>, keys: &[Expr], keep: Keep, world: &World) {
    let turn = |rows: &mut Vec<Row>| (keep == Keep::Last).then(|| rows.reverse());
    let mut seen = Keyed::default();
    turn(rows);
    rows.retain(|row| Env::new(&[row], world).key(keys, |key| seen.is_new(key)));
    turn(rows);
}

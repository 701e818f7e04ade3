//! Windows: which rows are retained, and which enter and leave at each step.
//!
//! There is one window with several optional rules, and a row stays while all of them keep it. That is also
//! what Esper means by several windows on one stream.

mod carry;

pub use carry::WindowCarry;
use garoa_event::{Row, Value};
use serde::{Deserialize, Serialize};

use super::World;
use super::batch::{Batch, Batches};
use super::lookup::{Files, Filing, Found, Lookup};
use crate::expr::{Env, Expr};
use crate::store::{Handle, Index, NEVER, NONE, Slab, beside, recycle, shift, unboxed};

/// Its expressions read the row in slot 0.
#[derive(Debug, Default, PartialEq)]
pub struct Window {
    /// `groupwin`: the other rules apply to each group on its own.
    pub group: Vec<Expr>,
    pub length: Option<usize>,
    pub time: Option<i64>,
    /// `ext_timed`: the timestamp and the span.
    pub stamp: Option<(Expr, i64)>,
    /// `unique` and `firstunique`. The keys include the group's.
    pub unique: Option<(Vec<Expr>, Keep)>,
    /// `firstevent` and `firstlength`: rows are turned away while there are this many.
    pub capacity: Option<usize>,
    pub batch: Option<Batch>,
    pub filings: Vec<Filing>,
    /// The fields that joins check once an index has found a row. They are copied side by side, so that a row
    /// which fails is never visited.
    pub checked: Vec<usize>,
    /// Whether others know its rows by their handles. If so, each delta must be settled.
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keep {
    First,
    Last,
}

/// What entered and what left in one step.
#[derive(Debug, Default)]
pub struct Delta {
    pub new: Vec<Row>,
    pub old: Vec<Row>,
    /// For a shared window, the handles of `new` and of `old`.
    pub entered: Vec<Handle>,
    pub left: Vec<Handle>,
    /// Whether it is a step even with no rows, as an empty batch may be.
    pub forced: bool,
}

impl Delta {
    #[inline]
    pub fn clear(&mut self) {
        recycle(&mut self.new);
        recycle(&mut self.old);
        self.entered.clear();
        self.left.clear();
        self.forced = false;
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.old.is_empty() && !self.forced
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WindowState {
    /// Each row, and when it came.
    rows: Slab<(Row, i64)>,
    extras: Option<Box<Extras>>,
}

/// What a plain length or time window has no need of.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Extras {
    groups: Index,
    unique: Index,
    files: Vec<Files>,
    /// For each handle, the window's `checked` fields, of which there are `width`.
    checked: Vec<Value>,
    width: usize,
    batches: Batches,
    /// For a copy of a named window: the handle here of each handle there.
    copies: Vec<Handle>,
}

impl WindowState {
    #[inline]
    fn extras(&mut self) -> &mut Extras {
        unboxed(&mut self.extras)
    }

    #[inline(always)]
    pub(super) fn batches(&mut self) -> &mut Batches {
        &mut self.extras().batches
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.extras.as_ref().is_none_or(|extras| extras.batches.is_empty())
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn row(&self, handle: Handle) -> &Row {
        &self.rows[handle].0
    }

    /// The checked fields of a row that an index has found.
    #[inline]
    pub fn checked(&self, handle: Handle) -> &[Value] {
        self.extras
            .as_ref()
            .map_or(&[], |extras| &extras.checked[handle as usize * extras.width..][..extras.width])
    }

    pub fn entries(&self) -> impl Iterator<Item = (Handle, &Row)> {
        self.rows.handles().map(|handle| (handle, self.row(handle)))
    }

    /// As if all of its rows had just entered.
    pub fn as_delta(&self) -> Delta {
        let (entered, new) = self.entries().map(|(handle, row)| (handle, row.clone())).unzip();
        Delta { new, entered, ..Delta::default() }
    }

    /// Each retained row, and when it came.
    pub fn arrivals(&self) -> impl Iterator<Item = &(Row, i64)> {
        self.rows.handles().map(|handle| &self.rows[handle])
    }

    /// The rows that wait for their batch.
    pub fn pending(&self) -> impl Iterator<Item = &Row> {
        self.extras.iter().flat_map(|extras| extras.batches.pending())
    }

    /// The retained rows, or if asked those that wait for their batch.
    pub fn snapshot(&self, pending: bool) -> Vec<Row> {
        match self.extras.as_ref().filter(|extras| pending && !extras.batches.is_empty()) {
            Some(extras) => extras.batches.pending().cloned().collect(),
            None => self.entries().map(|(_, row)| row.clone()).collect(),
        }
    }

    /// The rows that may satisfy `lookup`, as of the last settled delta.
    #[inline(always)]
    pub fn find(&self, lookup: &Lookup, env: &Env) -> Found<'_> {
        let files = self.extras.as_ref().and_then(|extras| extras.files.get(lookup.filing));
        match files {
            Some(files) => files.find(lookup, env),
            None => Found::default(),
        }
    }
}

impl Window {
    pub fn is_timed(&self) -> bool {
        self.time.is_some() || self.batch.as_ref().is_some_and(Batch::is_timed)
    }

    pub fn start(&self, world: &World) -> WindowState {
        let mut state = WindowState::default();
        self.batch.iter().for_each(|batch| batch.start(&mut state, world));
        state
    }

    pub fn shift(&self, state: &mut WindowState, by: i64) {
        state.rows.for_each_mut(|(_, came)| shift(came, by));
        if let (Some(batch), Some(extras)) = (&self.batch, &mut state.extras) {
            batch.shift(&mut extras.batches, by);
        }
    }

    pub fn realign(&self, state: &mut WindowState, step: i64, now: i64) {
        if let (Some(batch), Some(extras)) = (&self.batch, &mut state.extras) {
            batch.realign(&mut extras.batches, step, now);
        }
    }

    /// Whether rows always leave in the order that they came.
    pub fn is_queue(&self) -> bool {
        self.group.is_empty() && self.unique.is_none()
    }

    #[inline]
    pub(super) fn weight(&self, row: &Row) -> usize {
        row.heap_size() + 48 + 32 * self.filings.len() + 16 * self.checked.len()
    }

    #[inline]
    pub fn due(&self, state: &WindowState) -> i64 {
        match (&self.batch, &state.extras) {
            (Some(_), Some(extras)) => extras.batches.due(),
            _ => state.rows.first().map_or(NEVER, |oldest| self.expiry(state, oldest)),
        }
    }

    #[inline]
    fn expiry(&self, state: &WindowState, handle: Handle) -> i64 {
        self.time.map_or(NEVER, |span| state.rows[handle].1.saturating_add(span))
    }

    #[inline]
    pub fn insert(&self, state: &mut WindowState, row: Row, world: &World, delta: &mut Delta) {
        if let Some(batch) = &self.batch {
            return batch.collect(self, state, row, world, delta);
        }
        if self.unique.is_some() || self.capacity.is_some() || self.stamp.is_some() {
            return self.insert_by_value(state, row, world, delta);
        }
        world.meter.hold(self.weight(&row));
        let handle = self.retain(state, row, world, delta);
        self.keep_length(state, handle, world, delta);
    }

    #[inline]
    fn keep_length(&self, state: &mut WindowState, newest: Handle, world: &World, delta: &mut Delta) {
        if let Some(length) = self.length
            && let (count, oldest) = self.fellows(state, newest)
            && count > length
        {
            self.evict(state, oldest, world, delta);
        }
    }

    /// For the rules that look at the row.
    #[inline(never)]
    fn insert_by_value(&self, state: &mut WindowState, row: Row, world: &World, delta: &mut Delta) {
        let twin = self.unique.as_ref().and_then(|(keys, _)| {
            Env::new(&[&row], world).key(keys, |key| state.extras().unique.bucket(key).first())
        });
        let is_full =
            |capacity| Env::new(&[&row], world).key(&self.group, |key| self.count(state, key)) >= capacity;
        if self.capacity.is_some_and(is_full)
            || (twin.is_some() && matches!(self.unique, Some((_, Keep::First))))
        {
            return;
        }
        let stamp_of = |stamp: &Expr, row: &Row| stamp.with(&Env::new(&[row], world), Value::as_i64);
        world.meter.hold(self.weight(&row));
        let handle = self.retain(state, row, world, delta);
        if let Some((stamp, span)) = &self.stamp
            && let Some(newest) = stamp_of(stamp, state.row(handle))
        {
            while let (2.., oldest) = self.fellows(state, handle)
                && stamp_of(stamp, state.row(oldest))
                    .is_none_or(|oldest| oldest <= newest.saturating_sub(*span))
            {
                self.evict(state, oldest, world, delta);
            }
        }
        self.keep_length(state, handle, world, delta);
        // Each rule judges as if it were alone, so the twin goes last, and only if it is still there.
        if let Some(twin) = twin.filter(|_| state.extras().unique.bucket_of(handle).len() > 1) {
            self.evict(state, twin, world, delta);
        }
    }

    /// How many rows are in the group of the row at `handle`, and the oldest of them.
    #[inline]
    fn fellows(&self, state: &WindowState, handle: Handle) -> (usize, Handle) {
        match state.extras.as_ref().filter(|_| !self.group.is_empty()) {
            Some(extras) => {
                let group = extras.groups.bucket_of(handle);
                (group.len(), group.first().unwrap_or(handle))
            }
            None => (state.rows.len(), state.rows.first().unwrap_or(handle)),
        }
    }

    /// How many rows the group with this key has.
    pub fn count(&self, state: &WindowState, key: &[Value]) -> usize {
        match state.extras.as_ref().filter(|_| !self.group.is_empty()) {
            Some(extras) => extras.groups.bucket(key).len(),
            None => state.rows.len(),
        }
    }

    /// The row `steps` from the newest of the group with this key, or from its oldest.
    #[inline]
    pub fn nth(&self, state: &WindowState, key: &[Value], steps: usize, from_last: bool) -> Option<Handle> {
        match state.extras.as_ref().filter(|_| !self.group.is_empty()) {
            Some(extras) => extras.groups.nth(extras.groups.bucket(key), steps, from_last),
            None => state.rows.nth(steps, from_last),
        }
    }

    /// Adds a row that the meter has counted.
    #[inline(always)]
    pub(super) fn retain(
        &self,
        state: &mut WindowState,
        row: Row,
        world: &World,
        delta: &mut Delta,
    ) -> Handle {
        let handle = state.rows.insert((row.clone(), world.now));
        if !self.is_queue() || self.shared {
            self.file(state, &row, handle, world, delta);
        }
        delta.new.push(row);
        handle
    }

    #[inline(never)]
    fn file(&self, state: &mut WindowState, row: &[Value], handle: Handle, world: &World, delta: &mut Delta) {
        let rows = [row];
        let env = Env::new(&rows, world);
        if !self.group.is_empty() {
            env.key(&self.group, |key| state.extras().groups.insert(key, handle));
        }
        if let Some((keys, _)) = &self.unique {
            env.key(keys, |key| state.extras().unique.insert(key, handle));
        }
        if self.shared {
            delta.entered.push(handle);
        }
    }

    #[inline(always)]
    pub fn evict(&self, state: &mut WindowState, handle: Handle, world: &World, delta: &mut Delta) {
        let row = if self.is_queue() && !self.shared {
            state.rows.remove(handle).0
        } else {
            self.unfile(state, handle, delta)
        };
        world.meter.release(self.weight(&row));
        delta.old.push(row);
    }

    #[inline(never)]
    fn unfile(&self, state: &mut WindowState, handle: Handle, delta: &mut Delta) -> Row {
        if !self.group.is_empty() {
            state.extras().groups.remove(handle);
        }
        if self.unique.is_some() {
            state.extras().unique.remove(handle);
        }
        if !self.shared {
            return state.rows.remove(handle).0;
        }
        state.rows.unlink(handle);
        delta.left.push(handle);
        state.row(handle).clone()
    }

    /// The oldest row of the group with this key.
    #[inline(always)]
    pub(super) fn oldest(&self, state: &WindowState, key: &[Value]) -> Option<Handle> {
        if key.is_empty() { state.rows.first() } else { self.nth(state, key, 0, false) }
    }

    /// Takes one step that is due: one group's expired rows, or one batch.
    pub fn expire(&self, state: &mut WindowState, world: &World, delta: &mut Delta) {
        if let Some(batch) = &self.batch {
            return batch.expire(self, state, world, delta);
        }
        let mut next = state.rows.first();
        while let Some(oldest) = next.filter(|&oldest| self.expiry(state, oldest) <= world.now) {
            next = match state.extras.as_ref().filter(|_| !self.group.is_empty()) {
                Some(extras) => extras.groups.nth(extras.groups.bucket_of(oldest), 1, false),
                None => state.rows.nth(1, false),
            };
            self.evict(state, oldest, world, delta);
        }
        if !self.shared && state.rows.is_spent() {
            *state = WindowState::default();
        }
    }

    /// Follows a named window's `change`, keeping the rows that pass `filter`.
    pub fn copy(
        &self,
        state: &mut WindowState,
        change: &Delta,
        filter: &Option<Expr>,
        world: &World,
        delta: &mut Delta,
    ) {
        for (row, &original) in change.new.iter().zip(&change.entered) {
            let wanted = Env::new(&[row], world).passes(filter);
            world.meter.hold(if wanted { self.weight(row) } else { 0 });
            let copy = if wanted { self.retain(state, row.clone(), world, delta) } else { NONE };
            *beside(&mut state.extras().copies, original) = copy;
        }
        for &original in &change.left {
            let copy = state.extras().copies[original as usize];
            if copy != NONE {
                self.evict(state, copy, world, delta);
            }
        }
    }

    /// Brings the indexes up to date with `delta`. Until then they still find the rows that left, and not
    /// those that entered, which is what a join needs to work out its own removed rows.
    pub fn settle(&self, state: &mut WindowState, delta: &Delta, world: &World) {
        for (i, filing) in self.filings.iter().enumerate() {
            let files = beside(&mut state.extras().files, i as Handle);
            for (row, &handle) in delta.new.iter().zip(&delta.entered) {
                files.insert(filing, handle, &Env::new(&[row], world));
            }
            delta.left.iter().for_each(|&handle| files.remove(handle));
        }
        if !self.checked.is_empty() {
            self.copy_checked(state.extras(), delta);
        }
        for &handle in &delta.left {
            state.rows.release(handle);
        }
    }

    fn copy_checked(&self, extras: &mut Extras, delta: &Delta) {
        let (copies, width) = (&mut extras.checked, self.checked.len());
        extras.width = width;
        for (row, &handle) in delta.new.iter().zip(&delta.entered) {
            copies.resize(copies.len().max((handle as usize + 1) * width), Value::Null);
            for (copy, &field) in copies[handle as usize * width..].iter_mut().zip(&self.checked) {
                copy.clone_from(row.get(field).unwrap_or(&Value::Null));
            }
        }
        for &handle in &delta.left {
            copies[handle as usize * width..][..width].iter_mut().for_each(Value::discard);
        }
    }
}

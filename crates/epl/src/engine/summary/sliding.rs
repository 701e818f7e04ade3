use garoa_event::Value;
use serde::{Deserialize, Serialize};

use crate::engine::World;
use crate::engine::aggregate::Groups;
use crate::engine::effects::Effects;
use crate::engine::results::Shape;
use crate::engine::select::Select;
use crate::expr::{Env, Expr};
use crate::store::{Handle, NEVER, Ring, Scratch, recycle};

/// A summary of a `length` or a `time` window, or of both at once.
///
/// For each event it keeps an *entry*: the `inputs`, then the event's group if that can vary, and then under a
/// time window its expiry. The group is null for an event that fails `where`, which still takes up room.
#[derive(Debug)]
pub struct Sliding {
    /// Its aggregates read an entry.
    pub select: Select,
    pub inputs: Vec<Expr>,
    pub notes_group: bool,
    pub length: usize,
    pub time: Option<i64>,
    /// The groups that one moment's expiries have touched.
    pub scratch: Scratch<Vec<Handle>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SlidingState {
    entries: Ring,
    groups: Groups,
}

impl SlidingState {
    #[inline]
    pub fn is_fresh(&self) -> bool {
        self.entries.is_empty()
    }
}

impl Sliding {
    pub fn start(&self) -> SlidingState {
        let width = self.inputs.len() + usize::from(self.notes_group) + usize::from(self.time.is_some());
        SlidingState { entries: Ring::new(width), groups: Groups::default() }
    }

    #[inline]
    pub fn due(&self, state: &SlidingState) -> i64 {
        match state.entries.oldest() {
            Some([.., Value::Long(expiry)]) if self.time.is_some() => *expiry,
            _ => NEVER,
        }
    }

    #[inline(never)]
    pub fn take(&self, state: &mut SlidingState, row: &[Value], world: &World, effects: &mut Effects) {
        let results = &self.select.results;
        let left = if state.entries.len() == self.length { self.drop_oldest(state, world) } else { None };
        let entered = self.add(state, row, world);
        match entered {
            Some(group) if results.shape == Shape::PerEvent => {
                self.select.give(row, results.aggregation.accumulators(&state.groups, group), world, effects)
            }
            Some(group) => self.give(&state.groups, group, world, effects),
            None => {}
        }
        if let Some(group) = left.filter(|_| left != entered) {
            self.after_leaving(&mut state.groups, group, world, effects);
        }
    }

    /// All that expires at one moment is one step.
    pub fn expire(&self, state: &mut SlidingState, world: &World, effects: &mut Effects) {
        self.scratch.with(|touched| {
            while self.due(state) <= world.now {
                if let Some(group) = self.drop_oldest(state, world)
                    && state.groups.mark(group, 0).is_none()
                {
                    touched.push(group);
                }
            }
            for &group in &*touched {
                state.groups.unmark(group);
                self.after_leaving(&mut state.groups, group, world, effects);
            }
            recycle(touched);
        });
        state.entries.shrink();
        self.select.results.aggregation.shrink(&mut state.groups);
    }

    /// What an entry is counted as, besides what it holds outside itself.
    #[inline]
    fn weight(&self) -> usize {
        32 + 16 * self.inputs.len()
    }

    /// Gives the row's group, if it passes `where`. So does `drop_oldest`.
    #[inline(always)]
    fn add(&self, state: &mut SlidingState, row: &[Value], world: &World) -> Option<Handle> {
        let (rows, results) = ([row], &self.select.results);
        let env = Env::new(&rows, world);
        let group =
            env.passes(&results.condition).then(|| results.aggregation.group(&mut state.groups, &env));
        let (entry, mut weight) = (state.entries.push(self.length), self.weight());
        for (value, input) in entry.iter_mut().zip(&self.inputs) {
            input.eval_into(value, &env);
            weight += value.heap_size();
        }
        world.meter.hold(weight);
        if self.notes_group {
            entry[self.inputs.len()] = group.map_or(Value::Null, |group| Value::Long(group.into()));
        }
        if let (Some(span), [.., expiry]) = (self.time, &mut *entry) {
            *expiry = Value::Long(world.now.saturating_add(span));
        }
        results.aggregation.apply(&mut state.groups, group?, 1, &Env::new(&[entry], world));
        group
    }

    #[inline(always)]
    fn drop_oldest(&self, state: &mut SlidingState, world: &World) -> Option<Handle> {
        let entry = state.entries.oldest()?;
        let group = match self.notes_group {
            true => entry[self.inputs.len()].as_i64().map(|group| group as Handle),
            false => Some(0),
        };
        if let Some(group) = group {
            self.select.results.aggregation.apply(&mut state.groups, group, -1, &Env::new(&[entry], world));
        }
        world.meter.release(self.weight() + state.entries.pop());
        group
    }

    #[inline(always)]
    fn give(&self, groups: &Groups, group: Handle, world: &World, effects: &mut Effects) {
        self.select.give(
            groups.key(group),
            self.select.results.aggregation.accumulators(groups, group),
            world,
            effects,
        );
    }

    #[inline]
    fn after_leaving(&self, groups: &mut Groups, group: Handle, world: &World, effects: &mut Effects) {
        if self.select.results.shape == Shape::PerGroup {
            self.give(groups, group, world, effects);
        }
        self.select.results.aggregation.free_if_empty(groups, group, world.meter);
    }
}

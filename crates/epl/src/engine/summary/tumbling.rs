use garoa_event::Value;
use serde::{Deserialize, Serialize};

use crate::engine::World;
use crate::engine::aggregate::Groups;
use crate::engine::batch::{Batch, Beat};
use crate::engine::effects::Effects;
use crate::engine::select::Select;
use crate::expr::Env;
use crate::store::{Handle, NEVER, recycle};

/// A summary of a batch window, with a row for each group. A batch leaves all at once, so nothing is ever
/// taken away from an aggregate: each batch starts them again.
#[derive(Debug)]
pub struct Tumbling {
    pub select: Select,
    pub batch: Batch,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TumblingState {
    /// The aggregates of the batch that is filling up.
    groups: Groups,
    filling: Contents,
    /// The last full batch. Its groups give a row when it leaves, even if the next one has nothing for them.
    full: Contents,
    beat: Beat,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Contents {
    /// Those that fail `where` count too.
    events: usize,
    /// In the order of their first events.
    groups: Vec<Handle>,
}

impl TumblingState {
    #[inline]
    pub fn due(&self) -> i64 {
        self.beat.end
    }
}

impl Tumbling {
    pub fn start(&self, now: i64) -> TumblingState {
        let mut beat = self.batch.beat();
        if self.batch.eager {
            self.batch.begin(&mut beat, now);
        }
        TumblingState {
            groups: Groups::default(),
            filling: Contents::default(),
            full: Contents::default(),
            beat,
        }
    }

    pub fn is_fresh(&self, state: &TumblingState) -> bool {
        state.filling.events + state.full.events == 0 && state.beat == self.batch.beat()
    }

    #[inline(never)]
    pub fn take(&self, state: &mut TumblingState, row: &[Value], world: &World, effects: &mut Effects) {
        let (rows, results) = ([row], &self.select.results);
        let env = Env::new(&rows, world);
        if env.passes(&results.condition) {
            let group = results.aggregation.group(&mut state.groups, &env);
            if !state.groups.has_rows(group) {
                state.filling.groups.push(group);
            }
            results.aggregation.apply(&mut state.groups, group, 1, &env);
        }
        state.filling.events += 1;
        let is_full = Some(state.filling.events) == self.batch.length;
        if is_full {
            self.release(state, world, effects);
        }
        if is_full || state.beat.end == NEVER {
            self.batch.begin(&mut state.beat, world.now);
        }
    }

    pub fn expire(&self, state: &mut TumblingState, world: &World, effects: &mut Effects) {
        let (entered, left) = (state.filling.events > 0, state.full.events > 0);
        let results = &self.select.results;
        let always_gives =
            self.batch.forced && results.aggregation.keys.is_empty() && results.condition.is_none();
        if always_gives && state.groups.is_empty() {
            self.select.give(&[], &[], world, effects);
        }
        self.release(state, world, effects);
        match self.batch.goes_on(entered, left) {
            true => self.batch.begin(&mut state.beat, world.now),
            false => state.beat.end = NEVER,
        }
    }

    #[inline(never)]
    fn release(&self, state: &mut TumblingState, world: &World, effects: &mut Effects) {
        let (aggregation, TumblingState { groups, filling, full, .. }) =
            (&self.select.results.aggregation, state);
        full.groups.retain(|&group| !groups.has_rows(group));
        let changed = filling.groups.iter().chain(&full.groups);
        let rows = changed.map(|&group| (groups.key(group), aggregation.accumulators(groups, group)));
        self.select.give_each(rows, world, effects);
        for &group in &full.groups {
            aggregation.forget(groups, group, world.meter);
        }
        for &group in &filling.groups {
            aggregation.restart(groups, group, world.meter);
        }
        aggregation.shrink(groups);
        std::mem::swap(filling, full);
        filling.events = 0;
        recycle(&mut filling.groups);
    }
}

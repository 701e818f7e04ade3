//! What is held back, when the rule is edited.

use garoa_event::Row;

use super::{Every, Rate, RateState, Subject, group_weight, row_weight};
use crate::engine::World;
use crate::engine::results::Results;
use crate::engine::window::Delta;
use crate::expr::Reshape;
use crate::store::NEVER;

#[derive(Debug)]
pub struct RateCarry {
    pub rows: Reshape,
    pub keys: Reshape,
    pub results: Reshape,
    /// The old rule's period.
    pub every: Every,
}

impl RateState {
    /// Takes the steps that wait for the end of the period, and holds their results instead. The aggregates are
    /// then level with the window.
    pub fn catch_up(&mut self, subject: &mut Subject) {
        for [new, old] in std::mem::take(&mut self.steps) {
            subject.apply_into(&Delta { new, old, forced: true, ..Delta::default() }, &mut self.held);
        }
    }
}

impl RateCarry {
    pub fn apply(&self, rate: &Rate, results: &Results, state: &mut RateState, world: &World) {
        let mut weight = 0;
        let mut convert = |row: &mut Row, reshape: &Reshape| {
            *row = reshape.row(row, world);
            weight += row_weight(row);
        };
        state.steps.iter_mut().flatten().flatten().for_each(|row| convert(row, &self.rows));
        state.held.iter_mut().flatten().for_each(|result| convert(result, &self.results));
        state.weight = weight;
        world.meter.hold(weight);

        let delay = match (self.every, rate.every) {
            (Every::Millis(old), Every::Millis(new)) if old != new => {
                state.reference = state.end.map(|end| end.saturating_sub(old)).or(state.reference);
                new - old
            }
            _ => 0,
        };
        let delayed = |due: i64| if due == NEVER { due } else { due.saturating_add(delay) };
        state.end = state.end.map(delayed);

        state.groups.rekey(&self.keys, world);
        for handle in state.groups.handles().collect::<Vec<_>>() {
            let (key, group) = state.groups.entry_mut(handle);
            world.meter.hold(group_weight(key, results));
            group.row = self.rows.row(&group.row, world);
            group.results.iter_mut().flatten().for_each(|result| *result = self.results.row(result, world));
            state.silences.set(handle as usize, delayed(state.silences.get(handle as usize)));
        }
    }
}

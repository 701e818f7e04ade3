//! The batches that are filling up, when the rule is edited.

use super::{Batch, Batches, Beat, GROUP_WEIGHT, next_boundary};
use crate::engine::World;
use crate::engine::window::{Window, WindowCarry};
use crate::expr::Env;
use crate::store::NEVER;

impl Batches {
    /// What they have added to the meter.
    pub fn held(&self, window: &Window) -> usize {
        GROUP_WEIGHT * self.groups.len() + self.pending().map(|row| window.weight(row)).sum::<usize>()
    }
}

impl Batch {
    pub fn carry(
        &self,
        was: &Batch,
        carry: &WindowCarry,
        window: &Window,
        batches: &mut Batches,
        world: &World,
    ) {
        batches.groups.rekey(&carry.keys, world);
        for group in batches.groups.handles().collect::<Vec<_>>() {
            let pending = &mut batches.groups[group];
            pending.rows = pending.rows.iter().filter_map(|row| carry.row(row, world)).collect();
            pending.keys = None;
            if let Some((keys, _)) = &window.unique {
                for row in &pending.rows {
                    Env::new(&[row], world).key(keys, |key| pending.keys.get_or_insert_default().is_new(key));
                }
            }
            pending.beat = self.retimed(was, &pending.beat, world.now);
            if self.goes_by_the_clock() && pending.beat.end == NEVER && !pending.rows.is_empty() {
                self.begin(&mut pending.beat, world.now);
            }
            batches.agenda.set(group as usize, self.due(pending, world));
        }
        world.meter.hold(batches.held(window));
    }

    /// The current period keeps its start. Under a stated reference, it ends on the new rule's beat instead.
    fn retimed(&self, was: &Batch, beat: &Beat, now: i64) -> Beat {
        let (Some(old), Some(new)) = (was.period, self.period) else { return self.beat() };
        if beat.end == NEVER || (old, was.reference) == (new, self.reference) {
            return Beat { reference: self.reference.or(beat.reference), end: beat.end };
        }
        let start = beat.end.saturating_sub(old);
        let end = match self.reference.filter(|_| self.length.is_none()) {
            Some(reference) if self.stamp.is_some() => next_boundary(reference, new, start),
            Some(_) if beat.end <= now => beat.end,
            Some(reference) => next_boundary(reference, new, now),
            None => start.saturating_add(new),
        };
        Beat { reference: self.reference.or(beat.reference.map(|_| start)), end }
    }
}

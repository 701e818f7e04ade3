//! Aggregates over a plain window, when nothing else reads the window's rows.
//!
//! Such a statement gives the same rows as it would as a [`Statement`](super::statement::Statement), but holds
//! no events. Under a [`Sliding`] window it keeps only what it must take away from the aggregates later, and under
//! a [`Tumbling`] one it keeps only the aggregates.

mod sliding;
mod tumbling;

use garoa_event::Value;
pub use sliding::{Sliding, SlidingState};
pub use tumbling::{Tumbling, TumblingState};

use super::World;
use super::aggregate::Groups;
use super::effects::Effects;
use super::select::Select;
use crate::store::Handle;

/// Sends a group's result. In a summary, a row for each group is computed from the group's key in slot 0.
#[inline(always)]
fn give(select: &Select, groups: &Groups, group: Handle, world: &World, effects: &mut Effects) {
    let key: &[Value] = groups.key(group);
    select.give(key, select.results.aggregation.accumulators(groups, group), world, effects);
}

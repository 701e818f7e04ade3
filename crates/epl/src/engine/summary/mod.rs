//! Aggregates over a plain window, when nothing else reads the window's rows.
//!
//! Such a statement gives the same rows as it would as a [`Statement`](super::statement::Statement), but holds
//! no events. Under a [`Sliding`] window it keeps only what it must take away from the aggregates later, and under
//! a [`Tumbling`] one it keeps only the aggregates. A row for each group is computed from the group's key, in slot 0.

mod sliding;
mod tumbling;

pub use sliding::{Sliding, SlidingState};
pub use tumbling::{Tumbling, TumblingState};

//! An engine for Esper's event processing language.
//!
//! A [`Program`] is compiled once. An [`Instance`] is one copy of its state, with its own clock, and is a pure
//! function of what it is told: there is no I/O, no wall clock and no hash order, and floating-point functions
//! come from `libm`. So the same events give the same rows and the same saved bytes on any machine.
//!
//! Text becomes a tree in `syntax`, the tree becomes a plan in `compile`, and `engine` runs the plan, with
//! expressions from `expr` and containers from `store`. A [`Conversion`] carries state over to an edited program.

mod compile;
mod convert;
mod diagnostic;
mod engine;
mod expr;
mod inspect;
mod instance;
mod journal;
mod limit;
mod needs;
mod outline;
mod program;
mod saving;
mod store;
mod syntax;
mod trace;

pub use convert::{Conversion, Fate, Part};
pub use diagnostic::{Diagnostic, Severity, closest};
pub use engine::effects::Emitted;
pub use expr::UserFunction;
pub use expr::geo::{distance, geohash};
pub use inspect::{Held, Holding};
pub use instance::{Instance, RestoreError};
pub use limit::{DEFAULT_STATE_LIMIT, LimitReached};
pub use needs::{Need, needs};
pub use program::{Options, Program, StatementInfo, Table, looks_like_seconds, parse_schema};
pub use trace::{Tracer, Unmet};

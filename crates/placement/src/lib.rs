//! The orchestrator as a state machine: inputs and the time go in, and effects come out.
//!
//! An operator's log stays at its **home**. A **move** starts a second **copy** on another **host**,
//! waits until that has caught up, and then stops the first. To the host, that work is a **guest**.
//! Two copies at once are safe, so no decision here can lose or repeat a result: a bad one only
//! costs time. Only the home decides where its work goes; a host can refuse it or hand it back.

mod backoff;
mod buffers;
mod by_hand;
mod decision;
mod demands;
mod guests;
mod homecoming;
mod job;
mod link;
mod member;
mod messages;
mod meter;
mod moves;
mod node;
mod placer;
mod report;
mod restraint;
mod terms;
#[cfg(test)]
mod tests;
mod upkeep;

pub use buffers::{Buffer, Room, Verdict, WhenFull};
pub use garoa_plan::Layer;
pub use member::Member;
pub use messages::{Effect, Input, Load, Question};
pub use placer::Placer;
pub use terms::{GuestId, Host, SessionId, Settings, Time, Times, Work};

//! What runs. Each part is a plan, which the compiler builds and every instance shares, and a state beside it,
//! which is plain data that can be saved.
//!
//! An event goes from the [`machine`] to a [`scope`], whose [`router`] finds the statements that want it. In a
//! [`statement`] it passes through a [`source`] and its [`window`], perhaps a [`join`], and then [`results`].
//! A [`summary`] is a shorter way for aggregates over a plain window.

pub mod aggregate;
pub mod batch;
pub mod common;
pub mod effects;
pub mod join;
pub mod lookup;
pub mod machine;
pub mod merge;
pub mod output;
pub mod pattern;
pub mod recognize;
pub mod results;
pub mod router;
pub mod rule;
pub mod scope;
pub mod select;
pub mod source;
pub mod statement;
pub mod subquery;
pub mod summary;
pub mod table;
pub mod window;
mod world;

pub use subquery::Subquery;
pub use table::Address;
pub use world::World;

//! The containers that all state is made of.
//!
//! Things live in slabs and refer to each other by [`Handle`], so state holds no pointers: it is saved as it
//! stands, and anything in it is removed in constant time. Nothing here iterates in hash order.

mod agenda;
mod index;
mod keyed;
pub mod packed;
mod ring;
mod scratch;
mod slab;

pub use agenda::{Agenda, NEVER};
pub use index::Index;
pub use keyed::{Key, Keyed};
pub use ring::Ring;
pub use scratch::{Scratch, recycle, unboxed};
pub use slab::{Handle, Link, List, Members, NONE, Slab, beside};

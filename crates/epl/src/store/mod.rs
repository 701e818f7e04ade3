//! The containers that all state is made of.
//!
//! Things live in slabs and refer to each other by [`Handle`], so state holds no pointers: it is saved as it
//! stands, and anything in it is removed in constant time. Nothing here iterates in hash order.

mod agenda;
mod cells;
mod index;
mod keyed;
mod list;
pub mod packed;
mod paged;
mod ring;
mod scratch;
mod slab;

pub use agenda::{Agenda, NEVER, shift};
pub use index::{Index, Members};
pub use keyed::{Key, Keyed};
pub use list::{Handle, Link, List, NONE};
pub use paged::Paged;
pub use ring::Ring;
pub use scratch::{Scratch, recycle, unboxed};
pub use slab::{PagedSlab, Slab, beside};

//! Stories about whole nodes, each a real [`crate::Placer`], in a simulated world.

mod decisions;
mod links;
mod members;
mod moves;
mod random;
mod restraint;
mod world;

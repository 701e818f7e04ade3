//! Taxis, a fog and a cloud as real nodes, with a ledger that knows every match without Garoa's code.

pub mod city;
mod command;
pub mod ledger;
pub mod scores;
pub mod story;
pub mod taxi;
pub mod traces;

pub use command::Demo;

//! The hospital example's patients, and a ledger that judges the pipeline without any of Garoa's code.

pub mod averages;
mod cable;
mod command;
pub mod criteria;
pub mod demo;
mod feed;
mod files;
pub mod ledger;
pub mod patients;
pub mod units;

pub use command::Demo;

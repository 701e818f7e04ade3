//! The hospital example's patients, and a ledger that judges the pipeline without any of Garoa's code.

pub mod criteria;
pub mod demo;
pub mod ledger;
pub mod patients;

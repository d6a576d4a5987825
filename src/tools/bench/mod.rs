//! `steadyframe bench`, which compares the submit modes on this GPU and times each kernel.
//!
//! Each mode runs as a whole pipeline, with all its usual timing and counting. The modes take turns
//! in short rounds, so that any drift in the machine's speed affects all of them alike.
//!
//! This module is not part of the API, because one of its disturbances starts the command again as
//! a second process.

mod disturbance;
mod part;
mod reads;
mod round;
mod rows;
mod runner;
mod table;
#[cfg(test)]
mod tests;

pub use disturbance::Disturbance;
pub use part::Part;
pub use runner::Bench;
pub use table::Table;

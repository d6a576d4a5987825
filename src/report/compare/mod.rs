//! Compares the reports of two runs, to show what a change did.

mod change;
mod comparison;
mod settings;
mod times;

pub use comparison::Comparison;

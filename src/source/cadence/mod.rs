//! Finds the gaps of a source that sets its own pace, and counts the frames that were due in them.
//! `docs/guide/gaps.md` states the rules. No clock is read here: all times are given.

mod period;
pub(super) mod rate_meter;
mod rule;
mod shared;
#[cfg(test)]
mod tests;
mod tracker;

pub(crate) use period::{PeriodFinder, Rate};
pub(crate) use rule::{GapRule, left_unnumbered};
pub(crate) use shared::SharedCadence;
pub(crate) use tracker::{Cadence, GapEffect};

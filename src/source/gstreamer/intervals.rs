//! Infers from the intervals between stamps that frames are missing.

use crate::base::time::Nanos;

/// Two intervals are the same if they differ by less than this part of one.
const TOLERANCE: Nanos = 10;

#[derive(Default)]
pub(super) struct Intervals {
    last: Nanos,
    /// The last interval that came twice in a row. Zero until there is one.
    usual: Nanos,
}

impl Intervals {
    /// Notes an interval, and returns how many frames it lacks. That is none unless it is a whole
    /// number of the usual ones, as jitter and a change of rate are no loss.
    pub(super) fn missing_in(&mut self, interval: Nanos) -> u64 {
        let is_like = |expected: Nanos, unit: Nanos| interval.abs_diff(expected) < unit / TOLERANCE;
        let last = std::mem::replace(&mut self.last, interval);
        if is_like(last, last) {
            self.usual = interval;
        }
        let usual = self.usual;
        let Some(count) = interval.saturating_add(usual / 2).checked_div(usual) else { return 0 };
        if count > 1 && is_like(count * usual, usual) { count - 1 } else { 0 }
    }
}

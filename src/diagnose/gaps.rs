//! Totals of a source's gaps: the times in which it sent nothing although frames were due.

use serde::{Deserialize, Serialize};

use super::{Evidence, Finding};
use crate::base::time::Nanos;
use crate::timing::Interval;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gaps {
    pub(crate) count: u64,
    pub(crate) total: Nanos,
    pub(crate) longest: Interval,
}

impl Gaps {
    /// Counts the finding's gap, if it has one.
    pub(super) fn add(&mut self, finding: &Finding) {
        if matches!(finding.blame.evidence, Some(Evidence::Silent { .. })) {
            self.count(Interval::of(&finding.blame.span));
        }
    }

    pub(crate) fn count(&mut self, gap: Interval) {
        self.count = self.count.saturating_add(1);
        self.total = self.total.saturating_add(gap.length());
        if gap.length() > self.longest.length() {
            self.longest = gap;
        }
    }
}

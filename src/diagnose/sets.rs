//! The totals of one source's part in the frame sets.

use serde::{Deserialize, Serialize};

use crate::timing::{Distribution, Mismatch, SetOutcome, SetRecord};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sets {
    /// The skew of each complete set.
    pub(crate) skew: Distribution,
    pub(crate) unmatched: Vec<Unmatched>,
    /// The unmatched frames that the consumer was not offered, for any reason.
    pub(crate) dropped: u64,
    /// Those of them whose results had missed the frames' own deadline.
    pub(crate) dropped_late: u64,
    /// The frames that were dropped for a fault. Each is a miss.
    pub(crate) missed: u64,
    /// Those of them whose results had kept that deadline, and so are no miss otherwise.
    pub(crate) further_misses: u64,
    miss_run: u64,
    /// The most such misses between two frames that the consumer was offered.
    pub(crate) longest_miss_run: u64,
}

/// The frames that have one mismatch in common.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Unmatched {
    pub(crate) mismatch: Mismatch,
    pub(crate) frames: u64,
    pub(crate) first_frame: u64,
}

impl Sets {
    pub(crate) fn add(&mut self, record: &SetRecord) {
        match record.outcome {
            SetOutcome::Matched { skew } => self.skew.add(skew),
            SetOutcome::Unmatched { mismatch, is_offered, were_results_late } => {
                self.count(mismatch, record.number);
                if !is_offered {
                    self.add_dropped(mismatch, were_results_late);
                }
            }
        }
        if record.is_offered() {
            self.miss_run = 0;
        }
    }

    fn count(&mut self, mismatch: Mismatch, number: u64) {
        match self.unmatched.iter_mut().find(|known| known.mismatch == mismatch) {
            Some(known) => known.frames += 1,
            None => self.unmatched.push(Unmatched { mismatch, frames: 1, first_frame: number }),
        }
    }

    fn add_dropped(&mut self, mismatch: Mismatch, were_results_late: bool) {
        self.dropped += 1;
        self.dropped_late += u64::from(were_results_late);
        if mismatch.reason.is_fault() {
            self.missed += 1;
            self.further_misses += u64::from(!were_results_late);
            self.miss_run += 1;
            self.longest_miss_run = self.longest_miss_run.max(self.miss_run);
        }
    }
}

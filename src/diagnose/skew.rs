//! The skew between the timestamps of a run's sources.

use serde::{Deserialize, Serialize};

use crate::base::time::Nanos;
use crate::timing::Distribution;

/// How far one source's stamps lie from the nearest stamps of the run's first source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Skew {
    pub(crate) distances: Distribution,
    /// The sum of the signed differences. It is positive if this source's stamps are the later.
    pub(crate) sum: f64,
}

impl Skew {
    /// Adds a stamp of this source, and its partner from the first source.
    pub(super) fn add(&mut self, stamp: Nanos, partner: Nanos) {
        self.distances.add(stamp.abs_diff(partner));
        self.sum += stamp.wrapping_sub(partner) as i64 as f64;
    }
}

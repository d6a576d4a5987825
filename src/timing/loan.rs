//! A frame's whole path, up to the end of the consumer's work on it.

use serde::{Deserialize, Serialize};

use crate::base::time::Nanos;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoanRecord {
    pub(crate) number: u64,
    pub(crate) complete_at: Nanos,
    /// They tile the time from then on.
    pub(crate) spans: Vec<LoanSpan>,
    /// All results that the consumer had never taken when this loan began. Release 1 did not count
    /// them, so a recording has this after the other fields.
    #[serde(skip)]
    pub(crate) untaken: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoanSpan {
    pub(crate) name: String,
    pub(crate) took: Nanos,
    /// The counters are zero unless one thread both began and ended it.
    pub(crate) run_queue: Nanos,
    pub(crate) minor_faults: u64,
    pub(crate) major_faults: u64,
}

impl LoanRecord {
    pub(crate) const LATENCY: &str = "until the results";
    pub(crate) const WAITING: &str = "waiting for the consumer";
    pub(crate) const UNNAMED: &str = "on loan";
    pub(crate) const STREAM: &str = "work on the stream";
    /// Further names count as `UNNAMED`.
    pub(crate) const MOST_SPANS: usize = 64;
    pub(crate) const LONGEST_NAME: usize = 64;

    pub(crate) fn end_to_end(&self) -> Nanos {
        self.spans.iter().map(|span| span.took).sum()
    }
}

//! The record of one loan: a frame's end-to-end time, up to the end of the consumer's work on it.

use serde::{Deserialize, Serialize};

use super::SpanUsage;
use crate::base::time::Nanos;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoanRecord {
    pub(crate) number: u64,
    pub(crate) complete_at: Nanos,
    /// Consecutive spans, which cover all the time from `complete_at` to the end of the loan.
    pub(crate) spans: Vec<LoanSpan>,
    /// How many results the consumer had left untaken in the whole run when this loan began.
    /// Release 1 did not count them, so a recording stores this separately, after the other fields.
    #[serde(skip)]
    pub(crate) untaken: Option<u64>,
    /// Set if the loan was a reader's, in another process. `untaken` is then `None`.
    #[serde(skip)]
    pub(crate) reader: Option<ReaderLoan>,
}

/// What the record of a reader's loan has besides its spans.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReaderLoan {
    /// Tells the readers of one run apart.
    pub(crate) id: u32,
    /// How many results this reader left untaken between its previous loan and this one.
    pub(crate) untaken_before: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoanSpan {
    pub(crate) name: String,
    pub(crate) took: Nanos,
    /// This counter and the two below are zero unless the same thread began and ended the span.
    pub(crate) run_queue: Nanos,
    pub(crate) minor_faults: u64,
    pub(crate) major_faults: u64,
    /// As in [`SpanUsage`]. It is `None` in recordings of release 1.
    #[serde(skip)]
    pub(crate) in_kernel: Option<Nanos>,
    /// As in [`SpanUsage`].
    #[serde(skip)]
    pub(crate) collecting: Nanos,
    /// As in [`SpanUsage`]. It is `None` in recordings of release 1.
    #[serde(skip)]
    pub(crate) off_cpu: Option<Nanos>,
    /// The thread that the counters are of. Recordings do not store it, so it may be zero.
    #[serde(skip)]
    pub(crate) thread: u32,
}

impl LoanSpan {
    pub(crate) fn new(name: String, took: Nanos, usage: &SpanUsage) -> Self {
        Self {
            name,
            took,
            run_queue: usage.run_queue,
            minor_faults: usage.minor_faults,
            major_faults: usage.major_faults,
            in_kernel: Some(usage.in_kernel),
            collecting: usage.collecting,
            off_cpu: Some(usage.off_cpu),
            thread: 0,
        }
    }
}

impl LoanRecord {
    /// The name of the first span, which is the frame's latency.
    pub(crate) const LATENCY: &str = "until the results";
    /// The name of the time from a frame's results until its set was ready. Only a set's loans have it.
    pub(crate) const PARTNERS: &str = "waiting for its partners";
    /// The name of the next span, which lasts until the consumer took the results.
    pub(crate) const WAITING: &str = "waiting for the consumer";
    /// The name for the consumer's time outside the spans that it names itself.
    pub(crate) const UNNAMED: &str = "on loan";
    /// The name for the consumer's GPU work that `finish_on` waits for.
    pub(crate) const STREAM: &str = "work on the stream";
    /// The most span names that are told apart. Time under further names counts as `UNNAMED`.
    pub(crate) const MOST_SPANS: usize = 64;
    pub(crate) const LONGEST_NAME: usize = 64;

    /// Returns how many spans come before the consumer's own: the latency, and one or two waits.
    pub(crate) fn spans_before_taken(&self) -> usize {
        let is_of_set = self.spans.get(1).is_some_and(|span| span.name == Self::PARTNERS);
        2 + usize::from(is_of_set)
    }

    pub(crate) fn end_to_end(&self) -> Nanos {
        self.spans.iter().map(|span| span.took).sum()
    }
}

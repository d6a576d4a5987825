//! Makes the record of a loan from the spans that its holder times.

use crate::base::time::{self, Nanos};
use crate::monitor::spans::{Reading, SpanTimer, TimedSpan, UNNAMED, collections};
use crate::sys::sched;
use crate::timing::{Interval, LoanRecord, LoanSpan, SpanUsage};

/// Times one loan. Creating it allocates nothing, because `Live::wait` does that for every frame.
pub(crate) struct LoanTimer {
    number: u64,
    /// From the complete frame to its results.
    latency: Interval,
    /// When the frame's set could first be taken, if it is in one.
    pub(super) set_ready_at: Option<Nanos>,
    taken_at: Nanos,
    pub(crate) spans: SpanTimer,
}

impl LoanTimer {
    /// `reads_counters` may be false for a loan that will probably not be measured.
    pub(crate) fn start(number: u64, latency: Interval, reads_counters: bool) -> Self {
        let taken_at = time::now();
        let reading = if reads_counters { Reading::of_this_thread(taken_at) } else { None };
        Self {
            number,
            latency,
            set_ready_at: None,
            taken_at,
            spans: SpanTimer::new(taken_at, reading),
        }
    }

    /// Ends the loan's time. The caller adds what it knows of untaken results.
    pub(crate) fn finish(&mut self) -> LoanRecord {
        let timed = self.spans.finish();
        let ready_at = self.set_ready_at.map(|at| at.min(self.taken_at).max(self.latency.end));
        let waiting = Interval { start: ready_at.unwrap_or(self.latency.end), end: self.taken_at };
        // Whichever thread collects garbage, the consumer cannot ask for results meanwhile.
        let collecting = collections::during(waiting, sched::thread_id());
        let while_waiting = SpanUsage {
            collecting: collecting.on_this_thread + collecting.on_other_threads,
            ..SpanUsage::default()
        };

        let without_usage =
            |name: &str, took| LoanSpan::new(name.into(), took, &SpanUsage::default());
        let mut spans = vec![without_usage(LoanRecord::LATENCY, self.latency.length())];
        spans.extend(ready_at.map(|at| without_usage(LoanRecord::PARTNERS, at - self.latency.end)));
        spans.push(LoanSpan::new(LoanRecord::WAITING.into(), waiting.length(), &while_waiting));
        for (index, TimedSpan { name, took, usage, thread, .. }) in timed.into_iter().enumerate() {
            let name = if index == UNNAMED { LoanRecord::UNNAMED.into() } else { name };
            spans.push(LoanSpan { thread, ..LoanSpan::new(name, took, &usage) });
        }
        let complete_at = self.latency.start;
        LoanRecord { number: self.number, complete_at, spans, untaken: None, reader: None }
    }
}

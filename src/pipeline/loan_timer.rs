//! Where a loan's time goes. It is kept on the consumer's threads. Starting a journal allocates
//! nothing, since `Live::wait` does that; timing a span and ending a measured loan do allocate.

use std::cell::RefCell;
use std::thread::ThreadId;

use crossbeam_channel::Sender;

use crate::base::time::{self, Nanos};
use crate::base::usage::Usage;
use crate::memory::FrameMeta;
use crate::sys::usage::Meter;
use crate::timing::{LoanRecord, LoanSpan};

thread_local!(static METER: RefCell<Meter> = RefCell::new(Meter::new()));

pub(super) struct LoanTimer {
    /// Its spans are empty until the first switch.
    record: LoanRecord,
    latency: Nanos,
    /// From the results until the consumer took them.
    waiting: Nanos,
    /// The span that is under way. `None` is the loan's own.
    current: Option<String>,
    since: Nanos,
    counters: Option<(ThreadId, Usage)>,
    /// Whether the loan's end goes into the accounts.
    pub(super) counts: bool,
    recorder: Sender<LoanRecord>,
}

fn counters() -> Option<(ThreadId, Usage)> {
    METER.try_with(|meter| (std::thread::current().id(), meter.borrow_mut().totals())).ok()
}

impl LoanTimer {
    pub(super) fn new(
        FrameMeta { number, complete_at, latency, .. }: FrameMeta,
        untaken: u64,
        counts: bool,
        recorder: Sender<LoanRecord>,
    ) -> Self {
        let since = time::now();
        Self {
            record: LoanRecord { number, complete_at, spans: Vec::new(), untaken: Some(untaken) },
            latency,
            waiting: since.saturating_sub(complete_at + latency),
            current: None,
            since,
            counters: if counts { counters() } else { None },
            counts,
            recorder,
        }
    }

    fn spans_before_the_loan(&self) -> Vec<LoanSpan> {
        let span = |name: &str, took| LoanSpan { name: name.into(), took, ..LoanSpan::default() };
        vec![span(LoanRecord::LATENCY, self.latency), span(LoanRecord::WAITING, self.waiting)]
    }

    /// Charges the time so far to the span that was under way, and returns that.
    pub(super) fn switch_to(&mut self, next: Option<&str>) -> Option<String> {
        let now = time::now();
        let counters = counters();
        if self.record.spans.is_empty() {
            self.record.spans = self.spans_before_the_loan();
        }
        let spans = &mut self.record.spans;
        let has_room = |name: &&str| {
            spans.len() < LoanRecord::MOST_SPANS - 1 || spans.iter().any(|span| span.name == *name)
        };
        let name = self.current.as_deref().filter(has_room).unwrap_or(LoanRecord::UNNAMED);
        let region = spans.iter().position(|span| span.name == name).unwrap_or(spans.len());
        spans.extend(
            (region == spans.len()).then(|| LoanSpan { name: name.into(), ..LoanSpan::default() }),
        );
        let span = &mut spans[region];
        span.took += now.saturating_sub(self.since);
        if let Some(((_, then), (_, now))) =
            self.counters.zip(counters).filter(|(then, now)| then.0 == now.0)
        {
            span.run_queue += now.run_queue.saturating_sub(then.run_queue);
            span.minor_faults += now.minor_faults - then.minor_faults;
            span.major_faults += now.major_faults - then.major_faults;
        }
        self.since = now;
        self.counters = counters;
        self.counts = true;
        std::mem::replace(&mut self.current, next.map(printable))
    }
}

fn printable(name: &str) -> String {
    let fitting =
        name.char_indices().take_while(|(at, c)| at + c.len_utf8() <= LoanRecord::LONGEST_NAME);
    fitting.map(|(_, c)| if c.is_control() { ' ' } else { c }).collect()
}

impl Drop for LoanTimer {
    fn drop(&mut self) {
        if self.counts {
            self.switch_to(None);
            let _ = self
                .recorder
                .send(LoanRecord { spans: std::mem::take(&mut self.record.spans), ..self.record });
        }
    }
}

//! Divides a loan's time into spans, on the consumer's threads.
//!
//! Creating a timer allocates nothing, because `Live::wait` does that for every frame. Timing a span
//! and ending a measured loan do allocate.

use std::cell::RefCell;
use std::thread::ThreadId;

use crossbeam_channel::Sender;

use crate::base::time::{self, Nanos};
use crate::base::usage::Usage;
use crate::memory::FrameMeta;
use crate::sys::usage::Meter;
use crate::timing::{LoanRecord, LoanSpan};

thread_local!(static METER: RefCell<Meter> = RefCell::new(Meter::new()));

/// Times one loan, and sends its record to the recorder when it is dropped.
pub(super) struct LoanTimer {
    /// Its spans are empty until the first switch.
    record: LoanRecord,
    latency: Nanos,
    /// The time from the results until the consumer took them.
    waiting: Nanos,
    /// The name of the span that is under way. `None` is the loan's unnamed time.
    span_name: Option<String>,
    span_start: Nanos,
    usage_at_span_start: Option<ThreadUsage>,
    /// Whether the loan gets a record. Timing a span turns this on.
    is_measured: bool,
    recorder: Sender<LoanRecord>,
}

/// A thread's page faults and run-queue time so far.
#[derive(Clone, Copy)]
struct ThreadUsage {
    thread: ThreadId,
    usage: Usage,
}

impl ThreadUsage {
    /// Returns `None` on a thread that is ending, whose meter has been destroyed.
    fn of_this_thread() -> Option<Self> {
        let usage = METER.try_with(|meter| meter.borrow_mut().totals()).ok()?;
        Some(Self { thread: std::thread::current().id(), usage })
    }
}

impl LoanTimer {
    /// Starts timing a loan. `untaken` is the source's count of results that nobody took.
    pub(super) fn new(
        meta: FrameMeta,
        untaken: u64,
        is_measured: bool,
        recorder: Sender<LoanRecord>,
    ) -> Self {
        let FrameMeta { number, complete_at, latency, .. } = meta;
        let now = time::now();
        Self {
            record: LoanRecord { number, complete_at, spans: Vec::new(), untaken: Some(untaken) },
            latency,
            waiting: now.saturating_sub(complete_at + latency),
            span_name: None,
            span_start: now,
            usage_at_span_start: if is_measured { ThreadUsage::of_this_thread() } else { None },
            is_measured,
            recorder,
        }
    }

    /// Ends the span that is under way, starts the span `next`, and returns the old span's name.
    pub(super) fn switch_to(&mut self, next: Option<&str>) -> Option<String> {
        let now = time::now();
        let usage_now = ThreadUsage::of_this_thread();
        let took = now.saturating_sub(self.span_start);
        let usage_before = self.usage_at_span_start;

        let span = self.current_span();
        span.took += took;
        // A loan can move between threads, and one thread's counters say nothing of another's.
        if let Some(before) = usage_before
            && let Some(after) = usage_now
            && before.thread == after.thread
        {
            span.run_queue += after.usage.run_queue.saturating_sub(before.usage.run_queue);
            span.minor_faults += after.usage.minor_faults - before.usage.minor_faults;
            span.major_faults += after.usage.major_faults - before.usage.major_faults;
        }

        self.span_start = now;
        self.usage_at_span_start = usage_now;
        self.is_measured = true;
        std::mem::replace(&mut self.span_name, next.map(stored_name))
    }

    /// Returns the record's entry for the span that is under way, and adds it if it is new.
    fn current_span(&mut self) -> &mut LoanSpan {
        let new_span =
            |name: &str, took| LoanSpan { name: name.into(), took, ..LoanSpan::default() };
        let spans = &mut self.record.spans;
        if spans.is_empty() {
            spans.push(new_span(LoanRecord::LATENCY, self.latency));
            spans.push(new_span(LoanRecord::WAITING, self.waiting));
        }

        // The last entry is reserved for the unnamed time, to which any further names are charged.
        let has_room = spans.len() < LoanRecord::MOST_SPANS - 1;
        let name = match self.span_name.as_deref() {
            Some(name) if has_room || spans.iter().any(|span| span.name == name) => name,
            _ => LoanRecord::UNNAMED,
        };
        let index = spans.iter().position(|span| span.name == name).unwrap_or_else(|| {
            spans.push(new_span(name, 0));
            spans.len() - 1
        });
        &mut spans[index]
    }
}

impl Drop for LoanTimer {
    fn drop(&mut self) {
        if !self.is_measured {
            return;
        }
        self.switch_to(None);
        let spans = std::mem::take(&mut self.record.spans);
        // A loan can outlive its run, and there is then no recorder to send to.
        let _ = self.recorder.send(LoanRecord { spans, ..self.record });
    }
}

/// Returns a user's span name as it is recorded: cut to the longest that a recording holds, and with
/// spaces for control characters.
fn stored_name(name: &str) -> String {
    name.char_indices()
        .take_while(|(at, character)| at + character.len_utf8() <= LoanRecord::LONGEST_NAME)
        .map(|(_, character)| if character.is_control() { ' ' } else { character })
        .collect()
}

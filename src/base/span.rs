//! Splits a thread's time into named spans.
//!
//! The frame thread calls [`begin`] when it takes a frame, wraps each call of interest in
//! [`timed`], and collects the spans with [`end`]. The trace is thread-local, so that every call can
//! be timed without being handed one, even a call from a `Drop`. Nothing here allocates or locks,
//! and the only thing that it asks of the system is the time.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::base::time::{self, MICROSECOND, Nanos};

/// The most stages that a frame can have: `unpack` and its branches.
pub(crate) const MAX_STAGES: usize = 8;
/// The index of the `unpack` stage, which all other stages wait for.
pub(crate) const UNPACK: usize = 0;
/// The most spans that a frame can have. Each stage may need four (a wait, a launch, a user's call
/// and a synchronize), and eight more are for spans that belong to no stage.
pub(crate) const MAX_SPANS: usize = 4 * MAX_STAGES + 8;

/// The bits of a packed [`SpanKey`] that hold its stage. The activity is in the eight above them.
const STAGE_BITS: u32 = 4;
const KEY_BITS: u32 = STAGE_BITS + u8::BITS;

/// What a thread is doing, as an index into the run's table of activity names. Recordings store
/// these numbers, so the constants below must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Activity(pub(crate) u8);

impl Activity {
    /// The library's own code, between timed calls.
    pub(crate) const OWN_CODE: Self = Self(0);
    /// The frame was complete, but the thread was still busy with an earlier one.
    pub(crate) const PREVIOUS_FRAME: Self = Self(1);
    /// The frame was due, but the source had not delivered it.
    pub(crate) const SOURCE: Self = Self(2);
    /// The frame had been delivered, but the thread had yet to wake up and take it.
    pub(crate) const WAKING: Self = Self(3);
    /// The thread waited for the stages to finish.
    pub(crate) const WAITING: Self = Self(4);
    /// A stage that the CPU backend runs on this thread.
    pub(crate) const COMPUTING: Self = Self(5);
    /// No slot was free for the frame's results.
    pub(crate) const NO_SLOT: Self = Self(6);
    /// A kernel's run. No thread times this activity: when a wait was long because a kernel ran
    /// long, the diagnosis blames this in place of the wait.
    pub(crate) const KERNEL: Self = Self(7);

    /// The names of the constants above. In a run's table, the names of driver calls follow these.
    pub(crate) const NAMES: [&str; 8] = [
        "between calls",
        "previous frame",
        "waiting for the source",
        "waking up",
        "waiting for results",
        "cpu",
        "waiting for a free slot",
        "kernel",
    ];
}

/// An activity, and the stage that it serves: `cuLaunchKernel(corners)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SpanKey {
    pub(crate) activity: Activity,
    pub(crate) stage: Option<u8>,
}

impl SpanKey {
    pub(crate) fn of_stage(activity: Activity, stage: usize) -> Self {
        Self { activity, stage: Some(stage as u8) }
    }

    /// Returns the span's name, given the run's tables of activity and stage names.
    pub(crate) fn name(self, activities: &[impl AsRef<str>], stages: &[impl AsRef<str>]) -> String {
        let activity = activities.get(usize::from(self.activity.0)).map_or("?", AsRef::as_ref);
        match self.stage.and_then(|stage| stages.get(usize::from(stage))) {
            Some(stage) => format!("{activity}({})", stage.as_ref()),
            None => activity.into(),
        }
    }

    /// Packs the key into `KEY_BITS` bits. The stage is stored plus one, so that zero means none.
    fn pack(self) -> u64 {
        let stage = self.stage.map_or(0, |stage| u64::from(stage) + 1);
        u64::from(self.activity.0) << STAGE_BITS | stage
    }

    /// Reads a key from the lowest `KEY_BITS` bits of `word`.
    fn unpack(word: u64) -> Self {
        let activity = Activity((word >> STAGE_BITS) as u8);
        let stage = (word % (1 << STAGE_BITS)) as u8;
        Self { activity, stage: stage.checked_sub(1) }
    }
}

impl From<Activity> for SpanKey {
    fn from(activity: Activity) -> Self {
        Self { activity, stage: None }
    }
}

/// The time that one frame spent in one activity. If the activity occurred several times, `start`
/// is that of the first, and `took` is their sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) key: SpanKey,
    pub(crate) start: Nanos,
    pub(crate) took: Nanos,
}

/// One frame's spans, in a list of fixed capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spans {
    spans: [Span; MAX_SPANS],
    count: usize,
}

impl Default for Spans {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Spans {
    const EMPTY: Self = {
        let key = SpanKey { activity: Activity::OWN_CODE, stage: None };
        Self { spans: [Span { key, start: 0, took: 0 }; MAX_SPANS], count: 0 }
    };

    /// Adds the time from `start` to `end` to the span with this key, which is created if need be.
    /// If the list is full, the time goes to the last span, so that the spans still add up to the
    /// frame's latency.
    pub(crate) fn add(&mut self, key: SpanKey, start: Nanos, end: Nanos) {
        let took = end.saturating_sub(start);
        match self.as_slice().iter().position(|span| span.key == key) {
            Some(index) => self.spans[index].took += took,
            None if self.count == MAX_SPANS => self.spans[MAX_SPANS - 1].took += took,
            None => {
                self.spans[self.count] = Span { key, start, took };
                self.count += 1;
            }
        }
    }

    pub(crate) fn as_slice(&self) -> &[Span] {
        &self.spans[..self.count]
    }
}

/// The call that a thread is in, shared with the watchdog. One atomic word holds both the span's key
/// and its start in microseconds, so a reader never sees half of a change. Zero means no call.
#[derive(Debug, Default)]
pub(crate) struct CurrentCall(AtomicU64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallInProgress {
    pub(crate) key: SpanKey,
    pub(crate) since: Nanos,
}

impl CurrentCall {
    /// Publishes the call that the thread has entered, or `None` once it has left it.
    pub(crate) fn post(&self, call: Option<CallInProgress>) {
        let word = match call {
            Some(call) => (call.since / MICROSECOND) << KEY_BITS | call.key.pack(),
            None => 0,
        };
        self.0.store(word, Relaxed);
    }

    pub(crate) fn read(&self) -> Option<CallInProgress> {
        let word = self.0.load(Relaxed);
        if word == 0 {
            return None;
        }
        Some(CallInProgress { key: SpanKey::unpack(word), since: (word >> KEY_BITS) * MICROSECOND })
    }
}

/// One thread's spans so far.
struct Trace {
    spans: Spans,
    current: Option<CallInProgress>,
    /// The spans account for all time up to this moment.
    covered_until: Nanos,
    /// Where the current call is published, if this thread has a watchdog.
    shared: Option<Arc<CurrentCall>>,
}

impl Trace {
    /// Charges the time since the last switch to the current call, and makes `next` current.
    /// Returns the call that was current before.
    fn switch_to(&mut self, next: Option<CallInProgress>, now: Nanos) -> Option<CallInProgress> {
        let key = self.current.map_or(Activity::OWN_CODE.into(), |call| call.key);
        self.spans.add(key, self.covered_until, now);
        self.covered_until = now;
        if let Some(shared) = &self.shared {
            shared.post(next);
        }
        std::mem::replace(&mut self.current, next)
    }
}

thread_local!(static TRACE: RefCell<Trace> = const {
    RefCell::new(Trace { spans: Spans::EMPTY, current: None, covered_until: 0, shared: None })
});

// The overhead benchmark switches tracing off, to measure what it costs.
#[cfg(feature = "bench")]
thread_local!(pub(crate) static IS_ON: std::cell::Cell<bool> = const { std::cell::Cell::new(true) });

/// Makes this thread publish each of its timed calls in `shared`.
pub(crate) fn post_calls_on(shared: Arc<CurrentCall>) {
    TRACE.with_borrow_mut(|trace| trace.shared = Some(shared));
}

/// Runs `call` and charges its time to the span `key`. Time spent in a nested `timed` call is
/// charged to the inner span only. Does not block or allocate.
pub(crate) fn timed<T>(key: impl Into<SpanKey>, call: impl FnOnce() -> T) -> T {
    #[cfg(feature = "bench")]
    if !IS_ON.get() {
        return call();
    }
    // `try_with`, because the destructor of a user's thread-local may free GPU memory, which is a
    // timed call, after the trace has been destroyed.
    let switch_to = |next, now| TRACE.try_with(|trace| trace.borrow_mut().switch_to(next, now));
    let since = time::now();
    let outer = switch_to(Some(CallInProgress { key: key.into(), since }), since);
    let result = call();
    let _ = switch_to(outer.unwrap_or(None), time::now());
    result
}

/// Discards this thread's spans, and starts a new trace at `moment`.
pub(crate) fn begin(moment: Nanos) {
    #[cfg(feature = "bench")]
    if !IS_ON.get() {
        return;
    }
    TRACE.with_borrow_mut(|trace| {
        trace.spans.count = 0;
        trace.covered_until = moment;
    });
}

/// Adds to `spans` this thread's spans, which cover all the time from [`begin`] to `moment`.
pub(crate) fn end(moment: Nanos, spans: &mut Spans) {
    TRACE.with_borrow_mut(|trace| {
        trace.switch_to(None, moment);
        for span in trace.spans.as_slice() {
            spans.add(span.key, span.start, span.start + span.took);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    const HOUR: Nanos = 3600 * SECOND;

    #[test]
    fn spans_add_up_and_a_nested_span_is_not_counted_twice() {
        let inner = SpanKey::of_stage(Activity(20), 3);
        let current_call = Arc::new(CurrentCall::default());
        post_calls_on(current_call.clone());
        let start = time::now();
        begin(start);
        timed(Activity::WAITING, || {
            let outer = current_call.read();
            for _ in 0..2 {
                time::skip_ahead(HOUR);
                timed(inner, || {
                    assert_eq!(current_call.read().unwrap().key, inner);
                    time::skip_ahead(3 * HOUR);
                });
                assert_eq!(current_call.read(), outer, "the wait keeps its own start");
            }
        });
        assert_eq!(current_call.read(), None);
        let stop = time::now();
        let mut spans = Spans::default();
        end(stop, &mut spans);

        let hours: Vec<_> = spans.as_slice().iter().map(|s| (s.key, s.took / HOUR)).collect();
        assert_eq!(
            hours,
            [(Activity::OWN_CODE.into(), 0), (Activity::WAITING.into(), 2), (inner, 6)]
        );
        assert_eq!(spans.as_slice().iter().map(|span| span.took).sum::<Nanos>(), stop - start);
    }

    #[test]
    fn a_full_list_loses_names_but_no_time() {
        let mut spans = Spans::default();
        for index in 0..100 {
            spans.add(Activity(index).into(), 0, 7);
        }
        assert_eq!(spans.as_slice().iter().map(|span| span.took).sum::<Nanos>(), 700);
    }
}

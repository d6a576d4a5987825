//! Timed calls. Each thread keeps its own trace, so that no call can escape it, not even one made
//! from a `Drop`. Nothing here allocates, locks, or reads more than the clock.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::base::time::{self, MICROSECOND, Nanos};

/// `unpack` and its branches.
pub(crate) const MAX_STAGES: usize = 8;
/// The stage that the others wait for.
pub(crate) const UNPACK: usize = 0;
/// A wait, a launch, a user's call and a synchronize for each stage, and the spans that belong to none.
pub(crate) const MAX_SPANS: usize = 4 * MAX_STAGES + 8;

/// What a thread is doing: an index into a table of names. Recordings fix the numbers below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Activity(pub(crate) u8);

impl Activity {
    /// Our code between the calls.
    pub(crate) const OWN_CODE: Self = Self(0);
    /// The frame was complete, but the thread was still busy with an earlier one.
    pub(crate) const PREVIOUS_FRAME: Self = Self(1);
    /// The frame was due, but the source had not delivered it.
    pub(crate) const SOURCE: Self = Self(2);
    pub(crate) const WAKING: Self = Self(3);
    pub(crate) const WAITING: Self = Self(4);
    /// A stage that the CPU backend runs on this thread.
    pub(crate) const COMPUTING: Self = Self(5);
    pub(crate) const NO_SLOT: Self = Self(6);
    /// Never timed: it takes the blame from the wait for a kernel that ran long.
    pub(crate) const KERNEL: Self = Self(7);

    /// The names of the above. Those of the driver's calls follow them in a run's table.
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

    pub(crate) fn name(self, activities: &[impl AsRef<str>], stages: &[impl AsRef<str>]) -> String {
        let activity = activities.get(usize::from(self.activity.0)).map_or("?", AsRef::as_ref);
        match self.stage.and_then(|stage| stages.get(usize::from(stage))) {
            Some(stage) => format!("{activity}({})", stage.as_ref()),
            None => activity.into(),
        }
    }

    /// Twelve bits.
    fn index(self) -> usize {
        usize::from(self.activity.0) << 4 | self.stage.map_or(0, |stage| usize::from(stage) + 1)
    }

    fn from_index(index: usize) -> Self {
        Self { activity: Activity((index >> 4) as u8), stage: (index as u8 & 15).checked_sub(1) }
    }
}

impl From<Activity> for SpanKey {
    fn from(activity: Activity) -> Self {
        Self { activity, stage: None }
    }
}

/// All of a frame's time in one activity, from its first start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) key: SpanKey,
    pub(crate) start: Nanos,
    pub(crate) took: Nanos,
}

/// One frame's spans.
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

    /// A repeated key adds to its first span. Should the list fill, the last span takes the time,
    /// so that the spans still tile the frame.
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

/// Where a thread posts the call that it is in, for a watchdog to read. One word holds the span
/// and its start, so a reader never sees half of a change.
#[derive(Debug, Default)]
pub(crate) struct CurrentCall(AtomicU64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallInProgress {
    pub(crate) key: SpanKey,
    pub(crate) since: Nanos,
}

impl CurrentCall {
    pub(crate) fn post(&self, call: Option<CallInProgress>) {
        let word =
            |call: CallInProgress| (call.since / MICROSECOND) << 12 | call.key.index() as u64;
        self.0.store(call.map_or(0, word), Relaxed);
    }

    pub(crate) fn read(&self) -> Option<CallInProgress> {
        let word = self.0.load(Relaxed);
        (word != 0).then(|| CallInProgress {
            key: SpanKey::from_index(word as usize & 0xfff),
            since: (word >> 12) * MICROSECOND,
        })
    }
}

struct Trace {
    spans: Spans,
    current: Option<CallInProgress>,
    /// The spans account for all time up to here.
    covered_until: Nanos,
    board: Option<Arc<CurrentCall>>,
}

impl Trace {
    /// Charges the time since the last switch to what was going on, and returns that.
    fn switch_to(&mut self, next: Option<CallInProgress>, now: Nanos) -> Option<CallInProgress> {
        let key = self.current.map_or(Activity::OWN_CODE.into(), |call| call.key);
        self.spans.add(key, self.covered_until, now);
        self.covered_until = now;
        if let Some(board) = &self.board {
            board.post(next);
        }
        std::mem::replace(&mut self.current, next)
    }
}

thread_local!(static TRACE: RefCell<Trace> = const {
    RefCell::new(Trace { spans: Spans::EMPTY, current: None, covered_until: 0, board: None })
});

#[cfg(feature = "bench")]
thread_local!(pub(crate) static IS_ON: std::cell::Cell<bool> = const { std::cell::Cell::new(true) });

/// From now on this thread's calls show on `board`.
pub(crate) fn post_calls_on(board: Arc<CurrentCall>) {
    TRACE.with_borrow_mut(|trace| trace.board = Some(board));
}

/// Runs `call` as a span. A span inside it takes its time away from this one.
pub(crate) fn timed<T>(key: impl Into<SpanKey>, call: impl FnOnce() -> T) -> T {
    #[cfg(feature = "bench")]
    if !IS_ON.get() {
        return call();
    }
    // A user's thread-local may free GPU memory after the trace is gone.
    let switch_to = |next, now| TRACE.try_with(|trace| trace.borrow_mut().switch_to(next, now));
    let since = time::now();
    let outer = switch_to(Some(CallInProgress { key: key.into(), since }), since);
    let result = call();
    let _ = switch_to(outer.unwrap_or(None), time::now());
    result
}

/// Starts this thread's trace afresh at `moment`.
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

/// Appends the spans that tile the time from `begin` to `moment`.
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
    fn spans_tile_the_time_and_an_inner_one_takes_from_the_outer() {
        let inner = SpanKey::of_stage(Activity(20), 3);
        let board = Arc::new(CurrentCall::default());
        post_calls_on(board.clone());
        let start = time::now();
        begin(start);
        timed(Activity::WAITING, || {
            let outer = board.read();
            for _ in 0..2 {
                time::skip_ahead(HOUR);
                timed(inner, || {
                    assert_eq!(board.read().unwrap().key, inner);
                    time::skip_ahead(3 * HOUR);
                });
                assert_eq!(board.read(), outer, "the wait keeps its own start");
            }
        });
        assert_eq!(board.read(), None);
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
        (0..100).for_each(|index| spans.add(Activity(index).into(), 0, 7));
        assert_eq!(spans.as_slice().iter().map(|span| span.took).sum::<Nanos>(), 700);
    }
}

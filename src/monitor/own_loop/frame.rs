//! One frame of a monitored loop, as the user's threads hold it.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::ledger::{Clock, Ledger, lock};
use super::record::End;
use crate::base::error::Result;
use crate::base::time::{self, Nanos};
use crate::monitor::spans::Reading;
use crate::sys::sched;

/// One frame of a [`Monitor`](crate::Monitor)'s loop. It can be passed to another thread.
///
/// Dropping it finishes the frame or, during a panic, fails it.
#[must_use = "the frame ends when this is dropped"]
pub struct MonitoredFrame {
    number: u64,
    clock: Arc<Mutex<Clock>>,
    ledger: Arc<Mutex<Ledger>>,
    fate: Fate,
}

/// What becomes of the frame when it is dropped.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Finished,
    Failed,
    Discarded,
}

impl MonitoredFrame {
    pub(super) fn begin(ledger: &Arc<Mutex<Ledger>>, captured_at: Option<Nanos>) -> Self {
        let mut locked = lock(ledger);
        // The time is read under the lock, so that the frames' numbers and times have one order.
        let now = time::now();
        let (number, clock) =
            locked.begin(captured_at.unwrap_or(now), now, Reading::of_this_thread(now));
        Self { number, clock, ledger: ledger.clone(), fate: Fate::Finished }
    }

    /// The frame's number, from 0. The frames of a gap have numbers too.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Counts the frame's latency from this time on `CLOCK_MONOTONIC`, which may be before or after
    /// the frame began. Use it if the time is known only once the camera has been read.
    ///
    /// # Errors
    /// If the time lies in the future, or more than a minute in the past.
    pub fn set_captured_at(&self, captured_at: Duration) -> Result<()> {
        lock(&self.clock).captured_at = time::checked_frame_time(captured_at)?;
        Ok(())
    }

    /// Runs `work` as a named span. If the frame ends late, the report can blame that span.
    pub fn time<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let outer = lock(&self.clock).spans.switch_to(Some(name));
        let result = work();
        lock(&self.clock).spans.resume(outer);
        result
    }

    /// Charges the frame's time to the span `name` from now on. `None` ends the named span.
    pub fn span(&self, name: Option<&str>) {
        lock(&self.clock).spans.switch_to(name);
    }

    /// Ends the frame, and holds its time against the deadline.
    pub fn finish(self) {}

    /// Ends the frame as `failed`, which is a miss.
    pub fn fail(mut self) {
        self.fate = Fate::Failed;
    }

    /// Takes the frame back, as if it had never begun. Use it when the camera had no frame to give.
    ///
    /// The report numbers any frames that have begun since then one lower.
    pub fn discard(mut self) {
        self.fate = Fate::Discarded;
    }

    /// Has the report warn that this frame counts from its beginning, because its stamp is unusable.
    #[doc(hidden)]
    pub fn note_unusable_stamp(&self) {
        lock(&self.ledger).has_unusable_stamps = true;
    }

    /// Ends a frame that a signal has cut short. It counts only if it was late already.
    #[doc(hidden)]
    pub fn interrupt(self) {
        let deadline = lock(&self.ledger).deadline;
        let is_in_time = time::now() <= lock(&self.clock).captured_at + deadline;
        if is_in_time {
            self.discard();
        }
    }
}

impl Drop for MonitoredFrame {
    fn drop(&mut self) {
        if self.fate == Fate::Discarded {
            lock(&self.ledger).discard(&self.clock);
            return;
        }
        let mut clock = lock(&self.clock);
        let end = End {
            captured_at: clock.captured_at,
            spans: clock.spans.finish(),
            has_failed: self.fate == Fate::Failed || std::thread::panicking(),
            cpu: sched::current_cpu(),
        };
        // The recorder locks the ledger first, and then a clock.
        drop(clock);
        let now = time::now();
        lock(&self.ledger).end(&self.clock, end, now, Reading::of_this_thread(now));
    }
}

impl fmt::Debug for MonitoredFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MonitoredFrame").field("number", &self.number).finish_non_exhaustive()
    }
}

//! A monitored loop as the recorder sees it. The recorder is also this loop's watchdog.

use std::sync::{Arc, Mutex};

use super::ledger::{Ledger, lock};
use super::record::{MAX_NAMES, SpanUsages};
use crate::base::span::CallInProgress;
use crate::base::time::{self, MILLISECOND, Micros, Nanos, SECOND};
use crate::monitor::{MonitoredSource, SourceEnd, SourceState};
use crate::timing::{Interval, Observed, SourceCounts, Warning};

const LATEST_FIRST_WARNING: Nanos = 500 * MILLISECOND;
/// A shorter time between the last frame and the stop is the program's shutdown, and no gap.
const SHORTEST_LAST_GAP: Nanos = SECOND;

pub(super) struct LoopSource {
    ledger: Arc<Mutex<Ledger>>,
    state: Arc<SourceState>,
    usages: rtrb::Consumer<SpanUsages>,
    hang_limit: Nanos,
    ticked_at: Nanos,
    /// When the whole process last went on after a stop. Earlier time is no part of a hang.
    resumed_at: Nanos,
}

impl LoopSource {
    pub(super) fn new(
        ledger: Arc<Mutex<Ledger>>,
        state: Arc<SourceState>,
        usages: rtrb::Consumer<SpanUsages>,
        hang_limit: Nanos,
    ) -> Self {
        Self { ledger, state, usages, hang_limit, ticked_at: time::now(), resumed_at: 0 }
    }

    /// Looks at the oldest frame that is under way, and returns a message if one is due.
    fn watch_oldest_frame(&self, now: Nanos) -> Option<String> {
        let watched = &self.state.watched;
        watched.current_call.post(None);
        let mut ledger = lock(&self.ledger);
        let warn_after = (self.hang_limit / 4).min(LATEST_FIRST_WARNING).max(ledger.deadline);
        let frame = ledger.oldest()?;
        let age = now.saturating_sub(frame.beginning.at.max(self.resumed_at));
        if age < warn_after {
            return None;
        }
        let number = frame.beginning.number;
        // The warning is repeated each time that the frame's age has doubled.
        let is_warning_due = age >= 2 * frame.logged_at_age;
        if is_warning_due {
            frame.logged_at_age = age;
        }
        let clock = lock(&frame.clock).spans.clone();
        let (name, since) = clock.under_way();

        // With these two, the recording names the span even if the process is killed.
        let key = ledger.activities.named(name).into();
        watched.counters.begin(number);
        watched.current_call.post(Some(CallInProgress { key, since }));

        let place = if name.is_empty() { "outside any span".into() } else { format!("in {name}") };
        let took = Micros::of(now.saturating_sub(since));
        let message = format!("frame {number} has been stuck {place} for {took}");
        if age >= self.hang_limit {
            ledger.give_up_oldest(now);
            return Some(
                message + ", and counts as failed. If it is only slow, raise --hang-limit",
            );
        }
        is_warning_due.then_some(message)
    }
}

/// Returns the time since a frame was due and none began, if that is long enough to be a gap.
fn last_gap(ledger: &Ledger) -> Option<Interval> {
    let pace = ledger.pace?;
    let gap = Interval { start: pace.due_at?, end: ledger.closed_at.unwrap_or_else(time::now) };
    (gap.length() >= SHORTEST_LAST_GAP && pace.missing_at(gap.end) > 0).then_some(gap)
}

impl MonitoredSource for LoopSource {
    fn stop(&self) {}

    fn is_past_last_frame(&self) -> bool {
        false
    }

    fn observe(&mut self) -> (Observed, Vec<Warning>) {
        let mut ledger = lock(&self.ledger);
        // A frame that is stuck has messages of its own.
        let gap = last_gap(&ledger).filter(|_| ledger.oldest().is_none());
        let mut warnings = Vec::new();
        if ledger.activities.is_overfull {
            let warning = format!(
                "the loop has more than {MAX_NAMES} span names, and the further ones count as \
                 outside any span: keep numbers out of the names"
            );
            warnings.push(("names", warning));
        }
        if ledger.has_unusable_stamps {
            let warning = "some frames had a stamp that could not be true, so the time before they \
                           began is not measured";
            warnings.push(("stamps", warning.into()));
        }
        (Observed { gap, ..Observed::default() }, warnings)
    }

    fn tick(&mut self) -> Vec<String> {
        let now = time::now();
        // If the recorder itself is this late, the whole process stood still, as under SIGSTOP.
        if now - self.ticked_at > self.hang_limit / 2 + 100 * MILLISECOND {
            self.resumed_at = now;
        }
        self.ticked_at = now;
        Vec::from_iter(self.watch_oldest_frame(now))
    }

    fn new_activities(&self, known: usize) -> Option<Vec<String>> {
        let names = &lock(&self.ledger).activities.names;
        (names.len() > known).then(|| names.clone())
    }

    fn next_span_usage(&mut self) -> Option<SpanUsages> {
        self.usages.pop().ok()
    }

    fn untaken_results(&self) -> u64 {
        0
    }

    fn has_draining_loans(&self) -> bool {
        false
    }

    fn close(&mut self) -> SourceEnd {
        let ledger = lock(&self.ledger);
        let last_gap = last_gap(&ledger).zip(ledger.pace);
        let missing = last_gap.map_or(0, |(gap, pace)| pace.missing_at(gap.end));
        let counts = SourceCounts { total: ledger.next_number + missing, ..Default::default() };
        SourceEnd { counts, warnings: Vec::new(), error: None }
    }

    fn finish(&mut self, _frames_processed: u64) -> Vec<String> {
        Vec::new()
    }
}

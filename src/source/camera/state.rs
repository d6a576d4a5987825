//! A camera's counts and state, which its threads share.
// The lock is between the keeper and whoever closes the run. The frame thread never takes it.
#![allow(clippy::disallowed_types)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use crate::base::error::Error;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::source::SourceControl;
use crate::source::cadence::GapRule;
use crate::source::rate::Shortfall;
use crate::sys::event_count::EventCount;
use crate::timing::{Interval, Observed, SourceCounts};

/// Longer than for other sources, as a webcam in dim light goes down to 4 fps: that is a slow rate.
const SHORTEST_GAP: Nanos = 250 * MILLISECOND;

/// What the frame thread, the keeper and whoever ends the run share.
#[derive(Default)]
pub(super) struct CameraState {
    pub(super) name: String,
    pub(super) period: Nanos,
    pub(super) is_triggered: bool,
    pub(super) longest_silence: Nanos,
    pub(super) limit: u64,
    pub(super) is_out: AtomicBool,
    /// When the first frame of an outage was due.
    pub(super) silent_since: AtomicU64,
    /// The period by which gaps are found. Zero while there is none.
    pub(super) known_period: AtomicU64,
    pub(super) inferred: AtomicU64,
    pub(super) rejected_stamps: AtomicU64,
    pub(super) shortfall: Shortfall,
    pub(super) reconnector: EventCount,
    pub(super) frame_thread: EventCount,
    /// The census's total, lost and corrupt, and when the last frame came.
    pub(super) counts: [AtomicU64; 4],
    pub(super) outages: AtomicU64,
    pub(super) stopped: AtomicBool,
    /// Zero until then.
    pub(super) stopped_at: AtomicU64,
    pub(super) error: Mutex<Option<Error>>,
}

impl CameraState {
    /// The total first, and it is read last, so that it always covers the other two.
    pub(super) fn publish(
        &self,
        SourceCounts { total, lost, corrupt }: SourceCounts,
        last_at: Nanos,
    ) {
        self.counts
            .iter()
            .zip([total, lost, corrupt, last_at])
            .for_each(|(word, value)| word.store(value, SeqCst));
    }

    /// Sets the error that the run is to end with, or takes it back.
    pub(super) fn set_error(&self, error: Option<Error>) {
        *self.error.lock().unwrap_or_else(PoisonError::into_inner) = error;
    }

    /// No frame is due after a stop.
    fn now_or_stop(&self) -> Nanos {
        Some(self.stopped_at.load(SeqCst)).filter(|&at| at > 0).unwrap_or_else(time::now)
    }

    pub(super) fn frames_missing_since(&self, last_at: Nanos) -> u64 {
        if self.is_triggered || last_at == 0 {
            0
        } else {
            time::now().saturating_sub(last_at) / self.period
        }
    }

    pub(super) fn gap_rule(&self) -> Option<GapRule> {
        let period = self.known_period.load(SeqCst);
        (period > 0).then_some(GapRule { period, shortest: SHORTEST_GAP })
    }

    /// The gap that is under way, or that the run ended in, and the frames of it that have no count.
    fn lasting_gap(&self) -> Option<(Interval, u64)> {
        let last_at = Some(self.counts[3].load(SeqCst)).filter(|&at| at > 0)?;
        let total = self.counts[0].load(SeqCst);
        let room = self.limit - total;
        let now = self.now_or_stop();
        if self.is_out.load(SeqCst) && !self.is_triggered {
            let gap = Interval { start: self.silent_since.load(SeqCst), end: now };
            return Some((gap, self.frames_missing_since(last_at).min(room)));
        }
        let rule = self.gap_rule().filter(|_| room > 0)?;
        let gap = match self.is_stopped() {
            true => rule.last_gap(total, last_at, now, false)?,
            false => rule.gap_after(total, last_at, now)?,
        };
        Some((gap, rule.frames_in(gap.length()).min(room)))
    }
}

impl SourceControl for CameraState {
    fn stop(&self) {
        let _ = self.stopped_at.compare_exchange(0, time::now(), SeqCst, SeqCst);
        self.stopped.store(true, SeqCst);
        self.reconnector.notify();
        self.frame_thread.notify();
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    fn close(&self) -> (SourceCounts, Vec<String>, Option<Error>) {
        self.stop();
        let [corrupt, lost, total] = [2, 1, 0].map(|index| self.counts[index].load(SeqCst));
        let missing = self.lasting_gap().map_or(0, |(_, frames)| frames);
        let outages = self.outages.load(SeqCst);
        let inferred = self.inferred.load(SeqCst) + missing;
        let name = &self.name;
        let warnings = [
            (outages > 0).then(|| {
                format!("outages of {name}: {outages}. Check its cable and power, and `sudo dmesg`")
            }),
            (inferred > 0).then(|| {
                format!("{inferred} of the lost frames are inferred from the time that passed")
            }),
        ];
        let error = self.error.lock().unwrap_or_else(PoisonError::into_inner).clone();
        (
            SourceCounts { total: total + missing, lost: lost + missing, corrupt },
            warnings.into_iter().flatten().collect(),
            error,
        )
    }

    fn observed(&self) -> Observed {
        Observed {
            rejected_stamps: self.rejected_stamps.load(SeqCst),
            slow_rate: self.shortfall.slow_rate(),
            gap: self.lasting_gap().map(|(gap, _)| gap),
            ..Observed::default()
        }
    }
}

//! The part of a source's cadence that other threads read. They need it to see a gap that is still
//! going on, because the thread that takes the frames is blocked for as long as that lasts.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::period::Rate;
use super::rate_meter::Shortfall;
use super::rule::{GapRule, MAX_SHUTDOWN};
use crate::base::time::{Nanos, SECOND};
use crate::timing::{Interval, Observed, SHORTEST_GAP};

/// A silence that is no gap is reported only if it lasts this long.
const MIN_REPORTED_SILENCE: Nanos = SECOND;

/// The state of a `Cadence` that any thread can read.
#[derive(Default)]
pub(crate) struct SharedCadence {
    /// The frames that have come.
    pub(super) delivered: AtomicU64,
    /// The moment from which a silence counts.
    last_active_at: AtomicU64,
    /// Zero while no rate is known, so that no frame is due.
    pub(super) period: AtomicU64,
    /// The frames of the last gap that the source has not made up for.
    pub(super) backlog: AtomicU64,
    /// The longest interval while no rate was known.
    pub(super) early_silence: AtomicU64,
    /// The longest interval that was excused as a start-up.
    pub(super) start_up_pause: AtomicU64,
    is_rate_unstated: bool,
    /// When the source ended by itself. Zero until then.
    ended_at: AtomicU64,
    /// When the source was stopped. Zero until then.
    stopped_at: AtomicU64,
    pub(super) shortfall: Shortfall,
}

struct Ending {
    at: Nanos,
    /// The source ended by itself, and was not stopped.
    is_own: bool,
}

impl SharedCadence {
    pub(super) fn new(rate: Rate) -> Self {
        let remedy = "Its producer is too slow; if that is its rate, give it as --fps";
        Self {
            shortfall: Shortfall::new(remedy.into()),
            is_rate_unstated: rate == Rate::Unstated,
            ..Self::default()
        }
    }

    /// Makes a silence count from `at`, which may be well after the last frame was complete.
    pub(crate) fn mark_active(&self, at: Nanos) {
        self.last_active_at.fetch_max(at, SeqCst);
    }

    /// Notes that the source has ended by itself. Only the first call counts.
    pub(crate) fn mark_ended(&self, at: Nanos) {
        let _ = self.ended_at.compare_exchange(0, at, SeqCst, SeqCst);
    }

    /// Notes that the source was stopped. Only the first call counts.
    pub(crate) fn mark_stopped(&self, at: Nanos) {
        let _ = self.stopped_at.compare_exchange(0, at, SeqCst, SeqCst);
    }

    /// Returns the rule for gaps, once a rate is known.
    pub(super) fn rule(&self) -> Option<GapRule> {
        let period = self.period.load(SeqCst);
        (period > 0).then_some(GapRule { period, shortest: SHORTEST_GAP })
    }

    /// Returns the earlier of the source's own end and its stop, if either has happened.
    fn ending(&self) -> Option<Ending> {
        let stopped_at = self.stopped_at.load(SeqCst);
        let ended_at = self.ended_at.load(SeqCst);
        if ended_at > 0 && (stopped_at == 0 || ended_at <= stopped_at) {
            Some(Ending { at: ended_at, is_own: true })
        } else if stopped_at > 0 {
            Some(Ending { at: stopped_at, is_own: false })
        } else {
            None
        }
    }

    /// Returns the gap that is going on, or the one that the source ended in.
    pub(super) fn open_gap(&self, now: Nanos) -> Option<Interval> {
        let rule = self.rule()?;
        let delivered = self.delivered.load(SeqCst);
        let last_at = self.last_active_at.load(SeqCst);
        match self.ending() {
            Some(ending) => rule.last_gap(delivered, last_at, ending.at, ending.is_own),
            None => rule.gap_after(delivered, last_at, now),
        }
    }

    /// Returns the longest silence from before a rate was known, unless the rate has since shown it
    /// to be no gap.
    fn reported_early_silence(&self) -> Option<Nanos> {
        let early = self.early_silence.load(SeqCst);
        if self.rule().is_some() {
            return (early > 0).then_some(early);
        }
        let last_at = self.last_active_at.load(SeqCst);
        if last_at == 0 {
            return None;
        }
        let final_silence = self.ending().map_or(0, |ending| ending.at.saturating_sub(last_at));
        let longest = early.max(final_silence);
        (self.is_rate_unstated && longest >= MIN_REPORTED_SILENCE).then_some(longest)
    }

    /// Returns the frames that have been due, and that no `GapEffect` has counted yet.
    pub(crate) fn owed(&self, now: Nanos) -> u64 {
        let Some(rule) = self.rule() else { return 0 };
        let in_gap = self.open_gap(now).map_or(0, |gap| rule.frames_in(gap.length()));
        self.backlog.load(SeqCst) + in_gap
    }

    /// Returns whether so many `frames` are owed, in a gap that is too long to be a shutdown.
    pub(crate) fn has_missed(&self, frames: u64, now: Nanos) -> bool {
        let is_long_gap = self.open_gap(now).is_some_and(|gap| gap.length() >= MAX_SHUTDOWN);
        is_long_gap && self.owed(now) >= frames
    }

    /// Returns the gaps, pauses and slow rates that the log and the report should mention.
    pub(crate) fn observed(&self, now: Nanos) -> Observed {
        let start_up_pause = self.start_up_pause.load(SeqCst);
        Observed {
            gap: self.open_gap(now),
            early_silence: self.reported_early_silence(),
            start_up_pause: (start_up_pause >= MIN_REPORTED_SILENCE).then_some(start_up_pause),
            slow_rate: self.shortfall.slow_rate(),
            ..Observed::default()
        }
    }
}

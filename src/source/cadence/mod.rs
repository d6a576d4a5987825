//! Finds the gaps of a source that sets its own pace, and counts the frames that were due in them.
//! No clock is read here: all times are given.

mod period;
pub(super) mod rate_meter;
mod rule;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub(crate) use period::{PeriodFinder, Rate};
use rate_meter::{RateMeter, Shortfall};
pub(crate) use rule::{GapRule, left_unnumbered};
use rule::{LONGEST_SHUTDOWN, start_up_pause};

use crate::base::time::{Nanos, SECOND};
use crate::timing::{Interval, Observed, SHORTEST_GAP};

/// A rush is over after more slow intervals than this in a row. A key frame or a wait for a CPU
/// makes one.
const HICCUPS: u32 = 2;
/// A shorter silence is not worth a mention, if it is no gap.
const SHORTEST_MENTIONED: Nanos = SECOND;

/// What a frame's time says of it, and of the frames before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Timing {
    /// The frames of an earlier gap, now that the source has not made up for them.
    pub(crate) lost: u64,
    /// The gap that this frame ends.
    pub(crate) gap: Option<Interval>,
    /// It was due in a gap, and the source is catching up.
    pub(crate) is_overdue: bool,
}

impl Timing {
    /// For a run that has `room` for only so many more frames before this one. If the run's end
    /// falls in a gap, its last frame was due there.
    pub(crate) fn within(self, room: u64) -> Self {
        let ends_in_gap = self.lost > room || self.lost == room && self.gap.is_some();
        Self { lost: self.lost.min(room), is_overdue: self.is_overdue || ends_in_gap, ..self }
    }
}

/// For a pipe or a fed source, on the thread that takes its frames. It allocates nothing.
///
/// After a gap, a writer either goes on at its rate or sends the frames that it owes in a rush. So
/// those count as lost only once the rate is back, and none is counted twice.
pub(crate) struct Cadence {
    finder: PeriodFinder,
    meter: Option<RateMeter>,
    /// With the lost ones.
    frames: u64,
    last_at: Nanos,
    /// How many more slow intervals the rush that is under way can take.
    hiccups_left: u32,
    shared: Arc<SharedCadence>,
}

/// What other threads see of it.
#[derive(Default)]
pub(crate) struct SharedCadence {
    delivered: AtomicU64,
    heard_at: AtomicU64,
    /// Zero while no frame is due.
    period: AtomicU64,
    /// The frames of its last gap that it has not made up for.
    arrears: AtomicU64,
    /// The longest interval while no rate was known.
    early_silence: AtomicU64,
    /// The longest interval that was excused as a start-up.
    start_up_pause: AtomicU64,
    is_rate_unstated: bool,
    /// When it ended by itself, and when it was stopped. Each is zero until then.
    ended_at: AtomicU64,
    stopped_at: AtomicU64,
    shortfall: Shortfall,
}

impl Cadence {
    pub(crate) fn new(rate: Rate) -> Self {
        let remedy = "Its producer is too slow; if that is its rate, give it as --fps";
        let shortfall = Shortfall::new(remedy.into());
        Self {
            finder: PeriodFinder::new(rate),
            meter: if let Rate::Stated(period) = rate {
                Some(RateMeter::new(period))
            } else {
                None
            },
            frames: 0,
            last_at: 0,
            hiccups_left: 0,
            shared: Arc::new(SharedCadence {
                shortfall,
                is_rate_unstated: rate == Rate::Unstated,
                ..SharedCadence::default()
            }),
        }
    }

    pub(crate) fn shared(&self) -> Arc<SharedCadence> {
        self.shared.clone()
    }

    /// Takes a frame that was complete `at`. The source's own numbering skipped `known_lost` before it.
    pub(crate) fn observe(&mut self, at: Nanos, known_lost: u64) -> Timing {
        let delivered = self.shared.delivered.fetch_add(1, SeqCst);
        let last_at = self.last_at;
        self.last_at = last_at.max(at);
        self.shared.hear(at);
        let mut timing = Timing::default();
        if delivered > 0 {
            let interval = at.saturating_sub(last_at);
            let rule = self.shared.rule();
            if let Some(rule) = rule {
                let gap = rule.gap_after(delivered, last_at, at);
                timing = self.settle(rule, interval, gap, known_lost);
            }
            if timing.gap.is_none() && known_lost == 0 {
                self.note_silence(rule, delivered, interval);
            }
            // A rush says nothing of the rate.
            if !timing.is_overdue {
                self.finder.observe(interval / (known_lost + 1));
            }
        }
        timing.lost += self.publish_period();
        self.frames += known_lost + timing.lost + 1;
        if let Some(meter) = &mut self.meter {
            self.shared.shortfall.add(meter.observe(self.frames, at, 0));
        }
        timing
    }

    /// Keeps an interval that is no gap only since it began a start-up, or since no rate is known.
    fn note_silence(&self, rule: Option<GapRule>, delivered: u64, interval: Nanos) {
        let is_start_up = interval < start_up_pause(delivered);
        let longest = match rule {
            Some(rule) if rule.gap(0, interval).is_none() => return,
            None if !is_start_up => &self.shared.early_silence,
            _ => &self.shared.start_up_pause,
        };
        longest.fetch_max(interval, SeqCst);
    }

    /// When a rate has just been learned, it returns the frames lost in the longest silence before.
    fn publish_period(&self) -> u64 {
        let period = self.finder.period().unwrap_or(0);
        let was_known = self.shared.period.swap(period, SeqCst) > 0;
        let Some(rule) = self.shared.rule().filter(|_| !was_known) else { return 0 };
        match rule.gap(0, self.shared.early_silence.load(SeqCst)) {
            Some(gap) => rule.frames_in(gap.length()),
            None => {
                self.shared.early_silence.store(0, SeqCst);
                0
            }
        }
    }

    fn settle(
        &mut self,
        rule: GapRule,
        interval: Nanos,
        gap: Option<Interval>,
        known_lost: u64,
    ) -> Timing {
        let owed = self.shared.arrears.load(SeqCst);
        let is_rushing = interval < rule.period / 4 * 3 && known_lost == 0;
        let is_hiccup = self.hiccups_left > 0 && gap.is_none() && known_lost == 0;
        if owed > 0 && (is_rushing || is_hiccup) {
            self.hiccups_left = if is_rushing { HICCUPS } else { self.hiccups_left - 1 };
            self.shared.arrears.store(owed - 1, SeqCst);
            return Timing { is_overdue: true, ..Timing::default() };
        }
        self.hiccups_left = 0;
        let due = gap.map_or(0, |gap| rule.frames_in(gap.length()));
        self.shared.arrears.store(left_unnumbered(due, known_lost), SeqCst);
        Timing { lost: owed, gap, is_overdue: false }
    }
}

impl SharedCadence {
    /// A silence counts from this moment, which may be well after the last frame was complete.
    pub(crate) fn hear(&self, at: Nanos) {
        self.heard_at.fetch_max(at, SeqCst);
    }

    /// The source has ended by itself.
    pub(crate) fn end(&self, at: Nanos) {
        let _ = self.ended_at.compare_exchange(0, at, SeqCst, SeqCst);
    }

    pub(crate) fn stop(&self, at: Nanos) {
        let _ = self.stopped_at.compare_exchange(0, at, SeqCst, SeqCst);
    }

    fn rule(&self) -> Option<GapRule> {
        let period = self.period.load(SeqCst);
        (period > 0).then_some(GapRule { period, shortest: SHORTEST_GAP })
    }

    /// When it ended or was stopped, and whether it ended by itself.
    fn ending(&self) -> Option<(Nanos, bool)> {
        let moments = [(self.stopped_at.load(SeqCst), false), (self.ended_at.load(SeqCst), true)];
        moments
            .into_iter()
            .filter(|&(at, _)| at > 0)
            .min_by_key(|&(at, has_ended)| (at, !has_ended))
    }

    /// The one that is under way, or that the source ended in.
    fn gap(&self, now: Nanos) -> Option<Interval> {
        let rule = self.rule()?;
        let delivered = self.delivered.load(SeqCst);
        let last_at = self.heard_at.load(SeqCst);
        match self.ending() {
            Some((at, has_ended)) => rule.last_gap(delivered, last_at, at, has_ended),
            None => rule.gap_after(delivered, last_at, now),
        }
    }

    /// The longest from before a rate was known, unless that has shown it to be ordinary.
    fn early_silence(&self) -> Option<Nanos> {
        let early = self.early_silence.load(SeqCst);
        if self.rule().is_some() {
            return Some(early).filter(|&early| early > 0);
        }
        let last_at = Some(self.heard_at.load(SeqCst)).filter(|&at| at > 0)?;
        let longest = early.max(self.ending().map_or(0, |(at, _)| at.saturating_sub(last_at)));
        (self.is_rate_unstated && longest >= SHORTEST_MENTIONED).then_some(longest)
    }

    /// The frames that have been due, and that no `Timing` has counted.
    pub(crate) fn owed(&self, now: Nanos) -> u64 {
        let Some(rule) = self.rule() else { return 0 };
        let in_gap = self.gap(now).map_or(0, |gap| rule.frames_in(gap.length()));
        self.arrears.load(SeqCst) + in_gap
    }

    /// Whether so many `frames` have been due in a gap that lasts, and that is no shutdown.
    pub(crate) fn has_missed(&self, frames: u64, now: Nanos) -> bool {
        self.gap(now).is_some_and(|gap| gap.length() >= LONGEST_SHUTDOWN)
            && self.owed(now) >= frames
    }

    pub(crate) fn observed(&self, now: Nanos) -> Observed {
        Observed {
            gap: self.gap(now),
            early_silence: self.early_silence(),
            start_up_pause: Some(self.start_up_pause.load(SeqCst))
                .filter(|&it| it >= SHORTEST_MENTIONED),
            slow_rate: self.shortfall.slow_rate(),
            ..Observed::default()
        }
    }
}

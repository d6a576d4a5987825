//! Finds the gaps of a source that sets its own pace, and counts the frames that were due in them.
//! No clock is read here: all times are given.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::rate::{RateMeter, Shortfall};
use crate::ledger::{Interval, Observed, SHORTEST_GAP};
use crate::time::{MILLISECOND, Nanos, SECOND};

/// A frame that is overdue by fewer periods is ordinary unevenness.
const GAP_PERIODS: u64 = 3;
/// A producer may pause after each of its first frames, as GStreamer does after its preroll.
const START_UP_FRAMES: u64 = 2;
const LONGEST_START_UP: Nanos = 5 * SECOND;
/// A producer may take this long to exit after its last frame.
const LONGEST_SHUTDOWN: Nanos = SECOND;
/// A rate that nobody stated is known after so many even intervals, if they last this long.
const EVEN_INTERVALS: u64 = 8;
const EVEN_TIME: Nanos = 500 * MILLISECOND;

/// What is known of a source's rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rate {
    /// Its period.
    Stated(Nanos),
    /// It is learned from the frames.
    Unstated,
    /// A triggered or unpaced source has no frame that is due.
    None,
}

/// Says how long a silence must be to be a gap.
#[derive(Clone, Copy)]
pub(super) struct GapRule {
    pub(super) period: Nanos,
    pub(super) shortest: Nanos,
}

impl GapRule {
    /// From when the next frame was due until `now`, if that is a gap.
    pub(super) fn gap(self, last_at: Nanos, now: Nanos) -> Option<Interval> {
        let gap = Interval { start: last_at + self.period, end: now };
        (gap.length() >= self.shortest.max(GAP_PERIODS * self.period)).then_some(gap)
    }

    /// The same for a gap that a frame has ended. So many `frames` came before it.
    pub(super) fn gap_before_frame(
        self,
        frames: u64,
        last_at: Nanos,
        at: Nanos,
    ) -> Option<Interval> {
        let is_start_up =
            |gap: &Interval| frames <= START_UP_FRAMES && gap.length() < LONGEST_START_UP;
        self.gap(last_at, at).filter(|gap| !is_start_up(gap))
    }

    /// The same for a silence that lasts. One that could be a start-up or a shutdown must be longer.
    pub(super) fn lasting_gap(
        self,
        frames: u64,
        last_at: Nanos,
        now: Nanos,
        has_ended: bool,
    ) -> Option<Interval> {
        let has_excuse = has_ended || frames <= START_UP_FRAMES;
        self.gap(last_at, now).filter(|gap| !has_excuse || gap.length() >= LONGEST_SHUTDOWN)
    }

    pub(super) fn frames_in(self, time: Nanos) -> u64 {
        (time + self.period / 2) / self.period
    }
}

/// Of the frames that were `due` in a gap, those beyond the ones that the source `numbered` as lost.
/// A numbering that covers most of the gap is exact, and the rest is the error of the rate.
pub(super) fn left_unnumbered(due: u64, numbered: u64) -> u64 {
    if 4 * numbered < 3 * due { due - numbered } else { 0 }
}

/// A source's period: the stated one, or that of its last run of even intervals.
pub(super) struct PeriodFinder {
    rate: Rate,
    learned: Option<Nanos>,
    intervals: u64,
    took: Nanos,
}

impl PeriodFinder {
    pub(super) fn new(rate: Rate) -> Self {
        Self { rate, learned: None, intervals: 0, took: 0 }
    }

    pub(super) fn period(&self) -> Option<Nanos> {
        match self.rate {
            Rate::Stated(period) => Some(period),
            Rate::Unstated => self.learned,
            Rate::None => None,
        }
    }

    pub(super) fn observe(&mut self, interval: Nanos) {
        let mean = self.took.checked_div(self.intervals).unwrap_or(interval);
        if !(mean / 4..=2 * mean).contains(&interval) {
            self.intervals = 0;
            self.took = 0;
        }
        self.intervals += 1;
        self.took += interval;
        if self.intervals >= EVEN_INTERVALS && self.took >= EVEN_TIME {
            self.learned = Some(self.took / self.intervals);
        }
    }
}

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
            shared: Arc::new(SharedCadence { shortfall, ..SharedCadence::default() }),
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
            if let Some(period) = self.finder.period() {
                let rule = GapRule { period, shortest: SHORTEST_GAP };
                let gap = rule.gap_before_frame(delivered, last_at, at);
                timing = self.settle(rule, at.saturating_sub(last_at), gap, known_lost);
            }
            // A rush says nothing of the rate.
            if !timing.is_overdue {
                self.finder.observe(at.saturating_sub(last_at) / (known_lost + 1));
            }
        }
        self.shared.period.store(self.finder.period().unwrap_or(0), SeqCst);
        self.frames += known_lost + timing.lost + 1;
        if let Some(meter) = &mut self.meter {
            self.shared.shortfall.add(meter.observe(self.frames, at, 0));
        }
        timing
    }

    fn settle(
        &self,
        rule: GapRule,
        interval: Nanos,
        gap: Option<Interval>,
        known_lost: u64,
    ) -> Timing {
        let owed = self.shared.arrears.load(SeqCst);
        let is_rushing = interval < rule.period / 4 * 3 && known_lost == 0;
        if owed > 0 && is_rushing {
            self.shared.arrears.store(owed - 1, SeqCst);
            return Timing { is_overdue: true, ..Timing::default() };
        }
        let due = gap.map_or(0, |gap| rule.frames_in(gap.length()));
        self.shared.arrears.store(left_unnumbered(due, known_lost), SeqCst);
        Timing { lost: owed, gap, is_overdue: false }
    }
}

impl SharedCadence {
    /// A frame came, perhaps well after it was complete.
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

    /// The one that is under way, or that the source ended in.
    fn gap(&self, now: Nanos) -> Option<Interval> {
        let moment = |word: &AtomicU64| Some(word.load(SeqCst)).filter(|&at| at > 0);
        let until = moment(&self.stopped_at).unwrap_or(now);
        let ended_at = moment(&self.ended_at).filter(|&at| at <= until);
        let delivered = self.delivered.load(SeqCst);
        let last_at = self.heard_at.load(SeqCst);
        self.rule()?.lasting_gap(delivered, last_at, ended_at.unwrap_or(until), ended_at.is_some())
    }

    /// The frames that have been due, and that no `Timing` has counted.
    pub(crate) fn owed(&self, now: Nanos) -> u64 {
        let Some(rule) = self.rule() else { return 0 };
        let in_gap = self.gap(now).map_or(0, |gap| rule.frames_in(gap.length()));
        self.arrears.load(SeqCst) + in_gap
    }

    pub(crate) fn observed(&self, now: Nanos) -> Observed {
        Observed {
            gap: self.gap(now),
            slow_rate: self.shortfall.slow_rate(),
            ..Observed::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATED: Rate = Rate::Stated(40 * MILLISECOND);

    /// The frames lost, those overdue, and the gaps. The run is stopped `last_ms` after its last frame.
    fn count(rate: Rate, intervals_ms: &[&[u64]], last_ms: u64) -> [u64; 3] {
        let mut cadence = Cadence::new(rate);
        let mut at = SECOND;
        let mut timings = vec![cadence.observe(at, 0)];
        for interval in intervals_ms.concat() {
            at += interval * MILLISECOND;
            timings.push(cadence.observe(at, 0));
        }
        let stopped_at = at + last_ms * MILLISECOND;
        let sum = |of: fn(&Timing) -> u64| timings.iter().map(of).sum::<u64>();
        [
            sum(|it| it.lost) + cadence.shared.owed(stopped_at),
            sum(|it| it.is_overdue.into()),
            sum(|it| it.gap.is_some().into()) + u64::from(cadence.shared.gap(stopped_at).is_some()),
        ]
    }

    #[test]
    fn each_frame_that_was_due_in_a_gap_is_lost_or_overdue_and_never_both() {
        assert_eq!(count(STATED, &[&[40; 9], &[2040], &[40; 9]], 0), [50, 0, 1]);
        assert_eq!(count(STATED, &[&[40; 9], &[2040], &[0; 50], &[40; 9]], 0), [0, 50, 1]);
        assert_eq!(count(STATED, &[&[40; 9], &[2040], &[0; 20], &[40; 9]], 0), [30, 20, 1]);
        assert_eq!(count(STATED, &[&[40; 9], &[2040, 440]], 0), [60, 0, 2]);
        assert_eq!(count(STATED, &[&[40; 9]], 2040), [50, 0, 1]);
        assert_eq!(count(STATED, &[], 2040), [50, 0, 1]);
    }

    #[test]
    fn unevenness_a_start_up_and_a_trigger_are_no_gap() {
        assert_eq!(count(STATED, &[&[0, 0, 120].repeat(30)], 100), [0; 3]);
        assert_eq!(count(STATED, &[&[3000, 900], &[40; 9]], 0), [0; 3]);
        assert_eq!(count(Rate::None, &[&[40; 99], &[9000]], 9000), [0; 3]);
        assert_eq!(count(STATED, &[&[9040], &[40; 9]], 0), [225, 0, 1], "too long for a start-up");
    }

    #[test]
    fn an_unstated_rate_is_learned_from_even_frames_only() {
        assert_eq!(count(Rate::Unstated, &[&[500; 20]], 600), [0; 3]);
        assert_eq!(count(Rate::Unstated, &[&[10; 60], &[1010], &[10; 9]], 0), [100, 0, 1]);
        assert_eq!(count(Rate::Unstated, &[&[30, 900, 200, 4000].repeat(9)], 9000), [0; 3]);
    }

    #[test]
    fn a_producer_has_a_second_to_exit() {
        for (exit_ms, lost) in [(900, 0), (2040, 50)] {
            let mut cadence = Cadence::new(STATED);
            (1..=25).for_each(|number| _ = cadence.observe(number * 40 * MILLISECOND, 0));
            cadence.shared.end(SECOND + exit_ms * MILLISECOND);
            cadence.shared.stop(99 * SECOND);
            assert_eq!(cadence.shared.owed(100 * SECOND), lost);
        }
    }

    #[test]
    fn frames_that_the_sources_own_numbering_shows_as_lost_are_not_owed_again() {
        for (known_lost, owed) in [(48, 0), (1, 49)] {
            let mut cadence = Cadence::new(STATED);
            (1..=25).for_each(|number| _ = cadence.observe(number * 40 * MILLISECOND, 0));
            assert!(cadence.observe(3040 * MILLISECOND, known_lost).gap.is_some());
            assert_eq!(cadence.observe(3080 * MILLISECOND, 0).lost, owed);
        }
    }
}

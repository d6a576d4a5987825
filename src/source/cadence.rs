//! Finds the gaps of a source that sets its own pace, and counts the frames that were due in them.
//! No clock is read here: all times are given.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::rate::{RateMeter, Shortfall};
use crate::ledger::{Interval, Observed, SHORTEST_GAP};
use crate::time::{MILLISECOND, Nanos, SECOND};

/// A frame that is overdue by fewer periods is ordinary unevenness.
const GAP_PERIODS: u64 = 3;
/// A producer may pause so long after its first frame, as GStreamer does after its preroll, and
/// after its second.
const START_UP_PAUSES: [Nanos; 2] = [5 * SECOND, SECOND];
/// A producer may take this long to exit after its last frame.
const LONGEST_SHUTDOWN: Nanos = SECOND;
/// A rate that nobody stated is known after so many even intervals, if they last this long.
const EVEN_INTERVALS: u64 = 8;
const EVEN_TIME: Nanos = 500 * MILLISECOND;
/// A rush is over after more slow intervals than this in a row. A key frame or a wait for a CPU
/// makes one.
const HICCUPS: u32 = 2;
/// A shorter silence is not worth a mention, if it is no gap.
const SHORTEST_MENTIONED: Nanos = SECOND;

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

    /// The same, but for a start-up's pauses. So many `frames` came before it.
    pub(super) fn gap_after(self, frames: u64, last_at: Nanos, now: Nanos) -> Option<Interval> {
        self.gap(last_at, now).filter(|gap| gap.length() >= start_up_pause(frames))
    }

    /// The same for a silence that a run has ended in. No start-up follows that, but a source that
    /// `has_ended` by itself may have been shutting down.
    pub(super) fn last_gap(
        self,
        frames: u64,
        last_at: Nanos,
        now: Nanos,
        has_ended: bool,
    ) -> Option<Interval> {
        let has_excuse = has_ended || start_up_pause(frames) > 0;
        self.gap(last_at, now).filter(|gap| !has_excuse || gap.length() >= LONGEST_SHUTDOWN)
    }

    pub(super) fn frames_in(self, time: Nanos) -> u64 {
        (time + self.period / 2) / self.period
    }
}

fn start_up_pause(frames: u64) -> Nanos {
    START_UP_PAUSES.get(frames.saturating_sub(1) as usize).copied().unwrap_or(0)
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
    longest: Nanos,
}

impl PeriodFinder {
    pub(super) fn new(rate: Rate) -> Self {
        Self { rate, learned: None, intervals: 0, took: 0, longest: 0 }
    }

    pub(super) fn period(&self) -> Option<Nanos> {
        match self.rate {
            Rate::Stated(period) => Some(period),
            Rate::Unstated => self.learned,
            Rate::None => None,
        }
    }

    pub(super) fn observe(&mut self, interval: Nanos) {
        self.intervals += 1;
        self.took += interval;
        self.longest = self.longest.max(interval);
        let mean = self.took / self.intervals;
        if self.longest > SHORTEST_GAP.max(2 * mean) {
            *self = Self { intervals: 1, took: interval, longest: interval, ..*self };
        } else if self.intervals >= EVEN_INTERVALS && self.took >= EVEN_TIME {
            *self = Self { learned: Some(mean), ..Self::new(self.rate) };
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
        let interval = at.saturating_sub(last_at);
        let rule = self.shared.rule();
        let mut timing = Timing::default();
        match rule {
            Some(rule) => {
                timing =
                    self.settle(rule, interval, rule.gap_after(delivered, last_at, at), known_lost)
            }
            None if delivered > 0 && known_lost == 0 && interval >= start_up_pause(delivered) => {
                self.shared.early_silence.fetch_max(interval, SeqCst);
            }
            None => {}
        }
        let is_excused =
            delivered > 0 && timing.gap.is_none() && interval < start_up_pause(delivered);
        if is_excused && rule.is_none_or(|rule| rule.gap(last_at, at).is_some()) {
            self.shared.start_up_pause.fetch_max(interval, SeqCst);
        }
        // A rush says nothing of the rate.
        if delivered > 0 && !timing.is_overdue {
            self.finder.observe(interval / (known_lost + 1));
        }
        self.shared.period.store(self.finder.period().unwrap_or(0), SeqCst);
        if rule.is_none()
            && let Some(learned) = self.shared.rule()
        {
            let early_gap = learned.gap(0, self.shared.early_silence.load(SeqCst));
            timing.lost = early_gap.map_or(0, |gap| learned.frames_in(gap.length()));
            if early_gap.is_none() {
                self.shared.early_silence.store(0, SeqCst);
            }
        }
        self.frames += known_lost + timing.lost + 1;
        if let Some(meter) = &mut self.meter {
            self.shared.shortfall.add(meter.observe(self.frames, at, 0));
        }
        timing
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
        cadence.shared.stop(stopped_at);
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
        assert_eq!(count(STATED, &[&[40; 9], &[2040], &[0; 20], &[40; 9]], 0), [28, 22, 1]);
        let hiccup: [&[u64]; 6] = [&[40; 9], &[2040], &[0; 20], &[45], &[0; 30], &[40; 9]];
        assert_eq!(count(STATED, &hiccup, 0), [0, 50, 1]);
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
        assert_eq!(count(Rate::Unstated, &[&[75, 5].repeat(20), &[2040], &[40]], 0), [50, 0, 1]);
        assert_eq!(count(Rate::Unstated, &[&[40; 5], &[2040], &[40; 30]], 0), [50, 0, 0]);
        assert_eq!(count(Rate::Unstated, &[&[30, 900, 200, 4000].repeat(9)], 9000), [0; 3]);
    }

    #[test]
    fn a_silence_that_no_rate_can_judge_is_still_told() {
        for (rate, told) in [(Rate::Unstated, Some(3 * SECOND)), (Rate::None, None)] {
            let mut cadence = Cadence::new(rate);
            for at_ms in [1000, 1040, 1080, 4080, 4120] {
                cadence.observe(at_ms * MILLISECOND, 0);
            }
            assert_eq!(cadence.shared.observed(5 * SECOND).early_silence, told);
        }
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

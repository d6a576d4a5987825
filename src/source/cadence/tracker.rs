//! Follows the frames of a pipe or a fed source, and decides what each gap cost.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::period::{PeriodFinder, Rate};
use super::rate_meter::RateMeter;
use super::rule::{GapRule, allowed_start_up_pause, left_unnumbered};
use super::shared::SharedCadence;
use crate::base::time::Nanos;
use crate::timing::Interval;

/// A burst goes on through so many slow intervals in a row. A key frame, or a wait for a CPU, can
/// cause one.
const SLOW_INTERVALS_IN_BURST: u32 = 2;

/// What a source's gaps mean for one frame, and for the frames before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct GapEffect {
    /// The frames of an earlier gap that count as lost, because no burst has made up for them.
    pub(crate) lost: u64,
    /// The gap that this frame ends.
    pub(crate) gap: Option<Interval>,
    /// This frame was due in a gap, and the source is catching up.
    pub(crate) is_overdue: bool,
}

impl GapEffect {
    /// Limits the loss for a run that has `room` for only so many more frames before this one. If
    /// the run's end falls in a gap, its last frame was due there, and so is overdue.
    pub(crate) fn limited_to(self, room: u64) -> Self {
        let ends_in_gap = self.lost > room || (self.lost == room && self.gap.is_some());
        Self { lost: self.lost.min(room), is_overdue: self.is_overdue || ends_in_gap, ..self }
    }
}

/// Finds gaps, on the thread that takes the source's frames. It allocates nothing for a frame.
///
/// After a gap, a writer either goes on at its rate or sends the frames that it owes in a burst. The
/// owed frames therefore count as lost only once the rate is back, and none is counted twice.
pub(crate) struct Cadence {
    finder: PeriodFinder,
    /// `None` unless the rate was stated.
    meter: Option<RateMeter>,
    /// The frames so far, including the lost ones.
    frames: u64,
    last_at: Nanos,
    /// How many more slow intervals the burst that is under way can take. Zero outside a burst.
    slow_intervals_left: u32,
    shared: Arc<SharedCadence>,
}

impl Cadence {
    pub(crate) fn new(rate: Rate) -> Self {
        let meter = match rate {
            Rate::Stated(period) => Some(RateMeter::new(period)),
            Rate::Unstated | Rate::None => None,
        };
        Self {
            finder: PeriodFinder::new(rate),
            meter,
            frames: 0,
            last_at: 0,
            slow_intervals_left: 0,
            shared: Arc::new(SharedCadence::new(rate)),
        }
    }

    /// Returns the part that other threads can read.
    pub(crate) fn shared(&self) -> Arc<SharedCadence> {
        self.shared.clone()
    }

    /// Notes a frame that was complete `at`. The source's own numbering left out `known_lost` frames
    /// before it.
    pub(crate) fn observe(&mut self, at: Nanos, known_lost: u64) -> GapEffect {
        let delivered = self.shared.delivered.fetch_add(1, SeqCst);
        let last_at = self.last_at;
        self.last_at = last_at.max(at);
        self.shared.mark_active(at);
        let mut effect = GapEffect::default();
        if delivered > 0 {
            let interval = at.saturating_sub(last_at);
            let rule = self.shared.rule();
            if let Some(rule) = rule {
                let gap = rule.gap_after(delivered, last_at, at);
                effect = self.update_backlog(rule, interval, gap, known_lost);
            }
            if effect.gap.is_none() && known_lost == 0 {
                self.note_excused_silence(rule, delivered, interval);
            }
            // The intervals of a burst say nothing of the rate.
            if !effect.is_overdue {
                self.finder.observe(interval / (known_lost + 1));
            }
        }
        effect.lost += self.publish_period();
        self.frames += known_lost + effect.lost + 1;
        if let Some(meter) = &mut self.meter {
            self.shared.shortfall.add(meter.observe(self.frames, at, 0));
        }
        effect
    }

    /// Updates the frames that the source owes. A frame of a burst pays off one of them. Any other
    /// frame turns them into lost frames, and a new `gap` starts a new debt.
    fn update_backlog(
        &mut self,
        rule: GapRule,
        interval: Nanos,
        gap: Option<Interval>,
        known_lost: u64,
    ) -> GapEffect {
        let owed = self.shared.backlog.load(SeqCst);
        let is_fast = interval < rule.period / 4 * 3;
        let is_tolerated = self.slow_intervals_left > 0 && gap.is_none();
        if owed > 0 && known_lost == 0 && (is_fast || is_tolerated) {
            self.slow_intervals_left =
                if is_fast { SLOW_INTERVALS_IN_BURST } else { self.slow_intervals_left - 1 };
            self.shared.backlog.store(owed - 1, SeqCst);
            return GapEffect { is_overdue: true, ..GapEffect::default() };
        }
        self.slow_intervals_left = 0;
        let due = gap.map_or(0, |gap| rule.frames_in(gap.length()));
        self.shared.backlog.store(left_unnumbered(due, known_lost), SeqCst);
        GapEffect { lost: owed, gap, is_overdue: false }
    }

    /// Remembers an interval that is no gap only because it fell in the start-up, or because no
    /// rate is known yet.
    fn note_excused_silence(&self, rule: Option<GapRule>, delivered: u64, interval: Nanos) {
        let is_start_up = interval < allowed_start_up_pause(delivered);
        let longest = match rule {
            Some(rule) if rule.gap(0, interval).is_none() => return,
            None if !is_start_up => &self.shared.early_silence,
            _ => &self.shared.start_up_pause,
        };
        longest.fetch_max(interval, SeqCst);
    }

    /// Shares the period with other threads. If it has just become known, this judges the longest
    /// earlier silence, and returns the frames lost in that. Otherwise it returns zero.
    fn publish_period(&self) -> u64 {
        let period = self.finder.period().unwrap_or(0);
        let was_known = self.shared.period.swap(period, SeqCst) > 0;
        if was_known {
            return 0;
        }
        let Some(rule) = self.shared.rule() else { return 0 };
        match rule.gap(0, self.shared.early_silence.load(SeqCst)) {
            Some(gap) => rule.frames_in(gap.length()),
            None => {
                self.shared.early_silence.store(0, SeqCst);
                0
            }
        }
    }
}

//! Turns a driver's stamp into the moment at which its frame was complete.
//!
//! That moment is the stamp plus its [`Lead`]. Not every stamp can be trusted, however. A frame
//! whose stamp cannot be true is timed by its arrival instead.

use std::path::Path;

use super::arrival::ArrivalTracker;
use super::clock::{Clock, MAX_PLAUSIBLE_AGE};
use super::lead::{Lead, WINDOW_FRAMES};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::source::camera::stream::FirstFrame;
use crate::source::camera::tegra::Chip;
use crate::timing::Timestamp;

/// How far a stamp may be off through rounding, and because a clock's offset is read only once.
const TOLERANCE: i64 = 2 * MILLISECOND as i64;
/// While frames may be timed by their arrival, no poll is longer, so that a late wake-up shows.
const SHORT_POLL_TIMEOUT: Nanos = 2 * MILLISECOND;
/// After this many rejected stamps in a row, each later than the last, one more shows that the
/// driver's clock has stepped.
const REJECTIONS_BEFORE_STEP: u32 = 3;

/// The point in a frame's capture that a driver's stamps mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StampPoint {
    EndOfFrame,
    StartOfFrame {
        /// The time from the start of a frame to its end, if the user gave it.
        readout: Option<Nanos>,
    },
    /// Nano's low-latency mode stamps a buffer as it arms it, when the frame two before has ended.
    /// After a drop or a trigger's pause that is any time earlier, so the stamp says nothing about
    /// the buffer's frame.
    Arming,
}

impl StampPoint {
    /// Decides by the `chip` for Tegra's driver, whose flags wrongly say "end of frame", and by the
    /// flags of the `first` frame for other drivers.
    pub(crate) fn of(first: &FirstFrame, chip: Option<Chip>, readout: Option<Nanos>) -> Self {
        // Nano's low-latency mode also advances the sequence every millisecond. That gives it away
        // in a container that hides the chip.
        let has_racing_sequence = first.frame.sequence > first.frames_before + 4;
        match chip {
            Some(Chip::Nano) => Self::Arming,
            Some(Chip::Unknown) if has_racing_sequence => Self::Arming,
            Some(_) => Self::StartOfFrame { readout },
            None if first.frame.is_stamped_at_start => Self::StartOfFrame { readout },
            None => Self::EndOfFrame,
        }
    }
}

/// The result of checking one stamp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StampCheck {
    Accepted,
    /// The stamp cannot be true.
    Rejected,
    /// The driver's clock has stepped, and this is the first stamp to be accepted since.
    ClockStepped,
}

/// When a frame was complete.
pub(crate) struct FrameEnd {
    /// On the monotonic clock.
    pub(crate) complete_at: Nanos,
    /// How long before `complete_at` the frame was stamped. Zero if that is not known.
    pub(crate) readout: Nanos,
    pub(crate) check: StampCheck,
}

impl FrameEnd {
    /// Returns the end of a frame whose stamp is not looked at.
    pub(crate) fn without_stamp(complete_at: Nanos) -> Self {
        Self { complete_at, readout: 0, check: StampCheck::Accepted }
    }
}

/// A series of rejected stamps, each later than the one before.
#[derive(Clone, Copy)]
struct Rejections {
    last_stamp: Nanos,
    count: u32,
}

/// Times the frames of one stream. Only `new` and `describe` allocate.
pub(crate) struct Stamper {
    clock: Clock,
    /// False on an unknown clock and after a step, when only differences between stamps count.
    is_offset_known: bool,
    point: StampPoint,
    lead: Lead,
    last_accepted: Option<Nanos>,
    accepted_in_a_row: u32,
    /// `None` unless the last stamp was rejected.
    rejections: Option<Rejections>,
    pub(crate) arrivals: ArrivalTracker,
}

impl Stamper {
    /// Finds the driver's clock from `first_stamp`, whose frame has just been dequeued. `root` is
    /// the folder that holds `/sys`.
    pub(crate) fn new(
        first_stamp: Nanos,
        point: StampPoint,
        period: Nanos,
        is_tegra: bool,
        root: &Path,
    ) -> Self {
        Self::with_clock(Clock::find(first_stamp, is_tegra, root), first_stamp, point, period)
    }

    pub(super) fn with_clock(
        clock: Clock,
        first_stamp: Nanos,
        point: StampPoint,
        period: Nanos,
    ) -> Self {
        let is_offset_known = clock != Clock::Unknown;
        let lead = match point {
            _ if !is_offset_known => Lead::unknown(),
            StampPoint::EndOfFrame => Lead::Known(0),
            StampPoint::StartOfFrame { readout: Some(readout) } => Lead::Known(readout as i64),
            StampPoint::StartOfFrame { readout: None } | StampPoint::Arming => Lead::unknown(),
        };
        Self {
            clock,
            is_offset_known,
            point,
            lead,
            // If no clock fits, the first stamp may itself be the one that is wrong.
            last_accepted: is_offset_known.then_some(first_stamp),
            // The stamps are trusted until one is rejected.
            accepted_in_a_row: WINDOW_FRAMES,
            rejections: None,
            arrivals: ArrivalTracker::new(period),
        }
    }

    /// Describes the stamps for the report.
    pub(crate) fn describe(&self) -> Timestamp {
        let point = match self.point {
            StampPoint::EndOfFrame => Timestamp::END_OF_FRAME,
            StampPoint::StartOfFrame { .. } => Timestamp::START_OF_FRAME,
            StampPoint::Arming => Timestamp::ARMING,
        };
        let estimated = matches!(self.lead, Lead::Estimated(_));
        Timestamp { clock: self.clock.name().into(), point: point.into(), estimated, rejected: 0 }
    }

    /// Returns how long the frame thread may block in one poll. Timing a frame by its arrival needs
    /// short polls, so they stay short until the stamps have been good for a whole window.
    pub(crate) fn max_poll_timeout(&self) -> Nanos {
        let has_good_stamps = self.lead.get().is_some() && self.accepted_in_a_row >= WINDOW_FRAMES;
        if has_good_stamps { Nanos::MAX } else { SHORT_POLL_TIMEOUT }
    }

    /// Returns the end of a frame that has just been dequeued, from a buffer that was `queued_at`.
    pub(crate) fn frame_end(&mut self, stamp: Nanos, queued_at: Nanos) -> FrameEnd {
        self.frame_end_at(stamp, queued_at, self.clock.age_of(stamp), time::now())
    }

    /// Does the work of `frame_end` with the clocks already read. `age` is that of the stamp `now`.
    pub(super) fn frame_end_at(
        &mut self,
        stamp: Nanos,
        queued_at: Nanos,
        age: i64,
        now: Nanos,
    ) -> FrameEnd {
        let arrived_at = self.arrivals.estimate(queued_at, now);
        if self.point == StampPoint::Arming {
            self.arrivals.note_frame(arrived_at, false, now);
            return FrameEnd::without_stamp(arrived_at);
        }

        let since_queued = now.saturating_sub(queued_at);
        let is_possible = self.is_possible(stamp, age, now - arrived_at, since_queued);
        let check = self.accept_or_reject(stamp, is_possible);
        if check == StampCheck::Rejected {
            self.arrivals.note_frame(arrived_at, false, now);
            return FrameEnd { complete_at: arrived_at, readout: 0, check };
        }

        if let Lead::Estimated(estimator) = &mut self.lead {
            estimator.add(age, now);
        }
        let waited = self.wait_in_queue(age, since_queued);
        let complete_at = waited.map_or(arrived_at, |waited| now.saturating_sub(waited));
        self.arrivals.note_frame(complete_at, waited.is_some(), now);
        let readout = if self.is_offset_known {
            (age.max(0) as Nanos).saturating_sub(now - complete_at)
        } else {
            0
        };
        FrameEnd { complete_at, readout, check }
    }

    /// Returns how long a complete frame has waited in the queue, by the `age` of its stamp. Returns
    /// `None` if the lead is not known yet, or if the result is impossible. It can be, because the
    /// stamp was checked before this frame changed the estimate of the lead.
    fn wait_in_queue(&self, age: i64, since_queued: Nanos) -> Option<Nanos> {
        let waited = age.saturating_sub(self.lead.get()?).max(0);
        (waited <= since_queued as i64 + TOLERANCE).then_some(waited as Nanos)
    }

    /// Returns whether a stamp can be true: it is later than the last one, it is not in the future,
    /// and its frame did not end before the buffer was queued.
    fn is_possible(
        &self,
        stamp: Nanos,
        age: i64,
        since_arrival: Nanos,
        since_queued: Nanos,
    ) -> bool {
        let has_advanced = self.last_accepted.is_none_or(|last| is_later(stamp, last));
        let is_in_future = self.is_offset_known && age < -TOLERANCE;
        if !has_advanced || is_in_future {
            return false;
        }
        let Some(lead) = self.lead.get() else { return true };
        // A driver may hand a frame over late. But after a rejected stamp, a stamp that seems to say
        // so is more likely from a clock that has stepped back.
        let max_wait = match self.rejections {
            Some(_) => since_queued.min(since_arrival + self.arrivals.interval() / 2),
            None => since_queued,
        };
        let waited = age.saturating_sub(lead);
        (-MAX_PLAUSIBLE_AGE..=max_wait as i64 + TOLERANCE).contains(&waited)
    }

    /// Accepts a possible stamp. Rejects an impossible one, unless it continues a series that shows
    /// a step of the clock. The lead is then estimated afresh.
    fn accept_or_reject(&mut self, stamp: Nanos, is_possible: bool) -> StampCheck {
        let rejected_before = match self.rejections.take() {
            Some(series) if is_later(stamp, series.last_stamp) => series.count,
            _ => 0,
        };
        if !is_possible && rejected_before < REJECTIONS_BEFORE_STEP {
            self.rejections = Some(Rejections { last_stamp: stamp, count: rejected_before + 1 });
            self.accepted_in_a_row = 0;
            return StampCheck::Rejected;
        }
        self.last_accepted = Some(stamp);
        self.accepted_in_a_row = self.accepted_in_a_row.saturating_add(1);
        if is_possible {
            return StampCheck::Accepted;
        }
        self.is_offset_known = false;
        self.lead = Lead::unknown();
        StampCheck::ClockStepped
    }
}

/// Compares two stamps in a way that allows the driver's clock to wrap.
fn is_later(stamp: Nanos, than: Nanos) -> bool {
    stamp.wrapping_sub(than) as i64 > 0
}

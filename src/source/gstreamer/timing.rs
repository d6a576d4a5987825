//! Decides when each frame counts as complete, and how many were dropped before it. No clock is read
//! here: all times are given.

use super::intervals::Intervals;
use crate::base::time::{MILLISECOND, Nanos, SECOND};
use crate::source::playback::ScheduleStart;

/// A jitter buffer evens out its stamps, so some lie a little in the future. One that lies further
/// ahead than this is not on the pipeline's clock.
const MAX_LEAD: i64 = 250 * MILLISECOND as i64;
/// A frame number that jumps this far has been reset, and shows no loss.
const MAX_NUMBER_JUMP: u64 = 1 << 20;
/// A schedule starts so long after its first frame, which lets the other buffers fill.
const START_DELAY: Nanos = 50 * MILLISECOND;
/// A longer step between a file's stamps is a break in its timeline, and is not waited out.
const MAX_STEP: Nanos = 60 * SECOND;

pub(super) enum Timing {
    Live(LiveTiming),
    Scheduled(Schedule),
    Unpaced,
}

/// What is known of a sample when it has been pulled.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrival {
    pub(super) at: Nanos,
    /// The buffer's stamp, as a running time of the pipeline.
    pub(super) stamp: Option<Nanos>,
    /// The pipeline's running time at `at`.
    pub(super) running_time: Option<Nanos>,
    pub(super) frame_number: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct FrameTimes {
    pub(super) complete_at: Nanos,
    /// How long before `complete_at` the frame was stamped.
    pub(super) readout: Nanos,
    /// The frames that the source made, and that were dropped on their way here.
    pub(super) dropped_before: u64,
    /// Whether that count comes from the stamps, and not from the source's numbers.
    pub(super) is_drop_inferred: bool,
    /// The stamp was missing or impossible, so the frame is timed from its arrival.
    pub(super) is_stamp_rejected: bool,
}

impl Timing {
    pub(super) fn times_of(&mut self, arrival: Arrival) -> FrameTimes {
        match self {
            Self::Live(live) => live.times_of(arrival),
            Self::Scheduled(schedule) => {
                FrameTimes { complete_at: schedule.due_at(arrival), ..FrameTimes::default() }
            }
            Self::Unpaced => FrameTimes::default(),
        }
    }

    /// Notes that the stamps and the numbers start again, after a reconnection or a rewind.
    pub(super) fn restart(&mut self) {
        match self {
            Self::Live(live) => live.previous = None,
            Self::Scheduled(schedule) => schedule.previous_stamp = None,
            Self::Unpaced => {}
        }
    }
}

/// The time from a frame's stamp until the frame is complete.
#[derive(Clone, Copy)]
pub(super) enum Readout {
    Given(Nanos),
    /// The least delay so far. It starts at one period, as no readout takes longer.
    LeastDelay(Nanos),
}

/// Times a live source's frames from their stamps, so that all time spent upstream counts.
pub(super) struct LiveTiming {
    readout: Readout,
    previous: Option<Arrival>,
    intervals: Intervals,
}

impl LiveTiming {
    pub(super) fn new(readout: Readout) -> Self {
        Self { readout, previous: None, intervals: Intervals::default() }
    }

    pub(super) fn is_estimated(&self) -> bool {
        matches!(self.readout, Readout::LeastDelay(_))
    }

    fn times_of(&mut self, arrival: Arrival) -> FrameTimes {
        let previous = self.previous.replace(arrival).unwrap_or_default();
        let mut times = FrameTimes { complete_at: arrival.at, ..FrameTimes::default() };
        if let Some((before, now)) = previous.frame_number.zip(arrival.frame_number) {
            let between = now.saturating_sub(before).saturating_sub(1);
            times.dropped_before = if between < MAX_NUMBER_JUMP { between } else { 0 };
        } else if let Some((before, now)) = previous.stamp.zip(arrival.stamp) {
            times.dropped_before = self.intervals.missing_in(now.saturating_sub(before));
            times.is_drop_inferred = true;
        }

        let age = arrival
            .running_time
            .zip(arrival.stamp)
            .map(|(now, stamp)| now.wrapping_sub(stamp) as i64);
        let is_repeat = arrival.stamp == previous.stamp;
        let Some(age) = age.filter(|&age| age > -MAX_LEAD && !is_repeat) else {
            if times.is_drop_inferred {
                times.dropped_before = 0;
            }
            return FrameTimes { is_stamp_rejected: true, ..times };
        };
        let age = age.max(0) as Nanos;
        times.readout = match &mut self.readout {
            Readout::Given(readout) => age.min(*readout),
            Readout::LeastDelay(least) => {
                *least = age.min(*least);
                *least
            }
        };
        times.complete_at = arrival.at.saturating_sub(age - times.readout);
        times
    }
}

/// Plays a source that is not live as a camera would deliver it: each frame is due as long after the
/// one before as their stamps are apart.
pub(super) struct Schedule {
    period: Nanos,
    /// The user has given a rate, which replaces the stamps.
    is_even: bool,
    previous_stamp: Option<Nanos>,
    last_due_at: Option<Nanos>,
    start: ScheduleStart,
}

impl Schedule {
    pub(super) fn new(period: Nanos, is_even: bool, start: ScheduleStart) -> Self {
        Self { period, is_even, previous_stamp: None, last_due_at: None, start }
    }

    fn due_at(&mut self, arrival: Arrival) -> Nanos {
        let previous_stamp = std::mem::replace(&mut self.previous_stamp, arrival.stamp);
        let step =
            previous_stamp.zip(arrival.stamp).and_then(|(before, now)| now.checked_sub(before));
        let step = step.filter(|step| !self.is_even && (1..=MAX_STEP).contains(step));
        let due_at = match self.last_due_at {
            Some(last_due_at) => last_due_at + step.unwrap_or(self.period),
            None => self.start.settle(arrival.at + START_DELAY),
        };
        *self.last_due_at.insert(due_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Nanos = 1000 * SECOND;

    /// Returns the arrival of a frame with this stamp, at this running time. Both are in ms.
    fn arrival(stamp: u64, now: u64) -> Arrival {
        Arrival {
            at: START + now * MILLISECOND,
            stamp: Some(stamp * MILLISECOND),
            running_time: Some(now * MILLISECOND),
            frame_number: None,
        }
    }

    fn live(readout: Readout) -> Timing {
        Timing::Live(LiveTiming::new(readout))
    }

    fn complete_ms(times: FrameTimes) -> u64 {
        (times.complete_at - START) / MILLISECOND
    }

    #[test]
    fn a_frame_counts_from_its_stamp_unless_that_is_ahead_or_repeats() {
        let mut timing = live(Readout::Given(0));
        let times = [(100, 600), (705, 700), (9000, 800), (9000, 9500)]
            .map(|(stamp, now)| timing.times_of(arrival(stamp, now)));
        assert_eq!(times.map(complete_ms), [100, 700, 800, 9500]);
        assert_eq!(times.map(|times| times.is_stamp_rejected), [false, false, true, true]);
    }

    #[test]
    fn a_readout_is_at_most_a_period_so_a_backlog_still_counts() {
        let mut timing = live(Readout::LeastDelay(33 * MILLISECOND));
        let times = [(0, 500), (600, 620), (700, 790)]
            .map(|(stamp, now)| timing.times_of(arrival(stamp, now)));
        assert_eq!(times.map(complete_ms), [33, 620, 720]);
    }

    #[test]
    fn drops_come_from_the_numbers_or_else_from_even_stamps() {
        let mut timing = live(Readout::Given(0));
        let numbered = [7, 8, 11, 0].map(|number| {
            timing
                .times_of(Arrival { frame_number: Some(number), ..arrival(number, 100) })
                .dropped_before
        });
        assert_eq!(numbered, [0, 0, 2, 0]);

        let mut timing = live(Readout::Given(0));
        // Two frames are dropped, one is only late, and then the rate halves.
        let stamps = [0, 40, 80, 200, 240, 300, 320, 360, 440, 520, 600];
        let inferred = stamps.map(|stamp| timing.times_of(arrival(stamp, stamp)).dropped_before);
        assert_eq!(inferred, [0, 0, 0, 2, 0, 0, 0, 0, 1, 0, 0]);
    }

    #[test]
    fn a_schedule_follows_the_stamps_across_breaks_and_rewinds() {
        let due = |is_even| {
            let mut timing = Timing::Scheduled(Schedule::new(
                10 * MILLISECOND,
                is_even,
                ScheduleStart::default(),
            ));
            let mut due =
                Vec::from([500, 540, 600, 999_999].map(|stamp| timing.times_of(arrival(stamp, 0))));
            timing.restart();
            due.push(timing.times_of(arrival(1_000_500, 0)));
            Vec::from_iter(due.into_iter().map(complete_ms))
        };
        assert_eq!(due(false), [50, 90, 150, 160, 170]);
        assert_eq!(due(true), [50, 60, 70, 80, 90]);
    }
}

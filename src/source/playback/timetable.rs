//! When each frame of a file is due, counted from the first: at an even rate, or as it was saved.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::start::ScheduleStart;
use crate::base::time::Nanos;

/// Offsets are capped at some 73 years, so that adding one to a moment cannot overflow.
const MAX_OFFSET: Nanos = 1 << 61;
/// The search in [`Timetable::due_by`] covers counts of so many bits.
const COUNT_BITS: u32 = 58;

/// A saved frame's number, and its time after the first saved frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SavedTime {
    pub(crate) number: u64,
    pub(crate) offset: Nanos,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timetable {
    fps: f64,
    /// The times of saved frames, by rising number. After the last one the schedule repeats.
    saved: Option<Arc<[SavedTime]>>,
    /// The Unix times at which the first and the last of those frames were captured.
    pub(crate) captured: Option<RangeInclusive<Nanos>>,
    pub(crate) start: ScheduleStart,
}

impl Timetable {
    pub(crate) fn even(fps: f64) -> Self {
        Self { fps, saved: None, captured: None, start: ScheduleStart::default() }
    }

    pub(crate) fn saved(fps: f64, frames: Arc<[SavedTime]>) -> Self {
        Self { saved: Some(frames), ..Self::even(fps) }
    }

    pub(crate) fn period(&self) -> Nanos {
        (1e9 / self.fps) as Nanos
    }

    /// Returns how long after the first frame this frame is due. It allocates nothing, and no error
    /// builds up at fractional rates.
    pub(crate) fn offset_of(&self, number: u64) -> Nanos {
        let Some(saved @ [.., last]) = self.saved.as_deref() else {
            return ((number as f64 * 1e9 / self.fps) as Nanos).min(MAX_OFFSET);
        };
        let frames_per_loop = last.number + 1;
        let loop_start = (number / frames_per_loop).saturating_mul(last.offset + self.period());
        let number = number % frames_per_loop;

        let index = saved.partition_point(|frame| frame.number < number);
        let next = saved[index];
        let mut offset = next.offset;
        if index > 0 {
            // Frames that are missing are spread evenly between the saved frames around them.
            let previous = saved[index - 1];
            let interval = (next.offset - previous.offset) / (next.number - previous.number);
            offset -= interval * (next.number - number);
        }
        loop_start.saturating_add(offset).min(MAX_OFFSET)
    }

    /// Returns how many frames are due at `offset` or before.
    pub(crate) fn due_by(&self, offset: Nanos) -> u64 {
        // A binary search of `offset_of`, so that the two can never disagree by a rounding.
        let mut count = 0;
        for bit in (0..COUNT_BITS).rev() {
            let candidate = count | 1 << bit;
            if self.offset_of(candidate - 1) <= offset {
                count = candidate;
            }
        }
        count
    }

    /// Returns how many frames a run of this length has, which is at least one.
    pub(crate) fn frames_within(&self, length: Nanos) -> u64 {
        self.due_by(length.saturating_sub(self.period() / 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    #[test]
    fn a_fractional_rate_does_not_drift_in_a_year() {
        let timetable = Timetable::even(30000.0 / 1001.0);
        let frame = 30000 * 31_504;
        assert!(timetable.offset_of(frame).abs_diff(1001 * 31_504 * SECOND) < 20);
        for frame in [1, 2, 1001, frame] {
            assert_eq!(timetable.due_by(timetable.offset_of(frame)), frame + 1);
            assert_eq!(timetable.due_by(timetable.offset_of(frame) - 1), frame);
        }
        assert_eq!([0, 10 * SECOND].map(|length| timetable.frames_within(length)), [1, 300]);
    }

    #[test]
    fn saved_frames_keep_their_times_and_missing_ones_fill_the_gaps() {
        let times =
            [(1, 0), (2, 70), (5, 400)].map(|(number, offset)| SavedTime { number, offset });
        let timetable = Timetable::saved(1e7, times.into());
        let offsets = [0, 1, 2, 3, 4, 5, 6, 7, 8].map(|number| timetable.offset_of(number));
        assert_eq!(offsets, [0, 0, 70, 180, 290, 400, 500, 500, 570]);
        assert_eq!([0, 179, 180, 499].map(|offset| timetable.due_by(offset)), [2, 3, 4, 6]);
    }
}

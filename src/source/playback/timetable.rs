//! When each frame of a file is due, counted from the first: at an even rate, or as it was saved.

use std::sync::Arc;

use crate::base::time::Nanos;

/// Some 73 years, so that adding a moment cannot overflow.
const LATEST: Nanos = 1 << 61;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timetable {
    fps: f64,
    /// Rising numbers, with their offsets. After the last one they start again.
    saved: Option<Arc<[(u64, Nanos)]>>,
}

impl Timetable {
    pub(crate) fn even(fps: f64) -> Self {
        Self { fps, saved: None }
    }

    pub(in crate::source) fn saved(fps: f64, frames: Arc<[(u64, Nanos)]>) -> Self {
        Self { fps, saved: Some(frames) }
    }

    pub(crate) fn period(&self) -> Nanos {
        (1e9 / self.fps) as Nanos
    }

    /// It allocates nothing, and no error builds up at fractional rates.
    pub(crate) fn offset_of(&self, number: u64) -> Nanos {
        let Some(saved @ [.., (last, last_at)]) = self.saved.as_deref() else {
            return ((number as f64 * 1e9 / self.fps) as Nanos).min(LATEST);
        };
        let lap = number / (last + 1);
        let number = number % (last + 1);
        let next = saved.partition_point(|&(saved, _)| saved < number);
        let (after, after_at) = saved[next];
        // Frames that are missing are spread over their gap.
        let early = next.checked_sub(1).map_or(0, |previous| {
            let (before, before_at) = saved[previous];
            (after_at - before_at) / (after - before) * (after - number)
        });
        lap.saturating_mul(last_at + self.period()).saturating_add(after_at - early).min(LATEST)
    }

    /// How many frames are due at `offset` or before.
    pub(crate) fn due_by(&self, offset: Nanos) -> u64 {
        let add_bit = |count: u64, bit: u32| {
            let more = count | 1 << bit;
            if self.offset_of(more - 1) <= offset { more } else { count }
        };
        (0..58).rev().fold(0, add_bit)
    }

    /// How many frames a run of this length has: one at least.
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
        let timetable = Timetable::saved(1e7, [(1, 0), (2, 70), (5, 400)].into());
        let offsets = [0, 1, 2, 3, 4, 5, 6, 7, 8].map(|number| timetable.offset_of(number));
        assert_eq!(offsets, [0, 0, 70, 180, 290, 400, 500, 500, 570]);
        assert_eq!([0, 179, 180, 499].map(|offset| timetable.due_by(offset)), [2, 3, 4, 6]);
    }
}

//! Whether a source sends as many frames as its rate says. One that slows down leaves no gap, so no
//! frame counts as lost.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::base::time::{Nanos, SECOND};
use crate::timing::SlowRate;

/// The rate is judged over windows of this length, so that an hour of dim light shows in a week.
const WINDOW: Nanos = SECOND;
/// A slow source's window has at least this many intervals.
const WINDOW_INTERVALS: u64 = 4;
/// Webcams' clocks and their rounding stay within this share of the agreed rate.
const LEAST_SHARE: f64 = 0.95;
/// An interval so many times the one before is a pause, and no rate.
const PAUSE: u64 = 4;
/// In a longer run, a shortfall is reported once it has lasted so long in all.
const LEAST_REPORTED: Nanos = 2 * SECOND;

/// A frame's number, and when it was complete.
type Mark = (u64, Nanos);

pub(in crate::source) struct Window {
    frames: u64,
    took: Nanos,
    is_slow: bool,
}

/// The part of the thread that takes the frames. It allocates nothing.
pub(in crate::source) struct RateMeter {
    period: Nanos,
    first: Mark,
    last: Option<Mark>,
    last_interval: Nanos,
    long_intervals: u64,
}

impl RateMeter {
    pub(in crate::source) fn new(period: Nanos) -> Self {
        Self { period, first: (0, 0), last: None, last_interval: period, long_intervals: 0 }
    }

    fn is_slow(&self, frames: u64, took: Nanos) -> bool {
        frames as f64 * (self.period as f64) < LEAST_SHARE * took as f64
    }

    /// Takes a whole frame, and returns the window that it ends, if any.
    pub(in crate::source) fn observe(
        &mut self,
        number: u64,
        complete_at: Nanos,
        queued_at: Nanos,
    ) -> Option<Window> {
        let mark = (number, complete_at);
        let Some((last_number, last_at)) = self.last.replace(mark) else {
            return self.begin_window(mark);
        };
        let interval =
            complete_at.saturating_sub(last_at) / number.saturating_sub(last_number).max(1);
        let usual = std::mem::replace(&mut self.last_interval, interval).max(self.period);
        // A driver that had no buffer may have dropped frames, and that is not the camera's rate.
        if queued_at > last_at + interval / 2 || interval > PAUSE * usual {
            return self.begin_window(mark);
        }
        self.long_intervals += u64::from(self.is_slow(1, interval));
        let frames = number.saturating_sub(self.first.0);
        let took = complete_at.saturating_sub(self.first.1);
        if took < WINDOW || frames < WINDOW_INTERVALS {
            return None;
        }
        let is_slow = self.is_slow(frames, took) && self.long_intervals > 1;
        self.begin_window(mark);
        Some(Window { frames, took, is_slow })
    }

    fn begin_window(&mut self, mark: Mark) -> Option<Window> {
        self.first = mark;
        self.long_intervals = 0;
        None
    }
}

/// The windows of a whole run.
#[derive(Default)]
pub(in crate::source) struct Shortfall {
    measured: AtomicU64,
    slow_time: AtomicU64,
    slow_frames: AtomicU64,
    remedy: String,
}

impl Shortfall {
    pub(in crate::source) fn new(remedy: String) -> Self {
        Self { remedy, ..Self::default() }
    }

    pub(in crate::source) fn add(&self, window: Option<Window>) {
        let Some(Window { frames, took, is_slow }) = window else { return };
        self.measured.fetch_add(took, SeqCst);
        if is_slow {
            self.slow_frames.fetch_add(frames, SeqCst);
            self.slow_time.fetch_add(took, SeqCst);
        }
    }

    pub(in crate::source) fn slow_rate(&self) -> Option<SlowRate> {
        let slow_time = self.slow_time.load(SeqCst);
        let is_reported = slow_time >= LEAST_REPORTED || 2 * slow_time > self.measured.load(SeqCst);
        is_reported.then(|| SlowRate {
            fps: self.slow_frames.load(SeqCst) as f64 * 1e9 / slow_time as f64,
            for_us: crate::base::time::micros(slow_time),
            remedy: self.remedy.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::MILLISECOND;

    /// At an agreed 25 fps. Each step is an interval in milliseconds, and the frames lost in it.
    fn slow_rate(steps: &[&[(u64, u64)]]) -> Option<(f64, f64)> {
        let mut meter = RateMeter::new(40 * MILLISECOND);
        let shortfall = Shortfall::default();
        let mut number = 0;
        let mut at = SECOND;
        for (interval, lost) in steps.concat() {
            number += 1 + lost;
            at += interval * MILLISECOND;
            shortfall.add(meter.observe(number, at, 0));
        }
        shortfall.slow_rate().map(|it| (it.fps.round(), (it.for_us / 1e6).round()))
    }

    #[test]
    fn a_rate_that_falls_short_is_found_even_in_a_small_part_of_a_run() {
        assert_eq!(slow_rate(&[&[(80, 0); 15]]), Some((13.0, 1.0)));
        assert_eq!(
            slow_rate(&[&[(40, 0); 9001], &[(200, 0); 51], &[(40, 0); 9000]]),
            Some((5.0, 10.0))
        );
        let each_fifth_left_out = [(40, 0), (40, 0), (40, 0), (80, 0)].repeat(25);
        assert_eq!(slow_rate(&[&each_fifth_left_out]), Some((20.0, 4.0)));
    }

    #[test]
    fn jitter_counted_losses_and_pauses_are_no_shortfall() {
        assert_eq!(slow_rate(&[&[(41, 0); 500]]), None);
        assert_eq!(slow_rate(&[&[(10, 0), (70, 0)].repeat(250)]), None);
        assert_eq!(slow_rate(&[&[(80, 1); 500]]), None);
        assert_eq!(slow_rate(&[&[(40, 0); 9], &[(60, 0), (2500, 0)], &[(40, 0); 30]]), None);
    }

    #[test]
    fn a_driver_that_was_left_without_buffers_is_not_slow() {
        let mut meter = RateMeter::new(40 * MILLISECOND);
        let ends = (1..99).map(|number| (number, number * 100 * MILLISECOND));
        let mut windows =
            ends.filter_map(|(number, at)| meter.observe(number, at, at - MILLISECOND));
        assert!(windows.next().is_none());
    }
}

//! Checks that a source sends as many frames as its rate says. A source that slows down leaves no
//! gap and loses no frame, so nothing else would notice.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::base::time::{self, Nanos, SECOND};
use crate::timing::SlowRate;

/// The rate is judged over windows of this length, and not over the whole run, so that an hour of
/// dim light still shows in a run of a week.
const MIN_WINDOW_TIME: Nanos = SECOND;
/// A window is made longer if it would have fewer intervals than this.
const MIN_WINDOW_INTERVALS: u64 = 4;
/// A rate below this share of the agreed one is slow. Webcams' clocks and rounding stay above it.
const MIN_RATE_SHARE: f64 = 0.95;
/// An interval that is so many times longer than the one before is a pause, and not a slow rate.
const PAUSE_FACTOR: u64 = 4;
/// A shortfall is reported once it has lasted this long in all, or for half of a shorter run.
const MIN_REPORTED_TIME: Nanos = 2 * SECOND;

#[derive(Clone, Copy, Default)]
struct FrameTime {
    number: u64,
    complete_at: Nanos,
}

/// A stretch of frames over which the rate was judged.
pub(in crate::source) struct Window {
    frames: u64,
    duration: Nanos,
    is_slow: bool,
}

/// Measures the rate, on the thread that takes the source's frames. It allocates nothing.
pub(in crate::source) struct RateMeter {
    period: Nanos,
    window_start: FrameTime,
    last: Option<FrameTime>,
    last_interval: Nanos,
    /// The intervals in the current window that were longer than the rate allows.
    long_intervals: u64,
}

impl RateMeter {
    pub(in crate::source) fn new(period: Nanos) -> Self {
        Self {
            period,
            window_start: FrameTime::default(),
            last: None,
            last_interval: period,
            long_intervals: 0,
        }
    }

    fn is_slow(&self, frames: u64, duration: Nanos) -> bool {
        frames as f64 * (self.period as f64) < MIN_RATE_SHARE * duration as f64
    }

    /// Notes a whole frame, and returns the window that it ends, if any. `queued_at` is when its
    /// buffer was given to a camera's driver, or zero.
    pub(in crate::source) fn observe(
        &mut self,
        number: u64,
        complete_at: Nanos,
        queued_at: Nanos,
    ) -> Option<Window> {
        let frame = FrameTime { number, complete_at };
        let Some(last) = self.last.replace(frame) else {
            self.begin_window(frame);
            return None;
        };
        let interval = complete_at.saturating_sub(last.complete_at)
            / number.saturating_sub(last.number).max(1);
        let usual_interval = self.last_interval.max(self.period);
        self.last_interval = interval;
        // A driver that had no buffer may have dropped frames, which says nothing of the camera's rate.
        let lacked_buffer = queued_at > last.complete_at + interval / 2;
        let is_pause = interval > PAUSE_FACTOR * usual_interval;
        if lacked_buffer || is_pause {
            self.begin_window(frame);
            return None;
        }
        self.long_intervals += u64::from(self.is_slow(1, interval));
        let frames = number.saturating_sub(self.window_start.number);
        let duration = complete_at.saturating_sub(self.window_start.complete_at);
        if duration < MIN_WINDOW_TIME || frames < MIN_WINDOW_INTERVALS {
            return None;
        }
        // One long interval is a hiccup, and not a slow rate.
        let is_slow = self.is_slow(frames, duration) && self.long_intervals > 1;
        self.begin_window(frame);
        Some(Window { frames, duration, is_slow })
    }

    fn begin_window(&mut self, frame: FrameTime) {
        self.window_start = frame;
        self.long_intervals = 0;
    }
}

/// The sum of a run's windows, which any thread can read.
#[derive(Default)]
pub(in crate::source) struct Shortfall {
    measured_time: AtomicU64,
    slow_time: AtomicU64,
    slow_frames: AtomicU64,
    remedy: String,
}

impl Shortfall {
    pub(in crate::source) fn new(remedy: String) -> Self {
        Self { remedy, ..Self::default() }
    }

    pub(in crate::source) fn add(&self, window: Option<Window>) {
        let Some(Window { frames, duration, is_slow }) = window else { return };
        self.measured_time.fetch_add(duration, SeqCst);
        if is_slow {
            self.slow_frames.fetch_add(frames, SeqCst);
            self.slow_time.fetch_add(duration, SeqCst);
        }
    }

    /// Returns the mean rate of the slow windows, if they lasted long enough to be reported.
    pub(in crate::source) fn slow_rate(&self) -> Option<SlowRate> {
        let slow_time = self.slow_time.load(SeqCst);
        let is_reported =
            slow_time >= MIN_REPORTED_TIME || 2 * slow_time > self.measured_time.load(SeqCst);
        is_reported.then(|| SlowRate {
            fps: self.slow_frames.load(SeqCst) as f64 * 1e9 / slow_time as f64,
            for_us: time::micros(slow_time),
            remedy: self.remedy.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::MILLISECOND;

    /// Returns the slow rate and its seconds, for an agreed 25 fps. Each step is an interval in
    /// milliseconds, and the frames lost in it.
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
        shortfall.slow_rate().map(|slow| (slow.fps.round(), (slow.for_us / 1e6).round()))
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

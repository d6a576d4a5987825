//! Converts the kernels' stamps from the GPU's clock to the host's.
//!
//! Each frame constrains the conversion from both sides: its kernels started after the host took
//! the frame, and ended before the host saw the results. The *slack* of a frame is the host's time
//! that its kernels do not account for, so the frames with the least slack are the most precise.
//! The latest such frame sets the offset. Two of them far apart set the rate, which on some boards
//! is nowhere near one.

use std::collections::VecDeque;

use super::{Interval, Kernel};
use crate::base::time::{MILLISECOND, Nanos, SECOND};

/// The frame with the least slack in each window is kept. Windows start short, and double in length
/// up to this.
const LONGEST_WINDOW: Nanos = SECOND;
const WINDOWS_KEPT: usize = 64;
/// If a frame's predicted end lies further than this outside its bounds, a clock has been stepped.
const STEP_THRESHOLD: f64 = MILLISECOND as f64;

/// One frame's work, as each of the two clocks measured it.
#[derive(Clone, Copy, Debug)]
struct Sample {
    host: Interval,
    gpu: Interval,
}

impl Sample {
    fn new(host: Interval, kernels: &[Kernel]) -> Self {
        let start = kernels.iter().map(|kernel| kernel.start).min().unwrap_or(0);
        let end = kernels.iter().map(|kernel| kernel.end).max().unwrap_or(0);
        Self { host, gpu: Interval { start, end } }
    }

    fn slack(&self, rate: f64) -> f64 {
        self.host.length() as f64 - self.gpu.length() as f64 * rate
    }
}

/// A linear map from the GPU's clock to the host's. `host` and `gpu` are the same moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Calibration {
    pub(crate) host: Nanos,
    pub(crate) gpu: u64,
    /// The host's nanoseconds for each tick of the GPU's clock.
    pub(crate) rate: f64,
}

/// Returns `a - b`, which may be negative. Subtracting first keeps the precision of large stamps.
fn difference(a: u64, b: u64) -> f64 {
    a.wrapping_sub(b) as i64 as f64
}

impl Calibration {
    /// Returns the lag that this calibration predicts: the time from the end of the sample's last
    /// kernel until the host saw the results.
    fn predicted_lag(&self, sample: &Sample) -> f64 {
        difference(sample.host.end, self.host) - difference(sample.gpu.end, self.gpu) * self.rate
    }

    /// Returns the predicted lag, limited to what the sample's slack allows.
    fn bounded_lag(&self, sample: &Sample) -> f64 {
        self.predicted_lag(sample).min(sample.slack(self.rate)).max(0.0)
    }

    /// Converts a frame's kernel stamps to the host's clock, and places them within `host`, which is
    /// the interval from the frame's submission to its results.
    pub(crate) fn translate(&self, host: Interval, kernels: &mut [Kernel]) {
        let sample = Sample::new(host, kernels);
        let lag = self.bounded_lag(&sample);
        for stamp in kernels.iter_mut().flat_map(Kernel::stamps_mut) {
            let before_results = difference(sample.gpu.end, *stamp) * self.rate + lag;
            *stamp = host.end.saturating_sub((before_results + 0.5) as Nanos);
        }
    }
}

/// Estimates a [`Calibration`] from the frames of a run, and keeps it up to date.
#[derive(Clone, Debug)]
pub(crate) struct GpuClock {
    rate: f64,
    /// The best sample of each recent window, the oldest first.
    kept: VecDeque<Sample>,
    best_in_window: Option<Sample>,
    window_ends_at: Nanos,
}

impl Default for GpuClock {
    fn default() -> Self {
        Self { rate: 1.0, kept: VecDeque::new(), best_in_window: None, window_ends_at: 0 }
    }
}

/// The rate that two samples imply.
struct RateEstimate {
    rate: f64,
    uncertainty: f64,
}

impl GpuClock {
    /// Returns the current calibration, or `None` before the first frame.
    pub(crate) fn calibration(&self) -> Option<Calibration> {
        let anchor = self.kept.back()?;
        Some(Calibration { host: anchor.host.end, gpu: anchor.gpu.end, rate: self.rate })
    }

    /// Learns from one frame. `host` is the interval from its submission to its results.
    pub(crate) fn learn(&mut self, host: Interval, kernels: &[Kernel]) {
        let sample = Sample::new(host, kernels);
        if self.was_stepped(&sample) {
            *self = Self { rate: self.rate, ..Self::default() };
        }

        let best = match self.best_in_window.take() {
            Some(best) if best.slack(self.rate) < sample.slack(self.rate) => best,
            _ => sample,
        };
        if host.end < self.window_ends_at {
            self.best_in_window = Some(best);
        } else {
            self.end_window(best, host.end);
        }
    }

    /// Returns whether the sample shows that one of the clocks has jumped.
    fn was_stepped(&self, sample: &Sample) -> bool {
        let Some(calibration) = self.calibration() else { return false };
        let error = calibration.predicted_lag(sample) - calibration.bounded_lag(sample);
        // With only one earlier sample the rate has not been fitted, which explains any error.
        error.abs() > STEP_THRESHOLD && self.kept.len() > 1
    }

    fn end_window(&mut self, best: Sample, now: Nanos) {
        self.fit_rate(&best);
        if self.kept.len() == WINDOWS_KEPT {
            self.kept.pop_front();
        }
        self.kept.push_back(best);
        let history = now.saturating_sub(self.kept[0].host.end);
        self.window_ends_at = now + history.min(LONGEST_WINDOW);
    }

    /// Pairs `newest` with the earlier sample that gives the most certain rate. The current rate is
    /// kept unless that estimate rules it out.
    fn fit_rate(&mut self, newest: &Sample) {
        let estimate_from = |older: &Sample| {
            let ticks = difference(newest.gpu.end, older.gpu.end);
            let slack = older.slack(self.rate).abs().max(newest.slack(self.rate).abs());
            let rate = difference(newest.host.end, older.host.end) / ticks;
            RateEstimate { rate, uncertainty: slack / ticks }
        };
        let earlier = self.kept.iter().filter(|older| older.gpu.end < newest.gpu.end);
        let best =
            earlier.map(estimate_from).min_by(|a, b| a.uncertainty.total_cmp(&b.uncertainty));
        if let Some(best) = best
            && (best.rate - self.rate).abs() > best.uncertainty
        {
            self.rate = best.rate;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::MICROSECOND;

    /// Simulates a kernel of 100 µs at 10 frames a second, and returns the worst error in its
    /// converted stamps after the first 10 s. Some kernels start late, and others are seen late.
    fn worst_error(seconds: u64, gpu_time: impl Fn(Nanos) -> u64) -> Nanos {
        let mut clock = GpuClock::default();
        let errors = (0..10 * seconds).map(|frame| {
            let delay = match (frame * 3) % 11 {
                0 => 5 * MILLISECOND,
                jitter => (2 + jitter % 3) * MICROSECOND,
            };
            let submitted = 1000 * SECOND + frame * SECOND / 10;
            let start = submitted + delay;
            let end = start + 100 * MICROSECOND;
            let seen =
                end + if frame % 7 == 3 { 9 * MILLISECOND } else { (1 + frame % 2) * MICROSECOND };
            let host = Interval { start: submitted, end: seen };
            let last_block = gpu_time(start);
            let mut kernels = [Kernel { start: gpu_time(start), last_block, end: gpu_time(end) }];
            // As in a run, a frame is judged by what was known before it.
            let calibration = clock.calibration();
            clock.learn(host, &kernels);
            if let Some(calibration) = calibration {
                calibration.translate(host, &mut kernels);
            }
            kernels[0].start.abs_diff(start).max(kernels[0].end.abs_diff(end))
        });
        errors.skip(100).max().unwrap()
    }

    const UNIX: u64 = 1_800_000_000 * SECOND;

    #[test]
    fn a_clock_of_any_rate_is_followed() {
        for rate in [1.0, 1.000_05, 0.6144, 1.6276] {
            let error = worst_error(100, |host| UNIX + (host as f64 * rate) as u64);
            assert!(error < 5 * MICROSECOND, "{error} ns at a rate of {rate}");
        }
    }

    #[test]
    fn a_rate_that_wanders_with_the_temperature_is_followed_for_days() {
        // 20 parts in a million either way, every two hours or so.
        let wander = |host: Nanos| (2e7 * (1.0 + (host as f64 / 1e12).sin())) as u64;
        assert!(worst_error(2 * 86_400, |host| UNIX + host + wander(host)) < 5 * MICROSECOND);
    }

    #[test]
    fn a_stepped_clock_is_found_again() {
        for step in [-3600 * SECOND as i64, 3600 * SECOND as i64] {
            let stepped = |host: Nanos| {
                let is_after_step = host > 1005 * SECOND + SECOND / 20;
                (UNIX + host).wrapping_add_signed(if is_after_step { step } else { 0 })
            };
            assert!(worst_error(100, stepped) < 5 * MICROSECOND);
        }
    }
}

//! Puts the kernels' stamps on the host's clock.
//!
//! Each frame bounds the fit from both sides: its kernels started after they were submitted, and
//! ended before they were seen to. The frames that leave the least slack set the offset, and two of
//! them far apart set the rate, which on some boards is nowhere near one.

use std::collections::VecDeque;

use super::{Interval, Kernel};
use crate::base::time::{MILLISECOND, Nanos, SECOND};

/// The best frame of each window is kept. Windows start short, and double up to this.
const LONGEST_WINDOW: Nanos = SECOND;
const WINDOWS_KEPT: usize = 64;
/// A frame that lies further than this outside its bounds shows that a clock was stepped.
const STEP: f64 = MILLISECOND as f64;

/// One frame's work, on both clocks.
#[derive(Clone, Copy, Debug)]
struct Sighting {
    host: Interval,
    gpu: Interval,
}

impl Sighting {
    fn new(host: Interval, kernels: &[Kernel]) -> Self {
        let start = kernels.iter().map(|kernel| kernel.start).min().unwrap_or(0);
        let end = kernels.iter().map(|kernel| kernel.end).max().unwrap_or(0);
        Self { host, gpu: Interval { start, end } }
    }

    fn slack(&self, rate: f64) -> f64 {
        self.host.length() as f64 - self.gpu.length() as f64 * rate
    }
}

/// One moment on both clocks, and the host's nanoseconds for each of the GPU's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Calibration {
    pub(crate) host: Nanos,
    pub(crate) gpu: u64,
    pub(crate) rate: f64,
}

fn difference(a: u64, b: u64) -> f64 {
    a.wrapping_sub(b) as i64 as f64
}

impl Calibration {
    /// How long before the host saw it the last kernel ended: as predicted, and within its bounds.
    fn unseen_for(&self, sighting: &Sighting) -> (f64, f64) {
        let predicted = difference(sighting.host.end, self.host)
            - difference(sighting.gpu.end, self.gpu) * self.rate;
        (predicted, predicted.min(sighting.slack(self.rate)).max(0.0))
    }

    /// Moves a frame's kernels into `host`: the time from its submission to its results.
    pub(crate) fn translate(&self, host: Interval, kernels: &mut [Kernel]) {
        let sighting = Sighting::new(host, kernels);
        let (_, unseen_for) = self.unseen_for(&sighting);
        for stamp in kernels.iter_mut().flat_map(Kernel::stamps) {
            let before_seen = difference(sighting.gpu.end, *stamp) * self.rate + unseen_for;
            *stamp = host.end.saturating_sub((before_seen + 0.5) as Nanos);
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct GpuClock {
    rate: f64,
    kept: VecDeque<Sighting>,
    best_in_window: Option<Sighting>,
    window_ends_at: Nanos,
}

impl Default for GpuClock {
    fn default() -> Self {
        Self { rate: 1.0, kept: VecDeque::new(), best_in_window: None, window_ends_at: 0 }
    }
}

impl GpuClock {
    /// `None` before the first frame.
    pub(crate) fn calibration(&self) -> Option<Calibration> {
        self.kept.back().map(|anchor| Calibration {
            host: anchor.host.end,
            gpu: anchor.gpu.end,
            rate: self.rate,
        })
    }

    /// `host` is the time from the frame's submission to its results.
    pub(crate) fn learn(&mut self, host: Interval, kernels: &[Kernel]) {
        let sighting = Sighting::new(host, kernels);
        let (predicted, possible) =
            self.calibration().map_or((0.0, 0.0), |fit| fit.unseen_for(&sighting));
        // Against a single earlier frame, it is the rate that is in doubt.
        if (predicted - possible).abs() > STEP && self.kept.len() > 1 {
            *self = Self { rate: self.rate, ..Self::default() };
        }

        let is_tighter = |best: &Sighting| best.slack(self.rate) < sighting.slack(self.rate);
        let best = self.best_in_window.filter(is_tighter).unwrap_or(sighting);
        self.best_in_window = (host.end < self.window_ends_at).then_some(best);
        if self.best_in_window.is_some() {
            return;
        }
        self.fit_rate(&best);
        if self.kept.len() == WINDOWS_KEPT {
            self.kept.pop_front();
        }
        self.kept.push_back(best);
        self.window_ends_at =
            host.end + host.end.saturating_sub(self.kept[0].host.end).min(LONGEST_WINDOW);
    }

    /// Keeps the rate unless the evidence rules it out.
    fn fit_rate(&mut self, newest: &Sighting) {
        let estimates =
            self.kept.iter().filter(|older| older.gpu.end < newest.gpu.end).map(|older| {
                let ticks = difference(newest.gpu.end, older.gpu.end);
                let doubt = older.slack(self.rate).abs().max(newest.slack(self.rate).abs()) / ticks;
                (difference(newest.host.end, older.host.end) / ticks, doubt)
            });
        if let Some((rate, doubt)) = estimates.min_by(|a, b| a.1.total_cmp(&b.1))
            && (rate - self.rate).abs() > doubt
        {
            self.rate = rate;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::MICROSECOND;

    /// The worst error in placing a kernel of 100 µs, at 10 frames a second, after the first 10 s.
    /// Some frames start late, and others are seen late.
    fn worst_error(seconds: u64, gpu_time: impl Fn(Nanos) -> u64) -> Nanos {
        let mut clock = GpuClock::default();
        let errors = (0..10 * seconds).map(|frame| {
            let delay = |salt: u64| match (frame * salt) % 11 {
                0 => 5 * MILLISECOND,
                jitter => (2 + jitter % 3) * MICROSECOND,
            };
            let submitted = 1000 * SECOND + frame * SECOND / 10;
            let start = submitted + delay(3);
            let end = submitted + delay(3) + 100 * MICROSECOND;
            let seen =
                end + if frame % 7 == 3 { 9 * MILLISECOND } else { (1 + frame % 2) * MICROSECOND };
            let host = Interval { start: submitted, end: seen };
            let last_block = gpu_time(start);
            let mut kernels = [Kernel { start: gpu_time(start), last_block, end: gpu_time(end) }];
            // As in a run, a frame is judged by what was known before it.
            let calibration = clock.calibration();
            clock.learn(host, &kernels);
            calibration.inspect(|calibration| calibration.translate(host, &mut kernels));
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
                (UNIX + host).wrapping_add_signed(if host > 1005 * SECOND + SECOND / 20 {
                    step
                } else {
                    0
                })
            };
            assert!(worst_error(100, stepped) < 5 * MICROSECOND);
        }
    }
}

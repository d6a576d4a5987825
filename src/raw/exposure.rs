//! Automatic exposure: from a frame's brightness to a sensor's exposure time and gain.
//!
//! The loop works in stops. One stop more is twice the light.

use std::ops::RangeInclusive;

/// The mean of linear light that the loop aims for: mid grey.
const TARGET_LIGHT: f64 = 0.18;
/// A smaller error changes nothing, or noise would keep the controls moving.
const TOLERANCE_STOPS: f64 = 0.15;
/// So many frames still show the old setting: two in the sensor, and the one under way when the new
/// setting is sent.
const DELAY_FRAMES: u64 = 3;
/// The limit of one step. A black frame shows only that much more light is needed, not how much.
const MAX_STEP_STOPS: f64 = 5.0;
/// The assumed span of a gain control that counts from zero. Such a control is in decibels of some
/// unit, and most span 48 dB.
const DECIBEL_SPAN_STOPS: f64 = 8.0;
/// Clipping hides how much too bright a frame is, so its light is taken to be so many times more.
const CLIPPED_LIGHT_FACTOR: f64 = 1.5;
const MIN_LOOP_GAIN: f64 = 0.25;

/// The values that one of a sensor's controls can take.
#[derive(Clone, Debug)]
pub(crate) struct ControlRange {
    pub(crate) range: RangeInclusive<i64>,
    pub(crate) step: i64,
}

/// An exposure time and a gain, each in the unit of its control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExposureSetting {
    pub(crate) time: i64,
    pub(crate) gain: i64,
}

/// The state of the exposure loop.
pub(crate) struct AutoExposure {
    /// The range of the exposure time. It ends at the frame period, or before.
    time: ControlRange,
    gain: ControlRange,
    pub(crate) setting: ExposureSetting,
    /// The first frame that is sure to have `setting`.
    settled_from: u64,
    /// The step that followed the last settled frame.
    last_step: Step,
}

#[derive(Clone, Copy)]
struct Step {
    stops: f64,
    /// The share of the error that the step was meant to correct.
    loop_gain: f64,
}

impl Step {
    const NONE: Self = Self { stops: 0.0, loop_gain: 1.0 };

    /// Returns the loop gain for the next step, given the `error` that this one left. An overshoot
    /// shows that the sensor's gain is steeper than assumed, so the next step is smaller.
    fn next_loop_gain(self, error: f64) -> f64 {
        let has_overshot = self.stops * error < 0.0;
        if has_overshot {
            (self.loop_gain * self.stops / (self.stops - error)).max(MIN_LOOP_GAIN)
        } else {
            self.loop_gain
        }
    }
}

impl ControlRange {
    /// Stands in for a control that the sensor lacks.
    pub(crate) const FIXED: Self = Self { range: 1..=1, step: 1 };

    /// Returns the valid value that is nearest to `value`.
    fn nearest(&self, value: f64) -> i64 {
        let min = *self.range.start();
        let step = self.step.max(1);
        let max_steps = self.range.end().saturating_sub(min).max(0) / step;
        let steps = ((value - min as f64) / step as f64).round() as i64;
        min + steps.clamp(0, max_steps) * step
    }
}

impl AutoExposure {
    pub(crate) fn new(time: ControlRange, gain: ControlRange, start: ExposureSetting) -> Self {
        let setting = ExposureSetting {
            time: time.nearest(start.time as f64),
            gain: gain.nearest(start.gain as f64),
        };
        Self { time, gain, setting, settled_from: DELAY_FRAMES, last_step: Step::NONE }
    }

    /// Returns the total exposure of a setting, in stops.
    fn stops_of(&self, ExposureSetting { time, gain }: ExposureSetting) -> f64 {
        let min_gain = *self.gain.range.start() as f64;
        let max_gain = *self.gain.range.end() as f64;
        let gain_stops = if min_gain > 0.0 {
            (gain as f64 / min_gain).log2()
        } else {
            DECIBEL_SPAN_STOPS * (gain as f64 - min_gain) / (max_gain - min_gain).max(1.0)
        };
        (time.max(1) as f64).log2() + gain_stops
    }

    /// Returns the setting that is nearest to a total exposure. Gain adds noise, so it is raised
    /// only once the time is at its limit.
    fn setting_for(&self, stops: f64) -> ExposureSetting {
        let min_gain = *self.gain.range.start() as f64;
        let max_gain = *self.gain.range.end() as f64;
        let time = self.time.nearest(stops.exp2());
        let is_time_at_limit = time == self.time.nearest(f64::MAX);
        let gain_stops = if is_time_at_limit { stops - (time.max(1) as f64).log2() } else { 0.0 };
        let gain = if min_gain > 0.0 {
            min_gain * gain_stops.exp2()
        } else {
            min_gain + gain_stops / DECIBEL_SPAN_STOPS * (max_gain - min_gain)
        };
        ExposureSetting { time, gain: self.gain.nearest(gain) }
    }

    /// Takes a frame's mean light, and returns the setting to send if that is to change.
    pub(super) fn update(
        &mut self,
        frame: u64,
        light: f64,
        is_mostly_clipped: bool,
    ) -> Option<ExposureSetting> {
        if frame < self.settled_from {
            return None;
        }
        let light = if is_mostly_clipped { CLIPPED_LIGHT_FACTOR * light } else { light };
        let error = (TARGET_LIGHT / light).log2().clamp(-MAX_STEP_STOPS, MAX_STEP_STOPS);
        let loop_gain = self.last_step.next_loop_gain(error);
        self.last_step = Step::NONE;

        let wanted_step = loop_gain * error;
        let current = self.stops_of(self.setting);
        let setting = self.setting_for(current + wanted_step);
        let step = self.stops_of(setting) - current;
        // A control with coarse steps may have no value that is nearer than the current one.
        let is_no_nearer = (wanted_step - step).abs() > wanted_step.abs() - TOLERANCE_STOPS / 3.0;
        if error.abs() < TOLERANCE_STOPS || is_no_nearer {
            return None;
        }
        self.setting = setting;
        self.last_step = Step { stops: step, loop_gain };
        Some(setting)
    }

    /// Notes that the setting has been sent. `newest_frame` is the last one processed by then.
    pub(super) fn mark_sent(&mut self, newest_frame: u64) {
        self.settled_from = newest_frame + 1 + DELAY_FRAMES;
    }
}

//! Automatic exposure: from a frame's brightness to a sensor's exposure time and gain.

use std::ops::RangeInclusive;

/// Mid grey, as a mean of linear light.
const TARGET: f64 = 0.18;
/// In stops. Within this nothing changes, or noise would keep the controls moving.
const TOLERANCE: f64 = 0.15;
/// Frames that still show the old setting: two in the sensor, and the one under way when it is sent.
const DELAY: u64 = 3;
/// A black frame says only that much more light is needed.
const LARGEST_STEP: f64 = 5.0;
/// A gain that counts from zero is in decibels of some unit. Most such controls span 48.
const DECIBEL_STOPS: f64 = 8.0;

/// A control's values.
#[derive(Clone, Debug)]
pub(crate) struct Knob {
    pub(crate) range: RangeInclusive<i64>,
    pub(crate) step: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Setting {
    pub(crate) time: i64,
    pub(crate) gain: i64,
}

pub(crate) struct Exposure {
    /// It ends at the frame period, or before.
    time: Knob,
    gain: Knob,
    pub(crate) setting: Setting,
    /// The first frame that is sure to have the setting.
    settled_from: u64,
    /// The step taken after the last frame that counted, in stops, and what share of the error it was.
    last_step: (f64, f64),
}

impl Knob {
    pub(crate) const FIXED: Self = Self { range: 1..=1, step: 1 };

    fn nearest(&self, value: f64) -> i64 {
        let least = *self.range.start();
        let step = self.step.max(1);
        let steps = ((value - least as f64) / step as f64).round() as i64;
        least + steps.clamp(0, self.range.end().saturating_sub(least).max(0) / step) * step
    }
}

impl Exposure {
    pub(crate) fn new(time: Knob, gain: Knob, start: Setting) -> Self {
        let setting = Setting {
            time: time.nearest(start.time as f64),
            gain: gain.nearest(start.gain as f64),
        };
        Self { time, gain, setting, settled_from: DELAY, last_step: (0.0, 1.0) }
    }

    fn stops_of(&self, Setting { time, gain }: Setting) -> f64 {
        let least = *self.gain.range.start() as f64;
        let most = *self.gain.range.end() as f64;
        let gain = match least > 0.0 {
            true => (gain as f64 / least).log2(),
            false => DECIBEL_STOPS * (gain as f64 - least) / (most - least).max(1.0),
        };
        (time.max(1) as f64).log2() + gain
    }

    /// Time first, as gain adds noise.
    fn setting_for(&self, stops: f64) -> Setting {
        let least = *self.gain.range.start() as f64;
        let most = *self.gain.range.end() as f64;
        let time = self.time.nearest(stops.exp2());
        let rest = if time == self.time.nearest(f64::MAX) {
            stops - (time.max(1) as f64).log2()
        } else {
            0.0
        };
        let gain = if least > 0.0 {
            least * rest.exp2()
        } else {
            least + rest / DECIBEL_STOPS * (most - least)
        };
        Setting { time, gain: self.gain.nearest(gain) }
    }

    /// Takes a frame's mean light, and returns the setting to send, if that is to change.
    pub(super) fn consider(
        &mut self,
        frame: u64,
        light: f64,
        is_mostly_clipped: bool,
    ) -> Option<Setting> {
        if frame < self.settled_from {
            return None;
        }
        // Clipping hides how much too bright it is.
        let light = if is_mostly_clipped { 1.5 * light } else { light };
        let error = (TARGET / light).log2().clamp(-LARGEST_STEP, LARGEST_STEP);
        let (last, boldness) = std::mem::replace(&mut self.last_step, (0.0, 1.0));
        // An overshoot shows that the gain is steeper than we took it for.
        let boldness = if last * error < 0.0 {
            (boldness * last / (last - error)).max(0.25)
        } else {
            boldness
        };
        let present = self.stops_of(self.setting);
        let setting = self.setting_for(present + boldness * error);
        let step = self.stops_of(setting) - present;
        // Coarse steps may have nothing nearer than the present setting.
        if error.abs() < TOLERANCE
            || (boldness * error - step).abs() > (boldness * error).abs() - TOLERANCE / 3.0
        {
            return None;
        }
        self.setting = setting;
        self.last_step = (step, boldness);
        Some(setting)
    }

    /// Call this once the setting has been sent, with the newest frame by then.
    pub(super) fn sent_during(&mut self, frame: u64) {
        self.settled_from = frame + 1 + DELAY;
    }
}

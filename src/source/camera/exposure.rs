//! A raw sensor's controls for exposure time and gain, through which automatic exposure acts.
// The lock is between the tuner and the reconnector. The frame thread takes it only in its set-up.
#![allow(clippy::disallowed_types)]

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::controls::given_value;
use super::tegra;
use crate::base::time::{MICROSECOND, Nanos};
use crate::raw::{AutoExposure, ControlRange, ExposureSetting};
use crate::source::Source;
use crate::sys::v4l2::{ControlInfo, Device};

const V4L2_CID_EXPOSURE: u32 = 0x0098_0911;
const V4L2_CID_AUTOGAIN: u32 = 0x0098_0912;
const V4L2_CID_GAIN: u32 = 0x0098_0913;
const V4L2_CID_EXPOSURE_AUTO: u32 = 0x009a_0901;
const V4L2_CID_EXPOSURE_ABSOLUTE: u32 = 0x009a_0902;
const V4L2_CID_ANALOGUE_GAIN: u32 = 0x009e_0903;
const V4L2_EXPOSURE_MANUAL: i64 = 1;

/// The controls for the exposure time, the best first.
const TIME_CONTROLS: [u32; 3] = [tegra::EXPOSURE, V4L2_CID_EXPOSURE_ABSOLUTE, V4L2_CID_EXPOSURE];
/// The controls for the gain, the best first.
const GAIN_CONTROLS: [u32; 3] = [tegra::GAIN, V4L2_CID_ANALOGUE_GAIN, V4L2_CID_GAIN];

/// Returns the value of a time control that makes the exposure last for one `period`.
fn time_value_for(control_id: u32, period: Nanos) -> i64 {
    match control_id {
        tegra::EXPOSURE => (period / MICROSECOND) as i64,
        V4L2_CID_EXPOSURE_ABSOLUTE => (period / (100 * MICROSECOND)) as i64,
        // `V4L2_CID_EXPOSURE` counts rows, and its driver ends its range at the period.
        _ => i64::MAX,
    }
}

/// If this is the camera's own automatic exposure or gain, returns the value that switches it off.
fn manual_value(control_id: u32) -> Option<i64> {
    match control_id {
        V4L2_CID_EXPOSURE_AUTO => Some(V4L2_EXPOSURE_MANUAL),
        V4L2_CID_AUTOGAIN => Some(0),
        _ => None,
    }
}

/// Returns whether the user set the exposure time, the gain, or the camera's own control of either.
pub(super) fn is_set_by_user(device: &Device, wanted: &Source) -> bool {
    let affects_exposure = |id| {
        TIME_CONTROLS.contains(&id) || GAIN_CONTROLS.contains(&id) || manual_value(id).is_some()
    };
    let is_given = |control| given_value(wanted, control).is_some();
    let controls = device.controls();
    controls.iter().any(|control| affects_exposure(control.id) && is_given(control))
}

/// One camera's controls. The tuner sets them, and the reconnector restores them after an outage.
pub(super) struct ExposureControls {
    time: ControlInfo,
    gain: Option<ControlInfo>,
    target: Mutex<Target>,
}

struct Target {
    /// `None` during an outage.
    device: Option<Device>,
    /// The setting that the sensor has, or will get when the camera is back.
    setting: ExposureSetting,
}

impl ExposureControls {
    /// Finds the controls, and returns them with an automatic exposure that knows their ranges.
    /// Returns `None` if the device has no control for the exposure time.
    ///
    /// The device must be streaming, as only then are the ranges known.
    pub(super) fn find(device: &Device, period: Nanos) -> Option<(Arc<Self>, AutoExposure)> {
        let controls = device.controls();
        let find_adjustable = |id: u32| {
            controls.iter().find(|control| control.id == id && control.max > control.min).cloned()
        };
        let time = TIME_CONTROLS.into_iter().find_map(find_adjustable)?;
        let gain = GAIN_CONTROLS.into_iter().find_map(find_adjustable);

        let range_of = |control: &ControlInfo, cap: i64| {
            let max =
                if device.is_tegra() { tegra::highest_effective(control) } else { control.max };
            ControlRange { range: control.min..=max.min(cap), step: control.step as i64 }
        };
        let time_range = range_of(&time, time_value_for(time.id, period));
        let gain_range = gain.as_ref().map_or(ControlRange::FIXED, |gain| range_of(gain, i64::MAX));
        let value_of = |control: &ControlInfo| control.value.unwrap_or(control.default);
        let current =
            ExposureSetting { time: value_of(&time), gain: gain.as_ref().map_or(1, value_of) };
        let auto_exposure = AutoExposure::new(time_range, gain_range, current);

        let target = Mutex::new(Target { device: None, setting: auto_exposure.setting });
        Some((Arc::new(Self { time, gain, target }), auto_exposure))
    }

    /// Switches the camera's own automatic exposure off, and sends it the latest setting.
    pub(super) fn attach(&self, device: &Device) -> io::Result<()> {
        for control in device.controls() {
            if let Some(manual) = manual_value(control.id) {
                let _ = device.set_control(&control, manual);
            }
        }
        let mut target = self.lock_target();
        target.device = Some(device.clone());
        self.send(device, target.setting)
    }

    /// Lets go of the device. A descriptor that stayed open would keep the camera from coming back
    /// under its old number.
    pub(super) fn detach(&self) {
        self.lock_target().device = None;
    }

    /// Sends a setting to the sensor. During an outage, it is kept for [`attach`](Self::attach).
    pub(super) fn set(&self, setting: ExposureSetting) -> io::Result<()> {
        let mut target = self.lock_target();
        target.setting = setting;
        let Some(device) = &target.device else { return Ok(()) };
        match self.send(device, setting) {
            // The camera has been unplugged, which the reconnector will report.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(()),
            result => result,
        }
    }

    fn send(&self, device: &Device, setting: ExposureSetting) -> io::Result<()> {
        device.set_control(&self.time, setting.time)?;
        if let Some(gain) = &self.gain {
            device.set_control(gain, setting.gain)?;
        }
        Ok(())
    }

    fn lock_target(&self) -> MutexGuard<'_, Target> {
        self.target.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

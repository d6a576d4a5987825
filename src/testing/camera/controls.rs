//! The scripted camera's controls. Tegra's have the ranges that an IMX219 shows under JetPack 6.

use std::ffi::c_void;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc::*;

use super::{Answer, Driver, State, write_name};
use crate::sys::v4l2::Request;

/// The sensor's highest gain. Tegra's driver lists one step more, which it accepts but ignores.
const HIGHEST_GAIN: i64 = 170;

struct Control {
    id: u32,
    name: &'static str,
    min: i64,
    max: i64,
    default: i64,
}

const fn control(id: u32, name: &'static str, [min, max, default]: [i64; 3]) -> Control {
    Control { id, name, min, max, default }
}

impl State {
    /// Returns the driver's controls, in the order of their ids.
    fn control_table(&self) -> Vec<Control> {
        let highest_rate = i64::from(self.current_mode.fps) * 1_000_000;
        match self.driver {
            Driver::Hdmi => Vec::new(),
            Driver::Uvc => vec![
                control(0x0098_0911, "Exposure", [1, 33_000, 2495]),
                control(0x0098_0913, "Gain", [0, HIGHEST_GAIN, 16]),
                control(0x009a_0903, "Exposure, Dynamic Framerate", [0, 1, 1]),
            ],
            Driver::Tegra | Driver::Nano => vec![
                control(0x009a_2008, "Sensor Mode", [0, self.modes.len() as i64, 0]),
                control(0x009a_2009, "Gain", [16, HIGHEST_GAIN + 1, 16]),
                control(0x009a_200a, "Exposure", [13, 683_710, 2495]),
                control(
                    0x009a_200b,
                    "Frame Rate",
                    [2_000_000.min(highest_rate), highest_rate, highest_rate],
                ),
                control(0x009a_2064, "Bypass Mode", [0, 1, 0]),
                control(0x009a_2065, "Override Enable", [0, 1, 0]),
                control(0x009a_206d, "Low Latency Mode", [0, 1, 0]),
                control(0x009a_206e, "Preferred Stride", [0, 65535, 0]),
                control(0x009a_206f, "Override Capture Timeout ms", [-1, i32::MAX.into(), 2500]),
            ],
        }
    }

    /// Gives an initial value to each control that the test has not set.
    pub(super) fn add_controls(&mut self) {
        for Control { name, min, default, .. } in self.control_table() {
            let value = match name {
                // Argus leaves the bypass on.
                "Bypass Mode" => 1,
                // Tegra stores the minimum until somebody sets them.
                "Exposure" | "Frame Rate" if self.is_tegra() => min,
                _ => default,
            };
            self.controls.entry(name).or_insert(value);
        }
        self.sensor_gain = 16;
    }

    fn query_control(&self, entry: &mut abi::v4l2_query_ext_ctrl) -> Result<(), i32> {
        let previous_id = entry.id & 0x0fff_ffff;
        let control = self.control_table().into_iter().find(|control| control.id > previous_id);
        let Control { id, name, min, max, default } = control.ok_or(libc::EINVAL)?;
        entry.id = id;
        entry.type_ = abi::v4l2_ctrl_type_V4L2_CTRL_TYPE_INTEGER64;
        entry.minimum = min;
        entry.maximum = max;
        entry.step = 1;
        entry.default_value = default;
        write_name(bytemuck::cast_slice_mut(&mut entry.name), name);
        Ok(())
    }

    /// Sets a control if a `value` is given, and returns its value. V4L2 clamps a number to its range.
    fn access_control(&mut self, id: u32, value: Option<i64>) -> Result<i64, i32> {
        let control = self.control_table().into_iter().find(|control| control.id == id);
        let Control { name, min, max, .. } = control.ok_or(libc::EINVAL)?;
        let taken = value.unwrap_or(self.controls[name]).clamp(min, max);
        self.controls.insert(name, taken);
        if name == "Gain" && taken <= HIGHEST_GAIN {
            self.sensor_gain = taken;
        }
        Ok(taken)
    }

    /// Handles the ioctls for controls.
    ///
    /// # Safety
    /// The same as for [`Node::ioctl`](crate::sys::v4l2::Node::ioctl).
    pub(super) unsafe fn answer_on_controls(
        &mut self,
        request: Request,
        argument: *mut c_void,
    ) -> Answer {
        // SAFETY: the caller guarantees that the argument is the request's struct. Every control
        // holds 64 bits.
        unsafe {
            match request {
                VIDIOC_QUERY_EXT_CTRL => Some(self.query_control(&mut *argument.cast())),
                VIDIOC_G_EXT_CTRLS | VIDIOC_S_EXT_CTRLS => {
                    let entry = &mut *(*argument.cast::<abi::v4l2_ext_controls>()).controls;
                    let value = entry.__bindgen_anon_1.value64;
                    let taken = self
                        .access_control(entry.id, (request == VIDIOC_S_EXT_CTRLS).then_some(value));
                    Some(taken.map(|taken| entry.__bindgen_anon_1.value64 = taken))
                }
                _ => None,
            }
        }
    }
}

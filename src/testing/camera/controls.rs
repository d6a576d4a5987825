//! The scripted camera's controls. Tegra's have the ranges that an IMX219 shows under JetPack 6.

use std::ffi::c_void;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc::*;

use super::{Answer, Driver, State, write_name};
use crate::sys::v4l2::Request;

/// The sensor's own highest. Tegra's driver lists one more, and does not send that.
const HIGHEST_GAIN: i64 = 170;

struct Control {
    id: u32,
    name: &'static str,
    least: i64,
    most: i64,
    default: i64,
}

const fn control(id: u32, name: &'static str, [least, most, default]: [i64; 3]) -> Control {
    Control { id, name, least, most, default }
}

impl State {
    /// In the order of their ids.
    fn control_table(&self) -> Vec<Control> {
        let highest_rate = i64::from(self.in_force.fps) * 1_000_000;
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

    /// Those that the test has not given a value.
    pub(super) fn add_controls(&mut self) {
        for Control { name, least, default, .. } in self.control_table() {
            let value = match name {
                // As Argus leaves it.
                "Bypass Mode" => 1,
                // Tegra stores the least until somebody sets them.
                "Exposure" | "Frame Rate" if self.is_tegra() => least,
                _ => default,
            };
            self.controls.entry(name).or_insert(value);
        }
        self.sensor_gain = 16;
    }

    fn query_control(&self, entry: &mut abi::v4l2_query_ext_ctrl) -> Result<(), i32> {
        let after = entry.id & 0x0fff_ffff;
        let control = self.control_table().into_iter().find(|it| it.id > after);
        let Control { id, name, least, most, default } = control.ok_or(libc::EINVAL)?;
        entry.id = id;
        entry.type_ = abi::v4l2_ctrl_type_V4L2_CTRL_TYPE_INTEGER64;
        entry.minimum = least;
        entry.maximum = most;
        entry.step = 1;
        entry.default_value = default;
        write_name(bytemuck::cast_slice_mut(&mut entry.name), name);
        Ok(())
    }

    /// Sets it if a value is given, and returns its value. V4L2 clamps a number to its range.
    fn exchange(&mut self, id: u32, value: Option<i64>) -> Result<i64, i32> {
        let control = self.control_table().into_iter().find(|it| it.id == id);
        let Control { name, least, most, .. } = control.ok_or(libc::EINVAL)?;
        let taken = value.unwrap_or(self.controls[name]).clamp(least, most);
        self.controls.insert(name, taken);
        if name == "Gain" && taken <= HIGHEST_GAIN {
            self.sensor_gain = taken;
        }
        Ok(taken)
    }

    /// # Safety
    /// As for [`Node::ioctl`](crate::sys::v4l2::Node::ioctl).
    pub(super) unsafe fn answer_on_controls(
        &mut self,
        request: Request,
        argument: *mut c_void,
    ) -> Answer {
        // SAFETY: each request has its struct, and every control holds 64 bits.
        unsafe {
            match request {
                VIDIOC_QUERY_EXT_CTRL => Some(self.query_control(&mut *argument.cast())),
                VIDIOC_G_EXT_CTRLS | VIDIOC_S_EXT_CTRLS => {
                    let entry = &mut *(*argument.cast::<abi::v4l2_ext_controls>()).controls;
                    let value = entry.__bindgen_anon_1.value64;
                    let taken =
                        self.exchange(entry.id, (request == VIDIOC_S_EXT_CTRLS).then_some(value));
                    Some(taken.map(|taken| entry.__bindgen_anon_1.value64 = taken))
                }
                _ => None,
            }
        }
    }
}

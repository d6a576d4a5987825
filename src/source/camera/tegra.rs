//! What is particular to `tegra-video`, the driver of a Jetson's CSI cameras.

use std::path::Path;

use super::controls::given_value;
use crate::raw::Alignment;
use crate::source::Source;
use crate::sys::v4l2::{ControlInfo, Device};

/// The hardware needs a stride that is a multiple of this, and newer drivers do not round up to it.
pub(super) const STRIDE_ALIGNMENT: u32 = 64;

// The ids of the driver's own controls.
pub(super) const SENSOR_MODE: u32 = 0x009a_2008;
pub(super) const GAIN: u32 = 0x009a_2009;
pub(super) const EXPOSURE: u32 = 0x009a_200a;
const FRAME_RATE: u32 = 0x009a_200b;
const BYPASS_MODE: u32 = 0x009a_2064;
const OVERRIDE_ENABLE: u32 = 0x009a_2065;
const LOW_LATENCY_MODE: u32 = 0x009a_206d;
const PREFERRED_STRIDE: u32 = 0x009a_206e;
const CAPTURE_TIMEOUT: u32 = 0x009a_206f;

/// The one capture timeout that the driver waits out interruptibly. With any other, stopping the
/// stream blocks until a frame comes or the time is up, and not even SIGKILL ends that.
const NO_TIMEOUT: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chip {
    Nano,
    Tx2,
    Xavier,
    Orin,
    /// A later chip, or one whose device tree is hidden by a container.
    Unknown,
}

impl Chip {
    /// Returns the chip, if the camera is on a Tegra's own input. `root` holds `/proc`.
    pub(super) fn of(device: &Device, root: &Path) -> Option<Self> {
        const CODES: [(&str, Chip); 4] = [
            ("tegra210", Chip::Nano),
            ("tegra186", Chip::Tx2),
            ("tegra194", Chip::Xavier),
            ("tegra234", Chip::Orin),
        ];
        if !device.is_tegra() {
            return None;
        }
        let compatible =
            std::fs::read_to_string(root.join("proc/device-tree/compatible")).unwrap_or_default();
        let known = CODES.iter().find(|(code, _)| compatible.contains(code));
        Some(known.map_or(Self::Unknown, |&(_, chip)| chip))
    }

    /// Returns where the chip puts a raw sample in its 16-bit word. Only Nano follows V4L2, and uses
    /// the lowest bits.
    pub(super) fn alignment(self) -> Alignment {
        match self {
            Self::Nano => Alignment::Chip("Nano and TX1", 0),
            Self::Tx2 => Alignment::Chip("TX2", 14),
            Self::Xavier => Alignment::Chip("Xavier", 16),
            Self::Orin => Alignment::Chip("Orin", 16),
            Self::Unknown => Alignment::Chip("Xavier and Orin, for want of this chip's own", 16),
        }
    }
}

/// Sets a control if the driver has it. Releases of the driver differ in their controls.
fn set_if_present(device: &Device, id: u32, value: i64) {
    if let Some(control) = device.control(id) {
        let _ = device.set_control(&control, value);
    }
}

/// Sets the controls that must be set before the format.
pub(super) fn prepare_for_format(device: &Device, sensor_mode: Option<u32>, stride: u32) {
    // Argus leaves bypass on, and then no frame comes.
    set_if_present(device, BYPASS_MODE, 0);
    // Without low latency, Nano and TX2 hand each frame over two frames late.
    set_if_present(device, LOW_LATENCY_MODE, 1);
    set_if_present(device, PREFERRED_STRIDE, stride.into());
    // With `use_sensor_mode_id` in the device tree, this control chooses the mode, not the size.
    if let Some(index) = sensor_mode {
        set_if_present(device, SENSOR_MODE, index.into());
    }
}

/// Returns the value of the rate control that means 1 fps. Depending on the sensor's driver, the
/// control counts in millionths, thousandths or whole frames a second.
fn rate_unit(control: &ControlInfo) -> f64 {
    [1e6, 1e3].into_iter().find(|&unit| control.max as f64 >= unit).unwrap_or(1.0)
}

/// Sets the rate that is nearest to `fps`. Most releases of the driver lack `VIDIOC_S_PARM`.
pub(super) fn set_rate(device: &Device, fps: f64) {
    // Without the override, the sensor goes back to its mode's own rate as the stream starts.
    set_if_present(device, OVERRIDE_ENABLE, 1);
    // The override also applies the stored exposure, which is the minimum if nobody has set it.
    if let Some(exposure) = device.control(EXPOSURE)
        && exposure.value == Some(exposure.min)
    {
        let _ = device.set_control(&exposure, exposure.default);
    }
    if let Some(control) = device.control(FRAME_RATE) {
        let _ = device.set_control(&control, (fps * rate_unit(&control)).round() as i64);
    }
}

/// Returns the rate that the rate control is set to.
pub(super) fn rate(device: &Device) -> Option<f64> {
    let control = device.control(FRAME_RATE)?;
    let fps = control.value? as f64 / rate_unit(&control);
    (fps > 0.0).then_some(fps)
}

/// Returns the highest value of a control that is sure to reach the sensor. From JetPack 6 on, the
/// driver lists one step more of gain and exposure than the sensor has, and accepts but ignores it.
pub(super) fn highest_effective(control: &ControlInfo) -> i64 {
    match control.id {
        GAIN | EXPOSURE => (control.max - (control.step as i64).max(1)).max(control.min),
        _ => control.max,
    }
}

/// A guard that restores the driver's capture timeout, which a triggered stream switches off. The
/// timeout would otherwise outlast the process. Drop the guard after the stream has stopped.
pub(super) struct CaptureTimeout {
    device: Device,
    control: ControlInfo,
    value_before: i64,
}

impl CaptureTimeout {
    /// Sets the timeout for a stream that is about to start, unless the user has set it. Returns a
    /// guard if the timeout has to be restored afterwards.
    pub(super) fn set(device: &Device, wanted: &Source) -> Option<Self> {
        if !device.is_tegra() {
            return None;
        }
        let control = device.control(CAPTURE_TIMEOUT)?;
        if given_value(wanted, &control).is_some() {
            return None;
        }
        if !wanted.is_triggered {
            // A triggered run that was killed may have left another value.
            let _ = device.set_control(&control, control.default);
            return None;
        }
        // Release 1 of steadyframe left the largest value set. That is not restored, as it would make
        // the next program hang when it stops its stream.
        let value_before =
            control.value.filter(|&value| value != control.max).unwrap_or(control.default);
        device.set_control(&control, NO_TIMEOUT).ok()?;
        Some(Self { device: device.clone(), control, value_before })
    }
}

impl Drop for CaptureTimeout {
    fn drop(&mut self) {
        let _ = self.device.set_control(&self.control, self.value_before);
    }
}

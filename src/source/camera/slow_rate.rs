//! What to try when a camera sends fewer frames than it agreed to.

use crate::sys::v4l2::Device;

/// V4L2's `EXPOSURE_AUTO_PRIORITY`, which lets a webcam lower its rate for a longer exposure.
const DYNAMIC_FRAME_RATE: u32 = 0x009a_0903;

/// `is_agreed` unless the driver does not tell its rate.
pub(super) fn remedy(device: &Device, is_agreed: bool, follows_signal: bool) -> String {
    // A driver that tells its rate refuses any other as --fps.
    let tells_rate = device.set_rate(None).is_some();
    if !is_agreed || follows_signal && !tells_rate {
        "If that is the rate of its signal or its mode, give it as --fps".into()
    } else if follows_signal {
        "Check the rate that its sender is set to".into()
    } else if let Some(control) = device.control(DYNAMIC_FRAME_RATE) {
        format!(
            "In dim light a webcam lengthens its exposure: add light, or give --control {}=0",
            control.name
        )
    } else {
        "Its exposure may be longer than a frame, as in dim light: add light, or shorten it with \
         a --control that `steadyframe cameras` lists"
            .into()
    }
}

//! The advice for a camera that sends fewer frames than its mode promises.

use crate::sys::v4l2::Device;

/// This control lets a webcam lower its rate for a longer exposure.
const V4L2_CID_EXPOSURE_AUTO_PRIORITY: u32 = 0x009a_0903;

/// Returns what the report should suggest if the camera turns out to be slow. `is_rate_known` is
/// false if the expected rate is only the default.
pub(super) fn remedy(device: &Device, is_rate_known: bool, follows_signal: bool) -> String {
    // Suggesting --fps is no use if the driver reports a rate, since any other is then refused.
    let reports_rate = device.rate().is_some();
    if !is_rate_known || (follows_signal && !reports_rate) {
        "If that is the rate of its signal or its mode, give it as --fps".into()
    } else if follows_signal {
        "Check the rate that its sender is set to".into()
    } else if let Some(control) = device.control(V4L2_CID_EXPOSURE_AUTO_PRIORITY) {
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

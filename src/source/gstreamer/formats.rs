//! GStreamer's names of the pixel formats that the kernels read.

use crate::image::PixelFormat::{self, *};
use crate::sys::gstreamer::Caps;

/// The formats of `video/x-raw`. A source that can send any takes the first.
const RAW: [(&str, PixelFormat); 20] = [
    ("NV12", Nv12),
    ("I420", Yuv420),
    (WITH_V_FIRST, Yuv420),
    ("NV21", Nv21),
    ("NV16", Nv16),
    ("NV24", Nv24),
    ("Y41B", Yuv411),
    ("Y42B", Yuv422),
    ("Y444", Yuv444),
    ("YUY2", Yuyv),
    ("UYVY", Uyvy),
    ("YVYU", Yvyu),
    ("RGB", Rgb24),
    ("BGR", Bgr24),
    ("RGBA", Rgba),
    ("RGBx", Rgba),
    ("BGRx", Bgrx),
    ("BGRA", Bgrx),
    ("GRAY8", Grey),
    ("GRAY16_LE", Y16),
];

/// The formats of `video/x-bayer`.
const BAYER: [(&str, PixelFormat); 4] =
    [("rggb", Rggb8), ("bggr", Bggr8), ("grbg", Grbg8), ("gbrg", Gbrg8)];

/// The format that is I420 with its chroma planes exchanged.
pub(super) const WITH_V_FIRST: &str = "YV12";

pub(super) fn pixel_format(caps: &Caps) -> Option<PixelFormat> {
    let formats = match caps.media.as_str() {
        "video/x-raw" => &RAW[..],
        "video/x-bayer" => &BAYER,
        _ => return None,
    };
    formats.iter().find(|(name, _)| *name == caps.format).map(|&(_, pixels)| pixels)
}

/// Returns the name of `pixels` in `video/x-raw`, if it has one.
pub(super) fn raw_name(pixels: PixelFormat) -> Option<&'static str> {
    RAW.iter().find(|&&(_, known)| known == pixels).map(|&(name, _)| name)
}

/// Returns all the readable formats of `video/x-raw`, as the value of a caps' `format`.
pub(super) fn readable() -> String {
    format!("{{{}}}", RAW.map(|(name, _)| name).join(","))
}

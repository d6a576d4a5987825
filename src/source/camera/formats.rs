//! The camera formats that steadyframe reads, by their V4L2 codes.
//!
//! To capture a new [`PixelFormat`] from a camera, add its code to [`PLAIN`].

use crate::image::PixelFormat;
use crate::sys::v4l2::FourCc;
use crate::timing::SourceInfo;

/// The formats that a backend reads directly, the most preferred first.
const PLAIN: [(&[u8; 4], PixelFormat); 46] = [
    (b"YUYV", PixelFormat::Yuyv),
    (b"UYVY", PixelFormat::Uyvy),
    (b"NV12", PixelFormat::Nv12),
    (b"NM12", PixelFormat::Nv12),
    (b"YU12", PixelFormat::Yuv420),
    (b"YM12", PixelFormat::Yuv420),
    (b"422P", PixelFormat::Yuv422),
    (b"YM16", PixelFormat::Yuv422),
    (b"YM24", PixelFormat::Yuv444),
    (b"RGB3", PixelFormat::Rgb24),
    (b"BGR3", PixelFormat::Bgr24),
    (b"RG12", PixelFormat::Rggb12),
    (b"BG12", PixelFormat::Bggr12),
    (b"BA12", PixelFormat::Grbg12),
    (b"GB12", PixelFormat::Gbrg12),
    (b"RG10", PixelFormat::Rggb10),
    (b"BG10", PixelFormat::Bggr10),
    (b"BA10", PixelFormat::Grbg10),
    (b"GB10", PixelFormat::Gbrg10),
    (b"RG14", PixelFormat::Rggb14),
    (b"BG14", PixelFormat::Bggr14),
    (b"GR14", PixelFormat::Grbg14),
    (b"GB14", PixelFormat::Gbrg14),
    (b"RG16", PixelFormat::Rggb16),
    (b"BYR2", PixelFormat::Bggr16),
    (b"GR16", PixelFormat::Grbg16),
    (b"GB16", PixelFormat::Gbrg16),
    (b"RGGB", PixelFormat::Rggb8),
    (b"BA81", PixelFormat::Bggr8),
    (b"GRBG", PixelFormat::Grbg8),
    (b"GBRG", PixelFormat::Gbrg8),
    (b"GREY", PixelFormat::Grey),
    (b"Y16 ", PixelFormat::Y16),
    (b"Y12 ", PixelFormat::Y12),
    (b"Y10 ", PixelFormat::Y10),
    // These come last, so that a camera which has one of those above still starts in that.
    (b"YVYU", PixelFormat::Yvyu),
    (b"NV21", PixelFormat::Nv21),
    (b"NM21", PixelFormat::Nv21),
    (b"NV16", PixelFormat::Nv16),
    (b"NM16", PixelFormat::Nv16),
    (b"NV24", PixelFormat::Nv24),
    (b"XR24", PixelFormat::Bgrx),
    (b"AR24", PixelFormat::Bgrx),
    (b"BGR4", PixelFormat::Bgrx),
    (b"AB24", PixelFormat::Rgba),
    (b"XB24", PixelFormat::Rgba),
];
/// MIPI CSI-2's packed formats, each with the format that it is unpacked to.
const PACKED: [(&[u8; 4], PixelFormat); 14] = [
    (b"pRCC", PixelFormat::Rggb12),
    (b"pBCC", PixelFormat::Bggr12),
    (b"pgCC", PixelFormat::Grbg12),
    (b"pGCC", PixelFormat::Gbrg12),
    (b"pRAA", PixelFormat::Rggb10),
    (b"pBAA", PixelFormat::Bggr10),
    (b"pgAA", PixelFormat::Grbg10),
    (b"pGAA", PixelFormat::Gbrg10),
    (b"pREE", PixelFormat::Rggb14),
    (b"pBEE", PixelFormat::Bggr14),
    (b"pgEE", PixelFormat::Grbg14),
    (b"pGEE", PixelFormat::Gbrg14),
    (b"Y12P", PixelFormat::Y12),
    (b"Y10P", PixelFormat::Y10),
];
const JPEG: [&[u8; 4]; 2] = [b"MJPG", b"JPEG"];
/// Formats that steadyframe cannot read, but that ffmpeg's V4L2 input can.
const READ_BY_FFMPEG: [&[u8; 4]; 10] =
    [b"YV12", b"411P", b"YUV9", b"YVU9", b"RGBO", b"RGBQ", b"RGBP", b"RGBR", b"RGB4", b"H264"];

/// How a camera encodes its frames, which decides what the CPU must do before a backend reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    /// A backend reads the frames as they are.
    Plain,
    /// The samples must be unpacked.
    Packed,
    /// The frames must be decoded to RGB.
    Jpeg,
}

/// What a V4L2 code means to steadyframe.
#[derive(Clone, Copy)]
pub(super) struct CaptureFormat {
    /// The format that a backend gets, after any decoding.
    pub(super) pixels: PixelFormat,
    pub(super) encoding: Encoding,
}

impl CaptureFormat {
    /// Returns `None` for a format that steadyframe cannot read.
    pub(super) fn of(code: FourCc) -> Option<Self> {
        let find_in = |table: &[(&[u8; 4], PixelFormat)]| {
            table.iter().find(|(known, _)| **known == code.0).map(|&(_, pixels)| pixels)
        };
        if let Some(pixels) = find_in(&PLAIN) {
            Some(Self { pixels, encoding: Encoding::Plain })
        } else if let Some(pixels) = find_in(&PACKED) {
            Some(Self { pixels, encoding: Encoding::Packed })
        } else if JPEG.contains(&&code.0) {
            Some(Self { pixels: PixelFormat::Rgb24, encoding: Encoding::Jpeg })
        } else {
            None
        }
    }

    /// Returns the name that `--format` takes.
    pub(super) fn name(self) -> &'static str {
        if self.encoding == Encoding::Jpeg { SourceInfo::MJPEG } else { self.pixels.name() }
    }
}

/// Returns the name that `--format` takes, or `None` for a format that steadyframe cannot read.
pub(super) fn format_name(code: FourCc) -> Option<&'static str> {
    CaptureFormat::of(code).map(CaptureFormat::name)
}

pub(super) fn is_read_by_ffmpeg(code: FourCc) -> bool {
    READ_BY_FFMPEG.contains(&&code.0)
}

/// Returns a format's position in the order of preference, where 0 is the best. Packed formats come
/// after the plain ones because they need a copy, and MJPEG comes last.
pub(super) fn preference(code: FourCc) -> usize {
    let position = PLAIN.iter().chain(&PACKED).position(|(known, _)| **known == code.0);
    position.unwrap_or(PLAIN.len() + PACKED.len())
}

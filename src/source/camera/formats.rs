//! The formats that we read, by their V4L2 codes.

use crate::image::PixelFormat;
use crate::ledger::SourceInfo;
use crate::sys::v4l2::FourCc;

/// The best first.
const FORMATS: [(&[u8; 4], PixelFormat); 35] = [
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
];
const JPEG: [&[u8; 4]; 2] = [b"MJPG", b"JPEG"];

pub(super) fn pixel_format(code: FourCc) -> Option<PixelFormat> {
    FORMATS.iter().find(|(known, _)| **known == code.0).map(|(_, format)| *format)
}

/// As `--format` takes it. `None` for a format that we cannot read.
pub(super) fn format_name(code: FourCc) -> Option<&'static str> {
    pixel_format(code).map(PixelFormat::name).or(is_jpeg(code).then_some(SourceInfo::MJPEG))
}

pub(super) fn is_jpeg(code: FourCc) -> bool {
    JPEG.contains(&&code.0)
}

/// The lower the better. MJPEG comes last.
pub(super) fn rank(code: FourCc) -> usize {
    FORMATS.iter().take_while(|(known, _)| **known != code.0).count()
}

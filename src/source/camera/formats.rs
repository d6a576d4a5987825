//! The formats that we read, by their V4L2 codes.

use crate::image::PixelFormat;
use crate::sys::v4l2::FourCc;
use crate::timing::SourceInfo;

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
/// MIPI CSI-2's packing, which is spread into these formats' words.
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
/// Formats that we cannot read, but that ffmpeg's V4L2 input can.
const READ_BY_FFMPEG: [&[u8; 4]; 11] = [
    b"YV12", b"411P", b"YUV9", b"YVU9", b"RGBO", b"RGBQ", b"RGBP", b"RGBR", b"BGR4", b"RGB4",
    b"H264",
];

/// What the CPU must do to a frame before a backend can read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Plain,
    Packed,
    Jpeg,
}

/// The format that a backend gets, and how the camera sends it. `None` if we cannot read it.
pub(super) fn reading_of(code: FourCc) -> Option<(PixelFormat, Encoding)> {
    let find = |table: &[(&[u8; 4], PixelFormat)], encoding| {
        table.iter().find(|(known, _)| **known == code.0).map(|&(_, pixels)| (pixels, encoding))
    };
    find(&FORMATS, Encoding::Plain)
        .or_else(|| find(&PACKED, Encoding::Packed))
        .or_else(|| JPEG.contains(&&code.0).then_some((PixelFormat::Rgb24, Encoding::Jpeg)))
}

/// As `--format` takes it. `None` for a format that we cannot read.
pub(super) fn format_name(code: FourCc) -> Option<&'static str> {
    match reading_of(code)? {
        (_, Encoding::Jpeg) => Some(SourceInfo::MJPEG),
        (pixels, _) => Some(pixels.name()),
    }
}

pub(super) fn is_read_by_ffmpeg(code: FourCc) -> bool {
    READ_BY_FFMPEG.contains(&&code.0)
}

/// The lower the better. Formats that need a copy come last, and MJPEG last of all.
pub(super) fn rank(code: FourCc) -> usize {
    FORMATS.iter().chain(&PACKED).take_while(|(known, _)| **known != code.0).count()
}

//! Reading and setting a device's format: its pixel format, size, planes and colour encoding.

use std::fmt;
use std::io;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc;

use super::device::{Device, decode_name};

/// The four-character code of a pixel format, such as `YUYV`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FourCc(pub(crate) [u8; 4]);

impl FourCc {
    pub(super) fn from_raw(code: u32) -> Self {
        Self(code.to_le_bytes())
    }

    pub(super) fn to_raw(self) -> u32 {
        u32::from_le_bytes(self.0)
    }
}

impl fmt::Display for FourCc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&decode_name(&self.0))
    }
}

/// A memory plane of a buffer. In most formats, one memory plane holds all planes of the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PlaneFormat {
    pub(crate) stride: u32,
    pub(crate) bytes: u32,
}

/// A format as the driver reports it, for a single-planar or a multi-planar device.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Format {
    pub(crate) code: FourCc,
    pub(crate) size: (u32, u32),
    pub(crate) planes: Vec<PlaneFormat>,
    /// `None` if the driver does not state the matrix.
    pub(crate) is_bt709: Option<bool>,
    /// `None` if the driver does not state the range.
    pub(crate) is_full_range: Option<bool>,
    /// A buffer holds one field or two, rather than a progressive frame.
    pub(crate) is_interlaced: bool,
}

impl Format {
    fn from_single_planar(pix: abi::v4l2_pix_format) -> Self {
        // SAFETY: both members of the union are plain numbers.
        let encoding = unsafe { pix.__bindgen_anon_1.ycbcr_enc };
        Self {
            code: FourCc::from_raw(pix.pixelformat),
            size: (pix.width, pix.height),
            planes: vec![PlaneFormat { stride: pix.bytesperline, bytes: pix.sizeimage }],
            is_bt709: is_bt709(pix.colorspace, encoding),
            is_full_range: is_full_range(pix.colorspace, pix.quantization),
            is_interlaced: is_interlaced(pix.field),
        }
    }

    fn from_multi_planar(pix: abi::v4l2_pix_format_mplane) -> Self {
        // SAFETY: both members of the union are plain numbers.
        let encoding = unsafe { pix.__bindgen_anon_1.ycbcr_enc };
        let planes = pix.plane_fmt.into_iter().take(pix.num_planes.into());
        Self {
            code: FourCc::from_raw(pix.pixelformat),
            size: (pix.width, pix.height),
            planes: planes
                .map(|plane| PlaneFormat { stride: plane.bytesperline, bytes: plane.sizeimage })
                .collect(),
            is_bt709: is_bt709(pix.colorspace, encoding.into()),
            is_full_range: is_full_range(pix.colorspace, pix.quantization.into()),
            is_interlaced: is_interlaced(pix.field),
        }
    }
}

/// A driver that leaves the encoding at its default means the one that its colour space implies.
fn is_bt709(colorspace: u32, encoding: u32) -> Option<bool> {
    match encoding {
        abi::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_709
        | abi::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_XV709 => Some(true),
        abi::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_DEFAULT => match colorspace {
            abi::v4l2_colorspace_V4L2_COLORSPACE_DEFAULT => None,
            abi::v4l2_colorspace_V4L2_COLORSPACE_REC709
            | abi::v4l2_colorspace_V4L2_COLORSPACE_DCI_P3 => Some(true),
            _ => Some(false),
        },
        _ => Some(false),
    }
}

fn is_full_range(colorspace: u32, quantization: u32) -> Option<bool> {
    if quantization != abi::v4l2_quantization_V4L2_QUANTIZATION_DEFAULT {
        Some(quantization == abi::v4l2_quantization_V4L2_QUANTIZATION_FULL_RANGE)
    } else if colorspace == abi::v4l2_colorspace_V4L2_COLORSPACE_JPEG {
        Some(true)
    } else {
        None
    }
}

fn is_interlaced(field: u32) -> bool {
    !matches!(field, abi::v4l2_field_V4L2_FIELD_ANY | abi::v4l2_field_V4L2_FIELD_NONE)
}

impl Device {
    /// Returns the format that the device is set to.
    pub(crate) fn format(&self) -> io::Result<Format> {
        let fill = |format: &mut abi::v4l2_format| format.type_ = self.buffer_type();
        // SAFETY: the request takes this struct, whose pointers are only for overlays.
        let current = unsafe { self.ioctl(vidioc::VIDIOC_G_FMT, fill) }?;
        Ok(self.decode_format(&current))
    }

    /// Asks for a format, and returns the one that the driver set, which may differ in any way. A
    /// `stride` of zero lets the driver choose.
    pub(crate) fn set_format(
        &self,
        code: FourCc,
        (width, height): (u32, u32),
        stride: u32,
    ) -> io::Result<Format> {
        // SAFETY: the request takes this struct, whose pointers are only for overlays. The union is
        // written as the buffer type says.
        let granted = unsafe {
            self.ioctl(vidioc::VIDIOC_S_FMT, |format: &mut abi::v4l2_format| {
                format.type_ = self.buffer_type();
                if self.is_multi_planar {
                    let pix = &mut format.fmt.pix_mp;
                    pix.pixelformat = code.to_raw();
                    pix.width = width;
                    pix.height = height;
                    pix.field = abi::v4l2_field_V4L2_FIELD_NONE;
                    pix.plane_fmt[0].bytesperline = stride;
                } else {
                    let pix = &mut format.fmt.pix;
                    pix.pixelformat = code.to_raw();
                    pix.width = width;
                    pix.height = height;
                    pix.field = abi::v4l2_field_V4L2_FIELD_NONE;
                    pix.bytesperline = stride;
                }
            })
        }?;
        Ok(self.decode_format(&granted))
    }

    fn decode_format(&self, format: &abi::v4l2_format) -> Format {
        // SAFETY: the union is read as the buffer type says, and both members hold plain numbers.
        unsafe {
            if self.is_multi_planar {
                Format::from_multi_planar(format.fmt.pix_mp)
            } else {
                Format::from_single_planar(format.fmt.pix)
            }
        }
    }
}

//! Formats, sizes and rates: which there are, and setting one.

use std::fmt;
use std::io;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc;

use super::{Device, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FourCc(pub(crate) [u8; 4]);

impl fmt::Display for FourCc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text(&self.0))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ModeInfo {
    pub(crate) code: FourCc,
    pub(crate) size: (u32, u32),
    /// For a driver that takes any size up to `size`.
    pub(crate) steps: Option<SizeSteps>,
    /// Its place in the driver's list of this format's sizes. `None` if the driver has no list.
    pub(crate) index: Option<u32>,
    /// An earlier mode has the same format and size. The driver tells only that one's rates.
    pub(crate) is_repeat: bool,
    pub(crate) rates: Rates,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SizeSteps {
    pub(crate) least: (u32, u32),
    pub(crate) step: (u32, u32),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rates {
    /// The quickest first. Of a range, its two ends.
    pub(crate) fps: Vec<f64>,
    pub(crate) is_range: bool,
}

/// A plane in memory. In most formats one holds all planes of the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PlaneFormat {
    pub(crate) stride: u32,
    pub(crate) bytes: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Format {
    pub(crate) code: FourCc,
    pub(crate) size: (u32, u32),
    pub(crate) planes: Vec<PlaneFormat>,
    /// Each is `None` if the driver leaves it at the default.
    pub(crate) is_bt709: Option<bool>,
    pub(crate) is_full_range: Option<bool>,
    /// A buffer holds one field or two, rather than a progressive frame.
    pub(crate) is_interlaced: bool,
}

fn rate(interval: abi::v4l2_fract) -> Option<f64> {
    (interval.numerator > 0 && interval.denominator > 0)
        .then(|| f64::from(interval.denominator) / f64::from(interval.numerator))
}

/// The size, or the largest of a range.
fn read_size(entry: &abi::v4l2_frmsizeenum) -> ((u32, u32), Option<SizeSteps>) {
    // SAFETY: both members of the union are plain numbers.
    let (size, range) =
        unsafe { (entry.__bindgen_anon_1.discrete, entry.__bindgen_anon_1.stepwise) };
    if entry.type_ == abi::v4l2_frmsizetypes_V4L2_FRMSIZE_TYPE_DISCRETE {
        return ((size.width, size.height), None);
    }
    let least = (range.min_width, range.min_height);
    let step = (range.step_width.max(1), range.step_height.max(1));
    ((range.max_width, range.max_height), Some(SizeSteps { least, step }))
}

impl Device {
    pub(crate) fn modes(&self) -> Vec<ModeInfo> {
        let fill = |it: &mut abi::v4l2_fmtdesc, index| {
            it.index = index;
            it.type_ = self.buffer_type();
        };
        // SAFETY: the request takes this struct, which has no pointers.
        let formats = unsafe { self.list(vidioc::VIDIOC_ENUM_FMT, fill) };
        formats.iter().flat_map(|it| self.modes_of(FourCc(it.pixelformat.to_le_bytes()))).collect()
    }

    fn modes_of(&self, code: FourCc) -> Vec<ModeInfo> {
        let fill = |it: &mut abi::v4l2_frmsizeenum, index| {
            it.index = index;
            it.pixel_format = u32::from_le_bytes(code.0);
        };
        // SAFETY: the request takes this struct, which has no pointers.
        let sizes = unsafe { self.list(vidioc::VIDIOC_ENUM_FRAMESIZES, fill) };
        let mode = |size, steps, index, is_repeat| ModeInfo {
            code,
            size,
            steps,
            index,
            is_repeat,
            rates: self.rates(code, size),
        };
        if sizes.is_empty() {
            // A capture card lists no sizes, and has that of its signal.
            return Vec::from_iter(self.format().map(|it| mode(it.size, None, None, false)));
        }
        let mut modes: Vec<ModeInfo> = Vec::new();
        for (index, entry) in (0..).zip(&sizes) {
            let (size, steps) = read_size(entry);
            let is_repeat = modes.iter().any(|earlier| earlier.size == size);
            modes.push(mode(size, steps, Some(index), is_repeat));
        }
        modes
    }

    pub(crate) fn rates(&self, code: FourCc, (width, height): (u32, u32)) -> Rates {
        let code = u32::from_le_bytes(code.0);
        let mut is_range = false;
        let fill = |it: &mut abi::v4l2_frmivalenum, index| {
            (it.index, it.pixel_format, it.width, it.height) = (index, code, width, height)
        };
        // SAFETY: the request takes this struct, which has no pointers, and its union is read as
        // the type beside it says.
        let intervals = unsafe {
            self.list(vidioc::VIDIOC_ENUM_FRAMEINTERVALS, fill).into_iter().flat_map(|it| match it
                .type_
            {
                abi::v4l2_frmivaltypes_V4L2_FRMIVAL_TYPE_DISCRETE => {
                    [it.__bindgen_anon_1.discrete; 2]
                }
                _ => {
                    is_range = true;
                    [it.__bindgen_anon_1.stepwise.min, it.__bindgen_anon_1.stepwise.max]
                }
            })
        };
        let mut fps: Vec<_> = intervals.filter_map(rate).collect();
        fps.sort_by(|a, b| b.total_cmp(a));
        fps.dedup();
        Rates { fps, is_range }
    }

    pub(crate) fn format(&self) -> io::Result<Format> {
        // SAFETY: the request takes this struct, whose pointers are only for overlays.
        unsafe {
            self.ask(vidioc::VIDIOC_G_FMT, |it: &mut abi::v4l2_format| {
                it.type_ = self.buffer_type()
            })
        }
        .map(|it| self.read_format(&it))
    }

    /// Returns what the driver made of it, which may be anything. A stride of zero leaves it free.
    pub(crate) fn set_format(
        &self,
        code: FourCc,
        (width, height): (u32, u32),
        stride: u32,
    ) -> io::Result<Format> {
        let code = u32::from_le_bytes(code.0);
        let field = abi::v4l2_field_V4L2_FIELD_NONE;
        // SAFETY: as in `format`; the union is written as the buffer type says.
        let granted = unsafe {
            self.ask(vidioc::VIDIOC_S_FMT, |it: &mut abi::v4l2_format| {
                it.type_ = self.buffer_type();
                if self.is_multi_planar {
                    let it = &mut it.fmt.pix_mp;
                    it.pixelformat = code;
                    it.width = width;
                    it.height = height;
                    it.field = field;
                    it.plane_fmt[0].bytesperline = stride;
                } else {
                    let it = &mut it.fmt.pix;
                    it.pixelformat = code;
                    it.width = width;
                    it.height = height;
                    it.field = field;
                    it.bytesperline = stride;
                }
            })
        };
        granted.map(|it| self.read_format(&it))
    }

    fn read_format(&self, format: &abi::v4l2_format) -> Format {
        // SAFETY: the unions hold plain numbers, and are read as the buffer type says.
        let (code, size, field, planes, [space, encoding, range]) = unsafe {
            if self.is_multi_planar {
                let it = format.fmt.pix_mp;
                let planes = { it.plane_fmt }.map(|plane| PlaneFormat {
                    stride: plane.bytesperline,
                    bytes: plane.sizeimage,
                });
                let planes = planes.into_iter().take(it.num_planes.into()).collect();
                (
                    it.pixelformat,
                    (it.width, it.height),
                    it.field,
                    planes,
                    [it.colorspace, it.__bindgen_anon_1.ycbcr_enc.into(), it.quantization.into()],
                )
            } else {
                let it = format.fmt.pix;
                let planes = vec![PlaneFormat { stride: it.bytesperline, bytes: it.sizeimage }];
                (
                    it.pixelformat,
                    (it.width, it.height),
                    it.field,
                    planes,
                    [it.colorspace, it.__bindgen_anon_1.ycbcr_enc, it.quantization],
                )
            }
        };
        let is_bt709 = match encoding {
            abi::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_DEFAULT => [
                abi::v4l2_colorspace_V4L2_COLORSPACE_REC709,
                abi::v4l2_colorspace_V4L2_COLORSPACE_DCI_P3,
            ]
            .contains(&space),
            _ => [
                abi::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_709,
                abi::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_XV709,
            ]
            .contains(&encoding),
        };
        let is_matrix_stated = space != abi::v4l2_colorspace_V4L2_COLORSPACE_DEFAULT
            || encoding != abi::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_DEFAULT;
        let is_bt709 = is_matrix_stated.then_some(is_bt709);
        let is_full_range = match range {
            abi::v4l2_quantization_V4L2_QUANTIZATION_DEFAULT => {
                (space == abi::v4l2_colorspace_V4L2_COLORSPACE_JPEG).then_some(true)
            }
            _ => Some(range == abi::v4l2_quantization_V4L2_QUANTIZATION_FULL_RANGE),
        };
        let is_interlaced =
            ![abi::v4l2_field_V4L2_FIELD_ANY, abi::v4l2_field_V4L2_FIELD_NONE].contains(&field);
        let code = FourCc(code.to_le_bytes());
        Format { code, size, planes, is_bt709, is_full_range, is_interlaced }
    }

    /// Asks for a rate, if one is given, and returns the one in force, if the driver tells.
    pub(crate) fn set_rate(&self, fps: Option<f64>) -> Option<f64> {
        let fill = |it: &mut abi::v4l2_streamparm| {
            it.type_ = self.buffer_type();
            it.parm.capture.timeperframe = abi::v4l2_fract {
                numerator: 1000,
                denominator: (fps.unwrap_or(0.0) * 1e3).round() as u32,
            };
        };
        // SAFETY: both requests take this struct, which has no pointers, and we capture.
        unsafe {
            let set = fps.and_then(|_| self.ask(vidioc::VIDIOC_S_PARM, fill).ok());
            rate(
                set.or_else(|| self.ask(vidioc::VIDIOC_G_PARM, fill).ok())?
                    .parm
                    .capture
                    .timeperframe,
            )
        }
    }
}

//! Listing a device's modes (its formats, sizes and rates), and reading and setting its rate.

use std::io;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc;

use super::device::Device;
use super::format::FourCc;
use super::node::Request;

/// A pixel format at one size, or at a range of sizes, as the driver lists it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ModeInfo {
    pub(crate) code: FourCc,
    /// The size, or the largest size of a range.
    pub(crate) size: (u32, u32),
    /// The smaller sizes, if the driver takes a range.
    pub(crate) steps: Option<SizeSteps>,
    /// The position in the driver's list of this format's sizes. `None` if the driver has no list.
    pub(crate) index: Option<u32>,
    /// An earlier mode has the same format and size. The driver reports only that mode's rates.
    pub(crate) is_duplicate: bool,
    pub(crate) rates: Rates,
}

/// A range of sizes. Each field is a width and a height.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SizeSteps {
    pub(crate) min: (u32, u32),
    pub(crate) step: (u32, u32),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rates {
    /// The rates, highest first. For a range, these are its two ends.
    pub(crate) fps: Vec<f64>,
    pub(crate) is_range: bool,
}

fn interval_to_fps(interval: abi::v4l2_fract) -> Option<f64> {
    if interval.numerator == 0 || interval.denominator == 0 {
        return None;
    }
    Some(f64::from(interval.denominator) / f64::from(interval.numerator))
}

/// Returns an entry's size. For a range, returns its largest size and its steps.
fn decode_size(entry: &abi::v4l2_frmsizeenum) -> ((u32, u32), Option<SizeSteps>) {
    // SAFETY: both members of the union are plain numbers.
    let range = unsafe {
        if entry.type_ == abi::v4l2_frmsizetypes_V4L2_FRMSIZE_TYPE_DISCRETE {
            let size = entry.__bindgen_anon_1.discrete;
            return ((size.width, size.height), None);
        }
        entry.__bindgen_anon_1.stepwise
    };
    let min = (range.min_width, range.min_height);
    let step = (range.step_width.max(1), range.step_height.max(1));
    ((range.max_width, range.max_height), Some(SizeSteps { min, step }))
}

impl Device {
    /// Returns every mode, in the driver's order.
    pub(crate) fn modes(&self) -> Vec<ModeInfo> {
        let fill = |entry: &mut abi::v4l2_fmtdesc, index| {
            entry.index = index;
            entry.type_ = self.buffer_type();
        };
        // SAFETY: the request takes this struct, which has no pointers.
        let entries = unsafe { self.enumerate(vidioc::VIDIOC_ENUM_FMT, fill) };
        let codes = entries.iter().map(|entry| FourCc::from_raw(entry.pixelformat));
        codes.flat_map(|code| self.modes_of(code)).collect()
    }

    fn modes_of(&self, code: FourCc) -> Vec<ModeInfo> {
        let fill = |entry: &mut abi::v4l2_frmsizeenum, index| {
            entry.index = index;
            entry.pixel_format = code.to_raw();
        };
        // SAFETY: the request takes this struct, which has no pointers.
        let entries = unsafe { self.enumerate(vidioc::VIDIOC_ENUM_FRAMESIZES, fill) };
        if entries.is_empty() {
            // A capture card lists no sizes. Its only size is that of its signal.
            let Ok(current) = self.format() else { return Vec::new() };
            let size = current.size;
            let rates = self.rates(code, size);
            return vec![ModeInfo {
                code,
                size,
                steps: None,
                index: None,
                is_duplicate: false,
                rates,
            }];
        }
        let mut modes: Vec<ModeInfo> = Vec::new();
        for (index, entry) in (0..).zip(&entries) {
            let (size, steps) = decode_size(entry);
            let is_duplicate = modes.iter().any(|earlier| earlier.size == size);
            let rates = self.rates(code, size);
            modes.push(ModeInfo { code, size, steps, index: Some(index), is_duplicate, rates });
        }
        modes
    }

    /// Returns the rates that the driver lists for a format at one size.
    pub(crate) fn rates(&self, code: FourCc, (width, height): (u32, u32)) -> Rates {
        let fill = |entry: &mut abi::v4l2_frmivalenum, index| {
            entry.index = index;
            entry.pixel_format = code.to_raw();
            entry.width = width;
            entry.height = height;
        };
        let mut intervals = Vec::new();
        let mut is_range = false;
        // SAFETY: the request takes this struct, which has no pointers. Its union is read as the
        // entry's type says.
        unsafe {
            for entry in self.enumerate(vidioc::VIDIOC_ENUM_FRAMEINTERVALS, fill) {
                if entry.type_ == abi::v4l2_frmivaltypes_V4L2_FRMIVAL_TYPE_DISCRETE {
                    intervals.push(entry.__bindgen_anon_1.discrete);
                } else {
                    let range = entry.__bindgen_anon_1.stepwise;
                    intervals.extend([range.min, range.max]);
                    is_range = true;
                }
            }
        }
        let mut fps: Vec<_> = intervals.into_iter().filter_map(interval_to_fps).collect();
        fps.sort_by(|a, b| b.total_cmp(a));
        fps.dedup();
        Rates { fps, is_range }
    }

    /// Returns the rate that the device is set to, if the driver reports one.
    pub(crate) fn rate(&self) -> Option<f64> {
        let interval = self.interval_ioctl(vidioc::VIDIOC_G_PARM, 0.0).ok()?;
        interval_to_fps(interval)
    }

    /// Asks for a rate, and returns the one that the device is then set to, if the driver reports
    /// one.
    pub(crate) fn set_rate(&self, fps: f64) -> Option<f64> {
        match self.interval_ioctl(vidioc::VIDIOC_S_PARM, fps) {
            Ok(interval) => interval_to_fps(interval),
            Err(_) => self.rate(),
        }
    }

    /// Makes `VIDIOC_G_PARM` or `VIDIOC_S_PARM`, and returns the frame interval.
    fn interval_ioctl(&self, request: Request, fps: f64) -> io::Result<abi::v4l2_fract> {
        let fill = |parameters: &mut abi::v4l2_streamparm| {
            parameters.type_ = self.buffer_type();
            parameters.parm.capture.timeperframe =
                abi::v4l2_fract { numerator: 1000, denominator: (fps * 1e3).round() as u32 };
        };
        // SAFETY: both requests take this struct, which has no pointers. The union is read as the
        // buffer type says.
        unsafe { Ok(self.ioctl(request, fill)?.parm.capture.timeperframe) }
    }
}

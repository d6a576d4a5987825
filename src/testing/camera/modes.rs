//! The scripted camera's formats, sizes, rates and signal. Tegra's follow NVIDIA's
//! `camera_common.c`, and the HDMI receiver's follow V4L2's rules for digital video timings.

use std::ffi::c_void;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc::*;

use super::{Answer, Driver, SIZE, State, picture, write_name};
use crate::sys::v4l2::Request;
use crate::sys::v4l2::signal::*;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Mode {
    pub(crate) code: [u8; 4],
    pub(crate) size: (u32, u32),
    /// Makes this a range of even sizes up to `size`. A smaller size has a higher rate.
    pub(crate) least_size: Option<(u32, u32)>,
    /// The rate at `size`.
    pub(crate) fps: u32,
}

/// The IMX219's modes as its driver lists them on Nano. The last repeats a size.
pub(crate) const IMX219: [Mode; 6] = [
    Mode::new(b"RG10", (3280, 2464), 21),
    Mode::new(b"RG10", (3280, 1848), 28),
    Mode::new(b"RG10", (1920, 1080), 30),
    Mode::new(b"RG10", (1640, 1232), 30),
    Mode::new(b"RG10", (1280, 720), 60),
    Mode::new(b"RG10", (1280, 720), 120),
];

impl Mode {
    pub(crate) const fn new(code: &[u8; 4], size: (u32, u32), fps: u32) -> Self {
        Self { code: *code, size, least_size: None, fps }
    }

    /// Returns this mode at one size, if it has that size.
    fn at_size(self, (width, height): (u32, u32)) -> Option<Self> {
        let least = self.least_size.unwrap_or(self.size);
        let fits =
            (least.0..=self.size.0).contains(&width) && (least.1..=self.size.1).contains(&height);
        let fps = || self.fps * self.size.0 * self.size.1 / (width * height);
        fits.then(|| Self { size: (width, height), fps: fps(), ..self })
    }

    fn row_bytes(self) -> u32 {
        let bits = match &self.code {
            b"GREY" => 8,
            b"pRAA" | b"Y10P" => 10,
            b"pRCC" => 12,
            b"BGR3" | b"NV24" => 24,
            _ => 16,
        };
        self.size.0 * bits / 8
    }

    /// Returns the mode as video timings with no blanking.
    fn timings(self) -> abi::v4l2_dv_timings {
        // SAFETY: all zeros is valid for this struct.
        let mut timings: abi::v4l2_dv_timings = unsafe { std::mem::zeroed() };
        timings.__bindgen_anon_1.bt.width = self.size.0;
        timings.__bindgen_anon_1.bt.height = self.size.1;
        timings.__bindgen_anon_1.bt.pixelclock = (self.size.0 * self.size.1 * self.fps).into();
        timings
    }
}

fn interval(fps: u32) -> abi::v4l2_fract {
    abi::v4l2_fract { numerator: 1, denominator: fps }
}

impl State {
    pub(super) fn set_mode(&mut self, mode: Mode, stride: u32) {
        self.current_mode = mode;
        self.stride = stride.max(mode.row_bytes());
        self.picture = match (&mode.code, mode.size) {
            (b"YUYV", SIZE) => picture(self.stride),
            _ => vec![128; (self.stride * mode.size.1) as usize],
        };
    }

    fn modes_of(&self, code: u32) -> impl Iterator<Item = Mode> {
        self.modes.iter().copied().filter(move |mode| mode.code == code.to_le_bytes())
    }

    /// Returns the mode that the driver grants. For one that it lacks, it substitutes its first.
    fn mode_for(&self, asked: &abi::v4l2_pix_format) -> Result<Mode, i32> {
        let size = self.only_size.unwrap_or((asked.width, asked.height));
        let by_size = self.modes_of(asked.pixelformat).find_map(|mode| mode.at_size(size));
        let number = self.controls.get("Sensor Mode").filter(|_| !self.ignores_sensor_mode);
        let mode = match number.and_then(|&number| self.modes.get(number as usize)) {
            Some(by_number) => by_number.at_size(size),
            None if self.driver != Driver::Hdmi => by_size,
            None if asked.pixelformat.to_le_bytes() == self.current_mode.code => {
                Some(self.current_mode)
            }
            None => return Err(libc::EINVAL),
        };
        Ok(mode.unwrap_or(self.modes[0]))
    }

    fn write_format(&self, format: &mut abi::v4l2_pix_format) {
        format.pixelformat = u32::from_le_bytes(self.current_mode.code);
        format.width = self.current_mode.size.0;
        format.height = self.current_mode.size.1;
        format.bytesperline = self.stride;
        format.sizeimage = self.stride * self.current_mode.size.1;
    }

    fn list_size(&self, entry: &mut abi::v4l2_frmsizeenum) -> Result<(), i32> {
        let mode =
            self.modes_of(entry.pixel_format).nth(entry.index as usize).ok_or(libc::EINVAL)?;
        let (width, height) = mode.size;
        if let Some((min_width, min_height)) = mode.least_size {
            entry.type_ = abi::v4l2_frmsizetypes_V4L2_FRMSIZE_TYPE_STEPWISE;
            entry.__bindgen_anon_1.stepwise = abi::v4l2_frmsize_stepwise {
                min_width,
                max_width: width,
                step_width: 2,
                min_height,
                max_height: height,
                step_height: 2,
            };
        } else {
            entry.type_ = abi::v4l2_frmsizetypes_V4L2_FRMSIZE_TYPE_DISCRETE;
            entry.__bindgen_anon_1.discrete = abi::v4l2_frmsize_discrete { width, height };
        }
        Ok(())
    }

    /// Lists the rate of the first mode that has the size.
    fn list_rate(&self, entry: &mut abi::v4l2_frmivalenum) -> Result<(), i32> {
        let size = (entry.width, entry.height);
        let mode = self.modes_of(entry.pixel_format).find_map(|mode| mode.at_size(size));
        let mode = mode.filter(|_| entry.index == 0).ok_or(libc::EINVAL)?;
        entry.type_ = abi::v4l2_frmivaltypes_V4L2_FRMIVAL_TYPE_DISCRETE;
        entry.__bindgen_anon_1.discrete = interval(mode.fps);
        Ok(())
    }

    fn list_format(&self, entry: &mut abi::v4l2_fmtdesc) -> Result<(), i32> {
        let mut codes: Vec<_> = self.modes.iter().map(|mode| mode.code).collect();
        codes.dedup();
        let code = codes.get(entry.index as usize).ok_or(libc::EINVAL)?;
        entry.pixelformat = u32::from_le_bytes(*code);
        Ok(())
    }

    fn describe(&self, info: &mut abi::v4l2_capability) {
        let (driver, card) = match self.driver {
            Driver::Uvc => ("uvcvideo", "Webcam"),
            Driver::Tegra | Driver::Nano => ("tegra-video", "vi-output, imx219 9-0010"),
            Driver::Hdmi => ("hdmirx", "Receiver"),
        };
        write_name(&mut info.driver, driver);
        write_name(&mut info.card, card);
        info.capabilities = abi::V4L2_CAP_VIDEO_CAPTURE | abi::V4L2_CAP_STREAMING;
    }

    /// Handles the ioctls for capabilities, formats, rates and the signal.
    ///
    /// # Safety
    /// The same as for [`Node::ioctl`](crate::sys::v4l2::Node::ioctl).
    pub(super) unsafe fn answer_on_modes(
        &mut self,
        request: Request,
        argument: *mut c_void,
    ) -> Answer {
        let is_hdmi = self.driver == Driver::Hdmi;
        let has_timings = is_hdmi && !self.lacks_timings;
        // A receiver without timings follows its signal by itself.
        if let Some(signal) = self.signal
            && self.lacks_timings
            && signal != self.current_mode
        {
            self.set_mode(signal, 0);
        }
        // SAFETY: the caller guarantees that the argument is the request's struct.
        unsafe {
            match request {
                VIDIOC_QUERYCAP => self.describe(&mut *argument.cast()),
                VIDIOC_ENUM_FMT => return Some(self.list_format(&mut *argument.cast())),
                VIDIOC_ENUM_FRAMESIZES if !is_hdmi => {
                    return Some(self.list_size(&mut *argument.cast()));
                }
                VIDIOC_ENUM_FRAMEINTERVALS if !is_hdmi => {
                    return Some(self.list_rate(&mut *argument.cast()));
                }
                VIDIOC_G_FMT => {
                    self.write_format(&mut (*argument.cast::<abi::v4l2_format>()).fmt.pix)
                }
                VIDIOC_S_FMT => {
                    let format = &mut (*argument.cast::<abi::v4l2_format>()).fmt.pix;
                    return Some(self.mode_for(format).map(|mode| {
                        self.set_mode(mode, format.bytesperline);
                        self.write_format(format);
                    }));
                }
                VIDIOC_G_PARM | VIDIOC_S_PARM if self.driver == Driver::Uvc => {
                    let parameters = &mut *argument.cast::<abi::v4l2_streamparm>();
                    parameters.parm.capture.timeperframe = interval(self.current_mode.fps);
                }
                VIDIOC_QUERY_DV_TIMINGS if has_timings => {
                    let signal = self.signal.ok_or(libc::ENOLINK);
                    return Some(signal.map(|signal| *argument.cast() = signal.timings()));
                }
                VIDIOC_G_DV_TIMINGS if has_timings => {
                    *argument.cast() = self.current_mode.timings()
                }
                VIDIOC_S_DV_TIMINGS if has_timings => {
                    let asked = (*argument.cast::<abi::v4l2_dv_timings>()).__bindgen_anon_1.bt;
                    self.set_mode(Mode { size: (asked.width, asked.height), ..self.signal? }, 0);
                }
                VIDIOC_SUBSCRIBE_EVENT if has_timings => self.is_subscribed = true,
                VIDIOC_DQEVENT if std::mem::take(&mut self.has_event) => {
                    (*argument.cast::<abi::v4l2_event>()).type_ = abi::V4L2_EVENT_SOURCE_CHANGE;
                }
                _ => return None,
            }
        }
        Some(Ok(()))
    }
}

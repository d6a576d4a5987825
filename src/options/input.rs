//! The options that describe a source's frames: their format, their timing and their processing.

use std::path::PathBuf;
use std::time::Duration;

use super::builder::Builder;
use super::parse;
use crate::{Flip, Gamma, GpuImport, Matrix, Padding, PixelFormat, Range, Source};

/// These options can be given for the whole run, and again for one source.
#[derive(clap::Args, Clone)]
pub struct InputOptions {
    /// The size of a camera's frames, of raw ones, which need it, or of the synthetic scene
    /// [default: a camera's best up to 1080p, or 1280x720]
    #[arg(long, value_name = "WxH", value_parser = parse::size)]
    size: Option<(u32, u32)>,
    /// yuyv, uyvy, yvyu, nv12, nv21, nv16, nv24, yuv420, yuv411, yuv422, yuv444, grey, rgb24, bgr24,
    /// rgba or bgrx; y10, y12 or y16; rggb, bggr, grbg or gbrg with 8, 10, 12, 14 or 16, as in
    /// rggb10; for a camera, mjpeg [default: a camera's best, the file's extension, or yuyv]
    #[arg(long, value_parser = Format::parse)]
    format: Option<Format>,
    /// The bytes from one row of a raw frame to the next [default: no padding]
    #[arg(long, value_name = "BYTES")]
    stride: Option<u32>,
    /// The bytes from one row of a chroma plane to the next [default: in proportion to --stride]
    #[arg(long, value_name = "BYTES")]
    chroma_stride: Option<u32>,
    /// none, or gstreamer for raw frames as GStreamer pads them [default: none]
    #[arg(long)]
    padding: Option<Padding>,
    /// Frames a second [default: a camera's best up to 60, the file's own, or 30]
    #[arg(long, value_name = "N", value_parser = parse::rate)]
    fps: Option<f64>,
    /// bt601 or bt709 [default: bt601]
    #[arg(long)]
    matrix: Option<Matrix>,
    /// limited or full [default: the Y4M header's; or limited, but full for grey and RGB]
    #[arg(long)]
    range: Option<Range>,
    /// Start a file again when it ends
    #[arg(long = "loop")]
    looped: bool,
    /// Set one of the camera's controls, as `steadyframe cameras` names them; can be repeated
    #[arg(long = "control", value_name = "NAME=VALUE", value_parser = parse::control)]
    controls: Vec<(String, String)>,
    /// The time from a camera's start-of-frame stamp to the frame's end [default: estimated]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    readout: Option<Duration>,
    /// The camera or the pipe's writer waits for a trigger, so a pause loses no frames
    #[arg(long)]
    pub triggered: bool,
    /// Fail if the camera's or GStreamer's frames would have to be copied
    #[arg(long)]
    strict_zero_copy: bool,
    /// How GStreamer's frames in the GPU's memory are read: cached, which imports each buffer once;
    /// per-frame; or off, which copies them [default: cached]
    #[arg(long, value_name = "HOW")]
    gpu_import: Option<GpuImport>,
    /// Fail when the camera or the stream fails, rather than wait for it to come back
    #[arg(long)]
    no_reconnect: bool,
    /// Keep only this part of the frame, as in 640x480+320+120
    #[arg(long, value_name = "WxH+X+Y", value_parser = parse::crop)]
    crop: Option<[u32; 4]>,
    /// 0, 90, 180 or 270, clockwise, after the crop
    #[arg(long, value_name = "DEGREES", value_parser = parse_rotation, allow_negative_numbers = true)]
    rotate: Option<u32>,
    /// Mirror the picture, after the rotation: horizontal, which is the default, vertical or none
    #[arg(long, value_name = "AXIS", num_args = 0..=1, default_missing_value = "horizontal")]
    flip: Option<Flip>,
    /// Remove the lens's distortion, before the crop, by a calibration file of ROS or OpenCV; or none
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    pub(super) undistort: Option<PathBuf>,

    /// Leave a raw camera's data as they are: no black level, level window, gamma, white balance or
    /// exposure control, unless that is asked for
    #[arg(long, help_heading = "Raw sensors")]
    neutral: bool,
    /// The bits below a sample in its 16-bit word [default: the chip's, checked against the frames]
    #[arg(long, value_name = "BITS", help_heading = "Raw sensors")]
    shift: Option<u32>,
    /// The sample that is black, after the shift [default: estimated for a Bayer camera, else 0]
    #[arg(long, value_name = "SAMPLE", help_heading = "Raw sensors")]
    black_level: Option<u32>,
    /// The samples that are black and white, as in 29315:31015; or auto, or off [default: auto for a
    /// y16 camera that uses a small part of its range, else off]
    #[arg(long, value_name = "LOW:HIGH", value_parser = LevelWindow::parse)]
    #[arg(help_heading = "Raw sensors")]
    level_window: Option<LevelWindow>,
    /// srgb or linear [default: srgb for a Bayer camera, else linear]
    #[arg(long, help_heading = "Raw sensors")]
    gamma: Option<Gamma>,
    /// auto, off, or gains as in 1.8:1:1.5 [default: auto for a Bayer camera, else off]
    #[arg(long, value_name = "R:G:B", value_parser = WhiteBalance::parse)]
    #[arg(help_heading = "Raw sensors")]
    white_balance: Option<WhiteBalance>,
    /// auto or off; to set it, use --control [default: auto for a Bayer camera, unless --control
    /// sets its exposure or gain]
    #[arg(long, value_name = "MODE", value_parser = parse_auto, help_heading = "Raw sensors")]
    exposure: Option<bool>,
}

impl InputOptions {
    /// Applies the options that were given, and leaves the source's other settings as they are.
    pub fn apply(&self, source: Source) -> Source {
        let source = self.apply_format(source);
        let source = self.apply_capture(source);
        self.apply_raw_processing(source)
    }

    fn apply_format(&self, mut source: Source) -> Source {
        if let Some((width, height)) = self.size {
            source = source.size(width, height);
        }
        if let Some([left, top, width, height]) = self.crop {
            source = source.crop(left, top, width, height);
        }
        source
            .with(self.format, |source, format| match format {
                Format::Pixels(pixels) => source.format(pixels),
                Format::Mjpeg => source.mjpeg(),
            })
            .with(self.stride, Source::stride)
            .with(self.chroma_stride, Source::chroma_stride)
            .with(self.padding, Source::padding)
            .with(self.matrix, Source::matrix)
            .with(self.range, Source::range)
            .with(self.rotate, Source::rotate)
            .with(self.flip, Source::flip)
            .with(self.undistort.as_ref(), |source, path| match path.to_str() {
                Some("none") => source.keep_distortion(),
                _ => source.undistort(path),
            })
    }

    fn apply_capture(&self, mut source: Source) -> Source {
        for (name, value) in &self.controls {
            source = source.control(name, value);
        }
        if self.looped {
            source = source.looped(true);
        }
        if self.triggered {
            source = source.triggered(true);
        }
        if self.strict_zero_copy {
            source = source.strict_zero_copy(true);
        }
        if self.no_reconnect {
            source = source.reconnect(false);
        }
        source
            .with(self.gpu_import, Source::gpu_import)
            .with(self.fps, Source::fps)
            .with(self.readout, Source::readout)
    }

    fn apply_raw_processing(&self, mut source: Source) -> Source {
        if self.neutral {
            source = source.neutral(true);
        }
        source
            .with(self.shift, Source::shift)
            .with(self.black_level, Source::black_level)
            .with(self.level_window, |source, window| match window {
                LevelWindow::Auto(is_on) => source.auto_level_window(is_on),
                LevelWindow::Fixed { low, high } => source.level_window(low, high),
            })
            .with(self.gamma, Source::gamma)
            .with(self.white_balance, |source, balance| match balance {
                WhiteBalance::Auto(is_on) => source.auto_white_balance(is_on),
                WhiteBalance::Gains(gains) => source.white_balance(gains),
            })
            .with(self.exposure, Source::auto_exposure)
    }
}

/// The value of `--format`.
#[derive(Clone, Copy)]
enum Format {
    Pixels(PixelFormat),
    Mjpeg,
}

impl Format {
    fn parse(text: &str) -> Result<Self, String> {
        if ["mjpeg", "mjpg", "jpeg"].iter().any(|name| text.trim().eq_ignore_ascii_case(name)) {
            return Ok(Self::Mjpeg);
        }
        text.parse().map(Self::Pixels).map_err(|error| format!("{error}, or mjpeg"))
    }
}

/// The value of `--white-balance`.
#[derive(Clone, Copy)]
enum WhiteBalance {
    Auto(bool),
    Gains([f32; 3]),
}

impl WhiteBalance {
    fn parse(text: &str) -> Result<Self, String> {
        if let Ok(is_on) = parse_auto(text) {
            return Ok(Self::Auto(is_on));
        }
        let remedy = "give auto, off, or the gains of red, green and blue, as in 1.8:1:1.5";
        parse::channels(text).map(Self::Gains).map_err(|_| remedy.into())
    }
}

/// The value of `--level-window`.
#[derive(Clone, Copy)]
enum LevelWindow {
    Auto(bool),
    Fixed { low: u32, high: u32 },
}

impl LevelWindow {
    fn parse(text: &str) -> Result<Self, String> {
        if let Ok(is_on) = parse_auto(text) {
            return Ok(Self::Auto(is_on));
        }
        let remedy = "give auto, off, or the samples that are black and white, as in 29315:31015";
        let separators = [":", "..", ",", "-"];
        let (low, high) =
            separators.iter().find_map(|separator| text.split_once(separator)).ok_or(remedy)?;
        let low = low.trim().parse().map_err(|_| remedy)?;
        let high = high.trim().parse().map_err(|_| remedy)?;
        Ok(Self::Fixed { low, high })
    }
}

/// Parses degrees clockwise. A negative turn is counterclockwise.
fn parse_rotation(text: &str) -> Result<u32, String> {
    match text.trim().parse::<i32>() {
        Ok(degrees @ (-270 | -180 | -90 | 0 | 90 | 180 | 270)) => {
            Ok(degrees.rem_euclid(360) as u32)
        }
        _ => Err("give 0, 90, 180 or 270, in degrees clockwise".into()),
    }
}

/// Parses the switch of an automatic control, and returns whether the control is on.
fn parse_auto(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "auto" | "on" => Ok(true),
        "off" | "manual" => Ok(false),
        _ => Err("give auto or off; a value is set as in --control exposure=10000".into()),
    }
}

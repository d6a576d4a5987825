//! [`Source`], the public builder that holds a user's settings for one source.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::location::{GpuImport, Location};
use super::saved;
use crate::base::error::{Error, Result};
use crate::image::{
    Flip, FrameFormat, Gamma, Matrix, Padding, PixelFormat, Range, View, read_calibration,
};
use crate::raw::{RawOptions, WindowOption};
use crate::sys;
use crate::sys::io::canonical_path;

pub(super) const DEFAULT_FPS: f64 = 30.0;

/// Says where frames come from. Nothing is opened until the pipeline is prepared.
///
/// A Y4M file or stream supplies its own size, format, rate and range. Raw frames need a
/// [`size`](Self::size), and a [`format`](Self::format) unless they are YUYV.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub(super) origin: Origin,
    pub(super) name: Option<String>,
    pub(super) is_mjpeg: bool,
    pub(super) size: Option<(u32, u32)>,
    pub(super) format: Option<PixelFormat>,
    pub(super) stride: Option<u32>,
    pub(super) chroma_stride: Option<u32>,
    pub(super) padding: Option<Padding>,
    pub(super) fps: Option<f64>,
    pub(super) matrix: Option<Matrix>,
    pub(super) range: Option<Range>,
    pub(super) looped: bool,
    pub(super) controls: Vec<(String, String)>,
    pub(super) readout: Option<Duration>,
    pub(super) is_triggered: bool,
    pub(super) is_strictly_zero_copy: bool,
    pub(super) gpu_import: GpuImport,
    pub(super) fails_on_outage: bool,
    /// The left edge, the top edge, the width and the height.
    pub(super) crop: Option<[u32; 4]>,
    pub(super) rotation: Option<u32>,
    pub(super) flip: Option<Flip>,
    pub(super) undistortion: Undistortion,
    pub(super) raw: RawOptions,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Undistortion {
    /// None, unless saved frames bring the lens of the run that saved them.
    #[default]
    AsSaved,
    Off,
    Calibration(PathBuf),
}

#[derive(Clone, Debug, Default)]
pub(super) enum Origin {
    #[default]
    Synthetic,
    Path(PathBuf),
    Stdin,
    Camera(PathBuf),
    Gstreamer(Location),
    Fed {
        is_in_place: bool,
    },
}

impl Source {
    /// A moving, textured scene that never ends: 1280×720 YUYV at 30 fps, unless told otherwise.
    pub fn synthetic() -> Self {
        Self::default()
    }

    /// A Y4M or raw file, saved frames, or a video such as an MP4, played on a camera's schedule. A
    /// video needs GStreamer. A named pipe sets its own pace.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { origin: Origin::Path(path.into()), ..Self::default() }
    }

    /// Y4M or raw frames on standard input, at the pace at which they arrive. A file that is
    /// redirected there is played as a file.
    pub fn stdin() -> Self {
        Self { origin: Origin::Stdin, ..Self::default() }
    }

    /// A V4L2 camera, such as `/dev/video0`. What is not set is chosen: the largest mode up to 1080p
    /// that reaches 30 fps. A setting that the driver would swap for another is an error.
    pub fn camera(path: impl Into<PathBuf>) -> Self {
        Self { origin: Origin::Camera(path.into()), ..Self::default() }
    }

    /// A GStreamer pipeline, as `gst-launch-1.0` takes it. It ends in raw video, with an `appsink` or
    /// with no sink. A live pipeline's frames are timed from their stamps, and any other is played
    /// like a file.
    pub fn gstreamer(pipeline: impl Into<String>) -> Self {
        Self { origin: Origin::Gstreamer(Location::Launch(pipeline.into())), ..Self::default() }
    }

    /// A Jetson's CSI camera, through Argus and the image processor: 1920×1080 at 30 fps, unless told
    /// otherwise. Sensors are counted from 0. This has never run on a Jetson.
    pub fn csi(sensor: u32) -> Self {
        Self { origin: Origin::Gstreamer(Location::Csi(sensor)), ..Self::default() }
    }

    /// A network camera, through GStreamer. No message or report has the URL's password.
    pub fn rtsp(url: impl Into<String>) -> Self {
        Self { origin: Origin::Gstreamer(Location::Rtsp(url.into())), ..Self::default() }
    }

    /// Frames that the program has in host memory, each copied once: see [`Feeder`](crate::Feeder). It
    /// needs a [`size`](Self::size), and a [`format`](Self::format) unless they are YUYV.
    pub fn fed() -> Self {
        Self { origin: Origin::Fed { is_in_place: false }, ..Self::default() }
    }

    /// Like [`fed`](Self::fed), but with no copy, for frames that the GPU can read where they lie.
    pub fn fed_in_place() -> Self {
        Self { origin: Origin::Fed { is_in_place: true }, ..Self::default() }
    }

    /// Returns whether the file begins like those that [`Pipeline::save`](crate::Pipeline::save)
    /// writes.
    pub fn is_saved_at(path: impl AsRef<Path>) -> bool {
        sys::io::begins_with(path.as_ref(), saved::MAGIC)
    }

    /// Sets the name that reports and the log use for the source. The default is its path.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Has a camera send MJPEG, which is decoded to RGB on a thread of its own. It takes the place
    /// of a [`format`](Self::format).
    pub fn mjpeg(self) -> Self {
        Self { is_mjpeg: true, format: None, ..self }
    }

    /// Sets one of a camera's controls to a number, or to an entry of its menu. Controls are set in
    /// the order of these calls.
    pub fn control(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.controls.push((name.into(), value.to_string()));
        self
    }

    /// Sets how long after its timestamp a frame is complete, for a camera that stamps the start of
    /// a frame. The default is an estimate.
    pub fn readout(self, readout: Duration) -> Self {
        Self { readout: Some(readout), ..self }
    }

    /// Says that a camera, a pipe or a fed source sends frames on a trigger, so that a pause is
    /// neither a loss nor an outage.
    pub fn triggered(self, is_triggered: bool) -> Self {
        Self { is_triggered, ..self }
    }

    /// Makes it an error if a camera's or GStreamer's frames can only be had with a copy.
    pub fn strict_zero_copy(self, is_strictly_zero_copy: bool) -> Self {
        Self { is_strictly_zero_copy, ..self }
    }

    /// Sets how GStreamer's frames are read if they are in the GPU's memory.
    pub fn gpu_import(self, gpu_import: GpuImport) -> Self {
        Self { gpu_import, ..self }
    }

    /// Sets whether a camera or a live stream that fails is waited for and opened again. By default it is.
    pub fn reconnect(self, reconnect: bool) -> Self {
        Self { fails_on_outage: !reconnect, ..self }
    }

    /// Sets the frame's size. Each side can be 16 to 8192 pixels.
    pub fn size(self, width: u32, height: u32) -> Self {
        Self { size: Some((width, height)), ..self }
    }

    /// Sets the pixel format.
    pub fn format(self, format: PixelFormat) -> Self {
        Self { format: Some(format), is_mjpeg: false, ..self }
    }

    /// Sets the bytes from one row of the first plane to the next. The default is no padding.
    pub fn stride(self, bytes: u32) -> Self {
        Self { stride: Some(bytes), ..self }
    }

    /// Sets the bytes from one row of a chroma plane to the next. The default is in proportion to the
    /// [`stride`](Self::stride).
    pub fn chroma_stride(self, bytes: u32) -> Self {
        Self { chroma_stride: Some(bytes), ..self }
    }

    /// Says how raw frames are padded, where a [`stride`](Self::stride) alone cannot.
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding: Some(padding), ..self }
    }

    /// Sets the frame rate. If a pipe or a fed source falls silent, the rate decides how many
    /// frames count as lost.
    pub fn fps(self, fps: f64) -> Self {
        Self { fps: Some(fps), ..self }
    }

    /// Sets the colour matrix. The default is BT.601.
    pub fn matrix(self, matrix: Matrix) -> Self {
        Self { matrix: Some(matrix), ..self }
    }

    /// Sets the range. The default is limited for Y'CbCr, and full for grey, RGB and raw.
    pub fn range(self, range: Range) -> Self {
        Self { range: Some(range), ..self }
    }

    /// Starts a file again when it ends.
    pub fn looped(self, looped: bool) -> Self {
        Self { looped, ..self }
    }

    /// Keeps only this part of the frame: its left and top edge, width and height, in the sensor's
    /// pixels. Nothing else of the frame is read. With [`undistort`](Self::undistort), it is a part
    /// of the corrected frame.
    pub fn crop(self, left: u32, top: u32, width: u32, height: u32) -> Self {
        Self { crop: Some([left, top, width, height]), ..self }
    }

    /// Rotates the picture, after any crop, by 0, 90, 180 or 270 degrees clockwise.
    pub fn rotate(self, degrees: u32) -> Self {
        Self { rotation: Some(degrees), ..self }
    }

    /// Mirrors the picture, after any rotation.
    pub fn flip(self, flip: Flip) -> Self {
        Self { flip: Some(flip), ..self }
    }

    /// Removes the lens's distortion, and rectifies the frame if the calibration says how. The file
    /// is ROS's `camera_info` YAML, or one of OpenCV's. Any crop, rotation and flip follow.
    pub fn undistort(self, calibration: impl Into<PathBuf>) -> Self {
        Self { undistortion: Undistortion::Calibration(calibration.into()), ..self }
    }

    /// Leaves the lens's distortion in. That is the default, except for frames that were saved by a
    /// run that [undistorted](Self::undistort) them.
    pub fn keep_distortion(self) -> Self {
        Self { undistortion: Undistortion::Off, ..self }
    }

    /// Leaves a raw camera's data as they are: no black level, level window, gamma, white balance
    /// or exposure control, unless that is set. Files are neutral anyway.
    pub fn neutral(mut self, is_neutral: bool) -> Self {
        self.raw.is_neutral = is_neutral;
        self
    }

    /// Sets how many bits of each word lie below a raw sample. The default is the usual shift of
    /// the camera's chip, unless the frames rule that out.
    pub fn shift(mut self, bits: u32) -> Self {
        self.raw.shift = Some(bits);
        self
    }

    /// Sets the raw sample that is black, after the shift.
    pub fn black_level(mut self, sample: u32) -> Self {
        self.raw.black_level = Some(sample);
        self
    }

    /// Stretches the raw samples from `low` to `high`, after the shift, to run from black to white. It
    /// takes the place of a [`black_level`](Self::black_level).
    pub fn level_window(mut self, low: u32, high: u32) -> Self {
        self.raw.window = Some(WindowOption::Fixed { low, high });
        self
    }

    /// Sets whether a [`level_window`](Self::level_window) follows the scene of a grey sensor. The
    /// default is on for a Y16 camera that uses a small part of its range, as a thermal one does.
    pub fn auto_level_window(mut self, is_on: bool) -> Self {
        self.raw.window = Some(if is_on { WindowOption::Automatic } else { WindowOption::Off });
        self
    }

    /// Sets how raw samples are encoded. The default is sRGB for a Bayer camera, and else linear.
    pub fn gamma(mut self, gamma: Gamma) -> Self {
        self.raw.gamma = Some(gamma);
        self
    }

    /// Sets the gains of Bayer's red, green and blue, each 0.125 to 8, in place of the automatic ones.
    pub fn white_balance(mut self, gains: [f32; 3]) -> Self {
        self.raw.gains = Some(gains);
        self.raw.auto_white_balance = None;
        self
    }

    /// Sets whether a Bayer source's white balance follows the scene. The default is on for a
    /// camera, and off for a file.
    pub fn auto_white_balance(mut self, is_on: bool) -> Self {
        self.raw.auto_white_balance = Some(is_on);
        self
    }

    /// Sets whether a raw camera's exposure and gain follow the scene. The default is on for Bayer,
    /// unless one of the two is set as a [`control`](Self::control).
    pub fn auto_exposure(mut self, is_on: bool) -> Self {
        self.raw.auto_exposure = Some(is_on);
        self
    }
}

impl Source {
    pub(crate) fn given_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(crate) fn is_fed(&self) -> bool {
        matches!(self.origin, Origin::Fed { .. })
    }

    /// Returns whether frames are expected at a steady rate, so that one which does not come is
    /// late.
    pub(crate) fn keeps_a_rate(&self) -> bool {
        !self.is_fed() && !self.is_triggered
    }

    /// Returns whether the source reads the file that is at `path`.
    pub(crate) fn plays(&self, path: &Path) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let own = match &self.origin {
            Origin::Path(own) => identity(own),
            Origin::Stdin => identity("/dev/stdin".as_ref()),
            _ => None,
        };
        own.is_some() && own == identity(path)
    }

    /// Returns whether both sources would take their frames from one camera or one pipe.
    pub(crate) fn competes_with(&self, other: &Self) -> bool {
        match (&self.origin, &other.origin) {
            (Origin::Stdin, Origin::Stdin) => true,
            (Origin::Camera(this), Origin::Camera(that)) => {
                canonical_path(this) == canonical_path(that)
            }
            (Origin::Gstreamer(this @ Location::Csi(_)), Origin::Gstreamer(that)) => this == that,
            (Origin::Path(this), Origin::Path(that)) => {
                this.exists() && !this.is_file() && canonical_path(this) == canonical_path(that)
            }
            _ => false,
        }
    }

    /// Returns `format` with the lens, the crop, the rotation and the flip that were asked for.
    pub(super) fn apply_view(
        &self,
        mut format: FrameFormat,
        warnings: &mut Vec<String>,
    ) -> Result<FrameFormat> {
        match &self.undistortion {
            Undistortion::AsSaved => {}
            Undistortion::Off => format.lens = None,
            Undistortion::Calibration(path) => {
                let (lens, doubts) = read_calibration(path, (format.width, format.height))?;
                format.lens = Some(lens);
                warnings.extend(doubts);
            }
        }
        let mut view = format.view;
        if let Some([left, top, width, height]) = self.crop {
            view = View { left, top, width, height, ..view };
        }
        view.rotation = self.rotation.unwrap_or(view.rotation);
        view.flip = self.flip.unwrap_or(view.flip);
        format.with_view(view)
    }

    /// Returns the format that the settings describe, for an input that states none itself.
    pub(super) fn frame_format(
        &self,
        size: (u32, u32),
        default_pixels: PixelFormat,
    ) -> Result<FrameFormat> {
        let format = FrameFormat::new(self.format.unwrap_or(default_pixels), size, self.stride)?
            .with_colour(self.matrix, self.range)?;
        if let Some(chroma_stride) = self.chroma_stride {
            return self.with_chroma_stride(format, chroma_stride as usize);
        }
        if self.padding != Some(Padding::GStreamer) {
            return Ok(format);
        }
        let padded = format.padded_as_gstreamer();
        if self.stride.is_some_and(|stride| stride as usize != padded.planes()[0].stride) {
            return Err(Error::settings("--padding gstreamer sets the stride: leave out --stride"));
        }
        Ok(padded)
    }

    fn with_chroma_stride(&self, format: FrameFormat, stride: usize) -> Result<FrameFormat> {
        let &[luma, chroma, ..] = format.planes() else {
            let pixels = format.pixels;
            return Err(Error::settings(format!(
                "{pixels} has one plane: leave out --chroma-stride"
            )));
        };
        if self.padding == Some(Padding::GStreamer) {
            return Err(Error::settings(
                "--padding gstreamer sets the strides: leave out --chroma-stride",
            ));
        }
        format.with_strides([luma.stride, stride, stride]).map_err(|_| {
            Error::settings(format!(
                "a chroma stride of {stride} does not suit rows of {} bytes: --chroma-stride counts \
                 bytes from one row to the next, up to 65536",
                chroma.row_bytes
            ))
        })
    }
}

//! Where frames come from.

pub(crate) mod camera;
mod container;
mod feed;
mod input;
mod intake;
mod saved;
mod sniff;
mod synthetic;
#[cfg(test)]
mod tests;
mod timetable;
mod y4m;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub(crate) use feed::{Feed, Pace};
pub(crate) use intake::{Arrival, Helper, Intake, Started, Supply};
pub(crate) use saved::{Offers, Saver, Saving};
pub(crate) use synthetic::Scene;
pub(crate) use timetable::Timetable;

use crate::error::{Error, Result};
use crate::image::{FrameFormat, Matrix, PixelFormat, Range};
use crate::ledger::{SourceInfo, Timestamp};
use crate::sys::{self, v4l2::Opener};

const DEFAULT_FPS: f64 = 30.0;
const RATES: RangeInclusive<f64> = 0.001..=100_000.0;

/// Says where frames come from. Nothing is opened until the pipeline is prepared.
///
/// A Y4M file or stream supplies its own size, format, rate and range. Raw frames need a
/// [`size`](Self::size), and a [`format`](Self::format) unless they are YUYV.
#[derive(Clone, Debug, Default)]
pub struct Source {
    origin: Origin,
    name: Option<String>,
    is_mjpeg: bool,
    size: Option<(u32, u32)>,
    format: Option<PixelFormat>,
    stride: Option<u32>,
    fps: Option<f64>,
    matrix: Option<Matrix>,
    range: Option<Range>,
    looped: bool,
    controls: Vec<(String, String)>,
    readout: Option<Duration>,
    is_triggered: bool,
    is_strictly_zero_copy: bool,
    fails_on_outage: bool,
}

#[derive(Clone, Debug, Default)]
enum Origin {
    #[default]
    Synthetic,
    Path(PathBuf),
    Stdin,
    Camera(PathBuf),
}

impl Source {
    /// A moving, textured scene that never ends: 1280×720 YUYV at 30 fps, unless told otherwise.
    pub fn synthetic() -> Self {
        Self::default()
    }

    /// A Y4M or raw file, or saved frames, played on a camera's schedule. A named pipe sets its own pace.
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

    /// Whether the file begins as those do that [`Pipeline::save`](crate::Pipeline::save) writes.
    pub fn is_saved_at(path: impl AsRef<Path>) -> bool {
        sys::io::begins_with(path.as_ref(), saved::MAGIC)
    }

    /// Sets what reports and the log call it. The default is its path.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Has a camera send MJPEG, which is decoded to RGB on a thread of its own. It takes the place
    /// of a [`format`](Self::format).
    pub fn mjpeg(self) -> Self {
        Self { is_mjpeg: true, format: None, ..self }
    }

    /// Sets one of a camera's controls, to a number or a menu's entry. They are set in this order.
    pub fn control(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.controls.push((name.into(), value.to_string()));
        self
    }

    /// For a camera that stamps the start of a frame: how long after that the frame is complete. The
    /// default is an estimate.
    pub fn readout(self, readout: Duration) -> Self {
        Self { readout: Some(readout), ..self }
    }

    /// Says that a camera takes frames on a trigger, so that a pause is neither a loss nor an outage.
    pub fn triggered(self, is_triggered: bool) -> Self {
        Self { is_triggered, ..self }
    }

    /// Makes it an error if a camera's frames can only be had with a copy.
    pub fn strict_zero_copy(self, is_strictly_zero_copy: bool) -> Self {
        Self { is_strictly_zero_copy, ..self }
    }

    /// Whether a camera that fails is waited for and opened again, which is the default.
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

    /// Sets the frame rate. For a pipe it only sets the default deadline.
    pub fn fps(self, fps: f64) -> Self {
        Self { fps: Some(fps), ..self }
    }

    /// Sets the colour matrix. The default is BT.601.
    pub fn matrix(self, matrix: Matrix) -> Self {
        Self { matrix: Some(matrix), ..self }
    }

    /// Sets the range. The default is limited for Y'CbCr, and full for grey and RGB.
    pub fn range(self, range: Range) -> Self {
        Self { range: Some(range), ..self }
    }

    /// Starts a file again when it ends.
    pub fn looped(self, looped: bool) -> Self {
        Self { looped, ..self }
    }

    pub(crate) fn given_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether both would take their frames from one camera or stream.
    pub(crate) fn competes_with(&self, other: &Self) -> bool {
        let place = |path: &PathBuf| path.canonicalize().unwrap_or(path.clone());
        match (&self.origin, &other.origin) {
            (Origin::Stdin, Origin::Stdin) => true,
            (Origin::Camera(ours), Origin::Camera(theirs)) => place(ours) == place(theirs),
            (Origin::Path(ours), Origin::Path(theirs)) => {
                ours.exists() && !ours.is_file() && place(ours) == place(theirs)
            }
            _ => false,
        }
    }

    /// `root` is that of `/sys`.
    pub(crate) fn open(&self, opener: &Opener, root: &Path) -> Result<Opened> {
        let is_camera = matches!(self.origin, Origin::Camera(_));
        let camera_settings =
            [!self.controls.is_empty(), self.readout.is_some(), self.is_triggered, self.is_mjpeg];
        if !is_camera && camera_settings.contains(&true) {
            return Err(Error::settings(
                "--control, --readout, --triggered and --format mjpeg are for a camera: name one with --source",
            ));
        }
        let mut opened = match &self.origin {
            Origin::Synthetic => {
                let format =
                    self.frame_format(self.size.unwrap_or((1280, 720)), PixelFormat::Yuyv)?;
                let (frames, fps) =
                    (Box::new(Scene::new(&format)), self.fps.unwrap_or(DEFAULT_FPS));
                Opened::filled("synthetic".into(), format, fps, frames, Some(Timetable::even(fps)))
            }
            Origin::Path(path) => container::open(self, input::Input::open(path)?)?,
            Origin::Camera(path) => camera::open(self, path, opener, root)?,
            Origin::Stdin => container::open(self, input::Input::stdin()?)?,
        };
        if !RATES.contains(&opened.fps) {
            return Err(Error::settings(format!(
                "a rate of {} frames a second is outside the limits: give --fps {} to {}",
                opened.fps,
                RATES.start(),
                RATES.end()
            )));
        }
        opened.name = self.name.as_ref().map_or(opened.name, |name| printable(name.as_ref()));
        Ok(opened)
    }

    fn frame_format(&self, size: (u32, u32), default: PixelFormat) -> Result<FrameFormat> {
        FrameFormat::new(self.format.unwrap_or(default), size, self.stride)?
            .with_colour(self.matrix, self.range)
    }
}

/// A source that is ready to deliver.
pub(crate) struct Opened {
    pub(crate) name: String,
    pub(crate) format: FrameFormat,
    pub(crate) fps: f64,
    pub(crate) warnings: Vec<String>,
    pub(crate) delivery: Delivery,
}

pub(crate) enum Delivery {
    /// A thread of ours fills the capture buffers.
    Filled {
        frames: Box<dyn Frames>,
        /// A pipe has none.
        timetable: Option<Timetable>,
    },
    Camera(Box<camera::Camera>),
}

/// With its control characters escaped.
fn printable(path: &Path) -> String {
    let printable = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    path.to_string_lossy().chars().map(printable).collect()
}

impl Opened {
    fn filled(
        name: String,
        format: FrameFormat,
        fps: f64,
        frames: Box<dyn Frames>,
        timetable: Option<Timetable>,
    ) -> Self {
        let delivery = Delivery::Filled { frames, timetable };
        Self { name, format, fps, warnings: Vec::new(), delivery }
    }

    pub(crate) fn pace(&self, unpaced: bool) -> Result<Pace> {
        match (&self.delivery, unpaced) {
            (Delivery::Camera(_), true) => {
                Err(Error::settings("a camera keeps its own pace: leave out --unpaced"))
            }
            (_, true) => Ok(Pace::Unpaced),
            (Delivery::Filled { timetable: Some(timetable), .. }, _) => {
                Ok(Pace::Scheduled(timetable.clone()))
            }
            _ => Ok(Pace::Own),
        }
    }

    /// All but what only starting it shows.
    pub(crate) fn describe(&self, pace: &Pace) -> SourceInfo {
        let point = match pace {
            Pace::Scheduled(_) => Timestamp::SCHEDULE,
            Pace::Own => Timestamp::LAST_BYTE,
            Pace::Unpaced => Timestamp::DEQUEUE,
        };
        SourceInfo {
            name: self.name.clone(),
            width: self.format.width,
            height: self.format.height,
            format: self.format.pixels.to_string(),
            stride: self.format.planes()[0].stride as u32,
            matrix: self.format.matrix.to_string(),
            range: self.format.range.to_string(),
            fps: self.fps,
            capture_route: String::new(),
            timestamp: Timestamp {
                clock: "monotonic".into(),
                point: point.into(),
                estimated: false,
            },
            driver: None,
        }
    }
}

/// A run of frames in one format. It is read on the source's own thread, so it may block.
pub(crate) trait Frames: Send {
    /// Copies the next frame `into` a buffer, or passes over it. A wait ends soon after `stop`.
    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched>;

    /// Passes over the frames that the input lacks before its next one, and says how many.
    fn pass_missing(&mut self) -> u64 {
        0
    }

    /// What the user should know of the input, as far as it has been read. Told once.
    fn take_warning(&mut self) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fetched {
    Frame,
    End,
    /// The input ended inside this frame.
    CutOff,
}

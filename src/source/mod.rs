//! Where frames come from.

mod cadence;
pub(crate) mod camera;
mod container;
pub(crate) mod fed;
mod frame_wait;
mod headerless;
mod input;
mod playback;
mod rate;
mod receiver;
mod saved;
mod settings;
mod sniff;
mod synthetic;
#[cfg(test)]
mod tests;
mod timetable;
mod y4m;

use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;

pub(crate) use cadence::Rate;
pub use fed::Feeder;
pub(crate) use frame_wait::FrameWait;
#[cfg(test)]
pub(crate) use playback::Filler;
pub(crate) use playback::{Pace, Playback};
pub(crate) use receiver::{CapturedFrame, FrameReceiver, Helper, Idle, SourceControl, Started};
pub(crate) use saved::{SaveQueue, Saver, Saving};
use settings::Origin;
pub use settings::Source;
pub(crate) use synthetic::Scene;
pub(crate) use timetable::Timetable;

use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::base::time::Nanos;
use crate::image::{FrameFormat, Matrix, Padding, PixelFormat, RawSettings, View};
use crate::raw::{self, Raw};
use crate::sys::io::place;
use crate::sys::v4l2::Opener;
use crate::timing::{Assumption, SourceInfo, SourceKind, Timestamp};

const DEFAULT_FPS: f64 = 30.0;
const RATES: RangeInclusive<f64> = 0.001..=100_000.0;

impl Source {
    pub(crate) fn given_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(crate) fn is_fed(&self) -> bool {
        matches!(self.origin, Origin::Fed { .. })
    }

    /// Whether a frame that does not come on time is late.
    pub(crate) fn keeps_a_rate(&self) -> bool {
        !self.is_fed() && !self.is_triggered
    }

    /// Whether it plays the file that is at `path`.
    pub(crate) fn plays(&self, path: &Path) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let own = match &self.origin {
            Origin::Path(own) => identity(own),
            Origin::Stdin => identity("/dev/stdin".as_ref()),
            _ => None,
        };
        own.is_some() && own == identity(path)
    }

    /// Whether both would take their frames from one camera or stream.
    pub(crate) fn competes_with(&self, other: &Self) -> bool {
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
        let camera_settings = [!self.controls.is_empty(), self.readout.is_some(), self.is_mjpeg];
        if !is_camera && camera_settings.contains(&true) {
            return Err(Error::settings(
                "--control, --readout and --format mjpeg are for a camera: name one with --source",
            ));
        }
        if is_camera && self.padding.is_some() {
            return Err(Error::settings(
                "a camera's driver tells its padding: leave out --padding",
            ));
        }
        let mut opened = match &self.origin {
            Origin::Synthetic => {
                let format =
                    self.frame_format(self.size.unwrap_or((1280, 720)), PixelFormat::Yuyv)?;
                // The scene is drawn with this matrix and range, so neither is an assumption.
                let colour = (Some(format.matrix), Some(format.range));
                let format = format.with_colour(colour.0, colour.1)?;
                let fps = self.fps.unwrap_or(DEFAULT_FPS);
                let backend = SourceBackend::Filled {
                    frames: Box::new(Scene::new(&format)),
                    timetable: Some(Timetable::even(fps)),
                };
                let opened = Opened::new(
                    SourceKind::Synthetic,
                    "synthetic".into(),
                    format,
                    Some(fps),
                    backend,
                );
                opened.developed(self, &raw::Origin::Synthetic, None)?
            }
            &Origin::Fed { is_in_place } => {
                let size = self.size.ok_or_else(|| {
                    Error::settings("a source that is fed needs a --size: give that of its frames")
                })?;
                let format = self.frame_format(size, PixelFormat::Yuyv)?;
                let backend = SourceBackend::Fed { is_in_place };
                let opened = Opened::new(SourceKind::Fed, "fed".into(), format, self.fps, backend);
                opened.developed(self, &raw::Origin::Fed, None)?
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
        opened.name = self.name.as_ref().map_or(opened.name, printable);
        if self.is_triggered && matches!(opened.kind, SourceKind::Synthetic | SourceKind::File) {
            return Err(Error::settings(format!(
                "--triggered is for a camera, a pipe or a fed source, and {} keeps a schedule: leave it out",
                opened.name
            )));
        }
        opened.is_triggered = self.is_triggered;
        opened.warnings.extend(opened.matrix_warning());
        Ok(opened)
    }

    /// With the crop and the rotation that were asked for.
    fn viewed(&self, format: FrameFormat) -> Result<FrameFormat> {
        let mut view = format.view;
        if let Some([left, top, width, height]) = self.crop {
            view = View { left, top, width, height, ..view };
        }
        view.rotation = self.rotation.unwrap_or(view.rotation);
        if ![0, 180].contains(&view.rotation) {
            return Err(Error::settings(format!(
                "the picture cannot be rotated by {} degrees: give --rotate 0 or 180",
                view.rotation
            )));
        }
        format.with_view(view)
    }

    fn frame_format(&self, size: (u32, u32), default: PixelFormat) -> Result<FrameFormat> {
        let format = FrameFormat::new(self.format.unwrap_or(default), size, self.stride)?
            .with_colour(self.matrix, self.range)?;
        if self.padding != Some(Padding::GStreamer) {
            return Ok(format);
        }
        let padded = format.padded_as_gstreamer();
        if self.stride.is_some_and(|stride| stride as usize != padded.planes()[0].stride) {
            return Err(Error::settings("--padding gstreamer sets the stride: leave out --stride"));
        }
        Ok(padded)
    }
}

/// A source that is ready to deliver.
pub(crate) struct Opened {
    pub(crate) kind: SourceKind,
    pub(crate) name: String,
    pub(crate) format: FrameFormat,
    pub(crate) fps: f64,
    /// Neither the user nor the source told the rate.
    is_fps_assumed: bool,
    is_triggered: bool,
    pub(crate) warnings: Vec<String>,
    is_saved: bool,
    pub(crate) raw: Option<Raw>,
    pub(crate) backend: SourceBackend,
}

pub(crate) enum SourceBackend {
    /// A thread of ours fills the capture buffers.
    Filled {
        frames: Box<dyn FrameReader>,
        /// A pipe has none.
        timetable: Option<Timetable>,
    },
    Camera(Box<camera::Camera>),
    Fed {
        is_in_place: bool,
    },
}

impl Opened {
    fn new(
        kind: SourceKind,
        name: String,
        format: FrameFormat,
        stated_fps: Option<f64>,
        backend: SourceBackend,
    ) -> Self {
        Self {
            kind,
            name,
            format,
            fps: stated_fps.unwrap_or(DEFAULT_FPS),
            is_fps_assumed: stated_fps.is_none(),
            is_triggered: false,
            warnings: Vec::new(),
            is_saved: false,
            raw: None,
            backend,
        }
    }

    /// Only for footage: cameras mostly do send BT.601, and saved frames keep their run's matrix.
    fn matrix_warning(&self) -> Option<String> {
        let is_footage = matches!(self.kind, SourceKind::File | SourceKind::Pipe) && !self.is_saved;
        (is_footage && self.format.is_matrix_assumed() && self.format.is_high_definition()).then(|| {
            format!(
                "{} is read as {} only by default, and most HD footage is {}: say which with --matrix",
                self.name,
                Matrix::Bt601,
                Matrix::Bt709
            )
        })
    }

    /// Settles the view, and what becomes of raw samples, with the `first` frame if that is at hand.
    fn developed(
        mut self,
        source: &Source,
        origin: &raw::Origin,
        first: Option<&[u8]>,
    ) -> Result<Self> {
        self.format = source.viewed(self.format)?;
        self.raw = Raw::new(source.raw, &self.format, origin)?;
        if let Some(raw) = &mut self.raw {
            self.format.gamma = raw.gamma;
            if let Some(frame) = first.filter(|frame| frame.len() == self.format.frame_bytes()) {
                raw.scaler.examine(frame, 0);
            }
        }
        Ok(self)
    }

    pub(crate) fn rate(&self) -> Rate {
        if self.is_triggered {
            Rate::None
        } else if self.is_fps_assumed {
            Rate::Unstated
        } else {
            Rate::Stated((1e9 / self.fps) as Nanos)
        }
    }

    pub(crate) fn pace(&self, unpaced: bool) -> Result<Pace> {
        match (&self.backend, unpaced) {
            (SourceBackend::Camera(_), true) => {
                Err(Error::settings("a camera keeps its own pace: leave out --unpaced"))
            }
            (SourceBackend::Fed { .. }, true) => Err(Error::settings(
                "a source that is fed keeps the program's pace: leave out --unpaced",
            )),
            (_, true) => Ok(Pace::Unpaced),
            (SourceBackend::Filled { timetable: Some(timetable), .. }, _) => {
                Ok(Pace::Scheduled(timetable.clone()))
            }
            _ => Ok(Pace::FreeRunning(self.rate())),
        }
    }

    /// All but what only starting it shows.
    pub(crate) fn describe(&self, pace: &Pace) -> SourceInfo {
        let point = match pace {
            Pace::Scheduled(_) => Timestamp::SCHEDULE,
            Pace::FreeRunning(_) => Timestamp::LAST_BYTE,
            Pace::Unpaced => Timestamp::DEQUEUE,
        };
        let assumptions = [
            self.format.is_matrix_assumed().then_some(Assumption::Matrix),
            self.format.is_range_assumed().then_some(Assumption::Range),
            self.is_fps_assumed.then_some(Assumption::Fps),
        ];
        SourceInfo {
            kind: Some(self.kind),
            assumed: Some(assumptions.into_iter().flatten().collect()),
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
                ..Timestamp::default()
            },
            driver: None,
            packed: false,
            slow_rate: None,
            early_silence_us: None,
            triggered: self.is_triggered,
            saved: self.is_saved,
            view: Some(self.format.view)
                .filter(|&view| view != View::whole((self.format.width, self.format.height))),
            tensor_to_sensor: None,
            raw: None,
            published: None,
        }
    }
}

/// A run of frames in one format. It is read on the source's own thread, so it may block.
pub(crate) trait FrameReader: Send {
    /// Takes what memory and time the first frame would otherwise have to.
    fn prepare(&mut self) {}

    /// Copies the next frame `into` a buffer, or passes over it. A wait ends soon after `stop`.
    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched>;

    /// Of a pipe, as the run starts.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// Passes over the frames that the input lacks before its next one, and says how many.
    fn pass_missing(&mut self) -> u64 {
        0
    }

    /// What the last frame was saved with, if anything.
    fn saved_settings(&self) -> RawSettings {
        RawSettings::default()
    }

    /// What the user should know of the input, as far as it has been read. Told once.
    fn take_warning(&mut self) -> Option<String> {
        None
    }
}

/// The frames that may come at once at the start, although their writer keeps its pace.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub(crate) frames: u64,
    pub(crate) period: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fetched {
    Frame,
    End,
    /// The input ended inside this frame.
    CutOff,
}

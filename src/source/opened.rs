//! A source that has been opened, and has yet to be started.

use std::ops::RangeInclusive;

use super::cadence::Rate;
use super::camera;
use super::gstreamer::Stream;
use super::playback::{FrameReader, Pace, ScheduleStart, Timetable};
use super::settings::{DEFAULT_FPS, Source};
use crate::base::error::{Error, Result};
use crate::base::time::Nanos;
use crate::image::{FrameFormat, Matrix, View};
use crate::raw::{self, Raw};
use crate::timing::{Assumption, SourceInfo, SourceKind, Timestamp};

/// A source whose format and rate are known, and that is ready to be started.
pub(crate) struct Opened {
    pub(crate) kind: SourceKind,
    pub(crate) name: String,
    pub(crate) format: FrameFormat,
    pub(crate) fps: f64,
    /// Neither the user nor the source stated the rate, so `fps` is only the default.
    pub(super) is_fps_assumed: bool,
    pub(super) is_triggered: bool,
    pub(crate) warnings: Vec<String>,
    /// The source is a file of saved frames.
    pub(super) is_saved: bool,
    /// `None` unless the format is raw.
    pub(crate) raw: Option<Raw>,
    pub(crate) backend: SourceBackend,
}

/// What delivers the frames once the source is started.
pub(crate) enum SourceBackend {
    /// Playback: a thread fills the capture buffers from a reader.
    Filled {
        frames: Box<dyn FrameReader>,
        /// `None` for a pipe, which sets its own pace.
        timetable: Option<Timetable>,
    },
    Camera(Box<camera::Camera>),
    Gstreamer(Box<Stream>),
    Fed {
        is_in_place: bool,
    },
}

impl Opened {
    pub(super) fn new(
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

    /// Returns a warning if an HD file or pipe is read with the default matrix. Other sources need
    /// none: cameras mostly do send BT.601, and saved frames keep the matrix of their run.
    pub(super) fn matrix_warning(&self) -> Option<String> {
        let is_footage = matches!(self.kind, SourceKind::File | SourceKind::Pipe) && !self.is_saved;
        if !(is_footage && self.format.is_matrix_assumed() && self.format.is_high_definition()) {
            return None;
        }
        Some(format!(
            "{} is read as {} only by default, and most HD footage is {}: say which with --matrix",
            self.name,
            Matrix::Bt601,
            Matrix::Bt709
        ))
    }

    /// Applies the user's lens, view and raw options. A `first_frame` is examined at once, so
    /// that the plan that is printed before the run already has the right shift.
    pub(super) fn with_view_and_raw(
        mut self,
        source: &Source,
        origin: &raw::Origin,
        first_frame: Option<&[u8]>,
    ) -> Result<Self> {
        self.format = source.apply_view(self.format, &mut self.warnings)?;
        self.raw = Raw::new(source.raw, &self.format, origin)?;
        if let Some(raw) = &mut self.raw {
            self.format.gamma = raw.gamma;
            if let Some(frame) = first_frame
                && frame.len() == self.format.frame_bytes()
            {
                raw.level_finder.examine(frame, 0);
            }
        }
        Ok(self)
    }

    /// Makes the sources that play on a schedule start together. Files that were saved side by side
    /// start as far apart as they did then.
    pub(crate) fn play_in_step(sources: &mut [Self]) {
        let captured = || sources.iter().filter_map(Self::captured);
        let first_start = captured().map(|times| *times.start()).min();
        let last_start = captured().map(|times| *times.start()).max();
        let first_end = captured().map(|times| *times.end()).min();
        let origin = first_start.filter(|_| last_start <= first_end);

        let start = ScheduleStart::default();
        for source in sources {
            let delay = source.captured().zip(origin).map_or(0, |(times, at)| times.start() - at);
            match &mut source.backend {
                SourceBackend::Filled { timetable: Some(timetable), .. } => {
                    timetable.start = start.delayed_by(delay);
                }
                SourceBackend::Gstreamer(stream) => stream.start = start.clone(),
                _ => {}
            }
        }
    }

    /// Returns the Unix times between which a file's saved frames were captured.
    fn captured(&self) -> Option<RangeInclusive<Nanos>> {
        match &self.backend {
            SourceBackend::Filled { timetable, .. } => timetable.as_ref()?.captured.clone(),
            _ => None,
        }
    }

    /// Returns what is known of the rate, for finding gaps.
    pub(crate) fn rate(&self) -> Rate {
        if self.is_triggered {
            Rate::None
        } else if self.is_fps_assumed {
            Rate::Unstated
        } else {
            Rate::Stated((1e9 / self.fps) as Nanos)
        }
    }

    /// Returns the pace, unless the source cannot run `unpaced` and was asked to.
    pub(crate) fn pace(&self, unpaced: bool) -> Result<Pace> {
        match (&self.backend, unpaced) {
            (SourceBackend::Camera(_), true) => {
                Err(Error::settings("a camera keeps its own pace: leave out --unpaced"))
            }
            (SourceBackend::Fed { .. }, true) => Err(Error::settings(
                "a source that is fed keeps the program's pace: leave out --unpaced",
            )),
            (SourceBackend::Gstreamer(stream), true) if stream.info.is_live => {
                Err(Error::settings(format!(
                    "{} is live, and keeps its own pace: leave out --unpaced",
                    self.name
                )))
            }
            (_, true) => Ok(Pace::Unpaced),
            (SourceBackend::Filled { timetable: Some(timetable), .. }, _) => {
                Ok(Pace::Scheduled(timetable.clone()))
            }
            _ => Ok(Pace::FreeRunning(self.rate())),
        }
    }

    /// Describes the source for the report. The fields that only its start can show are left empty.
    pub(crate) fn describe(&self, pace: &Pace) -> SourceInfo {
        let gstreamer = match &self.backend {
            SourceBackend::Gstreamer(stream) => Some(stream.info.clone()),
            _ => None,
        };
        let point = match pace {
            Pace::Scheduled(_) => Timestamp::SCHEDULE,
            Pace::FreeRunning(_) => match &gstreamer {
                Some(gstreamer) if gstreamer.is_live => Timestamp::PTS,
                Some(_) => Timestamp::SCHEDULE,
                None => Timestamp::LAST_BYTE,
            },
            Pace::Unpaced => Timestamp::DEQUEUE,
        };
        let assumptions = [
            self.format.is_matrix_assumed().then_some(Assumption::Matrix),
            self.format.is_range_assumed().then_some(Assumption::Range),
            self.is_fps_assumed.then_some(Assumption::Fps),
        ];
        let whole = View::whole((self.format.width, self.format.height));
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
            gstreamer,
            packed: false,
            slow_rate: None,
            early_silence_us: None,
            triggered: self.is_triggered,
            saved: self.is_saved,
            view: (self.format.view != whole).then_some(self.format.view),
            lens: self.format.lens,
            tensor_to_sensor: None,
            raw: None,
            published: None,
        }
    }
}

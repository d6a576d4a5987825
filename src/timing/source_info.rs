//! The description of a run's source, for the report and the recording.

use serde::{Deserialize, Serialize};

use crate::base::time::Micros;
use crate::image::{Lens, Letterbox, View};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SourceInfo {
    /// `None` in recordings of release 1. Read it through [`Self::kind`], which allows for those.
    #[serde(default)]
    pub(crate) kind: Option<SourceKind>,
    /// The settings that neither the user nor the source stated. `None` in recordings of release 1.
    #[serde(default)]
    pub(crate) assumed: Option<Vec<Assumption>>,
    pub(crate) name: String,
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) format: String,
    pub(crate) stride: u32,
    pub(crate) matrix: String,
    pub(crate) range: String,
    pub(crate) fps: f64,
    pub(crate) capture_route: String,
    /// The name of a camera's V4L2 driver. `None` for other sources.
    #[serde(default)]
    pub(crate) driver: Option<String>,
    /// `None` unless GStreamer supplies the frames.
    #[serde(default)]
    pub(crate) gstreamer: Option<GstreamerInfo>,
    /// Whether the camera delivers packed samples, which are unpacked into the words of `format`.
    #[serde(default)]
    pub(crate) packed: bool,
    /// Set at the end of the run, if the source sent fewer frames than its rate says.
    #[serde(default)]
    pub(crate) slow_rate: Option<SlowRate>,
    /// The longest time without a frame before the source's rate was known. Set at the end of the run.
    #[serde(default)]
    pub(crate) early_silence_us: Option<f64>,
    /// Whether the source sends frames only when triggered, so that no frame is ever overdue.
    #[serde(default)]
    pub(crate) triggered: bool,
    /// Whether the source is a file of saved frames, from which frames may be missing.
    #[serde(default)]
    pub(crate) saved: bool,
    pub(crate) timestamp: Timestamp,
    /// `None` unless the picture is cropped, rotated or flipped.
    #[serde(default)]
    pub(crate) view: Option<View>,
    /// `None` unless the picture is undistorted.
    #[serde(default)]
    pub(crate) lens: Option<Lens>,
    /// Maps the first tensor's pixel coordinates to the sensor's. `None` if there is no tensor, or if
    /// a scale and an offset cannot do that.
    #[serde(default)]
    pub(crate) tensor_to_sensor: Option<Mapping>,
    #[serde(default)]
    pub(crate) raw: Option<RawInfo>,
    #[serde(default)]
    pub(crate) published: Option<Published>,
}

impl SourceInfo {
    /// The `format` of a camera whose frames are decoded from MJPEG.
    pub(crate) const MJPEG: &str = "mjpeg";
    /// The `capture_route` of a fed source.
    pub(crate) const FED: &str = "fed";

    /// Returns the kind of source. For a recording of release 1, it is inferred from other fields.
    pub(crate) fn kind(&self) -> SourceKind {
        if let Some(kind) = self.kind {
            kind
        } else if self.driver.is_some() {
            SourceKind::Camera
        } else if self.capture_route == Self::FED {
            SourceKind::Fed
        } else if self.timestamp.point == Timestamp::LAST_BYTE {
            SourceKind::Pipe
        } else if self.name.starts_with("synthetic") {
            SourceKind::Synthetic
        } else {
            SourceKind::File
        }
    }

    /// Returns whether the frames come from a live GStreamer pipeline.
    pub(crate) fn is_live_stream(&self) -> bool {
        self.gstreamer.as_ref().is_some_and(|gstreamer| gstreamer.is_live)
    }

    /// Returns whether the frames come from a camera, through V4L2 or through a live stream.
    pub(crate) fn is_from_camera(&self) -> bool {
        self.kind() == SourceKind::Camera || self.is_live_stream()
    }

    /// Returns whether the setting was assumed, or `None` if the recording does not say.
    pub(crate) fn is_assumed(&self, setting: Assumption) -> Option<bool> {
        self.assumed.as_ref().map(|assumed| assumed.contains(&setting))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SourceKind {
    Synthetic,
    File,
    Pipe,
    Camera,
    Fed,
    Gstreamer,
    /// A user's own loop, which has no source of ours.
    Monitor,
}

/// A setting that is given a default if neither the user nor the source states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Assumption {
    Matrix,
    Range,
    Fps,
}

/// The pipeline that supplies a source's frames.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GstreamerInfo {
    pub(crate) version: String,
    /// The pipeline's text, with the elements that were added to it, and without any password.
    pub(crate) pipeline: String,
    #[serde(rename = "live")]
    pub(crate) is_live: bool,
    #[serde(rename = "network")]
    pub(crate) is_from_network: bool,
    pub(crate) decoder: Option<String>,
    /// The steps that were added because the frames could not be read, each with its reason.
    pub(crate) conversions: Vec<String>,
    /// What the stamp of a live frame marks.
    pub(crate) stamp: Option<String>,
    /// Whether the pipeline has elements that may make CUDA calls of their own.
    pub(crate) uses_cuda: bool,
}

/// The service under which the results are published to other processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Published {
    pub(crate) name: String,
    pub(crate) copied_bytes_per_frame: u64,
    #[serde(default)]
    pub(crate) has_picture: bool,
}

/// Maps pixel coordinates `(x, y)`: each is multiplied by its scale, and then its offset is added.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Mapping {
    pub(crate) scale: (f64, f64),
    pub(crate) offset: (f64, f64),
}

impl Mapping {
    /// Returns the map from a tensor to the sensor, or `None` if a scale and an offset cannot be that.
    pub(crate) fn of(letterbox: &Letterbox) -> Option<Self> {
        let [[scale_x, _, offset_x], [_, scale_y, offset_y]] = letterbox.affine();
        let mapping = Self { scale: (scale_x, scale_y), offset: (offset_x, offset_y) };
        letterbox.is_aligned_with_sensor().then_some(mapping)
    }
}

/// The settings with which a raw sensor's samples are converted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RawInfo {
    pub(crate) shift: u32,
    pub(crate) shift_reason: String,
    /// Whether the frames' samples ruled out every other shift. `None` if that was not checked.
    pub(crate) shift_checked: Option<bool>,
    pub(crate) black_level: u32,
    /// `auto`, `saved`, or `LOW:HIGH`.
    pub(crate) level_window: Option<String>,
    pub(crate) gamma: String,
    /// `auto`, `saved`, or the gains.
    pub(crate) white_balance: String,
    pub(crate) auto_exposure: bool,
}

/// Describes the timestamps from which the frames' latency is counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Timestamp {
    pub(crate) clock: String,
    /// The event that a stamp marks: one of the constants below.
    pub(crate) point: String,
    /// Whether the moment of completion is an estimate, for some frames or for all.
    #[serde(default)]
    pub(crate) estimated: bool,
    /// How many stamps were rejected as impossible. Set at the end of the run.
    #[serde(default)]
    pub(crate) rejected: u64,
}

impl Timestamp {
    /// When a paced source's frame was due.
    pub(crate) const SCHEDULE: &str = "schedule";
    /// When the frame's last byte was read from a pipe.
    pub(crate) const LAST_BYTE: &str = "last_byte";
    pub(crate) const START_OF_FRAME: &str = "start_of_frame";
    pub(crate) const END_OF_FRAME: &str = "end_of_frame";
    /// When the camera's driver armed the buffer, which says nothing about when its frame came.
    pub(crate) const ARMING: &str = "arming";
    /// The stamp of a live GStreamer buffer. [`GstreamerInfo::stamp`] says what that marks.
    pub(crate) const PTS: &str = "pts";
    /// When the frame thread took the frame.
    pub(crate) const DEQUEUE: &str = "dequeue";
    /// When a monitored loop that has a rate began the frame, or says that it captured it.
    pub(crate) const OWN_LOOP: &str = "own_loop";
}

/// A time during which a source sent fewer frames than its rate says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SlowRate {
    /// The rate that was measured during that time.
    pub(crate) fps: f64,
    pub(crate) for_us: f64,
    pub(crate) remedy: String,
}

impl SlowRate {
    /// Returns the warning for the log and the report.
    pub(crate) fn sentence(&self, source: &SourceInfo) -> String {
        format!(
            "The rate fell short: for {}, {} sent {:.1} fps rather than {:.1}. {}.",
            Micros(self.for_us),
            source.name,
            self.fps,
            source.fps,
            self.remedy
        )
    }
}

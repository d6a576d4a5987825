//! What holds for a whole run: its settings as they were granted, and the names in its records.

use serde::{Deserialize, Serialize};

use super::{Board, Process, SlowRate};
use crate::base::span::{Activity, SpanKey};
use crate::base::time::Nanos;
use crate::image::View;

/// The most sources that a run may have.
pub(crate) const MAX_SOURCES: usize = 16;

/// Each source has its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunInfo {
    /// Of the program that ran.
    pub(crate) version: String,
    pub(crate) machine: Machine,
    #[serde(default)]
    pub(crate) board: Option<Board>,
    /// The counters and sensors that this machine lacks.
    pub(crate) missing_evidence: Vec<String>,
    /// If the source is another program's process.
    #[serde(default)]
    pub(crate) watched: Option<Process>,
    pub(crate) work: Work,
    pub(crate) source: SourceInfo,
    pub(crate) deadline: Nanos,
    /// If it is set, all loans count.
    #[serde(default)]
    pub(crate) end_to_end_deadline: Option<Nanos>,
    pub(crate) backend: String,
    /// The GPU and its driver, or why there is none.
    pub(crate) device: String,
    pub(crate) submit: String,
    pub(crate) submit_reason: String,
    /// The driver or a branch rules graphs out.
    #[serde(default)]
    pub(crate) needs_streams: bool,
    pub(crate) copied_bytes_per_frame: u64,
    /// Those that the process may run on. Release 1 did not keep them.
    #[serde(default)]
    pub(crate) allowed_cpus: Vec<u32>,
    pub(crate) scheduling: Scheduling,
    pub(crate) warm_up: WarmUp,
    pub(crate) warnings: Vec<String>,
    /// Indexed by a span's activity.
    pub(crate) activities: Vec<String>,
    /// Indexed by a span's stage.
    pub(crate) stages: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SourceInfo {
    /// Recordings of release 1 lack it: ask [`Self::kind`].
    #[serde(default)]
    pub(crate) kind: Option<SourceKind>,
    /// The settings that neither the user nor the source stated. Release 1 did not keep them.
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
    /// A camera's.
    #[serde(default)]
    pub(crate) driver: Option<String>,
    /// The camera packs its samples, which are spread into the words of `format`.
    #[serde(default)]
    pub(crate) packed: bool,
    /// Known only at the run's end.
    #[serde(default)]
    pub(crate) slow_rate: Option<SlowRate>,
    /// The same: the longest time without a frame, while no rate was known.
    #[serde(default)]
    pub(crate) early_silence_us: Option<f64>,
    /// No frame of it is ever due.
    #[serde(default)]
    pub(crate) triggered: bool,
    /// Saved frames, which may have gaps.
    #[serde(default)]
    pub(crate) saved: bool,
    pub(crate) timestamp: Timestamp,
    /// `None` unless the picture is cropped or rotated.
    #[serde(default)]
    pub(crate) view: Option<View>,
    /// A sensor's pixel is a tensor's times the scale, plus the offset.
    #[serde(default)]
    pub(crate) tensor_to_sensor: Option<Mapping>,
    #[serde(default)]
    pub(crate) raw: Option<RawInfo>,
    #[serde(default)]
    pub(crate) published: Option<Published>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SourceKind {
    Synthetic,
    File,
    Pipe,
    Camera,
    Fed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Assumption {
    Matrix,
    Range,
    Fps,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Published {
    pub(crate) name: String,
    pub(crate) copied_bytes_per_frame: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Mapping {
    pub(crate) scale: (f64, f64),
    pub(crate) offset: (f64, f64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RawInfo {
    pub(crate) shift: u32,
    pub(crate) shift_reason: String,
    /// Whether the frames ruled out every other shift. `None` if they were not asked.
    pub(crate) shift_checked: Option<bool>,
    pub(crate) black_level: u32,
    /// `auto`, `saved`, or `LOW:HIGH`.
    pub(crate) level_window: Option<String>,
    pub(crate) gamma: String,
    /// `auto`, `saved`, or the gains.
    pub(crate) white_balance: String,
    pub(crate) auto_exposure: bool,
}

impl SourceInfo {
    pub(crate) const MJPEG: &str = "mjpeg";
    /// The route of frames that the program feeds.
    pub(crate) const FED: &str = "fed";

    pub(crate) fn kind(&self) -> SourceKind {
        self.kind.unwrap_or_else(|| match self.timestamp.point.as_str() {
            _ if self.driver.is_some() => SourceKind::Camera,
            _ if self.capture_route == Self::FED => SourceKind::Fed,
            Timestamp::LAST_BYTE => SourceKind::Pipe,
            _ if self.name.starts_with("synthetic") => SourceKind::Synthetic,
            _ => SourceKind::File,
        })
    }

    /// `None` if that is not known.
    pub(crate) fn is_assumed(&self, setting: Assumption) -> Option<bool> {
        self.assumed.as_ref().map(|assumed| assumed.contains(&setting))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) host: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) cpus: u32,
    pub(crate) architecture: String,
    pub(crate) kernel: Option<String>,
    /// The release of Linux for Tegra.
    pub(crate) l4t: Option<String>,
    /// `nvpmodel`'s number.
    pub(crate) power_mode: Option<u32>,
}

/// The settings of the branches and the slots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) branches: Vec<String>,
    /// As in `640x640 f16 host`.
    pub(crate) tensor: String,
    pub(crate) corner_threshold: u8,
    pub(crate) slots: u32,
}

/// The moment from which latency is counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Timestamp {
    pub(crate) clock: String,
    pub(crate) point: String,
    /// The end of some frames or all is an estimate.
    #[serde(default)]
    pub(crate) estimated: bool,
    /// How many stamps could not be true. Known only at the run's end.
    #[serde(default)]
    pub(crate) rejected: u64,
}

impl Timestamp {
    pub(crate) const SCHEDULE: &str = "schedule";
    pub(crate) const LAST_BYTE: &str = "last_byte";
    pub(crate) const START_OF_FRAME: &str = "start_of_frame";
    pub(crate) const END_OF_FRAME: &str = "end_of_frame";
    /// When the driver armed the buffer, which says nothing of its frame.
    pub(crate) const ARMING: &str = "arming";
    pub(crate) const DEQUEUE: &str = "dequeue";
}

/// What the system granted, which may be less than was asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Scheduling {
    pub(crate) wait: String,
    pub(crate) realtime_asked: bool,
    pub(crate) fifo_priority: Option<i32>,
    /// Of the mappings that existed at the end of the set-up.
    pub(crate) memory_locked: bool,
    /// Of those made after it. Recordings of release 1 lack it, and it did not lock them.
    #[serde(default)]
    pub(crate) future_memory_locked: bool,
    pub(crate) cpu: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WarmUp {
    pub(crate) frames: u64,
    pub(crate) slowest_us: f64,
    /// With loading the driver, compiling and allocating.
    pub(crate) set_up_us: f64,
}

/// What an activity is to the diagnosis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ours,
    Launch,
    Synchronize,
    OtherCall,
    /// Not the frame thread's time, but the decoder's.
    Decoding,
}

/// The roles go by name, since a call's number depends on the release that made a recording.
#[derive(Clone)]
pub(crate) struct Names(Vec<Role>);

impl Names {
    pub(crate) fn new(info: &RunInfo) -> Self {
        let role = |name: &String| match name.starts_with("cu") || name.starts_with("VIDIOC_") {
            true if name.contains("Launch") => Role::Launch,
            true if name.contains("Synchronize") => Role::Synchronize,
            true => Role::OtherCall,
            false if name == "decoding" => Role::Decoding,
            false if name == "enqueue" => Role::OtherCall,
            false => Role::Ours,
        };
        Self(info.activities.iter().map(role).collect())
    }

    pub(crate) fn role(&self, activity: Activity) -> Role {
        self.0.get(usize::from(activity.0)).copied().unwrap_or(Role::Ours)
    }
}

impl RunInfo {
    /// Whether our kernels are.
    pub(crate) fn is_on_gpu(&self) -> bool {
        self.backend != "cpu" && self.watched.is_none()
    }

    pub(crate) fn loan_deadline(&self) -> Nanos {
        self.end_to_end_deadline.unwrap_or(self.deadline)
    }

    /// Between frames, unless they come as fast as they can.
    pub(crate) fn period(&self) -> Option<Nanos> {
        (self.source.timestamp.point != Timestamp::DEQUEUE)
            .then(|| (1e9 / self.source.fps) as Nanos)
    }

    /// Spent before the frame was taken, and so by the frames of a gap as well.
    pub(crate) fn is_before_dequeue(&self, activity: Activity) -> bool {
        let name = self.activities.get(usize::from(activity.0));
        matches!(activity, Activity::PREVIOUS_FRAME | Activity::SOURCE | Activity::WAKING)
            || name.is_some_and(|name| name.ends_with("(arming)"))
    }

    pub(crate) fn stage_name(&self, stage: Option<u8>) -> Option<&str> {
        self.stages.get(usize::from(stage?)).map(String::as_str)
    }

    pub(crate) fn span_name(&self, key: SpanKey) -> String {
        key.name(&self.activities, &self.stages)
    }
}

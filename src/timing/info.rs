//! The description of a run: its machine, the settings in effect, and the names that its records
//! refer to by number.

use serde::{Deserialize, Serialize};

use super::{Assumption, Board, Process, SetInfo, SourceInfo, SourceKind, Timestamp};
use crate::base::span::{Activity, SpanKey};
use crate::base::time::Nanos;
use crate::image::Affine;

/// The most sources that a run may have.
pub(crate) const MAX_SOURCES: usize = 16;

/// Describes a run as one of its sources sees it. A run with several sources has one for each.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunInfo {
    /// The version of steadyframe that made the run.
    pub(crate) version: String,
    pub(crate) machine: Machine,
    #[serde(default)]
    pub(crate) board: Option<Board>,
    /// The counters and sensors that this machine lacks.
    pub(crate) missing_evidence: Vec<String>,
    /// `on` or `calls`, if the run looked for culprits.
    #[serde(default)]
    pub(crate) culprits: Option<String>,
    /// The process that `steadyframe watch` observed. `None` for a run of the pipeline.
    #[serde(default)]
    pub(crate) watched: Option<Process>,
    pub(crate) work: Work,
    pub(crate) source: SourceInfo,
    pub(crate) deadline: Nanos,
    /// If this is set, every loan is measured, and not only those that the consumer times.
    #[serde(default)]
    pub(crate) end_to_end_deadline: Option<Nanos>,
    /// Whether the end-to-end deadline is only for the readers in other processes.
    #[serde(default)]
    pub(crate) measures_only_readers: bool,
    /// `None` unless the sources' frames are matched into sets.
    #[serde(default)]
    pub(crate) sets: Option<SetInfo>,
    pub(crate) backend: String,
    /// The GPU and its driver, or why there is none.
    pub(crate) device: String,
    /// The submit mode.
    pub(crate) submit: String,
    pub(crate) submit_reason: String,
    /// Whether the driver or a custom branch rules out CUDA graphs.
    #[serde(default)]
    pub(crate) needs_streams: bool,
    pub(crate) copied_bytes_per_frame: u64,
    /// The CPUs that the process may run on. Empty in recordings of release 1.
    #[serde(default)]
    pub(crate) allowed_cpus: Vec<u32>,
    pub(crate) scheduling: Scheduling,
    pub(crate) warm_up: WarmUp,
    pub(crate) warnings: Vec<String>,
    /// The names of the activities, indexed by a span's activity.
    pub(crate) activities: Vec<String>,
    /// The names of the stages, indexed by a span's stage.
    pub(crate) stages: Vec<String>,
}

impl RunInfo {
    /// The name in `missing_evidence` of a thread's waits for a CPU.
    const RUN_QUEUE: &str = "run_queue";
    /// The names there of the evidence on culprits that takes rights.
    pub(crate) const CONTEXT_SWITCHES: &str = "context_switches";
    pub(crate) const OTHER_PROCESSES: &str = "other_processes";
    pub(crate) const GPU_RUNLIST: &str = "gpu_runlist";
    pub(crate) const MEMORY_LOAD: &str = "memory_load";

    /// Returns whether the pipeline's stages run on a GPU. A watched process and a user's own loop
    /// have no stages.
    pub(crate) fn is_on_gpu(&self) -> bool {
        self.backend != "cpu" && self.watched.is_none() && !self.is_own_loop()
    }

    /// Returns whether every loan to the consumer in this process is measured.
    pub(crate) fn measures_every_loan(&self) -> bool {
        self.end_to_end_deadline.is_some() && !self.measures_only_readers
    }

    /// Returns whether the frames are those of a user's own loop, under a `Monitor`.
    pub(crate) fn is_own_loop(&self) -> bool {
        self.source.kind == Some(SourceKind::Monitor)
    }

    /// Lists the sensors that this machine lacks, and the run queue if Linux does not count it.
    pub(crate) fn note_missing_evidence(
        &mut self,
        sensors: impl Iterator<Item = &'static str>,
        counts_run_queue: bool,
    ) {
        let run_queue = (!counts_run_queue).then_some(Self::RUN_QUEUE);
        self.missing_evidence.extend(sensors.chain(run_queue).map(String::from));
    }

    pub(crate) fn counts_run_queue(&self) -> bool {
        !self.lacks(Self::RUN_QUEUE)
    }

    /// Returns whether `missing_evidence` has this name.
    pub(crate) fn lacks(&self, evidence: &str) -> bool {
        self.missing_evidence.iter().any(|name| name == evidence)
    }

    /// Returns the deadline for a frame's end-to-end time.
    pub(crate) fn loan_deadline(&self) -> Nanos {
        self.end_to_end_deadline.unwrap_or(self.deadline)
    }

    /// Returns the frame period, or `None` if frames are timed from their dequeue, as they are in an
    /// unpaced run.
    pub(crate) fn period(&self) -> Option<Nanos> {
        if self.source.timestamp.point == Timestamp::DEQUEUE {
            return None;
        }
        Some((1e9 / self.source.fps) as Nanos)
    }

    /// Like [`period`](Self::period), but `None` also if the source waits for a trigger, or sets its
    /// own pace and has stated none.
    pub(crate) fn known_period(&self) -> Option<Nanos> {
        let source = &self.source;
        let is_known = source.timestamp.point == Timestamp::SCHEDULE
            || source.is_assumed(Assumption::Fps) != Some(true);
        self.period().filter(|_| is_known && !source.triggered)
    }

    /// Returns whether the activity comes before a frame is taken. Time spent in such an activity
    /// also delayed any frames that were skipped or lost before that frame.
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) host: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) cpus: u32,
    pub(crate) architecture: String,
    /// The release of the Linux kernel.
    pub(crate) kernel: Option<String>,
    /// The release of Linux for Tegra.
    pub(crate) l4t: Option<String>,
    /// The number of the `nvpmodel` power mode.
    pub(crate) power_mode: Option<u32>,
}

/// The settings of the branches and the slots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) branches: Vec<String>,
    /// The first tensor's size, type and memory, such as `640x640 f16 host`.
    pub(crate) tensor: String,
    /// `None` in recordings of release 1.
    #[serde(default)]
    pub(crate) tensors: Option<Vec<TensorInfo>>,
    /// The planes of the picture that are stored for each frame. `None` in recordings of release 1.
    #[serde(default)]
    pub(crate) picture: Option<Vec<String>>,
    /// Whether the consumer can ask for the picture frame by frame.
    #[serde(skip)]
    #[cfg_attr(not(feature = "run"), allow(dead_code))]
    pub(crate) has_pictures_on_request: bool,
    pub(crate) corner_threshold: u8,
    pub(crate) slots: u32,
}

impl Work {
    pub(crate) fn tensors(&self) -> &[TensorInfo] {
        self.tensors.as_deref().unwrap_or_default()
    }
}

/// One tensor. Its settings have the names and values that `--tensor` takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TensorInfo {
    pub(crate) name: String,
    pub(crate) size: String,
    #[serde(rename = "type")]
    pub(crate) element: String,
    pub(crate) layout: String,
    pub(crate) order: String,
    pub(crate) fit: String,
    pub(crate) filter: String,
    pub(crate) region: Option<String>,
    pub(crate) mean: [f64; 3],
    pub(crate) deviation: [f64; 3],
    pub(crate) pad: u8,
    pub(crate) memory: String,
    /// Maps a point of the tensor to the whole frame, which is the sensor's unless it is undistorted.
    pub(crate) affine: Affine,
}

/// The frame thread's scheduling as the system granted it, which may be less than was requested.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Scheduling {
    /// The wait policy.
    pub(crate) wait: String,
    pub(crate) realtime_asked: bool,
    pub(crate) fifo_priority: Option<i32>,
    /// Whether the mappings that existed at the end of the set-up are locked.
    pub(crate) memory_locked: bool,
    /// Whether later mappings are locked too. Release 1 neither locked them nor recorded this field.
    #[serde(default)]
    pub(crate) future_memory_locked: bool,
    /// The CPU to which the frame thread is pinned.
    pub(crate) cpu: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WarmUp {
    pub(crate) frames: u64,
    pub(crate) slowest_us: f64,
    /// The length of the whole set-up, including loading the driver, compiling and allocating.
    pub(crate) set_up_us: f64,
}

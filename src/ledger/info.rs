//! What holds for a whole run: its settings as they were granted, and the names in its records.

use serde::Serialize;

use crate::span::SpanKey;
use crate::time::Nanos;

#[derive(Clone, Debug, Default)]
pub(crate) struct RunInfo {
    pub(crate) source: SourceInfo,
    pub(crate) deadline: Nanos,
    pub(crate) backend: String,
    /// The GPU and its driver, or why there is none.
    pub(crate) device: String,
    pub(crate) submit: String,
    pub(crate) submit_reason: String,
    pub(crate) copied_bytes_per_frame: u64,
    pub(crate) scheduling: Scheduling,
    pub(crate) warm_up: WarmUp,
    pub(crate) warnings: Vec<String>,
    /// Indexed by a span's activity.
    pub(crate) activities: Vec<String>,
    /// Indexed by a span's stage.
    pub(crate) stages: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct SourceInfo {
    pub(crate) name: String,
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) format: String,
    pub(crate) stride: u32,
    pub(crate) matrix: String,
    pub(crate) range: String,
    pub(crate) fps: f64,
    pub(crate) capture_route: String,
    pub(crate) timestamp: Timestamp,
}

/// The moment from which latency is counted.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Timestamp {
    pub(crate) clock: String,
    pub(crate) point: String,
}

impl Timestamp {
    pub(crate) const SCHEDULE: &str = "schedule";
    pub(crate) const LAST_BYTE: &str = "last_byte";
    pub(crate) const DEQUEUE: &str = "dequeue";
}

/// What the system granted, which may be less than was asked for.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Scheduling {
    pub(crate) wait: String,
    pub(crate) fifo_priority: Option<i32>,
    pub(crate) memory_locked: bool,
    pub(crate) cpu: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct WarmUp {
    pub(crate) frames: u64,
    pub(crate) slowest_us: f64,
    /// With loading the driver, compiling and allocating.
    pub(crate) set_up_us: f64,
}

impl RunInfo {
    pub(crate) fn stage_name(&self, stage: Option<u8>) -> Option<&str> {
        self.stages.get(usize::from(stage?)).map(String::as_str)
    }

    pub(crate) fn span_name(&self, key: SpanKey) -> String {
        key.name(&self.activities, &self.stages)
    }
}

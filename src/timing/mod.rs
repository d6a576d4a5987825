//! The data that describe a run: each frame's record, the counts of frames, and statistics.
//!
//! Nothing here does I/O or reads a clock. Every time is passed in, so the same code serves a live
//! run and the replay of a recording.
//!
//! | Subject | Files |
//! |---|---|
//! | One frame | `record`, `kernel`, `interval`, `loan`, `set`, `span_usage`, `contention` |
//! | Counts of frames | `fates`, `counters`, `shared_counters` |
//! | What is usual | `baseline`, `gpu_clock` |
//! | Statistics of a whole run | `statistics`, `distribution`, `timeline` |
//! | Descriptions of the run | `info`, `source_info`, `fps`, `observed`, `roles`, `board`, `watched` |
//!
//! Recordings store the types that derive `Deserialize`. Keep the names and the order of their
//! fields, and give a new field `#[serde(default)]`. That is not enough for `LoanRecord` and
//! `LoanSpan`, which are stored in binary: mark a new field `#[serde(skip)]`, and append it in
//! `recording::wire`, as `untaken` is.

mod baseline;
mod board;
mod contention;
mod counters;
mod distribution;
mod fates;
mod fps;
mod gpu_clock;
mod info;
mod interval;
mod kernel;
mod loan;
mod observed;
mod record;
mod roles;
mod set;
mod shared_counters;
mod source_info;
mod span_usage;
mod statistics;
mod timeline;
mod watched;

pub(crate) use baseline::{Baseline, BaselineEstimator, Measure};
pub(crate) use board::{Board, Clock, Conditions, PowerMode, Process, Temperature, VideoNode};
pub use contention::Culprits;
pub(crate) use contention::{
    BusTraffic, Contention, GpuLoad, GpuUser, Inquiry, MemoryLoad, Occupant, OtherCall, Owner,
    Quota, Subject,
};
pub(crate) use counters::{FrameCounters, SourceCounts, frame_range};
pub(crate) use distribution::{Distribution, Figures};
pub use fates::Fates;
pub(crate) use fates::FatesInJson;
pub(crate) use fps::check_fps;
pub(crate) use gpu_clock::{Calibration, GpuClock};
pub(crate) use info::{MAX_SOURCES, Machine, RunInfo, Scheduling, TensorInfo, WarmUp, Work};
pub(crate) use interval::Interval;
pub(crate) use kernel::Kernel;
pub(crate) use loan::{LoanRecord, LoanSpan, ReaderLoan};
pub(crate) use observed::{Observed, Readers, Warning};
pub(crate) use record::{Gap, Outcome, Record, SHORTEST_GAP};
pub(crate) use roles::{Names, Role};
pub(crate) use set::{Mismatch, MismatchReason, SetInfo, SetOutcome, SetRecord};
pub(crate) use shared_counters::SharedCounters;
pub(crate) use source_info::{
    Assumption, GstreamerInfo, Mapping, Published, RawInfo, SlowRate, SourceInfo, SourceKind,
    Timestamp,
};
pub(crate) use span_usage::SpanUsage;
pub(crate) use statistics::{Overlap, Statistics};
pub(crate) use timeline::{Bucket, Timeline};
pub(crate) use watched::{CallInfo, Fault, GapTimes, GpuWait, GpuWork, ProcessEnd, WorkTime};

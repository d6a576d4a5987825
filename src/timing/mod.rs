//! Records, fates and statistics. No I/O, and no clock: all times are given.

mod baseline;
mod board;
mod counters;
mod distribution;
mod gpu_clock;
mod info;
mod loan;
mod observed;
mod record;
mod statistics;
mod timeline;
mod watched;

pub(crate) use baseline::{Baseline, BaselineEstimator, Measure};
pub(crate) use board::{Board, Clock, PowerMode, Process, Temperature, VideoNode};
pub use counters::Fates;
pub(crate) use counters::FatesInJson;
pub(crate) use counters::{FrameCounters, Gap, SharedCounters, SourceCounts, frame_range};
pub(crate) use distribution::{Distribution, Figures};
pub(crate) use gpu_clock::{Calibration, GpuClock};
pub(crate) use info::{
    Assumption, MAX_SOURCES, Machine, Mapping, Names, Published, RawInfo, Role, RunInfo,
    Scheduling, SourceInfo, SourceKind, Timestamp, WarmUp, Work,
};
pub(crate) use loan::{LoanRecord, LoanSpan};
pub(crate) use observed::{Observed, SHORTEST_GAP, SlowRate, Warning};
pub(crate) use record::{Conditions, Interval, Kernel, Outcome, Record};
pub(crate) use statistics::{Overlap, Statistics};
pub(crate) use timeline::Timeline;
pub(crate) use watched::{CallInfo, ProcessEnd};

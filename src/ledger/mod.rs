//! Records, fates and statistics. No I/O, and no clock: all times are given.

mod distribution;
mod gpu_clock;
mod info;
mod record;
mod statistics;
mod tally;
mod usual;

pub(crate) use distribution::{Distribution, Figures};
pub(crate) use gpu_clock::GpuClock;
pub(crate) use info::{RunInfo, Scheduling, SourceInfo, Timestamp, WarmUp};
pub(crate) use record::{Interval, Kernels, Outcome, Record};
pub(crate) use statistics::{Overlap, Statistics};
pub use tally::Fates;
pub(crate) use tally::{Census, Gap, SharedTally, Tally};
pub(crate) use usual::Usual;

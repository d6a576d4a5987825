//! A run's figures so far, for the program that runs it.

use std::time::Duration;

use super::source_state::SourceState;
use crate::base::time::Nanos;
use crate::timing::{Fates, FrameCounters};

/// The counts and latencies of a run so far.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// How many frames were on time, late, skipped and so on.
    pub frames: Fates,
    /// The latency of the last frame that was processed. With several sources it is the longest
    /// among their last frames.
    pub last_latency: Duration,
    /// The longest latency so far.
    pub max_latency: Duration,
    /// How many sources an error or a hang has ended. The others go on.
    pub failed_sources: usize,
}

impl Progress {
    pub(crate) fn of<'a>(sources: impl Iterator<Item = &'a SourceState> + Clone) -> Self {
        let counters = || sources.clone().map(|source| source.watched.counters.read());
        let longest = |latency_of: fn(FrameCounters) -> Nanos| {
            Duration::from_nanos(counters().map(latency_of).max().unwrap_or(0))
        };
        Self {
            frames: counters().map(|counters| counters.fates()).sum(),
            last_latency: longest(|counters| counters.last_latency),
            max_latency: longest(|counters| counters.max_latency),
            failed_sources: sources.clone().filter(|source| source.has_failed()).count(),
        }
    }
}

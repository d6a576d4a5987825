//! Facts about a source that become known only while it runs.

use serde::{Deserialize, Serialize};

use super::{Interval, RawInfo, SlowRate, SourceInfo};
use crate::base::time::{Nanos, micros};

/// A warning's kind and its text. Only the first warning of each kind is logged.
pub(crate) type Warning = (&'static str, String);

/// What has been observed of a source so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Observed {
    /// How many of a camera's stamps were rejected as impossible.
    pub(crate) rejected_stamps: u64,
    pub(crate) slow_rate: Option<SlowRate>,
    /// The gap that is in progress, or in which the run ended.
    pub(crate) gap: Option<Interval>,
    /// The longest time without a frame before the source's rate was known.
    pub(crate) early_silence: Option<Nanos>,
    /// A long pause after the first frame, which was put down to the producer's start-up.
    pub(crate) start_up_pause: Option<Nanos>,
    /// The latest raw settings.
    pub(crate) raw: Option<RawInfo>,
}

/// What is known of the processes that read a source's published results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Readers {
    /// How many readers have connected that report their work.
    pub(crate) measured: u64,
    /// The most readers that were connected at once without reporting.
    pub(crate) not_measured: u64,
    /// The results that came after a reporting reader had hung or died.
    pub(crate) left_behind: u64,
}

impl Observed {
    /// Updates the description of the source that was made at the start of the run.
    pub(crate) fn amend(self, source: &mut SourceInfo) {
        source.timestamp.rejected = self.rejected_stamps;
        source.timestamp.estimated |= self.rejected_stamps > 0;
        source.early_silence_us = self.early_silence.map(micros);
        source.slow_rate = self.slow_rate;
        if self.raw.is_some() {
            source.raw = self.raw;
        }
    }
}

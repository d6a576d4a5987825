//! What only the run itself showed of a source, and that its start could not tell.

use serde::{Deserialize, Serialize};

use super::{Interval, RawInfo, SourceInfo};
use crate::base::time::{MILLISECOND, Micros, Nanos, micros};

/// A frame that is overdue by less is ordinary unevenness, at any rate.
pub(crate) const SHORTEST_GAP: Nanos = 100 * MILLISECOND;

/// Its kind, under which it is logged only once, and its text.
pub(crate) type Warning = (&'static str, String);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Observed {
    /// A camera's stamps that could not be true.
    pub(crate) rejected_stamps: u64,
    pub(crate) slow_rate: Option<SlowRate>,
    /// The gap that is under way, or that the run ended in.
    pub(crate) gap: Option<Interval>,
    /// The longest time without a frame, from before the source's rate was known.
    pub(crate) early_silence: Option<Nanos>,
    /// A long one after the first frame, which was taken for the producer's start-up.
    pub(crate) start_up_pause: Option<Nanos>,
    /// The raw settings at the end.
    pub(crate) raw: Option<RawInfo>,
}

/// A source sent fewer frames than its rate says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SlowRate {
    /// While it did.
    pub(crate) fps: f64,
    pub(crate) for_us: f64,
    pub(crate) remedy: String,
}

impl Observed {
    /// Brings the description from the run's start up to date.
    pub(crate) fn amend(self, source: &mut SourceInfo) {
        source.timestamp.rejected = self.rejected_stamps;
        source.timestamp.estimated |= self.rejected_stamps > 0;
        source.early_silence_us = self.early_silence.map(micros);
        source.slow_rate = self.slow_rate;
        source.raw = self.raw.or(source.raw.take());
    }
}

impl SlowRate {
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

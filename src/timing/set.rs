//! The settings of a run's frame sets, and the record of what became of one frame in them.

use serde::{Deserialize, Serialize};

use crate::base::time::Nanos;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SetInfo {
    /// The most by which the stamps of a set may differ.
    pub(crate) tolerance: Nanos,
    /// How long a frame waits for a source that sends nothing.
    pub(crate) timeout: Nanos,
    /// How many of a source's results can wait for their partners.
    pub(crate) depth: usize,
    /// The name of each of the run's sources.
    pub(crate) sources: Vec<String>,
}

impl SetInfo {
    pub(crate) fn name_of(&self, source: u8) -> &str {
        self.sources.get(usize::from(source)).map_or("another source", String::as_str)
    }
}

/// Recordings store this in binary, so the order of the fields and of all variants must stay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SetRecord {
    pub(crate) number: u64,
    pub(crate) stamp: Nanos,
    pub(crate) outcome: SetOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SetOutcome {
    /// The frame is in a complete set, whose earliest and latest stamps are `skew` apart.
    Matched { skew: Nanos },
    /// `is_offered` is set if the consumer was offered the frame in an incomplete set.
    Unmatched { mismatch: Mismatch, is_offered: bool, were_results_late: bool },
}

/// Why a frame is in no complete set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mismatch {
    pub(crate) reason: MismatchReason,
    /// The position of the source that the reason is about.
    pub(crate) because_of: u8,
}

/// Reports and metrics use these names, in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MismatchReason {
    /// That source's frames came, but none was within the tolerance.
    OutOfTolerance,
    /// That source's frame of the same moment has no results.
    PartnerMissed,
    /// That source's frame came after the timeout, or after its partners had left their slots.
    TooLate,
    /// That source sent nothing within the timeout.
    SourceSilent,
    /// That source has a lower rate, and made no frame at this moment.
    Surplus,
    /// The frame is older than that source's first.
    BeforeStart,
    /// That source had ended.
    AfterEnd,
}

impl MismatchReason {
    /// Every reason. The metrics have a series for each.
    pub(crate) const ALL: [Self; 7] = [
        Self::OutOfTolerance,
        Self::PartnerMissed,
        Self::TooLate,
        Self::SourceSilent,
        Self::Surplus,
        Self::BeforeStart,
        Self::AfterEnd,
    ];

    /// Returns false for the reasons that a healthy rig has too.
    pub(crate) fn is_fault(self) -> bool {
        !matches!(self, Self::Surplus | Self::BeforeStart | Self::AfterEnd)
    }
}

impl std::fmt::Display for MismatchReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl SetRecord {
    /// Returns the mismatch if it is a fault, whether or not the frame was offered.
    pub(crate) fn fault(&self) -> Option<Mismatch> {
        match self.outcome {
            SetOutcome::Unmatched { mismatch, .. } if mismatch.reason.is_fault() => Some(mismatch),
            _ => None,
        }
    }

    /// Returns whether the consumer could take the frame.
    pub(crate) fn is_offered(&self) -> bool {
        !matches!(self.outcome, SetOutcome::Unmatched { is_offered: false, .. })
    }
}

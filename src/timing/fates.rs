//! The public counts of what became of a run's frames.

use std::fmt;

use serde::Serialize;

/// Counts the frames by what became of them. Each frame is in exactly one of the six counts, so
/// they add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "FrameCounts")]
#[non_exhaustive]
pub struct Fates {
    /// All frames, by the source's own numbering and clock.
    pub total: u64,
    /// All results were visible within the deadline.
    pub on_time: u64,
    /// The results came, but after the deadline.
    pub late: u64,
    /// Delivered but not processed: a newer frame was taken, or no slot was free.
    pub skipped: u64,
    /// Due, but never delivered.
    pub lost: u64,
    /// Delivered incomplete or damaged.
    pub corrupt: u64,
    /// Begun, but ended by an error or a hang.
    pub failed: u64,
}

/// Serializes [`Fates`], which does not implement `Serialize` so that serde stays out of the API.
#[derive(Serialize)]
#[serde(remote = "Fates")]
pub(crate) struct FatesInJson {
    total: u64,
    on_time: u64,
    late: u64,
    skipped: u64,
    lost: u64,
    corrupt: u64,
    failed: u64,
}

impl Fates {
    /// Returns the number of frames that were not on time, for whatever reason.
    pub fn missed(&self) -> u64 {
        self.total - self.on_time
    }

    /// Returns the number of frames that have results, whether on time or late.
    pub fn processed(&self) -> u64 {
        self.on_time + self.late
    }
}

impl std::iter::Sum for Fates {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            total: a.total + b.total,
            on_time: a.on_time + b.on_time,
            late: a.late + b.late,
            skipped: a.skipped + b.skipped,
            lost: a.lost + b.lost,
            corrupt: a.corrupt + b.corrupt,
            failed: a.failed + b.failed,
        })
    }
}

impl fmt::Display for Fates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { on_time, late, skipped, lost, corrupt, failed, .. } = self;
        write!(f, "{on_time} on time, {late} late, {skipped} skipped, {lost} lost, ")?;
        write!(f, "{corrupt} corrupt, {failed} failed")
    }
}

//! The report's part on gaps, which are the times in which a source sent nothing.

use serde::Serialize;

use crate::base::local_time::LocalTime;
use crate::base::time::{Micros, Nanos, micros};
use crate::base::wall_clock::WallClock;
use crate::diagnose::Gaps;
use crate::timing::RunInfo;

#[derive(Clone, Debug, Serialize)]
pub(super) struct GapSummary {
    count: u64,
    total_us: f64,
    longest: LongestGap,
    #[serde(skip)]
    is_of_several_runs: bool,
}

#[derive(Clone, Debug, Serialize)]
struct LongestGap {
    source: String,
    /// The start of the gap, counted from the start of the run.
    start_us: f64,
    start_unix_ms: i64,
    length_us: f64,
}

impl GapSummary {
    /// Returns `None` if there was no gap.
    pub(super) fn new(
        info: &RunInfo,
        gaps: Gaps,
        started_at: Nanos,
        clock: &WallClock,
    ) -> Option<Self> {
        if gaps.count == 0 {
            return None;
        }
        let longest = LongestGap {
            source: info.source.name.clone(),
            start_us: micros(gaps.longest.start.saturating_sub(started_at)),
            start_unix_ms: clock.unix_ms(gaps.longest.start),
            length_us: micros(gaps.longest.length()),
        };
        Some(Self {
            count: gaps.count,
            total_us: micros(gaps.total),
            longest,
            is_of_several_runs: false,
        })
    }

    /// Adds another source's gaps.
    pub(super) fn merge(self, other: Self) -> Self {
        let is_longer = other.longest.length_us > self.longest.length_us;
        Self {
            count: self.count.saturating_add(other.count),
            total_us: self.total_us + other.total_us,
            longest: if is_longer { other.longest } else { self.longest },
            ..self
        }
    }

    /// Makes the sentence give a time of day, since a time into the run would not say which run.
    pub(super) fn of_several_runs(self) -> Self {
        Self { is_of_several_runs: true, ..self }
    }

    /// Returns the verdict's sentence on the gaps.
    pub(super) fn sentence(&self) -> String {
        let start = if self.is_of_several_runs {
            LocalTime(self.longest.start_unix_ms).to_string()
        } else {
            format!("{} into the run", Micros(self.longest.start_us))
        };
        let source = &self.longest.source;
        let length = Micros(self.longest.length_us);
        let longest = format!("no frame came from {source} for {length}, starting {start}");
        match self.count {
            1 => format!("There was a gap: {longest}."),
            count => format!(
                "There were {count} gaps, of {} in all. In the longest, {longest}.",
                Micros(self.total_us)
            ),
        }
    }
}

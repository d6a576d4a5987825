//! The contents of a report, field for field as in its JSON. `docs/reference/report.md` describes
//! each field.

use std::sync::Arc;

use serde::Serialize;

use super::culprits::RankedCulprit;
use super::gaps::GapSummary;
use super::incidents::{IncidentSummary, WorstFrame};
use super::loans::LoanSummary;
use super::process::ProcessSummary;
use super::recording::RecordingSummary;
use super::sets::SetSummary;
use super::times::{NamedTimes, Times};
use super::verdict::Verdict;
use crate::base::local_time::LocalTime;
use crate::base::time::{Nanos, micros};
use crate::base::wall_clock::WallClock;
use crate::diagnose::Aggregates;
use crate::timing::{
    Board, Fates, FatesInJson, Figures, Machine, Overlap, RawInfo, Readers, RunInfo, Scheduling,
    SourceInfo, WarmUp, Work,
};

/// The version of the JSON's layout.
pub(super) const SCHEMA: u32 = 1;

/// The report on one source, or on several sources together.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Summary {
    pub(super) schema: u32,
    pub(super) version: String,
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    pub(crate) culprits: Vec<RankedCulprit>,
    pub(crate) error: Option<String>,
    pub(crate) warnings: Vec<String>,
    /// What the figures leave out.
    pub(crate) notes: Vec<String>,
    pub(super) backend: String,
    pub(super) device: String,
    pub(super) submit: String,
    pub(super) submit_reason: String,
    pub(super) copied_bytes_per_frame: u64,
    pub(super) work: Work,
    pub(super) scheduling: Scheduling,
    pub(super) machine: Machine,
    pub(super) board: Option<Board>,
    pub(super) missing_evidence: Vec<String>,
    pub(super) warm_up: WarmUp,
    pub(crate) started_unix_ms: i64,
    /// How far the system clock was set forward after the start.
    pub(crate) clock_step_ms: Option<i64>,
    pub(crate) duration_us: f64,
    #[serde(with = "FatesInJson")]
    pub(crate) frames: Fates,
    pub(crate) longest_miss_run: u64,
    pub(super) gaps: Option<GapSummary>,
    #[serde(flatten)]
    pub(crate) times: Times,
    pub(crate) loans: Option<LoanSummary>,
    /// `None` unless the results were published.
    pub(super) readers: Option<Readers>,
    /// `None` unless the run has frame sets.
    pub(crate) sets: Option<SetSummary>,
    pub(crate) sources: Vec<SourceSummary>,
    pub(crate) spans: Vec<NamedTimes>,
    pub(crate) kernels: Vec<NamedTimes>,
    pub(crate) overlap: Option<Overlap>,
    pub(crate) worst_frames: Vec<WorstFrame>,
    pub(crate) incidents: Vec<IncidentSummary>,
    pub(crate) incidents_omitted: u64,
    pub(crate) records_dropped: u64,
    pub(crate) recording: Option<RecordingSummary>,
    /// `None` unless the report is on a watched program.
    pub(crate) process: Option<ProcessSummary>,

    /// Whether the run ended with an error, or its recording has no end.
    #[serde(skip)]
    pub(crate) has_failed: bool,
    #[serde(skip)]
    pub(super) is_running: bool,
    /// How many of the run's frames came before those that this covers.
    #[serde(skip)]
    pub(crate) frames_before: u64,
    /// The settings as they were at the end of the run.
    #[serde(skip)]
    pub(crate) info: Arc<RunInfo>,
    /// A raw sensor's settings as they were at the start of the run.
    #[serde(skip)]
    pub(crate) planned_raw: Option<RawInfo>,
    #[serde(skip)]
    pub(crate) aggregates: Aggregates,
    #[serde(skip)]
    pub(crate) started_at: Nanos,
    #[serde(skip)]
    pub(crate) ended: LocalTime,
    #[serde(skip)]
    pub(super) clock: WallClock,
}

impl Summary {
    /// Returns how many incidents there were, including those that are not listed.
    pub(crate) fn incident_count(&self) -> u64 {
        self.incidents_omitted.saturating_add(self.incidents.len() as u64)
    }

    /// Converts a moment of this run to Unix time, in milliseconds.
    pub(crate) fn unix_ms(&self, moment: Nanos) -> i64 {
        self.clock.unix_ms(moment)
    }
}

/// One entry of the JSON's `sources`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SourceSummary {
    #[serde(flatten)]
    info: SourceInfo,
    deadline_us: f64,
    verdict: String,
    error: Option<String>,
    copied_bytes_per_frame: u64,
    work: Work,
    scheduling: Scheduling,
    #[serde(with = "FatesInJson")]
    frames: Fates,
    longest_miss_run: u64,
    gaps: Option<GapSummary>,
    #[serde(flatten)]
    times: Times,
    loans: Option<LoanSummary>,
    readers: Option<Readers>,
    pub(crate) skew_us: Option<Skew>,
    spans: Vec<NamedTimes>,
    kernels: Vec<NamedTimes>,
}

impl SourceSummary {
    /// Copies the per-source fields out of the summary of a single source.
    pub(super) fn of(summary: &Summary) -> Self {
        Self {
            info: summary.info.source.clone(),
            deadline_us: micros(summary.info.deadline),
            verdict: summary.verdict.text.clone(),
            error: summary.error.clone(),
            copied_bytes_per_frame: summary.copied_bytes_per_frame,
            work: summary.info.work.clone(),
            scheduling: summary.scheduling.clone(),
            frames: summary.frames,
            longest_miss_run: summary.longest_miss_run,
            gaps: summary.gaps.clone(),
            times: summary.times,
            loans: summary.loans.clone(),
            readers: summary.readers,
            skew_us: Skew::of(&summary.aggregates),
            spans: summary.spans.clone(),
            kernels: summary.kernels.clone(),
        }
    }
}

/// How far a source's timestamps are from those of the first source, in microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Skew {
    /// Positive if this source's timestamps are the later ones.
    pub(crate) mean: f64,
    /// The figures of the absolute differences.
    #[serde(flatten)]
    pub(crate) distances: Figures,
}

impl Skew {
    /// Returns `None` if no frame of this source was paired with one of the first source.
    fn of(aggregates: &Aggregates) -> Option<Self> {
        let distances = aggregates.skew.distances.figures();
        if distances.count == 0 {
            return None;
        }
        let mean_ns = (aggregates.skew.sum / distances.count as f64).round();
        Some(Self { mean: mean_ns / 1e3, distances })
    }
}

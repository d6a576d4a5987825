//! One report over all the recordings in a folder, or over a period of them.
//!
//! `catalogue` reads only the two ends of each file, and `runs` joins the files into runs. The files
//! that reach into the period are then summarized one by one, and `totals` adds each summary up and
//! drops it, so that the memory does not grow with the recordings' length.

mod catalogue;
mod coverage;
mod runs;
mod sources;
mod totals;

use std::path::{Path, PathBuf};

use serde::Serialize;

pub(crate) use self::catalogue::{Ending, PassedOver};
pub(crate) use self::runs::{Downtime, RunSummary};
pub(crate) use self::sources::SourceHistory;
pub(crate) use self::totals::{DatedIncident, SlowFrame};

use self::catalogue::{Catalogue, RecordedFile};
use self::totals::Totals;
use super::culprits::RankedCulprit;
use super::gaps::GapSummary;
use super::loans::LoanSummary;
use super::replay::{Reading, Scope};
use super::sets::SetSummary;
use super::summaries::Summaries;
use super::summary::SCHEMA;
use super::verdict::Verdict;
use crate::base::error::Result;
use crate::base::local_time::LocalTime;
use crate::base::plural::count_of;
use crate::recording::Period;
use crate::timing::{Fates, FatesInJson, Figures};

/// The report on a folder, field for field as in its JSON.
#[derive(Debug, Serialize)]
pub(crate) struct HistorySummary {
    schema: u32,
    version: &'static str,
    pub(crate) path: String,
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    pub(crate) culprits: Vec<RankedCulprit>,
    /// The period that was asked for. An end that was not given is that of the recordings.
    #[serde(rename = "since_unix_ms")]
    pub(crate) since: LocalTime,
    #[serde(rename = "until_unix_ms")]
    pub(crate) until: LocalTime,
    #[serde(with = "FatesInJson")]
    pub(crate) frames: Fates,
    pub(crate) latency_us: Figures,
    pub(crate) end_to_end_us: Figures,
    pub(crate) loans: Option<LoanSummary>,
    pub(crate) sets: Option<SetSummary>,
    #[serde(skip)]
    gaps: Option<GapSummary>,
    pub(crate) sources: Vec<SourceHistory>,
    pub(crate) runs: Vec<RunSummary>,
    pub(crate) downtimes: Vec<Downtime>,
    pub(crate) incidents: Vec<DatedIncident>,
    pub(crate) incidents_omitted: u64,
    pub(crate) warnings: Vec<String>,
    pub(crate) passed_over: Vec<PassedOver>,
    #[serde(skip)]
    pub(crate) slow_frames: Vec<SlowFrame>,
    /// The files that were read, in the order of their runs.
    #[serde(skip)]
    pub(crate) pieces: Vec<Piece>,
    /// The names of all the spans, and of all the stages.
    #[serde(skip)]
    pub(crate) time_columns: (Vec<String>, Vec<String>),
}

/// A file, and the part of it that the report covers.
#[derive(Debug)]
pub(crate) struct Piece {
    pub(crate) path: PathBuf,
    pub(crate) run: u64,
    pub(crate) scope: Scope,
    last_block: u64,
}

impl Piece {
    fn new(file: &RecordedFile, run: u64, period: Period) -> Self {
        // A file that is being written may have grown past the period since it was catalogued.
        let is_whole = period == Period::ALWAYS
            || (period.covers(&file.covered()) && file.ending != Ending::Running);
        let scope =
            Scope { period: (!is_whole).then_some(period), booted_unix: Some(file.booted_unix) };
        Self { path: file.path.clone(), run, scope, last_block: file.last_block }
    }

    pub(crate) fn summarize(&self) -> Result<Summaries> {
        let mut reading = Reading::open(&self.path, self.scope)?;
        if self.scope.period.is_none() {
            reading.skip_to_digest(self.last_block)?;
        }
        reading.summarize()
    }
}

impl HistorySummary {
    /// `path` is a folder, or one recording.
    pub(crate) fn read(path: &Path, period: Period) -> Result<Self> {
        let Catalogue { files, mut passed_over } = Catalogue::read(path)?;
        let all_runs = runs::join(files);
        let recorded = runs::extent(&all_runs);
        let mut downtimes = runs::downtimes(&all_runs);
        downtimes.retain(|downtime| period.overlaps(&downtime.period()));
        let undated_runs = all_runs.iter().filter(|run| !run.started.is_plausible()).count();

        let mut shown = period;
        if period.since == Period::ALWAYS.since {
            shown.since = recorded.since.min(period.until);
        }
        if period.until == Period::ALWAYS.until {
            shown.until = recorded.until.max(period.since);
        }
        let mut totals = Totals::new(shown);
        let mut pieces = Vec::new();
        let mut runs = all_runs;
        runs.retain(|run| period.overlaps(&run.period()));
        for run in &mut runs {
            for file in std::mem::take(&mut run.parts) {
                if !period.overlaps(&file.covered()) {
                    continue;
                }
                let piece = Piece::new(&file, run.number, period);
                // A budget may have deleted the file by now.
                match piece.summarize() {
                    Ok(summaries) => {
                        run.add(&file, &summaries.combined);
                        totals.add(&summaries, run.number, &file);
                        pieces.push(piece);
                    }
                    Err(error) => passed_over.push(PassedOver::new(&file.path, error)),
                }
            }
        }
        if undated_runs > 0 {
            totals.warn(format!(
                "the system clock was never set during {}. Such a run's times of day are wrong, \
                 --since and --until cannot find it, and it may belong in a time without a run",
                count_of(undated_runs as u64, "run")
            ));
        }

        let mut verdict = totals.verdict();
        if runs.is_empty() {
            let recorded = recorded.since.until(recorded.until);
            verdict.text =
                format!("No run is recorded in this period. The recordings cover {recorded}.");
        } else {
            verdict.add_sentence(&coverage::describe_runs(&runs, period));
            for sentence in coverage::describe_absences(&runs, &downtimes, period, recorded) {
                verdict.add_sentence(&sentence);
            }
        }
        let (incidents, incidents_omitted) = totals.take_incidents();
        let (latency_us, end_to_end_us) = totals.sources.times();
        Ok(Self {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION"),
            path: path.display().to_string(),
            verdict,
            culprits: RankedCulprit::ranked(&totals.culprits),
            since: shown.since,
            until: shown.until,
            frames: totals.sources.frames(),
            latency_us,
            end_to_end_us,
            loans: totals.loans,
            sets: totals.sets,
            gaps: totals.gaps,
            sources: totals.sources.finish(),
            runs,
            downtimes,
            incidents,
            incidents_omitted,
            warnings: totals.warnings,
            passed_over,
            slow_frames: totals.slow_frames,
            pieces,
            time_columns: (totals.span_names, totals.stage_names),
        })
    }

    pub(crate) fn period(&self) -> Period {
        Period { since: self.since, until: self.until }
    }

    pub(crate) fn incident_count(&self) -> u64 {
        self.incidents_omitted.saturating_add(self.incidents.len() as u64)
    }

    /// Returns whether frames were missed, or a run did not end well.
    pub(crate) fn has_trouble(&self) -> bool {
        self.frames.missed() > 0
            || self.loans.as_ref().is_some_and(|loans| loans.missed() > 0)
            || self.sets.as_ref().is_some_and(SetSummary::has_fault)
            || self.gaps.is_some()
            || self.downtimes.iter().any(|downtime| downtime.absent.missed > 0)
            || self.runs.iter().any(|run| run.ending.is_bad())
    }
}

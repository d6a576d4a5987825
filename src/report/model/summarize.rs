//! Builds the summary of one source from its analysis.

use std::sync::Arc;

use super::culprits::RankedCulprit;
use super::gaps::GapSummary;
use super::incidents::{IncidentSummary, WorstFrame};
use super::loans::LoanSummary;
use super::recording::RecordingSummary;
use super::sets::SetSummary;
use super::summary::{SCHEMA, SourceSummary, Summary};
use super::times::{ExactMaxima, NamedTimes, Times};
use super::verdict::{RunFacts, Verdict};
use super::{notes, watched};
use crate::base::local_time::LocalTime;
use crate::base::time::{Nanos, micros};
use crate::base::wall_clock::WallClock;
use crate::diagnose::Analysis;
use crate::recording::End;
use crate::timing::{FrameCounters, Interval};

/// What is known of a source only when its run has ended.
pub(crate) struct FinalState {
    pub(crate) counters: FrameCounters,
    /// How many of the run's frames came before those that are counted.
    pub(crate) frames_before: u64,
    pub(crate) started_at: Nanos,
    pub(crate) end: End,
    pub(crate) recording: Option<RecordingSummary>,
    /// The gap that the source is in, if the run or its recording has no end.
    pub(crate) open_gap: Option<Interval>,
    /// Whether the run has not ended, so that `end` has only the present time.
    pub(crate) is_running: bool,
}

impl FinalState {
    /// Returns the state of a whole run that has ended, and has no recording.
    pub(crate) fn new(counters: FrameCounters, started_at: Nanos, end: End) -> Self {
        Self {
            counters,
            frames_before: 0,
            started_at,
            end,
            recording: None,
            open_gap: None,
            is_running: false,
        }
    }
}

pub(super) fn summarize(mut analysis: Analysis, state: FinalState, clock: WallClock) -> Summary {
    let FinalState {
        counters,
        frames_before,
        started_at,
        mut end,
        recording,
        open_gap,
        is_running,
    } = state;
    let frames = counters.fates();

    // Amend the settings with what the run learned about its source.
    let mut info = analysis.info.clone();
    let planned_raw = info.source.raw.clone();
    let start_up_pause = end.observed.start_up_pause;
    end.observed.amend(&mut Arc::make_mut(&mut info).source);

    // Diagnose what happened after the last record.
    for finding in analysis.last_findings(end.hang, end.tail) {
        analysis.add(&finding);
    }
    if let Some(gap) = open_gap {
        analysis.aggregates.gaps.count(gap);
        end.warnings.push(format!(
            "no frame came from {} between {} and the end of this report. The frames that this \
             costs are not counted",
            info.source.name,
            LocalTime(clock.unix_ms(gap.start))
        ));
    }
    // The newest results are still on offer at the end, so they do not count as untaken.
    let newest_frame = (frames_before + frames.total).saturating_sub(1);
    let loans = &mut analysis.aggregates.loans;
    if loans.is_consumer_measured(&info) {
        loans.observe_last_untaken(end.untaken, newest_frame, end.at);
    }
    if let Some(readers) = end.readers.filter(|readers| readers.left_behind > 0) {
        loans.observe_reader_gone(readers.left_behind, newest_frame, end.at);
    }
    let aggregates = analysis.finish();

    let maxima = ExactMaxima {
        latency_us: Some(micros(counters.max_latency)),
        processing_us: Some(micros(counters.max_processing)),
    };
    let loans = LoanSummary::new(&info, &aggregates, frames);
    let sets = SetSummary::new(&info, &aggregates.sets);
    let gaps = GapSummary::new(&info, aggregates.gaps, started_at, &clock);
    let is_cut_short = recording.as_ref().is_some_and(|recording| !recording.ended_cleanly);
    let has_failed = end.error.is_some() || (is_cut_short && !is_running);
    let facts = RunFacts {
        frames,
        loans: loans.as_ref(),
        sets: sets.as_ref(),
        gaps: gaps.as_ref(),
        readers: end.readers,
        has_failed,
        is_cut_short,
        is_running,
    };
    let incidents_omitted =
        aggregates.incidents.omitted().saturating_add(aggregates.loans.incidents.omitted());

    let mut summary = Summary {
        schema: SCHEMA,
        version: info.version.clone(),
        verdict: Verdict::of_source(&info, &aggregates, facts),
        culprits: RankedCulprit::all([&aggregates]),
        error: end.error,
        warnings: [info.warnings.clone(), end.warnings].concat(),
        notes: [notes::unmeasured(&info, start_up_pause), notes::on_culprits(&info, &aggregates)]
            .concat(),
        backend: info.backend.clone(),
        device: info.device.clone(),
        submit: info.submit.clone(),
        submit_reason: info.submit_reason.clone(),
        copied_bytes_per_frame: info.copied_bytes_per_frame,
        work: info.work.clone(),
        scheduling: info.scheduling.clone(),
        machine: info.machine.clone(),
        board: info.board.clone(),
        missing_evidence: info.missing_evidence.clone(),
        warm_up: info.warm_up,
        started_unix_ms: clock.unix_ms(started_at),
        clock_step_ms: clock.step_ms(),
        duration_us: micros(end.at.saturating_sub(started_at)),
        frames,
        longest_miss_run: counters.longest_miss_run,
        gaps,
        times: Times::of(&[(&info, &aggregates)], maxima),
        loans,
        readers: end.readers,
        sets,
        sources: Vec::new(),
        spans: NamedTimes::of_spans(&info, &aggregates.statistics),
        kernels: NamedTimes::of_kernels(&info, &aggregates.statistics),
        overlap: aggregates.statistics.overlap(),
        worst_frames: WorstFrame::all(&info, &aggregates),
        incidents: IncidentSummary::all(&info, &aggregates, &clock),
        incidents_omitted,
        records_dropped: counters.records_dropped,
        recording,
        process: None,
        has_failed,
        is_running,
        frames_before,
        info,
        planned_raw,
        aggregates,
        started_at,
        ended: LocalTime(clock.unix_ms(end.at)),
        clock,
    };
    summary.sources = vec![SourceSummary::of(&summary)];
    watched::apply(&mut summary, end.process);
    summary
}

//! The report's contents, field for field as in its JSON.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::gaps::GapSummary;
use super::loans::{Against, LoanSummary};
use super::notes::unmeasured;
use super::verdict::{Facts, Verdict};
use super::watched::{ProcessSummary, Scene};
use super::{explanation, remedy};
use crate::base::time::{MILLISECOND, Nanos, micros};
use crate::diagnose::{Aggregates, Analysis, Cause, Evidence, Finding, Incident, Trouble};
use crate::recording::{CrashRecord, End};
use crate::timing::{
    Board, Distribution, Fates, FatesInJson, Figures, FrameCounters, Machine, Overlap, RawInfo,
    RunInfo, Scheduling, SourceInfo, WarmUp, Work,
};

const SCHEMA: u32 = 1;

/// What is only known once a run has ended.
pub(crate) struct Closing {
    pub(crate) counters: FrameCounters,
    pub(crate) started_at: Nanos,
    pub(crate) end: End,
    pub(crate) recording: Option<RecordingSummary>,
}

#[derive(Clone, Debug, Serialize)]
// The trait itself is in `watched`, which leaves fields out.
#[serde(remote = "Self")]
pub(super) struct Summary {
    schema: u32,
    version: String,
    #[serde(flatten)]
    pub(super) verdict: Verdict,
    pub(super) error: Option<String>,
    pub(super) warnings: Vec<String>,
    /// What the figures leave out.
    pub(super) notes: Vec<String>,
    /// The raw settings as they were at the start.
    #[serde(skip)]
    pub(super) planned_raw: Option<RawInfo>,
    backend: String,
    device: String,
    submit: String,
    submit_reason: String,
    pub(super) copied_bytes_per_frame: u64,
    work: Work,
    scheduling: Scheduling,
    machine: Machine,
    board: Option<Board>,
    missing_evidence: Vec<String>,
    warm_up: WarmUp,
    started_unix_ms: i64,
    pub(super) duration_us: f64,
    #[serde(with = "FatesInJson")]
    pub(super) frames: Fates,
    pub(super) longest_miss_run: u64,
    pub(super) gaps: Option<GapSummary>,
    #[serde(flatten)]
    pub(super) times: Times,
    pub(super) loans: Option<LoanSummary>,
    pub(super) sources: Vec<SourceSummary>,
    pub(super) spans: Vec<Row>,
    pub(super) kernels: Vec<Row>,
    pub(super) overlap: Option<Overlap>,
    pub(super) worst_frames: Vec<WorstFrame>,
    pub(super) incidents: Vec<IncidentSummary>,
    pub(super) incidents_omitted: u64,
    pub(super) records_dropped: u64,
    pub(super) recording: Option<RecordingSummary>,
    pub(super) process: Option<ProcessSummary>,
    #[serde(skip)]
    pub(super) has_failed: bool,
    #[serde(skip)]
    pub(super) info: Arc<RunInfo>,
    #[serde(skip)]
    pub(super) aggregates: Aggregates,
    #[serde(skip)]
    pub(super) started_at: Nanos,
    #[serde(skip)]
    unix_offset: i64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RecordingSummary {
    pub(super) path: String,
    pub(super) ended_cleanly: bool,
    pub(super) signal: Option<i32>,
    pub(super) frame_in_progress: Option<u64>,
    pub(super) call_in_progress: Option<String>,
    pub(super) in_progress_for_us: Option<f64>,
    pub(super) records_unwritten: u64,
    /// `None` in the live run.
    pub(super) records_read: Option<u64>,
    pub(super) damaged_blocks: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Times {
    pub(super) latency_us: Figures,
    pub(super) processing_us: Figures,
    pub(super) age_us: Figures,
    pub(super) end_to_end_us: Figures,
    pub(super) jitter_us: Jitter,
}

/// Of the latency.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Jitter {
    pub(super) p99_minus_p50: Option<f64>,
    pub(super) max_minus_p50: Option<f64>,
    pub(super) deviation: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct SourceSummary {
    #[serde(flatten)]
    info: SourceInfo,
    deadline_us: f64,
    verdict: String,
    error: Option<String>,
    copied_bytes_per_frame: u64,
    scheduling: Scheduling,
    #[serde(with = "FatesInJson")]
    frames: Fates,
    longest_miss_run: u64,
    gaps: Option<GapSummary>,
    #[serde(flatten)]
    times: Times,
    loans: Option<LoanSummary>,
    pub(super) skew_us: Option<Skew>,
    spans: Vec<Row>,
    kernels: Vec<Row>,
}

/// Against the first source.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Skew {
    /// Positive if this source's stamps are the later.
    pub(super) mean: f64,
    /// Without their signs.
    #[serde(flatten)]
    pub(super) distances: Figures,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Row {
    pub(super) name: String,
    pub(super) took_us: Figures,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Blamed {
    pub(super) span: String,
    pub(super) stage: Option<String>,
    pub(super) took_us: f64,
    pub(super) usual_us: Option<f64>,
    pub(super) cause: Cause,
    pub(super) evidence: Option<Evidence>,
    pub(super) explanation: String,
    pub(super) remedy: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct WorstFrame {
    source: String,
    pub(super) frame: u64,
    pub(super) against: Against,
    pub(super) on_time: bool,
    pub(super) latency_us: f64,
    /// Only of one that is listed for that time.
    pub(super) end_to_end_us: Option<f64>,
    #[serde(flatten)]
    pub(super) blamed: Blamed,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct IncidentSummary {
    pub(super) source: String,
    /// These four are `None` for a watched stall outside any frame.
    pub(super) frame: Option<u64>,
    pub(super) time_unix_ms: i64,
    #[serde(flatten)]
    pub(super) blamed: Blamed,
    pub(super) against: Against,
    pub(super) first_frame: Option<u64>,
    pub(super) last_frame: Option<u64>,
    pub(super) frames_missed: u64,
    pub(super) latency_us: Option<f64>,
    #[serde(flatten)]
    pub(super) scene: Option<Scene>,
}

impl Summary {
    pub(super) fn new(mut analysis: Analysis, closing: Closing) -> Self {
        let Closing { counters, started_at, end, recording } = closing;
        let End {
            at: ended_at,
            unix_offset,
            warnings,
            error,
            hang,
            process,
            observed,
            tail,
            untaken,
            ..
        } = end;
        let planned_raw = analysis.info.source.raw.clone();
        let mut shared_info = analysis.info.clone();
        let start_up_pause = observed.start_up_pause;
        observed.amend(&mut Arc::make_mut(&mut shared_info).source);
        for finding in analysis.last_findings(hang, tail) {
            analysis.add(&finding);
        }
        if analysis.aggregates.loans.are_measured(&shared_info) {
            // The newest results are still on offer at the end.
            let newest = counters.fates().total.saturating_sub(1);
            analysis.aggregates.loans.observe_untaken(untaken, newest, ended_at);
        }
        let info = &*shared_info;
        let aggregates = analysis.finish();
        let unix_ms = |moment| unix_ms(moment, unix_offset);
        let [max_latency, max_processing] =
            [counters.max_latency, counters.max_processing].map(|max| Some(micros(max)));
        let frames = counters.fates();
        let times = Times::of(&[(info, &aggregates)], max_latency, max_processing);
        let has_failed = error.is_some() || recording.as_ref().is_some_and(|it| !it.ended_cleanly);
        let statistics = &aggregates.statistics;
        let incident = |info: &RunInfo, against, incident: Incident| IncidentSummary {
            against,
            source: info.source.name.clone(),
            frame: Some(incident.culprit.blamed_frame(info)),
            time_unix_ms: unix_ms(incident.culprit.blame.span.start),
            blamed: Blamed::new(info, &incident.culprit),
            first_frame: Some(incident.first_frame),
            last_frame: Some(incident.last_frame),
            frames_missed: incident.frames_missed,
            latency_us: Some(micros(incident.worst_latency)),
            scene: None,
        };
        let loans = LoanSummary::new(info, &aggregates.loans, frames);
        let loans_view = aggregates.loans.view_of(info);
        let of_frames = aggregates
            .incidents
            .in_order()
            .into_iter()
            .map(|it| incident(info, Against::Latency, it));
        let of_loans = aggregates
            .loans
            .incidents
            .in_order()
            .into_iter()
            .map(|it| incident(&loans_view, Against::EndToEnd, it));
        let mut incidents: Vec<_> = of_frames.chain(of_loans).collect();
        incidents.sort_by_key(|incident| incident.first_frame);
        let spans = statistics.spans.iter().map(|(key, times)| (info.span_name(*key), times));
        let kernels = info.stages.iter().cloned().zip(&statistics.kernels);
        let row = |(name, times): (String, &Distribution)| Row { name, took_us: times.figures() };
        let (spans, kernels): (Vec<_>, Vec<_>) =
            (spans.map(row).collect(), kernels.map(row).collect());
        let gaps = GapSummary::new(info, aggregates.gaps, started_at, unix_offset);
        let is_cut_short = recording.as_ref().is_some_and(|it| !it.ended_cleanly);
        let facts =
            Facts { frames, loans: loans.as_ref(), gaps: gaps.as_ref(), has_failed, is_cut_short };
        let verdict = Verdict::new(info, &aggregates, facts);
        let distances = aggregates.skew.distances.figures();
        let mean = (aggregates.skew.sum / distances.count as f64).round() / 1e3;
        let source = SourceSummary {
            info: info.source.clone(),
            deadline_us: micros(info.deadline),
            verdict: verdict.verdict.clone(),
            error: error.clone(),
            copied_bytes_per_frame: info.copied_bytes_per_frame,
            scheduling: info.scheduling.clone(),
            frames,
            longest_miss_run: counters.longest_miss_run,
            gaps: gaps.clone(),
            times,
            loans: loans.clone(),
            skew_us: (distances.count > 0).then_some(Skew { mean, distances }),
            spans: spans.clone(),
            kernels: kernels.clone(),
        };
        Self {
            schema: SCHEMA,
            version: info.version.clone(),
            verdict,
            has_failed,
            error,
            warnings: info.warnings.iter().cloned().chain(warnings).collect(),
            notes: unmeasured(info, start_up_pause),
            planned_raw,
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
            started_unix_ms: unix_ms(started_at),
            duration_us: micros(ended_at.saturating_sub(started_at)),
            frames,
            longest_miss_run: counters.longest_miss_run,
            gaps: gaps.clone(),
            times,
            loans,
            sources: vec![source],
            spans,
            kernels,
            overlap: statistics.overlap(),
            worst_frames: WorstFrame::all(info, &aggregates),
            incidents,
            incidents_omitted: aggregates
                .incidents
                .omitted()
                .saturating_add(aggregates.loans.incidents.omitted()),
            records_dropped: counters.records_dropped,
            recording,
            started_at,
            unix_offset,
            aggregates,
            info: shared_info,
            process: None,
        }
        .with_process(process)
    }

    pub(super) fn unix_ms(&self, moment: Nanos) -> i64 {
        unix_ms(moment, self.unix_offset)
    }
}

pub(super) fn unix_ms(moment: Nanos, unix_offset: i64) -> i64 {
    (moment as i64).saturating_add(unix_offset) / MILLISECOND as i64
}

impl RecordingSummary {
    pub(crate) fn new(path: &Path, end: &End) -> Self {
        Self {
            path: path.display().to_string(),
            ended_cleanly: true,
            signal: None,
            frame_in_progress: None,
            call_in_progress: None,
            in_progress_for_us: None,
            records_unwritten: end.records_unwritten,
            records_read: None,
            damaged_blocks: 0,
        }
    }

    pub(super) fn with_crash_record(self, info: &RunInfo, words: Option<CrashRecord>) -> Self {
        let Some(CrashRecord { signal, frame, call, .. }) = words else { return self };
        let (call_in_progress, in_progress_for_us) =
            call.map(|call| (info.span_name(call.key), micros(call.took))).unzip();
        Self { signal, frame_in_progress: frame, call_in_progress, in_progress_for_us, ..self }
    }
}

impl Times {
    /// The maxima are exact, as the tally has those of dropped records too.
    pub(super) fn of(
        parts: &[(&RunInfo, &Aggregates)],
        max_latency: Option<f64>,
        max_processing: Option<f64>,
    ) -> Self {
        let [mut latency, mut processing, mut age, mut end_to_end] = <[Distribution; 4]>::default();
        for (info, Aggregates { statistics, loans, .. }) in parts {
            end_to_end.join(&loans.end_to_end);
            latency.join(&statistics.latency);
            processing.join(&statistics.processing);
            if info.period().is_some() {
                age.join(if statistics.age.figures().count > 0 {
                    &statistics.age
                } else {
                    &statistics.latency
                });
            }
        }
        let with_max = |figures: Figures, max| Figures { max: figures.max.and(max), ..figures };
        let latency_us = with_max(latency.figures(), max_latency);
        let over_median = |time: Option<f64>| Some(((time? - latency_us.p50?) * 1e3).round() / 1e3);
        Self {
            latency_us,
            processing_us: with_max(processing.figures(), max_processing),
            age_us: if age.figures() == latency.figures() { latency_us } else { age.figures() },
            end_to_end_us: end_to_end.figures(),
            jitter_us: Jitter {
                p99_minus_p50: over_median(latency_us.p99),
                max_minus_p50: over_median(latency_us.max),
                deviation: latency.deviation(),
            },
        }
    }
}

impl WorstFrame {
    /// The slowest by their latency, and after them the latest of the loans that were late.
    fn all(info: &RunInfo, aggregates: &Aggregates) -> Vec<Self> {
        let of_frame = |info: &RunInfo, finding: &Finding| Self {
            source: info.source.name.clone(),
            frame: finding.frame,
            against: Against::Latency,
            on_time: finding.trouble != Some(Trouble::Late),
            latency_us: micros(finding.latency),
            end_to_end_us: None,
            blamed: Blamed::new(info, finding),
        };
        let loans_view = aggregates.loans.view_of(info);
        let of_loan = |(finding, latency): &(Finding, Nanos)| Self {
            against: Against::EndToEnd,
            latency_us: micros(*latency),
            end_to_end_us: Some(micros(finding.latency)),
            ..of_frame(&loans_view, finding)
        };
        let slowest = aggregates.worst_frames.iter().map(|(finding, _)| of_frame(info, finding));
        slowest.chain(aggregates.loans.worst.iter().map(of_loan)).collect()
    }

    /// The time that it is listed for.
    pub(super) fn time_us(&self) -> f64 {
        self.end_to_end_us.unwrap_or(self.latency_us)
    }
}

impl Blamed {
    pub(super) fn new(info: &RunInfo, finding: &Finding) -> Self {
        let blame = &finding.blame;
        Self {
            span: info.span_name(blame.key()),
            stage: info.stage_name(blame.key().stage).map(String::from),
            took_us: micros(blame.span.took),
            usual_us: blame.usual.map(micros),
            cause: blame.cause(),
            evidence: blame.evidence,
            explanation: explanation::explanation(blame, info),
            remedy: remedy::remedy(blame, info),
        }
    }
}

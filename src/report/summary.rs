//! The report's contents, field for field as in its JSON.

use serde::Serialize;

use crate::diagnose::{Analysis, Cause, Finding, Incident, Trouble};
use crate::ledger::{
    Fates, Figures, Overlap, RunInfo, Scheduling, SourceInfo, Tally, Timestamp, WarmUp,
};
use crate::time::{MILLISECOND, Nanos, micros};

const SCHEMA: u32 = 1;

/// What is only known once a run has ended.
pub(crate) struct Closing {
    pub(crate) tally: Tally,
    pub(crate) started_at: Nanos,
    pub(crate) ended_at: Nanos,
    /// Added to a moment, it gives Unix time.
    pub(crate) unix_offset: i64,
    pub(crate) warnings: Vec<String>,
    pub(crate) error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Summary {
    schema: u32,
    version: &'static str,
    pub(super) error: Option<String>,
    pub(super) warnings: Vec<String>,
    backend: String,
    device: String,
    submit: String,
    submit_reason: String,
    copied_bytes_per_frame: u64,
    scheduling: Scheduling,
    warm_up: WarmUp,
    started_unix_ms: i64,
    pub(super) duration_us: f64,
    pub(super) frames: Fates,
    pub(super) longest_miss_run: u64,
    #[serde(flatten)]
    pub(super) times: Times,
    sources: Vec<SourceSummary>,
    pub(super) spans: Vec<Row>,
    pub(super) kernels: Vec<Row>,
    pub(super) overlap: Option<Overlap>,
    pub(super) worst_frames: Vec<WorstFrame>,
    pub(super) incidents: Vec<IncidentSummary>,
    pub(super) incidents_omitted: u64,
    pub(super) records_dropped: u64,
    #[serde(skip)]
    pub(super) info: RunInfo,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Times {
    pub(super) latency_us: Figures,
    pub(super) processing_us: Figures,
    age_us: Figures,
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
struct SourceSummary {
    #[serde(flatten)]
    info: SourceInfo,
    deadline_us: f64,
    frames: Fates,
    #[serde(flatten)]
    times: Times,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Row {
    pub(super) name: String,
    pub(super) took_us: Figures,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Blamed {
    pub(super) span: String,
    stage: Option<String>,
    pub(super) took_us: f64,
    pub(super) usual_us: Option<f64>,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct WorstFrame {
    source: String,
    pub(super) frame: u64,
    pub(super) on_time: bool,
    pub(super) latency_us: f64,
    #[serde(flatten)]
    pub(super) blamed: Blamed,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct IncidentSummary {
    source: String,
    frame: u64,
    time_unix_ms: i64,
    #[serde(flatten)]
    blamed: Blamed,
    first_frame: u64,
    last_frame: u64,
    pub(super) frames_missed: u64,
    latency_us: f64,
}

impl Summary {
    pub(crate) fn new(info: &RunInfo, analysis: &Analysis, closing: Closing) -> Self {
        let Closing { tally, started_at, ended_at, unix_offset, warnings, error } = closing;
        let unix_ms =
            |moment: Nanos| (moment as i64).saturating_add(unix_offset) / MILLISECOND as i64;
        let (frames, times) = (tally.fates(), Times::new(info, analysis, &tally));
        let statistics = &analysis.statistics;
        let incident = |incident: Incident| IncidentSummary {
            source: info.source.name.clone(),
            frame: incident.culprit.blamed_frame(),
            time_unix_ms: unix_ms(incident.culprit.blame.at),
            blamed: Blamed::new(info, &incident.culprit),
            first_frame: incident.first_frame,
            last_frame: incident.last_frame,
            frames_missed: incident.frames_missed,
            latency_us: micros(incident.worst_latency),
        };
        let worst_frame = |finding: &Finding| WorstFrame {
            source: info.source.name.clone(),
            frame: finding.frame,
            on_time: finding.trouble != Some(Trouble::Late),
            latency_us: micros(finding.latency),
            blamed: Blamed::new(info, finding),
        };
        let spans = statistics.spans.iter().map(|(key, times)| (info.span_name(*key), times));
        let kernels = info.stages.iter().cloned().zip(statistics.kernels.values());
        let row = |(name, times): (String, &crate::ledger::Distribution)| Row {
            name,
            took_us: times.figures(),
        };
        let deadline_us = micros(info.deadline);
        Self {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION"),
            error,
            warnings: info.warnings.iter().cloned().chain(warnings).collect(),
            backend: info.backend.clone(),
            device: info.device.clone(),
            submit: info.submit.clone(),
            submit_reason: info.submit_reason.clone(),
            copied_bytes_per_frame: info.copied_bytes_per_frame,
            scheduling: info.scheduling.clone(),
            warm_up: info.warm_up,
            started_unix_ms: unix_ms(started_at),
            duration_us: micros(ended_at.saturating_sub(started_at)),
            frames,
            longest_miss_run: tally.longest_miss_run,
            times,
            sources: vec![SourceSummary { info: info.source.clone(), deadline_us, frames, times }],
            spans: spans.map(row).collect(),
            kernels: kernels.map(row).collect(),
            overlap: statistics.overlap(),
            worst_frames: analysis.worst_frames.iter().map(worst_frame).collect(),
            incidents: analysis.incidents.kept().into_iter().map(incident).collect(),
            incidents_omitted: analysis.incidents.omitted(),
            records_dropped: tally.records_dropped,
            info: info.clone(),
        }
    }
}

impl Times {
    fn new(info: &RunInfo, analysis: &Analysis, tally: &Tally) -> Self {
        // The tally has the maxima of dropped records too.
        let with_max =
            |figures: Figures, max| Figures { max: figures.max.and(Some(micros(max))), ..figures };
        let latency_us = with_max(analysis.statistics.latency.figures(), tally.max_latency);
        let over_median = |time: Option<f64>| Some(((time? - latency_us.p50?) * 1e3).round() / 1e3);
        let has_stamps = info.source.timestamp.point != Timestamp::DEQUEUE;
        Self {
            latency_us,
            processing_us: with_max(analysis.statistics.processing.figures(), tally.max_processing),
            age_us: if has_stamps { latency_us } else { Figures::default() },
            jitter_us: Jitter {
                p99_minus_p50: over_median(latency_us.p99),
                max_minus_p50: over_median(latency_us.max),
                deviation: analysis.statistics.latency.deviation(),
            },
        }
    }
}

impl Blamed {
    pub(super) fn new(info: &RunInfo, finding: &Finding) -> Self {
        let blame = &finding.blame;
        Self {
            span: info.span_name(blame.span),
            stage: info.stage_name(blame.span.stage).map(String::from),
            took_us: micros(blame.took),
            usual_us: blame.usual.map(micros),
            cause: blame.cause,
        }
    }
}

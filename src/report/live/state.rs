//! One source, as the live page's script gets it. This is no interface: it changes with the script.

use serde::Serialize;

use super::recent::{Recent, RecentIncident, SLICE, SLICES_KEPT, Slice};
use crate::base::span::Activity;
use crate::base::time::{Micros, Nanos, micros};
use crate::base::wall_clock::WallClock;
use crate::diagnose::{Analysis, FrameTimeline};
use crate::report::model::{Against, Bar, IncidentSummary, bars};
use crate::report::text::plan_rows;
use crate::timing::{Fates, FatesInJson, Figures, RunInfo};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StatusKind {
    /// Frames are coming.
    Live,
    /// None are coming, and none are due.
    Quiet,
    /// None are coming, although they are due.
    Trouble,
    /// Frames are coming, but the program does not take their results.
    Untaken,
    /// Frames are coming, but they are in no complete set.
    Unmatched,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct SourceStatus {
    pub(crate) kind: StatusKind,
    pub(crate) text: String,
}

#[derive(Serialize)]
pub(crate) struct LiveSource {
    name: String,
    status: SourceStatus,
    /// The lines of the plan, each as its label and its text.
    plan: Vec<(String, String)>,
    deadline_us: f64,
    #[serde(with = "FatesInJson")]
    frames: Fates,
    latency_us: Figures,
    /// `None` unless loans are measured.
    loans: Option<LiveLoans>,
    chart_seconds: f64,
    slices: Vec<LiveSlice>,
    /// The newest first.
    incidents: Vec<LiveIncident>,
}

#[derive(Serialize)]
struct LiveLoans {
    deadline_us: f64,
    late: u64,
    not_taken: u64,
    end_to_end_us: Figures,
}

/// Its age in seconds, its least and greatest latency, its greatest end-to-end time, and its misses.
#[derive(Serialize)]
struct LiveSlice(f64, Option<f64>, Option<f64>, Option<f64>, u64);

#[derive(Serialize)]
pub(super) struct LiveIncident {
    id: u64,
    time: String,
    date: String,
    /// The frame that is blamed.
    frame: Option<u64>,
    is_miss: bool,
    cost: String,
    cause: String,
    main_culprit: Option<String>,
    delay: String,
    explanation: String,
    remedy: String,
    culprits: Vec<String>,
    timeline: Option<LiveTimeline>,
}

#[derive(Serialize)]
struct LiveTimeline {
    frame: u64,
    length_us: f64,
    deadline_us: f64,
    bars: Vec<LiveBar>,
}

#[derive(Serialize)]
struct LiveBar {
    name: String,
    /// `blamed`, `kernel` or `host`.
    kind: &'static str,
    start_us: f64,
    took_us: f64,
    took: String,
    usual: Option<String>,
}

impl LiveSource {
    pub(crate) fn new(
        analysis: &Analysis,
        recent: &Recent,
        frames: Fates,
        untaken: u64,
        status: SourceStatus,
        clock: &WallClock,
        now: Nanos,
    ) -> Self {
        let info = &analysis.info;
        let loans = &analysis.aggregates.loans;
        let describe = |incident| LiveIncident::new(incident, analysis, clock);
        let is_on_chart = |slice: &&Slice| slice.index + SLICES_KEPT >= now / SLICE;
        Self {
            name: info.source.name.clone(),
            status,
            plan: plan_rows(info),
            deadline_us: micros(info.deadline),
            frames,
            latency_us: analysis.aggregates.statistics.latency.figures(),
            loans: loans.are_measured(info).then(|| LiveLoans {
                deadline_us: micros(info.loan_deadline()),
                late: loans.late,
                not_taken: untaken,
                end_to_end_us: loans.end_to_end.figures(),
            }),
            chart_seconds: micros(SLICE * SLICES_KEPT) / 1e6,
            slices: recent
                .slices
                .iter()
                .filter(is_on_chart)
                .map(|slice| LiveSlice::new(slice, now))
                .collect(),
            incidents: recent.incidents.iter().rev().map(describe).collect(),
        }
    }
}

impl LiveSlice {
    fn new(slice: &Slice, now: Nanos) -> Self {
        let age = (micros(now.saturating_sub(slice.index * SLICE)) / 1e4).round() / 100.0;
        let (min, max) = slice.latency.unzip();
        Self(age, min.map(micros), max.map(micros), slice.max_end_to_end.map(micros), slice.missed)
    }
}

impl LiveIncident {
    pub(super) fn new(recent: &RecentIncident, analysis: &Analysis, clock: &WallClock) -> Self {
        let aggregates = &analysis.aggregates;
        let (info, usual) = match recent.against {
            Against::Latency => (&*analysis.info, aggregates.usual_frame.as_ref()),
            Against::EndToEnd => (&aggregates.loans.view_of(&analysis.info), None),
        };
        let summary = IncidentSummary::new(info, &recent.incident, recent.against, clock);
        let timeline = |timeline| LiveTimeline::new(timeline, usual, recent, info);
        Self {
            id: recent.id,
            time: summary.time.time_of_day(),
            date: summary.time.date_and_zone(),
            frame: summary.frame,
            is_miss: summary.frames_missed > 0,
            cost: summary.describe_cost(),
            cause: summary.blame.cause.to_string(),
            main_culprit: summary.blame.main_culprit(),
            delay: summary.describe_delay(),
            culprits: summary.blame.culprit_lines().collect(),
            explanation: summary.blame.explanation,
            remedy: summary.blame.remedy,
            timeline: recent.timeline.as_ref().map(timeline),
        }
    }
}

impl LiveTimeline {
    fn new(
        timeline: &FrameTimeline,
        usual: Option<&FrameTimeline>,
        recent: &RecentIncident,
        info: &RunInfo,
    ) -> Self {
        let usual_bars = usual.map(bars).unwrap_or_default();
        let is_of_frame = recent.against == Against::Latency;
        let describe = |Bar { key, time }| {
            let usual = usual_bars.iter().find(|usual| usual.key == key);
            LiveBar {
                name: info.span_name(key),
                kind: match key.activity {
                    _ if key == recent.incident.main.blame.key() => "blamed",
                    Activity::KERNEL if is_of_frame => "kernel",
                    _ => "host",
                },
                start_us: micros(time.start),
                took_us: micros(time.length()),
                took: Micros::of(time.length()).to_string(),
                usual: usual.map(|usual| Micros::of(usual.time.length()).to_string()),
            }
        };
        // A loan's spans have numbers of their own, none of which is too minor to draw.
        let rows = if is_of_frame { bars(timeline) } else { Bar::of_spans(timeline).collect() };
        Self {
            frame: timeline.frame,
            length_us: micros(timeline.latency),
            deadline_us: micros(info.deadline),
            bars: rows.into_iter().map(describe).collect(),
        }
    }
}

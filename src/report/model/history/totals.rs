//! Adds up the summaries of a folder's files, in bounded memory.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::catalogue::RecordedFile;
use super::sources::Sources;
use crate::base::local_time::LocalTime;
use crate::base::plural::count_of;
use crate::base::span::SpanKey;
use crate::diagnose::{CulpritCosts, FrameTimeline, WORST_FRAMES};
use crate::recording::Period;
use crate::report::model::causes::RankedCause;
use crate::report::model::gaps::GapSummary;
use crate::report::model::incidents::{IncidentSummary, WorstFrame};
use crate::report::model::loans::LoanSummary;
use crate::report::model::sets::SetSummary;
use crate::report::model::summaries::Summaries;
use crate::report::model::summary::Summary;
use crate::report::model::verdict::{RunFacts, Verdict};
use crate::timing::RunInfo;

const INCIDENTS_KEPT: usize = 5000;
const WARNINGS_KEPT: usize = 100;

#[derive(Debug, Serialize)]
pub(crate) struct DatedIncident {
    /// The local time, in the form of RFC 3339. It is filled in at the end.
    time: String,
    pub(crate) run: u64,
    file: String,
    #[serde(flatten)]
    pub(crate) incident: IncidentSummary,
}

/// One of the slowest frames, with all that is needed to draw it.
#[derive(Debug)]
pub(crate) struct SlowFrame {
    pub(crate) time: LocalTime,
    pub(crate) file: String,
    pub(crate) summary: WorstFrame,
    pub(crate) info: Arc<RunInfo>,
    pub(crate) timeline: FrameTimeline,
    pub(crate) usual: Option<FrameTimeline>,
    pub(crate) blamed: SpanKey,
}

pub(super) struct Totals {
    pub(super) sources: Sources,
    pub(super) loans: Option<LoanSummary>,
    pub(super) sets: Option<SetSummary>,
    pub(super) gaps: Option<GapSummary>,
    /// Each cause, with the severity of the incident that is its example.
    causes: Vec<(RankedCause, Option<(u64, u64)>)>,
    pub(super) culprits: CulpritCosts,
    incidents: Vec<DatedIncident>,
    incidents_omitted: u64,
    pub(super) slow_frames: Vec<SlowFrame>,
    pub(super) warnings: Vec<String>,
    /// Each file's figures differ a little, so only a run's first such file gets a warning.
    last_steadily_late_run: Option<u64>,
    pub(super) span_names: Vec<String>,
    pub(super) stage_names: Vec<String>,
}

impl Totals {
    pub(super) fn new(period: Period) -> Self {
        Self {
            sources: Sources::new(period),
            loans: None,
            sets: None,
            gaps: None,
            causes: Vec::new(),
            culprits: CulpritCosts::default(),
            incidents: Vec::new(),
            incidents_omitted: 0,
            slow_frames: Vec::new(),
            warnings: Vec::new(),
            last_steadily_late_run: None,
            span_names: Vec::new(),
            stage_names: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, summaries: &Summaries, run: u64, file: &RecordedFile) {
        let name = file.name();
        for source in summaries.sources() {
            self.sources.add(source);
            self.culprits.join(&source.aggregates.culprits());
            self.loans = self
                .loans
                .take()
                .into_iter()
                .chain(source.loans.clone())
                .reduce(LoanSummary::merge);
            self.gaps =
                self.gaps.take().into_iter().chain(source.gaps.clone()).reduce(GapSummary::merge);
            for cause in &source.verdict.causes {
                self.add_cause(cause, &source.incidents, run);
            }
            self.add_incidents(source, run, &name);
            self.add_slow_frames(source, &name);
            self.add_column_names(source);
            if let Some(reason) = &source.verdict.steadily_late
                && self.last_steadily_late_run.replace(run) != Some(run)
            {
                self.warn(format!("run {run} was steadily too slow: {reason}"));
            }
            if let Some(slow_rate) = &source.info.source.slow_rate {
                self.warn(format!("run {run}: {}", slow_rate.sentence(&source.info.source)));
            }
        }
        let sets = self.sets.take().into_iter().chain(summaries.combined.sets.clone());
        self.sets = sets.reduce(SetSummary::followed_by);
        self.add_warnings(&summaries.combined, &name);
    }

    fn add_cause(&mut self, cause: &RankedCause, incidents: &[IncidentSummary], run: u64) {
        let of_cause = incidents.iter().filter(|incident| {
            incident.blame.cause == cause.cause && incident.against == cause.against
        });
        let worst = of_cause.max_by_key(|incident| incident.severity());
        let severity = worst.map(IncidentSummary::severity);
        let mut cause = cause.clone();
        cause.example = cause.example.map(|example| format!("{example} of run {run}"));
        if let Some(worst) = worst {
            cause.example = Some(format!("{}, in run {run}", worst.time));
            cause.worst_frame = worst.frame;
            cause.worst = worst.blame.clone();
        }

        let is_same = |(known, _): &&mut (RankedCause, _)| {
            known.cause == cause.cause && known.against == cause.against
        };
        let Some((known, known_severity)) = self.causes.iter_mut().find(is_same) else {
            self.causes.push((cause, severity));
            return;
        };
        let frames_missed = known.frames_missed.saturating_add(cause.frames_missed);
        let incidents = known.incidents.saturating_add(cause.incidents);
        // A period is claimed for all the incidents, so the file that has the most of them decides.
        let period_us =
            if cause.incidents > known.incidents { cause.period_us } else { known.period_us };
        if severity > *known_severity {
            *known = cause;
            *known_severity = severity;
        }
        known.frames_missed = frames_missed;
        known.incidents = incidents;
        known.period_us = period_us;
    }

    fn add_incidents(&mut self, source: &Summary, run: u64, file: &str) {
        self.incidents_omitted = self.incidents_omitted.saturating_add(source.incidents_omitted);
        for incident in source.incidents.iter().cloned() {
            self.incidents.push(DatedIncident {
                time: String::new(),
                run,
                file: file.into(),
                incident,
            });
        }
        if self.incidents.len() >= 2 * INCIDENTS_KEPT {
            self.drop_mildest_incidents();
        }
    }

    fn drop_mildest_incidents(&mut self) {
        self.incidents.sort_by_key(|dated| Reverse(dated.incident.severity()));
        let dropped = self.incidents.len().saturating_sub(INCIDENTS_KEPT);
        self.incidents_omitted = self.incidents_omitted.saturating_add(dropped as u64);
        self.incidents.truncate(INCIDENTS_KEPT);
    }

    /// Returns the worst incidents in the order of their times, and the number of the others.
    pub(super) fn take_incidents(&mut self) -> (Vec<DatedIncident>, u64) {
        self.drop_mildest_incidents();
        self.incidents.sort_by_key(|dated| dated.incident.time);
        for dated in &mut self.incidents {
            dated.time = dated.incident.time.rfc_3339();
        }
        (std::mem::take(&mut self.incidents), self.incidents_omitted)
    }

    fn add_slow_frames(&mut self, source: &Summary, file: &str) {
        let aggregates = &source.aggregates;
        for ((finding, timeline), worst) in aggregates.worst_frames.iter().zip(&source.worst_frames)
        {
            self.slow_frames.push(SlowFrame {
                time: LocalTime(source.unix_ms(timeline.complete_at)),
                file: file.into(),
                summary: worst.clone(),
                info: source.info.clone(),
                timeline: timeline.clone(),
                usual: aggregates.usual_frame.clone(),
                blamed: finding.blame.key(),
            });
        }
        self.slow_frames.sort_by_key(|frame| Reverse(frame.timeline.latency));
        self.slow_frames.truncate(WORST_FRAMES);
    }

    fn add_column_names(&mut self, source: &Summary) {
        // A watched program's recording gives no rows.
        if source.info.watched.is_some() {
            return;
        }
        for span in &source.spans {
            add_if_new(&mut self.span_names, span.name.clone());
        }
        for stage in &source.info.stages {
            add_if_new(&mut self.stage_names, stage.clone());
        }
    }

    fn add_warnings(&mut self, summary: &Summary, file: &str) {
        // The same settings give the same warning in every run, and it is then shown once.
        for warning in summary.warnings.iter().chain(&summary.notes) {
            self.warn(warning.clone());
        }
        let damaged = summary.recording.as_ref().map_or(0, |recording| recording.damaged_blocks);
        if damaged > 0 {
            self.warn(format!("{file:?} is damaged, and blocks were skipped: {damaged}"));
        }
        let absent = summary.frames.processed().saturating_sub(summary.times.latency_us.count);
        if absent > 0 {
            self.warn(format!(
                "{file:?} has no record of {}. The counts include them, but the times do not",
                count_of(absent, "frame")
            ));
        }
    }

    pub(super) fn warn(&mut self, warning: String) {
        if self.warnings.len() < WARNINGS_KEPT {
            add_if_new(&mut self.warnings, warning);
        } else {
            add_if_new(
                &mut self.warnings,
                "there are more warnings: choose a shorter period".into(),
            );
        }
    }

    /// Returns the verdict on the frames.
    pub(super) fn verdict(&self) -> Verdict {
        let frames = self.sources.frames();
        let gaps = self.gaps.clone().map(GapSummary::of_several_runs);
        let facts = RunFacts {
            frames,
            loans: self.loans.as_ref(),
            sets: self.sets.as_ref(),
            gaps: gaps.as_ref(),
            readers: None,
            has_failed: false,
            is_cut_short: true,
            is_running: false,
        };
        let causes = self.causes.iter().map(|(cause, _)| cause.clone()).collect();
        Verdict::new(causes, None, facts, None)
    }
}

fn add_if_new(list: &mut Vec<String>, item: String) {
    if !list.contains(&item) {
        list.push(item);
    }
}

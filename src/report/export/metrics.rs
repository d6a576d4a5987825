//! A run's figures so far, for Prometheus. The recorder thread updates them, so reading them costs
//! the frame thread nothing.

use std::fmt;
use std::ops::RangeInclusive;

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};

use crate::base::printable::printable;
use crate::base::time::{Nanos, SECOND};
use crate::diagnose::{Cause, Culprit, Finding, Incident};
use crate::timing::{
    Fates, FrameCounters, LoanRecord, MismatchReason, Record, RunInfo, SetOutcome, SetRecord,
};

/// The histograms' ten buckets in each decade. They are the same on every board, so that the
/// histograms of a fleet can be added up.
const BUCKETS_PER_DECADE: [u64; 10] = [100, 125, 160, 200, 250, 315, 400, 500, 630, 800];
const BUCKET_RANGE: RangeInclusive<Nanos> = 20_000..=SECOND;
/// An incident is counted when it ends or has lasted this long. It is not counted at once, because
/// a later frame can change its cause.
const COUNT_INCIDENT_AFTER: Nanos = SECOND;
/// A source's first culprits have their names as labels. Each name costs a series for the whole run.
const CULPRIT_NAMES: usize = 20;
const OTHER_CULPRITS: &str = "(other)";
const FATES: [&str; 6] = ["on_time", "late", "skipped", "lost", "corrupt", "failed"];

/// A run's counters, which lag the run by about 10 ms. They display in Prometheus's text format.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    info: GaugeVec,
    deadline: GaugeVec,
    realtime: GaugeVec,
    frames: IntCounterVec,
    missed: IntCounterVec,
    incidents: IntCounterVec,
    culprits: IntCounterVec,
    records_dropped: IntCounterVec,
    latency: HistogramVec,
    end_to_end: HistogramVec,
    late_loans: IntCounterVec,
    untaken: IntCounterVec,
    set_skew: HistogramVec,
    unmatched: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("steadyframe");
        let gauge =
            |name, help, labels| register(&registry, GaugeVec::new(options(name, help), labels));
        let counter = |name, help, labels| {
            register(&registry, IntCounterVec::new(options(name, help), labels))
        };
        let histogram = |name, help| {
            let options = HistogramOpts::from(options(name, help)).buckets(bucket_bounds());
            register(&registry, HistogramVec::new(options, &["source"]))
        };
        Self {
            info: gauge(
                "info",
                "How a source is run. Always 1.",
                &["source", "version", "model", "backend", "submit"],
            ),
            deadline: gauge(
                "deadline_seconds",
                "The longest latency that is on time.",
                &["source"],
            ),
            realtime: gauge(
                "realtime",
                "1 if the frame thread was granted SCHED_FIFO.",
                &["source"],
            ),
            frames: counter("frames_total", "Frames, by their fate.", &["source", "fate"]),
            missed: counter(
                "missed_frames_total",
                "Frames that were not on time, by their cause.",
                &["source", "cause"],
            ),
            incidents: counter(
                "incidents_total",
                "Runs of misses, and spikes, by cause and blamed span.",
                &["source", "cause", "span"],
            ),
            culprits: counter(
                "culprit_missed_frames_total",
                "Frames that missed either deadline, by who was in the way.",
                &["source", "kind", "name", "certainty"],
            ),
            records_dropped: counter(
                "records_dropped_total",
                "Frames that came too fast to examine. Only their fates are counted.",
                &["source"],
            ),
            latency: histogram("latency_seconds", "From a complete frame to all its results."),
            end_to_end: histogram(
                "end_to_end_seconds",
                "From a complete frame to the end of the consumer's work on it.",
            ),
            late_loans: counter(
                "late_end_to_end_total",
                "Frames that missed the end-to-end deadline.",
                &["source"],
            ),
            untaken: counter(
                "not_taken_total",
                "Results that newer ones replaced before the consumer took them.",
                &["source"],
            ),
            set_skew: histogram(
                "set_skew_seconds",
                "From a complete frame set's earliest stamp to its latest.",
            ),
            unmatched: counter(
                "unmatched_frames_total",
                "Frames with results that are in no complete set, by the reason.",
                &["source", "reason"],
            ),
            registry,
        }
    }

    /// Adds a source. Every series that can be known in advance starts at zero, so that Prometheus
    /// sees its first increase.
    pub(crate) fn of_source(&self, info: &RunInfo) -> SourceMetrics {
        let source = info.source.name.as_str();
        let model = info.machine.model.as_deref().unwrap_or("");
        let is_realtime = info.scheduling.fifo_priority.is_some();
        self.info
            .with_label_values(&[source, &info.version, model, &info.backend, &info.submit])
            .set(1.0);
        self.deadline.with_label_values(&[source]).set(seconds(info.deadline));
        self.realtime.with_label_values(&[source]).set(if is_realtime { 1.0 } else { 0.0 });
        // Looking a series up creates it.
        if info.end_to_end_deadline.is_some() {
            self.late_loans.with_label_values(&[source]);
            self.untaken.with_label_values(&[source]);
        }
        if info.sets.is_some() {
            self.set_skew.with_label_values(&[source]);
            for reason in MismatchReason::ALL {
                self.unmatched.with_label_values(&[source, &reason.to_string()]);
            }
        }
        for cause in Cause::ALL {
            self.missed.with_label_values(&[source, &cause.to_string()]);
        }
        SourceMetrics {
            all: self.clone(),
            fates: FATES.map(|fate| self.frames.with_label_values(&[source, fate])),
            records_dropped: self.records_dropped.with_label_values(&[source]),
            latency: self.latency.with_label_values(&[source]),
            misses_with_cause: 0,
            culprit_names: Vec::new(),
            are_loans_measured: info.end_to_end_deadline.is_some(),
            open_incident: None,
        }
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let families = self.registry.gather();
        let text = TextEncoder::new().encode_to_string(&families).map_err(|_| fmt::Error)?;
        f.write_str(&text)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

/// Updates one source's series.
pub(crate) struct SourceMetrics {
    all: Metrics,
    fates: [IntCounter; FATES.len()],
    records_dropped: IntCounter,
    latency: Histogram,
    /// The misses that have been counted under a cause so far.
    misses_with_cause: u64,
    culprit_names: Vec<String>,
    /// A result that is never taken counts only once loans are being measured.
    are_loans_measured: bool,
    open_incident: Option<OpenIncident>,
}

/// The incident that is under way.
struct OpenIncident {
    incident: Incident,
    began_at: Nanos,
    is_counted: bool,
}

impl SourceMetrics {
    /// Brings the counts of fates and of dropped records up to those of the frame thread.
    pub(crate) fn follow(&self, counters: &FrameCounters) {
        let Fates { on_time, late, skipped, lost, corrupt, failed, .. } = counters.fates();
        let totals = [on_time, late, skipped, lost, corrupt, failed];
        for (counter, total) in self.fates.iter().zip(totals) {
            raise_to(counter, total);
        }
        raise_to(&self.records_dropped, counters.records_dropped);
    }

    /// Counts a frame. `current` is the incident of which the frame has become a part, if any.
    pub(crate) fn observe(
        &mut self,
        info: &RunInfo,
        record: &Record,
        finding: Option<&Finding>,
        current: Option<&Incident>,
    ) {
        if record.has_results() {
            self.latency.observe(seconds(record.latency()));
        }
        let open_since = self.open_incident.as_ref().map(|open| open.incident.first_frame);
        let current_since = current.map(|incident| incident.first_frame);
        if open_since != current_since {
            self.count_open_incident(info);
            self.open_incident = None;
        }

        let Some(finding) = finding else { return };
        let Some(incident) = current else { return };
        self.count_misses(info, incident.main.blame.cause(), finding.missed());
        self.count_culprits(info, &incident.main.culprits, finding.missed());
        let open = self.open_incident.get_or_insert_with(|| OpenIncident {
            incident: incident.clone(),
            began_at: record.done_at,
            is_counted: false,
        });
        open.incident.clone_from(incident);
        if record.done_at >= open.began_at + COUNT_INCIDENT_AFTER {
            self.count_open_incident(info);
        }
    }

    /// Counts the misses whose records were dropped, under the cause `unknown`. `totals` must end
    /// with the last frame that was observed.
    pub(crate) fn count_unexamined(&mut self, info: &RunInfo, totals: &FrameCounters) {
        let unexamined = totals.fates().missed().saturating_sub(self.misses_with_cause);
        if unexamined > 0 {
            self.count_misses(info, Cause::Unknown, unexamined);
        }
    }

    /// Counts a loan that has ended.
    pub(crate) fn observe_loan(&mut self, info: &RunInfo, loan: &LoanRecord) {
        let labels = [&info.source.name];
        let is_late = loan.end_to_end() > info.loan_deadline();
        self.are_loans_measured = true;
        self.all.end_to_end.with_label_values(&labels).observe(seconds(loan.end_to_end()));
        self.all.late_loans.with_label_values(&labels).inc_by(is_late.into());
    }

    /// Counts what became of a frame in the frame sets.
    pub(crate) fn observe_set(&self, info: &RunInfo, record: &SetRecord) {
        let source = &info.source.name;
        match record.outcome {
            SetOutcome::Matched { skew } => {
                self.all.set_skew.with_label_values(&[source]).observe(seconds(skew));
            }
            SetOutcome::Unmatched { mismatch, .. } => {
                self.all.unmatched.with_label_values(&[source, &mismatch.reason.to_string()]).inc();
            }
        }
    }

    /// Brings the count of results that were never taken up to `total`.
    pub(crate) fn follow_untaken(&self, info: &RunInfo, total: u64) {
        if self.are_loans_measured {
            raise_to(&self.all.untaken.with_label_values(&[&info.source.name]), total);
        }
    }

    /// Counts everything that is left at the end of the run.
    pub(crate) fn close(
        &mut self,
        info: &RunInfo,
        counters: &FrameCounters,
        last_findings: &[Finding],
    ) {
        self.follow(counters);
        self.count_open_incident(info);
        for finding in last_findings {
            self.count_misses(info, finding.blame.cause(), finding.missed());
        }
        self.count_unexamined(info, counters);
    }

    /// Counts missed frames against each of their culprits.
    pub(crate) fn count_culprits(&mut self, info: &RunInfo, culprits: &[Culprit], frames: u64) {
        for Culprit { kind, name, certainty, .. } in culprits.iter().filter(|_| frames > 0) {
            if !self.culprit_names.contains(name) && self.culprit_names.len() < CULPRIT_NAMES {
                self.culprit_names.push(name.clone());
            }
            let name = if self.culprit_names.contains(name) { name } else { OTHER_CULPRITS };
            let labels = [
                info.source.name.clone(),
                kind.to_string(),
                printable(name),
                certainty.to_string(),
            ];
            self.all.culprits.with_label_values(&labels).inc_by(frames);
        }
    }

    fn count_misses(&mut self, info: &RunInfo, cause: Cause, frames: u64) {
        self.misses_with_cause += frames;
        self.all.missed.with_label_values(&[&info.source.name, &cause.to_string()]).inc_by(frames);
    }

    /// Counts the incident that is under way, unless it has been counted already.
    fn count_open_incident(&mut self, info: &RunInfo) {
        let Some(open) = &mut self.open_incident else { return };
        if open.is_counted {
            return;
        }
        open.is_counted = true;
        let blame = open.incident.main.blame;
        let cause = blame.cause().to_string();
        let span = info.span_name(blame.key());
        self.all.incidents.with_label_values(&[&info.source.name, &cause, &span]).inc();
    }
}

fn register<T: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<T>,
) -> T {
    let metric = metric.expect("our names are valid");
    registry.register(Box::new(metric.clone())).expect("our names differ");
    metric
}

/// Returns the upper bound of each bucket, in seconds.
fn bucket_bounds() -> Vec<f64> {
    let mut bounds = Vec::new();
    for decade in 2..8 {
        for step in BUCKETS_PER_DECADE {
            let bound = step * 10_u64.pow(decade);
            if BUCKET_RANGE.contains(&bound) {
                bounds.push(seconds(bound));
            }
        }
    }
    bounds
}

/// A Prometheus counter cannot be set, so this adds the difference.
fn raise_to(counter: &IntCounter, total: u64) {
    counter.inc_by(total.saturating_sub(counter.get()));
}

fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::{Certainty, CulpritKind};
    use crate::testing::invented;

    /// The name and the labels are released. `tests/released/` cannot provoke a culprit for certain.
    #[test]
    fn culprits_are_counted_by_name_until_there_are_twenty() {
        let mut info = invented::info();
        info.source.name = "left".into();
        let metrics = Metrics::new();
        let mut of_source = metrics.of_source(&info);
        for number in (0..23).chain([0]) {
            let culprit = Culprit {
                kind: CulpritKind::Process,
                name: format!("\"{number}"),
                id: Some(number),
                share: None,
                certainty: Certainty::Seen,
                detail: String::new(),
            };
            of_source.count_culprits(&info, &[culprit], 2);
        }

        let text = metrics.to_string();
        let prefix = r#"steadyframe_culprit_missed_frames_total{certainty="seen",kind="process","#;
        let samples: Vec<_> = text.lines().filter_map(|line| line.strip_prefix(prefix)).collect();
        assert_eq!(samples.len(), 21, "{text}");
        assert!(samples.contains(&r#"name="\"0",source="left"} 4"#), "{text}");
        assert!(samples.contains(&r#"name="(other)",source="left"} 6"#), "{text}");
    }
}

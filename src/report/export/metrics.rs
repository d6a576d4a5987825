//! A run's figures so far, for Prometheus. The recorder keeps them, so reading them costs the frame
//! thread nothing.

use std::fmt;

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};

use crate::base::time::{Nanos, SECOND};
use crate::diagnose::{Cause, Finding, Incident};
use crate::timing::{Fates, FrameCounters, LoanRecord, Record, RunInfo};

/// Ten buckets to a decade. They are the same on every board, so that a fleet's can be added up.
const STEPS: [u64; 10] = [100, 125, 160, 200, 250, 315, 400, 500, 630, 800];
const BOUNDS: std::ops::RangeInclusive<Nanos> = 20_000..=SECOND;
/// An incident is counted when it ends, or has lasted this long: a later frame can take its blame.
const SETTLED_AFTER: Nanos = SECOND;
const FATES: [&str; 6] = ["on_time", "late", "skipped", "lost", "corrupt", "failed"];

/// A run's counters, which follow it within some 10 ms. It displays in Prometheus's text format.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    info: GaugeVec,
    deadline: GaugeVec,
    realtime: GaugeVec,
    frames: IntCounterVec,
    missed: IntCounterVec,
    incidents: IntCounterVec,
    records_dropped: IntCounterVec,
    latency: HistogramVec,
    end_to_end: HistogramVec,
    late_loans: IntCounterVec,
    untaken: IntCounterVec,
}

/// One source's part of them.
pub(crate) struct Meters {
    all: Metrics,
    fates: [IntCounter; FATES.len()],
    records_dropped: IntCounter,
    latency: Histogram,
    /// The misses that have been counted under a cause.
    missed: u64,
    /// Until then a result that is not taken is no miss.
    are_loans_measured: bool,
    /// The incident that is under way, and when it began, unless it has been counted.
    open: Option<(Incident, Option<Nanos>)>,
}

fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

fn registered<T: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<T>,
) -> T {
    let metric = metric.expect("our names are valid");
    registry.register(Box::new(metric.clone())).expect("our names differ");
    metric
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let named = |name: &str, help: &str| Opts::new(name, help).namespace("steadyframe");
        let gauge =
            |name, help, labels| registered(&registry, GaugeVec::new(named(name, help), labels));
        let counter = |name, help, labels| {
            registered(&registry, IntCounterVec::new(named(name, help), labels))
        };
        let histogram = |name, help| {
            let bounds = (2..8).flat_map(|decade| STEPS.map(|step| step * 10_u64.pow(decade)));
            let buckets = bounds.filter(|bound| BOUNDS.contains(bound)).map(seconds).collect();
            registered(
                &registry,
                HistogramVec::new(
                    HistogramOpts::from(named(name, help)).buckets(buckets),
                    &["source"],
                ),
            )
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
            registry,
        }
    }

    /// What can be known in advance starts at zero, so that its first rise is seen as one.
    pub(crate) fn of_source(&self, info: &RunInfo) -> Meters {
        let source = info.source.name.as_str();
        let model = info.machine.model.as_deref().unwrap_or("");
        self.info
            .with_label_values(&[source, &info.version, model, &info.backend, &info.submit])
            .set(1.0);
        self.deadline.with_label_values(&[source]).set(seconds(info.deadline));
        self.realtime
            .with_label_values(&[source])
            .set(u8::from(info.scheduling.fifo_priority.is_some()).into());
        if info.end_to_end_deadline.is_some() {
            self.late_loans.with_label_values(&[source]);
            self.untaken.with_label_values(&[source]);
        }
        for cause in Cause::ALL {
            self.missed.with_label_values(&[source, &cause.to_string()]);
        }
        Meters {
            all: self.clone(),
            fates: FATES.map(|fate| self.frames.with_label_values(&[source, fate])),
            records_dropped: self.records_dropped.with_label_values(&[source]),
            latency: self.latency.with_label_values(&[source]),
            missed: 0,
            are_loans_measured: info.end_to_end_deadline.is_some(),
            open: None,
        }
    }
}

impl Meters {
    pub(crate) fn follow(&self, counters: &FrameCounters) {
        let Fates { on_time, late, skipped, lost, corrupt, failed, .. } = counters.fates();
        let totals = self.fates.iter().zip([on_time, late, skipped, lost, corrupt, failed]);
        for (counter, total) in totals.chain([(&self.records_dropped, counters.records_dropped)]) {
            counter.inc_by(total.saturating_sub(counter.get()));
        }
    }

    /// `under_way` is the incident of which the frame has become a part.
    pub(crate) fn observe(
        &mut self,
        info: &RunInfo,
        record: &Record,
        finding: Option<&Finding>,
        under_way: Option<Incident>,
    ) {
        if record.has_results() {
            self.latency.observe(seconds(record.latency()));
        }
        if self.open.map(|(open, _)| open.first_frame) != under_way.map(|it| it.first_frame) {
            self.count_incident(info);
            self.open = None;
        }
        let Some((finding, incident)) = finding.zip(under_way) else { return };
        self.count_misses(info, incident.culprit.blame.cause(), finding.missed());
        let began_at = self.open.map_or(Some(record.done_at), |(_, began_at)| began_at);
        self.open = Some((incident, began_at));
        if began_at.is_some_and(|at| record.done_at >= at + SETTLED_AFTER) {
            self.count_incident(info);
        }
    }

    fn count_misses(&mut self, info: &RunInfo, cause: Cause, frames: u64) {
        self.missed += frames;
        self.all.missed.with_label_values(&[&info.source.name, &cause.to_string()]).inc_by(frames);
    }

    /// The misses whose records were dropped. `totals` count the last frame that was observed.
    pub(crate) fn count_unexamined(&mut self, info: &RunInfo, totals: &FrameCounters) {
        let unexamined = totals.fates().missed().saturating_sub(self.missed);
        if unexamined > 0 {
            self.count_misses(info, Cause::Unknown, unexamined);
        }
    }

    pub(crate) fn close(
        &mut self,
        info: &RunInfo,
        counters: &FrameCounters,
        last_findings: &[Finding],
    ) {
        self.follow(counters);
        self.count_incident(info);
        for finding in last_findings {
            self.count_misses(info, finding.blame.cause(), finding.missed());
        }
        self.count_unexamined(info, counters);
    }

    pub(crate) fn observe_loan(&mut self, info: &RunInfo, loan: &LoanRecord) {
        let is_late = loan.end_to_end() > info.loan_deadline();
        self.are_loans_measured = true;
        self.all
            .end_to_end
            .with_label_values(&[&info.source.name])
            .observe(seconds(loan.end_to_end()));
        self.all.late_loans.with_label_values(&[&info.source.name]).inc_by(is_late.into());
    }

    pub(crate) fn follow_untaken(&self, info: &RunInfo, total: u64) {
        if self.are_loans_measured {
            let counter = self.all.untaken.with_label_values(&[&info.source.name]);
            counter.inc_by(total.saturating_sub(counter.get()));
        }
    }

    /// The one that is under way, once.
    fn count_incident(&mut self, info: &RunInfo) {
        if let Some((Incident { culprit, .. }, began_at @ Some(_))) = &mut self.open {
            let cause = culprit.blame.cause().to_string();
            let span = info.span_name(culprit.blame.key());
            self.all.incidents.with_label_values(&[&info.source.name, &cause, &span]).inc();
            *began_at = None;
        }
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &TextEncoder::new()
                .encode_to_string(&self.registry.gather())
                .map_err(|_| fmt::Error)?,
        )
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

//! The frames and times of each source, over all the runs that have a source of its name.

use serde::Serialize;

use crate::base::local_time::LocalTime;
use crate::base::time::{Nanos, micros};
use crate::recording::Period;
use crate::report::model::summary::Summary;
use crate::timing::{Bucket, Distribution, Fates, FatesInJson, Figures};

/// Sources beyond this many share one entry.
const MAX_NAMES: usize = 64;
const OTHER_SOURCES: &str = "other sources";
/// The report's period is divided into this many buckets, for the chart.
const BUCKETS: usize = 900;

#[derive(Debug, Serialize)]
pub(crate) struct SourceHistory {
    pub(crate) name: String,
    /// `None` unless all the runs had the same one.
    pub(crate) deadline_us: Option<f64>,
    #[serde(with = "FatesInJson")]
    pub(crate) frames: Fates,
    pub(crate) latency_us: Figures,
    pub(crate) end_to_end_us: Figures,
    /// The deadline of the last run.
    #[serde(skip)]
    pub(crate) last_deadline: Nanos,
    #[serde(skip)]
    pub(crate) buckets: Vec<Bucket>,
    #[serde(skip)]
    latency: Distribution,
    #[serde(skip)]
    end_to_end: Distribution,
}

pub(super) struct Sources {
    period: Period,
    each: Vec<SourceHistory>,
}

impl Sources {
    pub(super) fn new(period: Period) -> Self {
        Self { period, each: Vec::new() }
    }

    /// Adds the summary of one source in one file.
    pub(super) fn add(&mut self, summary: &Summary) {
        let period = self.period;
        let source = self.entry_for(summary);
        let deadline = summary.info.deadline;
        source.deadline_us = source.deadline_us.filter(|&us| us == micros(deadline));
        source.last_deadline = deadline;
        source.frames = [source.frames, summary.frames].into_iter().sum();
        source.latency.join(&summary.aggregates.statistics.latency);
        source.end_to_end.join(&summary.aggregates.loans.end_to_end);

        // A run whose clock was not set has no place on the chart of the others.
        if summary.ended.is_plausible() != period.until.is_plausible() {
            return;
        }
        let timeline = &summary.aggregates.timeline;
        for (&bucket, index) in timeline.buckets.iter().zip(0..) {
            let at = timeline.start.saturating_add(timeline.bucket_length().saturating_mul(index));
            let share = period.share_of(LocalTime(summary.unix_ms(at)));
            let place = &mut source.buckets[((share * BUCKETS as f64) as usize).min(BUCKETS - 1)];
            *place = place.merged(bucket);
        }
    }

    fn entry_for(&mut self, summary: &Summary) -> &mut SourceHistory {
        let position = |name: &str| self.each.iter().position(|source| source.name == name);
        let mut name = summary.info.source.name.as_str();
        if position(name).is_none() && self.each.len() >= MAX_NAMES {
            name = OTHER_SOURCES;
        }
        let index = position(name).unwrap_or(self.each.len());
        if index == self.each.len() {
            self.each.push(SourceHistory {
                name: name.into(),
                deadline_us: Some(micros(summary.info.deadline)),
                frames: Fates::default(),
                latency_us: Figures::default(),
                end_to_end_us: Figures::default(),
                last_deadline: 0,
                buckets: vec![Bucket::default(); BUCKETS],
                latency: Distribution::default(),
                end_to_end: Distribution::default(),
            });
        }
        &mut self.each[index]
    }

    pub(super) fn frames(&self) -> Fates {
        self.each.iter().map(|source| source.frames).sum()
    }

    /// Returns the latency and the end-to-end time of all the sources together.
    pub(super) fn times(&self) -> (Figures, Figures) {
        let mut latency = Distribution::default();
        let mut end_to_end = Distribution::default();
        for source in &self.each {
            latency.join(&source.latency);
            end_to_end.join(&source.end_to_end);
        }
        (latency.figures(), end_to_end.figures())
    }

    pub(super) fn finish(mut self) -> Vec<SourceHistory> {
        for source in &mut self.each {
            source.latency_us = source.latency.figures();
            source.end_to_end_us = source.end_to_end.figures();
        }
        self.each
    }
}

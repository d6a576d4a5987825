//! The percentiles in a report: of whole frames, and of each span and stage.

use serde::Serialize;

use crate::diagnose::Aggregates;
use crate::timing::{Distribution, Figures, RunInfo, Statistics};

/// The times of whole frames.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Times {
    pub(crate) latency_us: Figures,
    pub(crate) processing_us: Figures,
    pub(crate) age_us: Figures,
    pub(crate) end_to_end_us: Figures,
    pub(crate) jitter_us: Jitter,
}

/// Three measures of how much the latency varies.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Jitter {
    pub(crate) p99_minus_p50: Option<f64>,
    pub(crate) max_minus_p50: Option<f64>,
    pub(crate) deviation: Option<f64>,
}

/// The maxima from the frame counters. Unlike the distributions, they include the frames whose
/// records were dropped.
pub(super) struct ExactMaxima {
    pub(super) latency_us: Option<f64>,
    pub(super) processing_us: Option<f64>,
}

impl Times {
    /// Returns the times of these sources together.
    pub(super) fn of(sources: &[(&RunInfo, &Aggregates)], maxima: ExactMaxima) -> Self {
        let mut latency = Distribution::default();
        let mut processing = Distribution::default();
        let mut age = Distribution::default();
        let mut end_to_end = Distribution::default();
        for (info, Aggregates { statistics, loans, .. }) in sources {
            latency.join(&statistics.latency);
            processing.join(&statistics.processing);
            end_to_end.join(&loans.end_to_end);
            // An unpaced source has no ages.
            if info.period().is_some() {
                // A source that records no ages of its own stamps a frame when it is complete.
                let has_own_ages = statistics.age.figures().count > 0;
                age.join(if has_own_ages { &statistics.age } else { &statistics.latency });
            }
        }

        let latency_us = with_exact_max(&latency, maxima.latency_us);
        let above_median = |us: Option<f64>| Some(((us? - latency_us.p50?) * 1e3).round() / 1e3);
        Self {
            latency_us,
            processing_us: with_exact_max(&processing, maxima.processing_us),
            age_us: if age.figures() == latency.figures() { latency_us } else { age.figures() },
            end_to_end_us: end_to_end.figures(),
            jitter_us: Jitter {
                p99_minus_p50: above_median(latency_us.p99),
                max_minus_p50: above_median(latency_us.max),
                deviation: latency.deviation(),
            },
        }
    }
}

fn with_exact_max(times: &Distribution, exact_max: Option<f64>) -> Figures {
    let mut figures = times.figures();
    if figures.max.is_some() {
        figures.max = exact_max;
    }
    figures
}

/// The times of one span or stage, which make one row of the report's table.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct NamedTimes {
    pub(crate) name: String,
    pub(crate) took_us: Figures,
}

impl NamedTimes {
    pub(super) fn new(name: impl Into<String>, times: &Distribution) -> Self {
        Self { name: name.into(), took_us: times.figures() }
    }

    pub(super) fn of_spans(info: &RunInfo, statistics: &Statistics) -> Vec<Self> {
        statistics.spans.iter().map(|(key, times)| Self::new(info.span_name(*key), times)).collect()
    }

    pub(super) fn of_kernels(info: &RunInfo, statistics: &Statistics) -> Vec<Self> {
        let stages = info.stages.iter().zip(&statistics.kernels);
        stages.map(|(name, times)| Self::new(name, times)).collect()
    }
}

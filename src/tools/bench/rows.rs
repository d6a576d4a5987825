//! The figures in one row of a benchmark's table.

use serde::Serialize;
use serde_json::{Value, json};

use super::part::Part;
use crate::report::Report;
use crate::timing::{Distribution, Fates, FatesInJson, Figures};

/// The figures of one submit mode, or of `copy`, over all its rounds.
#[derive(Debug)]
pub(super) struct ModeRow {
    pub(super) mode: Part,
    /// Why the driver cannot run this mode, if it cannot.
    pub(super) refusal: Option<String>,
    pub(super) frames: Fates,
    pub(super) processing: Distribution,
    pub(super) latency: Distribution,
    /// The share of a core that each round took.
    pub(super) cpu_shares: Vec<f64>,
}

impl ModeRow {
    pub(super) fn new(mode: Part) -> Self {
        Self {
            mode,
            refusal: None,
            frames: Fates::default(),
            processing: Distribution::default(),
            latency: Distribution::default(),
            cpu_shares: Vec::new(),
        }
    }

    /// Adds the figures of one round.
    pub(super) fn add(&mut self, report: &Report, cpu_share: f64) {
        let (_, aggregates) = report.details();
        self.frames = [self.frames, report.frames()].into_iter().sum();
        self.processing.join(&aggregates.statistics.processing);
        self.latency.join(&aggregates.statistics.latency);
        self.cpu_shares.push(cpu_share);
    }

    /// Returns the mean of the rounds' shares, to four decimal places.
    pub(super) fn cpu_share(&self) -> Option<f64> {
        if self.cpu_shares.is_empty() {
            return None;
        }
        let mean = self.cpu_shares.iter().sum::<f64>() / self.cpu_shares.len() as f64;
        Some((mean * 1e4).round() / 1e4)
    }

    pub(super) fn to_json(&self) -> Value {
        let frames = FatesInJson::serialize(&self.frames, serde_json::value::Serializer).ok();
        json!({
            "name": self.mode.name(),
            "refusal": self.refusal,
            "frames": frames,
            "processing_us": self.processing.figures(),
            "latency_us": self.latency.figures(),
            "cpu_share": self.cpu_share(),
        })
    }
}

/// The figures of one kernel, or of one way to read the tensor.
#[derive(Debug, Serialize)]
pub(super) struct TimingRow {
    pub(super) name: String,
    pub(super) took_us: Figures,
    /// The bytes that are read or written for one frame.
    bytes: usize,
    /// The rate at the median time.
    pub(super) bytes_per_second: Option<f64>,
}

impl TimingRow {
    pub(super) fn new(name: &str, took_us: Figures, bytes: usize) -> Self {
        let bytes_per_second = match took_us.p50 {
            Some(median_us) if median_us > 0.0 => Some((bytes as f64 * 1e6 / median_us).round()),
            _ => None,
        };
        Self { name: name.into(), took_us, bytes, bytes_per_second }
    }

    /// Makes a row from the kernel times of one stage in a run's report.
    pub(super) fn of_kernel(name: &str, report: &Report, stage: usize, bytes: usize) -> Self {
        let (_, aggregates) = report.details();
        let times = aggregates.statistics.kernels.get(stage);
        Self::new(name, times.map(Distribution::figures).unwrap_or_default(), bytes)
    }
}

//! A benchmark's results, for people and for scripts.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Disturbance, Part};
use crate::base::time::{Micros, micros};
use crate::image::TensorSpec;
use crate::pipeline::Ready;
use crate::plan::Layout;
use crate::report::Report;
use crate::timing::{Distribution, Fates, FatesInJson, Figures, RunInfo};

/// It displays as text for people.
#[derive(Debug)]
pub struct Table {
    info: RunInfo,
    beside: Option<Disturbance>,
    pub(super) sizes: Sizes,
    pub(super) tensor: TensorSpec,
    ways: Vec<WayRow>,
    pub(super) kernels: Vec<TimingRow>,
    pub(super) reads: Vec<TimingRow>,
}

/// The bytes of a frame, of its part in view, of its luma, and of the part of a tensor that it writes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) frame: usize,
    pub(super) in_view: usize,
    pub(super) luma: usize,
    pub(super) tensor: usize,
}

#[derive(Debug)]
pub(super) struct WayRow {
    pub(super) way: Part,
    pub(super) refusal: Option<String>,
    frames: Fates,
    processing: Distribution,
    latency: Distribution,
    /// Of each round.
    cpu_shares: Vec<f64>,
}

/// A kernel, or a way to read the tensor.
#[derive(Debug, Serialize)]
pub(super) struct TimingRow {
    name: &'static str,
    took_us: Figures,
    bytes: usize,
    bytes_per_second: Option<f64>,
}

impl WayRow {
    pub(super) fn new(way: Part) -> Self {
        let [processing, latency] = Default::default();
        Self {
            way,
            refusal: None,
            frames: Fates::default(),
            processing,
            latency,
            cpu_shares: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, report: &Report, cpu_share: f64) {
        let statistics = &report.details().1.statistics;
        self.frames = [self.frames, report.frames()].into_iter().sum();
        self.processing.join(&statistics.processing);
        self.latency.join(&statistics.latency);
        self.cpu_shares.push(cpu_share);
    }

    fn cpu_share(&self) -> Option<f64> {
        let mean = self.cpu_shares.iter().sum::<f64>() / self.cpu_shares.len() as f64;
        (!self.cpu_shares.is_empty()).then_some((mean * 1e4).round() / 1e4)
    }
}

impl TimingRow {
    pub(super) fn of_kernel(
        name: &'static str,
        report: &Report,
        stage: usize,
        bytes: usize,
    ) -> Self {
        let took_us = report
            .details()
            .1
            .statistics
            .kernels
            .get(stage)
            .map(Distribution::figures)
            .unwrap_or_default();
        Self::new(name, took_us, bytes)
    }

    pub(super) fn new(name: &'static str, took_us: Figures, bytes: usize) -> Self {
        let bytes_per_second =
            took_us.p50.filter(|&us| us > 0.0).map(|us| (bytes as f64 * 1e6 / us).round());
        Self { name, took_us, bytes, bytes_per_second }
    }
}

impl Table {
    pub(super) fn new(ready: &Ready, beside: Option<Disturbance>) -> Self {
        let (info, Layout { frame, geometry, letterbox, tensor, .. }) = ready.first_source();
        let luma = geometry.width * geometry.height;
        let inner = letterbox.inner.0 * letterbox.inner.1;
        let sizes = Sizes {
            frame: frame.frame_bytes(),
            in_view: frame
                .part_in_view()
                .planes()
                .iter()
                .map(|plane| plane.rows * plane.row_bytes)
                .sum(),
            luma: luma as usize,
            tensor: 3 * inner as usize * tensor.element.bytes(),
        };
        Self {
            info: info.clone(),
            beside,
            sizes,
            tensor: *tensor,
            ways: Vec::new(),
            kernels: Vec::new(),
            reads: Vec::new(),
        }
    }

    pub(super) fn set_ways(&mut self, mut ways: Vec<WayRow>) {
        // A disturbing thread's time would be in it.
        if self.beside.is_some_and(|beside| beside != Disturbance::OtherProcess) {
            ways.iter_mut().for_each(|way| way.cpu_shares.clear());
        }
        self.ways = ways;
    }

    /// For `--json`.
    pub fn to_json(&self) -> String {
        let way = |it: &WayRow| json!({ "name": it.way.name(), "refusal": it.refusal, "frames": FatesInJson::serialize(&it.frames, serde_json::value::Serializer).ok(), "processing_us": it.processing.figures(), "latency_us": it.latency.figures(), "cpu_share": it.cpu_share() });
        let RunInfo { device, machine, source, work, scheduling, deadline, .. } = &self.info;
        let (ways, beside): (Value, _) =
            (self.ways.iter().map(way).collect(), self.beside.map(Disturbance::name));
        format!(
            "{:#}",
            json!({ "schema": 1, "device": device, "machine": machine, "source": source, "work": work, "scheduling": scheduling, "deadline_us": micros(*deadline), "beside": beside, "ways": ways, "kernels": self.kernels, "reads": self.reads })
        )
    }
}

fn time(us: Option<f64>) -> String {
    us.map_or("-".into(), |us| Micros(us).to_string())
}

fn write_row(f: &mut fmt::Formatter, name: &str, cells: &[impl fmt::Display]) -> fmt::Result {
    write!(f, "{name:<10}")?;
    cells.iter().try_for_each(|cell| write!(f, "{cell:>10}"))?;
    writeln!(f)
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RunInfo { source, device, work, .. } = &self.info;
        writeln!(
            f,
            "source    {}: {}x{} {} at {} fps",
            source.name,
            source.width,
            source.height,
            source.format,
            (source.fps * 1e3).round() / 1e3
        )?;
        writeln!(
            f,
            "work      {}; tensor {}\ngpu       {device}",
            work.branches.join(", "),
            work.tensor
        )?;
        writeln!(f, "deadline  {}", Micros::of(self.info.deadline))?;
        self.info.warnings.iter().try_for_each(|warning| writeln!(f, "warning   {warning}"))?;
        self.beside.iter().try_for_each(|beside| writeln!(f, "beside    {beside}"))?;
        if !self.ways.is_empty() {
            writeln!(f, "\n{:10}{:>30}{:>30}", "", "processing", "latency")?;
            write_row(
                f,
                "",
                &["p50", "p99", "max", "p50", "p99", "max", "late", "dropped", "CPU"],
            )?;
        }
        for row in &self.ways {
            if let Some(refusal) = &row.refusal {
                writeln!(f, "{:<10}{refusal}", row.way)?;
                continue;
            }
            let times = [&row.processing, &row.latency]
                .map(Distribution::figures)
                .map(|it| [it.p50, it.p99, it.max].map(time));
            let cpu = row.cpu_share().map_or("-".into(), |share| format!("{:.1}%", 100.0 * share));
            let rest = [
                row.frames.late.to_string(),
                (row.frames.total - row.frames.processed()).to_string(),
                cpu,
            ];
            write_row(f, row.way.name(), &[times.as_flattened(), &rest].concat())?;
        }
        write_timings(f, "alone", &self.kernels)?;
        write_timings(f, "CPU reads", &self.reads)
    }
}

fn write_timings(f: &mut fmt::Formatter, heading: &str, rows: &[TimingRow]) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(f)?;
    write_row(f, heading, &["p50", "max", "GB/s"])?;
    for TimingRow { name, took_us, bytes_per_second, .. } in rows {
        let rate = match bytes_per_second.map(|rate| rate / 1e9) {
            None => "-".into(),
            // Uncached reads would show as 0.0.
            Some(rate) if rate < 1.0 => format!("{rate:.3}"),
            Some(rate) => format!("{rate:.1}"),
        };
        write_row(f, name, &[time(took_us.p50), time(took_us.max), rate])?;
    }
    Ok(())
}

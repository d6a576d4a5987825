//! A benchmark's results, as text and as JSON.

use std::fmt;

use serde_json::{Value, json};

use super::disturbance::Disturbance;
use super::rows::{ModeRow, TimingRow};
use crate::base::time::{Micros, micros};
use crate::image::FrameFormat;
use crate::pipeline::Ready;
use crate::plan::Layout;
use crate::timing::{RunInfo, TensorInfo};

/// The results of a benchmark. `Display` writes them as a table for people.
#[derive(Debug)]
pub struct Table {
    info: RunInfo,
    beside: Option<Disturbance>,
    pub(super) frame: FrameFormat,
    pub(super) sizes: Sizes,
    modes: Vec<ModeRow>,
    pub(super) kernels: Vec<TimingRow>,
    pub(super) reads: Vec<TimingRow>,
}

/// The numbers of bytes from which the kernels' rates are computed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    /// The whole frame.
    pub(super) frame: usize,
    /// The part of the frame that `unpack` reads.
    pub(super) in_view: usize,
    /// The picture's luma.
    pub(super) luma: usize,
}

impl Sizes {
    fn of(layout: &Layout) -> Self {
        Self {
            frame: layout.frame.frame_bytes(),
            in_view: layout.unpacked_part().sample_bytes(),
            luma: (layout.geometry.width * layout.geometry.height) as usize,
        }
    }
}

impl Table {
    /// Returns a table without rows, which describes the prepared pipeline.
    pub(super) fn new(ready: &Ready, beside: Option<Disturbance>) -> Self {
        let (info, layout) = ready.first_source();
        Self {
            info: info.clone(),
            beside,
            frame: layout.frame.clone(),
            sizes: Sizes::of(layout),
            modes: Vec::new(),
            kernels: Vec::new(),
            reads: Vec::new(),
        }
    }

    pub(super) fn set_modes(&mut self, mut modes: Vec<ModeRow>) {
        // The CPU time of a disturbance in this process cannot be told from the pipeline's.
        if self.beside.is_some_and(|beside| beside != Disturbance::OtherProcess) {
            for row in &mut modes {
                row.cpu_shares.clear();
            }
        }
        self.modes = modes;
    }

    /// Returns the document that `--json` writes.
    pub fn to_json(&self) -> String {
        let modes: Value = self.modes.iter().map(ModeRow::to_json).collect();
        let json = json!({
            "schema": 1,
            "device": self.info.device,
            "machine": self.info.machine,
            "source": self.info.source,
            "work": self.info.work,
            "scheduling": self.info.scheduling,
            "deadline_us": micros(self.info.deadline),
            "beside": self.beside.map(Disturbance::name),
            "ways": modes,
            "kernels": self.kernels,
            "reads": self.reads,
        });
        format!("{json:#}")
    }

    fn write_heading(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let RunInfo { source, device, work, .. } = &self.info;
        let fps = (source.fps * 1e3).round() / 1e3;
        writeln!(
            f,
            "source    {}: {}x{} {} at {fps} fps",
            source.name, source.width, source.height, source.format
        )?;
        write!(f, "work      {}", work.branches.join(", "))?;
        for TensorInfo { name, size, element, memory, .. } in work.tensors() {
            write!(f, "; {name} {size} {element} {memory}")?;
        }
        writeln!(f)?;
        writeln!(f, "gpu       {device}")?;
        writeln!(f, "deadline  {}", Micros::of(self.info.deadline))?;
        for warning in &self.info.warnings {
            writeln!(f, "warning   {warning}")?;
        }
        if let Some(beside) = self.beside {
            writeln!(f, "beside    {beside}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_heading(f)?;
        write_modes(f, &self.modes)?;
        write_timings(f, "alone", &self.kernels)?;
        write_timings(f, "CPU reads", &self.reads)
    }
}

fn write_modes(f: &mut fmt::Formatter, rows: &[ModeRow]) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(f, "\n{:10}{:>30}{:>30}", "", "processing", "latency")?;
    write_row(f, "", &["p50", "p99", "max", "p50", "p99", "max", "late", "dropped", "CPU"])?;
    for row in rows {
        match &row.refusal {
            Some(refusal) => writeln!(f, "{:<10}{refusal}", row.mode)?,
            None => write_row(f, row.mode.name(), &mode_cells(row))?,
        }
    }
    Ok(())
}

fn mode_cells(row: &ModeRow) -> Vec<String> {
    let mut cells = Vec::new();
    for times in [&row.processing, &row.latency] {
        let figures = times.figures();
        cells.extend([figures.p50, figures.p99, figures.max].map(time_cell));
    }
    let dropped = row.frames.total - row.frames.processed();
    cells.push(row.frames.late.to_string());
    cells.push(dropped.to_string());
    cells.push(row.cpu_share().map_or("-".into(), |share| format!("{:.1}%", 100.0 * share)));
    cells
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
            // With one decimal, uncached reads would show as 0.0.
            Some(rate) if rate < 1.0 => format!("{rate:.3}"),
            Some(rate) => format!("{rate:.1}"),
        };
        write_row(f, name, &[time_cell(took_us.p50), time_cell(took_us.max), rate])?;
    }
    Ok(())
}

fn time_cell(us: Option<f64>) -> String {
    us.map_or("-".into(), |us| Micros(us).to_string())
}

fn write_row(f: &mut fmt::Formatter, name: &str, cells: &[impl fmt::Display]) -> fmt::Result {
    write!(f, "{name:<10}")?;
    for cell in cells {
        write!(f, "{cell:>10}")?;
    }
    writeln!(f)
}

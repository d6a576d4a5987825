//! A benchmark's settings, and the steps that carry it out.

use std::sync::Arc;

use super::disturbance::{self, Disturbance};
use super::part::Part;
use super::reads;
use super::round::{Round, run_round};
use super::rows::{ModeRow, TimingRow};
use super::table::Table;
use crate::backend::cuda::Launch;
use crate::backend::{Backend, Submit, Wait, open_gpu};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::UNPACK;
use crate::pipeline::{Hooks, Pipeline};
use crate::plan::{Branch, TensorPlan, stage_of_branch};
use crate::report::Report;
use crate::sys::cuda::{Api, Context};

/// The parts that are whole pipelines, in the order of their rows.
const MODES: [Part; 4] = [Part::Copy, Part::Streams, Part::Graph, Part::Armed];
/// Each mode's frames are divided into this many runs.
const ROUNDS: u64 = 5;
/// The most frames for timing a kernel or a read. These are enough for a median.
const KERNEL_FRAMES: u64 = 60;

/// Describes a benchmark.
#[derive(Debug)]
pub struct Bench {
    /// The pipeline to measure. Its source is opened again for each round.
    pub pipeline: Pipeline,
    /// The pipeline's wait policy, which is needed to open the GPU.
    pub wait: Wait,
    /// The number of frames for each submit mode.
    pub frames: u64,
    /// What is measured.
    pub parts: Vec<Part>,
    /// The load that runs while the submit modes are measured.
    pub beside: Option<Disturbance>,
    /// How many of the GPU's multiprocessors may be used.
    pub multiprocessors: Option<u32>,
}

impl Bench {
    /// Runs the benchmark. This takes about as long as the source needs for all the modes' frames.
    pub fn run(&self) -> Result<Table> {
        let Some(whole_gpu) = open_gpu(Backend::Auto, self.wait, Api::load)? else {
            return Err(Error::new(
                ErrorKind::Cuda,
                "there is no CUDA driver, so no ways to submit: `steadyframe run` measures the CPU \
                 backend",
            ));
        };
        let gpu = match self.multiprocessors {
            Some(count) if count < whole_gpu.device.multiprocessors => {
                whole_gpu.confined_to(count)?
            }
            _ => whole_gpu,
        };
        self.run_on(&gpu)
    }

    pub(super) fn run_on(&self, gpu: &Arc<Context>) -> Result<Table> {
        let modes: Vec<_> = MODES.into_iter().filter(|mode| self.parts.contains(mode)).collect();
        let mut table = self.empty_table(gpu, &modes)?;
        if self.parts.contains(&Part::Kernels) {
            table.kernels = self.time_kernels(gpu, &table)?;
        }
        if self.parts.contains(&Part::Reads) {
            let pipeline = self.with_only(Branch::Tensor);
            let first = self.pipeline.described_tensors()[0].spec;
            table.reads = reads::time_reads(&pipeline, first, || hooks_for(gpu))?;
        }
        table.set_modes(self.time_modes(gpu, &modes)?);
        Ok(table)
    }

    /// Prepares the pipeline once, without running it, to learn what the table's heading says.
    fn empty_table(&self, gpu: &Arc<Context>, modes: &[Part]) -> Result<Table> {
        let ready = self.pipeline.clone().submit(Submit::Streams).prepare_with(hooks_for(gpu))?;
        // The disturbance affects only the modes' rows.
        let beside = if modes.is_empty() { None } else { self.beside };
        Ok(Table::new(&ready, beside))
    }

    /// Returns a short run of the pipeline, with one branch.
    fn with_only(&self, branch: Branch) -> Pipeline {
        let pipeline = self.pipeline.clone().only(branch).submit(Submit::Streams);
        pipeline.frames(self.frames.min(KERNEL_FRAMES))
    }

    /// Times each kernel. Each branch runs alone after `unpack`, so that it has the GPU to itself.
    fn time_kernels(&self, gpu: &Arc<Context>, table: &Table) -> Result<Vec<TimingRow>> {
        let sizes = table.sizes;
        let run_alone = |branch, hooks| -> Result<Report> {
            Ok(run_round(self.with_only(branch), hooks)?.report)
        };
        let multiprocessors = gpu.device.multiprocessors;
        let edit_launches = Box::new(move |launches: &mut [Launch]| {
            launches[UNPACK].only_read(sizes.frame, multiprocessors);
        });
        let floor = run_alone(Branch::Stats, Hooks { edit_launches, ..hooks_for(gpu) })?;
        let corners = run_alone(Branch::Corners, hooks_for(gpu))?;
        let stats = run_alone(Branch::Stats, hooks_for(gpu))?;

        let only_branch = stage_of_branch(0);
        let mut rows = vec![
            TimingRow::of_kernel("floor", &floor, UNPACK, sizes.frame),
            TimingRow::of_kernel("unpack", &stats, UNPACK, sizes.in_view),
        ];
        for tensor in self.pipeline.described_tensors() {
            let pipeline = self.with_only(Branch::Tensor).tensor(tensor.spec);
            let bytes = TensorPlan::new(&tensor, &table.frame)?.written_bytes();
            let report = run_round(pipeline, hooks_for(gpu))?.report;
            rows.push(TimingRow::of_kernel(&tensor.name, &report, only_branch, bytes));
        }
        rows.extend([
            TimingRow::of_kernel("corners", &corners, only_branch, sizes.luma),
            // `stats` reads the last frame's luma too.
            TimingRow::of_kernel("stats", &stats, only_branch, 2 * sizes.luma),
        ]);
        Ok(rows)
    }

    /// Runs the modes in turn, round by round, beside the disturbance.
    fn time_modes(&self, gpu: &Arc<Context>, modes: &[Part]) -> Result<Vec<ModeRow>> {
        let mut rows: Vec<_> = modes.iter().copied().map(ModeRow::new).collect();
        disturbance::during(self.beside, gpu, self.pipeline.clone(), |pipeline| {
            for round in 0..ROUNDS.min(self.frames) {
                // The remainder of the division goes to the first rounds.
                let frames = (self.frames + ROUNDS - 1 - round) / ROUNDS;
                for row in &mut rows {
                    add_round(row, pipeline.clone().frames(frames), gpu)?;
                }
            }
            Ok(())
        })?;
        Ok(rows)
    }
}

/// Returns the hooks that make a pipeline use the GPU that is open already.
fn hooks_for(gpu: &Arc<Context>) -> Hooks {
    Hooks { gpu: Some(gpu.clone()), ..Hooks::default() }
}

/// Runs one round of a row's mode, and adds its figures to the row. If the driver does not support
/// the mode, the row records why, and its later rounds are skipped.
fn add_round(row: &mut ModeRow, pipeline: Pipeline, gpu: &Arc<Context>) -> Result<()> {
    if row.refusal.is_some() {
        return Ok(());
    }
    let submit = match row.mode {
        Part::Graph => Submit::Graph,
        Part::Armed => Submit::Armed,
        _ => Submit::Streams,
    };
    let hooks = Hooks { copies: row.mode == Part::Copy, ..hooks_for(gpu) };
    match run_round(pipeline.submit(submit), hooks) {
        Ok(Round { report, cpu_share }) => row.add(&report, cpu_share),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            row.refusal = Some(error.to_string());
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

//! Compares the ways to submit on this GPU. Each is a whole pipeline, with all its accounting, and
//! they take turns in short rounds, so that whatever drifts meets all alike.
//!
//! One disturbance starts the command again as a second process, so this is no part of the API.

mod disturbance;
mod reads;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

pub use disturbance::Disturbance;
pub use table::Table;
use table::{TimingRow, WayRow};

use crate::Branch;
use crate::backend::cuda::Launch;
use crate::backend::open_gpu;
use crate::backend::{Backend, Submit, Wait};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::named::named_enum;
use crate::base::time;
use crate::image::RawSettings;
use crate::pipeline::{Hooks, Pipeline};
use crate::report::Report;
use crate::source::{Fetched, FrameReader};
use crate::sys::cuda::{Api, Context};

const ROUNDS: u64 = 5;
/// For the median of a kernel, or of a read.
const KERNEL_FRAMES: u64 = 60;

named_enum! {
    /// What can be measured.
    pub enum Part as "part" {
        /// The frame is copied to the GPU, and the results back.
        Copy = "copy",
        /// `--submit streams`.
        Streams = "streams",
        /// `--submit graph`.
        Graph = "graph",
        /// `--submit armed`.
        Armed = "armed",
        /// Each kernel alone, and the floor.
        Kernels = "kernels",
        /// The ways for the CPU to read the tensor.
        Reads = "reads",
    }
}

/// Describes a benchmark.
#[derive(Debug)]
pub struct Bench {
    /// Its source is opened again for each round.
    pub pipeline: Pipeline,
    /// How it waits.
    pub wait: Wait,
    /// For each way.
    pub frames: u64,
    /// What is measured.
    pub parts: Vec<Part>,
    /// What runs meanwhile.
    pub beside: Option<Disturbance>,
    /// How much of the GPU may be used.
    pub multiprocessors: Option<u32>,
}

/// One run, and the share of a CPU that the process took for it.
struct Round {
    report: Report,
    cpu_share: f64,
}

impl Bench {
    /// It takes about as long as all the ways' frames do.
    pub fn run(&self) -> Result<Table> {
        let whole = open_gpu(Backend::Auto, self.wait, Api::load)?.ok_or_else(|| {
            Error::new(ErrorKind::Cuda, "there is no CUDA driver, so no ways to submit: `steadyframe run` measures the CPU backend")
        })?;
        let gpu = match self.multiprocessors {
            Some(count) if count < whole.device.multiprocessors => whole.confined_to(count)?,
            _ => whole,
        };
        self.run_on(&gpu)
    }

    fn run_on(&self, gpu: &Arc<Context>) -> Result<Table> {
        let ways = [Part::Copy, Part::Streams, Part::Graph, Part::Armed];
        let mut rows: Vec<_> =
            ways.into_iter().filter(|way| self.parts.contains(way)).map(WayRow::new).collect();
        let mut table = Table::new(
            &self.pipeline.clone().submit(Submit::Streams).prepare_with(hooks(gpu))?,
            self.beside.filter(|_| !rows.is_empty()),
        );
        if self.parts.contains(&Part::Kernels) {
            table.kernels = self.time_kernels(gpu, &table)?;
        }
        if self.parts.contains(&Part::Reads) {
            let pipeline = self.with_only(Branch::Tensor);
            table.reads = reads::time_reads(&pipeline, table.tensor, || hooks(gpu))?;
        }
        disturbance::during(self.beside, gpu, self.pipeline.clone(), |pipeline| {
            for round in 0..ROUNDS.min(self.frames) {
                // What is left over goes to the first rounds.
                let frames = (self.frames + ROUNDS - 1 - round) / ROUNDS;
                rows.iter_mut()
                    .try_for_each(|row| take_turn(row, pipeline.clone().frames(frames), gpu))?;
            }
            Ok(())
        })?;
        table.set_ways(rows);
        Ok(table)
    }

    fn with_only(&self, branch: Branch) -> Pipeline {
        let pipeline = self.pipeline.clone().only(branch).submit(Submit::Streams);
        pipeline.frames(self.frames.min(KERNEL_FRAMES))
    }

    /// Each branch runs alone behind `unpack`, so that it has the GPU to itself.
    fn time_kernels(&self, gpu: &Arc<Context>, table: &Table) -> Result<Vec<TimingRow>> {
        let alone = |branch, hooks| play(self.with_only(branch), hooks).map(|round| round.report);
        let sizes = table.sizes;
        let multiprocessors = gpu.device.multiprocessors;
        let edit_launches = Box::new(move |launches: &mut [Launch]| {
            launches[0].only_read(sizes.frame, multiprocessors)
        });
        let floor = alone(Branch::Stats, Hooks { edit_launches, ..hooks(gpu) })?;
        let [tensor, corners, stats] = [Branch::Tensor, Branch::Corners, Branch::Stats]
            .map(|branch| alone(branch, hooks(gpu)));
        let stats = stats?;
        Ok(vec![
            TimingRow::of_kernel("floor", &floor, 0, sizes.frame),
            TimingRow::of_kernel("unpack", &stats, 0, sizes.in_view),
            TimingRow::of_kernel("tensor", &tensor?, 1, sizes.tensor),
            TimingRow::of_kernel("corners", &corners?, 1, sizes.luma),
            TimingRow::of_kernel("stats", &stats, 1, 2 * sizes.luma),
        ])
    }
}

fn hooks(gpu: &Arc<Context>) -> Hooks {
    Hooks { gpu: Some(gpu.clone()), ..Hooks::default() }
}

/// A way that this driver lacks is noted, and left out from then on.
fn take_turn(row: &mut WayRow, pipeline: Pipeline, gpu: &Arc<Context>) -> Result<()> {
    if row.refusal.is_some() {
        return Ok(());
    }
    let submit = row.way.name().parse().unwrap_or(Submit::Streams);
    match play(pipeline.submit(submit), Hooks { copies: row.way == Part::Copy, ..hooks(gpu) }) {
        Ok(Round { report, cpu_share }) => row.add(&report, cpu_share),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            row.refusal = Some(error.to_string())
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

fn play(pipeline: Pipeline, mut hooks: Hooks) -> Result<Round> {
    let filling = Arc::new(AtomicU64::new(0));
    let theirs = filling.clone();
    hooks.wrap_reader = Some(Box::new(|frames| Box::new(Metered(frames, theirs))));
    let mut live = pipeline.prepare_with(hooks)?.start();
    let began_at = time::now();
    let used_before = time::process_on_cpu();
    while !matches!(live.wait(std::time::Duration::MAX)?, crate::Next::End) {}
    let used = (time::process_on_cpu() - used_before).saturating_sub(filling.load(SeqCst));
    let cpu_share = used as f64 / (time::now() - began_at) as f64;
    Ok(Round { report: live.stop()?, cpu_share })
}

/// Adds up the CPU time of filling buffers, which a camera would not take.
struct Metered(Box<dyn FrameReader>, Arc<AtomicU64>);

impl FrameReader for Metered {
    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        let before = time::on_cpu();
        self.0.next(into, stop).inspect(|_| _ = self.1.fetch_add(time::on_cpu() - before, SeqCst))
    }

    fn pass_missing(&mut self) -> u64 {
        self.0.pass_missing()
    }

    fn saved_settings(&self) -> RawSettings {
        self.0.saved_settings()
    }

    fn take_warning(&mut self) -> Option<String> {
        self.0.take_warning()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cuda::{OK, Script};
    use crate::{Source, TensorSpec};

    #[test]
    fn every_way_gets_its_frames_and_one_that_the_driver_lacks_is_noted() {
        let script = Script::new(|_| OK);
        let load = script.driver_with(|symbol| !symbol.contains("WaitValue")).load;
        let gpu = open_gpu(Backend::Cuda, Wait::Hybrid, load).unwrap().unwrap();
        let pipeline = Pipeline::new(Source::synthetic().size(128, 48).crop(0, 0, 64, 48))
            .tensor(TensorSpec::new(16, 16))
            .unpaced(true);
        let bench = Bench {
            pipeline,
            wait: Wait::Hybrid,
            frames: 13,
            parts: Part::ALL.into(),
            beside: None,
            multiprocessors: None,
        };
        let table = bench.run_on(&gpu).unwrap();
        let json: serde_json::Value = serde_json::from_str(&table.to_json()).unwrap();
        assert_eq!(
            [0, 1, 2, 3].map(|way| json["ways"][way]["processing_us"]["count"].as_u64().unwrap()),
            [13, 13, 13, 0]
        );
        assert_eq!(
            [0, 1, 2].map(|kernel| json["kernels"][kernel]["bytes"].as_u64().unwrap()),
            [128 * 48 * 2, 64 * 48 * 2, 16 * 12 * 6]
        );
        assert_eq!(json["deadline_us"].as_f64().map(f64::round), Some(33_333.0));
        assert_eq!(json["ways"][0]["frames"]["total"], 13);
        assert!(table.to_string().contains("armed     this driver cannot arm"), "{table}");
        assert!(
            script.take_log().iter().filter(|call| call.starts_with("cuMemcpyHtoDAsync")).count()
                >= 13
        );
    }

    #[test]
    fn each_way_to_read_the_tensor_is_timed_and_only_one_has_the_driver_copy() {
        let script = Script::new(|_| OK);
        let load = script.driver().load;
        let gpu = open_gpu(Backend::Cuda, Wait::Hybrid, load).unwrap().unwrap();
        let pipeline = Pipeline::new(Source::synthetic().size(64, 48));
        let bench = Bench {
            pipeline: pipeline.tensor(TensorSpec::new(16, 16)).unpaced(true).keep(..),
            wait: Wait::Hybrid,
            frames: 7,
            parts: vec![Part::Reads],
            beside: None,
            multiprocessors: None,
        };
        let table = bench.run_on(&gpu).unwrap();
        let json: serde_json::Value = serde_json::from_str(&table.to_json()).unwrap();
        assert_eq!(json["ways"], serde_json::json!([]));
        for (index, name) in ["elements", "host", "device"].into_iter().enumerate() {
            let row = &json["reads"][index];
            assert_eq!(row["name"], name);
            assert_eq!(row["took_us"]["count"], 7);
            assert_eq!(row["bytes"], 3 * 16 * 16 * 2);
        }
        assert!(table.to_string().contains("CPU reads"), "{table}");
        let log = script.take_log();
        assert_eq!(log.iter().filter(|call| call.starts_with("cuMemcpyDtoH")).count(), 7);
    }
}

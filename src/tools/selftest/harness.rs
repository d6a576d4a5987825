//! A test harness: an engine with its own input buffer and slots, which runs one job at a time.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::cases;
use super::check::Outcome;
use crate::backend::cpu::CpuEngine;
use crate::backend::cuda::{CudaEngine, Launch};
use crate::backend::{Engine, Fault, Job, Submit, Wait};
use crate::base::error::Result;
use crate::base::time::SECOND;
use crate::image::Levels;
use crate::image::MAX_PLANES;
use crate::memory::{Allocator, ExternalFrame, FrameInput, HostBlock, Slot};
use crate::plan::Layout;
use crate::sys::cuda::Context;

const SLOTS: usize = 3;
/// How much further apart than its format says a frame's planes can lie.
const PLANE_SHIFT: usize = 48;

/// An engine and its memory. Jobs take the slots in turn, and each compares its picture with the
/// one before. After an error the harness may only be dropped.
pub(super) struct Harness<E> {
    /// This field comes first, so that the engine's work ends before the memory below is freed.
    pub(super) engine: E,
    layout: Arc<Layout>,
    input: HostBlock,
    slots: Vec<Slot>,
    /// How many jobs have been started.
    jobs: usize,
    /// If set, every job uses these levels instead of [`cases::levels`].
    fixed_levels: Option<Levels>,
}

/// Copies of all that a job wrote. A plane that the slot lacks is empty.
#[derive(Clone, PartialEq)]
pub(super) struct Output {
    pub(super) luma: Vec<u8>,
    pub(super) rgb: Vec<u8>,
    pub(super) distorted: Vec<u8>,
    /// Each branch's result, in the order of the layout's regions.
    pub(super) branches: Vec<Vec<u8>>,
}

impl Harness<CpuEngine> {
    pub(super) fn on_cpu(layout: &Arc<Layout>) -> Result<Self> {
        Self::new(CpuEngine::new(layout.clone(), false)?, &Allocator::Plain, layout)
    }
}

impl Harness<CudaEngine> {
    /// Sets up the submit mode `streams`. `edit` may swap a stage's kernel for another.
    pub(super) fn on_gpu(
        gpu: &Arc<Context>,
        layout: &Arc<Layout>,
        edit: impl FnOnce(&mut [Launch]),
    ) -> Result<Self> {
        let engine = CudaEngine::new(gpu, layout.clone(), Wait::Hybrid, edit)?;
        Self::new(engine, &Allocator::Cuda(gpu.clone()), layout)
    }

    /// Changes from `streams` to another submit mode, probing with `frame`. If this driver cannot
    /// do that, it returns the outcome with which the check is skipped.
    pub(super) fn change_to(
        &mut self,
        gpu: &Context,
        submit: Submit,
        frame: &[u8],
    ) -> Result<Option<Outcome>> {
        if submit == Submit::Streams {
            return Ok(None);
        }
        if let Some(call) = gpu.api.missing_for_graphs() {
            return Ok(Some(Outcome::Skipped(format!("this driver lacks {call}"))));
        }
        self.engine.capture_graph()?;
        for _ in 0..SLOTS {
            self.probe_visibility(frame)?;
        }
        let refusal = if submit == Submit::Armed { self.engine.arm_from_now_on()? } else { None };
        Ok(refusal.map(Outcome::Skipped))
    }

    pub(super) fn probe_visibility(&mut self, frame: &[u8]) -> Result<()> {
        // SAFETY: `with_job` gives a job that meets the engine's requirements.
        self.with_job(frame, |engine, job| unsafe { engine.probe_visibility(job, SECOND) })
    }

    /// Processes `frame`, and calls `on_done` the moment that each stage's done word is seen.
    pub(super) fn process_by_stage(
        &mut self,
        frame: &[u8],
        mut on_done: impl FnMut(&Slot, usize),
    ) -> Result<()> {
        // SAFETY: `with_job` gives a job that meets the engine's requirements.
        self.with_job(frame, |engine, job| unsafe {
            engine.process_by_stage(job, |stage| on_done(job.slot, stage))
        })
    }

    /// Runs a skip job, with `frame` in the input buffer.
    pub(super) fn skip(&mut self, frame: &[u8]) -> Result<()> {
        // SAFETY: `with_job` gives a job that meets the engine's requirements.
        self.with_job(frame, |engine, job| Ok(unsafe { engine.skip(job) }?))
    }
}

impl<E: Engine> Harness<E> {
    fn new(engine: E, allocator: &Allocator, layout: &Arc<Layout>) -> Result<Self> {
        let slots = (0..SLOTS).map(|_| Slot::new(allocator, layout)).collect::<Result<_>>()?;
        Ok(Self {
            engine,
            layout: layout.clone(),
            input: allocator.host(layout.frame.frame_bytes() + MAX_PLANES * PLANE_SHIFT)?,
            slots,
            jobs: 0,
            fixed_levels: None,
        })
    }

    /// Copies `frame` into the input buffer. In every other job the planes lie apart, as those of a
    /// frame from another library can.
    fn place(&mut self, frame: &[u8]) -> ExternalFrame {
        let planes = self.layout.frame.planes();
        let mut addresses = [0; MAX_PLANES];
        for (index, plane) in planes.iter().enumerate() {
            let start = plane.offset + self.jobs % 2 * index * PLANE_SHIFT;
            let bytes = &frame[plane.offset..];
            self.input.bytes_mut()[start..][..bytes.len()].copy_from_slice(bytes);
            addresses[index] = self.input.address() + start as u64;
        }
        ExternalFrame::of_planes(&addresses, planes).expect("the shifts are aligned")
    }

    /// Copies `frame` into the input buffer, and calls `run` with the next job. The job's memory
    /// comes from the engine's allocator and layout, and nothing else uses it until `run` returns.
    fn with_job(
        &mut self,
        frame: &[u8],
        run: impl FnOnce(&mut E, Job) -> Result<(), Fault>,
    ) -> Result<()> {
        let input = self.place(frame);
        let (scale, gains) = cases::levels(&self.layout.frame, self.jobs);
        let levels = self.fixed_levels.unwrap_or(scale.levels(gains));
        let previous = self.jobs.checked_sub(1).map(|job| &self.slots[job % SLOTS]);
        let job = Job {
            input: FrameInput::External(input),
            slot: &self.slots[self.jobs % SLOTS],
            previous,
            levels,
            requests_rgb: self.layout.has_planes_on_request() && self.jobs % 3 != 1,
            number: None,
            on_done: &|_| {},
        };
        self.jobs += 1;
        self.engine.ensure_armed();
        run(&mut self.engine, job).map_err(|fault| fault.explain(&self.layout, job.slot))
    }

    pub(super) fn process(&mut self, frame: &[u8]) -> Result<()> {
        // SAFETY: `with_job` gives a job that meets the engine's requirements.
        self.with_job(frame, |engine, job| unsafe { engine.process(job) })
    }

    /// Processes `frame` until every slot holds its results, as compared with itself.
    pub(super) fn fill_slots_with(&mut self, frame: &[u8]) -> Result<()> {
        for _ in 0..2 * SLOTS {
            self.process(frame)?;
        }
        Ok(())
    }

    pub(super) fn last_slot(&self) -> &Slot {
        &self.slots[(self.jobs - 1) % SLOTS]
    }

    /// Returns copies of all that the last job wrote.
    pub(super) fn output(&self) -> Result<Output> {
        let slot = self.last_slot();
        let geometry = self.layout.geometry;
        let routing = self.layout.routing;
        // SAFETY: no job is running, since one runs only while `self` is borrowed mutably.
        unsafe {
            let mut luma = Vec::new();
            if routing.writes_luma {
                luma = slot.read_picture(0, geometry.plane_bytes())?.into();
            }
            let mut rgb = Vec::new();
            if slot.has_rgb(&self.layout) {
                rgb = slot.read_picture(geometry.rgb_offset as usize, geometry.rgb_bytes())?.into();
            }
            let mut distorted = Vec::new();
            if let Some(offset) = slot.distorted_offset(&self.layout) {
                distorted = slot.read_picture(offset as usize, geometry.rgb_bytes())?.into();
            }
            let mut branches = Vec::new();
            for region in &self.layout.regions {
                let mut result = vec![0; region.bytes.len()];
                slot.copy_result(region, &mut result)?;
                branches.push(result);
            }
            Ok(Output { luma, rgb, distorted, branches })
        }
    }
}

impl Output {
    /// Describes the first part that differs, as in "luma differs in 3 of 256 bytes, from byte 17
    /// on". Returns `None` if `other` has all that this output has.
    pub(super) fn difference(&self, other: &Self, layout: &Layout) -> Option<String> {
        let mut names = vec!["luma", "RGB", "the distorted RGB"];
        names.extend(layout.regions.iter().map(|region| region.name.as_str()));
        for (name, (left, right)) in names.into_iter().zip(self.parts().zip(other.parts())) {
            if left == right || left.is_empty() {
                continue;
            }
            let length = left.len();
            let differing = || (0..length).filter(|&index| left[index] != right[index]);
            let count = differing().count();
            let first = differing().next().unwrap_or(0);
            return Some(format!(
                "{name} differs in {count} of {length} bytes, from byte {first} on"
            ));
        }
        None
    }

    fn parts(&self) -> impl Iterator<Item = &Vec<u8>> {
        [&self.luma, &self.rgb, &self.distorted].into_iter().chain(&self.branches)
    }
}

/// Returns the totals that the CPU backend's `stats` computes for one frame.
#[cfg(test)]
pub(crate) fn totals_of(
    format: crate::image::FrameFormat,
    frame: &[u8],
    levels: Levels,
) -> crate::plan::Totals {
    let layout = Layout::new(format, &[crate::Branch::Stats], Default::default(), 20).unwrap();
    let mut harness = Harness::on_cpu(&Arc::new(layout)).unwrap();
    harness.fixed_levels = Some(levels);
    harness.process(frame).unwrap();
    let stats = &harness.output().unwrap().branches[0];
    bytemuck::pod_read_unaligned(&stats[..size_of::<crate::plan::Totals>()])
}

//! An engine with memory of its own, driven a job at a time.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::{Shown, cases};
use crate::backend::cpu::CpuEngine;
use crate::backend::cuda::{CudaEngine, Launch};
use crate::backend::{Engine, Fault, Job, Submit, Wait};
use crate::base::error::Result;
use crate::base::time::SECOND;
use crate::image::Levels;
use crate::memory::{Allocator, FrameInput, HostBlock, Slot};
use crate::plan::Layout;
use crate::sys::cuda::Context;

pub(super) const SLOTS: usize = 3;

/// Jobs take the slots in turn, and each compares with the one before. After an error it may only
/// be dropped.
pub(super) struct Bench<E> {
    /// First, so that its work ends before the memory below is freed.
    pub(super) engine: E,
    layout: Arc<Layout>,
    input: HostBlock,
    slots: Vec<Slot>,
    jobs: usize,
    /// In place of those that change with each job.
    levels: Option<Levels>,
}

/// Copies of all that a job wrote.
#[derive(Clone, PartialEq)]
pub(super) struct Output {
    pub(super) luma: Vec<u8>,
    pub(super) rgb: Vec<u8>,
    /// In the order of the layout's places.
    pub(super) branches: Vec<Vec<u8>>,
}

impl Bench<CpuEngine> {
    pub(super) fn on_cpu(layout: &Arc<Layout>) -> Result<Self> {
        Self::new(CpuEngine::new(layout.clone(), false)?, &Allocator::Plain, layout)
    }
}

impl Bench<CudaEngine> {
    pub(super) fn on_gpu(
        gpu: &Arc<Context>,
        layout: &Arc<Layout>,
        edit: impl FnOnce(&mut [Launch]),
    ) -> Result<Self> {
        let engine = CudaEngine::new(gpu, layout.clone(), Wait::Hybrid, edit)?;
        Self::new(engine, &Allocator::Cuda(gpu.clone()), layout)
    }

    /// From `streams`. It says why if that cannot be done here.
    pub(super) fn change_to(
        &mut self,
        gpu: &Context,
        submit: Submit,
        frame: &[u8],
    ) -> Result<Option<Shown>> {
        if submit == Submit::Streams {
            return Ok(None);
        }
        if let Some(call) = gpu.api.missing_for_graphs() {
            return Ok(Some(Shown::Nothing(format!("this driver lacks {call}"))));
        }
        self.engine.capture_graph()?;
        (0..SLOTS).try_for_each(|_| self.probe_visibility(frame))?;
        let refusal = if submit == Submit::Armed { self.engine.arm_from_now_on()? } else { None };
        Ok(refusal.map(Shown::Nothing))
    }

    pub(super) fn probe_visibility(&mut self, frame: &[u8]) -> Result<()> {
        // SAFETY: see `with_job`.
        self.with_job(frame, |engine, job| unsafe { engine.probe_visibility(job, SECOND) })
    }

    pub(super) fn process_by_stage(
        &mut self,
        frame: &[u8],
        mut on_done: impl FnMut(&Slot, usize),
    ) -> Result<()> {
        // SAFETY: see `with_job`.
        self.with_job(frame, |engine, job| unsafe {
            engine.process_by_stage(job, |stage| on_done(job.slot, stage))
        })
    }

    pub(super) fn skip(&mut self, frame: &[u8]) -> Result<()> {
        // SAFETY: see `with_job`.
        self.with_job(frame, |engine, job| Ok(unsafe { engine.skip(job) }?))
    }
}

impl<E: Engine> Bench<E> {
    fn new(engine: E, allocator: &Allocator, layout: &Arc<Layout>) -> Result<Self> {
        let slots = (0..SLOTS).map(|_| Slot::new(allocator, layout)).collect::<Result<_>>()?;
        Ok(Self {
            engine,
            layout: layout.clone(),
            input: allocator.host(layout.frame.frame_bytes())?,
            slots,
            jobs: 0,
            levels: None,
        })
    }

    /// The job's memory suits the engine, and nothing else can use it until `run` has returned.
    fn with_job(
        &mut self,
        frame: &[u8],
        run: impl FnOnce(&mut E, Job) -> Result<(), Fault>,
    ) -> Result<()> {
        self.input.bytes_mut().copy_from_slice(frame);
        let (scale, gains) = cases::levels(&self.layout.frame, self.jobs);
        let levels = self.levels.unwrap_or(scale.levels(gains));
        let previous = self.jobs.checked_sub(1).map(|job| &self.slots[job % SLOTS]);
        let job = Job {
            input: FrameInput::Block(&self.input),
            slot: &self.slots[self.jobs % SLOTS],
            previous,
            levels,
            number: None,
            on_done: &|_| {},
        };
        self.jobs += 1;
        self.engine.stand_by();
        run(&mut self.engine, job).map_err(|fault| fault.explain(&self.layout, job.slot))
    }

    pub(super) fn process(&mut self, frame: &[u8]) -> Result<()> {
        // SAFETY: see `with_job`.
        self.with_job(frame, |engine, job| unsafe { engine.process(job) })
    }

    pub(super) fn last_slot(&self) -> &Slot {
        &self.slots[(self.jobs - 1) % SLOTS]
    }

    /// Of the last job.
    pub(super) fn output(&self) -> Result<Output> {
        let slot = self.last_slot();
        let geometry = self.layout.geometry;
        // SAFETY: a job runs only while `self` is borrowed mutably.
        unsafe {
            Ok(Output {
                luma: slot.copy_picture(0, geometry.plane_bytes())?,
                rgb: slot.copy_picture(geometry.rgb_offset as usize, 4 * geometry.plane_bytes())?,
                branches: self
                    .layout
                    .regions
                    .iter()
                    .map(|region| {
                        let mut copy = vec![0; region.bytes.len()];
                        slot.copy_result(region, &mut copy).map(|()| copy)
                    })
                    .collect::<Result<_>>()?,
            })
        }
    }
}

impl Output {
    /// "luma differs in 3 of 256 bytes, from byte 17 on".
    pub(super) fn difference(&self, other: &Self, layout: &Layout) -> Option<String> {
        let names = ["luma", "RGB"].into_iter().chain(layout.stage_names().into_iter().skip(1));
        names.zip(self.parts().zip(other.parts())).find(|(_, (a, b))| a != b).map(
            |(name, (a, b))| {
                let differing = || (0..a.len()).filter(|&index| a[index] != b[index]);
                let count = differing().count();
                let first = differing().next().unwrap_or(0);
                format!("{name} differs in {count} of {} bytes, from byte {first} on", a.len())
            },
        )
    }

    fn parts(&self) -> impl Iterator<Item = &Vec<u8>> {
        [&self.luma, &self.rgb].into_iter().chain(&self.branches)
    }
}

/// What the CPU backend's `stats` make of one frame.
#[cfg(test)]
pub(crate) fn totals_of(
    format: crate::image::FrameFormat,
    frame: &[u8],
    levels: Levels,
) -> crate::plan::Totals {
    let layout = Layout::new(format, &[crate::Branch::Stats], Default::default(), 20).unwrap();
    let mut bench = Bench { levels: Some(levels), ..Bench::on_cpu(&Arc::new(layout)).unwrap() };
    bench.process(frame).unwrap();
    bytemuck::pod_read_unaligned(
        &bench.output().unwrap().branches[0][..size_of::<crate::plan::Totals>()],
    )
}

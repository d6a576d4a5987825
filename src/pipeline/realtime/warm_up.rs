//! Runs scratch frames through every capture buffer and slot, so that no real frame pays for a first
//! page fault or a kernel's first launch.
#![allow(unsafe_code)]

use super::frame_loop::copy_kernel_stamps;
use crate::backend::cuda::CudaEngine;
use crate::backend::{Engine, Job};
use crate::base::error::Result;
use crate::base::span;
use crate::base::time::{self, Nanos};
use crate::image::{Gains, Scale};
use crate::memory::{FrameInput, HostBlock, InFlight, Pool, Slots};
use crate::plan::Layout;
use crate::source::Scene;
use crate::timing::{Record, WarmUp};

const VISIBILITY_PROBES: usize = 3;

/// The warm-up. It holds all buffers and slots, so that its jobs are their only users.
pub(crate) struct WarmUpRun<'a> {
    layout: &'a Layout,
    inputs: Vec<&'a HostBlock>,
    slots: Vec<InFlight<'a>>,
    frames: usize,
    slowest: Nanos,
}

impl<'a> WarmUpRun<'a> {
    /// Draws a different synthetic frame into each buffer, and claims every slot.
    pub(crate) fn new(pool: &'a mut Pool, slots: &'a Slots) -> Self {
        let scene = Scene::new(&slots.layout.frame);
        let mut inputs = Vec::new();
        for (buffer, number) in pool.blocks_mut().zip(0..) {
            scene.draw(number, buffer.bytes_mut());
            inputs.push(&*buffer);
        }
        let claimed = std::iter::from_fn(|| slots.claim()).collect();
        Self { layout: &slots.layout, inputs, slots: claimed, frames: 0, slowest: 0 }
    }

    /// Returns the next job. Each time that a slot comes round it gets another input, so that the
    /// visibility probe cannot mistake its old results for new ones.
    fn next_job(&mut self) -> Job<'_> {
        let pass = self.frames / self.slots.len();
        let index = self.frames % self.slots.len();
        self.frames += 1;
        Job {
            input: FrameInput::Block(self.inputs[(pass + index) % self.inputs.len()]),
            slot: self.slots[index].slot(),
            previous: index.checked_sub(1).map(|previous| self.slots[previous].slot()),
            levels: Scale::plain(self.layout.frame.pixels.bits()).levels(Gains::NEUTRAL),
            requests_rgb: false,
            number: None,
            on_done: &|_| {},
        }
    }

    /// Processes enough frames to use each buffer and each slot, and returns their records. After an
    /// error the engine must be dropped.
    pub(crate) fn round(&mut self, engine: &mut dyn Engine) -> Result<Vec<Record>> {
        let frames = self.slots.len().max(self.inputs.len());
        (0..frames).map(|_| self.process(engine)).collect()
    }

    fn process(&mut self, engine: &mut dyn Engine) -> Result<Record> {
        engine.ensure_armed();
        let layout = self.layout;
        let job = self.next_job();
        let start = time::now();
        span::begin(start);
        // SAFETY: the warm-up holds the job's memory, and after an error the caller drops the engine
        // before that memory.
        unsafe { engine.process(job) }.map_err(|fault| fault.explain(layout, job.slot))?;
        let done_at = time::now();
        let mut record =
            Record { complete_at: start, dequeued_at: start, done_at, ..Record::default() };
        copy_kernel_stamps(job.slot, layout, &mut record);
        span::end(done_at, &mut record.spans);
        self.slowest = self.slowest.max(record.latency());
        Ok(record)
    }

    /// Has the engine find out whether results become visible without a synchronize. After an error
    /// the engine must be dropped.
    pub(crate) fn probe_visibility(&mut self, engine: &mut CudaEngine) -> Result<()> {
        let layout = self.layout;
        let timeout = 2 * self.slowest;
        for _ in 0..VISIBILITY_PROBES {
            let job = self.next_job();
            // SAFETY: the warm-up holds the job's memory, and after an error the caller drops the
            // engine before that memory.
            unsafe { engine.probe_visibility(job, timeout) }
                .map_err(|fault| fault.explain(layout, job.slot))?;
        }
        Ok(())
    }

    /// Frees the slots, and returns the warm-up's figures for the report.
    pub(crate) fn finish(self) -> WarmUp {
        for slot in self.slots {
            slot.discard();
        }
        WarmUp {
            frames: self.frames as u64,
            slowest_us: time::micros(self.slowest),
            set_up_us: 0.0,
        }
    }
}

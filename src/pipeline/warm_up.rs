//! Scratch frames through every buffer and slot, so that no real frame pays for a first time.
#![allow(unsafe_code)]

use super::frame_loop::note_kernels;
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

const PROBES: usize = 3;

/// Holds all buffers and slots, so that its jobs are their only users.
pub(super) struct WarmUpRun<'a> {
    layout: &'a Layout,
    inputs: Vec<&'a HostBlock>,
    slots: Vec<InFlight<'a>>,
    frames: usize,
    slowest: Nanos,
}

impl<'a> WarmUpRun<'a> {
    pub(super) fn new(pool: &'a mut Pool, slots: &'a Slots) -> Self {
        let scene = Scene::new(&slots.layout.frame);
        let draw = |(block, number): (&'a mut HostBlock, u64)| {
            scene.draw(number, block.bytes_mut());
            &*block
        };
        let inputs = pool.blocks_mut().zip(0..).map(draw).collect();
        let claims = std::iter::from_fn(|| slots.claim()).collect();
        Self { layout: &slots.layout, inputs, slots: claims, frames: 0, slowest: 0 }
    }

    /// A slot meets another input on each lap, so that results left from the last lap are wrong.
    fn next_job(&mut self) -> Job<'_> {
        let lap = self.frames / self.slots.len();
        let index = self.frames % self.slots.len();
        self.frames += 1;
        Job {
            input: FrameInput::Block(self.inputs[(lap + index) % self.inputs.len()]),
            slot: self.slots[index].slot(),
            previous: index.checked_sub(1).map(|index| self.slots[index].slot()),
            levels: Scale::plain(self.layout.frame.pixels.bits()).levels(Gains::NEUTRAL),
            number: None,
            on_done: &|_| {},
        }
    }

    /// Uses each buffer and each slot. After an error the engine must be dropped.
    pub(super) fn round(&mut self, engine: &mut dyn Engine) -> Result<Vec<Record>> {
        (0..self.slots.len().max(self.inputs.len())).map(|_| self.process(engine)).collect()
    }

    fn process(&mut self, engine: &mut dyn Engine) -> Result<Record> {
        engine.stand_by();
        let layout = self.layout;
        let job = self.next_job();
        let start = time::now();
        span::begin(start);
        // SAFETY: we hold the job's memory, and after an error the caller drops the engine first.
        unsafe { engine.process(job) }.map_err(|fault| fault.explain(layout, job.slot))?;
        let done_at = time::now();
        let mut record =
            Record { complete_at: start, dequeued_at: start, done_at, ..Record::default() };
        note_kernels(job.slot, layout, &mut record);
        span::end(done_at, &mut record.spans);
        self.slowest = self.slowest.max(record.latency());
        Ok(record)
    }

    /// After an error the engine must be dropped.
    pub(super) fn probe_visibility(&mut self, engine: &mut CudaEngine) -> Result<()> {
        (0..PROBES).try_for_each(|_| {
            let layout = self.layout;
            let patience = 2 * self.slowest;
            let job = self.next_job();
            // SAFETY: as in `process`.
            unsafe { engine.probe_visibility(job, patience) }
                .map_err(|fault| fault.explain(layout, job.slot))
        })
    }

    pub(super) fn finish(self) -> WarmUp {
        self.slots.into_iter().for_each(InFlight::discard);
        WarmUp {
            frames: self.frames as u64,
            slowest_us: time::micros(self.slowest),
            set_up_us: 0.0,
        }
    }
}

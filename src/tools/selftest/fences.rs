//! Is a result whole at the moment its done word is seen? Small frames keep the race tight.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::bench::{Bench, Output};
use super::faulty::{Fault, FaultSwitch};
use super::{Shown, cases, wrong};
use crate::backend::Submit;
use crate::backend::cuda::{CudaEngine, Launch};
use crate::base::error::Result;
use crate::image::PixelFormat;
use crate::memory::Slot;
use crate::plan::{Branch, Layout};
use crate::sys::cuda::Context;

/// It shares no factor with the number of slots, so a slot never gets the same input twice running.
const INPUTS: usize = 7;

pub(super) fn check(gpu: &Arc<Context>, submit: Submit, frames: u64) -> Result<Shown> {
    let mut race = Race::new(gpu, |_| {})?;
    if let Some(skipped) = race.change_to(gpu, submit)? {
        return Ok(skipped);
    }
    let aid = if race.bench.engine.needs_synchronize() {
        ", given a synchronize, which this GPU needs"
    } else {
        ""
    };
    match race.first_spoilt(frames)? {
        Some((frame, branch)) => Err(wrong(format!(
            "in frame {frame}, {branch} was stale or torn when it was signalled"
        ))),
        None => Ok(Shown::That(format!("{frames} frames, none stale or torn{aid}"))),
    }
}

/// The same check must fail on a kernel that sets its done word before it writes.
pub(super) fn check_early_signal(gpu: &Arc<Context>, frames: u64) -> Result<Shown> {
    let switch = FaultSwitch::new(gpu)?;
    let mut race = Race::new(gpu, |launches| switch.install(launches))?;
    if let Some(skipped) = race.change_to(gpu, Submit::Graph)? {
        return Ok(skipped);
    }
    if race.bench.engine.needs_synchronize() {
        return Ok(Shown::Nothing(
            "this GPU needs a synchronize, which hides an early signal".into(),
        ));
    }
    switch.set(Fault::SignalEarly);
    match race.first_spoilt(frames)? {
        Some((frame, Branch::Tensor)) => {
            Ok(Shown::That(format!("a kernel that signals too early is caught, in frame {frame}")))
        }
        Some((frame, branch)) => {
            Err(wrong(format!("in frame {frame}, {branch} was spoilt, though it has no fault")))
        }
        None => Err(wrong(format!(
            "a kernel that signals too early went unnoticed for {frames} frames"
        ))),
    }
}

struct Race {
    bench: Bench<CudaEngine>,
    layout: Arc<Layout>,
    /// Each input, and its results when it follows the one before.
    inputs: Vec<(Vec<u8>, Output)>,
}

impl Race {
    fn new(gpu: &Arc<Context>, edit: impl FnOnce(&mut [Launch])) -> Result<Self> {
        let layout = cases::layout(PixelFormat::Yuyv, (64, 64), 0)?;
        let input = |index: usize| cases::noise(layout.frame.frame_bytes(), index as u64);
        let mut on_cpu = Bench::on_cpu(&layout)?;
        on_cpu.process(&input(INPUTS - 1))?;
        let with_results =
            |input: Vec<u8>| on_cpu.process(&input).and_then(|()| Ok((input, on_cpu.output()?)));
        let inputs = (0..INPUTS).map(input).map(with_results).collect::<Result<_>>()?;

        let mut bench = Bench::on_gpu(gpu, &layout, edit)?;
        bench.process(&input(INPUTS - 1))?;
        Ok(Self { bench, layout, inputs })
    }

    fn change_to(&mut self, gpu: &Context, submit: Submit) -> Result<Option<Shown>> {
        self.bench.change_to(gpu, submit, &self.inputs[INPUTS - 1].0)
    }

    fn first_spoilt(&mut self, frames: u64) -> Result<Option<(u64, Branch)>> {
        for (frame, (input, expected)) in (0..frames).zip(self.inputs.iter().cycle()) {
            let mut spoilt = None;
            self.bench.process_by_stage(input, |slot, stage| {
                let Some(index) = stage.checked_sub(1) else { return };
                let region = &self.layout.regions[index];
                if !holds(slot, region.bytes.start, &expected.branches[index]) {
                    spoilt = region.branch.map(|branch| (frame, branch));
                }
            })?;
            if spoilt.is_some() {
                return Ok(spoilt);
            }
        }
        Ok(None)
    }
}

/// Compares from the end, which is written last.
fn holds(slot: &Slot, offset: usize, expected: &[u8]) -> bool {
    let words = slot.results.as_ptr().wrapping_add(offset).cast::<u32>();
    expected.as_chunks::<4>().0.iter().enumerate().rev().all(|(index, &word)| {
        // SAFETY: a result is aligned and as long as the CPU's. Volatile, as a kernel may be writing.
        u32::from_ne_bytes(word) == unsafe { words.add(index).read_volatile() }
    })
}

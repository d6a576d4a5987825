//! The checks of the fences: a result must be whole at the moment at which its done word is seen.
//!
//! They run many small frames, which keeps the race between the host and the kernels tight.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::cases;
use super::check::{Outcome, failure};
use super::faulty::{Fault, FaultSwitch};
use super::harness::{Harness, Output};
use crate::backend::Submit;
use crate::backend::cuda::{CudaEngine, Launch};
use crate::base::error::Result;
use crate::memory::Slot;
use crate::plan::{Branch, Layout};
use crate::sys::cuda::Context;

/// The number of different inputs. It shares no factor with the number of slots, so a slot never
/// gets the same input twice running.
const INPUTS: usize = 7;

/// Runs `frames` frames in one submit mode, and checks each result as soon as it is signalled.
pub(super) fn check(gpu: &Arc<Context>, submit: Submit, frames: u64) -> Result<Outcome> {
    let mut race = Race::new(gpu, |_| {})?;
    if let Some(skipped) = race.change_to(gpu, submit)? {
        return Ok(skipped);
    }
    let caveat = if race.harness.engine.needs_synchronize() {
        ", given a synchronize, which this GPU needs"
    } else {
        ""
    };
    match race.first_wrong_result(frames)? {
        Some((frame, branch)) => Err(failure(format!(
            "in frame {frame}, {branch} was stale or torn when it was signalled"
        ))),
        None => Ok(Outcome::Passed(format!("{frames} frames, none stale or torn{caveat}"))),
    }
}

/// Shows that [`check`] can fail: it must catch a kernel that sets its done word before it writes.
pub(super) fn check_early_signal(gpu: &Arc<Context>, frames: u64) -> Result<Outcome> {
    let switch = FaultSwitch::new(gpu)?;
    let mut race = Race::new(gpu, |launches| switch.install(launches))?;
    if let Some(skipped) = race.change_to(gpu, Submit::Graph)? {
        return Ok(skipped);
    }
    if race.harness.engine.needs_synchronize() {
        return Ok(Outcome::Skipped(
            "this GPU needs a synchronize, which hides an early signal".into(),
        ));
    }
    switch.set(Fault::SignalEarly);
    match race.first_wrong_result(frames)? {
        Some((frame, Branch::Tensor)) => Ok(Outcome::Passed(format!(
            "a kernel that signals too early is caught, in frame {frame}"
        ))),
        Some((frame, branch)) => Err(failure(format!(
            "in frame {frame}, {branch} was stale or torn, though it has no fault"
        ))),
        None => Err(failure(format!(
            "a kernel that signals too early went unnoticed for {frames} frames"
        ))),
    }
}

/// An input, and the CPU's results for it when it follows the input before it.
struct Case {
    input: Vec<u8>,
    expected: Output,
}

/// A GPU engine, and inputs whose results are known.
struct Race {
    harness: Harness<CudaEngine>,
    layout: Arc<Layout>,
    cases: Vec<Case>,
}

impl Race {
    fn new(gpu: &Arc<Context>, edit: impl FnOnce(&mut [Launch])) -> Result<Self> {
        let layout = cases::small_layout()?;
        let make_input = |index: usize| cases::noise(layout.frame.frame_bytes(), index as u64);
        // The inputs form a cycle, so both backends start with the last one as the previous frame.
        let last_input = make_input(INPUTS - 1);

        let mut on_cpu = Harness::on_cpu(&layout)?;
        on_cpu.process(&last_input)?;
        let mut cases = Vec::new();
        for index in 0..INPUTS {
            let input = make_input(index);
            on_cpu.process(&input)?;
            cases.push(Case { input, expected: on_cpu.output()? });
        }

        let mut harness = Harness::on_gpu(gpu, &layout, edit)?;
        harness.process(&last_input)?;
        Ok(Self { harness, layout, cases })
    }

    fn change_to(&mut self, gpu: &Context, submit: Submit) -> Result<Option<Outcome>> {
        self.harness.change_to(gpu, submit, &self.cases[INPUTS - 1].input)
    }

    /// Runs up to `frames` frames. Returns the first frame in which a result was wrong when it was
    /// signalled, and that result's branch.
    fn first_wrong_result(&mut self, frames: u64) -> Result<Option<(u64, Branch)>> {
        for (frame, case) in (0..frames).zip(self.cases.iter().cycle()) {
            let mut wrong_branch = None;
            self.harness.process_by_stage(&case.input, |slot, stage| {
                // `unpack` has no result in host memory.
                let Some(index) = stage.checked_sub(1) else { return };
                let region = &self.layout.regions[index];
                if !result_equals(slot, region.bytes.start, &case.expected.branches[index]) {
                    wrong_branch = region.branch;
                }
            })?;
            if let Some(branch) = wrong_branch {
                return Ok(Some((frame, branch)));
            }
        }
        Ok(None)
    }
}

/// Returns whether the result at `offset` equals `expected`. It compares from the end, which is
/// written last, and adds no fence of its own, which would hide a missing one.
fn result_equals(slot: &Slot, offset: usize, expected: &[u8]) -> bool {
    let words = slot.results.as_ptr().wrapping_add(offset).cast::<u32>();
    expected.as_chunks::<4>().0.iter().enumerate().rev().all(|(index, &word)| {
        // SAFETY: a result is aligned and as long as the CPU's. The read is volatile because a
        // faulty kernel may still be writing.
        u32::from_ne_bytes(word) == unsafe { words.add(index).read_volatile() }
    })
}

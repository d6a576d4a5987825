//! The checks `skip` and `gate`: a graph that runs without a frame must do no harm.

use std::sync::Arc;

use super::cases;
use super::check::{Outcome, failure};
use super::harness::Harness;
use crate::backend::{Engine, Submit};
use crate::base::error::Result;
use crate::base::time::{self, Micros};
use crate::memory::StageState;
use crate::sys::cuda::{Context, DeviceMemory};

/// Checks that a skip job writes nothing, and that the frame after it is right.
pub(super) fn check_skip_job(gpu: &Arc<Context>) -> Result<Outcome> {
    let layout = cases::small_layout()?;
    let mut harness = Harness::on_gpu(gpu, &layout, |_| {})?;
    let [noise, scene, _] = cases::pictures(&layout.frame);
    harness.fill_slots_with(&scene)?;
    let expected = harness.output()?;

    harness.skip(&noise)?;
    for stage in 0..layout.stage_count() {
        if harness.last_slot().state_of(stage) != StageState::Queued {
            return Err(failure("a skip job set a signal".into()));
        }
    }
    if let Some(difference) = harness.output()?.difference(&expected, &layout) {
        return Err(failure(format!("after a skip job, {difference}")));
    }

    harness.process(&scene)?;
    if let Some(difference) = harness.output()?.difference(&expected, &layout) {
        return Err(failure(format!("in the frame after a skip job, {difference}")));
    }
    Ok(Outcome::Passed("a skip job writes nothing, and leaves the next frame right".into()))
}

/// Checks the gate's timeout. It arms a graph and then calls `cuMemFree`, which waits for that
/// graph, so only the timeout thread can end the call.
pub(super) fn check_gate(gpu: &Arc<Context>) -> Result<Outcome> {
    let layout = cases::small_layout()?;
    let mut harness = Harness::on_gpu(gpu, &layout, |_| {})?;
    let scene = cases::scene(&layout.frame);
    harness.fill_slots_with(&scene)?;
    let expected = harness.output()?;
    if let Some(skipped) = harness.change_to(gpu, Submit::Armed, &scene)? {
        return Ok(skipped);
    }

    harness.engine.ensure_armed();
    let began_at = time::now();
    DeviceMemory::allocate_and_free(gpu, 64 << 20)?;
    let waited = Micros::of(time::now() - began_at);

    harness.process(&scene)?;
    if let Some(difference) = harness.output()?.difference(&expected, &layout) {
        return Err(failure(format!("after an overdue gate, {difference}")));
    }
    Ok(Outcome::Passed(format!(
        "cuMemFree behind a closed gate returned after {waited}, and the next frame is right"
    )))
}

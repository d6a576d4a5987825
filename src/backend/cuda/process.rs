//! One frame on the GPU: submitting its job, and waiting for the results.
//!
//! All of this runs on the frame thread, and none of it allocates or takes a lock.

use super::engine::{CudaEngine, POLL_INTERVAL};
use super::params;
use super::stage::FIRST_BRANCH;
use crate::backend::{ArmingTimes, Engine, Fault, Job, Wait};
use crate::base::span::{self, Activity, MAX_STAGES};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::Slot;
use crate::sys::cuda::CallError;

/// A frame that takes longer than this is not worth a core, so `Wait::Hybrid` then sleeps.
const LONGEST_SPIN: Nanos = 5 * MILLISECOND;
/// A faulted kernel never sets its done word, so a long wait asks the driver this often.
const FAULT_CHECK_INTERVAL: Nanos = 50 * MILLISECOND;

impl Engine for CudaEngine {
    unsafe fn process(&mut self, job: Job) -> Result<(), Fault> {
        // SAFETY: the caller's promise is the same, and the work has ended when the guards are read.
        unsafe {
            self.process_by_stage(job, job.on_done)?;
            self.check_guards(job.slot)
        }
    }

    fn reset_state(&mut self) -> Result<(), CallError> {
        self.reset_custom_states()
    }

    fn ensure_armed(&mut self) -> Option<ArmingTimes> {
        self.keep_armed()
    }

    fn disarm_at_end(&mut self) -> Result<(), CallError> {
        self.check_arming_error()?;
        self.disarm()
    }
}

impl CudaEngine {
    /// Runs a job, and calls `on_done` with each stage as soon as its results are visible.
    ///
    /// # Safety
    /// As for [`Engine::process`].
    pub(crate) unsafe fn process_by_stage(
        &mut self,
        job: Job,
        on_done: impl FnMut(usize),
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promise is the same, and `submit` enqueues the other stages first.
        unsafe {
            self.submit(job, false)?;
            self.enqueue_users_work(job)?;
        }
        if self.graph.is_some() && !self.needs_synchronize {
            span::timed(Activity::WAITING, || self.poll_done_words(job.slot, on_done))
        } else {
            // SAFETY: the caller's promise is the same.
            unsafe { self.wait_in_driver(job.slot, on_done) }
        }
    }

    /// Runs a skip job, which should touch none of the memory that it names.
    ///
    /// # Safety
    /// As for [`Engine::process`].
    pub(crate) unsafe fn skip(&mut self, job: Job) -> Result<(), CallError> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(job, true) }?;
        self.synchronize()
    }

    /// Starts a job's work, in whichever way the submit mode calls for.
    ///
    /// # Safety
    /// As for [`Engine::process`].
    pub(super) unsafe fn submit(&mut self, job: Job, skip: bool) -> Result<(), CallError> {
        let mut gpu_job = params::Job {
            ticket: job.slot.next_ticket(job.requests_rgb),
            skip: skip.into(),
            input: job.input.address(),
            picture: job.slot.picture.address(),
            previous: job.previous.map_or(0, |slot| slot.picture.address()),
            results: job.slot.results.address(),
            levels: job.levels,
        };
        if !self.layout.frame.pixels.is_raw() {
            gpu_job.set_plane_shifts(job.input.plane_shifts());
        }
        // SAFETY: the caller vouches for the job's memory.
        unsafe {
            if self.start_armed_graph(gpu_job)? {
                return Ok(());
            }
            if let Some(staging) = &self.staging {
                gpu_job = staging.upload(self.main_stream(), job.input, gpu_job)?;
            }
            self.scratch.mailbox.post(gpu_job);
            match &self.graph {
                Some(graph) => self.main_stream().launch_graph(graph),
                None => self.enqueue_kernels(),
            }
        }
    }

    /// Returns whether every stage is done, in which case all the results may be read.
    pub(super) fn acquire_all_results(&self, slot: &Slot) -> bool {
        slot.acquire_results(0..self.stages.len())
    }

    /// Waits for a graph by reading its done words. It makes no CUDA call unless the wait is long.
    fn poll_done_words(&self, slot: &Slot, mut on_done: impl FnMut(usize)) -> Result<(), Fault> {
        let began_at = time::now();
        let mut seen = [false; MAX_STAGES];
        let seen = &mut seen[..self.stages.len()];
        let mut check_at = began_at + FAULT_CHECK_INTERVAL;
        loop {
            for (stage, is_seen) in seen.iter_mut().enumerate() {
                if !*is_seen && slot.acquire_results(stage..stage + 1) {
                    *is_seen = true;
                    on_done(stage);
                }
            }
            if !seen.contains(&false) {
                return Ok(());
            }
            let now = time::now();
            if now >= check_at {
                self.check_for_fault(slot)?;
                check_at = now + FAULT_CHECK_INTERVAL;
            }
            match self.wait {
                Wait::Spin => std::hint::spin_loop(),
                Wait::Hybrid if now - began_at < LONGEST_SPIN => std::hint::spin_loop(),
                Wait::Hybrid | Wait::Sleep => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Fails if the done words that are still missing will never come.
    fn check_for_fault(&self, slot: &Slot) -> Result<(), Fault> {
        let has_ended = self.main_stream().has_graph_ended()?;
        if has_ended && !self.acquire_all_results(slot) {
            return Err(Fault::NotSignalled);
        }
        if self.context.is_abandoned() {
            return Err(Fault::Abandoned);
        }
        Ok(())
    }

    /// Waits for a job by synchronizing, and then checks its done words.
    ///
    /// # Safety
    /// As for [`Engine::process`], of the job that was submitted with `slot`.
    unsafe fn wait_in_driver(
        &self,
        slot: &Slot,
        mut on_done: impl FnMut(usize),
    ) -> Result<(), Fault> {
        // A graph can only be waited for as a whole, but with streams early results can go first.
        if self.graph.is_none() {
            for stage in FIRST_BRANCH..self.stages.len() {
                if self.layout.regions[stage - FIRST_BRANCH].is_early {
                    self.stages[stage].stream.synchronize()?;
                    if slot.acquire_results(stage..stage + 1) {
                        on_done(stage);
                    }
                }
            }
        }
        self.synchronize()?;
        if let Some(staging) = &self.staging {
            // SAFETY: the caller's promise is the same, and the kernels have ended.
            unsafe { staging.download(slot) }?;
        }
        if !self.acquire_all_results(slot) {
            return Err(Fault::NotSignalled);
        }
        for stage in 0..self.stages.len() {
            on_done(stage);
        }
        Ok(())
    }
}

//! Finds out whether this GPU shows fenced results to a host that only polls memory. NVIDIA does
//! not promise that for boards before Xavier, so every start tests it.

use super::engine::CudaEngine;
use crate::backend::{Fault, Job};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::Slot;

/// The probe waits this much longer for the done words than a job should take.
const MARGIN: Nanos = 200 * MILLISECOND;

impl CudaEngine {
    /// Runs a job, and checks that its done words appear without a CUDA call, and that its results
    /// are final by then. If not, every later frame gets a synchronize. `job_time` is how long a
    /// job may take.
    ///
    /// # Safety
    /// As for [`Engine::process`](crate::backend::Engine::process).
    pub(crate) unsafe fn probe_visibility(
        &mut self,
        job: Job,
        job_time: Nanos,
    ) -> Result<(), Fault> {
        if self.graph.is_none() || self.needs_synchronize {
            return Ok(());
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(job, false) }?;
        let was_signalled = self.spin_until_done(job.slot, time::now() + job_time + MARGIN);
        let checksum_at_signal = self.checksum_of_results(job.slot);
        self.synchronize()?;
        self.needs_synchronize =
            !was_signalled || self.checksum_of_results(job.slot) != checksum_at_signal;
        Ok(())
    }

    /// Returns whether the probe has found that results need a synchronize on this GPU.
    pub(crate) fn needs_synchronize(&self) -> bool {
        self.needs_synchronize
    }

    /// Returns whether all the done words appeared before `give_up_at`.
    fn spin_until_done(&self, slot: &Slot, give_up_at: Nanos) -> bool {
        while !self.acquire_all_results(slot) {
            if time::now() >= give_up_at {
                // This thread may have been preempted since it last looked.
                return self.acquire_all_results(slot);
            }
            std::hint::spin_loop();
        }
        true
    }

    /// Reads from the end, which is written last, and so is the most likely to be stale.
    fn checksum_of_results(&self, slot: &Slot) -> u64 {
        let words = slot.results.as_ptr().cast::<u64>();
        let mut checksum = 0_u64;
        for index in (0..self.layout.result_bytes / size_of::<u64>()).rev() {
            // SAFETY: the slot has this engine's layout, so its block is aligned and this long. The
            // read is volatile because the GPU may still be writing.
            let word = unsafe { words.add(index).read_volatile() };
            checksum = checksum.rotate_left(1) ^ word;
        }
        checksum
    }
}

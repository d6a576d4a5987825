//! Does this GPU show fenced results to a host that only watches memory? NVIDIA does not say so
//! for boards before Xavier, so each start finds out.

use super::CudaEngine;
use crate::backend::{Fault, Job};
use crate::base::time::{self, MILLISECOND};
use crate::sys::fence;

impl CudaEngine {
    /// Runs a job and checks that, without a call to CUDA, its done words appear and its results
    /// are by then final. If not, frames get a synchronize from now on. `patience` is how long a
    /// job may take.
    ///
    /// # Safety
    /// As for [`Engine::process`](crate::backend::Engine::process).
    pub(crate) unsafe fn probe_visibility(
        &mut self,
        job: Job,
        patience: time::Nanos,
    ) -> Result<(), Fault> {
        if self.graph.is_none() || self.needs_synchronize {
            return Ok(());
        }
        let words = job.slot.results.as_ptr().cast::<u64>();
        let count = self.layout.result_bytes / 8;
        // SAFETY: the block is aligned and this long. Volatile, as the GPU may still be writing.
        let word = |index| unsafe { words.add(index).read_volatile() };
        // From the end, which is written last.
        let checksum =
            || (0..count).rev().map(word).fold(0, |sum: u64, word| sum.rotate_left(1) ^ word);
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(job, false) }?;
        let give_up_at = time::now() + patience + 200 * MILLISECOND;
        while !self.is_done(job.slot) && time::now() < give_up_at {
            std::hint::spin_loop();
        }
        let was_signalled = self.is_done(job.slot);
        fence::with_gpu();
        let at_signal = checksum();
        self.synchronize()?;
        self.needs_synchronize = !was_signalled || checksum() != at_signal;
        Ok(())
    }

    pub(crate) fn needs_synchronize(&self) -> bool {
        self.needs_synchronize
    }
}

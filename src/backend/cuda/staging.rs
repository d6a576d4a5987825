//! The way that `bench` compares ours with: the frame is copied to the GPU, and the results back.

use super::{CudaEngine, params};
use crate::backend::Job;
use crate::base::error::Result;
use crate::base::span::UNPACK;
use crate::memory::FrameInput;
use crate::sys::cuda::{CallError, DeviceMemory};

pub(super) struct Staging {
    input: DeviceMemory,
    results: DeviceMemory,
}

impl CudaEngine {
    /// Changes from `streams` to the copying way.
    pub(crate) fn copy_from_now_on(&mut self) -> Result<()> {
        // Whole pages, as the kernels expect of a capture buffer.
        let input = DeviceMemory::new(
            &self.context,
            self.layout.frame.frame_bytes().next_multiple_of(4096),
        )?;
        let mut results = DeviceMemory::new(&self.context, self.layout.result_bytes)?;
        for (_, at, bytes) in self.layout.presets().filter(|&(on_device, ..)| !on_device) {
            results.write(at, &bytes)?;
        }
        self.staging = Some(Staging { input, results });
        Ok(())
    }
}

impl Staging {
    /// Returns the job as the kernels are to see it.
    ///
    /// # Safety
    /// As for [`Engine::process`](crate::backend::Engine::process).
    pub(super) unsafe fn upload(
        &self,
        engine: &CudaEngine,
        job: Job,
        described: params::Job,
    ) -> Result<params::Job, CallError> {
        let results = self.results.address();
        // An external frame has no host address to copy from.
        let FrameInput::Block(block) = job.input else {
            return Ok(params::Job { results, ..described });
        };
        let input = self.input.address();
        let bytes = engine.layout.frame.frame_bytes();
        // SAFETY: both blocks hold a frame, and the caller keeps the input steady.
        unsafe { engine.stages[UNPACK].stream.upload(input, block.as_ptr(), bytes) }?;
        Ok(params::Job { input, results, ..described })
    }

    /// # Safety
    /// As for `upload`, and the kernels must have ended.
    pub(super) unsafe fn download(&self, job: Job, bytes: usize) -> Result<(), CallError> {
        // SAFETY: the block is this long, and the slot is ours. Others only load its signals.
        unsafe { self.results.read_to(job.slot.results.as_ptr(), 0, bytes) }
    }
}

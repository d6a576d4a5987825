//! The conventional pipeline that `bench` compares with: each frame is copied to device memory, and
//! its results are copied back.

use std::sync::Arc;

use super::params;
use crate::base::error::Result;
use crate::memory::{FrameInput, PAGE, Slot};
use crate::plan::Layout;
use crate::sys::cuda::{CallError, Context, DeviceMemory, Stream};

/// Device memory that stands in for the capture buffer and for the slot's results.
pub(super) struct Staging {
    input: DeviceMemory,
    results: DeviceMemory,
    frame_bytes: usize,
    result_bytes: usize,
}

impl Staging {
    pub(super) fn new(context: &Arc<Context>, layout: &Layout) -> Result<Self> {
        let frame_bytes = layout.frame.frame_bytes();
        let result_bytes = layout.result_bytes;
        // The kernels expect a capture buffer to be whole pages.
        let input = DeviceMemory::new(context, frame_bytes.next_multiple_of(PAGE))?;
        let mut results = DeviceMemory::new(context, result_bytes)?;
        for preset in layout.presets().iter().filter(|preset| !preset.on_device) {
            preset.write_with(|offset, bytes| results.write(offset, bytes))?;
        }
        Ok(Self { input, results, frame_bytes, result_bytes })
    }

    /// Enqueues the frame's upload on `stream`, and returns `job` with the staging addresses.
    ///
    /// # Safety
    /// As for [`Engine::process`](crate::backend::Engine::process).
    pub(super) unsafe fn upload(
        &self,
        stream: &Stream,
        frame: FrameInput,
        job: params::Job,
    ) -> Result<params::Job, CallError> {
        let results = self.results.address();
        // An external frame has no host address to copy from.
        let FrameInput::Block(block) = frame else {
            return Ok(params::Job { results, ..job });
        };
        let input = self.input.address();
        // SAFETY: both blocks hold a whole frame, and the caller rules out writes to the input.
        unsafe { stream.upload(input, block.as_ptr(), self.frame_bytes) }?;
        Ok(params::Job { input, results, ..job })
    }

    /// Copies the signals and the results into `slot`.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload), and the kernels must have ended.
    pub(super) unsafe fn download(&self, slot: &Slot) -> Result<(), CallError> {
        // SAFETY: the block is this long, and the slot is in flight, so other threads only load its
        // signals.
        unsafe { self.results.read_to(slot.results.as_ptr(), 0, self.result_bytes) }
    }
}

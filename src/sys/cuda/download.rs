//! Copies device memory to the host, on a stream of its own. A plain copy would go through the
//! default stream, where it would wait for a user's network and hold that network up in turn.

use std::sync::Arc;

use cudarc::driver::sys::{CUstream, CUstream_flags, CUstreamCaptureMode};

use super::context::Context;
use super::error::CallError;
use super::owned::Owned;

pub(crate) struct DownloadStream(Owned<CUstream>);

// SAFETY: any thread may use a stream, and both the copy and the drop make its context current.
unsafe impl Send for DownloadStream {}

impl DownloadStream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, CallError> {
        const FLAGS: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        const DEFAULT_PRIORITY: i32 = 0;
        // SAFETY: the output is valid for writing, and `cuStreamDestroy` frees a stream.
        let owned = unsafe {
            Owned::new(
                context,
                |cuda, stream| cuda.cuStreamCreateWithPriority(stream, FLAGS, DEFAULT_PRIORITY),
                |cuda, stream| cuda.cuStreamDestroy(stream),
            )
        }?;
        Ok(Self(owned))
    }

    /// Fills `to` from the device, and blocks until that is done.
    ///
    /// # Safety
    /// `from` must be a range of device memory of that length.
    pub(super) unsafe fn copy(&self, to: &mut [u8], from: u64) -> Result<(), CallError> {
        let Owned { context, handle, .. } = &self.0;
        // SAFETY: `mode` is valid for writing, the stream is live, and both ranges are valid until
        // the synchronize returns.
        context.enter(|cuda| unsafe {
            // In the default mode, the synchronize would spoil a graph that the user is capturing.
            let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
            let is_exchanged = cuda.cuThreadExchangeStreamCaptureMode(&mut mode).is_ok();
            let queued = cuda.cuMemcpyDtoHAsync(to.as_mut_ptr().cast(), from, to.len(), *handle);
            let result = queued.and_then(|()| cuda.cuStreamSynchronize(*handle));
            // The thread may be the user's.
            if is_exchanged {
                let _ = cuda.cuThreadExchangeStreamCaptureMode(&mut mode);
            }
            result
        })
    }
}

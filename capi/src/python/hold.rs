//! Keeps a frame's memory from being reused while an array or the GPU may still read it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};

use steadyframe::Frame;

use crate::boundary::Result;

/// The CUDA streams on which work may be reading a frame. Python passes these numbers.
pub(super) const NO_STREAM: u8 = 0;
const DEFAULT_STREAM: u8 = 1;
const ANY_STREAM: u8 = 2;

/// Ends a loan once the work that is now on these streams has ended.
fn finish_after(frame: Frame, streams: u8) -> Result<()> {
    match streams {
        NO_STREAM => frame.finish(),
        DEFAULT_STREAM => frame.finish_on_default_stream()?,
        _ => frame.finish_on_every_stream()?,
    }
    Ok(())
}

/// The loan that all arrays of one frame share. The last of them ends it.
pub(super) struct Hold {
    frame: Option<Frame>,
    /// An array can be read on any stream, whichever it was made for. Even a host array can, by a
    /// copy that is queued. Only the user's `finish_on` narrows that.
    streams: AtomicU8,
    is_run_stopped: Arc<AtomicBool>,
    process: u32,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Some(frame) = self.frame.take() else { return };
        if self.process != std::process::id() {
            // A child of `fork` may not call CUDA.
            std::mem::forget(frame);
        } else if !self.is_run_stopped.load(SeqCst) {
            // After an error the slot is never used again, so there is nothing left to do.
            let _ = finish_after(frame, *self.streams.get_mut());
        }
        // A run that has stopped reuses nothing, and CUDA waits for all work before it frees memory.
    }
}

/// A pipeline's frame, as Python has it.
pub(super) struct Loan {
    pub(super) frame: Frame,
    hold: Option<Arc<Hold>>,
    /// The streams whose work is part of the frame's end-to-end time.
    timed_streams: u8,
    is_run_stopped: Arc<AtomicBool>,
}

impl Loan {
    pub(super) fn new(frame: Frame, is_run_stopped: Arc<AtomicBool>) -> Self {
        // Python's loop is always measured, and this starts that.
        frame.span(None);
        Self { frame, hold: None, timed_streams: NO_STREAM, is_run_stopped }
    }

    /// Returns a hold for a new array, which is being made for these streams.
    pub(super) fn hold(&mut self, streams: u8) -> Arc<Hold> {
        self.timed_streams = self.timed_streams.max(streams);
        let hold = self.hold.get_or_insert_with(|| {
            Arc::new(Hold {
                frame: Some(self.frame.retain()),
                streams: ANY_STREAM.into(),
                is_run_stopped: self.is_run_stopped.clone(),
                process: std::process::id(),
            })
        });
        hold.clone()
    }

    /// Ends the frame's time, after any work on the streams for which arrays were made.
    pub(super) fn finish(self) -> Result<()> {
        let Self { frame, hold, timed_streams, .. } = self;
        let finished = finish_after(frame, timed_streams);
        if timed_streams == ANY_STREAM {
            release_if_last(hold);
        }
        finished
    }

    /// # Safety
    /// As for [`Frame::finish_on`].
    pub(super) unsafe fn finish_on(self, stream: *mut std::ffi::c_void) -> Result<()> {
        // SAFETY: this function has the same contract as the one that it calls.
        let finished = unsafe { self.frame.finish_on(stream) };
        if let Some(hold) = &self.hold {
            hold.streams.store(DEFAULT_STREAM, SeqCst);
        }
        release_if_last(self.hold);
        Ok(finished?)
    }
}

/// Ends a hold that has no arrays left. The frame's own loan waits for their work already.
fn release_if_last(hold: Option<Arc<Hold>>) {
    if let Some(mut hold) = hold.and_then(Arc::into_inner) {
        hold.frame = None;
    }
}

//! Stalls that the pipeline's own threads carry out on request, and the frame readers that do so.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::child::cannot;
use crate::base::error::Result;
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::source::{Fetched, FrameReader};
use crate::sys::paging;

pub(super) fn sleep(length: Nanos) {
    std::thread::sleep(Duration::from_nanos(length));
}

/// A stall that one thread asks of another.
#[derive(Default)]
pub(crate) struct StallRequest {
    /// Zero means that no stall is requested.
    length: AtomicU64,
}

impl StallRequest {
    /// Asks for a stall, and blocks until the other thread has dealt with it, or is a second late.
    pub(super) fn request(&self, length: Nanos) {
        self.length.store(length, SeqCst);
        let give_up_at = time::now() + length + SECOND;
        while self.length.load(SeqCst) != 0 && time::now() < give_up_at {
            sleep(MILLISECOND);
        }
    }

    pub(super) fn sleep_if_requested(&self) {
        let length = self.length.load(SeqCst);
        if length > 0 {
            sleep(length);
            self.length.store(0, SeqCst);
        }
    }
}

/// A reader that sleeps before a frame, on request.
pub(super) struct SleepingReader {
    pub(super) inner: Box<dyn FrameReader>,
    pub(super) stall: Arc<StallRequest>,
}

impl FrameReader for SleepingReader {
    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        self.stall.sleep_if_requested();
        self.inner.next(into, stop)
    }
}

/// A reader that swaps a frame out after filling it, on request. It is for the CPU backend only.
pub(super) struct SwappingReader {
    pub(super) inner: Box<dyn FrameReader>,
    pub(super) stall: Arc<StallRequest>,
    pub(super) swap_file: PathBuf,
}

impl SwappingReader {
    /// Swaps out half of `frame`, and more of it for a longer stall.
    #[allow(unsafe_code)]
    fn swap_out(&self, frame: &mut [u8], length: Nanos) -> io::Result<()> {
        let bytes = (frame.len() / 2 + length as usize / 256).min(frame.len());
        let file = File::create_new(&self.swap_file)?;
        std::fs::remove_file(&self.swap_file)?;
        // SAFETY: this drill runs on the CPU backend, whose buffers are ordinary private mappings.
        unsafe { paging::swap_out(&mut frame[..bytes], file) }
    }
}

impl FrameReader for SwappingReader {
    fn next(&mut self, mut into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        let fetched = self.inner.next(into.as_deref_mut(), stop);
        let length = self.stall.length.swap(0, SeqCst);
        if let Some(frame) = into
            && length > 0
        {
            self.swap_out(frame, length).map_err(cannot("swap a frame out"))?;
        }
        fetched
    }
}

//! Feeds a pipeline from Python's arrays.

use std::sync::Mutex;

use steadyframe::{Feeder, Run};

use super::lock::lock;
use crate::boundary::{Result, timestamp};

/// One source's feeder. It is empty if the source is not fed, or has been ended.
pub(super) struct Feed {
    feeder: Mutex<Option<Feeder>>,
    is_on_gpu: bool,
}

/// A contiguous array of Python's. `_library.py` declares the same struct.
#[repr(C)]
pub struct FedFrame {
    address: u64,
    bytes: usize,
    sequence: u64,
    complete_at_ns: u64,
    is_on_gpu: bool,
}

impl Feed {
    pub(super) fn of_each_source(run: &Run) -> Vec<Self> {
        let sources = run.plan().sources().enumerate();
        sources
            .map(|(index, (_, is_on_gpu))| Self {
                feeder: Mutex::new(run.feeder(index).ok()),
                is_on_gpu,
            })
            .collect()
    }

    /// # Safety
    /// The frame must describe an array that lives, and does not change, until this returns.
    pub(super) unsafe fn feed(&self, frame: &FedFrame) -> Result<()> {
        let mut feeder = lock(&self.feeder);
        let feeder = feeder
            .as_mut()
            .ok_or("this source is not fed, or has been ended: give the pipeline source=\"fed\"")?;
        check(frame, feeder, self.is_on_gpu)?;
        let FedFrame { address, bytes, sequence, complete_at_ns, .. } = *frame;
        if feeder.is_in_place() {
            // SAFETY: the caller vouches for the array, which `check` has found to be a whole frame
            // that the backend can reach.
            unsafe { feeder.feed_in_place(address, sequence, timestamp(complete_at_ns)) }?;
        } else {
            let start = std::ptr::with_exposed_provenance(address as usize);
            // SAFETY: the caller vouches for the array, which `check` has found to be the host's.
            let pixels = unsafe { std::slice::from_raw_parts(start, bytes) };
            feeder.feed(pixels, sequence, timestamp(complete_at_ns))?;
        }
        Ok(())
    }

    pub(super) fn end(&self) {
        lock(&self.feeder).take();
    }
}

/// Refuses an array that the source would read beyond its end, or in the wrong kind of memory.
fn check(frame: &FedFrame, feeder: &Feeder, is_backend_on_gpu: bool) -> Result<()> {
    let needs_gpu_memory = feeder.is_in_place() && is_backend_on_gpu;
    let fault = if frame.bytes != feeder.frame_bytes() {
        format!(
            "the array has {} bytes, but this source's frames have {}: check its dtype, and set \
             the pipeline's size, format and stride",
            frame.bytes,
            feeder.frame_bytes()
        )
    } else if frame.is_on_gpu && !needs_gpu_memory {
        "an array on the GPU needs source=\"fed-in-place\" and the backend cuda".into()
    } else if needs_gpu_memory && !frame.is_on_gpu {
        "the GPU cannot read this array in place: give a CUDA array, or use source=\"fed\"".into()
    } else {
        return Ok(());
    };
    Err(fault.into())
}

//! The job in mapped memory, through which the host tells the kernels which frame to work on.
//!
//! `tests/loom` compiles this file too; see `docs/dev/ordering.md`.

use super::params::Job;
use crate::base::error::Result;
use crate::memory::{Allocator, HostBlock};
use crate::sys::fence;

/// Holds one job. The host writes it, and `unpack` reads it.
pub(super) struct JobMailbox {
    pub(super) block: HostBlock,
}

impl JobMailbox {
    pub(super) fn new(allocator: &Allocator) -> Result<Self> {
        Ok(Self { block: allocator.host(size_of::<Job>())? })
    }

    /// Writes a job and fences, so that the GPU sees the job before any later launch or opening of
    /// the gate. The last job's `unpack` must have ended, or be waiting at a closed gate.
    pub(super) fn post(&mut self, job: Job) {
        self.block.bytes_mut().copy_from_slice(bytemuck::bytes_of(&job));
        fence::with_gpu();
    }
}

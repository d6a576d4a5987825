//! Keeps a camera's capture buffers from one stream to the next. Allocating or freeing pinned
//! memory during an outage would hold up the CUDA calls of every other camera.
// The frame thread takes the lock only in its set-up and its shutdown.
#![allow(clippy::disallowed_types)]

use std::sync::{Arc, Mutex, PoisonError};

use crate::base::error::Result;
use crate::memory::{Allocator, HostBlock, is_shared};

pub(super) struct BufferCache {
    pub(super) allocator: Allocator,
    /// The blocks that no stream is using. A camera has one mode, so they all have one size.
    spare: Mutex<Vec<Arc<HostBlock>>>,
}

impl BufferCache {
    pub(super) fn new(allocator: Allocator) -> Arc<Self> {
        Arc::new(Self { allocator, spare: Mutex::default() })
    }

    /// Returns a spare block that no other thread is still reading, or else allocates one.
    pub(super) fn take(&self, bytes: usize) -> Result<HostBlock> {
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = spare.iter().position(|block| !is_shared(block))
            && let Some(block) = Arc::into_inner(spare.swap_remove(index))
        {
            return Ok(block);
        }
        self.allocator.host(bytes)
    }

    pub(super) fn put_back(&self, block: Arc<HostBlock>) {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner).push(block);
    }
}

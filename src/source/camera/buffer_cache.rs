//! The backend's buffers of one camera. They outlast an outage, since allocating or freeing pinned
//! memory would hold up every other camera's calls.
// The frame thread takes the lock only in its set-up and its shutdown.
#![allow(clippy::disallowed_types)]

use std::sync::{Arc, Mutex, PoisonError};

use crate::base::error::Result;
use crate::memory::{Allocator, HostBlock, is_shared};

pub(super) struct BufferCache {
    pub(super) allocator: Allocator,
    /// All of one size.
    spare: Mutex<Vec<Arc<HostBlock>>>,
}

impl BufferCache {
    pub(super) fn new(allocator: Allocator) -> Arc<Self> {
        Arc::new(Self { allocator, spare: Mutex::default() })
    }

    pub(super) fn take(&self, bytes: usize) -> Result<HostBlock> {
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let block =
            spare.iter().position(|block| !is_shared(block)).map(|index| spare.swap_remove(index));
        block.and_then(Arc::into_inner).map_or_else(|| self.allocator.host(bytes), Ok)
    }

    pub(super) fn put_back(&self, blocks: impl IntoIterator<Item = Arc<HostBlock>>) {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner).extend(blocks);
    }
}

//! The owner of one CUDA handle.

use std::ptr::null_mut;
use std::sync::Arc;

use super::api::TimedApi;
use super::context::Context;
use super::error::CallError;

/// Owns a handle, keeps its context alive, and frees the handle when it is dropped.
///
/// A handle is a raw pointer, so its owner stays on the thread that made it.
pub(super) struct Owned<Handle: Copy> {
    pub(super) context: Arc<Context>,
    pub(super) handle: Handle,
    free: unsafe fn(TimedApi, Handle) -> Result<(), CallError>,
}

impl<T> Owned<*mut T> {
    /// Calls `create`, and takes ownership of the handle that it stores.
    ///
    /// # Safety
    /// `free` must be the call that frees such a handle.
    pub(super) unsafe fn new(
        context: &Arc<Context>,
        create: impl FnOnce(TimedApi, &mut *mut T) -> Result<(), CallError>,
        free: unsafe fn(TimedApi, *mut T) -> Result<(), CallError>,
    ) -> Result<Self, CallError> {
        let mut handle = null_mut();
        create(context.timed(), &mut handle)?;
        Ok(Self { context: context.clone(), handle, free })
    }
}

impl<Handle: Copy> Drop for Owned<Handle> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and `new` was promised that this call frees it.
        self.context.release(|cuda| unsafe { (self.free)(cuda, self.handle) });
    }
}

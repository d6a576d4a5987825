//! Memory that other libraries have allocated, and that the kernels are to read in place.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use super::api::EglFrame;
use super::context::Context;
use super::error::CallError;

/// An EGL image that CUDA has mapped. Any thread may create and drop it.
pub(crate) struct EglRegistration {
    context: Arc<Context>,
    resource: *mut c_void,
    frame: EglFrame,
}

// SAFETY: the driver lets any thread use a resource, and the frame's addresses are only numbers.
unsafe impl Send for EglRegistration {}
// SAFETY: as for `Send`.
unsafe impl Sync for EglRegistration {}

impl EglRegistration {
    /// # Safety
    /// `image` must be an `EGLImageKHR` that outlives the registration.
    pub(crate) unsafe fn new(
        context: &Arc<Context>,
        image: *mut c_void,
    ) -> Result<Self, CallError> {
        // The read-only flag would be right, but is reported to fail on a TX2.
        const NO_FLAGS: u32 = 0;
        let mut resource = null_mut();
        // SAFETY: `resource` is valid for writing, and the caller vouches for the image.
        context.enter(|cuda| unsafe {
            cuda.cuGraphicsEGLRegisterImage(&mut resource, image, NO_FLAGS)
        })?;
        let mut registration =
            Self { context: context.clone(), resource, frame: EglFrame::default() };
        // SAFETY: the frame is valid for writing, and the resource is registered.
        context.enter(|cuda| unsafe {
            cuda.cuGraphicsResourceGetMappedEglFrame(&mut registration.frame, resource, 0, 0)
        })?;
        Ok(registration)
    }

    /// Returns the GPU's address of each plane, and the pitch of the first. Returns `None` if the
    /// planes are CUDA arrays, which only textures can read.
    pub(crate) fn pitched_planes(&self) -> Option<(&[u64], u32)> {
        /// `CU_EGL_FRAME_TYPE_PITCH`.
        const PITCHED: u32 = 1;
        let EglFrame { planes, plane_count, pitch, frame_type, .. } = &self.frame;
        let planes = planes.get(..*plane_count as usize)?;
        (*frame_type == PITCHED).then_some((planes, *pitch))
    }
}

impl Drop for EglRegistration {
    fn drop(&mut self) {
        // SAFETY: the resource is registered. Work on it has ended, or the context has been abandoned
        // and this is not called.
        self.context.release(|cuda| unsafe { cuda.cuGraphicsUnregisterResource(self.resource) });
    }
}

impl Context {
    /// Returns whether `address` is of memory that this context's kernels can read.
    pub(crate) fn can_read(&self, address: u64) -> bool {
        /// `CU_POINTER_ATTRIBUTE_CONTEXT`.
        const OWNER: u32 = 1;
        let mut owner: *mut c_void = null_mut();
        // SAFETY: this attribute is a context's handle, for which `owner` has room.
        let asked = self.enter(|cuda| unsafe {
            cuda.cuPointerGetAttribute((&raw mut owner).cast(), OWNER, address)
        });
        // Memory from a pool, or from the virtual memory API, belongs to the device and to no context.
        asked.is_ok() && (owner.is_null() || owner == self.handles().0)
    }
}

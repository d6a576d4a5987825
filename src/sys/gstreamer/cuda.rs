//! GStreamer's own CUDA library, which it has had since 1.22. Its elements allocate in a context of
//! their own unless they are given one, and our kernels can read only our context's memory.

use std::ffi::c_int;
use std::sync::OnceLock;

use libloading::Library;

use super::abi::{Bool, Pointer};
use super::api::api;
use super::element::Object;
use super::pipeline::Pipeline;
use super::sample::Sample;
use crate::sys::cuda::Context;

struct CudaApi {
    wrap_context: unsafe extern "C" fn(Pointer, c_int) -> Pointer,
    new_pipeline_context: unsafe extern "C" fn(Pointer) -> Pointer,
    /// Before 1.24 there is none, and each element waits for its own writes.
    synchronize: Option<unsafe extern "C" fn(Pointer)>,
}

fn cuda_api() -> Option<&'static CudaApi> {
    static API: OnceLock<Option<CudaApi>> = OnceLock::new();
    // SAFETY: loading runs GStreamer's initialisers, and the library is never unloaded. The functions
    // have these signatures in every release that has them.
    let load = || unsafe {
        let library = &*Box::leak(Box::new(Library::new("libgstcuda-1.0.so.0").ok()?));
        let load_driver = library.get::<unsafe extern "C" fn() -> Bool>("gst_cuda_load_library");
        if load_driver.ok()?() == 0 {
            return None;
        }
        Some(CudaApi {
            wrap_context: *library.get("gst_cuda_context_new_wrapped").ok()?,
            new_pipeline_context: *library.get("gst_context_new_cuda_context").ok()?,
            synchronize: library.get("gst_cuda_memory_sync").ok().map(|function| *function),
        })
    };
    API.get_or_init(load).as_ref()
}

impl Pipeline {
    /// Has the pipeline's CUDA elements work in `context`, if this GStreamer allows that.
    ///
    /// # Safety
    /// `context` must outlive the pipeline and all of its samples.
    pub(crate) unsafe fn share_cuda_context(&self, context: &Context) {
        let Some(cuda) = cuda_api() else { return };
        let (handle, device) = context.handles();
        // SAFETY: the caller keeps the context alive, and both wrappers are ours to give up.
        unsafe {
            let Some(wrapped) = Object::adopt((cuda.wrap_context)(handle, device)) else { return };
            let shared = (cuda.new_pipeline_context)(wrapped.as_ptr());
            (api().gst_element_set_context)(self.object.as_ptr(), shared);
            (api().gst_mini_object_unref)(shared);
        }
    }
}

/// Blocks until the GPU has finished writing a sample in CUDA memory.
pub(super) fn wait_for_writes(sample: &Sample) {
    if let Some(synchronize) = cuda_api().and_then(|cuda| cuda.synchronize)
        && sample.has_memory_type(c"gst.cuda.memory")
        && let Some(memory) = sample.only_memory()
    {
        // SAFETY: the memory is live, and is CUDA memory.
        unsafe { synchronize(memory) }
    }
}

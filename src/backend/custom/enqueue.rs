//! The callback of a custom branch that enqueues its own CUDA work.

use std::error::Error;
use std::ffi::c_void;
use std::sync::Arc;

use crate::plan::DevicePicture;

/// The argument that the callback of a [`cuda_branch`](crate::Pipeline::cuda_branch) receives for
/// each frame. The addresses in it are the GPU's, and differ from frame to frame.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "BranchContext")]
#[non_exhaustive]
pub struct Enqueue {
    /// The `CUstream`, or `cudaStream_t`, that all the work must go to, or be joined to.
    pub stream: *mut c_void,
    /// The frame's number, or `None` for a warm-up frame.
    pub number: Option<u64>,
    /// The unpacked picture, which the work may read.
    pub picture: DevicePicture,
    /// The address of the tensor, which the work may read, or `None` if that branch is off. The
    /// stream waits until the tensor is complete.
    pub tensor: Option<u64>,
    /// The address of the result, which the work writes. It is in mapped host memory.
    pub result: u64,
}

/// A user's callback. The frame thread calls it once for each frame.
pub(crate) type Enqueuer =
    Arc<dyn Fn(&Enqueue) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync>;

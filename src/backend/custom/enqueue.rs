//! The callback of a custom branch that enqueues its own CUDA work.

use std::error::Error;
use std::ffi::c_void;
use std::sync::Arc;

use crate::backend::engine::Job;
use crate::base::span::MAX_STAGES;
use crate::plan::{DevicePicture, Layout, OutputRegion};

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
    /// The address of the first of the [`tensors`](Self::tensors), or `None` if there is none.
    pub tensor: Option<u64>,
    /// The address of the result, which the work writes. It is in mapped host memory.
    pub result: u64,
    /// An array, so that the frame thread allocates nothing. The first `tensor_count` are valid.
    tensors: [u64; MAX_STAGES],
    tensor_count: usize,
}

impl Enqueue {
    /// Returns the argument of the branch whose result goes to `region`.
    pub(crate) fn new(
        stream: *mut c_void,
        job: &Job,
        layout: &Layout,
        region: &OutputRegion,
    ) -> Self {
        let tensor_count = layout.tensors.len();
        let mut tensors = [0; MAX_STAGES];
        for (address, region) in tensors.iter_mut().zip(&layout.regions[..tensor_count]) {
            *address = job.slot.address_of(region);
        }
        Self {
            stream,
            number: job.number,
            picture: job.slot.device_picture(layout),
            tensor: (tensor_count > 0).then_some(tensors[0]),
            result: job.slot.address_of(region),
            tensors,
            tensor_count,
        }
    }

    /// The address of each tensor, in the order in which they were added. The work may read them,
    /// as the stream waits until all are complete.
    pub fn tensors(&self) -> &[u64] {
        &self.tensors[..self.tensor_count]
    }
}

/// A user's callback. The frame thread calls it once for each frame.
pub(crate) type Enqueuer =
    Arc<dyn Fn(&Enqueue) -> Result<(), Box<dyn Error + Send + Sync>> + Send + Sync>;

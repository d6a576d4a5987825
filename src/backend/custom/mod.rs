//! A user's own branches: a kernel that we launch, or CUDA code that enqueues its own work.

mod kernel;

use std::ffi::{CString, c_void};
use std::fmt;
use std::sync::Arc;

pub use kernel::Kernel;

use crate::base::error::{Error, Result};
use crate::plan::DevicePicture;
use crate::sys::cuda::Device;
use crate::sys::toolkit::Release;

const LONGEST_NAME: usize = 31;
const LARGEST_RESULT: usize = 1 << 30;

/// A type that can cross between the host and a kernel as its bytes.
///
/// # Safety
/// Any bytes must make a valid value, and it must have no padding: a `#[repr(C)]` struct of numbers,
/// say, with any gaps spelled out.
pub unsafe trait Plain: Copy + 'static {}

macro_rules! plain {
    ($($number:ty),+) => {$(
        // SAFETY: any bytes make a number.
        unsafe impl Plain for $number {}
    )+};
}
plain!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);
// SAFETY: an array adds no padding.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// What a [`cuda_branch`](crate::Pipeline::cuda_branch) is given for each frame. Its addresses are the
/// GPU's, and differ from frame to frame.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Enqueue {
    /// The `CUstream`, or `cudaStream_t`, that all the work must go to, or be joined to.
    pub stream: *mut c_void,
    /// The frame's number. `None` for a scratch frame of the warm-up.
    pub number: Option<u64>,
    /// To read.
    pub picture: DevicePicture,
    /// To read, if that branch is on. The stream waits for it.
    pub tensor: Option<u64>,
    /// To write. It is mapped host memory.
    pub result: u64,
}

pub(crate) type Enqueuer =
    Arc<dyn Fn(&Enqueue) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum CustomBranch {
    Kernel(Kernel),
    Cuda { name: String, result_bytes: usize, enqueue: Enqueuer },
}

/// One that is ready to be loaded.
pub(crate) enum Built {
    Kernel {
        ptx: CString,
        /// NVRTC's release, unless the user gave PTX.
        compiled_by: Option<Release>,
        parameters: Option<Vec<u8>>,
    },
    Cuda(Enqueuer),
}

impl CustomBranch {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Kernel(kernel) => &kernel.name,
            Self::Cuda { name, .. } => name,
        }
    }

    /// It goes into reports, and into the names of files.
    pub(crate) fn check_name(&self) -> Result<()> {
        let name = self.name();
        let is_fit = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.len() <= LONGEST_NAME
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        is_fit.then_some(()).ok_or_else(|| Error::settings(format!("{name:?} cannot name a branch: rename it or its file, to a letter and then up to 30 of a-z, 0-9, - and _")))
    }

    /// Returns the size of its result too.
    pub(crate) fn build(&self, device: &Device, size: (u32, u32)) -> Result<(Built, usize)> {
        let (built, bytes) = match self {
            Self::Kernel(kernel) => kernel.build(device, size)?,
            Self::Cuda { result_bytes, enqueue, .. } => {
                (Built::Cuda(enqueue.clone()), *result_bytes)
            }
        };
        match bytes <= LARGEST_RESULT {
            true => Ok((built, bytes)),
            false => Err(Error::settings(format!(
                "the result of {} has {bytes} bytes: make it 1 GiB or less",
                self.name()
            ))),
        }
    }
}

impl fmt::Debug for CustomBranch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

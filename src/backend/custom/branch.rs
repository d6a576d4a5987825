//! A custom branch of either kind, before and after it is compiled.

use std::ffi::CString;
use std::fmt;

use super::enqueue::Enqueuer;
use super::kernel::Kernel;
use crate::base::error::{Error, Result};
use crate::plan::is_branch_name;
use crate::sys::cuda::Device;
use crate::sys::toolkit::Release;

const MAX_NAME_BYTES: usize = 31;
const MAX_RESULT_BYTES: usize = 1 << 30;

/// A custom branch as the user described it.
#[derive(Clone)]
pub(crate) enum CustomBranch {
    Kernel(Kernel),
    Cuda { name: String, result_bytes: usize, enqueue: Enqueuer },
}

/// A custom branch that is ready for the CUDA backend to load.
pub(crate) enum Built {
    Kernel {
        ptx: CString,
        /// The release of NVRTC that made the PTX, or `None` if the user gave PTX.
        compiled_by: Option<Release>,
        /// The bytes that replace the defaults of the kernel's `Parameters`.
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

    /// Checks that the branch's name is safe to use in reports and in file names.
    pub(crate) fn check_name(&self) -> Result<()> {
        let name = self.name();
        if !is_branch_name(name, MAX_NAME_BYTES) {
            return Err(Error::settings(format!(
                "{name:?} cannot name a branch: rename it or its file, to a letter and then up to \
                 30 of a-z, 0-9, - and _"
            )));
        }
        Ok(())
    }

    /// Compiles the branch, if it needs that, for pictures of the given width and height. Returns
    /// it together with the size of its result.
    pub(crate) fn build(
        &self,
        device: &Device,
        picture_size: (u32, u32),
    ) -> Result<(Built, usize)> {
        let (built, result_bytes) = match self {
            Self::Kernel(kernel) => {
                let compiled = kernel.compile(device, picture_size)?;
                let built = Built::Kernel {
                    ptx: compiled.ptx,
                    compiled_by: compiled.compiled_by,
                    parameters: kernel.parameters.clone(),
                };
                (built, compiled.result_bytes)
            }
            Self::Cuda { result_bytes, enqueue, .. } => {
                (Built::Cuda(enqueue.clone()), *result_bytes)
            }
        };
        if result_bytes > MAX_RESULT_BYTES {
            return Err(Error::settings(format!(
                "the result of {} has {result_bytes} bytes: make it 1 GiB or less",
                self.name()
            )));
        }
        Ok((built, result_bytes))
    }
}

impl fmt::Debug for CustomBranch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

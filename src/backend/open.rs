//! Opens the GPU that a choice of backend asks for.

use std::sync::Arc;

use super::settings::{Backend, Wait};
use crate::base::error::{Error, ErrorKind, Result};
use crate::sys::cuda::{Api, Context, Waiting};

/// Returns the GPU's context, made current on this thread, or `None` if the CPU is to be used.
///
/// `load_driver` is [`Api::load`] except in tests. It returns `None` if no driver is installed.
pub(crate) fn open_gpu(
    backend: Backend,
    wait: Wait,
    load_driver: impl FnOnce() -> Result<Option<Api>>,
) -> Result<Option<Arc<Context>>> {
    if backend == Backend::Cpu {
        return Ok(None);
    }
    match load_driver()? {
        Some(api) => {
            let waiting = if wait == Wait::Sleep { Waiting::Sleep } else { Waiting::Spin };
            Ok(Some(Context::open(api, waiting)?))
        }
        None if backend == Backend::Cuda => Err(Error::new(
            ErrorKind::Cuda,
            "there is no CUDA driver (libcuda.so.1): install NVIDIA's driver (in a container, use \
             --runtime nvidia), or run with --backend cpu",
        )),
        None => Ok(None),
    }
}

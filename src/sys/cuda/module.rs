//! Modules of PTX, and the kernels and variables in them.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::sys::{CUfunction, CUjit_option, CUmodule};

use super::context::Context;
use super::error::CallError;
use super::memory::DeviceMemory;
use super::owned::Owned;

/// A loaded module. It is unloaded when it and all its kernels have been dropped.
pub(crate) struct Module(Rc<Owned<CUmodule>>);

/// An entry point of a module.
pub(crate) struct Kernel {
    pub(super) function: CUfunction,
    module: Module,
}

impl Kernel {
    /// Returns how many blocks of `threads` threads the GPU can run at once, given the kernel's use of
    /// registers and shared memory.
    pub(crate) fn resident_blocks(&self, threads: u32) -> Result<u32, CallError> {
        let context = &self.module.0.context;
        let mut blocks = 0;
        // SAFETY: the function's module is live, and `blocks` is valid for writing.
        unsafe {
            context.timed().cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.function,
                threads as i32,
                0,
            )
        }?;
        // If not even one block fits, the launch's error says why.
        Ok(blocks.max(1) as u32 * context.device.multiprocessors)
    }
}

impl Module {
    /// Has the driver compile the PTX, which can take seconds the first time.
    pub(crate) fn load(context: &Arc<Context>, ptx: &CStr) -> Result<Self, CallError> {
        Self::load_with_log(context, ptx).map_err(|(error, _)| error)
    }

    /// Does what [`load`](Self::load) does, and returns the compiler's message with any error.
    pub(crate) fn load_with_log(
        context: &Arc<Context>,
        ptx: &CStr,
    ) -> Result<Self, (CallError, String)> {
        let mut log = [0_u8; 2048];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        .map(|option| option as u32);
        // An option's value has a pointer's type even if it is a number. The log's last byte stays zero.
        let log_capacity = std::ptr::without_provenance_mut(log.len() - 1);
        let mut values = [log.as_mut_ptr().cast(), log_capacity];
        // SAFETY: the text ends in a zero, the log has room, and a module is freed by unloading it.
        let module = unsafe {
            Owned::new(
                context,
                |cuda, module| {
                    cuda.cuModuleLoadDataEx(
                        module,
                        ptx.as_ptr().cast(),
                        options.len() as u32,
                        options.as_mut_ptr(),
                        values.as_mut_ptr(),
                    )
                },
                |cuda, module| cuda.cuModuleUnload(module),
            )
        };
        match module {
            Ok(module) => Ok(Self(Rc::new(module))),
            Err(error) => {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
                Err((error, log.to_string_lossy().into()))
            }
        }
    }

    /// Returns the memory of a `__device__` variable, or `None` if the module has none of that name.
    ///
    /// # Safety
    /// The memory must not be used after the module and its kernels have been dropped.
    pub(crate) unsafe fn variable(&self, name: &CStr) -> Result<Option<DeviceMemory>, CallError> {
        let module = &self.0;
        let mut address = 0;
        let mut bytes = 0;
        // SAFETY: the module is live, the name ends in a zero, and both outputs are valid for writing.
        let found = unsafe {
            module.context.timed().cuModuleGetGlobal(
                &mut address,
                &mut bytes,
                module.handle,
                name.as_ptr(),
            )
        };
        match found {
            Ok(()) => Ok(Some(DeviceMemory::of_module(&module.context, address, bytes))),
            Err(error) if error.code == CallError::NOT_FOUND => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Looks up an entry point. If CUDA loads lazily, this loads the kernel, so that no launch has to.
    pub(crate) fn kernel(&self, name: &CStr) -> Result<Kernel, CallError> {
        let module = &self.0;
        let mut function = null_mut();
        // SAFETY: the module is live, the name ends in a zero, and `function` is valid for writing.
        unsafe {
            module.context.timed().cuModuleGetFunction(&mut function, module.handle, name.as_ptr())
        }?;
        Ok(Kernel { function, module: Self(module.clone()) })
    }
}
